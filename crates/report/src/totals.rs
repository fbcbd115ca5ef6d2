//! Adds up the work for each row of statistics. It comes from a process's spans if those are complete, and from its
//! metrics if the spans are sampled.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use itertools::Itertools;
use rocm_otel_import::otlp::Span;
use rocm_otel_model::names::{attr, metric};
use serde::Serialize;

use crate::aggregate::Process;
use crate::breakdown::Breakdown;
use crate::domains::{Domain, SPAN_TYPES, WorkKey};
use crate::series::Series;
use crate::work::{GpuTime, Statistics, WeightedMean, Work};

#[derive(Serialize)]
pub struct DomainStatistics {
    pub domain: Domain,
    #[serde(flatten)]
    pub statistics: Statistics,
    /// Only exported spans are counted, and some work has none.
    pub partial: bool,
    /// The longest in total first.
    pub entries: Vec<Entry>,
}

#[derive(Serialize)]
pub struct Entry {
    pub name: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub id: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub full_name: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub category: String,
    #[serde(flatten)]
    pub statistics: Statistics,
}

/// The totals of the spans with one [`WorkKey`].
#[derive(Default)]
pub struct SpanTotals {
    work: Work,
    /// The mean duration, without outliers that were exported for being slow or failing.
    ordinary: WeightedMean,
    /// The same, with each span weighted by the number of unexported ones that it represents.
    represented: WeightedMean,
}

impl SpanTotals {
    pub fn add(&mut self, span: &Span) {
        let (start, end) = span.times();
        let bytes = [attr::COPY_BYTES, attr::FILL_BYTES].iter().find_map(|key| span.attributes.number(key));
        let gpu_nanoseconds =
            span.attributes.number(attr::STEP_GPU_TIME).map(|seconds| seconds.max(0.0) * 1e9);
        let work = Work { bytes: bytes.unwrap_or(0.0), gpu_nanoseconds, ..Work::one(end - start) };
        self.work += work;
        if span.attributes.text(attr::SAMPLING_REASON).is_empty() {
            let weight = span.attributes.number(attr::SAMPLING_WEIGHT).unwrap_or(1.0);
            self.ordinary.add(work.nanoseconds, 1.0);
            self.represented.add(work.nanoseconds, (weight - 1.0).max(0.0));
        }
    }

    /// The likely duration of a call that has no span.
    fn typical(&self) -> f64 {
        self.represented.get().or(self.ordinary.get()).unwrap_or(0.0)
    }
}

/// The totals of all processes.
#[derive(Default)]
pub struct Totals {
    work: BTreeMap<WorkKey, Work>,
    /// The domains in which some work has neither a span nor a metric.
    partial: BTreeSet<Domain>,
}

impl Totals {
    pub fn add(&mut self, process: &Process) {
        let metrics = &process.metrics;
        let mut measured: BTreeMap<WorkKey, Work> = BTreeMap::new();
        let mut replaced = Vec::new();
        let mut take = |name, key: &dyn Fn(&Series) -> WorkKey, work: &dyn Fn(&Series) -> Work| {
            metrics.series(name).for_each(|series| *measured.entry(key(series)).or_default() += work(series));
        };
        let estimate = Work { estimated: true, ..Work::default() };
        if process.is_sampled("kernel") && metrics.has(metric::KERNEL_LAUNCHES) {
            let kernel = &WorkKey::of_kernel;
            take(metric::KERNEL_LAUNCHES, kernel, &|series| Work { calls: series.value, ..estimate });
            take(metric::KERNEL_TIME, kernel, &|series| Work { nanoseconds: series.value * 1e9, ..estimate });
            take(metric::KERNEL_DURATION, kernel, &|it| Work { range: histogram(it).range, ..estimate });
            replaced.push(Domain::Kernel);
        }
        if process.is_sampled("copy") && metrics.has(metric::COPY_IO) {
            let copy = &|series: &Series| WorkKey::named(Domain::Copy, series.label(attr::COPY_DIRECTION));
            take(metric::COPY_IO, copy, &|series| Work { bytes: series.value, ..estimate });
            take(metric::COPY_DURATION, copy, &histogram);
            replaced.push(Domain::Copy);
        }
        if process.is_sampled("step") && metrics.has(metric::STEP_DURATION) {
            let step = &|series: &Series| WorkKey::named(Domain::Step, series.label(attr::STEP_NAME));
            take(metric::STEP_DURATION, step, &histogram);
            take(metric::STEP_GPU_TIME, step, &|it| Work {
                gpu_nanoseconds: Some(it.value * 1e9),
                ..estimate
            });
            replaced.push(Domain::Step);
        }
        if process.is_sampled("api") {
            measured.extend(calls(process));
        }
        for (key, span_totals) in
            process.span_totals.iter().filter(|(key, _)| !replaced.contains(&key.domain))
        {
            measured.entry(key.clone()).or_insert(span_totals.work);
        }
        for (key, work) in measured {
            *self.work.entry(key).or_default() += work;
        }

        if metrics.has(metric::API_CALLS) {
            replaced.push(Domain::Hip);
        }
        let sampled = SPAN_TYPES.into_iter().filter(|(span_type, _)| process.is_sampled(span_type));
        self.partial.extend(sampled.map(|(_, domain)| domain).filter(|it| !replaced.contains(it)));
    }

