//! Finds a HIP runtime that the process has already loaded, and its entry points.

use std::ffi::{CStr, c_char, c_int, c_uint, c_void};
use std::fmt;
use std::path::{Path, PathBuf};

use rocm_otel_preload::{Object, Open};

use crate::call::Handle;
use crate::generated::types::hipChannelFormatDesc;
use crate::graphs::GraphQueries;
use crate::{
    CAPTURE_STATUS_NONE, Callback, ERROR_NOT_READY, HostFunction, SUCCESS, Status, StatusQuery, Stream,
    Version,
};

const REGISTER: &CStr = c"hipRegisterTracerCallback";

/// Why there is no [`Runtime`].
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Error {
    /// The address is in no loaded object.
    NotLoaded,
    /// The object does not define the tracer's entry point, so it is some other user of ROCm.
    NotHip(PathBuf),
    /// The object is HIP, but lacks this function.
    Missing(PathBuf, &'static CStr),
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::NotLoaded => write!(f, "no loaded library holds that address"),
            Self::NotHip(path) => write!(f, "{path:?} is not a HIP runtime: it does not define {REGISTER:?}"),
            Self::Missing(path, symbol) => write!(f, "the HIP runtime {path:?} does not define {symbol:?}"),
        }
    }
}

impl std::error::Error for Error {}

/// A loaded HIP runtime, pinned for the life of the process. Each field is the function of that name,
/// taken from the library itself and not from anything that interposes it. Making one calls none of them.
///
/// All but the first five public ones, `get_error_name` and `get_stream_device_id` start HIP (so they deadlock inside
/// its own start-up), are traced, and overwrite the calling thread's last error.
#[derive(Clone, Debug)]
#[allow(missing_docs)]
pub struct Runtime {
    path: PathBuf,
    // These four serve only the queries about memory and graphs, which return nothing if HIP lacks a function.
    pub(crate) get_last_error: Option<unsafe extern "C" fn() -> Status>,
    pub(crate) get_channel_desc: Option<unsafe extern "C" fn(*mut hipChannelFormatDesc, Handle) -> Status>,
    pub(crate) mem_ptr_get_info: Option<unsafe extern "C" fn(Handle, *mut usize) -> Status>,
    pub(crate) graph_queries: Option<GraphQueries>,
    pub register_tracer_callback: unsafe extern "C" fn(callback: Option<Callback>),
    /// Returns "unknown" for an id that this release lacks.
    pub api_name: unsafe extern "C" fn(operation: u32) -> *const c_char,
    pub get_cmd_name: unsafe extern "C" fn(kind: c_uint) -> *const c_char,
    /// Follows the `hipFunction_t` unchecked.
    pub kernel_name_ref: unsafe extern "C" fn(function: *mut c_void) -> *const c_char,
    /// Takes a lock. Returns null for an address that is no kernel's stub.
    pub kernel_name_ref_by_ptr: unsafe extern "C" fn(stub: *const c_void, stream: Stream) -> *const c_char,
    pub runtime_get_version: unsafe extern "C" fn(version: *mut c_int) -> Status,
    pub peek_at_last_error: unsafe extern "C" fn() -> Status,
    pub ext_get_last_error: Option<unsafe extern "C" fn() -> Status>,
    pub get_error_name: unsafe extern "C" fn(status: Status) -> *const c_char,
    pub get_device: unsafe extern "C" fn(ordinal: *mut c_int) -> Status,
    pub set_device: unsafe extern "C" fn(ordinal: c_int) -> Status,
    pub get_device_count: unsafe extern "C" fn(count: *mut c_int) -> Status,
    pub device_get_pci_bus_id:
        unsafe extern "C" fn(text: *mut c_char, capacity: c_int, ordinal: c_int) -> Status,
    /// Returns the ordinal, or -1 for an unknown stream. Takes a lock. Not for `STREAM_LEGACY`.
    pub get_stream_device_id: unsafe extern "C" fn(stream: Stream) -> c_int,
    pub stream_query: unsafe extern "C" fn(stream: Stream) -> Status,
    pub stream_synchronize: unsafe extern "C" fn(stream: Stream) -> Status,
    pub device_synchronize: unsafe extern "C" fn() -> Status,
    pub stream_get_flags: unsafe extern "C" fn(stream: Stream, flags: *mut c_uint) -> Status,
    pub event_create_with_flags: unsafe extern "C" fn(event: *mut *mut c_void, flags: c_uint) -> Status,
    pub event_record: unsafe extern "C" fn(event: *mut c_void, stream: Stream) -> Status,
    pub event_query: unsafe extern "C" fn(event: *mut c_void) -> Status,
    pub event_destroy: unsafe extern "C" fn(event: *mut c_void) -> Status,
    pub pointer_get_attributes:
        unsafe extern "C" fn(attributes: *mut c_void, address: *const c_void) -> Status,
    pub stream_is_capturing: unsafe extern "C" fn(stream: Stream, capture_status: *mut u32) -> Status,
    pub launch_host_func:
        unsafe extern "C" fn(stream: Stream, function: HostFunction, user: *mut c_void) -> Status,
    pub thread_exchange_stream_capture_mode: unsafe extern "C" fn(mode: *mut u32) -> Status,
}

