//! Which timed calls get their stack, when taking all would exceed `--overhead`.
//!
//! A thread runs up a debt with the time that its stacks take, and pays it off with its share of wall time. Past an
//! allowance it takes one stack in so many, at random, and gives that one as much weight. The odds are set before the
//! draw, so the profile stays unbiased.

use fastrand::Rng;
use rocm_otel_model::SECOND;

const MILLISECOND: u64 = SECOND / 1_000;
/// Each time this much is added to the debt, one more stack is passed over for each that is taken.
const DEBT_STEP: u64 = MILLISECOND / 2;
const MAX_WEIGHT: u64 = 1_024;
/// A stack that seems to take longer was interrupted, or is one of a thread's first.
const MAX_COST: u64 = MILLISECOND / 10;

pub struct StackBudget {
    share: f32,
    allowance: u64,
    debt: u64,
    paid_at: u64,
}

impl StackBudget {
    /// The budgets of unexported and of exported calls. The second allows for a process's first spans.
    pub fn pair(overhead: f64) -> [Self; 2] {
        let share = overhead as f32 / 2.0;
        [20 * MILLISECOND, 500 * MILLISECOND].map(|allowance| Self { share, allowance, debt: 0, paid_at: 0 })
    }

    /// The weight of the stack of a call at `now`, or 0 if it is not to be taken.
    #[inline]
    pub fn weight(&mut self, now: u64, random: &mut Rng) -> u16 {
        let earned = (now.saturating_sub(self.paid_at) as f32 * self.share) as u64;
        (self.debt, self.paid_at) = (self.debt.saturating_sub(earned), now);
        let weight = (1 + self.debt.saturating_sub(self.allowance) / DEBT_STEP).min(MAX_WEIGHT) as u16;
        if weight == 1 || random.u16(..weight) == 0 { weight } else { 0 }
    }

    #[inline]
    pub fn charge(&mut self, nanoseconds: u64) {
        self.debt = (self.debt + nanoseconds.min(MAX_COST)).min(self.allowance + MAX_WEIGHT * DEBT_STEP);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The sum of the weights, and the share of the second half of 100 s that stacks of 10 µs take.
    fn run(calls_a_second: u64) -> (f64, f64) {
        let ([mut budget, _], mut random) = (StackBudget::pair(0.01), Rng::with_seed(1));
        let (calls, mut weights, mut spent) = (100 * calls_a_second, 0, 0);
        for call in 0..calls {
            let weight = budget.weight(call * SECOND / calls_a_second, &mut random);
            let cost = if weight > 0 { 10_000 } else { 0 };
            budget.charge(cost);
            weights += u64::from(weight);
            spent += if 2 * call >= calls { cost } else { 0 };
        }
        (weights as f64 / calls as f64, spent as f64 / (50 * SECOND) as f64)
    }

    #[test]
    fn all_stacks_are_taken_while_they_fit_and_past_that_the_weights_make_up_for_the_rest() {
        assert_eq!(run(400), (1.0, 0.004));
        for rate in [1_000, 20_000] {
            let (total, share) = run(rate);
            assert!(
                (total - 1.0).abs() < 0.02 && (share - 0.005).abs() < 0.000_3,
                "{rate}: {total}, {share}"
            );
        }
    }
}
