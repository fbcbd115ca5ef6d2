//! The types and constants of HIP's C interface and of its tracer callback.

use std::ffi::{c_int, c_void};

use crate::generated::types;

/// `hipError_t`.
pub type Status = u32;
/// `hipSuccess`.
pub const SUCCESS: Status = types::hipSuccess;
/// `hipErrorNotReady`: a poll's "not yet", which is no failure.
pub const ERROR_NOT_READY: Status = types::hipErrorNotReady;
/// `hipErrorStreamCaptureInvalidated`.
pub const ERROR_CAPTURE_INVALIDATED: Status = types::hipErrorStreamCaptureInvalidated;
/// `hipErrorUnknown`.
pub const ERROR_UNKNOWN: Status = types::hipErrorUnknown;

/// Whether `status` says that a kernel has faulted, after which the process can't use the GPU.
#[inline]
pub fn is_gpu_fault(status: Status) -> bool {
    matches!(status, types::hipErrorIllegalAddress | types::hipErrorAssert | types::hipErrorLaunchFailure)
}

/// `hipStream_t`. Null is the current device's default stream.
pub type Stream = *mut c_void;
/// `hipStreamLegacy`: the default stream, whatever the program was compiled to mean by null.
pub const STREAM_LEGACY: Stream = std::ptr::without_provenance_mut(1);
/// `hipStreamPerThread`: a different stream for each thread that names it.
pub const STREAM_PER_THREAD: Stream = std::ptr::without_provenance_mut(2);

/// `hipStreamCaptureStatusNone`.
pub const CAPTURE_STATUS_NONE: u32 = types::hipStreamCaptureStatusNone;
/// `hipStreamCaptureModeRelaxed`.
pub const CAPTURE_MODE_RELAXED: u32 = types::hipStreamCaptureModeRelaxed;
/// `hipEventDisableTiming`.
pub const EVENT_DISABLE_TIMING: u32 = 2;

/// `hipHostFn_t`.
pub type HostFunction = unsafe extern "C" fn(user: *mut c_void);
/// The tracer. It returns [`ENABLED`] or [`DISABLED`].
pub type Callback = unsafe extern "C" fn(domain: u32, operation: u32, data: *mut c_void) -> c_int;

/// Defines the [`Callback`] `$name`, which hands on to the C function `$with_caller` with its own return address as a
/// fourth argument. Rust has no other stable way to read that.
#[macro_export]
macro_rules! callback_with_caller {
    ($visibility:vis $name:ident => $with_caller:path) => {
        #[unsafe(naked)]
        $visibility unsafe extern "C" fn $name(_: u32, _: u32, _: *mut ::std::ffi::c_void) -> ::std::ffi::c_int {
            ::std::arch::naked_asm!(".cfi_startproc", "mov rcx, [rsp]", "jmp {}", ".cfi_endproc", sym $with_caller)
        }
    };
}

/// A call's enter or exit function. `data` is what the [`Callback`] was given.
pub type Phase = unsafe extern "C" fn(operation: u32, data: *mut c_void);

/// "Trace this." In [`DOMAIN_API`], only after [`Layout::set_phases`](crate::Layout::set_phases).
pub const ENABLED: c_int = 0;
/// "Do not trace this."
pub const DISABLED: c_int = -1;

/// GPU operations. `data` is null to ask whether one should be timed, [`RECORD_FOLLOWS`], or an
/// [`ActivityRecord`](crate::ActivityRecord) that is valid during the callback.
pub const DOMAIN_OPS: u32 = 2;
/// API calls. The operation is the function's id, and `data` is for [`Layout`](crate::Layout).
pub const DOMAIN_API: u32 = 3;

/// A kernel, in [`DOMAIN_OPS`].
pub const OP_DISPATCH: u32 = 0;
/// A copy or fill, in [`DOMAIN_OPS`].
pub const OP_COPY: u32 = 1;
/// A marker, in [`DOMAIN_OPS`].
pub const OP_BARRIER: u32 = 2;

/// The `data` by which newer releases announce a record. It is not a pointer.
pub const RECORD_FOLLOWS: *mut c_void = std::ptr::without_provenance_mut(1);
