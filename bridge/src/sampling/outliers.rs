//! Failed and unusually slow calls, which are exported outside the span budget, within limits of their own.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use rocm_otel_model::SECOND;

/// A call is unusual at this many times its function's recent average.
const SLOW_FACTOR: u64 = 4;
const AVERAGE_OVER: u64 = 16;

/// Lets `burst` through at once, and then one every `interval`.
#[derive(Clone, Copy)]
pub struct Rate {
    pub interval: u64,
    pub burst: u64,
}

/// For one function on one thread, so that a call that fails in a loop leaves room for others.
const PER_FUNCTION: Rate = Rate { interval: SECOND, burst: 10 };
const PER_PROCESS: Rate = Rate { interval: SECOND / 10, burst: 100 };

impl Rate {
    /// `used_until` is the time up to which the rate is used up. Returns its new value, if one more event is allowed.
    fn allow(self, used_until: u64, now: u64) -> Option<u64> {
        let used_until = used_until.max(now) + self.interval;
        (used_until - now <= self.interval * self.burst).then_some(used_until)
    }
}

/// A rate that threads share.
#[derive(Default)]
pub struct RateLimiter(AtomicU64);

impl RateLimiter {
    pub fn allow(&self, rate: Rate, now: u64) -> bool {
        self.0.fetch_update(Relaxed, Relaxed, |used_until| rate.allow(used_until, now)).is_ok()
    }
}

/// One function's average duration on one thread, and its use of the outlier rate.
#[derive(Clone, Copy, Default)]
pub struct LatencyBaseline {
    average: u64,
    used_until: u64,
}

impl LatencyBaseline {
    /// Notes a call's duration, and says whether it is slow for this function.
    #[inline]
    pub fn is_slow(&mut self, duration: u64, threshold: u64) -> bool {
        let slow = duration >= threshold && duration / SLOW_FACTOR > self.average;
        self.average = self.average - self.average / AVERAGE_OVER + duration / AVERAGE_OVER;
        slow
    }

    /// Whether one more outlier may be exported.
    pub fn allow(&mut self, shared: &RateLimiter, now: u64) -> bool {
        let used_until = PER_FUNCTION.allow(self.used_until, now).filter(|_| shared.allow(PER_PROCESS, now));
        self.used_until = used_until.unwrap_or(self.used_until);
        used_until.is_some()
    }
}
