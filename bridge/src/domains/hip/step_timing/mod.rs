//! Measures when each step's work starts and ends on the GPU, at a cost that does not depend on its kernels.
//!
//! A *marker* is a barrier packet with a completion signal, on which the GPU stamps the time. One goes into a hardware
//! queue before a step's first kernel there, and another after its last. The time between them is an *interval*. An
//! interval is also closed before the host waits for the GPU, and before anything else enters its queue, such as an
//! event's barrier.
//!
//! Markers are submitted below HIP, so they can't disturb a capture, the last error or the null stream's ordering.

mod intervals;
mod queues;

use std::cell::Cell;

use hip_sys::Class;
use hsa_sys::Queue;
use rocm_otel_model::StepInterval;

use self::intervals::{Progress, Work, any_open, closes};
pub use self::queues::intercept;
use self::queues::{KnownQueue, Locked, known_queues};
use super::thread::{Thread, suppressed};
use super::timing::TimingDecision;
use super::{Hip, submission};
use crate::context::steps::STEPS;
use crate::os;
use crate::os::guard::contain;

/// A copy engine is not behind any queue's markers, so a step's copies of this many bytes or more are always timed.
pub const LARGE_COPY: u64 = 256 << 10;

/// What a thread remembers of its current call.
pub struct CallMarkers {
    /// The call and the queue whose further packets change nothing, for as long as [`closes`] has this value.
    settled: Cell<(u64, *const Queue, u64)>,
    /// The queue whose interval has been opened for the packet that HIP is writing, and that packet's index.
    opened: Cell<Option<(&'static KnownQueue, u64)>>,
    /// The queue whose interval is to be closed as the call returns.
    to_close: Cell<Option<&'static KnownQueue>>,
}

impl CallMarkers {
    pub const fn new() -> Self {
        Self {
            settled: Cell::new((0, std::ptr::null(), 0)),
            opened: Cell::new(None),
            to_close: Cell::new(None),
        }
    }
}

/// What the worker learns in a tick.
pub struct Collected {
    pub intervals: Vec<StepInterval>,
    /// The steps that have more intervals to come. None if that is not known at this moment.
    pub running: Option<Vec<u32>>,
}

impl Default for Collected {
    fn default() -> Self {
        Self { intervals: Vec::new(), running: Some(Vec::new()) }
    }
}

/// Whether HIP's reservations have to go through [`mark_and_reserve`]. A full queue keeps an interval open past its step.
#[inline(always)]
pub fn is_active() -> bool {
    STEPS.current().is_some() || any_open()
}

/// Submits the markers that belong before HIP's next packets, and then calls `reserve`, which returns their first
/// index.
///
/// # Safety
/// HIP must be about to reserve slots in `queue` on this thread.
#[inline(never)]
pub unsafe fn mark_and_reserve(thread: &Thread, queue: *const Queue, reserve: impl FnOnce() -> u64) -> u64 {
    let queries = thread.queries.get();
    let queues_work = queries.timing != TimingDecision::NoOwnWork
        || matches!(thread.class.get(), Class::Copy | Class::Fill);
    if thread.markers.settled.get() == (queries.call, queue, closes()) {
        return reserve();
    }
    let work = (queries.call != 0 && queues_work).then(|| Work {
        step: thread.idle_recorder().and_then(|recorder| recorder.step()),
        call: queries.call,
    });
    // The GPU must not be held back while this waits for it.
    submission::finish(thread);
    // The lock is kept, so that no other thread's end marker can come before the packets.
    let marked = contain(None, || thread.suppressed(|| mark(thread, queue, work)));
    let index = reserve();
    if let Some((known, mut locked, Progress::Opened)) = marked {
        locked.guard.note_first_packet(index);
        thread.markers.opened.set(Some((known, index)));
    }
    index
}

/// Without `work`, the packets are something else, such as an event's barrier.
fn mark(
    thread: &Thread,
    queue: *const Queue,
    work: Option<Work>,
) -> Option<(&'static KnownQueue, Locked, Progress)> {
    let (timer, known) = (Hip::get()?.replays.timer()?, known_queues().find(|known| known.is(queue))?);
    loop {
        let mut locked = known.lock()?;
        // It is read under the lock, so that the end of a step can't miss an interval that is being opened.
        let (intervals, current) = (&mut *locked.guard, STEPS.current_serial());
        let work =
            work.map(|work| Work { step: work.step.filter(|serial| current == Some(*serial)), ..work });
        let progress = match work {
            Some(work) => intervals.add_work(timer, work),
            None => intervals
                .close_unless(timer, current)
                .and_then(|()| intervals.pause(timer))
                .and(Some(Progress::Settled)),
        };
        let Some(progress) = progress else {
            drop(locked);
            // HIP would wait in the same way, for room for its own packet.
            std::thread::yield_now();
            continue;
        };
        if let Some(Work { step, call }) = work {
            if step.is_some() && intervals.expects_no_more() {
                thread.markers.to_close.set(Some(known));
            }
            if let Progress::Settled = progress {
                thread.markers.settled.set((call, queue, closes()));
            }
        }
        return Some((known, locked, progress));
    }
}

/// Call it just before HIP rings a doorbell.
#[inline(always)]
pub fn before_doorbell(thread: &Thread) {
    #[inline(never)]
    fn note(thread: &Thread) -> Option<()> {
        let ((known, index), now) = (thread.markers.opened.take()?, os::now());
        contain(None, || known.lock().map(|mut locked| locked.guard.note_doorbell(index, now)))
    }
    if thread.markers.opened.get().is_some() {
        note(thread);
    }
}

/// Call it as each traced call returns.
#[inline(always)]
pub fn call_returns(thread: &Thread) {
    if thread.markers.to_close.get().is_some() {
        contain(None, || pause(thread, thread.markers.to_close.take()?));
    }
}

/// Closes the open interval of a step that may go on.
#[inline(never)]
fn pause(thread: &Thread, known: &'static KnownQueue) -> Option<()> {
    let timer = Hip::get()?.replays.timer()?;
    thread.suppressed(|| known.lock()?.guard.pause(timer))
}

/// Closes the open intervals before the host waits, since a later marker would add the host's next work to them.
pub fn before_wait(thread: &Thread) {
    if STEPS.current().is_some() {
        known_queues().for_each(|known| _ = pause(thread, known));
    }
}

impl Hip {
    /// Closes the intervals of the steps that the host has left. Where a queue is full, its next packet or the worker
    /// does that later.
    pub fn close_left_steps(&self) {
        // Once the exit has begun, only the worker knows whether ROCr is still there.
        if let Some(timer) = self.replays.timer().filter(|_| !self.bridge.exit.has_begun()) {
            let close = |mut locked: Locked| _ = locked.guard.close_unless(timer, STEPS.current_serial());
            suppressed(|| known_queues().filter_map(KnownQueue::lock).for_each(close));
        }
    }

