//! Which launches to time, outside the units that are exported.
//!
//! The launches of one kernel on one thread are divided into blocks. One launch of each block, at a random
//! position, is timed and weighted by the block's size. That is unbiased, can't alias with a loop, and gets the
//! count wrong by less than a block. Blocks grow with the kernel's recent launches, so rare kernels are timed more
//! often.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU32, AtomicU64};

use fastrand::Rng;
use rocm_otel_model::SECOND;

/// Timing one launch in this many costs next to nothing.
const MAX_BLOCK: u32 = 128;
/// A block grows by one for every so many recent launches. The divisor is lowered if the process times too much.
const MAX_DIVISOR: u32 = 256;
/// A graph's blocks grow faster, since timing one costs more, but no faster than this.
const MIN_GRAPH_DIVISOR: u32 = 16;
/// The count of recent launches is halved every 2^32 ns, or 4.3 s.
const EPOCH_BITS: u32 = 32;
/// How many operations a second may be timed in blocks shorter than `MAX_BLOCK`, and how many in a burst.
const RATE: u64 = 3_000;
const BURST: u64 = 50_000;
/// Blocks that have begun can't be lengthened, so the rate overshoots. Up to this much of the excess is paid back.
const MAX_OVERDRAFT: u64 = 5 * RATE;

/// The process-wide limit on timing rare work.
pub struct TimingBudget {
    divisor: AtomicU32,
    timed: AtomicU64,
    /// It is offset by `MAX_OVERDRAFT`, so lower values are an overdraft. Only the worker uses it.
    balance: AtomicU64,
}

impl TimingBudget {
    pub fn new() -> Self {
        Self {
            divisor: AtomicU32::new(MAX_DIVISOR),
            timed: AtomicU64::new(0),
            balance: AtomicU64::new(MAX_OVERDRAFT + BURST),
        }
    }

    /// Makes blocks grow faster when too much is timed, as with thousands of different kernels, and slower again later.
    pub fn advance(&self, elapsed: u64) {
        let (timed, divisor) = (self.timed.swap(0, Relaxed), self.divisor.load(Relaxed));
        let earned = RATE.saturating_mul(elapsed) / SECOND;
        let balance = (self.balance.load(Relaxed) + earned).saturating_sub(timed);
        self.balance.store(balance.min(MAX_OVERDRAFT + BURST), Relaxed);
        let divisor = if balance < MAX_OVERDRAFT && timed > earned {
            (u64::from(divisor) * earned / timed) as u32
        } else if balance > MAX_OVERDRAFT + RATE {
            divisor + divisor / 8 + 1
        } else {
            divisor
        };
        self.divisor.store(divisor.clamp(1, MAX_DIVISOR), Relaxed);
    }
}

/// One thread's current block for one kernel, graph or kind of call.
#[derive(Clone, Copy, Default)]
pub struct LaunchSampler {
    recent: u32,
    epoch: u32,
    block: u8,
    left: u8,
    chosen: u8,
}

impl LaunchSampler {
    /// The weight of the next launch, which has `size` operations, or 0 if it is not to be timed.
    #[inline]
    pub fn next(&mut self, now: u64, size: u32, budget: &TimingBudget, random: &mut Rng) -> u32 {
        let epoch = (now >> EPOCH_BITS) as u32;
        if epoch != self.epoch {
            let recent = self.recent.checked_shr(epoch.wrapping_sub(self.epoch)).unwrap_or(0);
            *self = Self { recent, epoch, ..Self::default() };
        }
        if self.left == 0 {
            self.begin_block(size, budget, random);
        }
        self.recent = self.recent.saturating_add(1);
        self.left -= 1;
        if self.left == self.chosen { self.block.into() } else { 0 }
    }

    /// Does what [`LaunchSampler::next`] would, if the launch is not to be timed. Otherwise it returns
    /// `None`, and `next` must be called, which then gives the same result as it would have alone.
    #[inline(always)]
    pub fn skip_untimed(
        &mut self,
        now: u64,
        size: u32,
        budget: &TimingBudget,
        random: &mut Rng,
    ) -> Option<()> {
        ((now >> EPOCH_BITS) as u32 == self.epoch).then_some(())?;
        if self.left == 0 {
            self.begin_block(size, budget, random);
        }
        self.left = self.left.checked_sub(1).filter(|left| *left != self.chosen)?;
        self.recent = self.recent.saturating_add(1);
        Some(())
    }

    #[cold]
    fn begin_block(&mut self, size: u32, budget: &TimingBudget, random: &mut Rng) {
        let divisor = budget.divisor.load(Relaxed);
        let divisor = (divisor / size.max(1)).max(divisor.min(MIN_GRAPH_DIVISOR));
        let block = (1 + self.recent / divisor).min(MAX_BLOCK);
        if block < MAX_BLOCK {
            budget.timed.fetch_add(size.into(), Relaxed);
        }
        (self.block, self.left, self.chosen) = (block as u8, block as u8, random.u8(..block as u8));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn passing_over_changes_no_weight() {
        let budget = TimingBudget::new();
        let [mut plain, mut skipping] = [1, 1].map(|seed| (LaunchSampler::default(), Rng::with_seed(seed)));
        let mut passed = 0;
        for now in (0..100_000).map(|launch| launch * SECOND / 10_000) {
            let (launch_sampler, random) = &mut skipping;
            let weight = match launch_sampler.skip_untimed(now, 1, &budget, random) {
                Some(()) => None,
                None => Some(launch_sampler.next(now, 1, &budget, random)),
            };
            passed += u32::from(weight.is_none());
            assert_eq!(weight.unwrap_or(0), plain.0.next(now, 1, &budget, &mut plain.1), "at {now}");
        }
        assert!(passed > 95_000, "{passed}");
    }
}
