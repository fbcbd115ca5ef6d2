//! Control of the bridge from within the program.

use std::io;
use std::time::Duration;

use crate::abi::{self, BRIDGE};

/// How much the bridge exports.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Detail {
    /// Everything within the span budget, then a sample.
    Auto,
    /// The same, and every slow or failed step and request whole.
    Tail,
    /// Every call and GPU operation, whatever it costs.
    All,
    /// No spans.
    Metrics,
    /// Nothing.
    Off,
}

/// Whether the bridge is in this process.
pub fn is_present() -> bool {
    BRIDGE.flush.is_some()
}

/// Sets the detail, for the caller's next HIP call and on.
pub fn set_detail(detail: Detail) {
    let name = match detail {
        Detail::Auto => c"auto",
        Detail::Tail => c"tail",
        Detail::All => c"all",
        Detail::Metrics => c"metrics",
        Detail::Off => c"off",
    };
    if let Some(set) = BRIDGE.set_detail {
        // SAFETY: `name` is a C string.
        unsafe { set(name.as_ptr()) };
    }
}

/// Gives the process the rank that no job launcher's variables do. It applies to all later exports.
///
/// # Errors
/// `InvalidInput`, unless both ranks are below `world_size`.
pub fn set_rank(rank: u32, local_rank: u32, world_size: u32) -> io::Result<()> {
    // SAFETY: it takes no pointer.
    abi::result(BRIDGE.set_rank.map(|set| unsafe { set(rank, local_rank, world_size) }))
}

/// Exports what is pending, and blocks until that is done. The bridge also does this at exit.
///
/// # Errors
/// `TimedOut`, if not all of it was delivered in time.
pub fn flush(timeout: Duration) -> io::Result<()> {
    let milliseconds = timeout.as_millis().try_into().unwrap_or(u32::MAX);
    // SAFETY: it takes no pointer.
    abi::result(BRIDGE.flush.map(|flush| unsafe { flush(milliseconds) }))
}
