//! libc's calls that take a path. One that isn't the device's costs a comparison of its start.

use std::ffi::{CStr, CString, OsStr, c_char, c_int, c_uint, c_void};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};

use super::descriptors::open_device;
use super::{Outcome, fail};
use crate::{Errno, sysfs};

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

/// `path`, if it is in the device's part of `/sys`.
///
/// # Safety
/// As for [`starts_with`] and [`as_path`].
unsafe fn served<'a>(path: Text) -> Option<&'a Path> {
    // SAFETY: the caller's promise; a path that starts so is not null.
    unsafe { starts_with(path, c"/sys/").then(|| as_path(path)).filter(|path| sysfs::serves(path)) }
}

/// # Safety
/// As for [`starts_with`].
unsafe fn is_device(path: Text) -> bool {
    // SAFETY: the caller's promise; a path that starts so is not null.
    unsafe {
        starts_with(path, c"/dev/")
            && (as_path(path).as_os_str() == "/dev/kfd" || starts_with(path, c"/dev/dri/renderD"))
    }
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
    opendir(; path;) -> Opaque;
    fopen(; path; mode: Text) -> Opaque;
    fopen64(; path; mode: Text) -> Opaque;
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

/// # Safety
/// As for [`starts_with`].
unsafe fn open_path(path: Text, real: impl FnOnce(Text) -> c_int) -> c_int {
    // SAFETY: the caller's promise.
    unsafe { if is_device(path) { open_device() } else { redirect(path, sysfs::locate, real) } }
}

/// Defines the forms of `open`. Those that end in `_2` are what `_FORTIFY_SOURCE` calls.
macro_rules! opening {
    ($($name:ident($($dir:ident)?; $($mode:ident)?);)*) => {$(
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $name($($dir: c_int,)? path: Text, flags: c_int, $($mode: c_uint)?) -> c_int {
            // SAFETY: the caller's own arguments go to the function that it meant.
            unsafe {
                let real = next!($name: unsafe extern "C" fn($($dir: c_int,)? Text, c_int, ...) -> c_int);
                open_path(path, |path| real($($dir,)? path, flags, $($mode)?))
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
    // SAFETY: the caller's own arguments go to the function that it meant. The result is a C
    // string that the caller may write, and its disguise is no longer than it is.
    unsafe {
        // Some versions of `dlsym` find the oldest `realpath`, which refuses to allocate.
        let allocating = next!(canonicalize_file_name: unsafe extern "C" fn(Text) -> *mut c_char);
        let filling = next!(realpath: unsafe extern "C" fn(Text, *mut c_char) -> *mut c_char);
        let real = |path| if out.is_null() { allocating(path) } else { filling(path, out) };
        let is_served = served(path).is_some();
        let result = redirect(path, sysfs::locate, real);
        if is_served
            && !result.is_null()
            && let Ok(disguise) = c_string(sysfs::disguise(as_path(result)))
        {
            libc::strcpy(result, disguise.as_ptr());
        }
        result
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn __realpath_chk(path: Text, out: *mut c_char, _room: usize) -> *mut c_char {
    // SAFETY: the caller keeps the contract of `realpath`.
    unsafe { realpath(path, out) }
}
