//! Steps: their spans, their metrics, and their GPU time.

use std::hash::BuildHasher;

use rocm_otel_analysis::Unit;
use rocm_otel_model::names::attr;
use rocm_otel_model::{Attributes, Export, Repair, SECOND, SlowCause, SpanRef, SpanType, Step, Symbol};
use rustc_hash::{FxBuildHasher, FxHashMap, FxHashSet};

use super::judge::{Judge, UnitKind, Verdict};
use super::occupancy::Bounds;
use super::workload::Workload;
use crate::clock::seconds;
use crate::graphs::Graphs;
use crate::output::Output;
use crate::spans::{Body, Span, TRACE_LIMIT};

/// Names that get a series of their own, and kinds of step that get an estimate of their own.
const MAX_NAMES: usize = 64;
const MAX_KINDS: usize = 256;
/// An estimate is based on about this many of the latest timed operations.
const AVERAGE_WINDOW: f64 = 2_000.0;
/// A GPU time is an estimate if its measured bounds are further apart than this part of it.
const PRECISION: f64 = 0.02;
/// Steps finish in order, since each one's time depends on the one before. One that is this old may pass others.
const MAX_DELAY: u64 = 2 * SECOND;
pub(super) const MAX_PENDING: usize = if cfg!(test) { 1_024 } else { 16_384 };

/// The recent steps of one name and one set of phases, since a prefill's kernels are not a decode's.
#[derive(Default)]
struct Kind {
    /// Of their timed operations. A step that was not sampled may have none of its own.
    time: f64,
    operations: f64,
}

impl Kind {
    /// Learns from a step's timed operations, and returns for how many seconds all its `operations` would run.
    fn estimate(&mut self, work: &Workload, operations: u64) -> f64 {
        let timed = work.unweighted.max(work.weights.min(operations)) as f64;
        let fade = (-timed / AVERAGE_WINDOW).exp();
        self.time = self.time * fade + seconds(work.weighted_time);
        self.operations = self.operations * fade + work.weights as f64;
        operations as f64 * self.time / self.operations.max(f64::MIN_POSITIVE)
    }
}

/// What the requests of a step need to know once its GPU work has come.
pub(super) struct FinishedStep {
    pub(super) span: SpanRef,
    /// In wall time, and without its wait behind the step before.
    pub(super) times: (u64, u64),
    /// None if some of its calls were missed.
    pub(super) gpu_time: Option<f64>,
    pub(super) estimated: bool,
    pub(super) verdict: Option<Verdict>,
    /// Why it should be exported, although it was not sampled.
    pub(super) reason: Option<Export>,
    pub(super) is_whole: bool,
}

/// How many spans some steps' calls and GPU work come to.
#[derive(Clone, Copy, Debug, Default)]
pub struct StepSpans {
    /// Had every step been sampled.
    pub all: u64,
    /// In those that were, with one for each other step that is exported by itself.
    pub exported: u64,
}

#[derive(Default)]
pub(crate) struct Steps {
    /// The steps that the host has left and that wait for their GPU work, each with the tick in which its end came.
    pending: Vec<(Step, u64)>,
    /// The steps that have intervals to come, and whether any other may have too.
    running: FxHashSet<u32>,
    is_running_unknown: bool,
    /// The greatest serial number that has finished.
    last_finished_serial: u32,
    /// When the last operation of the finished steps ended.
    last_gpu_end: u64,
    names: FxHashMap<&'static str, Symbol>,
    /// By a hash of the name and the phases.
    kinds: FxHashMap<u64, Kind>,
    pub(crate) spans: StepSpans,
}

impl Steps {
    pub(crate) fn has_finished(&self, serial: u32) -> bool {
        serial <= self.last_finished_serial && self.pending.iter().all(|(step, _)| step.serial != serial)
    }

    pub(crate) fn set_running(&mut self, serials: Option<Vec<u32>>) {
        self.is_running_unknown = serials.is_none();
        if let Some(serials) = serials {
            self.running = serials.into_iter().collect();
        }
    }

    /// Whether a step that the host left before `time` may have intervals to come.
    pub(crate) fn is_running_before(&self, time: u64) -> bool {
        self.pending.iter().any(|(step, _)| step.end < time && self.may_be_running(step))
    }

    fn may_be_running(&self, step: &Step) -> bool {
        self.is_running_unknown || self.running.contains(&step.serial)
    }

    fn name(&mut self, name: &str) -> Symbol {
        self.names.get(name).copied().unwrap_or_else(|| {
            let symbol = Symbol::essential(if self.names.len() < MAX_NAMES { name } else { "other" });
            *self.names.entry(symbol.as_str()).or_insert(symbol)
        })
    }

