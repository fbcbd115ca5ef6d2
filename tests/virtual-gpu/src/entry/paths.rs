//! libc's calls that take a path. One that isn't the device's costs a comparison of its start.

use std::ffi::{CStr, CString, OsStr, c_char, c_int, c_uint, c_void};
use std::fs::File;
use std::os::fd::{AsRawFd, IntoRawFd};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use super::descriptors::open_device;
use super::{Outcome, fail};
use crate::sysfs::{self, Source};
use crate::{Errno, mapping};

type Text = *const c_char;
type Opaque = *mut c_void;

/// # Safety
/// `path` is a C string, or null, with which Rust's std probes for `statx`.
unsafe fn starts_with(path: Text, prefix: &CStr) -> bool {
    // SAFETY: both are C strings.
    !path.is_null() && unsafe { libc::strncmp(path, prefix.as_ptr(), prefix.count_bytes()) } == 0
}

/// # Safety
/// `path` is a C string that outlives the result.
unsafe fn as_path<'a>(path: Text) -> &'a Path {
    // SAFETY: the caller's promise.
    Path::new(OsStr::from_bytes(unsafe { CStr::from_ptr(path) }.to_bytes()))
}

/// `path`, if it is in the device's part of `/sys` or `/dev`.
///
/// # Safety
/// As for [`starts_with`] and [`as_path`].
unsafe fn served<'a>(path: Text) -> Option<&'a Path> {
    // SAFETY: the caller's promise; a path that starts so is not null.
    unsafe { (starts_with(path, c"/sys/") || starts_with(path, c"/dev/")).then(|| as_path(path)) }
        .filter(|path| sysfs::serves(path))
}

fn c_string(path: PathBuf) -> Result<CString, Errno> {
    CString::new(path.into_os_string().into_vec()).map_err(|_| libc::EINVAL)
}

/// Calls `real` with `path`, or with the place that `locate` finds for it if it is served.
///
/// # Safety
/// As for [`starts_with`].
unsafe fn redirect<T: Outcome>(
    path: Text,
    locate: fn(&Path) -> Result<PathBuf, Errno>,
    real: impl FnOnce(Text) -> T,
) -> T {
    // SAFETY: the caller's promise.
    match unsafe { served(path) } {
        None => real(path),
        Some(path) => locate(path).and_then(c_string).map_or_else(fail, |place| real(place.as_ptr())),
    }
}

/// Defines functions that differ from libc's only in where the path, set off by `;`, leads.
macro_rules! redirected {
    ($($name:ident($($dir:ident)?; $path:ident; $($arg:ident: $type:ty),*) -> $result:ty;)*) => {$(
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $name($($dir: c_int,)? $path: Text, $($arg: $type),*) -> $result {
            // SAFETY: the caller's own arguments go to the function that it meant.
            unsafe {
                let real = next!($name: unsafe extern "C" fn($($dir: c_int,)? Text, $($type),*) -> $result);
                redirect($path, sysfs::locate, |path| real($($dir,)? path, $($arg),*))
            }
        }
    )*};
}

redirected! {
access(; path; mode: c_int) -> c_int;
eaccess(; path; mode: c_int) -> c_int;
euidaccess(; path; mode: c_int) -> c_int;
faccessat(dir; path; mode: c_int, flags: c_int) -> c_int;
stat(; path; out: Opaque) -> c_int;
stat64(; path; out: Opaque) -> c_int;
lstat(; path; out: Opaque) -> c_int;
lstat64(; path; out: Opaque) -> c_int;
fstatat(dir; path; out: Opaque, flags: c_int) -> c_int;
fstatat64(dir; path; out: Opaque, flags: c_int) -> c_int;
statx(dir; path; flags: c_int, mask: c_uint, out: Opaque) -> c_int;
readlink(; path; out: Opaque, size: usize) -> isize;
readlinkat(dir; path; out: Opaque, size: usize) -> isize;
__readlink_chk(; path; out: Opaque, size: usize, room: usize) -> isize;
getxattr(; path; name: Text, out: Opaque, size: usize) -> isize;
lgetxattr(; path; name: Text, out: Opaque, size: usize) -> isize;
}

#[unsafe(no_mangle)]
unsafe extern "C" fn opendir(path: Text) -> Opaque {
    // SAFETY: the caller's own argument goes to the function that it meant.
    unsafe {
        let real = next!(opendir: unsafe extern "C" fn(Text) -> Opaque);
        redirect(path, sysfs::listing, |path| real(path))
    }
}

/// Defines the forms of `stat` that programs built for glibc before 2.33 call, as conda's are.
macro_rules! versioned_stat {
    ($($name:ident => $modern:ident;)*) => {$(
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $name(_version: c_int, path: Text, out: Opaque) -> c_int {
            // SAFETY: 64-bit Linux has only one layout of the result.
            unsafe { $modern(path, out) }
        }
    )*};
}

