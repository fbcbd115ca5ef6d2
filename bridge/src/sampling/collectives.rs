//! Which collectives to export. Every rank comes to the same choice from a collective's number alone.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use rocm_otel_model::{CollectiveKey, Export, Pattern};

/// This many of each communicator's collectives of one kind are kept before the ratio applies.
const FIRST: u64 = 256;

pub struct Collectives {
    ratio: f64,
    /// Counts those that are captured or replayed, and have no number.
    unnumbered: AtomicU64,
}

impl Collectives {
    pub fn new(ratio: f64) -> Self {
        Self { ratio, unnumbered: AtomicU64::new(0) }
    }

    /// `wanted` is the share that `OTEL_TRACES_SAMPLER` keeps.
    pub fn choose(&self, position: &CollectiveKey, wanted: f32) -> Export {
        let (number, draw) = match (position.pattern, position.sequence.zip(position.draw())) {
            (Pattern::Group, _) => return Export::No,
            // Communicators are seldom created or destroyed, so these calls always count among the first.
            (pattern, _) if !pattern.is_transfer() => (0, 0),
            (_, Some((sequence, draw))) => (sequence.get(), draw),
            (_, None) => {
                let number = self.unnumbered.fetch_add(1, Relaxed) + 1;
                (number, fastrand::Rng::with_seed(number).u64(..))
            }
        };
        // Sends and receives are numbered for each peer, so `FIRST` is divided among the peers.
        let peers = position.communicator.and_then(|it| it.size).filter(|_| position.pattern.is_pairwise());
        let first = FIRST.div_ceil(peers.map_or(1, |size| size.saturating_sub(1).max(1).into()));
        let probability = f64::from(wanted) * if number <= first { 1.0 } else { self.ratio };
        if ((draw >> 11) as f64) < probability * (1u64 << 53) as f64 {
            Export::Sampled { weight: probability.recip() as f32, limited: true }
        } else {
            Export::No
        }
    }
}
