//! Finds the process's CPython, and keeps it from being finalised while a thread reads its frames.
//!
//! Finalisation frees the frames of daemon threads, which may be in a call without the GIL. Before that it runs pending
//! calls and then `atexit` functions. So a pending call registers a function that stops the readers.

use std::ffi::{CStr, c_char, c_int, c_void};
use std::ptr::{null, null_mut};
use std::sync::OnceLock;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64};
use std::time::{Duration, Instant};

use rocm_otel_preload::{Object, Open};

use super::layout::{FREE_THREADED_HEADER, FrameKind, HEADER, Layout, TYPE_BASIC_SIZE};
use super::read;

/// Reading takes microseconds. This only ends the wait in a forked child, whose readers have not been copied.
const READERS_TIMEOUT: Duration = Duration::from_millis(500);
const METH_NOARGS: c_int = 4;

type PyObject = *mut c_void;

/// It holds `None` if the process has an interpreter that is not known.
static INTERPRETER: OnceLock<Option<Interpreter>> = OnceLock::new();
static READERS: AtomicU32 = AtomicU32::new(0);
/// The `pthread_t` of the thread that is finalising the interpreter, or 0.
static FINALISER: AtomicU64 = AtomicU64::new(0);
static HAS_PENDING_CALL: AtomicBool = AtomicBool::new(false);

pub struct Interpreter {
    pub layout: Layout,
    pub code_type: usize,
    is_initialised: unsafe extern "C" fn() -> c_int,
    thread_state: unsafe extern "C" fn() -> usize,
    add_pending_call: unsafe extern "C" fn(extern "C" fn(*mut c_void) -> c_int, *mut c_void) -> c_int,
    import: unsafe extern "C" fn(*const c_char) -> PyObject,
    new_function: unsafe extern "C" fn(*const MethodDefinition, PyObject, PyObject) -> PyObject,
    call_method: unsafe extern "C" fn(PyObject, *const c_char, *const c_char, ...) -> PyObject,
    new_bool: unsafe extern "C" fn(std::ffi::c_long) -> PyObject,
    release: unsafe extern "C" fn(PyObject),
    clear_error: unsafe extern "C" fn(),
}

#[repr(C)]
struct MethodDefinition {
    name: *const c_char,
    function: extern "C" fn(PyObject, PyObject) -> PyObject,
    flags: c_int,
    doc: *const c_char,
}

/// Looks for an interpreter, unless one has been found.
pub fn find() {
    if INTERPRETER.get().is_some() {
        return;
    }
    // An executable that is linked to libpython may have copies of its variables, but not of its functions.
    let Some(object) = Object::defining(c"PyGILState_GetThisThreadState").into_iter().next() else { return };
    let Some(library) = object.pin() else { return };
    let version = version(&library).unwrap_or_default();
    let interpreter = Interpreter::of(&library, &version);
    let is_known = interpreter.is_some();
    if INTERPRETER.set(interpreter).is_ok() && !is_known {
        tracing::warn!(
            "can't read the frames of this build of Python {version}, so stacks have only native frames"
        );
    }
}

/// Whether the process has an interpreter whose frames can't be read.
#[inline]
pub fn is_unknown() -> bool {
    INTERPRETER.get().is_some_and(Option::is_none)
}

fn version(library: &Open) -> Option<String> {
    // SAFETY: that is its type. It needs no running interpreter, and returns a static string.
    let text =
        unsafe { CStr::from_ptr(library.function::<unsafe extern "C" fn() -> _>(c"Py_GetVersion")?()) };
    Some(text.to_str().ok()?.split(' ').next()?.to_owned())
}

