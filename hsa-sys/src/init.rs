//! Finds the `hsa_init` that an interposed one stands in front of.

use std::ffi::{CStr, c_void};

use rocm_otel_preload::real_definition;

use crate::Status;

/// `hsa_init`.
pub type Init = unsafe extern "C" fn() -> Status;

const INIT: &CStr = c"hsa_init";
/// Tells ROCr itself from another interposer, which might pass the call back to us.
const ONLY_IN_ROCR: &CStr = c"hsa_system_get_info";

/// The [`real_definition`] of `hsa_init`. It loads and pins nothing, so ask again for each call.
///
/// # Safety
/// Whatever is loaded under the name `hsa_init` must have the type [`Init`].
pub unsafe fn real_hsa_init(caller: *const c_void) -> Option<Init> {
    let address = real_definition(INIT, caller, ONLY_IN_ROCR)?;
    // SAFETY: the address is not null, and the caller vouches for its type.
    Some(unsafe { std::mem::transmute::<*mut c_void, Init>(address) })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn without_rocr_there_is_no_init_and_no_pending_error() {
        for caller in [std::ptr::null(), libc::getpid as *const c_void, real_definition as *const c_void] {
            // SAFETY: nothing in this process is named hsa_init.
            assert!(unsafe { real_hsa_init(caller) }.is_none());
            // SAFETY: it has no preconditions.
            assert!(unsafe { libc::dlerror() }.is_null());
        }
    }
}
