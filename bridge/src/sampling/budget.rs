//! The span budget. Threads spend it. The worker refills it, and sets the share of sampling units that it can afford.
//!
//! Until the balance first runs out, every unit is sampled. From then on units are chosen at random, with a
//! probability that spends the budget evenly. Taking the first unit after each refill would be biased towards
//! whichever follows a loop's longest pause.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU32};

use fastrand::Rng;
use rocm_otel_model::{Export, SECOND};

use super::token_bucket::{FillRate, TokenBucket};

/// Demand is averaged, and savings are spent, over about this many seconds.
const HORIZON: f64 = 5.0;
/// Aiming a little low keeps the balance above zero, where it would cut units off in step with refills.
const TARGET_UTILISATION: f64 = 0.8;

/// A folded record is timed and not sent, so this many of them cost one span.
const FOLDED_PER_SPAN: u64 = 20;
/// Units in progress may overdraw the budget by the larger of this many seconds' worth and this many spans.
const OVERDRAFT_SECONDS: f64 = 600.0;
const OVERDRAFT_SPANS: f64 = 100_000.0;

pub struct Budget {
    overdrawn: AtomicBool,
    bucket: TokenBucket,
    /// The bits of an `f32`.
    share: AtomicU32,
    /// The units that had no chance, because the balance was not positive. The next one that is chosen represents them.
    refused: AtomicU32,
}

impl Budget {
    pub fn new(rate: u32, burst: u32) -> Self {
        Self {
            overdrawn: AtomicBool::new(false),
            bucket: TokenBucket::new(burst.max(rate.min(1))),
            share: AtomicU32::new(1f32.to_bits()),
            refused: AtomicU32::new(0),
        }
    }

    /// The probability of sampling the next unit. It is 0 while the balance is not positive.
    pub fn share(&self) -> f32 {
        if self.bucket.balance() > 0 { f32::from_bits(self.share.load(Relaxed)) } else { 0.0 }
    }

    /// Decides on a unit, of which the share `wanted` would be exported without a budget.
    pub fn choose(&self, wanted: f32, random: &mut Rng) -> Export {
        let share = self.share();
        if random.f64() < f64::from(wanted * share) {
            let refused = self.refused.swap(0, Relaxed);
            return Export::Sampled {
                weight: (wanted * share).recip() + refused as f32,
                limited: share < 1.0 || refused > 0,
            };
        }
        if share == 0.0 && wanted > 0.0 {
            self.refused.fetch_add(1, Relaxed);
        }
        Export::No
    }

    /// Whether the overdraft is so large that even units in progress must stop.
    #[inline]
    pub fn is_overdrawn(&self) -> bool {
        self.overdrawn.load(Relaxed)
    }

    /// Gives back most of what was spent on records that were then folded.
    pub fn refund(&self, folded: u64) {
        self.bucket.refund(folded - folded / FOLDED_PER_SPAN);
    }

    pub fn spend(&self, spans: u32) {
        self.bucket.spend(spans.into());
    }
}

/// The worker's state for refilling a [`Budget`].
#[derive(Default)]
pub struct Refill {
    rate: FillRate,
    /// Spans a second that would be exported without a budget.
    demand: f64,
    scarce: bool,
}

impl Refill {
    pub fn new(rate: u32, burst: u32) -> Self {
        let capacity = i64::from(burst).max((f64::from(rate) * HORIZON) as i64);
        Self { rate: FillRate::new(rate, capacity), ..Self::default() }
    }

    /// Refills for `elapsed` nanoseconds, during which `offered` spans would have been exported without a budget.
    pub fn advance(&mut self, budget: &Budget, elapsed: u64, offered: u64) {
        let seconds = elapsed.max(1) as f64 / SECOND as f64;
        let ran_out = budget.bucket.balance() <= 0;
        let latest = offered as f64 / seconds;
        self.demand += (latest - self.demand) * (1.0 - (-seconds / HORIZON).exp());
        if ran_out && !self.scarce {
            // The average lags behind the burst that has just used up the balance.
            self.demand = self.demand.max(latest);
        }
        let (balance, rate) = (self.rate.refill(&budget.bucket, seconds), self.rate.per_second);
        let max_overdraft = (rate * OVERDRAFT_SECONDS).max(OVERDRAFT_SPANS);
        // Once cut off, units stay so until new ones could be chosen.
        budget
            .overdrawn
            .store((balance as f64) < -max_overdraft || (budget.is_overdrawn() && balance <= 0), Relaxed);
        let affordable = TARGET_UTILISATION * rate + balance.max(0) as f64 / HORIZON;
        self.scarce = ran_out || (self.scarce && affordable < self.demand);
        let share =
            if self.scarce { (affordable / self.demand.max(f64::MIN_POSITIVE)).min(1.0) } else { 1.0 };
        budget.share.store((share as f32).to_bits(), Relaxed);
    }
}
