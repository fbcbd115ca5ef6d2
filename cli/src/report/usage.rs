//! How busy each GPU was, over all the processes that used it.

use std::collections::BTreeMap;

use rocm_otel_telemetry::SpanType;
use rocm_otel_telemetry::names::{attr, metric};
use serde::Serialize;

use super::intervals::Intervals;
use super::tally::{GpuFacts, GpuId, Process};

/// For each type of GPU work that metrics can stand in for: the metric that counts it, and the one that times it.
const STAND_INS: [(SpanType, &str, &str); 2] = [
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
}

#[derive(Default)]
struct Use {
    traced: Intervals,
    /// From spans.
    busy: Intervals,
    /// From metrics, which can't tell what overlapped.
    estimated_seconds: f64,
    estimated: bool,
}

#[derive(Default)]
pub struct Usage(BTreeMap<GpuId, Use>);

impl Usage {
    /// Takes the intervals of a process on `host`, which was `traced` from one time to another.
    pub fn add(&mut self, host: &str, process: &mut Process, traced: (u64, u64)) {
        let mut busy = std::mem::take(&mut process.busy);
        let mut estimates = BTreeMap::<_, f64>::new();
        for (span_type, counter, timer) in STAND_INS {
            if process.is_sampled(span_type.as_str()) && process.metrics.has(counter) {
                busy.values_mut().for_each(|by_type| drop(by_type.remove(&span_type)));
                for series in process.metrics.series(timer) {
                    *estimates.entry(series.label(attr::HW_ID)).or_default() += series.value;
                    busy.entry(series.label(attr::HW_ID).to_owned()).or_default();
                }
            }
        }
        for (gpu, by_type) in busy.into_iter().filter(|(gpu, _)| !gpu.is_empty()) {
            let estimate = estimates.get(&*gpu);
            let usage = self.0.entry(GpuId { host: host.to_owned(), id: gpu.clone() }).or_default();
            usage.traced.add(traced.0, traced.1);
            usage.estimated_seconds += estimate.unwrap_or(&0.0);
            usage.estimated |= estimate.is_some()
                || by_type.contains_key(&SpanType::Fill) && process.is_sampled(SpanType::Fill.as_str());
            by_type.into_values().for_each(|intervals| usage.busy.absorb(intervals));
        }
    }

    pub fn into_gpus(self, mut facts: BTreeMap<GpuId, GpuFacts>) -> Vec<Gpu> {
        let gpu = |(id, mut usage): (GpuId, Use)| {
            let GpuFacts { index, model, arch } = facts.remove(&id).unwrap_or_default();
            let traced_seconds = usage.traced.seconds();
            let busy_seconds = (usage.busy.seconds() + usage.estimated_seconds).min(traced_seconds);
            let estimated = usage.estimated;
            Gpu { host: id.host, id: id.id, index, model, arch, busy_seconds, traced_seconds, estimated }
        };
        let mut gpus: Vec<_> = self.0.into_iter().map(gpu).collect();
        gpus.sort_by_key(|gpu| (gpu.host.clone(), gpu.index.unwrap_or(u64::MAX)));
        gpus
    }
}
