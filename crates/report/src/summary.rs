//! The report's figures. Serialised, they are the output of `--json`, so their names are public:
//! `docs/report.md` lists them.

use std::collections::BTreeMap;

use rocm_otel_import::otlp::ReadErrors;
use rocm_otel_model::names::{attr, metric};
use rocm_otel_model::{NamedRecordCounts, SpanType};
use serde::Serialize;

use crate::aggregate::{Aggregator, GPU_WORK, Process, ProcessId};
use crate::breakdown::Breakdown;
use crate::idle::Idle;
use crate::intervals::Extent;
use crate::last_launches::Death;
use crate::profile::Profile;
use crate::ranks::Ranks;
use crate::slowest::Slowest;
use crate::totals::{DomainStatistics, Totals};
use crate::usage::Gpu;

#[derive(Serialize)]
pub struct Summary {
    /// Is increased when a field is removed or changes its meaning.
    version: u32,
    #[serde(flatten)]
    pub slow: Slowest,
    /// In the order of their ids.
    pub processes: Vec<ProcessSummary>,
    pub gpus: Vec<Gpu>,
    /// In the order of the GPUs.
    pub idle: Vec<Idle>,
    pub domains: Vec<DomainStatistics>,
    #[serde(flatten)]
    pub breakdown: Breakdown,
    /// The commonest first.
    pub failed_calls: Vec<Failure>,
    #[serde(flatten)]
    pub ranks: Ranks,
    pub deaths: Vec<Death>,
    pub records: NamedRecordCounts,
    /// By `rocm.otel.repair`, over all processes.
    pub repairs: BTreeMap<String, u64>,
    pub torn_files: Vec<String>,
    pub errors: Vec<String>,
    /// The times of the first and the last record.
    #[serde(skip)]
    pub extent: (u64, u64),
}

#[derive(Serialize)]
pub struct ProcessSummary {
    pub service: String,
    #[serde(flatten)]
    pub id: ProcessId,
    /// From its first record to its last.
    pub traced_seconds: f64,
    /// How much of that time tracing was paused for another profiler.
    pub paused_seconds: f64,
    pub spans: u64,
    /// It has no metrics that show its spans to be complete, or that replace the missing ones.
    pub lacks_metrics: bool,
    pub cut_off: bool,
    /// At least how many kernels it launched after its files end.
    pub missing_kernels: u64,
}

#[derive(Serialize)]
pub struct Failure {
    pub function: String,
    pub error: String,
    pub calls: u64,
}

impl Summary {
    pub fn of(
        mut aggregator: Aggregator,
        profile: &Profile,
        deaths: Vec<Death>,
        errors: &ReadErrors,
    ) -> Self {
        errors.truncated.iter().chain(&errors.corrupt).for_each(|path| aggregator.mark_damaged(path));
        let ranks = Ranks::of(&aggregator.processes);
        let (slow, mut tallies) = (Slowest::of(&mut aggregator.processes), BTreeMap::<_, Vec<_>>::new());
        let is_sampled = |process: &Process| GPU_WORK.iter().any(|it| process.is_sampled(it.as_str()));
        let breakdown = Breakdown::of(profile, aggregator.processes.values().any(is_sampled));
        let (mut totals, mut records) = (Totals::default(), NamedRecordCounts::default());
        let (mut processes, mut failures) = (Vec::new(), BTreeMap::<_, f64>::new());
        let (mut extent, mut repairs) = (Extent::default(), BTreeMap::<_, u64>::new());
        for (id, mut process) in aggregator.processes {
            let (start, end) = traced(&process);
            totals.add(&process);
            extent.include(start, end);
            aggregator.gpus.add(processes.len(), &id.host, &mut process, (start, end));
            for series in process.metrics.series(metric::RECORDS) {
                let counts = records.0.entry(series.label(attr::SPAN_TYPE).into()).or_default();
                let count = counts.entry(series.label(attr::OUTCOME).into()).or_default();
                *count = count.saturating_add(series.value as u64);
            }
            for series in process.metrics.series(metric::REPAIRS) {
                let count = repairs.entry(series.label(attr::REPAIR).into()).or_default();
                *count = count.saturating_add(series.value as u64);
            }
            for (failure, calls) in failed_calls(&process) {
                *failures.entry(failure).or_default() += calls;
            }
            let traced_seconds = (end - start) as f64 / 1e9;
            let sampled_seconds = process.skips_gpu_work().then_some(traced_seconds);
            for (gpu, tally) in std::mem::take(&mut process.idle) {
                tallies.entry((id.host.clone(), gpu)).or_default().push((
                    processes.len(),
                    tally,
                    sampled_seconds,
                ));
            }
            processes.push(ProcessSummary {
                id,
                traced_seconds,
                paused_seconds: process.metrics.total(metric::PAUSED_TIME),
                spans: process.spans.values().sum(),
                lacks_metrics: lacks_metrics(&process),
                cut_off: process.is_cut_off(),
                missing_kernels: process.missing_kernels(),
                service: process.service,
            });
        }
        let failure = |((function, error), calls)| Failure { function, error, calls: calls as u64 };
        let mut failed_calls: Vec<_> = failures.into_iter().map(failure).filter(|it| it.calls > 0).collect();
        failed_calls.sort_by_key(|failure| std::cmp::Reverse(failure.calls));
        let (gpus, extent, mut idle) =
            (aggregator.gpus.into_used(), extent.0.unwrap_or_default(), Vec::new());
        for (index, gpu) in gpus.iter().enumerate() {
            let own = tallies.remove(&(gpu.host.clone(), gpu.id.clone())).into_iter().flatten();
            idle.extend(own.map(|(process, tally, sampled)| tally.finish(index, process, extent.0, sampled)));
        }
        Self {
            version: 1,
            slow,
            processes,
            gpus,
            idle,
            domains: totals.into_statistics(&aggregator.kernel_names, &breakdown),
            breakdown,
            failed_calls,
            ranks,
            deaths,
            records,
            repairs,
            torn_files: errors.truncated.iter().map(|path| path.display().to_string()).collect(),
            errors: errors.messages().collect(),
            extent,
        }
    }
}

/// The times of its first and last record. If its spans are sampled, these come from the metrics.
fn traced(process: &Process) -> (u64, u64) {
    let mut extent = process.span_extent;
    let sampled = SpanType::ALL.iter().any(|span_type| process.is_sampled(span_type.as_str()));
    if let Some((start, end)) = process.metrics.extent.0.filter(|_| sampled || extent.0.is_none()) {
        extent.include(start, end);
    }
    extent.0.unwrap_or_default()
}

fn lacks_metrics(process: &Process) -> bool {
    let lacks =
        |span_type: SpanType, name| process.is_sampled(span_type.as_str()) && !process.metrics.has(name);
    !process.metrics.has(metric::RECORDS)
        || lacks(SpanType::Kernel, metric::KERNEL_LAUNCHES)
        || lacks(SpanType::Copy, metric::COPY_IO)
}

/// By function and error.
fn failed_calls(process: &Process) -> BTreeMap<(String, String), f64> {
    let mut failures = process.failures.clone();
    for series in process.metrics.series(metric::API_ERRORS) {
        let failure = (series.label(attr::API_NAME).into(), series.label(attr::ERROR_TYPE).into());
        // A process that died has spans of failures that came after its last metrics.
        let known = failures.entry(failure).or_default();
        *known = known.max(series.value);
    }
    failures
}
