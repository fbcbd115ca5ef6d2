//! `hsa_amd_async_function`, which runs a function on ROCr's completion thread.

use std::ffi::c_void;

use rocm_otel_preload::Object;

use crate::Status;

/// Its type.
pub type RunLater = unsafe extern "C" fn(unsafe extern "C" fn(*mut c_void), *mut c_void) -> Status;

/// That of the ROCr that `user` is linked to, which is pinned for that.
pub fn run_later(user: &Object) -> Option<RunLater> {
    let address = user.pin()?.lookup(c"hsa_amd_async_function")?;
    // SAFETY: the address is not null, and ROCr's function of that name has this type.
    Some(unsafe { std::mem::transmute::<*mut c_void, RunLater>(address) })
}
