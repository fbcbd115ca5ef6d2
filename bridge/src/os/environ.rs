//! Changes the environment while other threads may be reading it.

use std::ffi::{CStr, CString, OsStr, c_char};
use std::os::unix::ffi::OsStrExt;
use std::sync::Mutex;
use std::sync::atomic::{AtomicPtr, Ordering};

use super::guard::lock;

unsafe extern "C" {
    static mut environ: *mut *mut c_char;
}

/// The address of each list and entry allocated here. Otherwise LeakSanitizer would report the replaced ones.
static MADE: Mutex<Vec<usize>> = Mutex::new(Vec::new());

/// Sets each variable, or removes it if it has no value. `setenv` would free the list that a `getenv` may be
/// reading, so this publishes a new list and leaks the old one. It should therefore be called only a few times.
pub fn set(changes: &[(&str, Option<&OsStr>)]) {
    // SAFETY: it is libc's variable, and is aligned.
    let list = unsafe { AtomicPtr::from_ptr(&raw mut environ) };
    let old = list.load(Ordering::Acquire);
    let is_changed = |entry: &[u8]| {
        changes
            .iter()
            .any(|(name, _)| entry.strip_prefix(name.as_bytes()).is_some_and(|rest| rest.starts_with(b"=")))
    };
    // SAFETY: the list is null, or has C strings up to a null entry.
    let kept = unsafe {
        let entries =
            (0..).map_while(|index| Some(*old.as_ref().map(|_| old.add(index))?).filter(|it| !it.is_null()));
        entries.filter(|entry| !is_changed(CStr::from_ptr(*entry).to_bytes())).collect::<Vec<_>>()
    };
    let added = changes.iter().filter_map(|(name, value)| {
        Some(CString::new([name.as_bytes(), b"=", (*value)?.as_bytes()].concat()).ok()?.into_raw())
    });
    let added: Vec<_> = added.collect();
    let new = [&kept[..], &added, &[std::ptr::null_mut()]].concat().leak();
    lock(&MADE).extend(added.iter().map(|entry| entry.addr()).chain([new.as_ptr().addr()]));
    // A thread that has changed the list meanwhile keeps its change.
    let _ = list.compare_exchange(old, new.as_mut_ptr(), Ordering::Release, Ordering::Relaxed);
}
