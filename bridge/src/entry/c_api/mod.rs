//! The C API, which applications find at run time. `api/c/rocm_otel.h` is its reference. Each function
//! returns 0 or an `errno` value.

mod context;
mod control;
mod steps;

use std::ffi::c_int;

use crate::os::guard::contain;

type Outcome = Result<(), c_int>;

#[inline(always)]
fn status(body: impl FnOnce() -> Outcome) -> c_int {
    contain(Err(libc::EIO), body).err().unwrap_or(0)
}