    fn kind(&mut self, step: &Step) -> &mut Kind {
        // The phases come in the order of the requests, which says nothing of the step.
        let phases = step.phases.iter().fold(0, |all, phase| all ^ FxBuildHasher.hash_one(phase));
        let kind = FxBuildHasher.hash_one((self.name(&step.name).as_str(), phases));
        let known = self.kinds.len() < MAX_KINDS || self.kinds.contains_key(&kind);
        self.kinds.entry(if known { kind } else { 0 }).or_default()
    }

    /// The seconds for which a step kept the GPU busy, whether that is an estimate, and when its work began and ended.
    fn gpu_time(
        &mut self,
        step: &Step,
        work: &mut Workload,
        graphs: &Graphs,
    ) -> (f64, bool, Option<(u64, u64)>) {
        let operations = work.operations(graphs);
        let is_timed = !work.is_partial() && (work.is_whole() || work.unweighted >= operations);
        let occupancy = work.occupancy.take().unwrap_or_default();
        let Bounds { extent, least, most } = occupancy.bounds(is_timed, work.kernels(graphs) > 0);
        let (estimate, timed) = (self.kind(step).estimate(work, operations), seconds(work.breakdown.busy()));
        let least = seconds(least).max(timed);
        let most = most.filter(|_| !self.running.contains(&step.serial)).map(|most| seconds(most).max(least));
        match most {
            _ if is_timed => (least, false, extent),
            Some(most) if most > 0.0 || operations == 0 => {
                (estimate.clamp(least, most), most - least > PRECISION * most, extent)
            }
            _ => (estimate.max(least), true, extent),
        }
    }

    /// Keeps a step until its GPU work has come. Returns the oldest steps if there are now too many.
    pub(super) fn ended(&mut self, step: Step, tick: u64) -> Vec<Step> {
        self.pending.push((step, tick));
        let excess = if self.pending.len() > MAX_PENDING { MAX_PENDING / 4 } else { 0 };
        self.pending.drain(..excess).map(|(step, _)| step).collect()
    }

    /// Takes the steps that are ready. `is_ready` is given the tick in which one ended, and whether it is running.
    pub(super) fn take(&mut self, now: u64, is_ready: impl Fn(&Step, u64, bool) -> bool) -> Vec<Step> {
        self.pending.sort_by_key(|(step, _)| step.serial);
        let (mut ready, mut is_held_up) = (Vec::new(), false);
        for (step, tick) in std::mem::take(&mut self.pending) {
            let is_running = self.may_be_running(&step);
            if is_ready(&step, tick, is_running) && !(is_held_up && now.saturating_sub(step.end) < MAX_DELAY)
            {
                ready.push(step);
            } else {
                is_held_up = true;
                self.pending.push((step, tick));
            }
        }
        ready
    }

    /// Records a step's metrics, and makes its span, which the caller exports if it says so in `exported`.
    pub(super) fn finish(
        &mut self,
        step: &Step,
        (mut work, exported): (Workload, bool),
        (graphs, judge): (&Graphs, &mut Judge),
        out: &mut Output,
    ) -> (Span, FinishedStep) {
        work.is_resumed |= step.is_interrupted;
        work.is_running = self.running.contains(&step.serial);
        out.metrics.repaired(Repair::SummaryOverflow, work.has_overflowed().into());
        self.count_spans(step, &work, graphs);
        let (gpu_time, estimated, on_gpu) = self.gpu_time(step, &mut work, graphs);
        on_gpu.into_iter().chain([(step.start, step.end)]).for_each(|times| work.cover(times));
        let (start, end) = work.extent.unwrap_or_default();
        let own_start = on_gpu.map_or(start, |(first, _)| first.min(self.last_gpu_end).clamp(start, end));
        if step.serial > self.last_finished_serial {
            self.last_finished_serial = step.serial;
            self.last_gpu_end = on_gpu.map_or(self.last_gpu_end, |(_, last)| last);
        }
        let (offset, root) = (out.clock.offset_at(step.start), out.traces.ids.of_step(step.serial));
        let (times, is_incomplete) = (offset.times((own_start, end)), out.metrics.gaps.overlap((start, end)));
        let gpu_time = Some(gpu_time).filter(|_| !is_incomplete);
        let (name, is_whole) = (self.name(&step.name).as_str(), work.is_whole());
        let verdict = gpu_time.filter(|_| !step.is_interrupted).and_then(|gpu_time| {
            let unit = Unit { name, ..unit(step, &mut work, (own_start, end), gpu_time, (graphs, judge)) };
            judge.judge((UnitKind::Step, unit), out.clock.now(), |slow| {
                work.detail(slow, (step.start, step.end))
            })
        });
        let reason = work.reason_to_export(verdict.is_some());
        let reason = reason.filter(|_| step.may_be_outlier && step.export == Export::No);
        let duration = out.metrics.sample(times, 1, exported.then_some(root));
        out.metrics.stepped(self.name(&step.name), duration, gpu_time, step.tokens);
        let mut attributes = describe(step, gpu_time.map(|time| (time, estimated)));
        work.describe(&mut attributes, end - start, graphs, is_incomplete);
        if let Some(verdict) = &verdict {
            verdict.describe(&mut attributes);
            out.metrics.was_slow(Some((attr::STEP_NAME, name)), verdict.cause, verdict.excess);
        }
        let export = reason.unwrap_or(step.export);
        let body = Body::described(SpanType::Step, step.name.as_str(), attributes).with_sampling(export);
        let requests = |sampled| step.requests.iter().filter(move |part| part.context.sampled == sampled);
        let requests = requests(true).chain(requests(false)).map(|part| part.context.span);
        let links = step.enclosing.into_iter().chain(requests).take(out.max_links).map(SpanRef::link);
        let span = Span::root(root, offset.times((start, end)), links.collect(), body);
        (span, FinishedStep { span: root, times, gpu_time, estimated, verdict, reason, is_whole })
    }

