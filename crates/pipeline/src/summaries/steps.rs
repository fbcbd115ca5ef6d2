//! Steps: their spans, their metric, and their GPU time.

use std::hash::BuildHasher;

use rocm_otel_model::names::attr;
use rocm_otel_model::{Attributes, Export, Repair, SpanRef, SpanType, Step, Symbol};
use rustc_hash::{FxBuildHasher, FxHashMap};

use super::requests::FinishedStep;
use super::{MAX_WAIT, Owner, Workload};
use crate::spans::{Body, Span};
use crate::{Pipeline, seconds};

/// Names that get a series of their own, and kinds of step that get an estimate of their own.
const MAX_NAMES: usize = 64;
const MAX_KINDS: usize = 256;
/// Estimates go by about this many of the latest timed operations.
const AVERAGE_WINDOW: f64 = 2_000.0;
const MAX_UNSETTLED: usize = 16_384;

/// The recent timed operations of one kind of step. A step that was not sampled may have none of its own,
/// so each of its operations is taken to last as long as those did on average.
#[derive(Default)]
struct Average {
    time: f64,
    operations: f64,
}

#[derive(Default)]
pub(crate) struct Steps {
    /// Those that have ended, each with the turn in which that was learned.
    unsettled: Vec<(Box<Step>, u64)>,
    /// The greatest serial number that has settled.
    last_settled: u32,
    names: FxHashMap<&'static str, Symbol>,
    /// By a hash of the name and the phases, since a prefill's kernels are not a decode's.
    averages: FxHashMap<u64, Average>,
}

impl Steps {
    pub(crate) fn has_settled(&self, serial: u32) -> bool {
        serial <= self.last_settled && self.unsettled.iter().all(|(step, _)| step.serial != serial)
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
}

impl Pipeline {
    pub(crate) fn step_ended(&mut self, step: Box<Step>) {
        self.summaries.requests.expect(&step, self.clock.now());
        self.summaries.steps.unsettled.push((step, self.tick));
        if self.summaries.steps.unsettled.len() > MAX_UNSETTLED {
            self.settle_oldest_steps();
        }
    }

    /// Makes room among the steps that wait for their GPU work.
    #[cold]
    fn settle_oldest_steps(&mut self) {
        for (step, _) in self.summaries.steps.unsettled.drain(..MAX_UNSETTLED / 4).collect::<Vec<_>>() {
            if let Some(open) = self.summaries.open.get_mut(&Owner::Step(step.serial)) {
                open.work.was_evicted |= open.work.awaited > 0;
            }
            self.settle_step(&step);
        }
    }

    /// Settles the steps whose GPU work has come, or `all` that have ended.
    pub(super) fn settle_steps(&mut self, all: bool) {
        let mut steps = std::mem::take(&mut self.summaries.steps.unsettled);
        let ready = steps.extract_if(.., |(step, tick)| {
            let awaited =
                self.summaries.open.get(&Owner::Step(step.serial)).is_some_and(|open| open.work.awaited > 0);
            // Other threads' records of it may come a turn later.
            all || (*tick < self.tick && (!awaited || self.clock.now().saturating_sub(step.end) >= MAX_WAIT))
        });
        for (step, _) in ready.collect::<Vec<_>>() {
            self.settle_step(&step);
        }
        self.summaries.steps.unsettled = steps;
    }

    fn settle_step(&mut self, step: &Step) {
        self.summaries.steps.last_settled = self.summaries.steps.last_settled.max(step.serial);
        let open = self.summaries.open.remove(&Owner::Step(step.serial));
        let (has_children, mut work) = open.map(|open| (open.has_children, open.work)).unwrap_or_default();
        let (offset, root) = (self.clock.offset_at(step.start), self.ids.of_step(step.serial));
        work.cover((step.start, step.end));
        let (start, end) = work.extent.unwrap_or_default();
        let name = self.summaries.steps.name(&step.name);
        let operations = work.operations(&self.graphs);
        self.count_overflow(&work);
        let is_incomplete = self.gaps.overlap((start, end));
        let (gpu_time, estimated) = self.summaries.steps.gpu_time(step, &mut work, operations);
        let gpu_time = (!is_incomplete).then_some(gpu_time);

        let mut attributes =
            Attributes::default().with(attr::STEP_NUMBER, i64::try_from(step.number).unwrap_or(i64::MAX));
        attributes.set(attr::STEP_REQUESTS, step.requests.len() as i64);
        work.describe(&mut attributes, end - start, &self.graphs, is_incomplete);
        let times = (offset.unix(start), offset.unix(end));
        let exported = has_children || step.export != Export::No;
        let sample = self.sample(
            (offset.unix(step.start), offset.unix(step.end.max(step.start))),
            1,
            exported.then_some(root),
        );
        self.metrics.stepped(name, sample);

        let mut body = Body::described(SpanType::Step, step.name.as_str(), attributes);
        body.note_sampling(step.export);
        let linked = |sampled: bool| {
            step.requests
                .iter()
                .filter(move |part| part.context.sampled == sampled)
                .map(|part| part.context.span)
        };
        let links = step
            .enclosing
            .into_iter()
            .chain(linked(true))
            .chain(linked(false))
            .take(self.max_links)
            .map(SpanRef::link);
        let mut span = Some(Span::root(root, times, links.collect(), body));
        if let Some(span) = span.take_if(|_| exported) {
            self.spans.push(None, span);
        }
        let settled =
            FinishedStep { span: root, held: self.summaries.budget.hold(span), times, gpu_time, estimated };
        let unknown = self.summaries.requests.settle(step, &settled);
        if unknown > 0 {
            self.metrics.repaired(Repair::RequestOverflow, unknown);
        }
    }
}

#[cfg(test)]
mod tests {
    use rocm_otel_model::{SECOND, Usage};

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
        let mut estimate = |name, kernel_time| {
            let mut work = Workload::default();
            work.add_usage(&mut Usage::default(), Usage { calls: 2, ..Usage::default() });
            work.timed(kernel_time, 2);
            steps.gpu_time(&step(name), &mut work, 2)
        };
        assert_eq!(estimate("prefill", 100 * SECOND), (200.0, true));
        assert_eq!(estimate("decode", SECOND), (2.0, true));
    }
}
