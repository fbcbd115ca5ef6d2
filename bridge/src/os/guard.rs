//! Protects the host program from the bridge: no panic escapes, and `errno` is preserved.

use std::panic::{self, AssertUnwindSafe};
use std::sync::{Mutex, MutexGuard, PoisonError};

/// Runs `body` and preserves `errno`. If it panics, the bridge is disabled and this returns `otherwise`.
#[inline(always)]
pub fn contain<T>(otherwise: T, body: impl FnOnce() -> T) -> T {
    keep_errno(|| catch(otherwise, body))
}

/// Preserves `errno`. Use it on a path without [`contain`], for a rare step that may allocate or make a system call.
#[inline(always)]
pub fn keep_errno<T>(body: impl FnOnce() -> T) -> T {
    // SAFETY: glibc gives the address of this thread's `errno`, valid for as long as the thread.
    let (errno, saved) = unsafe { (libc::__errno_location(), *libc::__errno_location()) };
    let result = body();
    // SAFETY: as above.
    unsafe { *errno = saved };
    result
}

/// As [`contain`], for a `body` that leaves `errno` alone.
#[inline(always)]
pub fn catch<T>(otherwise: T, body: impl FnOnce() -> T) -> T {
    panic::catch_unwind(AssertUnwindSafe(body)).unwrap_or(otherwise)
}

/// Locks `mutex`, ignoring poison. After a panic the bridge is disabled, so the data only has to be memory-safe.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
