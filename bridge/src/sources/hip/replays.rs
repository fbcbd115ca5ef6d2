//! Keeps clear of the faults that HIP has in timing graph replays. `docs/rocm-releases.md` lists them.

use std::ffi::c_void;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, AtomicI32, AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use hip_sys::SUCCESS;
use rocm_otel_pipeline::{Arguments, Awaited, Call, SECOND, Stream};
use rustc_hash::FxHashSet;

use super::Hip;
use super::operations::Questions;
use super::streams::{Handle, current_device};
use crate::guard::lock;
use crate::os;
use crate::worker::Job;

const OWED_SLOTS: usize = 4_096;
const MOST_UNREPORTED: usize = 1_024;
const MANY_AHEAD: u32 = 1_000;
const MOST_DEVICES: usize = 64;
/// `hipEventDisableTiming | hipEventDisableSystemFence`.
const LIGHT_EVENT: u32 = 0x2 | 0x2000_0000;
/// How long records may trail the synchronisation that ended their replay.
const TRAIL: u64 = SECOND / 4;
/// An event may have been recorded before the replay, which is then still running.
const TRAIL_OF_EVENT: u64 = SECOND / 1_000;
const DESTROY_PATIENCE: u64 = 10 * SECOND;

pub struct Replays {
    /// Whether HIP replays a graph from stored packets, which is where HIP 6 has its faults.
    stored_packets: bool,
    /// The graphs that HIP 6 has timed, and that still exist.
    timed: Mutex<FxHashSet<u64>>,
    any_timed: AtomicBool,
    /// By correlation id, the records that a replay still owes.
    owed: Box<[AtomicI32]>,
    /// An event of the bridge's own for each device.
    events: [AtomicUsize; MOST_DEVICES],
}

impl Replays {
    /// None of the faults matters unless HIP `times` the replays.
    pub fn new(times: bool) -> Self {
        // HIP reads its flags so.
        let is_on =
            |flag: String| flag == "true" || flag.trim().parse::<i64>().is_ok_and(|number| number != 0);
        Self {
            stored_packets: times && std::env::var("DEBUG_CLR_GRAPH_PACKET_CAPTURE").map_or(true, is_on),
            timed: Mutex::default(),
            any_timed: AtomicBool::new(false),
            owed: (0..OWED_SLOTS).map(|_| AtomicI32::new(0)).collect(),
            events: [const { AtomicUsize::new(0) }; MOST_DEVICES],
        }
    }

    /// HIP 6 writes a timed replay's signals into the graph's stored packets, and leaves them there. An
    /// untimed replay would then complete signals that have come to mean other work, and hang the stream.
    /// So while such a graph exists, HIP has to time every replay, whatever becomes of the records.
    #[inline]
    pub fn must_time(&self) -> bool {
        self.any_timed.load(Relaxed)
    }

    fn change(&self, change: impl FnOnce(&mut FxHashSet<u64>) -> bool) {
        let mut timed = lock(&self.timed);
        change(&mut timed);
        self.any_timed.store(!timed.is_empty(), Relaxed);
    }

    pub fn destroyed(&self, graph: u64) {
        self.change(|timed| timed.remove(&graph));
    }

    fn owed(&self, call: u64) -> Option<&AtomicI32> {
        self.owed.get(call as usize % OWED_SLOTS)
    }

    fn owes(&self, call: u64) -> bool {
        self.owed(call).is_some_and(|owed| owed.load(Relaxed) > 0)
    }

    /// Adds to what a replay owes, or takes a record off it.
    #[inline]
    pub fn owe(&self, call: u64, records: i32) {
        if let Some(owed) = self.owed(call) {
            owed.fetch_add(records, Relaxed);
        }
    }
}

impl Hip {
    #[inline]
    pub(super) fn is_hip_6(&self) -> bool {
        self.version().is_some_and(|version| version.major < 7)
    }

    /// Notes a graph that is about to be timed, perhaps for the first time.
    #[cold]
    pub(super) fn will_time(&self, graph: u64) {
        if self.is_hip_6() && self.replays.stored_packets {
            self.replays.change(|timed| timed.insert(graph));
        }
    }

