//! `hsa_amd_async_function`, which runs a function on ROCr's completion thread.

use std::ffi::c_void;

use rocm_otel_preload::Object;

use crate::Status;

/// Its type.
pub type RunLater = unsafe extern "C" fn(unsafe extern "C" fn(*mut c_void), *mut c_void) -> Status;

/// That of the ROCr that `user` is linked to, which is pinned for that.
pub fn run_later(user: &Object) -> Option<RunLater> {
    // SAFETY: ROCr's function of that name has this type.
    unsafe { user.pin()?.function(c"hsa_amd_async_function") }
}
