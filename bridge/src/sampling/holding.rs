//! Whether `auto` can afford to time and record the work that it does not export, in case that turns out to be slow.
//!
//! Every operation is charged, held or not. So a program that launches too much never holds any, and its cost is that
//! of sampling alone.

use std::sync::atomic::AtomicI64;
use std::sync::atomic::Ordering::Relaxed;

use rocm_otel_model::SECOND;

/// What timing an operation costs a real GPU, by published measurements, and what recording it costs the host.
const OPERATION_COST: f64 = 2_000.0 + 700.0;
/// The balance begins with this many seconds of refill, may save so many, and may be overdrawn by so many.
const FIRST_SECONDS: f64 = 1.0;
const MAX_SECONDS: f64 = 10.0;
const OVERDRAFT_SECONDS: f64 = 2.0;
/// After a slow step that was not held, this many seconds of refill may be spent within [`EXTRA_PERIOD`]. They are
/// granted no more often than they would be earned.
const EXTRA_SECONDS: u64 = 30;
const EXTRA_PERIOD: u64 = 10 * SECOND;

/// How many more operations threads may hold before the worker's next tick.
pub struct HoldAllowance(AtomicI64);

impl HoldAllowance {
    pub fn new(overhead: f64) -> Self {
        Self(AtomicI64::new(HoldBudget::new(overhead).balance as i64))
    }

    #[inline]
    pub fn is_left(&self) -> bool {
        self.0.load(Relaxed) > 0
    }

    #[inline]
    pub fn spend(&self, operations: u32) {
        self.0.fetch_sub(operations.into(), Relaxed);
    }
}

/// The worker's state for a [`HoldAllowance`].
pub struct HoldBudget {
    /// Operations a second.
    rate: f64,
    balance: f64,
    charged: u64,
    /// What is left of the last grant after a slow step, and when that was made.
    extra: Option<(f64, u64)>,
}

impl HoldBudget {
    pub fn new(overhead: f64) -> Self {
        let rate = overhead * SECOND as f64 / OPERATION_COST;
        Self { rate, balance: FIRST_SECONDS * rate, charged: 0, extra: None }
    }

    /// Call it at each tick, with the process's total of `operations`.
    pub fn advance(&mut self, allowance: &HoldAllowance, (now, elapsed): (u64, u64), operations: u64) {
        let spent = operations.saturating_sub(std::mem::replace(&mut self.charged, operations)) as f64;
        let balance = self.balance + self.rate * elapsed as f64 / SECOND as f64 - spent;
        self.balance = balance.clamp(-OVERDRAFT_SECONDS * self.rate, MAX_SECONDS * self.rate);
        let extra = self.extra.as_mut().filter(|(_, granted)| now - *granted < EXTRA_PERIOD).map_or(
            0.0,
            |(left, granted)| {
                *left -= if *granted < now { spent } else { 0.0 };
                *left
            },
        );
        allowance.0.store(self.balance.max(extra) as i64, Relaxed);
    }

    /// A slow step often has others after it.
    pub fn note_slow_step(&mut self, now: u64) {
        if self.extra.is_none_or(|(_, granted)| now - granted >= EXTRA_SECONDS * SECOND) {
            self.extra = Some((EXTRA_SECONDS as f64 * self.rate, now));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The share of a minute's operations that are held at this rate. Every step `is_slow`, or none.
    fn held(operations_a_second: u64, is_slow: bool) -> f64 {
        let (allowance, mut budget, mut held) = (HoldAllowance::new(0.01), HoldBudget::new(0.01), 0);
        for tick in 1..=600 {
            for _ in 0..operations_a_second / 10 {
                allowance.is_left().then(|| (allowance.spend(1), held += 1));
            }
            is_slow.then(|| budget.note_slow_step(tick * SECOND / 10));
            budget.advance(&allowance, (tick * SECOND / 10, SECOND / 10), tick * (operations_a_second / 10));
        }
        f64::from(held) / (60 * operations_a_second) as f64
    }

    #[test]
    fn everything_is_held_while_it_fits_and_otherwise_only_after_a_slow_step() {
        assert_eq!(held(3_500, false), 1.0);
        assert!(held(100_000, false) < 0.001);
        let cost = held(100_000, true) * 100_000.0 * OPERATION_COST / SECOND as f64;
        assert!((0.009..0.011).contains(&cost), "{cost}");
    }
}
