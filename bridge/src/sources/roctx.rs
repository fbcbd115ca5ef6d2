//! ROCm has two ROCTx libraries with the same five functions. Interposing those covers the callers that are linked to
//! either. Callers through `dlsym` are seen by the callback of `libroctx64`, or by hooks in the other's table.

use std::ffi::{CStr, c_char, c_int, c_void};
use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};

use rocm_otel_preload::{Object, is_in_rocm_otel};

use super::source::Source;
use crate::domains::roctx::{self, HAS_TABLE_HOOKS, MARK, POP, PUSH, START, STOP, record};
use crate::os::guard::{contain, lock};

const REGISTER: &CStr = c"roctxRegisterTracerCallback";
const DOMAIN: u32 = 6;
const NAMES: [&CStr; 5] =
    [c"roctxMarkA", c"roctxRangePushA", c"roctxRangePop", c"roctxRangeStartA", c"roctxRangeStop"];

/// The functions that calls are passed on to: first those behind the interposed symbols, then those behind the hooks.
static NEXT: [[AtomicUsize; NAMES.len()]; 2] = [const { [const { AtomicUsize::new(0) }; NAMES.len()] }; 2];

/// The next definition in the order loaded, whatever its scope: an earlier one may be what has passed the call to the
/// bridge. Its library is pinned, to keep the address valid.
#[cold]
fn find(name: &CStr) -> Option<usize> {
    let definers = Object::perhaps_defining(name).into_iter();
    let address = definers.skip_while(|object| !object.holds(find as *const c_void)).find_map(|object| {
        object.open()?.definition(name).filter(|it| !is_in_rocm_otel(*it) && object.pin().is_some())
    });
    address.map(|address| address as usize)
}

/// Passes a call on, if there is a library to take it.
///
/// # Safety
/// `F` must be the type of `function`, and the call that `call` makes be valid.
unsafe fn forward<F: Copy, T>(is_hook: bool, function: u32, call: impl FnOnce(F) -> T) -> Option<T> {
    const { assert!(size_of::<F>() == size_of::<usize>()) };
    let (next, name) = NEXT.get(usize::from(is_hook))?.iter().zip(NAMES).nth(function as usize)?;
    let address = Some(next.load(Relaxed))
        .filter(|address| *address != 0)
        .or_else(|| contain(None, || find(name)).inspect(|address| next.store(*address, Relaxed)))?;
    // SAFETY: guaranteed by the caller.
    Some(roctx::forward(|| call(unsafe { std::mem::transmute_copy(&address) })))
}

/// A range's depth as ROCTx returns it, for a program that has found no ROCTx but the bridge.
fn level(depth: Option<u32>) -> c_int {
    depth.and_then(|depth| depth.try_into().ok()).unwrap_or(-1)
}

pub unsafe extern "C" fn mark<const IS_HOOK: bool>(message: *const c_char) {
    // SAFETY: this is the call that the application made, with ROCTx's types.
    unsafe {
        record(MARK, message, 0);
        forward(IS_HOOK, MARK, |next: unsafe extern "C" fn(*const c_char)| next(message));
    }
}

pub unsafe extern "C" fn push<const IS_HOOK: bool>(message: *const c_char) -> c_int {
    // SAFETY: this is the call that the application made, with ROCTx's types.
    unsafe {
        let depth = record(PUSH, message, 0);
        forward(IS_HOOK, PUSH, |next: unsafe extern "C" fn(*const c_char) -> c_int| next(message))
            .unwrap_or(level(depth))
    }
}

pub extern "C" fn pop<const IS_HOOK: bool>() -> c_int {
    // SAFETY: this is the call that the application made, with ROCTx's types.
    unsafe {
        let depth = record(POP, std::ptr::null(), 0);
        forward(IS_HOOK, POP, |next: unsafe extern "C" fn() -> c_int| next()).unwrap_or(level(depth))
    }
}

pub unsafe extern "C" fn start<const IS_HOOK: bool>(message: *const c_char) -> u64 {
    static OWN_IDS: AtomicU64 = AtomicU64::new(1);
    // SAFETY: this is the call that the application made, with ROCTx's types.
    unsafe {
        let id = forward(IS_HOOK, START, |next: unsafe extern "C" fn(*const c_char) -> u64| next(message));
        let id = id.unwrap_or_else(|| OWN_IDS.fetch_add(1, Relaxed));
        record(START, message, id);
        id
    }
}

pub extern "C" fn stop<const IS_HOOK: bool>(id: u64) {
    // SAFETY: this is the call that the application made, with ROCTx's types.
    unsafe {
        record(STOP, std::ptr::null(), id);
        forward(IS_HOOK, STOP, |next: unsafe extern "C" fn(u64)| next(id));
    }
}

/// Hooks the first `roctxCoreApiTable_t` that is registered, which is its size in bytes and then the functions.
///
/// # Safety
/// `table` must be the one that `librocprofiler-sdk-roctx` is registering, before it uses it.
pub unsafe fn take_table(table: *mut c_void) -> Option<()> {
    // SAFETY: guaranteed by the caller, and the size is checked before the functions are touched.
    let functions = unsafe {
        (table.cast::<usize>().read() >= size_of::<[usize; 1 + NAMES.len()]>()).then_some(())?;
        &mut *table.cast::<usize>().add(1).cast::<[usize; NAMES.len()]>()
    };
    (!functions.contains(&0) && !HAS_TABLE_HOOKS.swap(true, Relaxed)).then_some(())?;
    let hooks = [
        mark::<true> as *const (),
        push::<true> as _,
        pop::<true> as _,
        start::<true> as _,
        stop::<true> as _,
    ];
    for ((function, hook), next) in functions.iter_mut().zip(hooks).zip(NEXT.last()?) {
        next.store(std::mem::replace(function, hook as usize), Relaxed);
    }
    Some(())
}

/// `roctx_api_data_t`. Only the fields that an operation has are initialised.
#[repr(C)]
struct Data {
    message: *const c_char,
    id: u64,
}

unsafe extern "C" fn callback(domain: u32, operation: u32, data: *const Data) -> c_int {
    if domain == DOMAIN {
        // SAFETY: ROCTx passes the call's data, and each field is read only for the operations that have it.
        unsafe {
            let message =
                if matches!(operation, MARK | PUSH | START) { (*data).message } else { std::ptr::null() };
            record(operation, message, if matches!(operation, START | STOP) { (*data).id } else { 0 });
        }
    }
    0
}

pub struct Roctx;

impl Source for Roctx {
    /// Registers the callback with each loaded `libroctx64`, only once, so that a profiler which replaces it later
    /// keeps it.
    fn libraries_loaded(&self) {
        static KNOWN: Mutex<Vec<std::path::PathBuf>> = Mutex::new(Vec::new());
        for object in Object::perhaps_defining(REGISTER) {
            if lock(&KNOWN).iter().any(|path| path == object.path()) {
                continue;
            }
            if let Some(register) = object.pin().and_then(|library| library.definition(REGISTER)) {
                type Register = unsafe extern "C" fn(unsafe extern "C" fn(u32, u32, *const Data) -> c_int);
                // SAFETY: that is the function's type, and the library that holds the callback is never unloaded.
                unsafe { std::mem::transmute::<*mut c_void, Register>(register)(callback) };
            }
            lock(&KNOWN).push(object.path().to_owned());
        }
    }
}
