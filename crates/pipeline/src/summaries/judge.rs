//! Judges each step and request as it ends: whether it was slow among its like, and why.

use std::collections::VecDeque;

use rocm_otel_analysis::{Baselines, Slow, Unit};
use rocm_otel_model::names::attr;
use rocm_otel_model::{Attributes, SECOND, SlowCause};

use crate::clock::seconds;

/// Names a device of the process that reports throttling, with its reason. It reads files.
pub type FindThrottled = Box<dyn FnMut() -> Option<String> + Send>;

/// How old a reading of the devices may be for any unit, and for one whose kernels were slow.
const READING_AGE: u64 = SECOND;
const FRESH_READING_AGE: u64 = SECOND / 20;
const MAX_COLLECTIONS: usize = 1_024;

/// The attributes of a slow step or request.
#[derive(Clone)]
pub(crate) struct Verdict {
    pub(crate) excess: u64,
    pub(crate) cause: SlowCause,
    pub(crate) detail: Option<String>,
}

impl Verdict {
    pub(super) fn describe(&self, attributes: &mut Attributes) {
        attributes.set(attr::SLOW_EXCESS, seconds(self.excess));
        attributes.set(attr::SLOW_CAUSE, self.cause.as_str());
        attributes.set_some(attr::SLOW_DETAIL, self.detail.as_deref());
    }
}

#[derive(Default)]
pub(crate) struct Judge {
    steps: Baselines,
    requests: Baselines,
    /// The latest pauses of a garbage collector, in the order of their ends.
    collections: VecDeque<(u64, u64)>,
    pub(crate) find_throttled: Option<FindThrottled>,
    /// When the devices were last read, and what was found.
    throttled: Option<(u64, Option<String>)>,
}

/// Steps and the phases of requests may have the same names.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum UnitKind {
    Step,
    Request,
    /// A request of the application's, of which neither a name nor a size is known.
    Span,
}

impl Judge {
    pub(super) fn new(threshold: u64) -> Self {
        Self { steps: Baselines::new(threshold), requests: Baselines::new(threshold), ..Self::default() }
    }

    pub(crate) fn add_collection(&mut self, times: (u64, u64)) {
        if self.collections.len() == MAX_COLLECTIONS {
            self.collections.pop_front();
        }
        self.collections.push_back(times);
    }

    /// For how much of this time a garbage collector ran.
    pub(super) fn collecting(&self, (start, end): (u64, u64)) -> u64 {
        let later = self.collections.iter().rev().take_while(|(_, its_end)| *its_end > start);
        later.map(|(its_start, its_end)| end.min(*its_end).saturating_sub(start.max(*its_start))).sum()
    }

    fn throttled(&mut self, now: u64, max_age: u64) -> Option<&String> {
        if self.throttled.as_ref().is_none_or(|(time, _)| now.saturating_sub(*time) >= max_age) {
            self.throttled = Some((now, self.find_throttled.as_mut()?()));
        }
        self.throttled.as_ref()?.1.as_ref()
    }

    /// Learns from `unit`, and returns a verdict if it was slow. `detail` names what is to blame.
    pub(super) fn judge(
        &mut self,
        (kind, mut unit): (UnitKind, Unit<'static>),
        now: u64,
        detail: impl FnOnce(&Slow) -> Option<String>,
    ) -> Option<Verdict> {
        let judge = |it: &Self, unit: &Unit<'static>| match kind {
            UnitKind::Step => it.steps.judge(unit),
            UnitKind::Request => it.requests.judge(unit),
            // It is slow beside those with as many kernels, or else beside all.
            UnitKind::Span => {
                it.requests.judge(unit).or_else(|| it.requests.judge(&Unit { size: [0; 2], ..unit.clone() }))
            }
        };
        unit.times.is_throttled = self.throttled(now, READING_AGE).is_some();
        let mut slow = judge(self, &unit);
        if slow.as_ref().is_some_and(|it| matches!(it.cause, SlowCause::Kernel | SlowCause::Throttling)) {
            unit.times.is_throttled = self.throttled(now, FRESH_READING_AGE).is_some();
            slow = judge(self, &unit);
        }
        let baselines = if kind == UnitKind::Step { &mut self.steps } else { &mut self.requests };
        baselines.learn(&unit, slow.is_some());
        if kind == UnitKind::Span && unit.size != [0; 2] {
            baselines.learn(&Unit { size: [0; 2], ..unit }, slow.is_some());
        }
        let slow = slow?;
        let detail = if slow.cause == SlowCause::Throttling {
            self.throttled(now, u64::MAX).cloned()
        } else {
            detail(&slow)
        };
        Some(Verdict { excess: slow.excess, cause: slow.cause, detail })
    }
}
