//! libc's calls on descriptors, and the record of which ones stand for the device.

use std::ffi::{c_int, c_ulong, c_void};
use std::os::fd::{AsRawFd, IntoRawFd};
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering::Relaxed};

use super::fail;
use crate::driver::{Driver, abi};
use crate::lock;

const MAX_DESCRIPTORS: usize = 1 << 16;

static IS_DEVICE: [AtomicBool; MAX_DESCRIPTORS] = [const { AtomicBool::new(false) }; MAX_DESCRIPTORS];

/// The process whose descriptors those are. The child of a `vfork` shares the memory, but not the descriptors.
static OWNER: AtomicU32 = AtomicU32::new(0);

extern "C" fn note_owner() {
    OWNER.store(std::process::id(), Relaxed);
}

fn device_flag(fd: c_int) -> Option<&'static AtomicBool> {
    IS_DEVICE.get(fd as usize).filter(|flag| flag.load(Relaxed))
}

/// Opens `/dev/kfd` or a render node, which are all one here.
pub fn open_device() -> c_int {
    let open = || {
        let file = Driver::get()?.open()?;
        if OWNER.swap(std::process::id(), Relaxed) == 0 {
            // SAFETY: the handler lives in a library that is never unloaded.
            unsafe { libc::pthread_atfork(None, None, Some(note_owner)) };
        }
        IS_DEVICE.get(file.as_raw_fd() as usize).ok_or(libc::EMFILE)?.store(true, Relaxed);
        Ok(file.into_raw_fd())
    };
    open().unwrap_or_else(fail)
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ioctl(fd: c_int, request: c_ulong, arg: *mut c_void) -> c_int {
    if device_flag(fd).is_none() {
        // SAFETY: the caller's own arguments go to the function that it meant.
        return unsafe { next!(ioctl: unsafe extern "C" fn(c_int, c_ulong, ...) -> c_int)(fd, request, arg) };
    }
    let [number, kind, ..] = request.to_le_bytes();
    if (kind, number) == abi::DRM_GEM_MMAP {
        // SAFETY: the argument is a union of the buffer's number, going in, and its offset, coming out.
        let answer = |driver: &Driver| unsafe {
            *arg.cast() = lock(&driver.resources).memory.extent(*arg.cast())?.start;
            Ok(0)
        };
        return Driver::get().and_then(answer).unwrap_or_else(fail);
    }
    if kind != abi::IOCTL_TYPE {
        return 0;
    }
    // SAFETY: the caller passes what KFD demands for this request.
    Driver::get().and_then(|driver| unsafe { driver.ioctl(number, arg) }).map_or_else(fail, |()| 0)
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn close(fd: c_int) -> c_int {
    if let Some(flag) = device_flag(fd).filter(|_| OWNER.load(Relaxed) == std::process::id()) {
        flag.store(false, Relaxed);
    }
    // SAFETY: the caller's own argument goes to the function that it meant.
    unsafe { next!(close: unsafe extern "C" fn(c_int) -> c_int)(fd) }
}
