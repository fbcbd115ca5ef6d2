//! libtorch's `RecordFunction` callbacks. They see backward operators too, and `torch.compile` does not notice them.
//! None of this is a stable ABI.

use std::ffi::{CStr, c_char, c_void};
use std::ptr::null_mut;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU32};
use std::sync::{Mutex, OnceLock, PoisonError};

use rocm_otel_preload::Object;

const ADD: &CStr = c"_ZN2at17addGlobalCallbackENS_22RecordFunctionCallbackE";
/// The bits of `RecordScope::FUNCTION` and `RecordScope::BACKWARD_FUNCTION`.
const SCOPES: u64 = 0b11;

/// `at::RecordFunctionCallback`, which is passed by value.
#[repr(C)]
struct Callback {
    /// It returns a `std::unique_ptr`, for which the caller passes a place.
    start: unsafe extern "C" fn(*mut *mut c_void, usize) -> *mut *mut c_void,
    end: extern "C" fn(usize, *mut c_void),
    probability: f64,
    scopes: u64,
    /// Flags that ask for more, such as inputs. A later release may read further, and finds zeros.
    flags: [u64; 8],
}

struct Library {
    name: unsafe extern "C" fn(usize) -> *const c_char,
    enable: unsafe extern "C" fn(u64),
    disable: unsafe extern "C" fn(u64),
}

static LIBRARY: OnceLock<Library> = OnceLock::new();
/// The callback's handle, until the process begins to destroy libtorch's table of callbacks.
static HANDLE: Mutex<Option<u64>> = Mutex::new(None);
/// The process that has added the callback. In a child, a thread that was not copied may hold the lock.
static OWNER: AtomicU32 = AtomicU32::new(0);
static IS_ENABLED: AtomicBool = AtomicBool::new(false);

/// Adds the callback, if libtorch is loaded and does not have it yet.
pub fn find() -> Option<()> {
    (!is_found()).then_some(())?;
    let object = Object::defining(ADD).into_iter().next()?;
    let torch = object.pin()?;
    // SAFETY: these are their types, and both libraries stay loaded. libtorch locks its table of callbacks.
    unsafe {
        let add: unsafe extern "C" fn(Callback) -> u64 = torch.function(ADD)?;
        let library = Library {
            name: torch.function(c"_ZNK2at14RecordFunction4nameEv")?,
            enable: torch.function(c"_ZN2at16reenableCallbackEm")?,
            disable: torch.function(c"_ZN2at15disableCallbackEm")?,
        };
        LIBRARY.set(library).ok()?;
        let handle = add(Callback { start, end, probability: 1.0, scopes: SCOPES, flags: [0; 8] });
        IS_ENABLED.store(true, Relaxed);
        *HANDLE.lock().unwrap_or_else(PoisonError::into_inner) = Some(handle);
        OWNER.store(std::process::id(), Relaxed);
        // The table exists by now, so this runs before its destructor.
        libc::atexit(forget_handle);
    }
    Some(())
}

extern "C" fn forget_handle() {
    if OWNER.load(Relaxed) == std::process::id() {
        *HANDLE.lock().unwrap_or_else(PoisonError::into_inner) = None;
    }
}

#[inline]
pub fn is_found() -> bool {
    LIBRARY.get().is_some()
}

#[inline]
pub fn is_enabled() -> bool {
    IS_ENABLED.load(Relaxed)
}

/// An operator that has started gets its end whatever this does.
pub fn set_enabled(is_wanted: bool) -> Option<()> {
    let library = LIBRARY.get().filter(|_| is_enabled() != is_wanted)?;
    let handle = HANDLE.lock().unwrap_or_else(PoisonError::into_inner);
    let change = if is_wanted { library.enable } else { library.disable };
    IS_ENABLED.store(false, Relaxed);
    // SAFETY: the handle is libtorch's, whose table lasts while it is held.
    unsafe { change((*handle)?) };
    IS_ENABLED.store(is_wanted, Relaxed);
    Some(())
}

unsafe extern "C" fn start(context: *mut *mut c_void, record: usize) -> *mut *mut c_void {
    // SAFETY: libtorch passes a place for the result, and a record that has its name.
    unsafe {
        LIBRARY.get().inspect(|library| super::start(record, (library.name)(record)));
        context.write(null_mut());
    }
    context
}

extern "C" fn end(record: usize, _context: *mut c_void) {
    super::end(record);
}
