//! Decides which held steps and requests are exported after all: slow and failed ones, those that were slow on another
//! rank, and those that the user asks for.

use std::collections::VecDeque;
use std::rc::Rc;

use rocm_otel_config::Settings;
use rocm_otel_model::{Export, SECOND, StepOccurrence};

use super::budget::HeldStep;
use crate::clock::seconds;
use crate::ids::HeldId;
use crate::output::Output;
use crate::release::release;

/// Unless all are kept, they have a budget of their own, which is no smaller than the default span budget.
const MIN_RATE: u32 = 200;
const MIN_BURST: u32 = 20_000;
/// The stages of a pipeline come to a step one after another.
const PEER_SLACK: u64 = 5 * SECOND;
const MAX_STEPS_WANTED: usize = 256;
/// A dump exports about this many spans in a tick, so that the export queue can keep up.
const DUMP_BATCH: u64 = 16_384;

/// The slow steps since the last were taken.
#[derive(Debug, Default)]
pub struct SlowSteps {
    /// Each of them, up to a limit.
    pub steps: Vec<StepOccurrence>,
    /// Whether one lacks some of its work, since that was not timed.
    pub lacks_work: bool,
}

#[derive(Default)]
pub(crate) struct Tail {
    /// Whether slow and failed units are exported whatever their number.
    pub(crate) keeps_all: bool,
    rate: f64,
    burst: f64,
    balance: f64,
    refilled: u64,
    /// The finished steps that have held spans, the oldest first.
    steps: VecDeque<(StepOccurrence, Rc<HeldStep>)>,
    /// Those that another rank has found slow, and that have not finished here.
    wanted: VecDeque<StepOccurrence>,
    to_dump: VecDeque<HeldId>,
    pub(crate) slow: SlowSteps,
}

fn is_same(one: &StepOccurrence, other: &StepOccurrence) -> bool {
    let is_before =
        |one: &StepOccurrence, other: &StepOccurrence| one.times.1.saturating_add(PEER_SLACK) < other.times.0;
    one.number == other.number && !is_before(one, other) && !is_before(other, one)
}

impl Tail {
    pub(super) fn new(settings: &Settings, now: u64) -> Self {
        let (rate, burst) =
            (settings.span_budget.max(MIN_RATE).into(), settings.span_burst.max(MIN_BURST).into());
        Self { rate, burst, balance: burst, refilled: now, ..Self::default() }
    }

    /// Exports a unit's held spans, if the budget allows. One unit may overdraw it.
    pub(super) fn release(&mut self, id: HeldId, reason: Export, out: &mut Output) -> bool {
        let now = out.clock.now();
        let earned = self.rate * seconds(now.saturating_sub(std::mem::replace(&mut self.refilled, now)));
        self.balance = self.burst.min(self.balance + earned);
        let is_free = self.keeps_all || reason == Export::Dump;
        (is_free || self.balance > 0.0) && {
            let spans = release(id, reason, out);
            self.balance -= if is_free { 0.0 } else { spans as f64 };
            true
        }
    }

    /// Exports a step's held spans and its own, if the budget allows and the step has any held.
    pub(super) fn release_step(&mut self, step: &HeldStep, reason: Export, out: &mut Output) -> bool {
        let is_released = step
            .held
            .filter(|id| out.spans.held.get(*id).is_some())
            .is_some_and(|id| self.release(id, reason, out));
        is_released.then(|| step.export(reason, &mut out.spans)).is_some()
    }

    pub(super) fn note_slow(&mut self, step: StepOccurrence, lacks_work: bool) {
        self.slow.lacks_work |= lacks_work;
        self.slow.steps.extend((self.slow.steps.len() < MAX_STEPS_WANTED).then_some(step));
    }

    /// Keeps a finished step's own span for as long as those beneath it are held.
    pub(super) fn keep(&mut self, occurrence: StepOccurrence, step: &Rc<HeldStep>, out: &mut Output) {
        if self.wanted.iter().any(|it| is_same(it, &occurrence)) {
            self.release_step(step, Export::Peer, out);
        } else if step.held.is_some() {
            self.steps.push_back((occurrence, Rc::clone(step)));
        }
    }

    pub(crate) fn peer_was_slow(&mut self, occurrence: StepOccurrence, out: &mut Output) {
        match self
            .steps
            .iter()
            .rev()
            .find(|(it, _)| is_same(it, &occurrence))
            .map(|(_, step)| Rc::clone(step))
        {
            Some(step) => _ = self.release_step(&step, Export::Peer, out),
            None => {
                self.wanted.truncate(MAX_STEPS_WANTED);
                self.wanted.push_front(occurrence);
            }
        }
    }

    /// Begins to export these units, which are in order. Returns their number of spans.
    pub(super) fn dump(&mut self, ids: Vec<HeldId>, out: &mut Output) -> u64 {
        let is_dumped = |step: &HeldStep| step.held.is_some_and(|id| ids.binary_search(&id).is_ok());
        self.steps
            .iter()
            .filter(|(_, step)| is_dumped(step))
            .for_each(|(_, step)| step.export(Export::Dump, &mut out.spans));
        self.to_dump = ids.into();
        self.to_dump.iter().filter_map(|id| out.spans.held.get(*id)).map(|unit| unit.spans.len() as u64).sum()
    }

    /// Goes on with a dump, or finishes it when `flushing`. Drops what has been held too long, or `all`.
    pub(super) fn end_tick(&mut self, flushing: bool, all: bool, out: &mut Output) {
        let mut dumped = 0;
        while let Some(id) = (flushing || dumped < DUMP_BATCH).then(|| self.to_dump.pop_front()).flatten() {
            dumped += release(id, Export::Dump, out);
        }
        out.spans.held.expire(out.clock.now(), all, &mut out.metrics.counts);
        let is_gone = |step: &HeldStep| step.held.and_then(|id| out.spans.held.get(id)).is_none();
        while self.steps.front().is_some_and(|(_, step)| is_gone(step)) {
            self.steps.pop_front();
        }
    }
}