impl Interpreter {
    fn of(library: &Open, version: &str) -> Option<Self> {
        let (minor, patch) = version.strip_prefix("3.")?.split_once('.')?;
        // The layout changes between a release's alphas and betas.
        (!patch.contains(['a', 'b'])).then_some(())?;
        let variable =
            |name: &CStr| Some(rocm_otel_preload::global_definition(name).or(library.lookup(name))?.addr());
        let (code_type, type_type) = (variable(c"PyCode_Type")?, variable(c"PyType_Type")?);
        // SAFETY: a type object is far larger than these offsets.
        let word = |offset: usize| unsafe { read::<usize>(code_type + offset) };
        let header = [HEADER, FREE_THREADED_HEADER].into_iter().find(|it| word(it - 8) == type_type)?;
        let layout = Layout::of(minor.parse().ok()?, header)?;
        let code_size = word(header + TYPE_BASIC_SIZE);
        (layout.frame_kind == FrameKind::Object || code_size == header + layout.bytecode).then_some(())?;
        // SAFETY: these are their types, and the library is pinned.
        unsafe {
            Some(Self {
                layout,
                code_type,
                is_initialised: library.function(c"Py_IsInitialized")?,
                thread_state: library.function(c"PyGILState_GetThisThreadState")?,
                add_pending_call: library.function(c"Py_AddPendingCall")?,
                import: library.function(c"PyImport_ImportModule")?,
                new_function: library.function(c"PyCFunction_NewEx")?,
                call_method: library.function(c"PyObject_CallMethod")?,
                new_bool: library.function(c"PyBool_FromLong")?,
                release: library.function(c"Py_DecRef")?,
                clear_error: library.function(c"PyErr_Clear")?,
            })
        }
    }
}

/// While it lives, the calling thread's state and frames are not freed.
pub struct Reader {
    pub interpreter: &'static Interpreter,
    pub thread_state: usize,
}

impl Reader {
    /// Returns `None` if Python has not seen this thread, or is not running.
    #[inline]
    pub fn open() -> Option<Self> {
        let interpreter = INTERPRETER.get()?.as_ref()?;
        READERS.fetch_add(1, SeqCst);
        let mut reader = Self { interpreter, thread_state: 0 };
        let finaliser = FINALISER.load(SeqCst);
        // SAFETY: none of these needs the GIL. A pending call needs a running interpreter, which this thread is in.
        unsafe {
            (finaliser == 0 || finaliser == libc::pthread_self()).then_some(())?;
            ((interpreter.is_initialised)() != 0).then_some(())?;
            reader.thread_state = Some((interpreter.thread_state)()).filter(|state| *state != 0)?;
            if !HAS_PENDING_CALL.load(Relaxed)
                && !HAS_PENDING_CALL.swap(true, Relaxed)
                && (interpreter.add_pending_call)(register_at_exit, null_mut()) != 0
            {
                HAS_PENDING_CALL.store(false, Relaxed);
            }
        }
        Some(reader)
    }
}

impl Drop for Reader {
    #[inline]
    fn drop(&mut self) {
        READERS.fetch_sub(1, SeqCst);
    }
}

/// Python's main thread runs this, with the GIL.
extern "C" fn register_at_exit(_: *mut c_void) -> c_int {
    let Some(Some(python)) = INTERPRETER.get() else { return 0 };
    let definition = MethodDefinition {
        name: c"rocm_otel_stop_stacks".as_ptr(),
        function: stop_readers,
        flags: METH_NOARGS,
        doc: null(),
    };
    // SAFETY: the thread has the GIL, the definition is never freed, and `Py_DecRef` accepts null.
    unsafe {
        let (module, mut function, mut result) =
            ((python.import)(c"atexit".as_ptr()), null_mut(), null_mut());
        if !module.is_null() {
            function = (python.new_function)(Box::into_raw(Box::new(definition)), null_mut(), null_mut());
        }
        if !function.is_null() {
            result = (python.call_method)(module, c"register".as_ptr(), c"O".as_ptr(), function);
        }
        if result.is_null() {
            (python.clear_error)();
            FINALISER.store(libc::pthread_self(), SeqCst);
        }
        [result, function, module].into_iter().for_each(|object| (python.release)(object));
    }
    0
}

/// From now on only the calling thread reads its frames, which it does not free while it is in a call.
extern "C" fn stop_readers(_: PyObject, _: PyObject) -> PyObject {
    // SAFETY: it has no preconditions.
    FINALISER.store(unsafe { libc::pthread_self() }, SeqCst);
    let start = Instant::now();
    while READERS.load(SeqCst) > 0 && start.elapsed() < READERS_TIMEOUT {
        std::thread::yield_now();
    }
    // SAFETY: the thread has the GIL.
    INTERPRETER
        .get()
        .into_iter()
        .flatten()
        .next()
        .map_or(null_mut(), |python| unsafe { (python.new_bool)(1) })
}
