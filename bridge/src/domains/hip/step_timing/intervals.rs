//! One hardware queue's intervals, from their first marker to their record.

use std::ptr::NonNull;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use hsa_sys::{Agent, Queue, Signal};
use rocm_otel_model::{SECOND, StepInterval};

use crate::context::steps::STEPS;
use crate::domains::hip::replays::Timer;
use crate::os;

/// After this many intervals in one queue, a step's next one stays open until the step ends.
const MAX_INTERVALS: u32 = 64;
/// An end marker is late if its queue is empty, and the last work was submitted this long ago.
const LATE: u64 = SECOND / 20_000;

static CLOSES: AtomicU64 = AtomicU64::new(0);
static OPEN: AtomicU64 = AtomicU64::new(0);

/// Whether any queue has an open interval.
#[inline(always)]
pub fn any_open() -> bool {
    OPEN.load(Relaxed) > 0
}

/// A number that changes whenever an interval is closed in any queue.
#[inline]
pub fn closes() -> u64 {
    CLOSES.load(Relaxed)
}

/// Work that is about to enter the queue.
#[derive(Clone, Copy)]
pub struct Work {
    /// The current step, if the work belongs to that.
    pub step: Option<u32>,
    pub call: u64,
}

pub enum Progress {
    /// An interval begins before the work, provided that its first packet is a kernel.
    Opened,
    /// Nothing more is needed for the work.
    Settled,
}

#[derive(Clone, Copy)]
struct Attached {
    queue: NonNull<Queue>,
    agent: Agent,
}

// SAFETY: the queue allows several producers.
unsafe impl Send for Attached {}

struct Open {
    serial: u32,
    /// None if the timer had no signal left.
    start: Option<Signal>,
    /// The index of the packet after the marker, until that is known to be a kernel. HIP may first submit a barrier
    /// that waits for another queue, and that wait is not the step's time.
    first_packet: Option<u64>,
    /// When HIP had written its first packet, if that is known. An idle GPU passes the marker without waiting for it.
    published: u64,
    last_submission: u64,
    uncertain: u64,
}

struct Closed {
    /// None for a marker that turned out to begin nothing.
    serial: Option<u32>,
    markers: [Option<Signal>; 2],
    published: u64,
    uncertain: u64,
    agent: Agent,
    /// Whether its queue is destroyed, after which its markers never complete.
    is_abandoned: bool,
}

/// What the latest step has done in the queue.
#[derive(Default)]
struct Counts {
    serial: u32,
    last_call: u64,
    calls: u32,
    intervals: u32,
}

#[derive(Default)]
pub struct Intervals {
    attached: Option<Attached>,
    id: u32,
    open: Option<Open>,
    closed: Vec<Closed>,
    counts: Counts,
    /// After how many calls an earlier step had submitted all its work, if its end marker came late. Nothing tells a
    /// step's last launch as it is made, but most steps are like the one before.
    expected_calls: Option<u32>,
}

impl Intervals {
    /// The queue must exist until [`Intervals::detach`].
    pub fn attach(&mut self, queue: &Queue, agent: Agent) {
        self.attached = Some(Attached { queue: queue.into(), agent });
        (self.id, self.counts, self.expected_calls) = (queue.id() as u32, Counts::default(), None);
    }

    pub fn detach(&mut self) {
        self.push_closed(None, true);
        self.attached = None;
        self.closed.iter_mut().for_each(|closed| closed.is_abandoned = true);
    }

    fn queue<'a>(&self) -> Option<&'a Queue> {
        // SAFETY: it is attached only while it exists, and it can't be detached while `self` is borrowed.
        self.attached.map(|attached| unsafe { attached.queue.as_ref() })
    }

    /// Closes and opens intervals as the work requires. Returns `None` if there is no room yet for a marker.
    pub fn add_work(&mut self, timer: &Timer, Work { step, call }: Work) -> Option<Progress> {
        self.confirm(timer);
        self.close_unless(timer, STEPS.current_serial())?;
        match (self.open.as_mut(), step) {
            (Some(open), Some(serial)) if open.serial == serial => {}
            (Some(open), None) if self.counts.intervals > MAX_INTERVALS => open.uncertain = u64::MAX,
            _ => self.close(timer)?,
        }
        let Some(serial) = step else { return Some(Progress::Settled) };
        if self.counts.serial != serial {
            self.counts = Counts { serial, ..Counts::default() };
        }
        if std::mem::replace(&mut self.counts.last_call, call) != call {
            self.expected_calls.take_if(|expected| *expected == self.counts.calls);
            self.counts.calls = self.counts.calls.saturating_add(1);
        }
        if self.open.is_some() {
            self.add_idle_time(timer);
            return Some(Progress::Settled);
        }
        let start = self.submit_marker(timer)?;
        self.counts.intervals = self.counts.intervals.saturating_add(1);
        OPEN.fetch_add(1, Relaxed);
        self.open = Some(Open {
            serial,
            start,
            first_packet: None,
            published: 0,
            last_submission: os::now(),
            uncertain: 0,
        });
        Some(Progress::Opened)
    }

    /// Call it after [`Progress::Opened`], with the index that HIP has reserved.
    pub fn note_first_packet(&mut self, index: u64) {
        self.open.iter_mut().for_each(|open| open.first_packet = Some(index));
    }

    /// Call it as HIP rings the doorbell for the packet with this index.
    pub fn note_doorbell(&mut self, index: u64, now: u64) {
        if let Some(open) = self.open.as_mut().filter(|open| open.first_packet == Some(index)) {
            (open.published, open.last_submission) = (now, now);
        }
    }

