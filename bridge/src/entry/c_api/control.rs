//! The functions that control tracing.

use std::ffi::{c_char, c_int};

use rocm_otel_model::Record;

use crate::context::rank::Rank;
use crate::os::guard::contain;
use crate::state::{Bridge, Job};
use crate::{os, recorder};

/// Sets the detail, from the caller's next HIP call on.
///
/// # Safety
/// `detail` must be null or a C string.
#[unsafe(no_mangle)]
unsafe extern "C" fn rocm_otel_set_detail(detail: *const c_char) -> c_int {
    contain(libc::EIO, || {
        // SAFETY: guaranteed by the caller.
        let text = unsafe { crate::os::bytes(detail) };
        let Some(detail) = text.and_then(|text| str::from_utf8(text).ok()?.parse().ok()) else {
            return libc::EINVAL;
        };
        crate::control::set_detail(detail);
        0
    })
}

/// Gives the process a rank, for all that is exported from the worker's next tick on.
#[unsafe(no_mangle)]
extern "C" fn rocm_otel_set_rank(rank: u32, local_rank: u32, world_size: u32) -> c_int {
    Rank::new(rank, local_rank, world_size).map(Rank::set).map_or(libc::EINVAL, |()| 0)
}

/// Says that a garbage collector has stopped the program for the last `nanoseconds`. The Python package calls this.
#[unsafe(no_mangle)]
extern "C" fn rocm_otel_note_collection(nanoseconds: u64) {
    contain((), || {
        let now = os::now();
        Bridge::recording()
            .inspect(|_| recorder::send(Record::Collection(now.saturating_sub(nanoseconds), now)));
    });
}

/// Exports all that has been recorded, with the GPU work that ends in time.
#[unsafe(no_mangle)]
extern "C" fn rocm_otel_flush(timeout_ms: u32) -> c_int {
    contain(libc::EIO, || {
        let Some(bridge) = Bridge::get() else { return 0 };
        let deadline = os::now() + u64::from(timeout_ms) * 1_000_000;
        match bridge.run_job(deadline, |done| Job::Flush { deadline, exiting: false, done }) {
            Some(true) => 0,
            _ => libc::ETIMEDOUT,
        }
    })
}
