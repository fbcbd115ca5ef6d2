//! Steps: their spans, their metric, and their GPU time.

use std::hash::BuildHasher;

use rocm_otel_model::names::attr;
use rocm_otel_model::{Attributes, Repair, SpanRef, SpanType, Step, Symbol};
use rustc_hash::{FxBuildHasher, FxHashMap};

use super::workload::Workload;
use crate::clock::seconds;
use crate::graphs::Graphs;
use crate::output::Output;
use crate::spans::{Body, Span};

/// Names that get a series of their own, and kinds of step that get an estimate of their own.
const MAX_NAMES: usize = 64;
const MAX_KINDS: usize = 256;
/// An estimate is based on about this many of the latest timed operations.
const AVERAGE_WINDOW: f64 = 2_000.0;
pub(super) const MAX_PENDING: usize = if cfg!(test) { 1_024 } else { 16_384 };

/// The recent timed operations of one kind of step. A step that was not sampled may have none of its own,
/// so each of its operations is taken to last as long as those did on average.
#[derive(Default)]
struct Average {
    time: f64,
    operations: f64,
}

/// What the requests of a step need to know once its GPU work has come.
pub(super) struct FinishedStep {
    pub(super) span: SpanRef,
    /// In wall time.
    pub(super) times: (u64, u64),
    /// None if some of its calls were missed.
    pub(super) gpu_time: Option<f64>,
    pub(super) estimated: bool,
}

#[derive(Default)]
pub(crate) struct Steps {
    /// The steps that have ended and wait for their GPU work, each with the tick in which its end came.
    pending: Vec<(Step, u64)>,
    /// The greatest serial number that has finished.
    last_finished: u32,
    names: FxHashMap<&'static str, Symbol>,
    /// By a hash of the name and the phases, since a prefill's kernels are not a decode's.
    averages: FxHashMap<u64, Average>,
}

impl Steps {
    pub(crate) fn has_finished(&self, serial: u32) -> bool {
        serial <= self.last_finished && self.pending.iter().all(|(step, _)| step.serial != serial)
    }

    fn name(&mut self, name: &str) -> Symbol {
        self.names.get(name).copied().unwrap_or_else(|| {
            let symbol = Symbol::essential(if self.names.len() < MAX_NAMES { name } else { "other" });
            *self.names.entry(symbol.as_str()).or_insert(symbol)
        })
    }

    /// The seconds for which a step's `operations` ran, and whether that is an estimate.
    fn gpu_time(&mut self, step: &Step, work: &mut Workload, operations: u64) -> (f64, bool) {
        // The phases come in the order of the requests, which says nothing of the step.
        let phases = step.phases.iter().fold(0, |all, phase| all ^ FxBuildHasher.hash_one(phase));
        let kind = FxBuildHasher.hash_one((self.name(&step.name).as_str(), phases));
        let known = self.averages.len() < MAX_KINDS || self.averages.contains_key(&kind);
        let average = self.averages.entry(if known { kind } else { 0 }).or_default();
        let timed = work.unweighted.max(work.weights.min(operations)) as f64;
        let fade = (-timed / AVERAGE_WINDOW).exp();
        average.time = average.time * fade + seconds(work.weighted_time);
        average.operations = average.operations * fade + work.weights as f64;
        if !work.is_partial() && (work.is_whole() || work.unweighted >= operations) {
            return (seconds(work.breakdown.busy()), false);
        }
        (operations as f64 * average.time / average.operations.max(f64::MIN_POSITIVE), true)
    }

    /// Keeps a step until its GPU work has come. Returns the oldest steps if there are now too many.
    pub(super) fn ended(&mut self, step: Step, tick: u64) -> Vec<Step> {
        self.pending.push((step, tick));
        let excess = if self.pending.len() > MAX_PENDING { MAX_PENDING / 4 } else { 0 };
        self.pending.drain(..excess).map(|(step, _)| step).collect()
    }

    /// Takes the steps that are ready, given the tick in which each ended.
    pub(super) fn take(&mut self, is_ready: impl Fn(&Step, u64) -> bool) -> Vec<Step> {
        self.pending.extract_if(.., |(step, tick)| is_ready(step, *tick)).map(|(step, _)| step).collect()
    }

    /// Records a step's duration, and makes its span, which the caller exports if it says so in `exported`.
    pub(super) fn finish(
        &mut self,
        step: &Step,
        (mut work, exported): (Workload, bool),
        graphs: &Graphs,
        out: &mut Output,
    ) -> (Span, FinishedStep) {
        self.last_finished = self.last_finished.max(step.serial);
        let (offset, root) = (out.clock.offset_at(step.start), out.traces.ids.of_step(step.serial));
        let own = offset.times((step.start, step.end.max(step.start)));
        out.metrics.stepped(self.name(&step.name), out.metrics.sample(own, 1, exported.then_some(root)));
        out.metrics.repaired(Repair::SummaryOverflow, work.has_overflowed().into());

        work.cover((step.start, step.end));
        let ((start, end), operations) = (work.extent.unwrap_or_default(), work.operations(graphs));
        let (times, is_incomplete) = (offset.times((start, end)), out.metrics.gaps.overlap((start, end)));
        let (gpu_time, estimated) = self.gpu_time(step, &mut work, operations);
        let mut attributes = Attributes::default().with(attr::STEP_NUMBER, step.number);
        attributes.set(attr::STEP_REQUESTS, step.requests.len() as i64);
        work.describe(&mut attributes, end - start, graphs, is_incomplete);
        let body = Body::described(SpanType::Step, step.name.as_str(), attributes).with_sampling(step.export);
        let requests = |sampled| step.requests.iter().filter(move |part| part.context.sampled == sampled);
        let requests = requests(true).chain(requests(false)).map(|part| part.context.span);
        let links = step.enclosing.into_iter().chain(requests).take(out.max_links).map(SpanRef::link);
        let finished =
            FinishedStep { span: root, times, gpu_time: (!is_incomplete).then_some(gpu_time), estimated };
        (Span::root(root, times, links.collect(), body), finished)
    }
}

#[cfg(test)]
mod tests {
    use rocm_otel_model::{Export, SECOND, Usage};

    use super::*;

    #[test]
    fn steps_that_are_named_after_their_phase_have_estimates_of_their_own() {
        let step = |name: &str| Step {
            serial: 1,
            name: name.to_owned(),
            number: 0,
            start: 0,
            end: 0,
            export: Export::No,
            enclosing: None,
            requests: Vec::new(),
            phases: vec![name.to_owned()],
        };
        let mut steps = Steps::default();
        let mut estimate = |name: &str, kernel_time| {
            let mut work = Workload::default();
            work.add_usage(&mut Usage::default(), Usage { calls: 2, ..Usage::default() });
            work.timed(kernel_time, 2);
            steps.gpu_time(&step(name), &mut work, 2)
        };
        assert_eq!(estimate("prefill", 100 * SECOND), (200.0, true));
        assert_eq!(estimate("decode", SECOND), (2.0, true));

        // Kinds past the limit share one estimate, and leave those of the others alone.
        let names: Vec<_> = (0..10 * MAX_KINDS).map(|it| it.to_string()).collect();
        assert!(names.iter().all(|name| (estimate(name, 5 * SECOND).0 - 10.0).abs() < 1e-9));
        assert_eq!(estimate("decode", SECOND), (2.0, true));
        assert_eq!(steps.averages.len(), MAX_KINDS + 1);
    }
}
