//! Files in memory, and shared mappings of files.

use std::ffi::{CStr, c_void};
use std::fs::File;
use std::io;
use std::os::fd::{AsRawFd, FromRawFd};

pub fn anonymous_file(name: &CStr) -> io::Result<File> {
    // SAFETY: `name` is a C string.
    match unsafe { libc::memfd_create(name.as_ptr(), libc::MFD_CLOEXEC) } {
        -1 => Err(io::Error::last_os_error()),
        // SAFETY: the descriptor is new, so nothing else owns it.
        fd => Ok(unsafe { File::from_raw_fd(fd) }),
    }
}

/// Maps the start of `file` for the life of the process, and keeps it out of core dumps.
pub fn map_permanently(file: &File, bytes: usize) -> io::Result<*mut c_void> {
    let (access, flags) = (libc::PROT_READ | libc::PROT_WRITE, libc::MAP_SHARED | libc::MAP_NORESERVE);
    // SAFETY: the kernel chooses the address, so no mapping is replaced.
    let base = unsafe { libc::mmap(std::ptr::null_mut(), bytes, access, flags, file.as_raw_fd(), 0) };
    if base == libc::MAP_FAILED {
        return Err(io::Error::last_os_error());
    }
    // SAFETY: the advice changes no contents, and covers the new mapping only.
    unsafe { libc::madvise(base, bytes, libc::MADV_DONTDUMP) };
    Ok(base)
}
