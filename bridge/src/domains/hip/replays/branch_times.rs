//! Times the kernels that another branch of a graph waits for, on a release that may never report them.
//!
//! HIP gives such a kernel a signal of its own, so the timer can't give it one. HIP 6.4 reports it only when the
//! branch's stream is flushed, which nothing but a wait for the whole device does, and drops the record when the graph
//! is destroyed. But it always reads the signal's times from ROCr, at the latest as it destroys that stream. The
//! kernel's record is made from that reading, and HIP's own is ignored.

use std::ffi::c_void;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};

use hsa_sys::HSA_STATUS_SUCCESS;
use rocm_otel_model::{Operation, Record};
use rocm_otel_preload::Object;
use rustc_hash::{FxBuildHasher, FxHashMap};

use crate::domains::hip::Hip;
use crate::domains::hip::submission::Hook;
use crate::domains::hip::thread::with_thread;
use crate::os::guard::{contain, lock};

/// As many as the timer has. A kernel beyond it has no record, and is counted as lost.
const MAX_SIGNALS: usize = 1 << 17;

/// `hsa_amd_profiling_dispatch_time_t` is the start and the end.
type GetDispatchTime = unsafe extern "C" fn(agent: u64, signal: u64, ticks: *mut [u64; 2]) -> u32;

static GET_DISPATCH_TIME: Hook = Hook::new();
static IS_HOOKED: AtomicBool = AtomicBool::new(false);
static IS_USED: AtomicBool = AtomicBool::new(false);
/// By HIP's signal, until HIP has read it.
static UNREAD: Mutex<FxHashMap<u64, BranchKernel>> = Mutex::new(FxHashMap::with_hasher(FxBuildHasher));

#[derive(Default)]
struct Halves {
    operation: Option<Operation>,
    times: Option<[u64; 2]>,
}

/// A kernel's record in the making. HIP may read its times before or after its replay's launch has returned.
#[derive(Clone, Default)]
pub struct BranchKernel(Arc<Mutex<Halves>>);

impl BranchKernel {
    /// Begins to wait for HIP's reading of `signal`, whose packet the GPU has not yet been given.
    pub fn watch(signal: u64) -> Option<Self> {
        IS_HOOKED.load(Relaxed).then_some(())?;
        IS_USED.store(true, Relaxed);
        let (kernel, mut unread) = (Self::default(), lock(&UNREAD));
        if unread.len() < MAX_SIGNALS {
            unread.insert(signal, kernel.clone());
        }
        Some(kernel)
    }

    /// Returns the record, if HIP has read the times already.
    pub fn identify(&self, operation: Operation) -> Option<Record> {
        self.add(|halves| halves.operation = Some(operation))
    }

    fn add(&self, half: impl FnOnce(&mut Halves)) -> Option<Record> {
        let mut halves = lock(&self.0);
        half(&mut halves);
        let (operation, [start, end]) = halves.operation.zip(halves.times)?;
        Some(Record::Operation(Operation { start, end, ..operation }))
    }
}

/// Whether HIP's own records of a replay's kernels are duplicates.
#[inline]
pub fn replaces_records() -> bool {
    IS_USED.load(Relaxed)
}

/// Hooks the function with which `hip` reads a packet's times.
///
/// # Safety
/// HIP must still be starting. Call it once.
pub unsafe fn intercept(hip: &Object) {
    let replacement = get_dispatch_time as GetDispatchTime as *mut c_void;
    // SAFETY: the caller's promise, and that is the function's type.
    let hooked =
        unsafe { GET_DISPATCH_TIME.redirect(hip, c"hsa_amd_profiling_get_dispatch_time", replacement) };
    IS_HOOKED.store(hooked.is_some(), Relaxed);
}

unsafe extern "C" fn get_dispatch_time(agent: u64, signal: u64, ticks: *mut [u64; 2]) -> u32 {
    // SAFETY: they are HIP's arguments for that function, which has written the ticks if it has succeeded.
    unsafe {
        let status = GET_DISPATCH_TIME.original::<GetDispatchTime>()(agent, signal, ticks);
        if IS_USED.load(Relaxed) {
            contain(None, || note_reading(signal, (status == HSA_STATUS_SUCCESS).then(|| ticks.read())));
        }
        status
    }
}

#[inline(never)]
fn note_reading(signal: u64, ticks: Option<[u64; 2]>) -> Option<bool> {
    let kernel = lock(&UNREAD).remove(&signal)?;
    let hip = Hip::get()?;
    with_thread(|thread| {
        // SAFETY: HIP is using ROCr.
        let times = thread.suppressed(|| unsafe { hip.replays.timer()?.nanoseconds(ticks?) });
        let record = kernel.add(|halves| halves.times = Some(times.unwrap_or_default()))?;
        thread.with_state(hip, |state| state.recorder.producer.send(record))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn signals_that_are_never_read_fill_the_table_and_no_more() {
        IS_HOOKED.store(true, Relaxed);
        (1..=10 * MAX_SIGNALS as u64).for_each(|signal| _ = BranchKernel::watch(signal));
        let unread = std::mem::take(&mut *lock(&UNREAD));
        assert_eq!((unread.len(), unread.contains_key(&1)), (MAX_SIGNALS, true));
    }
}
