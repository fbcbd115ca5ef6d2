//! Counts and times the kernels of graph replays, and times cooperative kernels in the same way.
//!
//! No release of HIP up to 7.2 can time a replay safely: `docs/contributing/rocm-internals.md` lists the faults. So HIP
//! is not asked to. The `observer` reads the packets that a timed replay submits, and gives each kernel dispatch a
//! completion signal from the `timer`, on which the GPU stamps its start and end. `branch_times` times the kernels
//! that have a signal of HIP's instead, and `copies` matches each copy to its node. `handlers` keeps HIP from reading a
//! freed graph, which it does under any tracer, even if the replay is not timed.

mod branch_times;
mod copies;
mod handlers;
mod observer;
mod timer;

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};

use hsa_sys::Rocr;
use rocm_otel_model::SECOND;
use rocm_otel_preload::Object;

pub use self::branch_times::replaces_records;
pub use self::copies::GraphCopies;
pub use self::handlers::{GraphLock, HandlerTags};
pub use self::observer::{Observed, Observer};
pub use self::timer::Timer;
use super::timing::TimingDecision;
use super::{Hip, step_timing, submission};

/// The longest that a replay is assumed to stay in flight.
const IN_FLIGHT_FOR: u64 = 60 * SECOND;

#[derive(Default)]
pub struct Replays {
    /// None if HIP's packets can't be seen.
    timer: Option<Timer>,
    /// Whether HIP has been asked to time any replay.
    any_timed_by_hip: AtomicBool,
    /// Whether HIP is to time all replays from now on.
    needs_hip_timing: AtomicBool,
    /// Whether HIP has submitted a launch from a thread of its own, as it does without direct dispatch.
    misses_launches: AtomicBool,
    /// Until when a graph that has been destroyed may still have a replay in flight.
    may_free_until: AtomicU64,
}

impl Replays {
    /// For the HIP in `object`, which must still be starting.
    pub fn new(object: Option<&Object>) -> Self {
        static HAS_INTERCEPTED: AtomicBool = AtomicBool::new(false);
        // Only the first runtime of a process is traced.
        let timer = object.filter(|_| !HAS_INTERCEPTED.swap(true, Relaxed)).and_then(|hip| {
            // SAFETY: HIP is starting, and this is the first time.
            unsafe {
                handlers::intercept(hip);
                submission::intercept(hip)?;
                branch_times::intercept(hip);
                step_timing::intercept(hip);
            }
            Rocr::of(hip).map(Timer::new)
        });
        Self { timer, ..Self::default() }
    }

    #[inline]
    pub fn timer(&self) -> Option<&Timer> {
        self.timer.as_ref()
    }

    /// Stops reading the packets of a HIP that writes them in a way that has not been tested.
    pub fn require_hip_timing(&self) {
        self.needs_hip_timing.store(true, Relaxed);
    }

    #[inline]
    pub fn needs_hip_timing(&self) -> bool {
        self.needs_hip_timing.load(Relaxed)
    }

    pub fn note_missed_launch(&self) {
        self.misses_launches.store(true, Relaxed);
    }

    pub fn note_destruction(&self, time: u64) {
        self.may_free_until.fetch_max(time + IN_FLIGHT_FOR, Relaxed);
    }

    /// Whether HIP's completion thread may be about to free a graph. That waits for the graph's own streams, which
    /// share hardware queues with others. Behind a host function, which only that thread can run, it would wait for
    /// ever.
    pub fn may_free_graph(&self, now: u64) -> bool {
        now < self.may_free_until.load(Relaxed)
    }

    /// Whether HIP's records of a graph's stored packets are wanted. HIP 6.3 sometimes makes one unasked, from the
    /// timestamps of a barrier.
    #[inline]
    pub fn wants_records(&self) -> bool {
        self.any_timed_by_hip.load(Relaxed)
    }
}

impl Hip {
    /// How to have a cooperative launch timed. HIP's own times for it begin while the kernel still waits for its
    /// stream.
    pub(super) fn cooperative_timing(&self) -> TimingDecision {
        let Replays { timer, misses_launches, .. } = &self.replays;
        let can_observe = timer.is_some() && !misses_launches.load(Relaxed) && !self.quirks().is_untested;
        if can_observe && self.reports_work() { TimingDecision::ObserveLaunch } else { TimingDecision::Time }
    }

    /// How to have a replay timed, if there is a safe way. `needs_hip_timing` means that its packets are unreliable.
    pub(super) fn replay_timing(&self, needs_hip_timing: bool) -> Option<TimingDecision> {
        static HAS_WARNED: AtomicBool = AtomicBool::new(false);
        match &self.replays.timer {
            _ if !self.reports_work() => Some(TimingDecision::Time),
            Some(_) if !needs_hip_timing => Some(TimingDecision::ObserveGraph),
            None if self.quirks().crashes_timing_graphs => {
                if !HAS_WARNED.swap(true, Relaxed) {
                    tracing::warn!(
                        "the kernels of graphs are not counted: this HIP's calls into ROCr can't be seen, and \
                         HIP 6 crashes if it times a graph itself"
                    );
                }
                None
            }
            _ => {
                self.replays.any_timed_by_hip.fetch_or(!self.quirks().crashes_timing_graphs, Relaxed);
                Some(TimingDecision::Time)
            }
        }
    }

    /// Sends the records of replayed kernels that have finished. Only the worker calls it.
    pub fn collect_replays(&self) {
        if let Some(timer) = &self.replays.timer {
            super::suppressed(|| timer.collect(&self.bridge.channel));
        }
    }

    /// Makes no more calls into ROCr for replays, since it is about to be torn down.
    pub fn stop_timing_replays(&self, deadline: u64) {
        if let Some(timer) = &self.replays.timer {
            super::suppressed(|| timer.close(deadline));
        }
    }
}
