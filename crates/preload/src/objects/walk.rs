//! Walks the loader's list of objects, between forks.

use std::ffi::{CStr, OsStr, c_int, c_void};
use std::os::unix::ffi::OsStrExt;

use super::fork_lock::ForkLock;
use super::image::Image;
use super::{AtomicU64, Object};

static FORK_LOCK: ForkLock = ForkLock(AtomicU64::new(0));

/// Pauses for a second in all. The system call is made directly, so that no thread is cancelled in it.
fn pause_up_to_a_second() -> impl FnMut() -> bool {
    let mut pauses = 0..5_000;
    move || {
        let pause = libc::timespec { tv_sec: 0, tv_nsec: 150_000 };
        // SAFETY: the first pointer is valid, and the second may be null.
        unsafe { libc::syscall(libc::SYS_nanosleep, &pause, std::ptr::null_mut::<libc::timespec>()) };
        pauses.next().is_some()
    }
}

/// Call it as a thread begins to fork, if others may be using this module.
pub fn before_fork() {
    FORK_LOCK.before_fork(pause_up_to_a_second());
}

/// Call it after that, in the parent and in the child.
pub fn after_fork(in_child: bool) {
    FORK_LOCK.after_fork(in_child);
}

/// Grows whenever an object is loaded. Reading it takes a lock that the loader holds only briefly.
pub fn loads() -> u64 {
    unsafe extern "C" fn first(info: *mut libc::dl_phdr_info, _size: usize, loads: *mut c_void) -> c_int {
        // SAFETY: the loader passes a valid description, and the pointer that `loads` gave it.
        unsafe { *loads.cast::<u64>() = (*info).dlpi_adds };
        1
    }

    let mut loads = 0u64;
    // SAFETY: `first` takes the pointer for the type that it has, and only during this call.
    FORK_LOCK.walk(pause_up_to_a_second(), || unsafe {
        libc::dl_iterate_phdr(Some(first), (&raw mut loads).cast())
    });
    loads
}

impl Object {
    /// What `read` makes of its image, if it is still loaded. It must not call the loader.
    pub(super) fn read_image<T>(&self, read: impl Fn(&Image) -> Option<T>) -> Option<T> {
        let mut result = None;
        select(|image| {
            if image.segments().eq(self.segments.iter().cloned()) {
                result = read(image);
            }
            false
        });
        result
    }
}

/// The objects that `wanted` accepts. It runs under the loader's lock, so it must not call the loader.
pub(super) fn select<F: FnMut(&Image) -> bool>(wanted: F) -> Vec<Object> {
    unsafe extern "C" fn visit<F: FnMut(&Image) -> bool>(
        info: *mut libc::dl_phdr_info,
        _size: usize,
        state: *mut c_void,
    ) -> c_int {
        // SAFETY: the loader passes a valid description, and the state that `select` gave it.
        let (info, (wanted, objects)) = unsafe { (&*info, &mut *state.cast::<(F, Vec<Object>)>()) };
        if info.dlpi_phdr.is_null() || info.dlpi_name.is_null() {
            return 0;
        }
        // SAFETY: the description's array and string are valid during this call.
        let (headers, name) = unsafe {
            (
                std::slice::from_raw_parts(info.dlpi_phdr, info.dlpi_phnum.into()),
                CStr::from_ptr(info.dlpi_name),
            )
        };
        let image = Image { base: info.dlpi_addr as usize, headers };
        if wanted(&image) {
            objects.push(Object {
                tls_bytes: image.ranges(libc::PT_TLS).map(|block| block.len()).sum(),
                tls_module: info.dlpi_tls_modid,
                path: OsStr::from_bytes(name.to_bytes()).into(),
                segments: image.segments().collect(),
            });
        }
        0
    }

    let mut state = (wanted, Vec::new());
    // SAFETY: `visit` takes the state for the type that it has, and only during this call.
    FORK_LOCK.walk(pause_up_to_a_second(), || unsafe {
        libc::dl_iterate_phdr(Some(visit::<F>), (&raw mut state).cast())
    });
    state.1
}
