//! How busy each GPU was, over all the processes that used it.

use std::collections::BTreeMap;

use rocm_otel_model::SpanType;
use rocm_otel_model::names::{attr, metric};
use serde::Serialize;

use crate::aggregate::{GpuId, GpuInfo, Process, entry_mut};
use crate::intervals::Intervals;
use crate::series::Period;

/// For each type of GPU work that metrics can stand in for: the metric that counts it, and the one that times it.
const METRIC_FALLBACKS: [(SpanType, &str, &str); 2] = [
    (SpanType::Kernel, metric::KERNEL_LAUNCHES, metric::KERNEL_TIME),
    (SpanType::Copy, metric::COPY_IO, metric::COPY_DURATION),
];

#[derive(Serialize)]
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
    /// When spans show it busy.
    #[serde(skip)]
    pub busy: Vec<(u64, u64)>,
    /// What the metrics add to that, for each process whose spans are a sample.
    #[serde(skip)]
    pub estimates: Vec<(usize, Vec<Period>)>,
}

#[derive(Default)]
struct GpuUsage {
    traced: Intervals,
    /// From spans.
    busy: Intervals,
    /// From metrics, which can't tell what overlapped.
    estimated_seconds: f64,
    estimates: Vec<(usize, Vec<Period>)>,
    estimated: bool,
}

#[derive(Default)]
pub struct Usage(BTreeMap<GpuId, GpuUsage>);

impl Usage {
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
        for (gpu, by_type) in busy.into_iter().filter(|(gpu, _)| !gpu.is_empty()) {
            let series = timers.iter().flat_map(|timer| process.metrics.series(timer));
            let periods = merge(timers.iter().flat_map(|timer| process.metrics.periods(timer, &gpu)));
            let usage = self.0.entry(GpuId { host: host.to_owned(), id: gpu.clone() }).or_default();
            usage.traced.add(traced.0, traced.1);
            usage.estimated_seconds +=
                series.filter(|it| it.label(attr::HW_ID) == gpu).map(|it| it.value).sum::<f64>();
            usage.estimated |= !periods.is_empty()
                || by_type.contains_key(&SpanType::Fill) && process.is_sampled(SpanType::Fill.as_str());
            usage.estimates.extend((!periods.is_empty()).then_some((index, periods)));
            by_type.into_values().for_each(|intervals| usage.busy.extend(intervals));
        }
    }

    pub fn into_gpus(self, mut info: BTreeMap<GpuId, GpuInfo>) -> Vec<Gpu> {
        let gpu = |(id, mut usage): (GpuId, GpuUsage)| {
            let GpuInfo { index, model, arch } = info.remove(&id).unwrap_or_default();
            let traced_seconds = usage.traced.seconds();
            Gpu {
                host: id.host,
                id: id.id,
                index,
                model,
                arch,
                busy_seconds: (usage.busy.seconds() + usage.estimated_seconds).min(traced_seconds),
                traced_seconds,
                estimated: usage.estimated,
                busy: usage.busy.union().to_vec(),
                estimates: usage.estimates,
            }
        };
        let mut gpus: Vec<_> = self.0.into_iter().map(gpu).collect();
        gpus.sort_by_key(|gpu| (gpu.host.clone(), gpu.index.unwrap_or(u64::MAX)));
        gpus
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
