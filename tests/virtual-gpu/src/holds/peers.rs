//! Where the ranks of a job meet: a mapped file of atomic counters, which their processes share.
//!
//! A kernel's arguments name its rank and the size of its communicator, and nothing else that all ranks
//! share. So the nth collective kernel of each rank of a size meets the nth of the others, and the nth
//! receive from a rank waits for its nth send.

use std::fs::File;
use std::io;
use std::path::Path;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicU32, AtomicU64};

use super::rccl::Work;
use crate::machine::MAX_DEVICES;
use crate::mapping;

const MAX_RANKS: usize = MAX_DEVICES as usize;
const HISTORY_LENGTH: usize = 15;

/// Numbered arrivals, with the times of the last few.
#[repr(C)]
struct Arrivals {
    count: AtomicU64,
    /// Each is a number, and the time that was stored before it.
    last: [(AtomicU64, AtomicU64); HISTORY_LENGTH],
}

impl Arrivals {
    fn add(&self, now_ns: u64) -> u64 {
        let number = self.count.fetch_add(1, SeqCst) + 1;
        let (stored, time) = &self.last[number as usize % HISTORY_LENGTH];
        time.store(now_ns, SeqCst);
        stored.store(number, SeqCst);
        number
    }

    fn time_of(&self, number: u64) -> Option<u64> {
        let (stored, time) = &self.last[number as usize % HISTORY_LENGTH];
        (stored.load(SeqCst) >= number).then(|| time.load(SeqCst))
    }
}

/// One rank of the communicators of one size.
#[repr(C)]
struct Rank {
    collectives: Arrivals,
    sent_to: [Arrivals; MAX_RANKS],
    received_from: [AtomicU64; MAX_RANKS],
}

type Layout = [[Rank; MAX_RANKS]; MAX_RANKS];

pub struct Peers(&'static Layout);

impl Peers {
    pub fn open(path: &Path) -> io::Result<Self> {
        let file = File::options().read(true).write(true).create(true).truncate(false).open(path)?;
        file.set_len(size_of::<Layout>() as u64)?;
        let base = mapping::map_permanently(&file, size_of::<Layout>())?;
        // SAFETY: the mapping is large enough and permanent, and any bytes are valid atomics.
        Ok(Self(unsafe { &*base.cast() }))
    }

    /// Tells the others that this kernel has begun. `None` if its communicator is too large for the file.
    pub fn arrive(&self, work: Work, now_ns: u64) -> Option<Rendezvous> {
        let ranks = &self.0.get(work.size.checked_sub(1)?)?[..work.size];
        let own = ranks.get(work.rank)?;
        let mut awaited = Vec::new();
        if work.has_collective {
            let number = own.collectives.add(now_ns);
            awaited.extend(ranks.iter().map(|rank| (&rank.collectives, number)));
        }
        for &peer in &work.sends_to {
            own.sent_to.get(peer)?.add(now_ns);
        }
        for &peer in &work.receives_from {
            let sent = &ranks.get(peer)?.sent_to[work.rank];
            awaited.push((sent, own.received_from[peer].fetch_add(1, SeqCst) + 1));
        }
        Some(Rendezvous { awaited, latest_ns: now_ns, aborted: work.aborted })
    }
}

/// The arrivals that a kernel still waits for.
pub struct Rendezvous {
    awaited: Vec<(&'static Arrivals, u64)>,
    latest_ns: u64,
    aborted: &'static AtomicU32,
}

impl Rendezvous {
    /// The time of the last arrival, once all are there, or now if the communicator is aborted.
    pub fn over(&mut self, now_ns: u64) -> Option<u64> {
        self.awaited.retain(|(arrivals, number)| {
            arrivals.time_of(*number).map(|time| self.latest_ns = self.latest_ns.max(time)).is_none()
        });
        if self.awaited.is_empty() {
            return Some(self.latest_ns);
        }
        if self.aborted.load(SeqCst) == 0 {
            return None;
        }
        // The missing arrivals will never come, and the next communicator must start with equal counts on all
        // ranks.
        for (arrivals, number) in &self.awaited {
            arrivals.count.fetch_max(*number, SeqCst);
        }
        Some(now_ns)
    }
}
