//! Keeps the attributes of data points short enough to be labels in any back end.

use std::hash::Hasher;
use std::sync::Arc;

use rocm_otel_model::{Data, Metric, Point, Value};

const MAX_BYTES: usize = 128;

/// Cuts each longer value, and ends it with a hash of the whole, so that no two series become one.
pub(crate) fn shorten(metric: &mut Metric) {
    match &mut metric.data {
        Data::Counter(points) | Data::UpDownCounter(points) | Data::Gauge(points) => {
            points.iter_mut().for_each(shorten_point);
        }
        Data::Histogram(points) => points.iter_mut().for_each(shorten_point),
    }
}

fn shorten_point<T>(point: &mut Point<T>) {
    let long = point.attributes.iter().filter_map(|(key, value)| match value {
        Value::Str(text) if text.len() > MAX_BYTES => Some((key.to_owned(), cut(text))),
        _ => None,
    });
    for (key, text) in long.collect::<Vec<_>>() {
        Arc::make_mut(&mut point.attributes).set(key, text);
    }
}

fn cut(text: &str) -> String {
    // FNV-1a, which every process and release computes alike.
    let mut hasher = fnv::FnvHasher::default();
    hasher.write(text.as_bytes());
    let end = format!("…{:016x}", hasher.finish());
    let kept = (0..=MAX_BYTES - end.len()).rev().find_map(|length| text.get(..length));
    format!("{}{end}", kept.unwrap_or_default())
}
