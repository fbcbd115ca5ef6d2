//! The report's figures, in no particular format. For each process and kind of work they come from
//! the spans where those are complete, and from the metrics where they are only a sample.

use std::collections::BTreeMap;

use rocm_otel_control::Records;
use rocm_otel_telemetry::names::{attr, metric};
use rocm_otel_telemetry::{Outcome, SpanType};

use super::intervals::Intervals;
use super::tally::{GpuFacts, GpuId, KernelId, Labels, Process, ProcessId, Tally, Work};

#[derive(Default)]
pub struct Summary {
    pub processes: Vec<ProcessSummary>,
    pub gpus: Vec<GpuSummary>,
    /// Those past the series limit share one entry, whose name and id are empty.
    pub kernels: BTreeMap<KernelId, Work>,
    /// By direction.
    pub copies: BTreeMap<String, Work>,
    /// By function and error.
    pub failures: BTreeMap<(String, String), Work>,
    pub records: Records,
}

pub struct ProcessSummary {
    pub id: ProcessId,
    pub service: String,
    /// From its first record to its last.
    pub seconds: f64,
    pub spans: u64,
    /// It left no metrics that could vouch for its spans or stand in for them.
    pub spans_only: bool,
}

pub struct GpuSummary {
    pub id: GpuId,
    pub facts: GpuFacts,
    /// Never more than `traced_seconds`.
    pub busy_seconds: f64,
    /// How long any process that used it was traced.
    pub traced_seconds: f64,
    pub estimated: bool,
}

#[derive(Default)]
struct Usage {
    traced: Intervals,
    /// From spans.
    busy: Intervals,
    /// From metrics, which can't tell what overlapped.
    estimated_seconds: f64,
    estimated: bool,
}

impl Summary {
    pub fn of(mut tally: Tally) -> Self {
        let mut summary = Self::default();
        let mut usage = BTreeMap::new();
        for (id, process) in tally.processes {
            summary.add(id, process, &mut usage);
        }
        for (id, usage) in usage {
            let traced_seconds = usage.traced.seconds();
            summary.gpus.push(GpuSummary {
                facts: tally.gpus.remove(&id).unwrap_or_default(),
                id,
                busy_seconds: (usage.busy.seconds() + usage.estimated_seconds).min(traced_seconds),
                traced_seconds,
                estimated: usage.estimated,
            });
        }
        summary.gpus.sort_by_key(|gpu| (gpu.id.host.clone(), gpu.facts.index.unwrap_or(u64::MAX)));
        summary
    }

    fn add(&mut self, id: ProcessId, mut process: Process, usage: &mut BTreeMap<GpuId, Usage>) {
        let has = |metric| process.series(metric).next().is_some();
        let (sampled, unbacked): (Vec<_>, Vec<_>) = SpanType::ALL
            .into_iter()
            .filter(|&span_type| is_sampled(&process, span_type))
            .partition(|span_type| match span_type {
                SpanType::Kernel => has(metric::KERNEL_LAUNCHES),
                SpanType::Copy => has(metric::COPY_IO),
                _ => true,
            });
        let spans_only = !has(metric::RECORDS) || !unbacked.is_empty();
        let estimated_seconds = replace_samples(&mut process, &sampled);

        let mut extent = process.span_extent;
        if let Some((start, end)) =
            process.metric_extent.0.filter(|_| !sampled.is_empty() || extent.0.is_none())
        {
            extent.include(start, end);
        }
        let (start, end) = extent.0.unwrap_or_default();

        for (labels, series) in process.series(metric::RECORDS) {
            let counts = self.records.0.entry(labels.get(attr::SPAN_TYPE)).or_default();
            let count = counts.entry(labels.get(attr::OUTCOME)).or_default();
            *count = count.saturating_add(series.value as u64);
        }

        for (gpu, by_type) in process.busy.into_iter().filter(|(gpu, _)| !gpu.is_empty()) {
            let seconds = estimated_seconds.get(&gpu);
            let usage = usage.entry(GpuId { host: id.host.clone(), id: gpu }).or_default();
            usage.traced.add(start, end);
            usage.estimated_seconds += seconds.unwrap_or(&0.0);
            usage.estimated |=
                seconds.is_some() || by_type.keys().any(|span_type| sampled.contains(span_type));
            by_type.into_values().for_each(|intervals| usage.busy.absorb(intervals));
        }
        merge(&mut self.kernels, process.kernels);
        merge(&mut self.copies, process.copies);
        merge(&mut self.failures, process.failures);
        self.processes.push(ProcessSummary {
            id,
            service: process.service,
            seconds: (end - start) as f64 / 1e9,
            spans: process.spans.values().sum(),
            spans_only,
        });
    }
}

