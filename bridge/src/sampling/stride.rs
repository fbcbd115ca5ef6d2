//! Which launches to time, outside the units that are exported.
//!
//! The launches of one kernel on one thread are cut into blocks, and one of each block, at a random
//! place, is timed and stands for the block. That is unbiased, can't fall in step with a loop, and errs
//! in the count by less than a block. Blocks grow with the kernel's recent launches, which favours rare ones.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU32, AtomicU64};

use fastrand::Rng;
use rocm_otel_model::SECOND;

/// Timing one launch in this many costs next to nothing.
const MAX_BLOCK: u32 = 128;
/// A block grows by one for this many recent launches, unless the process times too much.
const MAX_FAVOUR: u32 = 256;
/// A graph's blocks grow faster, since timing one costs more, but no faster than this.
const MIN_GRAPH_FAVOUR: u32 = 16;
/// What is recent halves every 2^32 ns, or 4.3 s.
const EPOCH_BITS: u32 = 32;
/// The operations a second that may be timed in blocks shorter than the longest, and how many at first.
const RATE: u64 = 3_000;
const BURST: u64 = 50_000;
/// Blocks that have begun can't be lengthened, so the rate overshoots. This much of that is paid back.
const CREDIT: u64 = 5 * RATE;

/// How much rare work is favoured, process-wide.
pub struct Favour {
    favour: AtomicU32,
    timed: AtomicU64,
    /// Below `CREDIT`, it is a debt. Only the worker uses it.
    savings: AtomicU64,
}

impl Favour {
    pub fn new() -> Self {
        Self {
            favour: AtomicU32::new(MAX_FAVOUR),
            timed: AtomicU64::new(0),
            savings: AtomicU64::new(CREDIT + BURST),
        }
    }

    /// Favours less when thousands of different kernels each ask for their share.
    pub fn advance(&self, elapsed: u64) {
        let (timed, favour) = (self.timed.swap(0, Relaxed), self.favour.load(Relaxed));
        let earned = RATE.saturating_mul(elapsed) / SECOND;
        let savings = (self.savings.load(Relaxed) + earned).saturating_sub(timed);
        self.savings.store(savings.min(CREDIT + BURST), Relaxed);
        let favour = if savings < CREDIT && timed > earned {
            (u64::from(favour) * earned / timed) as u32
        } else if savings > CREDIT + RATE {
            favour + favour / 8 + 1
        } else {
            favour
        };
        self.favour.store(favour.clamp(1, MAX_FAVOUR), Relaxed);
    }
}

/// One thread's state for one kernel, graph or kind of call.
#[derive(Clone, Copy, Default)]
pub struct Stride {
    recent: u32,
    epoch: u32,
    block: u8,
    left: u8,
    chosen: u8,
}

impl Stride {
    /// The weight of the next launch, which has `size` operations, or 0 if it is not to be timed.
    #[inline]
    pub fn next(&mut self, now: u64, size: u32, favour: &Favour, random: &mut Rng) -> u32 {
        let epoch = (now >> EPOCH_BITS) as u32;
        if epoch != self.epoch {
            let recent = self.recent.checked_shr(epoch.wrapping_sub(self.epoch)).unwrap_or(0);
            *self = Self { recent, epoch, ..Self::default() };
        }
        if self.left == 0 {
            self.begin_block(size, favour, random);
        }
        self.recent = self.recent.saturating_add(1);
        self.left -= 1;
        if self.left == self.chosen { self.block.into() } else { 0 }
    }

    /// Does what [`Stride::next`] would for one kernel, provided that this is to pass over it. If not, it is left
    /// for `next` to come to the same.
    #[inline(always)]
    pub fn pass_over(&mut self, now: u64, favour: &Favour, random: &mut Rng) -> Option<()> {
        ((now >> EPOCH_BITS) as u32 == self.epoch).then_some(())?;
        if self.left == 0 {
            self.begin_block(1, favour, random);
        }
        self.left = self.left.checked_sub(1).filter(|left| *left != self.chosen)?;
        self.recent = self.recent.saturating_add(1);
        Some(())
    }

    #[cold]
    fn begin_block(&mut self, size: u32, shared: &Favour, random: &mut Rng) {
        let favour = shared.favour.load(Relaxed);
        let favour = (favour / size.max(1)).max(favour.min(MIN_GRAPH_FAVOUR));
        let block = (1 + self.recent / favour).min(MAX_BLOCK);
        if block < MAX_BLOCK {
            shared.timed.fetch_add(size.into(), Relaxed);
        }
        (self.block, self.left, self.chosen) = (block as u8, block as u8, random.u8(..block as u8));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn passing_over_changes_no_weight() {
        let favour = Favour::new();
        let [mut plain, mut fast_launch] = [1, 1].map(|seed| (Stride::default(), Rng::with_seed(seed)));
        let mut passed = 0;
        for now in (0..100_000).map(|launch| launch * SECOND / 10_000) {
            let (stride, random) = &mut fast_launch;
            let weight = match stride.pass_over(now, &favour, random) {
                Some(()) => None,
                None => Some(stride.next(now, 1, &favour, random)),
            };
            passed += u32::from(weight.is_none());
            assert_eq!(weight.unwrap_or(0), plain.0.next(now, 1, &favour, &mut plain.1), "at {now}");
        }
        assert!(passed > 95_000, "{passed}");
    }
}
