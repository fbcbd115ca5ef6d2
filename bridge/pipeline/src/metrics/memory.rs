//! The memory that the process holds. A free gives only an address, so sizes are remembered.

use rustc_hash::FxHashMap;

use crate::Memory;
use crate::gpus::Gpu;

/// Frameworks allocate in large blocks; this many cost about 20 MiB.
const MOST_ALLOCATIONS: usize = 400_000;

/// Host memory belongs to no GPU.
pub(super) type Pool = (Option<Gpu>, Memory);

#[derive(Default)]
pub(super) struct Allocations {
    live: FxHashMap<u64, (Pool, u64)>,
    held: FxHashMap<Pool, u64>,
}

impl Allocations {
    /// Returns whether there was room to follow the allocation.
    pub(super) fn allocated(&mut self, address: u64, bytes: u64, pool: Pool) -> bool {
        self.freed(address);
        let room = self.live.len() < MOST_ALLOCATIONS;
        if room {
            self.live.insert(address, (pool, bytes));
            *self.held.entry(pool).or_default() += bytes;
        }
        room
    }

    pub(super) fn freed(&mut self, address: u64) {
        if let Some((pool, bytes)) = self.live.remove(&address) {
            self.held.entry(pool).and_modify(|held| *held -= bytes);
        }
    }

    pub(super) fn reset(&mut self, gpu: Gpu) {
        self.live.retain(|_, ((owner, _), _)| *owner != Some(gpu));
        self.held.iter_mut().filter(|((owner, _), _)| *owner == Some(gpu)).for_each(|(_, held)| *held = 0);
    }

    pub(super) fn held(&self) -> impl Iterator<Item = (Pool, u64)> {
        self.held.iter().map(|(pool, bytes)| (*pool, *bytes))
    }
}
