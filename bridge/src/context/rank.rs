//! The rank that the application has given its process, where no job launcher's variables have it.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use rocm_otel_model::Attributes;
use rocm_otel_model::names::attr;

const BITS: u32 = 21;

/// A [`Rank`], or 0.
static GIVEN: AtomicU64 = AtomicU64::new(0);

/// The rank, the local rank and the number of ranks, in one word.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Rank(u64);

impl Rank {
    pub fn new(rank: u32, local_rank: u32, world_size: u32) -> Option<Self> {
        let packed =
            [world_size, local_rank, rank].into_iter().fold(0, |all, it| all << BITS | u64::from(it));
        (rank.max(local_rank) < world_size && world_size < 1 << BITS).then_some(Self(packed))
    }

    pub fn set(self) {
        GIVEN.store(self.0, Relaxed);
    }

    pub fn given() -> Option<Self> {
        Some(GIVEN.load(Relaxed)).filter(|packed| *packed != 0).map(Self)
    }

    /// Sets its attributes on a resource.
    pub fn describe(self, resource: &mut Attributes) {
        for (key, position) in [attr::RANK, attr::LOCAL_RANK, attr::WORLD_SIZE].into_iter().zip(0..) {
            resource.set(key, (self.0 >> (position * BITS)) % (1 << BITS));
        }
    }
}
