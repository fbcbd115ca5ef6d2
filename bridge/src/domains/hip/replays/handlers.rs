//! Keeps HIP from reading a graph that has been freed, or is being changed.
//!
//! HIP gives ROCr a signal handler for each batch of a replay, and a last one for a closing marker, which releases the
//! graph. Under any tracer, a batch's handler reads the graph: on HIP 7 its kernels' names, and on any release the
//! streams of its branches. ROCr runs ready handlers in any order, so a graph that is destroyed in flight can be freed
//! first. This module defers a launch's last handler until the others have run, and keeps handlers from running while
//! their graph is being changed. The application waits for neither the GPU nor a host function.

use std::cell::Cell;
use std::ffi::c_void;
use std::ptr;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU16, AtomicUsize};
use std::time::Duration;

use hsa_sys::{HSA_STATUS_SUCCESS, Handler, Register, Status};
use rocm_otel_model::SECOND;
use rocm_otel_preload::Object;

use crate::domains::hip::Hip;
use crate::domains::hip::submission::Hook;
use crate::domains::hip::thread::with_thread;
use crate::os;

/// A handler's argument is a pointer. Its top 16 bits are free, and are tagged with the launch's index in
/// `LAUNCH_STATES`, so a replay allocates nothing here.
const TAG_SHIFT: u32 = 48;
/// Several times the replays that HIP's queues can hold.
const LAUNCHES: usize = 1 << 15;
const LOCKS: usize = 1 << 10;
/// A handler takes microseconds and a change milliseconds, unless one needs something of the other.
const LOCK_TIMEOUT: u64 = SECOND / 4;

static REGISTER: Hook = Hook::new();
/// HIP has one function for all its batches and markers.
static HANDLER: AtomicUsize = AtomicUsize::new(0);
static LAUNCH_STATES: [LaunchState; LAUNCHES] = [const { LaunchState::new() }; LAUNCHES];
static GRAPH_LOCKS: [AtomicBool; LOCKS] = [const { AtomicBool::new(false) }; LOCKS];

/// The handlers of one graph launch, each identified by its tagged argument.
struct LaunchState {
    /// How many are still to run.
    pending: AtomicU16,
    /// The one that was registered last.
    last: AtomicUsize,
    /// The handler that is ready but has been deferred, or 0. Only the completion thread uses it.
    deferred: AtomicUsize,
    /// The graph's index in `GRAPH_LOCKS`.
    lock: AtomicU16,
    has_branches: AtomicBool,
}

impl LaunchState {
    const fn new() -> Self {
        Self {
            pending: AtomicU16::new(0),
            last: AtomicUsize::new(0),
            deferred: AtomicUsize::new(0),
            lock: AtomicU16::new(0),
            has_branches: AtomicBool::new(false),
        }
    }

    fn of(tagged: usize) -> &'static Self {
        let [first, ..] = &LAUNCH_STATES;
        LAUNCH_STATES.get(tagged >> TAG_SHIFT).unwrap_or(first)
    }
}

