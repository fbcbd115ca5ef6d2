//! Decides when operators are tracked.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};

use rocm_otel_config::Detail;
use rocm_otel_model::SECOND;

use super::record_function;

/// The nanoseconds that libtorch and the callbacks add to an operator, as `cargo xtask bench operators` finds.
const OPERATOR_COST: u64 = 100;
/// Operators that began before tracking did are missed. They are assumed to have ended after this long.
const SETTLING: u64 = 2 * SECOND;
/// Tracking goes on for this long after a stack has needed it, in which time a program should come to that again. The
/// time is doubled whenever tracking is needed again within it.
const MIN_QUIET: u64 = 10 * SECOND;
const MAX_QUIET: u64 = 640 * SECOND;

static IS_WANTED: AtomicBool = AtomicBool::new(false);
static IS_SETTLED: AtomicBool = AtomicBool::new(false);
static STARTED: AtomicU64 = AtomicU64::new(0);

pub(super) fn count(operators: u32) {
    STARTED.fetch_add(operators.into(), Relaxed);
}

/// Whether tracking has gone on for long enough that it can be trusted to know every running operator.
#[inline]
pub fn is_settled() -> bool {
    IS_SETTLED.load(Relaxed)
}

/// Has operators tracked from the next tick on.
#[inline]
pub fn want_tracking() {
    if !IS_WANTED.load(Relaxed) {
        IS_WANTED.store(true, Relaxed);
    }
}

/// Has operators tracked from now on, for stacks that will not come again, such as those of a graph's capture.
pub fn track_operators() {
    want_tracking();
    record_function::set_enabled(true);
}

/// Stops the tracking of operators while that is too costly and not needed.
pub struct OperatorSchedule {
    share: f64,
    quiet: u64,
    /// The time since tracking was last needed, stopped or found to be affordable, and the operators in that time.
    elapsed: u64,
    operators: u64,
    is_too_costly: bool,
    tracked_for: u64,
}

impl OperatorSchedule {
    /// Tracking that is not needed may take this `share` of wall time.
    pub fn new(share: f64) -> Self {
        Self { share, quiet: MIN_QUIET, elapsed: 0, operators: 0, is_too_costly: false, tracked_for: 0 }
    }

    /// Call it at each tick, `elapsed` nanoseconds after the last.
    pub fn advance(&mut self, detail: Detail, elapsed: u64) {
        let is_wanted = IS_WANTED.swap(false, Relaxed) || detail == Detail::All;
        self.update(is_wanted, elapsed, STARTED.swap(0, Relaxed));
        let is_on = detail != Detail::Off && !self.is_too_costly;
        self.tracked_for =
            if is_on && record_function::is_enabled() { self.tracked_for + elapsed } else { 0 };
        IS_SETTLED.store(self.tracked_for >= SETTLING, Relaxed);
        record_function::set_enabled(is_on);
    }

    fn update(&mut self, is_wanted: bool, elapsed: u64, operators: u64) {
        (self.elapsed, self.operators) = (self.elapsed + elapsed, self.operators + operators);
        if is_wanted && self.is_too_costly {
            self.quiet = if self.elapsed < self.quiet { (2 * self.quiet).min(MAX_QUIET) } else { MIN_QUIET };
        }
        if is_wanted || (!self.is_too_costly && self.elapsed >= self.quiet) {
            self.is_too_costly =
                !is_wanted && (self.operators * OPERATOR_COST) as f64 > self.share * self.elapsed as f64;
            (self.elapsed, self.operators) = (0, 0);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn costly_tracking_stops_after_a_quiet_period_and_until_it_is_wanted() {
        let mut schedule = OperatorSchedule::new(0.005);
        let mut run = |seconds, is_wanted, operators| {
            (0..seconds).for_each(|_| schedule.update(is_wanted, SECOND, operators));
            schedule.is_too_costly
        };
        let stops =
            [run(60, false, 1_000), run(60, true, 500_000), run(9, false, 500_000), run(1, false, 500_000)];
        assert_eq!(stops, [false, false, false, true]);
        assert_eq!([run(60, false, 0), run(1, true, 0), run(10, false, 500_000)], [true, false, true]);
        // It was stopped too soon.
        assert_eq!([run(1, true, 0), run(19, false, 500_000), run(1, false, 500_000)], [false, false, true]);
    }
}