versioned_stat! {
    __xstat => stat;
    __xstat64 => stat64;
    __lxstat => lstat;
    __lxstat64 => lstat64;
}

/// Opens a served file: `real` opens one that is on disk, and `adopt` takes one made just now.
fn open_served<T: Outcome>(
    path: &Path,
    writes: bool,
    real: impl FnOnce(Text) -> T,
    adopt: impl FnOnce(File) -> T,
) -> T {
    let open = || match sysfs::source(path)? {
        _ if writes => Err(libc::EACCES),
        Source::File(place) => Ok(real(c_string(place)?.as_ptr())),
        Source::Rendered(content) => mapping::anonymous_file(c"vgpu-sysfs")
            .and_then(|file| file.write_all_at(&content, 0).map(|()| adopt(file)))
            .map_err(|error| error.raw_os_error().unwrap_or(libc::EIO)),
    };
    open().unwrap_or_else(fail)
}

/// # Safety
/// As for [`starts_with`].
unsafe fn open_path(path: Text, flags: c_int, real: impl FnOnce(Text) -> c_int) -> c_int {
    // SAFETY: the caller's promise.
    let Some(served) = (unsafe { served(path) }) else { return real(path) };
    if served.starts_with("/dev") && served != Path::new("/dev/dri") {
        return match sysfs::canonical(served) {
            Ok(_) => open_device(),
            Err(errno) => fail(errno),
        };
    }
    open_served(served, flags & libc::O_ACCMODE != libc::O_RDONLY, real, File::into_raw_fd)
}

/// # Safety
/// The contract of `fopen`.
unsafe fn open_stream(path: Text, mode: Text, real: unsafe extern "C" fn(Text, Text) -> Opaque) -> Opaque {
    // SAFETY: the caller's promise, and a stream that opens takes over the descriptor.
    unsafe {
        let Some(served) = served(path) else { return real(path, mode) };
        let writes = CStr::from_ptr(mode).to_bytes().iter().any(|letter| b"wa+".contains(letter));
        let adopt = |file: File| {
            let stream = libc::fdopen(file.as_raw_fd(), mode);
            if !stream.is_null() {
                std::mem::forget(file);
            }
            stream.cast()
        };
        open_served(served, writes, |place| real(place, mode), adopt)
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn fopen(path: Text, mode: Text) -> Opaque {
    // SAFETY: the caller keeps the contract of `fopen`.
    unsafe { open_stream(path, mode, next!(fopen: unsafe extern "C" fn(Text, Text) -> Opaque)) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn fopen64(path: Text, mode: Text) -> Opaque {
    // SAFETY: the caller keeps the contract of `fopen`.
    unsafe { open_stream(path, mode, next!(fopen64: unsafe extern "C" fn(Text, Text) -> Opaque)) }
}

/// Defines the forms of `open`. Those that end in `_2` are what `_FORTIFY_SOURCE` calls.
macro_rules! opening {
    ($($name:ident($($dir:ident)?; $($mode:ident)?);)*) => {$(
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $name($($dir: c_int,)? path: Text, flags: c_int, $($mode: c_uint)?) -> c_int {
            // SAFETY: the caller's own arguments go to the function that it meant.
            unsafe {
                let real = next!($name: unsafe extern "C" fn($($dir: c_int,)? Text, c_int, ...) -> c_int);
                open_path(path, flags, |path| real($($dir,)? path, flags, $($mode)?))
            }
        }
    )*};
}

opening! {
    open(; mode);
    open64(; mode);
    openat(dir; mode);
    openat64(dir; mode);
    __open_2(;);
    __open64_2(;);
    __openat_2(dir;);
    __openat64_2(dir;);
}

#[unsafe(no_mangle)]
unsafe extern "C" fn realpath(path: Text, out: *mut c_char) -> *mut c_char {
    // SAFETY: the caller's own arguments go to the function that it meant, and `out` is null or
    // has room for `PATH_MAX` bytes.
    unsafe {
        match served(path).map(|path| sysfs::canonical(path).and_then(c_string)) {
            // Some versions of `dlsym` find the oldest `realpath`, which refuses to allocate.
            None if out.is_null() => {
                next!(canonicalize_file_name: unsafe extern "C" fn(Text) -> *mut c_char)(path)
            }
            None => next!(realpath: unsafe extern "C" fn(Text, *mut c_char) -> *mut c_char)(path, out),
            Some(Err(errno)) => fail(errno),
            Some(Ok(found)) if out.is_null() => libc::strdup(found.as_ptr()),
            Some(Ok(found)) if found.count_bytes() >= libc::PATH_MAX as usize => fail(libc::ENAMETOOLONG),
            Some(Ok(found)) => libc::strcpy(out, found.as_ptr()),
        }
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn __realpath_chk(path: Text, out: *mut c_char, _room: usize) -> *mut c_char {
    // SAFETY: the caller keeps the contract of `realpath`.
    unsafe { realpath(path, out) }
}
