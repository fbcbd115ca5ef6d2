//! The memory that the process holds. A free gives only an address, so sizes are remembered.
//!
//! One thread may free what another allocated, and addresses are reused at once, while the records of two threads
//! come in any order. So each tick's records are sorted by time before they are applied.

use rocm_otel_model::Memory;
use rustc_hash::FxHashMap;

use crate::gpus::Gpu;

/// Frameworks allocate in large blocks; this many cost about 20 MiB.
const MAX_ALLOCATIONS: usize = if cfg!(test) { 4_000 } else { 400_000 };

/// Host memory belongs to no GPU.
pub(super) type Pool = (Option<Gpu>, Memory);

#[derive(Clone, Copy)]
enum Change {
    Allocated(u64, Pool, u64),
    Freed(u64),
    /// And whether host and managed memory go too.
    Reset(Gpu, bool),
}

#[derive(Default)]
pub(crate) struct Allocations {
    /// With their times.
    changes: Vec<(u64, Change)>,
    /// By address: the pool, the size and the time.
    live: FxHashMap<u64, (Pool, u64, u64)>,
    /// When each address was last freed, in this tick and in the one before. The record of its allocation may come
    /// later.
    frees_seen: [FxHashMap<u64, u64>; 2],
    held: FxHashMap<Pool, u64>,
    /// The last time at which calls went unseen.
    paused_at: Option<u64>,
    /// The part of `held` that was allocated before then, and so may have been freed unseen.
    unverified: FxHashMap<Pool, u64>,
}

impl Allocations {
    pub(super) fn allocated(&mut self, address: u64, bytes: u64, pool: Pool, time: u64) {
        self.changes.push((time, Change::Allocated(address, pool, bytes)));
    }

    pub(crate) fn freed(&mut self, address: u64, time: u64) {
        self.changes.push((time, Change::Freed(address)));
    }

    pub(crate) fn reset(&mut self, gpu: Gpu, frees_shared: bool, time: u64) {
        self.changes.push((time, Change::Reset(gpu, frees_shared)));
    }

    pub(super) fn end_tick(&mut self) {
        self.frees_seen = [FxHashMap::default(), std::mem::take(&mut self.frees_seen[0])];
    }

    pub(super) fn held(&self) -> impl Iterator<Item = (Pool, u64)> {
        self.held.iter().map(|(pool, bytes)| (*pool, *bytes))
    }

    /// Notes that calls go unseen at `now`.
    pub(crate) fn pause(&mut self, now: u64) {
        self.paused_at = Some(now);
        self.unverified.clone_from(&self.held);
    }

    /// From the first pause on, how much of each pool may have been freed unseen.
    pub(super) fn unverified(&self) -> impl Iterator<Item = (Pool, u64)> {
        let pools = self.held.keys().filter(|_| self.paused_at.is_some());
        pools.map(|pool| (*pool, self.unverified.get(pool).copied().unwrap_or(0)))
    }

    /// Applies the changes that have come, and returns how many allocations there was no room to follow.
    pub(super) fn apply(&mut self) -> u64 {
        let (mut changes, mut untracked) = (std::mem::take(&mut self.changes), 0);
        changes.sort_by_key(|(time, _)| *time);
        for (time, change) in changes {
            match change {
                Change::Allocated(address, pool, bytes) => {
                    let is_freed =
                        |frees: &FxHashMap<u64, u64>| frees.get(&address).is_some_and(|it| *it >= time);
                    if self.release(address, time) == Some(false) || self.frees_seen.iter().any(is_freed) {
                        continue;
                    }
                    if self.live.len() < MAX_ALLOCATIONS {
                        self.live.insert(address, (pool, bytes, time));
                        *self.held.entry(pool).or_default() += bytes;
                        if Some(time) <= self.paused_at {
                            *self.unverified.entry(pool).or_default() += bytes;
                        }
                    } else {
                        untracked += 1;
                    }
                }
                Change::Freed(address) => {
                    self.release(address, time);
                    let last = self.frees_seen[0].entry(address).or_default();
                    *last = time.max(*last);
                }
                Change::Reset(gpu, frees_shared) => {
                    let is_lost = |pool: &Pool| frees_shared || *pool == (Some(gpu), Memory::Device);
                    let lost = self.live.iter().filter(|(_, (pool, ..))| is_lost(pool));
                    for address in lost.map(|(address, _)| *address).collect::<Vec<_>>() {
                        self.release(address, time);
                    }
                }
            }
        }
        untracked
    }

    /// Releases what is live at `address`, unless that is newer than `time`. Says which, if anything is.
    fn release(&mut self, address: u64, time: u64) -> Option<bool> {
        let (pool, bytes, allocated) = *self.live.get(&address)?;
        if allocated <= time {
            self.live.remove(&address);
            self.held.entry(pool).and_modify(|held| *held -= bytes);
            if Some(allocated) <= self.paused_at {
                self.unverified.entry(pool).and_modify(|it| *it = it.saturating_sub(bytes));
            }
        }
        Some(allocated <= time)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn allocations_past_the_limit_are_counted_and_their_frees_take_nothing_from_the_others() {
        let (mut allocations, pool, limit) =
            (Allocations::default(), (None, Memory::Host), MAX_ALLOCATIONS as u64);
        (0..10 * limit).for_each(|address| allocations.allocated(address, 8, pool, 1));
        assert_eq!((allocations.apply(), allocations.held[&pool]), (9 * limit, 8 * limit));

        (limit..10 * limit).for_each(|address| allocations.freed(address, 2));
        assert_eq!((allocations.apply(), allocations.held[&pool]), (0, 8 * limit));

        (0..limit).for_each(|address| allocations.freed(address, 3));
        allocations.allocated(0, 5, pool, 4);
        assert_eq!((allocations.apply(), allocations.held[&pool], allocations.live.len()), (0, 5, 1));
    }
}
