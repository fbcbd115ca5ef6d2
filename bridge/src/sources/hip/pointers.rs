//! Finds out which way a copy of `hipMemcpyDefault` goes. HIP's record often can't tell pinned host memory
//! from device memory.

use std::ffi::c_void;

use hip_sys::{Direction, Runtime, SUCCESS};

/// `hipMemoryTypeUnregistered` and `hipMemoryTypeHost`.
const HOST_TYPES: [u32; 2] = [0, 1];

/// `None` stands for an end that is on a device whatever its address, such as a symbol.
///
/// # Safety
/// The thread's calls must be muted, and the copy be about to begin, so that it overwrites the last error.
pub unsafe fn direction(runtime: &Runtime, ends: [Option<*const c_void>; 2]) -> Option<Direction> {
    let on_host = |end: Option<*const c_void>| {
        let Some(address) = end else { return Some(false) };
        // A `hipPointerAttribute_t`, with room to spare. Its first field is the type.
        let mut attributes = [0u64; 16];
        // SAFETY: HIP only looks the address up, and the buffer is larger than what it writes.
        let status = (!address.is_null())
            .then(|| unsafe { (runtime.pointer_get_attributes)(attributes.as_mut_ptr().cast(), address) })?;
        Some(status != SUCCESS || HOST_TYPES.contains(&(attributes[0] as u32)))
    };
    let [to, from] = ends.map(on_host);
    Some(match (from?, to?) {
        (true, true) => Direction::HostToHost,
        (true, false) => Direction::HostToDevice,
        (false, true) => Direction::DeviceToHost,
        (false, false) => Direction::DeviceToDevice,
    })
}
