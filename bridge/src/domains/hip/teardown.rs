//! Keeps HIP from reporting the work of a stream that is gone.
//!
//! Before it frees a stream, HIP waits for the last batch of its commands. ROCr's completion thread takes finished
//! batches in any order, so HIP may report an earlier one after that, read the freed stream, and crash. Whatever frees
//! a stream therefore waits first for the work, and then for that thread to have reported it: `hipStreamDestroy`,
//! `hipDeviceReset`, and the exit of a thread that has a per-thread stream. A graph with branches has streams too. Its
//! replays keep it alive, so `hipGraphExecDestroy` waits only for the completion thread.

use std::cell::RefCell;
use std::ffi::c_void;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use hip_sys::{Arguments, CAPTURE_MODE_RELAXED, Class, ERROR_NOT_READY, STREAM_PER_THREAD};
use rocm_otel_model::SECOND;

use super::Hip;
use super::functions::FunctionInfo;
use super::streams::{Handle, current_device};
use super::thread::{Thread, suppressed};
use crate::os::fork::is_forked;
use crate::os::guard::contain;
use crate::os::{sleep, uncancellable};

/// The completion thread also runs the application's host functions, which may take any time.
const TIMEOUT: u64 = SECOND;
const POLL_INTERVAL: Duration = Duration::from_micros(50);

/// The streams that are about to be destroyed.
#[derive(Clone, Copy)]
pub enum Teardown {
    Stream(hip_sys::Stream),
    /// Every stream of the thread's device.
    Device,
    /// Those that HIP has for the branches of a graph.
    Graph,
}

impl Teardown {
    /// What a call destroys, if it has to wait first.
    ///
    /// # Safety
    /// `data` must hold the arguments of a call of `function` that is beginning on this thread.
    #[inline]
    pub unsafe fn of(
        hip: &Hip,
        thread: &Thread,
        function: &FunctionInfo,
        data: *const c_void,
    ) -> Option<Self> {
        match function.abi.class() {
            Class::DeviceReset if hip.reports_work() => Some(Self::Device),
            Class::StreamDestroy if hip.reports_work() => {
                // SAFETY: the caller's promise.
                let handle =
                    unsafe { function.abi.stream(data, false) }.filter(|it| *it > STREAM_PER_THREAD)?;
                // A stream that the bridge has not seen may be invalid.
                thread.with_state(hip, |state| state.calls.stream(hip, handle as Handle, false))??;
                Some(Self::Stream(handle))
            }
            Class::GraphExecChange if function.destroys_graph && hip.reports_work() => {
                // SAFETY: the caller's promise.
                let Arguments::Graph { exec } = (unsafe { function.abi.arguments(data, false) }) else {
                    return None;
                };
                (!exec.is_null() && hip.graphs.may_have_branches(exec as u64)).then_some(Self::Graph)
            }
            _ => None,
        }
    }

    /// Call it after the call has been entered, so that an endless wait is reported as that call's hang.
    #[cold]
    pub fn await_work(self, hip: &Hip) {
        uncancellable(|| {
            suppressed(|| {
                self.synchronize(hip);
                hip.completions.await_pass(hip.bridge.exit.timeout(TIMEOUT));
            });
        });
    }

    /// A wait would invalidate a capture of the same stream and, except in relaxed mode, of any other stream.
    fn synchronize(self, hip @ Hip { runtime, streams, .. }: &Hip) {
        // On HIP 7.2, synchronising can deadlock with another thread's use of a memory pool. Polling can't, but it is
        // less certain to retire the last batch, so it is used only in that case.
        let polls = hip.quirks().synchronize_can_deadlock && hip.allocations.has_used_pools.load(Relaxed);
        let mut mode = CAPTURE_MODE_RELAXED;
        // SAFETY: the stream still exists, and the pointer is valid. HIP 7 keeps its last error through calls that
        // succeed, and on HIP 6 the destruction overwrites it anyway.
        unsafe {
            (runtime.thread_exchange_stream_capture_mode)(&mut mode);
            match self {
                Self::Stream(handle) if runtime.is_outside_capture(handle) => {
                    let wait = if polls { runtime.stream_query } else { runtime.stream_synchronize };
                    while wait(handle) == ERROR_NOT_READY {
                        sleep(POLL_INTERVAL);
                    }
                }
                Self::Device if !streams.any_capturing() => _ = (runtime.device_synchronize)(),
                _ => {}
            }
            (runtime.thread_exchange_stream_capture_mode)(&mut mode);
        }
    }
}

/// The devices on which a thread has used its per-thread stream.
struct PerThreadStreams(RefCell<Vec<u16>>);

thread_local! {
    /// It is first used after HIP's thread-local, which holds those streams, and so is dropped before that.
    static PER_THREAD_STREAMS: PerThreadStreams = const { PerThreadStreams(RefCell::new(Vec::new())) };
}

/// Notes that the thread is using its per-thread stream on `device`.
#[inline(never)]
pub fn note_per_thread_stream(hip: &Hip, device: u16) {
    if hip.reports_work() {
        let _ = PER_THREAD_STREAMS.try_with(|PerThreadStreams(devices)| {
            if let Some(mut devices) = devices.try_borrow_mut().ok().filter(|it| !it.contains(&device)) {
                devices.push(device);
            }
        });
    }
}

impl Drop for PerThreadStreams {
    fn drop(&mut self) {
        contain(None, || {
            let hip = Hip::get().filter(|_| !is_forked())?;
            // SAFETY: it takes any number.
            let choose = |device: u16| suppressed(|| unsafe { (hip.runtime.set_device)(device.into()) });
            let current = current_device(&hip.runtime)?;
            for device in self.0.take() {
                choose(device);
                Teardown::Stream(STREAM_PER_THREAD).await_work(hip);
            }
            hip.flush_lock.end_thread(STREAM_PER_THREAD as Handle);
            Some(choose(current))
        });
    }
}
