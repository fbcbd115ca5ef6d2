//! How busy each GPU was, over all the processes that used it.

use std::collections::BTreeMap;

use rocm_otel_import::otlp::Attributes;
use rocm_otel_model::SpanType;
use rocm_otel_model::names::{attr, metric};
use serde::Serialize;

use crate::aggregate::{Process, entry_mut};
use crate::intervals::Intervals;
use crate::series::Period;

/// For each type of GPU work whose metrics can replace its spans: the metric that counts it, and that which times it.
const METRIC_FALLBACKS: [(SpanType, &str, &str); 2] = [
    (SpanType::Kernel, metric::KERNEL_LAUNCHES, metric::KERNEL_TIME),
    (SpanType::Copy, metric::COPY_IO, metric::COPY_DURATION),
];

#[derive(Default, Serialize)]
pub struct Gpu {
    pub host: String,
    pub id: String,
    pub index: Option<u64>,
    pub model: String,
    pub arch: String,
    /// Never more than `traced_seconds`.
    pub busy_seconds: f64,
    /// How long any process that used it was traced.
    pub traced_seconds: f64,
    pub estimated: bool,
    #[serde(skip)]
    traced: Intervals,
    /// When spans show that it was busy.
    #[serde(skip)]
    pub busy: Intervals,
    /// What the metrics add to that, for each process whose spans are a sample.
    #[serde(skip)]
    pub estimates: Vec<(usize, Vec<Period>)>,
}

/// By host and `hw.id`, which is unique only within a host.
#[derive(Default)]
pub struct Gpus(BTreeMap<(String, String), Gpu>);

impl Gpus {
    /// Takes the description of a GPU from its resource.
    pub fn describe(&mut self, resource: &Attributes) {
        let gpu = self.entry(&resource.text(attr::HOST_NAME), &resource.text(attr::HW_ID));
        gpu.index = resource.integer(attr::GPU_INDEX);
        gpu.model = resource.text(attr::HW_MODEL).into();
        gpu.arch = resource.text(attr::GPU_ARCH).into();
    }

    /// Takes the intervals of process number `index`, which was `traced` on `host` from one time to another.
    pub fn add(&mut self, index: usize, host: &str, process: &mut Process, traced: (u64, u64)) {
        let mut busy = std::mem::take(&mut process.busy);
        let mut timers = Vec::new();
        for (span_type, counter, timer) in METRIC_FALLBACKS {
            if process.is_sampled(span_type.as_str()) && process.metrics.has(counter) {
                timers.push(timer);
                busy.values_mut().for_each(|by_type| drop(by_type.remove(&span_type)));
                for series in process.metrics.series(timer) {
                    entry_mut(&mut busy, series.label(attr::HW_ID));
                }
            }
        }
        for (id, by_type) in busy.into_iter().filter(|(id, _)| !id.is_empty()) {
            let series = timers.iter().flat_map(|timer| process.metrics.series(timer));
            let periods = merge(timers.iter().flat_map(|timer| process.metrics.periods(timer, &id)));
            let gpu = self.entry(host, &id);
            gpu.traced.add(traced.0, traced.1);
            // Metrics can't tell what overlapped, so their times are simply added.
            gpu.busy_seconds +=
                series.filter(|it| it.label(attr::HW_ID) == id).map(|it| it.value).sum::<f64>();
            gpu.estimated |= !periods.is_empty()
                || by_type.contains_key(&SpanType::Fill) && process.is_sampled(SpanType::Fill.as_str());
            gpu.estimates.extend((!periods.is_empty()).then_some((index, periods)));
            by_type.into_values().for_each(|intervals| gpu.busy.extend(intervals));
            (gpu.host, gpu.id) = (host.to_owned(), id);
        }
    }

    /// The GPUs that did any work, which are those that [`Gpus::add`] gave an id.
    pub fn into_used(self) -> Vec<Gpu> {
        let mut gpus: Vec<_> = self.0.into_values().filter(|gpu| !gpu.id.is_empty()).collect();
        for gpu in &mut gpus {
            gpu.traced_seconds = gpu.traced.seconds();
            gpu.busy_seconds = (gpu.busy.seconds() + gpu.busy_seconds).min(gpu.traced_seconds);
        }
        gpus.sort_by_key(|gpu| (gpu.host.clone(), gpu.index.unwrap_or(u64::MAX)));
        gpus
    }

    fn entry(&mut self, host: &str, id: &str) -> &mut Gpu {
        self.0.entry((host.to_owned(), id.to_owned())).or_default()
    }
}

/// Adds up the periods that end together, as those of one export do.
fn merge(periods: impl Iterator<Item = Period>) -> Vec<Period> {
    let mut periods: Vec<_> = periods.collect();
    periods.sort_by_key(|period| period.end);
    periods.dedup_by(|next, kept| {
        if next.end == kept.end {
            kept.seconds += next.seconds;
        } else {
            next.start = next.start.max(kept.end);
        }
        next.end == kept.end
    });
    periods
}
