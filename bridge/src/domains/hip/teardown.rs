//! Keeps HIP from reporting the work of a stream that is gone.
//!
//! Before it frees a stream, HIP waits for the last batch of its commands. ROCr's completion thread takes finished
//! batches in any order, so HIP may report an earlier one after that, read the freed stream, and crash. Whatever frees
//! a stream therefore waits first for the work, and then for that thread to have reported it: `hipStreamDestroy`,
//! `hipDeviceReset`, and the exit of a thread that has a per-thread stream. A graph with branches has streams too. Its
//! replays keep it alive, so `hipGraphExecDestroy` waits only for the completion thread.

use std::cell::RefCell;
use std::ffi::c_void;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use hip_sys::{
    Arguments, CAPTURE_MODE_RELAXED, Class, ERROR_NOT_READY, EVENT_DISABLE_TIMING, Runtime,
    STREAM_PER_THREAD, SUCCESS, Status,
};
use rocm_otel_model::SECOND;

use super::Hip;
use super::functions::FunctionInfo;
use super::streams::{Handle, current_device};
use super::thread::{Thread, suppressed};
use crate::os::fork::is_forked;
use crate::os::guard::contain;
use crate::os::{self, sleep, uncancellable};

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
        let mut mode = CAPTURE_MODE_RELAXED;
        // SAFETY: the streams still exist, and the pointer is valid. HIP 7 keeps its last error through calls that
        // succeed, and on HIP 6 the destruction overwrites it anyway.
        unsafe {
            (runtime.thread_exchange_stream_capture_mode)(&mut mode);
            match self {
                Self::Stream(handle) => await_stream(hip, handle),
                Self::Device if !streams.any_capturing() => _ = (runtime.device_synchronize)(),
                // HIP does not wait for a device during a capture, even one on another device.
                Self::Device => {
                    let own = current_device(runtime).into_iter().flat_map(|it| streams.on_device(it));
                    own.filter_map(|it| streams.handle(it)).for_each(|it| await_stream(hip, it as _));
                }
                Self::Graph => {}
            }
            (runtime.thread_exchange_stream_capture_mode)(&mut mode);
        }
    }
}

/// Waits for the work of a stream that is about to be destroyed.
///
/// # Safety
/// The stream must exist. The thread's calls must be suppressed, and its capture mode relaxed.
unsafe fn await_stream(hip @ Hip { runtime, .. }: &Hip, stream: hip_sys::Stream) {
    // On HIP 7.2, synchronising can deadlock with another thread's use of a memory pool. Polling can't, but it is
    // less certain to retire the last batch, so it is used only in that case.
    let polls = hip.quirks().synchronize_can_deadlock && hip.allocations.has_used_pools.load(Relaxed);
    // SAFETY: the caller's promise, which holds on the other thread too, since this one waits for it.
    unsafe {
        if runtime.is_outside_capture(stream) {
            let wait = if polls { runtime.stream_query } else { runtime.stream_synchronize };
            poll(|| wait(stream));
        } else if stream == STREAM_PER_THREAD {
            // Its thread is ending, and has no more use for its last error.
            await_captured(runtime, stream);
        } else {
            let (runtime, handle) = (runtime.clone(), stream as Handle);
            let ours = Arc::new(());
            let its = Arc::clone(&ours);
            let _ = os::spawn("rocm-otel-wait", move || {
                suppressed(|| await_captured(&runtime, handle as hip_sys::Stream));
                drop(its);
            });
            // Blocking would need thread-locals, which an exiting thread has already destroyed.
            while Arc::strong_count(&ours) > 1 {
                sleep(POLL_INTERVAL);
            }
        }
    }
}

/// Waits for what a stream had queued before a capture that is still open, or has failed. HIP refuses to synchronise or
/// query such a stream, but records events on it as usual once its capture is invalid. Invalidating that changes
/// nothing for a stream that is about to be destroyed, but overwrites the thread's last error and device.
///
/// # Safety
/// The stream must exist, and the thread's calls must be suppressed.
unsafe fn await_captured(runtime: &Runtime, stream: hip_sys::Stream) {
    let (mut event, mut mode) = (std::ptr::null_mut(), CAPTURE_MODE_RELAXED);
    // SAFETY: the caller's promise, the pointers are valid, and the event lives from its creation to its destruction.
    unsafe {
        (runtime.thread_exchange_stream_capture_mode)(&mut mode);
        (runtime.set_device)((runtime.get_stream_device_id)(stream));
        (runtime.stream_query)(stream);
        if (runtime.event_create_with_flags)(&mut event, EVENT_DISABLE_TIMING) == SUCCESS {
            if (runtime.event_record)(event, stream) == SUCCESS {
                poll(|| (runtime.event_query)(event));
            }
            (runtime.event_destroy)(event);
        }
    }
}

fn poll(status: impl Fn() -> Status) {
    while status() == ERROR_NOT_READY {
        sleep(POLL_INTERVAL);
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
