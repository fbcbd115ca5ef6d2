//! `librocm_otel_sdk.so`: the tool library that rocprofiler-sdk is told to load. It only passes the SDK on
//! to the preloaded `librocm_otel.so`.
//!
//! That library can't export `rocprofiler_configure` itself: ROCm aborts a process in which it sees the
//! symbol and finds no SDK.

#![deny(clippy::unwrap_used, clippy::expect_used, clippy::panic, clippy::indexing_slicing)]

use std::ffi::{CStr, c_char, c_void};

use rocm_otel_preload::Object;

const IN_BRIDGE: &CStr = c"rocm_otel_sdk_configure";

type Configure = unsafe extern "C" fn(u32, *const c_char, u32, *mut c_void) -> *const c_void;

/// Declines in a process without the bridge, such as a child that has dropped `LD_PRELOAD`.
#[unsafe(no_mangle)]
unsafe extern "C" fn rocprofiler_configure(
    version: u32,
    version_text: *const c_char,
    priority: u32,
    client: *mut c_void,
) -> *const c_void {
    let found = Object::perhaps_defining(IN_BRIDGE).iter().find_map(|it| it.open()?.definition(IN_BRIDGE));
    // SAFETY: the bridge's function has this one's type, and the bridge is never unloaded.
    found.map_or(std::ptr::null(), |address| unsafe {
        std::mem::transmute::<*mut c_void, Configure>(address)(version, version_text, priority, client)
    })
}
