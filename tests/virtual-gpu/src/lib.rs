//! A virtual AMD GPU at the kernel driver's boundary, loaded with `LD_PRELOAD`.
//!
//! The real ROCr, HIP and RCCL run on it unmodified. It runs no shader code: a kernel only takes
//! time. `docs/contributing/virtual-gpu.md` has the settings and the limits.
//!
//! Calls arrive in [`entry`]. Paths go to [`sysfs`] and ioctls to [`driver`], whose queues the
//! thread of [`processor`] drains, unless [`holds`] keeps a kernel running. What they do shows in [`shared`],
//! for every process to read.

#![deny(clippy::unwrap_used, clippy::expect_used, clippy::panic)]

mod allocator;
mod clock;
mod driver;
mod entry;
mod holds;
mod ledger;
mod machine;
mod mapping;
mod processor;
mod settings;
mod shared;
mod sysfs;
#[cfg(test)]
mod tests;

use std::fmt::Display;
use std::io::Write;
use std::sync::{Mutex, MutexGuard, PoisonError};

/// A value of `errno`.
type Errno = libc::c_int;

/// Prints an error on standard error, in a single write.
fn print_error(message: impl Display) {
    let _ = std::io::stderr().write_all(format!("virtual GPU: {message}\n").as_bytes());
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
