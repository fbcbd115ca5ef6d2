//! Fits the sampling of steps to the span budget, unless the user has set their share.
//!
//! Ranks should keep the same steps, so they can't each spend a balance as it allows. The share is only ever halved,
//! which gives ranks with a similar load the same share, and otherwise gives one a subset of the other's steps.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU8};

use rocm_otel_model::SECOND;
use rocm_otel_pipeline::StepSpans;

use super::token_bucket::{FillRate, TokenBucket};
use crate::context::steps::{Restriction, StepToken};

const DEFAULT_SHARE: f64 = 0.01;
/// Demand is averaged over about this many seconds, which is long enough for slow training steps.
const HORIZON: f64 = 30.0;

pub struct StepBudget {
    /// The share that the user has set.
    fixed: Option<f64>,
    has_run_out: AtomicBool,
    halvings: AtomicU8,
}

impl StepBudget {
    pub fn new(fixed: Option<f64>) -> Self {
        Self { fixed, has_run_out: AtomicBool::new(false), halvings: AtomicU8::new(0) }
    }

    /// For a step that begins now.
    pub fn restriction(&self) -> Restriction {
        Restriction {
            ends_first_steps: self.has_run_out.load(Relaxed),
            halvings: self.halvings.load(Relaxed),
        }
    }

    /// The probability with which a step was to be sampled.
    pub fn share(&self, token: StepToken) -> f64 {
        match token.is_among_first() {
            true => 1.0,
            false => self.fixed.unwrap_or(DEFAULT_SHARE / f64::from(token.halvings()).exp2()),
        }
    }
}

/// The worker's state for a [`StepBudget`].
pub struct StepRefill {
    rate: FillRate,
    /// Steps spend it only as they finish, when their spans are known.
    bucket: TokenBucket,
    /// The spans that all steps would have had, and the seconds in which. Both fade.
    demand: (f64, f64),
}

impl StepRefill {
    pub fn new(rate: u32, burst: u32) -> Self {
        let rate = FillRate::new(rate, burst.max(rate).into());
        Self { rate, bucket: TokenBucket::new(burst), demand: (0.0, 0.0) }
    }

    /// Takes account of the steps that have finished in the last `elapsed` nanoseconds.
    pub fn advance(&mut self, budget: &StepBudget, elapsed: u64, StepSpans { all, exported }: StepSpans) {
        let seconds = elapsed.max(1) as f64 / SECOND as f64;
        let fade = (-seconds / HORIZON).exp();
        self.demand = (self.demand.0 * fade + all as f64, self.demand.1 * fade + seconds);
        self.rate.refill(&self.bucket, seconds);
        self.bucket.spend(exported);
        let is_spent = self.bucket.balance() < 0;
        if budget.fixed.is_none() && (is_spent || budget.halvings.load(Relaxed) > 0) {
            // An overdraft is paid back at half the rate.
            let affordable = self.rate.per_second / if is_spent { 2.0 } else { 1.0 };
            let excess = DEFAULT_SHARE * self.demand.0 / self.demand.1 / affordable;
            budget.halvings.store((excess.log2().ceil() as u8).min(Restriction::MAX_HALVINGS), Relaxed);
            budget.has_run_out.store(true, Relaxed);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The numbers of the steps that are sampled in ten minutes, of ten in each tick that have `spans` each.
    fn sampled(fixed: Option<f64>, spans: u64) -> Vec<u64> {
        let (budget, mut refill, mut chosen) =
            (StepBudget::new(fixed), StepRefill::new(200, 20_000), Vec::new());
        for tick in 0..6_000 {
            let is_chosen = |number: &u64| {
                let token = StepToken::new(*number as u32, *number, budget.restriction());
                token.draw() < budget.share(token)
            };
            let before = chosen.len();
            chosen.extend((10 * tick..10 * tick + 10).filter(is_chosen));
            let exported = (chosen.len() - before) as u64 * spans;
            refill.advance(&budget, SECOND / 10, StepSpans { all: 10 * spans, exported });
        }
        chosen
    }

    #[test]
    fn the_default_share_spends_much_of_the_budget_and_no_more() {
        for spans in [500, 1_000, 2_000] {
            let spent = sampled(None, spans).len() as u64 * spans;
            assert!((60_000..=20_000 + 120_000 + 2 * spans).contains(&spent), "{spent} with {spans} each");
        }
    }

    #[test]
    fn a_share_that_fits_or_that_the_user_has_set_is_kept() {
        let unrestricted = sampled(Some(DEFAULT_SHARE), 5_000);
        assert!((500..700).contains(&unrestricted.len()));
        assert_eq!(sampled(None, 100), unrestricted);
    }

    #[test]
    fn a_rank_with_more_work_keeps_only_steps_that_a_lighter_one_keeps() {
        let (light, heavy) = (sampled(None, 300), sampled(None, 2_400));
        assert!(heavy.len() > 16 && heavy.iter().all(|number| light.contains(number)));
    }
}
