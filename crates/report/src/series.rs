//! One process's metrics: for each series that the report reads, its total or its latest reading.

use std::collections::BTreeMap;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};

use rocm_otel_import::otlp::{Metric, Point};
use rocm_otel_model::names::{attr, metric};

use crate::aggregate::entry_mut;
use crate::intervals::Extent;
use crate::work::ratio;

const METRICS_READ: [&str; 17] = [
    metric::PAUSED_TIME,
    metric::KERNEL_LAUNCHES,
    metric::KERNEL_TIME,
    metric::KERNEL_DURATION,
    metric::COPY_IO,
    metric::COPY_DURATION,
    metric::API_CALLS,
    metric::API_ERRORS,
    metric::SYNC_DURATION,
    metric::STEP_DURATION,
    metric::STEP_GPU_TIME,
    metric::COLLECTIVE_CALLS,
    metric::COLLECTIVE_IO,
    metric::COLLECTIVE_DURATION,
    metric::HANG_DURATION,
    metric::RECORDS,
    metric::REPAIRS,
];

const LABELS_READ: [&str; 13] = [
    attr::REPAIR,
    attr::HW_ID,
    attr::KERNEL_SHORT_NAME,
    attr::KERNEL_ID,
    attr::KERNEL_CATEGORY,
    attr::COPY_DIRECTION,
    attr::API_NAME,
    attr::ERROR_TYPE,
    attr::STEP_NAME,
    attr::COMMUNICATOR_ID,
    attr::COLLECTIVE_OPERATION,
    attr::SPAN_TYPE,
    attr::OUTCOME,
];

#[derive(Default)]
pub struct Metrics {
    /// By metric, and by a hash of all the attributes, of which few are kept.
    series: BTreeMap<&'static str, BTreeMap<u64, Series>>,
    /// For the metrics of GPU time: their sum over each GPU's series at each export, by `hw.id` and time.
    history: BTreeMap<&'static str, BTreeMap<String, BTreeMap<u64, Reading>>>,
    pub extent: Extent,
    /// When the last export was made, by the process's clock.
    pub last_export: u64,
}

#[derive(Default)]
struct Reading {
    start: u64,
    seconds: f64,
    is_delta: bool,
}

#[derive(Default)]
pub struct Series {
    labels: Vec<(&'static str, String)>,
    pub time: u64,
    /// A gauge's or a sum's value, or a histogram's sum.
    pub value: f64,
    /// A histogram's count.
    pub count: f64,
    /// A histogram's minimum and maximum.
    pub range: Option<(f64, f64)>,
}

/// The GPU time that was spent between two exports.
pub struct Period {
    pub start: u64,
    pub end: u64,
    pub seconds: f64,
}

impl Period {
    /// More than 1 where work overlapped.
    pub fn share(&self) -> f64 {
        ratio(self.seconds * 1e9, (self.end - self.start) as f64)
    }
}

impl Metrics {
    pub fn add(&mut self, metric: &Metric) {
        let name = METRICS_READ.into_iter().find(|name| *name == metric.name);
        for (point, is_delta) in metric.points() {
            let time = point.time_unix_nano.0;
            self.last_export = self.last_export.max(time);
            self.extent.include(point.start_time_unix_nano.0, time);
            let Some(name) = name else { continue };
            if [metric::KERNEL_TIME, metric::COPY_DURATION].contains(&name) {
                let readings =
                    entry_mut(self.history.entry(name).or_default(), &point.attributes.text(attr::HW_ID));
                let reading = readings.entry(time).or_default();
                let start = point.start_time_unix_nano.0;
                let start = if reading.start == 0 { start } else { start.min(reading.start) };
                *reading = Reading { start, seconds: reading.seconds + point.value(), is_delta };
            }
            let series = self.series.entry(name).or_default();
            series.entry(identity(point)).or_insert_with(|| Series::of(point)).add(point, is_delta);
        }
    }

    /// The series of one metric.
    pub fn series(&self, metric: &str) -> impl Iterator<Item = &Series> {
        self.series.get(metric).into_iter().flat_map(BTreeMap::values)
    }

    /// What a metric of GPU time gained on one GPU between exports, in order.
    pub fn periods(&self, metric: &str, gpu: &str) -> impl Iterator<Item = Period> {
        let readings = self.history.get(metric).and_then(|by_gpu| by_gpu.get(gpu));
        readings.into_iter().flatten().scan((0, 0.0), |(before, total), (&end, reading)| {
            // There are no deltas for the exports in which the GPU was idle.
            let start =
                if *before == 0 || reading.is_delta { reading.start.clamp(*before, end) } else { *before };
            let seconds =
                if reading.is_delta { reading.seconds } else { (reading.seconds - *total).max(0.0) };
            (*before, *total) = (end, reading.seconds);
            Some(Period { start, end, seconds })
        })
    }

    /// The sum over the series of one metric.
    pub fn total(&self, metric: &str) -> f64 {
        self.series(metric).fold(0.0, |sum, it| sum + it.value)
    }

    pub fn has(&self, metric: &str) -> bool {
        self.series.contains_key(metric)
    }
}

impl Series {
    fn of(point: &Point) -> Self {
        let label =
            |key| Some((key, point.attributes.text(key).into_owned())).filter(|(_, text)| !text.is_empty());
        Self { labels: LABELS_READ.into_iter().filter_map(label).collect(), ..Self::default() }
    }

    /// Empty if there is no such label, as in the overflow series.
    pub fn label(&self, key: &str) -> &str {
        self.labels.iter().find(|(own, _)| *own == key).map_or("", |(_, text)| text)
    }

    fn add(&mut self, point: &Point, is_delta: bool) {
        let (time, value, count) = (point.time_unix_nano.0, point.value(), point.count.0 as f64);
        if is_delta {
            self.value += value;
            self.count += count;
        } else if time >= self.time {
            (self.value, self.count) = (value, count);
            self.range = point.min.zip(point.max).map(|(min, max)| (min.0, max.0));
        }
        self.time = self.time.max(time);
    }
}

/// A hash of the point's attributes that does not depend on their order.
fn identity(point: &Point) -> u64 {
    let hash = |pair| BuildHasherDefault::<DefaultHasher>::new().hash_one(pair);
    point.attributes.iter().map(|(key, value)| hash((key, value.text()))).fold(0, u64::wrapping_add)
}
