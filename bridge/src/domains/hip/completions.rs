//! Waits for ROCr's completion thread, on which HIP reports finished work.

use std::ffi::c_void;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use hsa_sys::{HSA_STATUS_SUCCESS, RunLater};
use rocm_otel_preload::Object;

use crate::os;

const POLL_INTERVAL: Duration = Duration::from_micros(20);

/// Sequence numbers: the last that was queued on the thread, the highest that it has reached, and the highest whose
/// wait has timed out.
static ISSUED: AtomicU64 = AtomicU64::new(0);
static REACHED: AtomicU64 = AtomicU64::new(0);
static OVERDUE: AtomicU64 = AtomicU64::new(0);

unsafe extern "C" fn reach(sequence: *mut c_void) {
    REACHED.fetch_max(sequence.addr() as u64, SeqCst);
}

type Function = unsafe extern "C" fn(*mut c_void);

unsafe extern "C" fn queue_again(call: *mut c_void) {
    // SAFETY: it is the box that `after_pass` made, whose caller guarantees that the function is safe to call.
    unsafe {
        let (run_later, function, argument) =
            *Box::from_raw(call.cast::<(RunLater, Function, *mut c_void)>());
        if run_later(function, argument) != HSA_STATUS_SUCCESS {
            function(argument);
        }
    }
}

pub struct Completions(Option<RunLater>);

impl Completions {
    /// Uses the ROCr that `hip` is linked to. This takes the loader's lock, which a traced call must not do.
    pub fn of(hip: Option<&Object>) -> Self {
        Self(hip.and_then(hsa_sys::run_later))
    }

    /// Has the completion thread call `function` once it has handled all the work that has finished by now.
    ///
    /// # Safety
    /// The function must be safe to call then with that argument, and live in a library that is never unloaded.
    pub unsafe fn after_pass(&self, function: Function, argument: *mut c_void) -> Option<()> {
        let run_later = self.0?;
        let call = Box::into_raw(Box::new((run_later, function, argument)));
        // SAFETY: `queue_again` takes the box, unless it will not be called.
        unsafe {
            let is_queued = run_later(queue_again, call.cast()) == HSA_STATUS_SUCCESS;
            if !is_queued {
                drop(Box::from_raw(call));
            }
            is_queued.then_some(())
        }
    }

    /// Returns once the completion thread has handled all the work that has finished by now, or after `timeout`.
    /// Returns at once if the thread is still stuck where an earlier wait timed out.
    pub fn await_pass(&self, timeout: u64) -> Option<()> {
        let (run_later, deadline) = (self.0?, os::now() + timeout);
        (REACHED.load(SeqCst) >= OVERDUE.load(SeqCst)).then_some(())?;
        // The thread runs a function between two passes over its signals. The first pass may have begun too early, and
        // a handler may be deferred for two more.
        for _ in 0..4 {
            let sequence = ISSUED.fetch_add(1, SeqCst) + 1;
            // SAFETY: the function lives in a library that is never unloaded, and its argument is only a number.
            let status = unsafe { run_later(reach, std::ptr::without_provenance_mut(sequence as usize)) };
            (status == HSA_STATUS_SUCCESS).then_some(())?;
            while REACHED.load(SeqCst) < sequence {
                if os::now() >= deadline {
                    OVERDUE.fetch_max(sequence, SeqCst);
                    return None;
                }
                os::sleep(POLL_INTERVAL);
            }
        }
        Some(())
    }
}