    /// The domains that have any work. `kernel_names` has the full names by id.
    pub fn into_statistics(
        mut self,
        kernel_names: &HashMap<String, String>,
        breakdown: &Breakdown,
    ) -> Vec<DomainStatistics> {
        // A range is in the stacks even if none of its spans was exported.
        for (name, cost) in &breakdown.ranges.by_name {
            self.work.entry(WorkKey::named(Domain::Range, name)).or_default().gpu_nanoseconds =
                Some(cost.nanoseconds);
        }
        let all = self.work.values().copied().sum();
        let statistics = |(domain, members)| {
            let mut members: Vec<(WorkKey, Work)> = Vec::from_iter(members);
            members.sort_by(|(_, a), (_, b)| {
                b.nanoseconds.total_cmp(&a.nanoseconds).then(b.calls.total_cmp(&a.calls))
            });
            let mut whole: Work = members.iter().map(|(_, work)| *work).sum();
            if domain == Domain::Range {
                whole.gpu_nanoseconds = Some(breakdown.ranges.in_any);
            }
            let statistics = |work, of| Statistics {
                gpu: gpu_time(domain, work, whole, breakdown),
                ..Statistics::of(work, of)
            };
            let entry = |(WorkKey { name, kernel, .. }, work)| {
                let (id, category) = kernel.unwrap_or_default();
                let full_name = kernel_names.get(&id).cloned().unwrap_or_default();
                Entry { name, id, full_name, category, statistics: statistics(work, whole) }
            };
            DomainStatistics {
                domain,
                statistics: statistics(whole, all),
                partial: self.partial.contains(&domain),
                entries: members.into_iter().map(entry).collect(),
            }
        };
        self.work.into_iter().chunk_by(|(key, _)| key.domain).into_iter().map(statistics).collect()
    }
}

/// A step's share is of all steps, which are the `whole`, and a range's is of all the stacks.
fn gpu_time(domain: Domain, work: Work, whole: Work, breakdown: &Breakdown) -> Option<GpuTime> {
    match domain {
        Domain::Step => {
            Some(GpuTime::of(work.gpu_nanoseconds, whole.gpu_nanoseconds.unwrap_or(0.0), work.estimated))
        }
        Domain::Range => {
            let all = breakdown.total.nanoseconds;
            let nanoseconds = (all > 0.0).then(|| work.gpu_nanoseconds.unwrap_or(0.0));
            Some(GpuTime::of(nanoseconds, all, breakdown.estimated))
        }
        _ => None,
    }
}

fn histogram(series: &Series) -> Work {
    let range = series.range.map(|(min, max)| (min * 1e9, max * 1e9));
    Work { calls: series.count, nanoseconds: series.value * 1e9, range, estimated: true, ..Work::default() }
}

/// The functions that were called more often than they have spans.
fn calls(process: &Process) -> impl Iterator<Item = (WorkKey, Work)> {
    let unseen = SpanTotals::default();
    process.metrics.series(metric::API_CALLS).filter_map(move |counter| {
        let function = counter.label(attr::API_NAME);
        let domains =
            [Domain::Hip, Domain::Hsa, Domain::Rccl, Domain::Rocdecode, Domain::Rocjpeg, Domain::Other];
        let known =
            domains.iter().find_map(|&it| process.span_totals.get_key_value(&WorkKey::named(it, function)));
        let (key, span_totals) = match known {
            Some((key, span_totals)) => (key.clone(), span_totals),
            None => (WorkKey::named(Domain::of_function(function), function), &unseen),
        };
        let missing = counter.value - span_totals.work.calls;
        let mut waits = process.metrics.series(metric::SYNC_DURATION);
        let work = match waits.find(|series| series.label(attr::API_NAME) == function) {
            Some(waits) => histogram(waits),
            None => Work {
                nanoseconds: span_totals.work.nanoseconds + missing * span_totals.typical(),
                ..span_totals.work
            },
        };
        (missing > 0.0).then_some((key, Work { calls: counter.value, estimated: true, ..work }))
    })
}
