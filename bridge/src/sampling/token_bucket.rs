//! A token bucket that any thread may spend from, even into debt, and that one thread refills.

use std::sync::atomic::AtomicI64;
use std::sync::atomic::Ordering::Relaxed;

pub struct TokenBucket(AtomicI64);

impl TokenBucket {
    pub fn new(balance: u32) -> Self {
        Self(AtomicI64::new(balance.into()))
    }

    #[inline]
    pub fn balance(&self) -> i64 {
        self.0.load(Relaxed)
    }

    #[inline]
    pub fn spend(&self, tokens: u64) {
        self.0.fetch_sub(tokens as i64, Relaxed);
    }

    pub fn refund(&self, tokens: u64) {
        self.0.fetch_add(tokens as i64, Relaxed);
    }
}

/// The state of the thread that refills a bucket.
#[derive(Default)]
pub struct FillRate {
    pub per_second: f64,
    capacity: i64,
    fraction: f64,
}

impl FillRate {
    pub fn new(per_second: u32, capacity: i64) -> Self {
        Self { per_second: per_second.into(), capacity, fraction: 0.0 }
    }

    /// Adds the tokens of so many seconds, and returns the new balance.
    pub fn refill(&mut self, bucket: &TokenBucket, seconds: f64) -> i64 {
        let earned = self.per_second * seconds + self.fraction;
        self.fraction = earned.fract();
        let refilled = |balance: i64| balance.saturating_add(earned as i64).min(self.capacity);
        refilled(bucket.0.fetch_update(Relaxed, Relaxed, |balance| Some(refilled(balance))).unwrap_or(0))
    }
}
