//! Hooks the two functions of ROCr with which HIP submits a packet: the one that reserves slots in a queue, and the one
//! that rings the queue's doorbell.
//!
//! For most packets this only notes that the thread is between the two. That distinguishes one kind of timing query
//! from the rest, and shows that HIP has accepted a launch. The packets of a timed graph replay or cooperative launch
//! are passed to [`replays`](super::replays) before the GPU gets them. For that, one more slot is reserved ahead of
//! HIP's, and is left unpublished until the doorbell. A packet processor takes packets in order, so it stops there,
//! just as it does at a packet that HIP is still writing. While a step is current, [`step_timing`] sees each
//! reservation first.

use std::cell::Cell;
use std::ffi::{CStr, c_void};
use std::ops::Range;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicPtr};

use hsa_sys::Queue;
use rocm_otel_preload::Object;

use super::thread::{Thread, with_thread};
use super::timing::{Submitted, TimingDecision, TimingQueries};
use super::{Hip, step_timing};
use crate::os::guard::contain;

type AddWriteIndex = unsafe extern "C" fn(queue: *const Queue, count: u64) -> u64;
type SignalStore = unsafe extern "C" fn(signal: u64, value: i64);

static ADD_WRITE_INDEX: Hook = Hook::new();
static SIGNAL_STORE: Hook = Hook::new();
static HAS_SEEN_DOORBELL: AtomicBool = AtomicBool::new(false);

/// One of HIP's imports that is redirected. It holds the original function.
pub struct Hook(AtomicPtr<c_void>);

impl Hook {
    pub const fn new() -> Self {
        Self(AtomicPtr::new(std::ptr::null_mut()))
    }

    /// Has `hip` call `replacement` for `symbol`.
    ///
    /// # Safety
    /// `replacement` must have that function's type, and HIP must still be starting.
    pub unsafe fn redirect(&self, hip: &Object, symbol: &CStr, replacement: *mut c_void) -> Option<()> {
        let import = hip.import(symbol)?;
        self.0.store(import.target, Relaxed);
        // SAFETY: the caller's promise.
        unsafe { import.redirect(replacement) }.ok()
    }

    /// # Safety
    /// Only from the replacement, and `F` must be its type.
    #[inline(always)]
    pub unsafe fn original<F: Copy>(&self) -> F {
        // SAFETY: the address was stored before the replacement could be called.
        unsafe { std::mem::transmute_copy(&self.0.load(Relaxed)) }
    }
}

/// Hooks the functions with which `hip` submits packets.
///
/// # Safety
/// HIP must still be starting. Call it once.
pub unsafe fn intercept(hip: &Object) -> Option<()> {
    let (ring, reserve): (SignalStore, AddWriteIndex) = (signal_store, add_write_index);
    // SAFETY: the caller's promise, and those are the functions' types. The first does no harm without the second.
    unsafe {
        SIGNAL_STORE.redirect(hip, c"hsa_signal_store_screlease", ring as *mut c_void)?;
        ADD_WRITE_INDEX.redirect(hip, c"hsa_queue_add_write_index_screlease", reserve as *mut c_void)
    }
}

/// Whether HIP rings its doorbells through ROCr. Releases after 7.2 can write to them directly.
pub fn sees_doorbells(hip: &Hip) -> bool {
    HAS_SEEN_DOORBELL.load(Relaxed) || !hip.quirks().is_untested
}

/// Slots that HIP has reserved for a timed replay.
#[derive(Clone, Copy)]
struct Reservation {
    queue: *const Queue,
    first: u64,
    count: u64,
    /// Whether the slot before the first is ours, and holds the GPU back.
    is_held: bool,
    /// How many timing queries about kernels the call had made when it reserved them.
    queries: u32,
}

/// One thread's submission of packets.
pub struct Submission {
    /// The doorbell of the queue in which HIP has reserved slots, until HIP rings it.
    doorbell: Cell<Option<u64>>,
    observed: Cell<Option<Reservation>>,
}

/// Packets that HIP has written.
pub struct Packets<'a> {
    pub queue: &'a Queue,
    pub indices: Range<u64>,
    /// Whether HIP made a timing query about kernels as it wrote them.
    pub has_timing_query: bool,
    /// False for a cooperative launch.
    pub is_replay: bool,
}

impl Submission {
    pub const fn new() -> Self {
        Self { doorbell: Cell::new(None), observed: Cell::new(None) }
    }

    /// Whether HIP is writing packets on this thread.
    #[inline(always)]
    pub fn in_progress(&self, hip: &Hip) -> bool {
        self.doorbell.get().is_some() && sees_doorbells(hip)
    }
}