    /// Prepares a replay whose records are wanted. The thread's calls must be muted.
    ///
    /// If a replay is the first command of its batch, HIP 6 may take the stamp of its closing barrier for
    /// that of its first kernel, and gives every kernel the times of the one before. An event goes first.
    pub(super) fn before_wanted_replay(&self, call: u64, handle: Handle, device: u16) -> Option<()> {
        self.replays.owed(call)?.store(0, Relaxed);
        if !self.is_hip_6() || !self.replays.stored_packets || self.streams.any_capturing() {
            return None;
        }
        let slot = self.replays.events.get(usize::from(device))?;
        // SAFETY: the application is about to use the stream on this thread, whose last error the launch
        // then overwrites. The event is never destroyed.
        unsafe {
            if slot.load(Relaxed) == 0 && current_device(&self.runtime) == Some(device) {
                let mut event = std::ptr::null_mut();
                if (self.runtime.event_create_with_flags)(&mut event, LIGHT_EVENT) == SUCCESS {
                    slot.store(event as usize, Relaxed);
                }
            }
            let event = Some(slot.load(Relaxed)).filter(|event| *event != 0)?;
            let stream = if handle == hip_sys::STREAM_LEGACY as Handle { 0 } else { handle };
            (self.runtime.event_record)(event as *mut c_void, stream as hip_sys::Stream);
        }
        Some(())
    }

    /// The device's streams are gone, and its event may still refer to one.
    pub(super) fn forget_event(&self, device: u16) {
        if let Some(slot) = self.replays.events.get(usize::from(device)) {
            slot.store(0, Relaxed);
        }
    }

    /// HIP 7 reads a replay's kernel names even from a freed graph, and aborts. So a destruction waits for
    /// the records, also of a replay that is still running. With tracing given up, HIP reports nothing.
    #[cold]
    pub(super) fn before_destroying(&self, handle: u64) {
        let deadline = os::now() + self.bridge.exit.patience(DESTROY_PATIENCE);
        if !self.is_hip_6()
            && self.bridge.ask(deadline, |done| Job::AwaitGraph { handle, deadline, done }) != Some(true)
        {
            self.bridge.give_up("a graph was destroyed long before its replay ended, and this HIP would crash in reporting that".to_owned());
        }
    }
}

/// Counts the replays that one thread queues before it has waited for its last. Timing those can make
/// HIP 6.3 corrupt its heap, which the bridge can't prevent, so a program that makes many is told.
#[derive(Default)]
pub struct RunAhead {
    pending: bool,
    replays: u32,
}

impl RunAhead {
    pub fn replayed(&mut self, hip: &Hip) {
        static TOLD: AtomicBool = AtomicBool::new(false);
        self.replays = self.replays.saturating_add(std::mem::replace(&mut self.pending, true).into());
        let exposed = || hip.replays.must_time() && hip.version().is_some_and(|version| version.minor < 4);
        if self.replays == MANY_AHEAD && exposed() && !TOLD.swap(true, Relaxed) {
            tracing::warn!(
                "this program queues graph replays ahead, and on HIP 6.3 and earlier any tracer can then, \
                 rarely, make HIP crash; set DEBUG_CLR_GRAPH_PACKET_CAPTURE=0 to avoid that"
            );
        }
    }

    #[inline]
    pub fn waited(&mut self) {
        self.pending = false;
    }
}

/// One thread's timed replays whose records may still be to come, which is in no fixed order.
///
/// HIP 7 reads a replay's kernel names from its graph only as it reports them, which trails a
/// synchronisation by a moment. A change of a graph waits that out, or earlier kernels get new names.
#[derive(Default)]
pub struct Unreported(Vec<Replay>);

struct Replay {
    call: u64,
    graph: u64,
    stream: Option<Stream>,
    /// How long its records are worth waiting for: not at all while it may be running.
    patience: u64,
}

impl Unreported {
    pub fn add(&mut self, hip: &Hip, asked: Questions, graph: u64, stream: Option<Stream>) {
        if hip.is_hip_6() || !hip.reports_work() {
            return;
        }
        hip.replays.owe(asked.call, asked.least_in_graph() as i32);
        if self.0.len() == MOST_UNREPORTED {
            self.0.drain(..MOST_UNREPORTED / 2);
        }
        self.0.push(Replay { call: asked.call, graph, stream, patience: 0 });
    }

    /// Notes a call that has waited for the GPU.
    #[inline]
    pub fn waited(&mut self, hip: &Hip, call: &Call) {
        self.0.retain_mut(|replay| {
            let patience = match call.arguments {
                Arguments::Synchronize(Awaited::Event(_)) => TRAIL_OF_EVENT,
                Arguments::Synchronize(Awaited::Device(device))
                    if replay.stream.is_some_and(|it| it.device == device) =>
                {
                    TRAIL
                }
                _ if call.stream == replay.stream => TRAIL,
                _ => 0,
            };
            replay.patience = replay.patience.max(patience);
            hip.replays.owes(replay.call)
        });
    }

    /// Without a `graph`, any may be about to change.
    pub fn await_records(&mut self, hip: &Hip, graph: Option<u64>) {
        let start = os::now();
        for replay in self
            .0
            .extract_if(.., |replay| replay.patience > 0 && graph.is_none_or(|graph| graph == replay.graph))
        {
            while hip.replays.owes(replay.call) && os::now() < start + replay.patience {
                crate::os::sleep(Duration::from_micros(10));
            }
        }
    }
}
