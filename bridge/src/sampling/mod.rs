//! The two decisions, made where the call is: whether to export a unit of work, and whether to time a
//! launch. `docs/sampling.md` has the rules.

mod budget;
mod exception;
mod level;
mod stride;
#[cfg(test)]
mod tests;

use fastrand::Rng;
use rocm_otel_pipeline::{Export, SECOND};
use rocm_otel_settings::{Detail, Settings, tracestate};

use self::budget::Budget;
pub use self::budget::Refill;
pub use self::exception::Habit;
use self::exception::{Limit, Rate};
use self::level::Level;
use self::stride::Favour;
pub use self::stride::Stride;
use crate::os::nanoseconds;

/// A thread that never synchronises still has units. With their GPU work, this many calls fit one trace.
const MOST_CALLS_IN_UNIT: u32 = 2_000;
const LONGEST_UNIT: u64 = 10 * SECOND;
/// Captures that slow calls set off are at least this far apart, and take at most this part of the time.
const CAPTURE_GAP: u64 = 60 * SECOND;
const CAPTURE_PART: u64 = 20;

/// What the threads of a process share.
pub struct Sampler {
    pub level: Level,
    budget: Budget,
    favour: Favour,
    exceptions: Limit,
    captures: Limit,
    /// Whether spans go anywhere.
    exports: bool,
    /// The share of units that the parent and `OTEL_TRACES_SAMPLER` want.
    wanted: f32,
    slow_threshold: u64,
    capture_on_slow: Option<u64>,
}

impl Sampler {
    pub fn new(settings: &Settings) -> Self {
        let wanted = match &settings.parent {
            None => settings.sampler.ratio as f32,
            Some(parent) => {
                let of_id = u128::from_be_bytes(parent.trace_id) as u64 & ((1 << 56) - 1);
                let randomness = tracestate::sampling(&parent.state).randomness.unwrap_or(of_id);
                let kept = settings.sampler.parent_based || randomness >= settings.sampler.threshold();
                f32::from(u8::from(parent.sampled && kept))
            }
        };
        Self {
            level: Level::new(settings.detail),
            budget: Budget::new(settings.span_budget, settings.span_burst),
            favour: Favour::new(),
            exceptions: Limit::default(),
            captures: Limit::default(),
            exports: settings.export.traces_enabled,
            wanted: if settings.export.traces_enabled { wanted } else { 0.0 },
            slow_threshold: nanoseconds(settings.slow_threshold),
            capture_on_slow: settings.capture_on_slow.map(nanoseconds),
        }
    }

    /// The worker's regular turn: `offered` spans came up in the `elapsed` nanoseconds before `now`.
    pub fn advance(&self, refill: &mut Refill, now: u64, elapsed: u64, offered: u64) {
        self.level.expire(now);
        self.favour.advance(elapsed);
        refill.advance(&self.budget, elapsed, (offered as f64 * f64::from(self.wanted)) as u64);
    }

    /// Notes records that were charged as spans, and then folded into summaries.
    pub fn folded(&self, records: u64) {
        self.budget.refund(records);
    }

    #[cold]
    fn choose_unit(&self, random: &mut Rng) -> Export {
        let share = self.budget.share();
        let probability = self.wanted * share;
        if random.f64() < f64::from(probability) {
            Export::Sampled { weight: probability.recip(), limited: share < 1.0 }
        } else {
            Export::No
        }
    }
}

/// What is decided as a call begins.
#[derive(Clone, Copy, Debug)]
pub struct Decision {
    pub detail: Detail,
    pub export: Export,
    pub opens_unit: bool,
}

struct Unit {
    export: Export,
    opened: u64,
    calls: u32,
    has_graph: bool,
}

/// One thread's part in sampling.
pub struct Chooser {
    random: Rng,
    unit: Option<Unit>,
}

impl Chooser {
    pub fn new(seed: u64) -> Self {
        Self { random: Rng::with_seed(seed), unit: None }
    }

    /// Decides on an outermost call. A unit is the calls up to a synchronisation, with one graph at most.
    #[inline]
    pub fn begin(&mut self, sampler: &Sampler, now: u64, launches_graph: bool) -> Decision {
        let detail = sampler.level.current();
        let goes_on = |unit: &Unit| {
            unit.calls < MOST_CALLS_IN_UNIT
                && now.wrapping_sub(unit.opened) < LONGEST_UNIT
                && !(launches_graph && unit.has_graph)
        };
        let opens_unit = !self.unit.as_ref().is_some_and(goes_on);
        let unit = match &mut self.unit {
            Some(unit) if !opens_unit => unit,
            unit => unit.insert(Unit {
                export: sampler.choose_unit(&mut self.random),
                opened: now,
                calls: 0,
                has_graph: false,
            }),
        };
        unit.calls += 1;
        unit.has_graph |= launches_graph;
        let export = match detail {
            Detail::Auto if unit.export != Export::No && sampler.budget.is_overdrawn() => Export::No,
            Detail::Auto => unit.export,
            Detail::All if sampler.exports => Export::Forced,
            Detail::All | Detail::Metrics | Detail::Off => Export::No,
        };
        Decision { detail, export, opens_unit }
    }

    /// The thread has waited for the GPU, which ends its unit.
    #[inline]
    pub fn end_unit(&mut self) {
        self.unit = None;
    }

    /// The weight of a launch of `size` operations, or 0 if it is not to be timed. All that is exported
    /// is timed, and stands only for itself: the rest is estimated from the rest.
    #[inline]
    pub fn weight(
        &mut self,
        sampler: &Sampler,
        decision: Decision,
        stride: &mut Stride,
        now: u64,
        size: u32,
    ) -> u32 {
        match decision {
            Decision { detail: Detail::Off, .. } => 0,
            Decision { detail: Detail::Auto | Detail::Metrics, export: Export::No, .. } => {
                stride.next(now, size, &sampler.favour, &mut self.random)
            }
            _ => 1,
        }
    }
}

/// How a call went.
pub struct Ending {
    pub start: u64,
    pub end: u64,
    pub failed: bool,
    /// The spans of the call and of its GPU work.
    pub spans: u32,
}

/// What is decided as a call ends.
pub struct Verdict {
    pub export: Export,
    pub slow: bool,
}

impl Sampler {
    /// Charges the budget for a call, or makes an exception of one that was not to be exported.
    #[inline]
    pub fn end(&self, decision: Decision, habit: &mut Habit, ending: Ending) -> Verdict {
        let slow = habit.is_slow(ending.end.saturating_sub(ending.start), self.slow_threshold);
        let mut export = decision.export;
        if let Export::Sampled { .. } = export {
            self.budget.spend(ending.spans);
        }
        if (slow || ending.failed) && decision.detail == Detail::Auto && self.wanted > 0.0 {
            if slow && (export == Export::No || self.budget.share() < 1.0) {
                self.capture_after(ending.end);
            }
            if export == Export::No && habit.pass(&self.exceptions, ending.end) {
                export = if ending.failed { Export::Failed } else { Export::Slow };
            }
        }
        Verdict { export, slow }
    }

    #[cold]
    fn capture_after(&self, now: u64) {
        let Some(length) = self.capture_on_slow else { return };
        if self
            .captures
            .pass(Rate { interval: CAPTURE_GAP.max(length.saturating_mul(CAPTURE_PART)), burst: 1 }, now)
        {
            self.level.capture(now + length);
        }
    }
}
