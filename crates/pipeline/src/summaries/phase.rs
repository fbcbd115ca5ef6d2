//! What the steps of one phase have done for a request.

use std::cmp::Reverse;
use std::rc::Rc;

use rocm_otel_analysis::{Slow, Times, Unit};
use rocm_otel_model::names::attr;
use rocm_otel_model::{Attributes, Link, PerCause, SECOND, SlowCause, SpanRef, SpanType};

use super::budget::HeldStep;
use super::judge::{Judge, UnitKind, Verdict};
use super::steps::FinishedStep;
use crate::clock::{Clock, seconds};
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
    /// The sum of its weights in its steps, such as its tokens.
    pub(super) weight: f64,
    /// The time of all the process's steps before its first, and up to the end of its latest.
    all_steps: (u64, u64),
    /// What its slow steps have exceeded their baselines by, and the verdict on the worst.
    excess: PerCause<u64>,
    worst: Option<Verdict>,
}

impl Phase {
    pub(super) fn new(name: Option<String>, extent: (u64, u64)) -> Self {
        Self { name, extent, ..Self::default() }
    }

    /// The process's steps before this one have taken `earlier_steps`.
    pub(super) fn add(&mut self, step: &FinishedStep, held: &Rc<HeldStep>, share: f64, earlier_steps: u64) {
        self.totals.gpu_time += step.gpu_time.unwrap_or(0.0) * share;
        if self.last_step.replace(step.span) == Some(step.span) {
            return;
        }
        let (start, end) = step.times;
        self.extent = (self.extent.0.min(start), self.extent.1.max(end));
        self.all_steps =
            (if self.steps == 0 { earlier_steps } else { self.all_steps.0 }, earlier_steps + end - start);
        if let Some(verdict) = &step.verdict {
            self.excess[verdict.cause] += verdict.excess;
            if self.worst.as_ref().is_none_or(|worst| worst.excess < verdict.excess) {
                self.worst = Some(verdict.clone());
            }
        }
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

    /// Judges it among the phases with its `name` and about its weight. It has the excess of its slow steps, and its wait
    /// for other requests' steps and prefills. The rest of its steps' time grows with the work of their batches.
    pub(super) fn judge(&self, name: &'static str, judge: &mut Judge, clock: &Clock) -> Option<Verdict> {
        if self.is_incomplete {
            return None;
        }
        let (duration, mut parts, mut host) =
            (self.extent.1 - self.extent.0, self.excess, PerCause::default());
        let in_steps = (self.all_steps.1 - self.all_steps.0).clamp(self.step_time.min(duration), duration);
        let usual = self.step_time.saturating_sub(self.excess.0.iter().sum());
        let in_others = in_steps.saturating_sub(self.step_time);
        let in_own =
            ((self.totals.contention_time * SECOND as f64) as u64).saturating_sub(in_others).min(usual);
        parts[SlowCause::Queue] += in_others + in_own;
        parts[SlowCause::MoreWork] += usual - in_own;
        let collecting =
            judge.collecting(clock.steady(self.extent)).saturating_sub(self.excess[SlowCause::Gc]);
        host[SlowCause::Gc] = collecting.min(duration - in_steps);
        host[SlowCause::Host] = duration - in_steps - host[SlowCause::Gc];
        let times = Times { duration, parts: Some(parts), host, ..Times::default() };
        let unit = Unit { name, size: [self.weight.ceil() as u64, 0], times, ..Unit::default() };
        let detail =
            |slow: &Slow| self.worst.as_ref().filter(|worst| worst.cause == slow.cause)?.detail.clone();
        judge.judge((UnitKind::Request, unit), clock.now(), detail)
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