impl Runtime {
    /// The loaded runtime that `address` lies in.
    pub fn containing(address: *const c_void) -> Result<Self, Error> {
        Self::of(&Object::containing(address).ok_or(Error::NotLoaded)?)
    }

    /// Every loaded runtime, whatever its scope or file name, in the order loaded.
    pub fn loaded() -> Vec<Self> {
        Object::defining(REGISTER).iter().filter_map(|object| Self::of(object).ok()).collect()
    }

    /// The files of the loaded runtimes. This opens none, so it is safe while one is still being loaded.
    pub fn paths() -> Vec<PathBuf> {
        Object::perhaps_defining(REGISTER).iter().map(|object| object.path().to_owned()).collect()
    }

    fn of(object: &Object) -> Result<Self, Error> {
        let path = object.path().to_owned();
        if object.open().ok_or(Error::NotLoaded)?.definition(REGISTER).is_none() {
            return Err(Error::NotHip(path));
        }
        let hip = Functions { library: object.pin().ok_or(Error::NotLoaded)?, path: object.path() };
        // SAFETY: each field has the type that HIP declares for that name, and the library is pinned.
        unsafe {
            Ok(Self {
                path,

                get_last_error: hip.get(c"hipGetLastError").ok(),
                get_channel_desc: hip.get(c"hipGetChannelDesc").ok(),
                mem_ptr_get_info: hip.get(c"hipMemPtrGetInfo").ok(),
                graph_queries: hip.graph_queries().ok(),
                register_tracer_callback: hip.get(REGISTER)?,
                api_name: hip.get(c"hipApiName")?,
                get_cmd_name: hip.get(c"hipGetCmdName")?,
                kernel_name_ref: hip.get(c"hipKernelNameRef")?,
                kernel_name_ref_by_ptr: hip.get(c"hipKernelNameRefByPtr")?,
                runtime_get_version: hip.get(c"hipRuntimeGetVersion")?,
                peek_at_last_error: hip.get(c"hipPeekAtLastError")?,
                ext_get_last_error: hip.get(c"hipExtGetLastError").ok(),
                get_error_name: hip.get(c"hipGetErrorName")?,
                get_device: hip.get(c"hipGetDevice")?,
                set_device: hip.get(c"hipSetDevice")?,
                get_device_count: hip.get(c"hipGetDeviceCount")?,
                device_get_pci_bus_id: hip.get(c"hipDeviceGetPCIBusId")?,
                get_stream_device_id: hip.get(c"hipGetStreamDeviceId")?,
                stream_query: hip.get(c"hipStreamQuery")?,
                stream_synchronize: hip.get(c"hipStreamSynchronize")?,
                device_synchronize: hip.get(c"hipDeviceSynchronize")?,
                stream_get_flags: hip.get(c"hipStreamGetFlags")?,
                event_create_with_flags: hip.get(c"hipEventCreateWithFlags")?,
                event_record: hip.get(c"hipEventRecord")?,
                event_query: hip.get(c"hipEventQuery")?,
                event_destroy: hip.get(c"hipEventDestroy")?,
                pointer_get_attributes: hip.get(c"hipPointerGetAttributes")?,
                stream_is_capturing: hip.get(c"hipStreamIsCapturing")?,
                launch_host_func: hip.get(c"hipLaunchHostFunc")?,
                thread_exchange_stream_capture_mode: hip.get(c"hipThreadExchangeStreamCaptureMode")?,
            })
        }
    }

    /// The path that it was loaded by.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Asks for the version, which like any traced call overwrites the thread's last error.
    ///
    /// # Safety
    /// Not from inside HIP's start-up, such as its call of `hsa_init`.
    pub unsafe fn version(&self) -> Option<Version> {
        let mut number = 0;
        // SAFETY: the pointer is valid, and HIP may be entered.
        (unsafe { (self.runtime_get_version)(&mut number) } == SUCCESS).then(|| number.into())
    }

