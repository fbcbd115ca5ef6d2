//! Steps: their spans, their metric, and their GPU time.

use rocm_otel_telemetry::names::attr;
use rocm_otel_telemetry::{Attributes, SpanType};
use rustc_hash::FxHashMap;

use super::served::Settled;
use super::{LONGEST_WAIT, Owner};
use crate::metrics::Repair;
use crate::spans::{Body, Span};
use crate::{Export, Pipeline, SpanRef, Step, Symbol, seconds};

/// Names that get a series and an estimate of their own.
const MOST_NAMES: usize = 64;
/// The GPU's load is averaged over about this many seconds of steps.
const HORIZON: f64 = 5.0;
const MOST_UNSETTLED: usize = 4_096;

/// The recent GPU time and duration of the steps of one name. A step that was not sampled has too few
/// timed kernels of its own, so it is taken to have kept the GPU as busy as the recent ones did.
#[derive(Default)]
struct Load {
    gpu_time: f64,
    duration: f64,
}

#[derive(Default)]
pub(crate) struct Steps {
    /// Those that have ended, each with the turn in which that was learned.
    unsettled: Vec<(Box<Step>, u64)>,
    loads: FxHashMap<&'static str, (Symbol, Load)>,
}

impl Steps {
    fn load(&mut self, name: &str) -> &mut (Symbol, Load) {
        let name = match self.loads.get(name) {
            Some((symbol, _)) => *symbol,
            None => Symbol::new(if self.loads.len() < MOST_NAMES { name } else { "other" }),
        };
        self.loads.entry(name.as_str()).or_insert_with(|| (name, Load::default()))
    }
}

impl Pipeline {
    pub(crate) fn step_ended(&mut self, step: Box<Step>) {
        self.summaries.served.expect(&step, self.clock.now());
        self.summaries.steps.unsettled.push((step, self.turn));
    }

    /// Settles the steps whose GPU work has come, or `all` that have ended.
    pub(super) fn settle_steps(&mut self, all: bool) {
        let mut steps = std::mem::take(&mut self.summaries.steps.unsettled);
        let all = all || steps.len() > MOST_UNSETTLED;
        let ready = steps.extract_if(.., |(step, turn)| {
            let awaited =
                self.summaries.open.get(&Owner::Step(step.serial)).is_some_and(|open| open.work.awaited > 0);
            // Other threads' records of it may come a turn later.
            all || (*turn < self.turn
                && (!awaited || self.clock.now().saturating_sub(step.end) >= LONGEST_WAIT))
        });
        for (step, _) in ready.collect::<Vec<_>>() {
            self.settle_step(&step);
        }
        self.summaries.steps.unsettled = steps;
    }

    fn settle_step(&mut self, step: &Step) {
        let open = self.summaries.open.remove(&Owner::Step(step.serial));
        let (has_children, mut work) = open.map(|open| (open.has_children, open.work)).unwrap_or_default();
        let (offset, root) = (self.clock.offset_at(step.start), self.ids.of_step(step.serial));
        work.cover((step.start, step.end));
        let (start, end) = work.extent.unwrap_or_default();
        let duration = seconds(step.end.saturating_sub(step.start));

        let (name, load) = self.summaries.steps.load(&step.name);
        let fade = (-duration / HORIZON).exp();
        *load = Load {
            gpu_time: load.gpu_time * fade + seconds(work.weighted_time),
            duration: load.duration * fade + duration,
        };
        let (name, estimate) = (*name, duration * load.gpu_time / load.duration.max(f64::MIN_POSITIVE));

        let mut attributes =
            Attributes::default().with(attr::STEP_NUMBER, i64::try_from(step.number).unwrap_or(i64::MAX));
        attributes.set(attr::STEP_REQUESTS, step.requests.len() as i64);
        let busy = work.describe(&mut attributes, end - start, &self.graphs);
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
            .take(self.most_links)
            .map(SpanRef::link);
        let mut span = Some(Span::root(root, times, links.collect(), body));
        if let Some(span) = span.take_if(|_| exported) {
            self.outbox.push(None, span);
        }
        let settled = Settled {
            span: root,
            held: self.summaries.rationing.hold(span),
            times,
            gpu_time: busy.map_or(estimate, seconds),
            estimated: busy.is_none(),
        };
        let unknown = self.summaries.served.settle(step, &settled);
        if unknown > 0 {
            self.metrics.repaired(Repair::RequestOverflow, unknown);
        }
    }
}