    /// Whether the step is expected to submit nothing here after the current call.
    pub fn expects_no_more(&self) -> bool {
        self.expected_calls == Some(self.counts.calls)
    }

    /// Closes the open interval of a step that may go on, unless that has had too many. Returns `None` if the queue is
    /// full.
    pub fn pause(&mut self, timer: &Timer) -> Option<()> {
        if self.counts.intervals <= MAX_INTERVALS {
            return self.close(timer);
        }
        self.add_idle_time(timer);
        Some(())
    }

    /// Closes the open interval, unless it belongs to the step `current`. Returns `None` if the queue is full.
    pub fn close_unless(&mut self, timer: &Timer, current: Option<u32>) -> Option<()> {
        match self.open.as_ref().is_some_and(|open| Some(open.serial) != current) {
            true => self.close(timer),
            false => Some(()),
        }
    }

    /// Closes any open interval, and submits a marker that shows when all the queue's work so far has finished.
    pub fn probe(&mut self, timer: &Timer) -> Option<()> {
        self.close(timer)?;
        if let Some(Attached { agent, .. }) = self.attached {
            let markers = [Some(self.submit_marker(timer)??), None];
            self.closed.push(Closed {
                serial: None,
                markers,
                published: 0,
                uncertain: 0,
                agent,
                is_abandoned: false,
            });
        }
        Some(())
    }

    /// Whether all its markers have been collected.
    pub fn is_empty(&self) -> bool {
        self.open.is_none() && self.closed.is_empty()
    }

    /// Returns `None` if the queue is full.
    fn close(&mut self, timer: &Timer) -> Option<()> {
        self.confirm(timer);
        if self.open.is_some() {
            if self.add_idle_time(timer) > Some(LATE) {
                self.expected_calls = Some(self.counts.calls);
            }
            CLOSES.fetch_add(1, Relaxed);
            let end = self.submit_marker(timer)?;
            self.push_closed(end, true);
        }
        Some(())
    }

    /// Gives up the open interval if its first packet was not a kernel. Another thread may not have written that yet.
    fn confirm(&mut self, timer: &Timer) {
        if let Some((index, queue)) = self.open.as_mut().and_then(|open| open.first_packet.take()).zip(self.queue())
            // SAFETY: ROCr is running while one of its queues exists.
            && (queue.is_published(index) || index < unsafe { timer.rocr.backlog(queue) }.start)
            && !queue.has_kernel_at(index)
        {
            self.counts.intervals = self.counts.intervals.saturating_sub(1);
            self.push_closed(None, false);
        }
    }

    fn push_closed(&mut self, end: Option<Signal>, is_wanted: bool) {
        if let Some((Open { serial, start, published, uncertain, .. }, Attached { agent, .. })) =
            self.open.take().zip(self.attached)
        {
            OPEN.fetch_sub(1, Relaxed);
            let serial = is_wanted.then_some(serial);
            self.closed.push(Closed {
                serial,
                markers: [start, end],
                published,
                uncertain,
                agent,
                is_abandoned: false,
            });
        }
    }

    /// If the queue is empty, the GPU may have been idle since the last submission. Returns that time.
    fn add_idle_time(&mut self, timer: &Timer) -> Option<u64> {
        // SAFETY: ROCr is running while one of its queues exists.
        let is_empty = unsafe { timer.rocr.backlog(self.queue()?) }.is_empty();
        let (open, now) = (self.open.as_mut()?, os::now());
        let gap = now.saturating_sub(std::mem::replace(&mut open.last_submission, now));
        is_empty.then_some(())?;
        open.uncertain = open.uncertain.saturating_add(gap);
        Some(gap)
    }

    /// Returns the marker's signal if there was one to be had, or `None` if the queue is full.
    fn submit_marker(&self, timer: &Timer) -> Option<Option<Signal>> {
        // SAFETY: ROCr is running while one of its queues exists, and the timer's signals are ready for a packet.
        unsafe {
            let Some((queue, signal)) = self.queue().and_then(|queue| Some((queue, timer.take_signal()?)))
            else {
                return Some(None);
            };
            if timer.rocr.submit_barrier(queue, signal).is_none() {
                timer.return_signal(signal);
                return None;
            }
            Some(Some(signal))
        }
    }

    /// Moves the intervals that are over to `finished`, and their signals to `freed`. The timer must stay open.
    pub fn collect(&mut self, timer: &Timer, finished: &mut Vec<StepInterval>, freed: &mut Vec<Signal>) {
        self.closed.retain(|&Closed { serial, markers, published, uncertain, agent, is_abandoned }| {
            // SAFETY: the signals are the timer's until they are freed, and ROCr runs while that is open.
            unsafe {
                let is_complete = markers.iter().flatten().all(|signal| signal.is_complete());
                if !is_complete && !is_abandoned {
                    return true;
                }
                let [start, end] =
                    markers.map(|signal| Some(timer.times(agent, signal.filter(|_| is_complete)?)?[1]));
                let times = start.zip(end).map(|(start, end)| (start.max(published.min(end)), end));
                let interval = |serial| StepInterval { serial, queue: self.id, times, uncertain };
                finished.extend(serial.map(interval));
            }
            freed.extend(markers.into_iter().flatten());
            false
        });
        self.closed.shrink_to(2 * self.closed.len() + 1_024);
    }

    /// The steps that have intervals here. One may be listed several times.
    pub fn steps(&self) -> impl Iterator<Item = u32> {
        self.closed
            .iter()
            .filter_map(|closed| closed.serial)
            .chain(self.open.as_ref().map(|open| open.serial))
    }
}