unsafe extern "C" fn add_write_index(queue: *const Queue, count: u64) -> u64 {
    with_thread(|thread| {
        // SAFETY: they are HIP's arguments for that function.
        unsafe {
            thread.submission.doorbell.set(Some((*queue).doorbell()));
            let queries = thread.queries.get();
            if queries.kernels > 0
                && !matches!(queries.timing, TimingDecision::DeclineGraph | TimingDecision::ObserveGraph)
            {
                let now = if (*queue).is_cooperative() { Submitted::Cooperative } else { Submitted::Packets };
                thread.queries.set(TimingQueries { submitted: now.max(queries.submitted), ..queries });
            }
            if (queries.timing.is_observed() || step_timing::is_active()) && count > 0 {
                reserve_timed(thread, queue, count)
            } else {
                ADD_WRITE_INDEX.original::<AddWriteIndex>()(queue, count)
            }
        }
    })
}

/// It is apart so that the other reservations, of which a replay may make one for each kernel, need no stack frame.
#[inline(never)]
unsafe fn reserve_timed(thread: &Thread, queue: *const Queue, count: u64) -> u64 {
    // SAFETY: they are HIP's arguments for that function.
    unsafe {
        let reserve = || match thread.queries.get().timing.is_observed() {
            true => reserve_observed(thread, queue, count),
            false => ADD_WRITE_INDEX.original::<AddWriteIndex>()(queue, count),
        };
        match step_timing::is_active() {
            true => step_timing::mark_and_reserve(thread, queue, reserve),
            false => reserve(),
        }
    }
}

#[inline(never)]
unsafe fn reserve_observed(thread: &Thread, queue: *const Queue, count: u64) -> u64 {
    finish(thread);
    // After a doorbell that is not seen, HIP might wait for a GPU that is still held back.
    let will_ring = Hip::found().is_some_and(sees_doorbells);
    // SAFETY: they are HIP's arguments for that function.
    unsafe {
        // HIP waits for room as it writes, so the GPU can't be held back from more packets than the queue holds.
        let is_held = will_ring && count + 2 < (*queue).size();
        let first = ADD_WRITE_INDEX.original::<AddWriteIndex>()(queue, count + u64::from(is_held))
            + u64::from(is_held);
        let queries = thread.queries.get().kernels;
        thread.submission.observed.set(Some(Reservation { queue, first, count, is_held, queries }));
        first
    }
}

unsafe extern "C" fn signal_store(signal: u64, value: i64) {
    with_thread(|thread| {
        if thread.submission.doorbell.take() == Some(signal) {
            step_timing::before_doorbell(thread);
            if !HAS_SEEN_DOORBELL.load(Relaxed) {
                HAS_SEEN_DOORBELL.store(true, Relaxed);
            }
        }
        if thread.submission.observed.get().is_none() || is_ready(thread, signal, value) {
            // SAFETY: they are HIP's arguments for that function.
            unsafe { SIGNAL_STORE.original::<SignalStore>()(signal, value) }
        }
    });
}

/// Inspects the packets up to the doorbell's `value`, and returns whether to ring it.
#[inline(never)]
fn is_ready(thread: &Thread, signal: u64, value: i64) -> bool {
    let Some(reservation @ Reservation { queue, first, count, is_held, .. }) =
        thread.submission.observed.get()
    else {
        return true;
    };
    let written = (value as u64).wrapping_sub(first).wrapping_add(1);
    // SAFETY: the queue lasts as long as HIP is submitting to it.
    if signal != unsafe { &*queue }.doorbell() || written > count {
        return true;
    }
    // Ringing a doorbell declares all earlier packets published, which a held reservation is not until its last packet.
    if written < count && is_held {
        return false;
    }
    let rest = Reservation { first: first + written, count: count - written, ..reservation };
    thread.submission.observed.set((rest.count > 0).then_some(rest));
    release(thread, Reservation { count: written, ..reservation });
    true
}

/// Deals with a reservation whose doorbell was not seen. Call it as a timed replay ends.
pub fn finish(thread: &Thread) {
    if let Some(reservation @ Reservation { queue, first, count, is_held, .. }) =
        thread.submission.observed.take()
    {
        release(thread, reservation);
        if is_held {
            // SAFETY: the queue is that of the call in progress, and all up to that index is published.
            unsafe {
                SIGNAL_STORE.original::<SignalStore>()((*queue).doorbell(), (first + count - 1) as i64)
            };
        }
    }
}

fn release(thread: &Thread, Reservation { queue, first, count, is_held, queries }: Reservation) {
    // SAFETY: the queue is that of the call in progress.
    let queue = unsafe { &*queue };
    let has_timing_query = thread.queries.get().kernels != queries;
    let is_replay = thread.queries.get().timing == TimingDecision::ObserveGraph;
    let packets = Packets { queue, indices: first..first + count, has_timing_query, is_replay };
    contain(None, || {
        let hip = Hip::get()?;
        thread.suppressed(|| {
            // SAFETY: HIP has reserved and written them on this thread.
            thread.with_existing(|state| unsafe { state.calls.observer.inspect(hip, packets) })
        })
    });
    if is_held {
        // SAFETY: the slot is ours, and free, since HIP has waited for the one after it.
        unsafe { queue.publish_barrier(first - 1, None) };
    }
}