    /// Closes every interval of a process that is ending, and submits a marker to each queue. Returns whether it could,
    /// so that the GPUs are idle once the markers have passed. Only the worker calls it.
    pub fn probe_queues(&self) -> bool {
        let mut is_probed = false;
        if let Some(timer) = self.replays.timer() {
            let probe = |known: &KnownQueue| known.try_lock()?.probe(timer);
            let probe_all = |_: &mut _| {
                let (mut queues, mut probed) = (0, 0);
                for known in known_queues() {
                    queues += 1;
                    probed += usize::from(probe(known).is_some());
                }
                is_probed = queues > 0 && probed == queues;
            };
            suppressed(|| timer.while_open(probe_all));
        }
        is_probed
    }

    /// Whether the worker has collected every marker.
    pub fn have_markers_passed(&self) -> bool {
        known_queues().all(|known| known.try_lock().is_some_and(|intervals| intervals.is_empty()))
    }

    /// Takes the intervals that are over. Only the worker calls it.
    pub fn collect_steps(&self) -> Collected {
        let mut collected = Collected::default();
        let Some(timer) = self.replays.timer() else { return collected };
        let collect = |freed: &mut Vec<_>| {
            for known in known_queues() {
                let Some(mut intervals) = known.try_lock() else {
                    collected.running = None;
                    continue;
                };
                intervals.close_unless(timer, STEPS.current_serial());
                intervals.collect(timer, &mut collected.intervals, freed);
                collected.running.iter_mut().for_each(|running| running.extend(intervals.steps()));
            }
        };
        suppressed(|| timer.while_open(collect));
        collected
    }
}
