//! The memory that the process holds. A free gives only an address, so sizes are remembered.
//!
//! One thread may free what another allocated, and addresses are reused at once, while the records of two
//! threads come in any order. So each run of records is put in order of time before it is applied.

use rustc_hash::FxHashMap;

use crate::Memory;
use crate::gpus::Gpu;

/// Frameworks allocate in large blocks; this many cost about 20 MiB.
const MOST_ALLOCATIONS: usize = 400_000;

/// Host memory belongs to no GPU.
pub(super) type Pool = (Option<Gpu>, Memory);

#[derive(Clone, Copy)]
enum Change {
    Allocated(u64, Pool, u64),
    Freed(u64),
    Reset(Gpu),
}

#[derive(Default)]
pub(super) struct Allocations {
    /// With their times.
    changes: Vec<(u64, Change)>,
    /// By address: the pool, the size and the time.
    live: FxHashMap<u64, (Pool, u64, u64)>,
    /// When each address was last freed, in this run of records and in the one before: its allocation may be late.
    frees_seen: [FxHashMap<u64, u64>; 2],
    held: FxHashMap<Pool, u64>,
}

impl Allocations {
    /// Returns whether there was room to follow the allocation.
    pub(super) fn allocated(&mut self, address: u64, bytes: u64, pool: Pool, time: u64) -> bool {
        let room = self.live.len() < MOST_ALLOCATIONS;
        if room {
            self.changes.push((time, Change::Allocated(address, pool, bytes)));
        }
        room
    }

    pub(super) fn freed(&mut self, address: u64, time: u64) {
        self.changes.push((time, Change::Freed(address)));
    }

    pub(super) fn reset(&mut self, gpu: Gpu, time: u64) {
        self.changes.push((time, Change::Reset(gpu)));
    }

    pub(super) fn end_turn(&mut self) {
        self.apply();
        self.frees_seen = [FxHashMap::default(), std::mem::take(&mut self.frees_seen[0])];
    }

    pub(super) fn held(&mut self) -> impl Iterator<Item = (Pool, u64)> {
        self.apply();
        self.held.iter().map(|(pool, bytes)| (*pool, *bytes))
    }

    fn apply(&mut self) {
        let mut changes = std::mem::take(&mut self.changes);
        changes.sort_by_key(|(time, _)| *time);
        for (time, change) in changes {
            match change {
                Change::Allocated(address, pool, bytes) => {
                    let freed = self
                        .frees_seen
                        .iter()
                        .any(|frees| frees.get(&address).is_some_and(|freed| *freed >= time));
                    if !freed && self.release(address, time) != Some(false) {
                        self.live.insert(address, (pool, bytes, time));
                        *self.held.entry(pool).or_default() += bytes;
                    }
                }
                Change::Freed(address) => {
                    self.release(address, time);
                    self.frees_seen[0].insert(address, time);
                }
                Change::Reset(gpu) => {
                    let owned = self.live.iter().filter(|(_, ((owner, _), ..))| *owner == Some(gpu));
                    for address in owned.map(|(address, _)| *address).collect::<Vec<_>>() {
                        self.release(address, time);
                    }
                }
            }
        }
    }

    /// Releases what is live at `address`, unless that is newer than `time`. Says which, if anything is.
    fn release(&mut self, address: u64, time: u64) -> Option<bool> {
        let (pool, bytes, allocated) = *self.live.get(&address)?;
        if allocated <= time {
            self.live.remove(&address);
            self.held.entry(pool).and_modify(|held| *held -= bytes);
        }
        Some(allocated <= time)
    }
}
