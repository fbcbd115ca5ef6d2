//! State that a thread makes on first use, and can reach at any moment of its life.
//!
//! HIP is called from other libraries' thread-local destructors too. So the state lives in a thread-local
//! without a destructor, and is freed by a POSIX key's, which runs after those.

use std::cell::{Cell, RefCell, RefMut};
use std::ffi::c_void;
use std::marker::PhantomData;
use std::ptr;
use std::sync::OnceLock;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use super::guard::{contain, keep_errno};
use super::memory;
use super::memory::Pressure;
use crate::os::fork::is_forked;

static FAILURES: AtomicU64 = AtomicU64::new(0);

/// How often threads could not create their state for lack of memory since the previous call. Each lost a record.
pub fn take_failures() -> u64 {
    FAILURES.swap(0, Relaxed)
}

/// The POSIX key whose destructor frees every thread's `T`. Each [`Slot`] variable needs its own.
pub struct Key<T>(OnceLock<Option<libc::pthread_key_t>>, PhantomData<fn(T)>);

impl<T> Key<T> {
    pub const fn new() -> Self {
        Self(OnceLock::new(), PhantomData)
    }
}

/// It must be part of a `const` thread-local, so that it never moves.
pub struct Slot<T>(Cell<*const RefCell<T>>);

impl<T> Slot<T> {
    pub const fn new() -> Self {
        Self(Cell::new(ptr::null()))
    }

    /// Returns `None` if the state is borrowed, as when a signal handler calls HIP, or if there is no memory for it.
    #[inline(always)]
    pub fn get(&self, key: &Key<T>, create: impl FnOnce() -> T) -> Option<RefMut<'_, T>> {
        if self.0.get().is_null() {
            keep_errno(|| self.fill(key, create));
        }
        self.existing()
    }

    #[inline(always)]
    pub fn existing(&self) -> Option<RefMut<'_, T>> {
        // SAFETY: the pointer is this thread's own box, which is freed only as the thread ends.
        unsafe { self.0.get().as_ref() }?.try_borrow_mut().ok()
    }

    #[cold]
    #[inline(never)]
    fn fill(&self, key: &Key<T>, create: impl FnOnce() -> T) {
        if memory::pressure(0) == Pressure::Critical {
            FAILURES.fetch_add(1, Relaxed);
            return;
        }
        self.0.set(Box::into_raw(Box::new(RefCell::new(create()))));
        let key = key.0.get_or_init(|| {
            let mut key = 0;
            // SAFETY: the pointer is valid, and the library that holds `destroy` is never unloaded.
            (unsafe { libc::pthread_key_create(&mut key, Some(Self::destroy)) } == 0).then_some(key)
        });
        if let Some(key) = key {
            // SAFETY: the key exists, and a thread-local outlasts its thread's key destructors.
            unsafe { libc::pthread_setspecific(*key, ptr::from_ref(self).cast()) };
        }
    }

    unsafe extern "C" fn destroy(slot: *mut c_void) {
        // SAFETY: it is the slot that `fill` stored.
        let state = unsafe { &*slot.cast::<Self>() }.0.replace(ptr::null());
        // In a forked child, other threads may have left what the destructor uses inconsistent or locked.
        if !state.is_null() && !is_forked() {
            // SAFETY: it is the box that `fill` made, and nothing refers to it any more.
            contain((), || drop(unsafe { Box::from_raw(state.cast_mut()) }));
        }
    }
}
