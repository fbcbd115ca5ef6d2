//! What can keep a kernel running beyond its set time: a stall, a fault, or peers that it waits for.
//!
//! The processor polls a held kernel and never blocks on it, so other queues keep running.

mod peers;
mod rccl;

use std::path::PathBuf;

use crate::driver::memory::Memory;
use crate::settings::Settings;
use crate::shared::dir;
use peers::{Peers, Rendezvous};

/// How often a stalled kernel checks for its release file.
const RELEASE_POLL_NS: u64 = 1_000_000;

/// The reasons to hold a kernel that the settings have switched on.
pub struct Holds {
    /// The grid of the kernels that stall, and the file that releases them.
    stall: Option<(u32, PathBuf)>,
    fault_grid: Option<u32>,
    peers: Option<Peers>,
}

/// What one kernel waits for.
pub enum Hold {
    Stall {
        next_poll_ns: u64,
    },
    /// It has touched memory that is not mapped, and never ends.
    Fault,
    Peers(Rendezvous),
}

impl Holds {
    pub fn new(settings: &Settings) -> Result<Self, String> {
        let open = |path| Peers::open(path).map_err(|e| format!("VGPU_PEERS {path:?} can't be opened: {e}"));
        Ok(Self {
            stall: settings.stall_grid.and_then(|grid| Some((grid, dir::get()?.join("release")))),
            fault_grid: settings.fault_grid,
            peers: settings.peers.as_deref().map(open).transpose()?,
        })
    }

    /// Called once for each kernel, as it begins.
    ///
    /// # Safety
    /// `packet` is a valid dispatch, whose code and arguments stay mapped as long as the result is used.
    pub unsafe fn of(&self, packet: &[u64; 8], grid_x: u32, memory: &Memory, now_ns: u64) -> Option<Hold> {
        if self.stall.as_ref().is_some_and(|(grid, _)| *grid == grid_x) {
            return Some(Hold::Stall { next_poll_ns: 0 });
        }
        if self.fault_grid == Some(grid_x) {
            return Some(Hold::Fault);
        }
        let peers = self.peers.as_ref()?;
        // SAFETY: the caller's promise.
        peers.arrive(unsafe { rccl::read(packet, memory) }?, now_ns).map(Hold::Peers)
    }

    /// When the wait ended, if it has. The kernel's set time runs from then.
    pub fn released(&self, hold: &mut Hold, now_ns: u64) -> Option<u64> {
        match hold {
            Hold::Stall { next_poll_ns } if now_ns < *next_poll_ns => None,
            Hold::Stall { next_poll_ns } => {
                *next_poll_ns = now_ns + RELEASE_POLL_NS;
                self.stall.as_ref().is_none_or(|(_, release)| release.exists()).then(crate::clock::now_ns)
            }
            Hold::Fault => None,
            Hold::Peers(rendezvous) => rendezvous.over(now_ns),
        }
    }
}
