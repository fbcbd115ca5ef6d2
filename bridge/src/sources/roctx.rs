//! The ROCTx source. ROCm has two libraries with the same five functions, and interposing those covers
//! the callers that are linked to either. `libroctx64`'s own callback covers those that use `dlsym`.

use std::cell::Cell;
use std::ffi::{CStr, c_char, c_int, c_void};
use std::sync::Mutex;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU64, AtomicUsize};

use rocm_otel_preload::{Object, is_in_a_copy};

use crate::os::bytes;
use crate::os::guard::contain;
use crate::recorder::ranges;

const REGISTER: &CStr = c"roctxRegisterTracerCallback";
const DOMAIN: u32 = 6;
pub const MARK: u32 = 0;
pub const PUSH: u32 = 1;
pub const POP: u32 = 2;
pub const START: u32 = 3;
pub const STOP: u32 = 4;

thread_local! {
    /// Set while an interposed call is passed on, so that the callback does not report it again.
    static FORWARDING: Cell<bool> = const { Cell::new(false) };
}

/// The function that an interposed one stands in front of.
struct Real {
    name: &'static CStr,
    address: AtomicUsize,
}

impl Real {
    const fn new(name: &'static CStr) -> Self {
        Self { name, address: AtomicUsize::new(0) }
    }

    /// The next in the order loaded, whatever its scope: an earlier one may be what has passed the call to the
    /// bridge. Its library is pinned, to keep the address valid.
    #[cold]
    fn find(&self) -> Option<usize> {
        let definers = Object::perhaps_defining(self.name).into_iter();
        let address =
            definers.skip_while(|object| !object.holds(listen as *const c_void)).find_map(|object| {
                object.open()?.definition(self.name).filter(|it| !is_in_a_copy(*it) && object.pin().is_some())
            })? as usize;
        self.address.store(address, Relaxed);
        Some(address)
    }

    /// Passes the call on, if there is a library to take it.
    ///
    /// # Safety
    /// `F` must be the function's type, and the call that `call` makes be valid.
    unsafe fn forward<F: Copy, T>(&self, call: impl FnOnce(F) -> T) -> Option<T> {
        const { assert!(size_of::<F>() == size_of::<usize>()) };
        let address = Some(self.address.load(Relaxed))
            .filter(|address| *address != 0)
            .or_else(|| contain(None, || self.find()))?;
        let before = FORWARDING.replace(true);
        // SAFETY: the caller's promise.
        let result = call(unsafe { std::mem::transmute_copy(&address) });
        FORWARDING.set(before);
        Some(result)
    }
}

/// # Safety
/// `message` must be null or a C string.
unsafe fn report(operation: u32, message: *const c_char, id: u64) -> Option<u32> {
    contain(None, || {
        // SAFETY: the caller's promise.
        let text = || unsafe { bytes(message) }.unwrap_or_default();
        match operation {
            MARK => ranges::mark(text()),
            PUSH => return Some(ranges::push(text())),
            POP => return ranges::pop(),
            START => ranges::start(id, text()),
            STOP => ranges::stop(id),
            _ => {}
        }
        None
    })
}

/// A range's depth as ROCTx returns it, for a program that has found no ROCTx but the bridge.
fn level(depth: Option<u32>) -> c_int {
    depth.and_then(|depth| depth.try_into().ok()).unwrap_or(-1)
}

#[unsafe(no_mangle)]
unsafe extern "C" fn roctxMarkA(message: *const c_char) {
    static REAL: Real = Real::new(c"roctxMarkA");
    // SAFETY: this is the call that the application made, with ROCTx's types.
    unsafe {
        report(MARK, message, 0);
        REAL.forward(|real: unsafe extern "C" fn(*const c_char)| real(message));
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn roctxRangePushA(message: *const c_char) -> c_int {
    static REAL: Real = Real::new(c"roctxRangePushA");
    // SAFETY: this is the call that the application made, with ROCTx's types.
    unsafe {
        let depth = report(PUSH, message, 0);
        REAL.forward(|real: unsafe extern "C" fn(*const c_char) -> c_int| real(message))
            .unwrap_or(level(depth))
    }
}

#[unsafe(no_mangle)]
extern "C" fn roctxRangePop() -> c_int {
    static REAL: Real = Real::new(c"roctxRangePop");
    // SAFETY: this is the call that the application made, with ROCTx's types.
    unsafe {
        let depth = report(POP, std::ptr::null(), 0);
        REAL.forward(|real: unsafe extern "C" fn() -> c_int| real()).unwrap_or(level(depth))
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn roctxRangeStartA(message: *const c_char) -> u64 {
    static REAL: Real = Real::new(c"roctxRangeStartA");
    static OWN_IDS: AtomicU64 = AtomicU64::new(1);
    // SAFETY: this is the call that the application made, with ROCTx's types.
    unsafe {
        let id = REAL.forward(|real: unsafe extern "C" fn(*const c_char) -> u64| real(message));
        let id = id.unwrap_or_else(|| OWN_IDS.fetch_add(1, Relaxed));
        report(START, message, id);
        id
    }
}

#[unsafe(no_mangle)]
extern "C" fn roctxRangeStop(id: u64) {
    static REAL: Real = Real::new(c"roctxRangeStop");
    // SAFETY: this is the call that the application made, with ROCTx's types.
    unsafe {
        report(STOP, std::ptr::null(), id);
        REAL.forward(|real: unsafe extern "C" fn(u64)| real(id));
    }
}

/// `roctx_api_data_t`. Only the fields that an operation has are initialised.
#[repr(C)]
struct Data {
    message: *const c_char,
    id: u64,
}

/// Reports a call that a library tells of, unless it is an interposed one that is being passed on.
///
/// # Safety
/// `message` must be null or a C string.
pub unsafe fn overheard(operation: u32, message: *const c_char, id: u64) {
    if !FORWARDING.get() {
        // SAFETY: the caller's promise.
        unsafe { report(operation, message, id) };
    }
}

unsafe extern "C" fn callback(domain: u32, operation: u32, data: *const Data) -> c_int {
    if domain == DOMAIN {
        // SAFETY: ROCTx passes the call's data, and each field is read only for the operations that have it.
        unsafe {
            let message =
                if matches!(operation, MARK | PUSH | START) { (*data).message } else { std::ptr::null() };
            overheard(operation, message, if matches!(operation, START | STOP) { (*data).id } else { 0 });
        }
    }
    0
}

/// Takes the callback of each `libroctx64` that is loaded, once: a profiler that takes it later keeps it.
pub fn listen() {
    static KNOWN: Mutex<Vec<std::path::PathBuf>> = Mutex::new(Vec::new());
    for object in Object::perhaps_defining(REGISTER) {
        if crate::os::guard::lock(&KNOWN).iter().any(|path| path == object.path()) {
            continue;
        }
        if let Some(register) = object.pin().and_then(|library| library.definition(REGISTER)) {
            type Register = unsafe extern "C" fn(unsafe extern "C" fn(u32, u32, *const Data) -> c_int);
            // SAFETY: that is the function's type, and the library that holds the callback is never unloaded.
            unsafe { std::mem::transmute::<*mut c_void, Register>(register)(callback) };
        }
        crate::os::guard::lock(&KNOWN).push(object.path().to_owned());
    }
}