    /// What does not fit in a trace is folded.
    fn count_spans(&mut self, step: &Step, work: &Workload, graphs: &Graphs) {
        let spans = (1 + work.calls() + work.operations(graphs)).min(TRACE_LIMIT.spans.into());
        self.spans.all += spans;
        self.spans.exported += if matches!(step.export, Export::Sampled { .. }) { spans } else { 0 };
    }
}

/// A step for the analysis, but for its name. Its `own` times leave out its wait behind the step before.
fn unit(
    step: &Step,
    work: &mut Workload,
    own: (u64, u64),
    gpu_time: f64,
    (graphs, judge): (&Graphs, &Judge),
) -> Unit<'static> {
    let on_host = (step.end.saturating_sub(step.start), judge.collecting((step.start, step.end)));
    let (mut unit, mut parts) = (work.unit(own.1 - own.0, on_host, graphs), work.breakdown.parts());
    if unit.has_all_kernels {
        parts[SlowCause::Queue] = parts[SlowCause::Queue].saturating_sub(own.0.saturating_sub(step.start));
    } else {
        // Collectives and large copies are always timed.
        let others = parts[SlowCause::Collective] + parts[SlowCause::Copy];
        (parts[SlowCause::Kernel], parts[SlowCause::Queue]) =
            (((gpu_time * SECOND as f64) as u64).saturating_sub(others), 0);
    }
    unit.times.host[SlowCause::Queue] += own.1.saturating_sub(step.end.max(own.0));
    unit.times.parts = Some(parts);
    let weight = step.requests.iter().fold(step.omitted_weight, |sum, request| sum + request.weight);
    unit.size = if step.tokens == [0; 2] { [0, weight.ceil() as u64] } else { step.tokens };
    unit
}

fn describe(step: &Step, gpu_time: Option<(f64, bool)>) -> Attributes {
    let mut attributes = Attributes::default()
        .with(attr::STEP_NUMBER, step.number)
        .with(attr::STEP_REQUESTS, step.requests.len() as i64)
        .with(attr::STEP_HOST_TIME, seconds(step.end.saturating_sub(step.start)));
    if let [prefill, decode] = step.tokens
        && step.tokens != [0; 2]
    {
        attributes.set(attr::STEP_PREFILL_TOKENS, prefill);
        attributes.set(attr::STEP_DECODE_TOKENS, decode);
    }
    if let Some((time, estimated)) = gpu_time {
        attributes.set(attr::STEP_GPU_TIME, time);
        attributes.set(attr::SUMMARY_ESTIMATED, estimated);
    }
    attributes
}

#[cfg(test)]
mod tests {
    use rocm_otel_model::Usage;

    use super::*;

    #[test]
    fn steps_that_are_named_after_their_phase_have_estimates_of_their_own() {
        let step =
            |name: &str| Step { name: name.to_owned(), phases: vec![name.to_owned()], ..Step::default() };
        let mut steps = Steps::default();
        let mut estimate = |name: &str, kernel_time| {
            let mut work = Workload::default();
            work.add_usage(&mut Usage::default(), Usage { calls: 2, kernels: 2, ..Usage::default() });
            work.timed(kernel_time, 2);
            let (time, estimated, _) = steps.gpu_time(&step(name), &mut work, &Graphs::default());
            (time, estimated)
        };
        assert_eq!(estimate("prefill", 100 * SECOND), (200.0, true));
        assert_eq!(estimate("decode", SECOND), (2.0, true));

        // Kinds past the limit share one estimate, and leave those of the others alone.
        let names: Vec<_> = (0..10 * MAX_KINDS).map(|it| it.to_string()).collect();
        assert!(names.iter().all(|name| (estimate(name, 5 * SECOND).0 - 10.0).abs() < 1e-9));
        assert_eq!(estimate("decode", SECOND), (2.0, true));
        assert_eq!(steps.kinds.len(), MAX_KINDS + 1);
    }
}