/// Keeps the handlers of a graph's replays from running while it is held. Graphs may share one.
pub struct GraphLock(&'static AtomicBool);

impl GraphLock {
    fn index(graph: u64) -> u16 {
        (graph.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 48) as u16 % LOCKS as u16
    }

    /// Returns `None` after `LOCK_TIMEOUT`.
    pub fn acquire(graph: u64) -> Option<Self> {
        Self::acquire_at(Self::index(graph))
    }

    fn acquire_at(index: u16) -> Option<Self> {
        let (flag, mut deadline) = (GRAPH_LOCKS.get(usize::from(index))?, None);
        while flag.swap(true, Acquire) {
            (os::now() < *deadline.get_or_insert_with(|| os::now() + LOCK_TIMEOUT)).then_some(())?;
            os::sleep(Duration::from_micros(10));
        }
        Some(Self(flag))
    }
}

impl Drop for GraphLock {
    fn drop(&mut self) {
        self.0.store(false, Release);
    }
}

/// What one thread has to know to tag the handlers that it registers.
pub struct HandlerTags {
    /// The tag of the launch that it is in.
    tag: Cell<Option<usize>>,
    /// The tagged argument of the handler that it is running, which may register itself again.
    running: Cell<usize>,
}

impl HandlerTags {
    pub const fn new() -> Self {
        Self { tag: Cell::new(None), running: Cell::new(0) }
    }

    /// The thread begins to launch `graph`, in the call with this id.
    #[inline]
    pub fn begin_launch(&self, call: u64, graph: u64, has_branches: bool) {
        // The factor keeps this launch off the cache line of the last, which the completion thread is writing to.
        let tag = ((call as usize).wrapping_mul(5) % LAUNCHES) << TAG_SHIFT;
        LaunchState::of(tag).lock.store(GraphLock::index(graph), Relaxed);
        LaunchState::of(tag).has_branches.store(has_branches, Relaxed);
        self.tag.set(Some(tag));
    }

    #[inline]
    pub fn end_launch(&self) {
        self.tag.set(None);
    }

    /// The tagged form of a handler's argument, and whether the handler is new.
    fn tag(&self, argument: usize) -> Option<(usize, bool)> {
        match self.running.get() {
            running @ 1.. if untagged(running) == argument => Some((running, false)),
            _ => self.tag.get().map(|tag| (tag | argument, true)),
        }
    }
}

/// Hooks the function with which `hip` registers its handlers.
///
/// # Safety
/// HIP must still be starting. Call it once.
pub unsafe fn intercept(hip: &Object) -> Option<()> {
    // SAFETY: the caller's promise, and that is the function's type.
    unsafe { REGISTER.redirect(hip, c"hsa_amd_signal_async_handler", register as Register as *mut c_void) }
}

fn untagged(tagged: usize) -> usize {
    tagged & ((1 << TAG_SHIFT) - 1)
}

fn is_hips_handler(handler: Option<Handler>) -> bool {
    handler.map(|handler| handler as usize).is_some_and(|address| {
        HANDLER.load(Relaxed) == address || HANDLER.compare_exchange(0, address, SeqCst, SeqCst).is_ok()
    })
}

unsafe extern "C" fn register(
    signal: u64,
    condition: u32,
    value: i64,
    handler: Option<Handler>,
    argument: *mut c_void,
) -> Status {
    // SAFETY: this is that function's replacement.
    let original = unsafe { REGISTER.original::<Register>() };
    // With a greater value, the GPU waits for the handler, which runs a host function of the application's.
    let can_tag =
        |_: &_| value <= 1 && untagged(argument.addr()) == argument.addr() && is_hips_handler(handler);
    let tagged = with_thread(|thread| thread.handler_tags.tag(argument.expose_provenance())).filter(can_tag);
    let Some((tagged, is_new)) = tagged else {
        // SAFETY: they are HIP's arguments.
        return unsafe { original(signal, condition, value, handler, argument) };
    };
    let launch = LaunchState::of(tagged);
    if is_new {
        launch.last.store(tagged, Release);
    }
    launch.pending.fetch_add(1, SeqCst);
    // SAFETY: they are HIP's arguments, with a handler that calls HIP's.
    let status = unsafe { original(signal, condition, value, Some(handle), argument.with_addr(tagged)) };
    if status != HSA_STATUS_SUCCESS {
        launch.pending.fetch_sub(1, SeqCst);
    }
    status
}

/// HIP's handler never asks to be called again for the same signal, and only logs the signal's value.
unsafe extern "C" fn handle(_: i64, tagged: *mut c_void) -> bool {
    // SAFETY: it is due.
    unsafe { run_in_order(LaunchState::of(tagged.addr()), tagged.addr()) };
    false
}

/// Runs the handler that is `due`, unless that is 0, and any deferred one. The launch's last handler is deferred while
/// others are pending.
///
/// # Safety
/// Only on the completion thread.
unsafe fn run_in_order(launch: &LaunchState, due: usize) {
    // Of the two, at most one is the last.
    let mut due = [launch.deferred.swap(0, Relaxed), due];
    due.sort_by_key(|tagged| *tagged == launch.last.load(SeqCst));
    for tagged in due.into_iter().filter(|tagged| *tagged != 0) {
        let is_alone = launch.pending.load(SeqCst) == 1;
        let is_last = launch.last.load(SeqCst) == tagged;
        if is_last && !is_alone {
            launch.deferred.store(tagged, Relaxed);
            continue;
        }
        // A wait for the device gives the graph's own streams handlers too, which are due by now.
        let completions = Hip::found().map(|hip| &hip.completions);
        let later = completions.filter(|_| is_last && launch.has_branches.load(Relaxed));
        // SAFETY: it is due.
        unsafe {
            if later.and_then(|it| it.after_pass(run_late, ptr::without_provenance_mut(tagged))).is_none() {
                run(tagged);
            }
        }
    }
}

unsafe extern "C" fn run_late(tagged: *mut c_void) {
    // SAFETY: it was due when it was deferred, and this is the completion thread.
    unsafe {
        run(tagged.addr());
        run_in_order(LaunchState::of(tagged.addr()), 0);
    }
}

/// # Safety
/// HIP's handler must be due to be called with that argument.
unsafe fn run(tagged: usize) {
    let launch = LaunchState::of(tagged);
    let _graph = GraphLock::acquire_at(launch.lock.load(Relaxed));
    with_thread(|thread| {
        thread.handler_tags.running.set(tagged);
        // SAFETY: the address was stored before any handler was tagged, and the caller's promise.
        unsafe {
            let handler = std::mem::transmute::<usize, Option<Handler>>(HANDLER.load(SeqCst));
            handler.map(|handler| handler(0, ptr::with_exposed_provenance_mut(untagged(tagged))));
        }
        thread.handler_tags.running.set(0);
    });
    launch.pending.fetch_sub(1, SeqCst);
}
