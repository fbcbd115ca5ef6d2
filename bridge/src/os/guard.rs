//! The wall between the bridge and its host: no panic gets out, and `errno` stays as it was.

use std::panic::{self, AssertUnwindSafe};
use std::sync::{Mutex, MutexGuard, PoisonError};

/// Runs `body` for the host. If it panics, the bridge is switched off and the host gets `otherwise`.
#[inline(always)]
pub fn contain<T>(otherwise: T, body: impl FnOnce() -> T) -> T {
    keep_errno(|| catch(otherwise, body))
}

/// For the rare step, on a path without that guard, that may allocate or make a system call.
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

/// Locks `mutex`. After a panic the bridge is off, and what it guards only has to be sound.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
