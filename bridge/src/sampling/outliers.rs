//! Failed and unusually slow calls, which are exported outside the span budget, within limits of their own.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use rocm_otel_model::SECOND;

/// A call is unusual at this many times its function's recent average.
const UNUSUAL: u64 = 4;
const AVERAGE_OVER: u64 = 16;

/// Lets `burst` through at once, and then one every `interval`.
#[derive(Clone, Copy)]
pub struct Rate {
    pub interval: u64,
    pub burst: u64,
}

/// For one function on one thread, so that a call that fails in a loop leaves room for others.
const EACH: Rate = Rate { interval: SECOND, burst: 10 };
const ALL: Rate = Rate { interval: SECOND / 10, burst: 100 };

impl Rate {
    /// Given the time up to which the rate is used up, returns the new one if one more may pass.
    fn pass(self, used_until: u64, now: u64) -> Option<u64> {
        let used_until = used_until.max(now) + self.interval;
        (used_until - now <= self.interval * self.burst).then_some(used_until)
    }
}

/// A rate that threads share.
#[derive(Default)]
pub struct Limit(AtomicU64);

impl Limit {
    pub fn pass(&self, rate: Rate, now: u64) -> bool {
        self.0.fetch_update(Relaxed, Relaxed, |used_until| rate.pass(used_until, now)).is_ok()
    }
}

/// What one thread knows of one function.
#[derive(Clone, Copy, Default)]
pub struct LatencyBaseline {
    average: u64,
    used_until: u64,
}

impl LatencyBaseline {
    /// Notes a call's duration, and says whether it is slow for this function.
    #[inline]
    pub fn is_slow(&mut self, duration: u64, threshold: u64) -> bool {
        let slow = duration >= threshold && duration / UNUSUAL > self.average;
        self.average = self.average - self.average / AVERAGE_OVER + duration / AVERAGE_OVER;
        slow
    }

    /// Whether one more exception may be exported.
    pub fn pass(&mut self, shared: &Limit, now: u64) -> bool {
        let used_until = EACH.pass(self.used_until, now).filter(|_| shared.pass(ALL, now));
        self.used_until = used_until.unwrap_or(self.used_until);
        used_until.is_some()
    }
}
