//! What the steps of one phase have done for a request.

use std::cmp::Reverse;
use std::rc::Rc;

use rocm_otel_model::names::attr;
use rocm_otel_model::{Attributes, Link, SpanRef, SpanType};

use super::budget::HeldStep;
use super::steps::FinishedStep;
use crate::clock::seconds;
use crate::metrics::PhaseTotals;
use crate::spans::Body;

const SLOWEST: usize = 3;

#[derive(Default)]
pub(super) struct Phase {
    pub(super) name: Option<String>,
    /// In wall time.
    pub(super) extent: (u64, u64),
    pub(super) totals: PhaseTotals,
    /// Requests may share a span, and so appear in a step more than once.
    last_step: Option<SpanRef>,
    steps: i64,
    step_time: u64,
    pub(super) estimated: bool,
    is_incomplete: bool,
    slowest: Vec<(u64, SpanRef, Rc<HeldStep>)>,
}

impl Phase {
    pub(super) fn new(name: Option<String>, extent: (u64, u64)) -> Self {
        Self { name, extent, ..Self::default() }
    }

    pub(super) fn add(&mut self, step: &FinishedStep, held: &Rc<HeldStep>, share: f64) {
        self.totals.gpu_time += step.gpu_time.unwrap_or(0.0) * share;
        if self.last_step.replace(step.span) == Some(step.span) {
            return;
        }
        let (start, end) = step.times;
        self.extent = (self.extent.0.min(start), self.extent.1.max(end));
        self.steps += 1;
        self.step_time += end - start;
        self.is_incomplete |= step.gpu_time.is_none();
        self.estimated |= step.estimated;
        if self.slowest.get(SLOWEST - 1).is_none_or(|(least, ..)| *least < end - start) {
            self.slowest.push((end - start, step.span, Rc::clone(held)));
            self.slowest.sort_by_key(|(duration, ..)| Reverse(*duration));
            self.slowest.truncate(SLOWEST);
        }
    }

    /// The duration of its slowest step.
    pub(super) fn longest_step(&self) -> u64 {
        self.slowest.first().map_or(0, |(duration, ..)| *duration)
    }

    /// A link to each of its slowest steps, with that step.
    pub(super) fn slowest(&self) -> impl Iterator<Item = (Link, Rc<HeldStep>)> {
        self.slowest.iter().map(|(_, step, held)| (step.link(), Rc::clone(held)))
    }

    pub(super) fn body(&self, is_partial: bool) -> Body {
        let mut attributes = Attributes::default()
            .with(attr::SUMMARY_STEPS, self.steps)
            .with(attr::SUMMARY_STEP_TIME, seconds(self.step_time))
            .with(attr::SUMMARY_PREEMPTIONS, self.totals.preemptions);
        if self.is_incomplete {
            attributes.set(attr::SUMMARY_INCOMPLETE, true);
        } else {
            attributes.set(attr::SUMMARY_GPU_TIME, self.totals.gpu_time);
            attributes.set(attr::SUMMARY_CONTENTION_TIME, self.totals.contention_time);
            attributes.set(attr::SUMMARY_ESTIMATED, self.estimated);
        }
        attributes.set_some(attr::SUMMARY_PARTIAL, is_partial.then_some(true));
        attributes.set_some(attr::STEP_PHASE, self.name.as_deref());
        let name = format!("gpu {}", self.name.as_deref().unwrap_or("steps"));
        Body::described(SpanType::Summary, name, attributes)
    }
}