    /// The name of an operation in [`DOMAIN_API`](crate::DOMAIN_API), if this release has that id.
    pub fn function_name(&self, operation: u32) -> Option<&'static str> {
        // SAFETY: it takes any number, and returns a literal in the pinned library.
        unsafe { literal((self.api_name)(operation)) }.filter(|name| *name != "unknown")
    }

    /// The name of an activity record's kind.
    pub fn command_name(&self, kind: u32) -> Option<&'static str> {
        // SAFETY: it takes any number, and returns a literal in the pinned library.
        unsafe { literal((self.get_cmd_name)(kind)) }
    }

    /// Whether HIP confirms that `stream` is not being captured. Asking overwrites the last error as any call does.
    ///
    /// # Safety
    /// HIP must have started, and the stream must exist.
    pub unsafe fn is_outside_capture(&self, stream: Stream) -> bool {
        let mut capture = CAPTURE_STATUS_NONE;
        // SAFETY: the caller's promise, and the pointer is valid.
        let status = unsafe { (self.stream_is_capturing)(stream, &mut capture) };
        status == SUCCESS && capture == CAPTURE_STATUS_NONE
    }

    /// The name of a status. It is safe inside a callback: HIP neither traces it nor touches the last error.
    #[inline]
    pub fn error_name(&self, status: Status) -> &'static str {
        // SAFETY: it takes any number, and returns a literal in the pinned library.
        unsafe { literal((self.get_error_name)(status)) }.unwrap_or("hipErrorUnknown")
    }

    /// The status of the call that is returning, leaving the application's last error as it was. The one
    /// trace that it leaves is that `hipExtGetLastError` forgets a poll's [`ERROR_NOT_READY`] under
    /// [`StatusQuery::ExtGetLastError`].
    ///
    /// # Safety
    /// Only from the exit function of a call that [has a status](crate::Function::has_status). The
    /// callback is re-entered, and must decline.
    #[inline]
    pub unsafe fn status(&self, query: StatusQuery) -> Status {
        // SAFETY: both functions only use the thread's own state, and HIP has started.
        unsafe {
            let (StatusQuery::ExtGetLastError, Some(take)) = (query, self.ext_get_last_error) else {
                return (self.peek_at_last_error)();
            };
            let status = take();
            if status != SUCCESS && status != ERROR_NOT_READY {
                // Peeking returns this same error, and so puts back what taking it cleared.
                (self.peek_at_last_error)();
            }
            status
        }
    }
}

struct Functions<'a> {
    library: Open<'a>,
    path: &'a Path,
}

impl Functions<'_> {
    /// # Safety
    /// `F` must be the function's type.
    unsafe fn get<F: Copy>(&self, symbol: &'static CStr) -> Result<F, Error> {
        const { assert!(size_of::<F>() == size_of::<*mut c_void>()) };
        let address =
            self.library.definition(symbol).ok_or_else(|| Error::Missing(self.path.into(), symbol))?;
        // SAFETY: the address is not null, and the caller vouches for its type.
        Ok(unsafe { std::mem::transmute_copy(&address) })
    }

    fn graph_queries(&self) -> Result<GraphQueries, Error> {
        // SAFETY: each field has the type that HIP declares for that name.
        unsafe {
            Ok(GraphQueries {
                get_nodes: self.get(c"hipGraphGetNodes")?,
                get_edges: self.get(c"hipGraphGetEdges")?,
                get_type: self.get(c"hipGraphNodeGetType")?,
                get_child: self.get(c"hipGraphChildGraphNodeGetGraph")?,
                get_allocation: self.get(c"hipGraphMemAllocNodeGetParams")?,
                get_free: self.get(c"hipGraphMemFreeNodeGetParams")?,
                get_capture: self.get(c"hipStreamGetCaptureInfo_v2")?,
            })
        }
    }
}

/// # Safety
/// `text` must be null, or a C string that is never freed.
#[inline]
unsafe fn literal(text: *const c_char) -> Option<&'static str> {
    // SAFETY: the caller's promise.
    (!text.is_null()).then(|| unsafe { CStr::from_ptr(text) })?.to_str().ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_hip_is_taken_for_hip() {
        assert!(Runtime::loaded().is_empty());
        assert_eq!(Runtime::containing(std::ptr::null()).unwrap_err(), Error::NotLoaded);
        assert!(matches!(Runtime::containing(literal as *const c_void), Err(Error::NotHip(_))));
    }
}
