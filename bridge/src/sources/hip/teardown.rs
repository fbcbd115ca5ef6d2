//! Keeps HIP 7 from reporting the work of a stream that is gone.
//!
//! `hipStreamDestroy` waits for the stream's last batch of commands. ROCr's completion thread takes finished batches
//! in any order, so HIP may report an earlier one after that, read the freed stream, and crash. The destruction
//! therefore waits for the work, and then for that thread to have got through it.

use std::ffi::c_void;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use hip_sys::{Class, STREAM_PER_THREAD};
use hsa_sys::HSA_STATUS_SUCCESS;
use loaded::Object;
use rocm_otel_pipeline::SECOND;

use super::Hip;
use super::functions::Known;
use super::local::Thread;
use super::streams::Handle;
use crate::os;

/// The completion thread also runs the application's host functions, which may take any time.
const PATIENCE: u64 = SECOND;
const PAUSE: Duration = Duration::from_micros(20);

/// `hsa_amd_async_function`.
type AsyncFunction = unsafe extern "C" fn(unsafe extern "C" fn(*mut c_void), *mut c_void) -> hsa_sys::Status;

/// A stream that is about to be destroyed.
pub struct Doomed(hip_sys::Stream);

impl Doomed {
    /// The stream that a call destroys, if that needs care.
    ///
    /// # Safety
    /// `data` must hold the arguments of a call of `function` that is beginning on this thread.
    #[inline]
    pub unsafe fn by(hip: &Hip, thread: &Thread, function: &Known, data: *const c_void) -> Option<Self> {
        (function.abi.class() == Class::StreamDestroy && hip.reports_work() && !hip.is_hip_6())
            .then_some(())?;
        // SAFETY: the caller's promise.
        let handle =
            unsafe { function.abi.stream(data, false) }.filter(|handle| *handle > STREAM_PER_THREAD)?;
        // Waiting for a stream would spoil its capture.
        (!hip.streams.any_capturing()).then_some(())?;
        // One that the bridge has not met may be invalid.
        thread
            .with_local(hip, |local| local.calls.stream(hip, handle as Handle, false))?
            .map(|_| Self(handle))
    }

    /// Call it once the call has been entered, so that a wait without end is seen as its hang.
    #[cold]
    pub fn await_work(self, hip: &Hip, thread: &Thread) {
        // SAFETY: the stream still exists. Its destruction overwrites the status of this call.
        thread.muted(|| unsafe { (hip.runtime.stream_synchronize)(self.0) });
        await_completion_thread(hip);
    }
}

unsafe extern "C" fn reached(flag: *mut c_void) {
    // SAFETY: it is the reference that was passed with this function, which runs once.
    unsafe { Arc::from_raw(flag.cast::<AtomicBool>()) }.store(true, Ordering::Release);
}

/// That thread runs a function between two passes over its signals. The first pass may have begun too early.
fn await_completion_thread(hip: &Hip) -> Option<()> {
    // SAFETY: ROCr's functions of these names have these types.
    let run = unsafe {
        let rocr = Object::containing(
            hsa_sys::real_hsa_init(hip.runtime.api_name as *const c_void)? as *const c_void
        )?;
        std::mem::transmute::<*mut c_void, AsyncFunction>(rocr.pin()?.definition(c"hsa_amd_async_function")?)
    };
    let deadline = os::now() + hip.bridge.exit.patience(PATIENCE);
    for _ in 0..2 {
        let flag = Arc::new(AtomicBool::new(false));
        // SAFETY: the function lives in a library that is never unloaded.
        (unsafe { run(reached, Arc::into_raw(Arc::clone(&flag)).cast_mut().cast()) } == HSA_STATUS_SUCCESS)
            .then_some(())?;
        while !flag.load(Ordering::Acquire) {
            (os::now() < deadline).then(|| os::sleep(PAUSE))?;
        }
    }
    Some(())
}
