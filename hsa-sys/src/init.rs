//! Finds the `hsa_init` that an interposed one stands in front of.

use std::ffi::{CStr, c_void};

use rocm_otel_preload::{Object, is_in_a_copy, next_definition};

use crate::Status;

/// `hsa_init`.
pub type Init = unsafe extern "C" fn() -> Status;

const INIT: &CStr = c"hsa_init";
/// Tells ROCr itself from another interposer, which might pass the call back to us.
const ONLY_IN_ROCR: &CStr = c"hsa_system_get_info";

/// The `hsa_init` that the object holding `caller` would have been bound to without the library that
/// this crate is linked into: the next in the global scope, else one among the caller's dependencies,
/// else that of any loaded ROCr. It loads and pins nothing, so ask again for each call.
///
/// # Safety
/// Whatever is loaded under the name `hsa_init` must have the type [`Init`].
pub unsafe fn real_hsa_init(caller: *const c_void) -> Option<Init> {
    let foreign = |address: &*mut c_void| !is_in_a_copy(*address);
    let address = next_definition(INIT)
        .filter(foreign)
        .or_else(|| Object::containing(caller)?.open()?.lookup(INIT).filter(foreign))
        .or_else(|| {
            Object::defining(ONLY_IN_ROCR).iter().find_map(|it| it.open()?.definition(INIT).filter(foreign))
        })?;
    // SAFETY: the address is not null, and the caller vouches for its type.
    Some(unsafe { std::mem::transmute::<*mut c_void, Init>(address) })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn without_rocr_there_is_no_init_and_no_pending_error() {
        for caller in [std::ptr::null(), libc::getpid as *const c_void, next_definition as *const c_void] {
            // SAFETY: nothing in this process is named hsa_init.
            assert!(unsafe { real_hsa_init(caller) }.is_none());
            // SAFETY: it has no preconditions.
            assert!(unsafe { libc::dlerror() }.is_null());
        }
    }
}