/// Whether the account knows of records of this type that are not spans in the files.
fn is_sampled(process: &Process, span_type: SpanType) -> bool {
    let in_files = process.spans.get(span_type.as_str()).map_or(0.0, |&count| count as f64);
    let mut lines = process
        .series(metric::RECORDS)
        .filter(|(labels, _)| labels.get(attr::SPAN_TYPE) == span_type.as_str());
    lines.any(|(labels, series)| {
        series.value > if labels.get(attr::OUTCOME) == Outcome::Exported.as_str() { in_files } else { 0.0 }
    })
}

/// Replaces the totals of the `sampled` types by those of the metrics. Returns the time that these
/// add to each GPU, in place of the spans' intervals.
fn replace_samples(process: &mut Process, sampled: &[SpanType]) -> BTreeMap<String, f64> {
    let estimate = Work { estimated: true, ..Work::default() };
    let mut seconds = BTreeMap::new();
    let mut replace_intervals = |process: &mut Process, span_type, metric| {
        for by_type in process.busy.values_mut() {
            by_type.remove(&span_type);
        }
        for (labels, series) in process.series(metric) {
            *seconds.entry(labels.get(attr::HW_ID)).or_default() += series.value;
        }
    };

    if sampled.contains(&SpanType::Kernel) {
        let kernel = |labels: &Labels| KernelId {
            name: labels.get(attr::KERNEL_SHORT_NAME),
            id: labels.get(attr::KERNEL_ID),
        };
        let launches = process
            .series(metric::KERNEL_LAUNCHES)
            .map(|(labels, series)| (kernel(labels), Work { count: series.value, ..estimate }));
        let times = process
            .series(metric::KERNEL_TIME)
            .map(|(labels, series)| (kernel(labels), Work { seconds: series.value, ..estimate }));
        process.kernels = totals(launches.chain(times));
        replace_intervals(process, SpanType::Kernel, metric::KERNEL_TIME);
    }
    if sampled.contains(&SpanType::Copy) {
        let direction = |labels: &Labels| labels.get(attr::COPY_DIRECTION);
        let bytes = process
            .series(metric::COPY_IO)
            .map(|(labels, series)| (direction(labels), Work { bytes: series.value, ..estimate }));
        let times = process.series(metric::COPY_DURATION).map(|(labels, series)| {
            (direction(labels), Work { count: series.count, seconds: series.value, ..estimate })
        });
        process.copies = totals(bytes.chain(times));
        replace_intervals(process, SpanType::Copy, metric::COPY_DURATION);
    }
    if sampled.contains(&SpanType::Api) {
        let counted = totals(process.series(metric::API_ERRORS).map(|(labels, series)| {
            (
                (labels.get(attr::API_NAME), labels.get(attr::ERROR_TYPE)),
                Work { count: series.value, ..Work::default() },
            )
        }));
        // A process that died has spans of failures that came after its last metrics.
        for (failure, work) in counted {
            let known = process.failures.entry(failure).or_default();
            known.count = known.count.max(work.count);
        }
    }
    for gpu in seconds.keys() {
        process.busy.entry(gpu.clone()).or_default();
    }
    seconds
}

fn totals<K: Ord>(parts: impl IntoIterator<Item = (K, Work)>) -> BTreeMap<K, Work> {
    let mut totals = BTreeMap::new();
    merge(&mut totals, parts);
    totals
}

fn merge<K: Ord>(totals: &mut BTreeMap<K, Work>, parts: impl IntoIterator<Item = (K, Work)>) {
    for (key, work) in parts {
        *totals.entry(key).or_default() += work;
    }
}
