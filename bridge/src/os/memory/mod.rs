//! Keeps the library working when the process is out of memory, where Rust would abort.
//!
//! An allocation that fails is served from a reserve. As that fills, the channel first drops the records that only
//! spans need, then the library's own threads wait for memory, and finally nothing is recorded. So there is always
//! room for the application's threads, which must not wait.

mod reserve;
mod wrappers;

use std::ffi::c_void;
use std::time::Duration;

pub use self::reserve::{enlarge, lock as before_fork, unlock as after_fork};
use crate::os;

// How many eighths of the reserve may be in use before each of those steps.
const RECORDS_LIMIT: usize = 2;
/// The lower limit for large blocks makes the worker wait at one of those, which it never allocates under a lock
/// that the application's threads take.
const OWN_THREADS_LIMIT: usize = 4;
const OWN_THREADS_SMALL_LIMIT: usize = 6;
const LAST_LIMIT: usize = 7;

const SMALL_BYTES: usize = 4_096;
/// The shortage is over when this much can be allocated at once.
const AMPLE_BYTES: usize = 1 << 20;
const RETRY_INTERVAL: Duration = Duration::from_millis(20);

/// How short of memory the process is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Pressure {
    None,
    /// Only what exact metrics depend on is recorded.
    High,
    /// Nothing that needs memory is recorded.
    Critical,
}

/// The pressure if the caller allocated `bytes` more. It costs two loads unless the reserve is in use.
pub fn pressure(bytes: usize) -> Pressure {
    // Blocks from the reserve can outlive a shortage, so the system allocator is tried too.
    if reserve::fits(bytes, RECORDS_LIMIT) || wrappers::system_has(bytes.max(AMPLE_BYTES)) {
        Pressure::None
    } else if reserve::fits(0, LAST_LIMIT) {
        Pressure::High
    } else {
        Pressure::Critical
    }
}

/// Whether the calling thread can allocate a little memory now. HIP throws when it can't, which would end the
/// process, so the library's own threads check before they call it.
pub fn is_available() -> bool {
    wrappers::system_has(64 << 10)
}

/// Serves an allocation that `system` has just failed: from the reserve, or else by retrying `system`.
#[cold]
#[inline(never)]
fn fall_back(size: usize, align: usize, system: &dyn Fn() -> *mut c_void) -> *mut c_void {
    let limit = match (rocm_otel_preload::is_own_thread(), size < SMALL_BYTES) {
        (true, false) => OWN_THREADS_LIMIT,
        (true, true) => OWN_THREADS_SMALL_LIMIT,
        (false, _) => 8,
    };
    loop {
        if let Some(block) = reserve::fits(size, limit).then(|| reserve::allocate(size, align)).flatten() {
            return block;
        }
        os::sleep(RETRY_INTERVAL);
        let block = system();
        if !block.is_null() {
            return block;
        }
    }
}
