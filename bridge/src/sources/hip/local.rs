//! What the HIP source keeps for each thread.

use std::cell::{Cell, RefCell};
use std::ffi::c_void;
use std::ptr;
use std::sync::OnceLock;

use super::Hip;
use super::calls::Calls;
use super::operations::{Names, Questions};
use crate::bus::Outlet;

pub struct Local {
    pub outlet: Outlet,
    pub calls: Calls,
    pub names: Names,
}

/// It has no destructor, so it can be reached at any moment of a thread's life. HIP is called from other
/// libraries' thread-local destructors too, so `local` is freed after those, by a POSIX key's.
pub struct Thread {
    local: Cell<*const RefCell<Local>>,
    /// Set while the bridge itself calls HIP.
    muted: Cell<bool>,
    /// Set when such a call reaches the callback.
    echoed: Cell<bool>,
    pub questions: Cell<Questions>,
}

thread_local! {
    static THREAD: Thread = const {
        Thread { local: Cell::new(ptr::null()), muted: Cell::new(false), echoed: Cell::new(false), questions: Cell::new(Questions::OUTSIDE) }
    };
}

#[inline]
pub fn with_thread<T>(body: impl FnOnce(&Thread) -> T) -> T {
    THREAD.with(body)
}

/// Runs `body`, whose HIP calls are the bridge's own and are not traced.
pub fn muted<T>(body: impl FnOnce() -> T) -> T {
    with_thread(|thread| thread.muted(body))
}

impl Thread {
    #[inline]
    pub fn muted<T>(&self, body: impl FnOnce() -> T) -> T {
        let before = self.muted.replace(true);
        let result = body();
        self.muted.set(before);
        result
    }

    /// Whether the call that is being offered is one of the bridge's own.
    #[inline]
    pub fn is_echo(&self) -> bool {
        let muted = self.muted.get();
        if muted {
            self.echoed.set(true);
        }
        muted
    }

    /// Whether a HIP call that `body` makes reaches the bridge's callback.
    pub fn hears(&self, body: impl FnOnce()) -> bool {
        self.echoed.set(false);
        self.muted(body);
        self.echoed.get()
    }

    /// Gives nothing if the state is in use, as when a signal handler calls HIP.
    #[inline]
    pub fn with_local<T>(&self, hip: &Hip, body: impl FnOnce(&mut Local) -> T) -> Option<T> {
        if self.local.get().is_null() {
            self.create(hip);
        }
        // SAFETY: the pointer is this thread's own box, which is freed only once no call is in progress.
        let local = unsafe { self.local.get().as_ref() }?;
        Some(body(&mut *local.try_borrow_mut().ok()?))
    }

    #[cold]
    fn create(&self, hip: &Hip) {
        static KEY: OnceLock<Option<libc::pthread_key_t>> = OnceLock::new();
        let local =
            Local { outlet: Outlet::new(&hip.bridge.bus), calls: Calls::new(), names: Names::default() };
        let local = Box::into_raw(Box::new(RefCell::new(local)));
        self.local.set(local);
        let key = KEY.get_or_init(|| {
            let mut key = 0;
            // SAFETY: the pointer is valid, and the library that holds `destroy` is never unloaded.
            (unsafe { libc::pthread_key_create(&mut key, Some(destroy)) } == 0).then_some(key)
        });
        if let Some(key) = key {
            // SAFETY: the key exists.
            unsafe { libc::pthread_setspecific(*key, local.cast()) };
        }
    }
}

unsafe extern "C" fn destroy(local: *mut c_void) {
    with_thread(|thread| thread.local.set(ptr::null()));
    // In a forked child, other threads may have been in the middle of what dropping touches.
    if Hip::get().is_some() {
        // SAFETY: it is the box that `create` stored, and nothing refers to it any more.
        crate::guard::contain((), || drop(unsafe { Box::from_raw(local.cast::<RefCell<Local>>()) }));
    }
}
