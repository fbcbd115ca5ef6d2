//! The libdrm calls that ROCr makes as it starts. A device handle is really a file descriptor.

use std::ffi::{c_char, c_int, c_uint, c_void};

use super::descriptors::{close, open_device};
use crate::clock::NS_PER_TICK;
use crate::machine::PRODUCT_NAME;

type Handle = usize;

/// The start of `struct amdgpu_gpu_info`.
#[repr(C)]
#[derive(Default)]
struct GpuInfo {
    chip: [u32; 3],
    family_id: u32,
    configuration: [u32; 14],
    counter_khz: u32,
}

const FAMILY_AI: u32 = 141;

#[unsafe(no_mangle)]
extern "C" fn drmOpenRender(_minor: c_int) -> c_int {
    open_device()
}

#[unsafe(no_mangle)]
unsafe extern "C" fn drmClose(fd: c_int) -> c_int {
    // SAFETY: the caller gives up its descriptor.
    unsafe { close(fd) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn amdgpu_device_initialize(
    _fd: c_int,
    major: *mut u32,
    minor: *mut u32,
    device: *mut Handle,
) -> c_int {
    let Ok(handle) = Handle::try_from(open_device()) else { return -libc::ENODEV };
    // SAFETY: the caller passes places for the three results.
    unsafe { (*major, *minor, *device) = (3, 57, handle) };
    0
}

#[unsafe(no_mangle)]
unsafe extern "C" fn amdgpu_device_deinitialize(device: Handle) -> c_int {
    // SAFETY: the handle owns its descriptor, and the caller gives it up.
    unsafe { close(device as c_int) }
}

#[unsafe(no_mangle)]
extern "C" fn amdgpu_device_get_fd(device: Handle) -> c_int {
    device as c_int
}

#[unsafe(no_mangle)]
extern "C" fn amdgpu_get_marketing_name(_device: Handle) -> *const c_char {
    PRODUCT_NAME.as_ptr()
}

#[unsafe(no_mangle)]
unsafe extern "C" fn amdgpu_query_info(
    _device: Handle,
    _id: c_uint,
    size: c_uint,
    out: *mut c_void,
) -> c_int {
    // SAFETY: the caller passes room for `size` bytes.
    unsafe { out.cast::<u8>().write_bytes(0, size as usize) };
    0
}

#[unsafe(no_mangle)]
unsafe extern "C" fn amdgpu_query_gpu_info(_device: Handle, out: *mut GpuInfo) -> c_int {
    let counter_khz = (1_000_000 / NS_PER_TICK) as u32;
    // SAFETY: the caller passes room for the whole struct.
    unsafe { out.write(GpuInfo { family_id: FAMILY_AI, counter_khz, ..GpuInfo::default() }) };
    0
}
