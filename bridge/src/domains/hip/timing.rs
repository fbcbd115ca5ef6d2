//! Decides HIP's timing queries, in which it asks the tracer whether to time an operation, and receives the records of
//! operations that have finished.

use std::num::NonZeroU64;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use hip_sys::{ActivityRecord, Command, OP_COPY, OP_DISPATCH};
use rocm_otel_config::Detail;
use rocm_otel_model::{Device, Operation, OperationDetails, Record, Symbol, Work};
use rustc_hash::FxHashMap;

use super::arguments::direction;
use super::thread::{Thread, ThreadState};
use super::{Hip, copy_records, replays};
use crate::channel::Counter;
use crate::os::guard::keep_errno;

const IGNORED_SLOTS: usize = 16_384;
/// Set in the correlation id that HIP is given for a graph's launch, so that a record shows whether it is of a replay.
pub const REPLAY_BIT: u64 = 1 << 63;

/// How to respond to HIP's timing queries while a call is in progress.
///
/// HIP queries about copies only when it queues one. It queries about kernels when it queues one, but also when it
/// submits or completes any timed work, and a "no" then would lose an earlier launch's record.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum TimingDecision {
    /// The call queues nothing of its own.
    NoOwnWork,
    Time,
    /// Declines the first query about kernels, which is for the launch itself.
    DeclineLaunch,
    /// Declines all queries. A graph makes one for each branch, and completes nothing on the calling thread.
    DeclineGraph,
    /// Declines kernels, which the bridge times from their packets. HIP times the copies that it runs as commands.
    ObserveGraph,
    /// As [`TimingDecision::DeclineLaunch`], while the bridge times the kernel.
    ObserveLaunch,
}

/// What HIP has put into queues on the calling thread, since its timing query about a kernel.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Submitted {
    /// HIP makes the query as it creates a launch's command, and may still reject the arguments after that.
    Nothing,
    Packets,
    /// Some went to the device's queue for cooperative kernels.
    Cooperative,
}

impl TimingDecision {
    /// Whether the call's work is to have records.
    #[inline(always)]
    pub fn is_timed(self) -> bool {
        self == Self::Time || self.is_observed()
    }

    /// Whether the bridge reads the call's packets.
    #[inline(always)]
    pub fn is_observed(self) -> bool {
        matches!(self, Self::ObserveGraph | Self::ObserveLaunch)
    }
}

/// The timing queries that HIP has made during the call in progress.
#[derive(Clone, Copy)]
pub struct TimingQueries {
    pub call: u64,
    pub timing: TimingDecision,
    pub submitted: Submitted,
    pub kernels: u32,
    pub copies: u32,
    /// The commands with kernels that HIP has announced, on releases that do.
    pub announced: u32,
}

impl TimingQueries {
    pub const OUTSIDE: Self = Self {
        call: 0,
        timing: TimingDecision::NoOwnWork,
        submitted: Submitted::Nothing,
        kernels: 0,
        copies: 0,
        announced: 0,
    };

    /// The fewest operations that a timed replay can have. HIP makes one query for each command, and one more for each
    /// kernel in it.
    pub fn min_in_graph(self) -> u32 {
        match self {
            Self { announced: 1.., copies: 0, .. } => self.kernels.saturating_sub(self.announced),
            _ => (self.kernels + self.copies) / 2,
        }
    }
}

/// Launches that HIP times although their records are not wanted, such as those that are given events.
pub struct IgnoredCalls(Box<[AtomicU64]>);

impl IgnoredCalls {
    pub fn new() -> Self {
        Self((0..IGNORED_SLOTS).map(|_| AtomicU64::new(0)).collect())
    }

    #[inline]
    pub fn add(&self, call: u64) {
        if let Some(slot) = self.slot(call) {
            slot.store(call, Relaxed);
        }
    }

    #[inline]
    pub fn has(&self, call: u64) -> bool {
        call != 0 && self.slot(call).is_some_and(|slot| slot.load(Relaxed) == call)
    }

    fn slot(&self, call: u64) -> Option<&AtomicU64> {
        self.0.get(call as usize % IGNORED_SLOTS)
    }
}

/// Responds to a timing query: whether HIP should time the `operation`.
#[inline(always)]
pub fn decide(hip: &Hip, thread: &Thread, operation: u32) -> bool {
    let queries = thread.queries.get();
    if operation != OP_DISPATCH {
        thread.queries.set(TimingQueries {
            copies: queries.copies.wrapping_add((operation == OP_COPY).into()),
            ..queries
        });
        return operation == OP_COPY && queries.timing.is_timed();
    }
    thread.queries.set(TimingQueries { kernels: queries.kernels.wrapping_add(1), ..queries });
    match queries.timing {
        TimingDecision::Time => {
            if thread.awaits_kernel_name.get() {
                name_kernel(hip, thread);
            }
            true
        }
        TimingDecision::DeclineLaunch | TimingDecision::ObserveLaunch if queries.kernels == 0 => false,
        TimingDecision::ObserveGraph => false,
        timing => decide_other_work(hip, thread, queries.call, timing),
    }
}

/// HIP has accepted the function of a first launch, and has not yet submitted it.
#[cold]
#[inline(never)]
fn name_kernel(hip: &Hip, thread: &Thread) -> Option<()> {
    thread.awaits_kernel_name.set(false);
    keep_errno(|| thread.with_existing(|state| state.calls.note_first_launch(hip, &state.recorder.producer)))
}

/// Decides a query in an untimed call, other than a launch's first. HIP is either about to report earlier work, or is
/// writing a packet to which it has given a signal for reasons of its own.
#[inline(never)]
fn decide_other_work(hip: &Hip, thread: &Thread, call: u64, timing: TimingDecision) -> bool {
    let is_submitting = thread.submission.in_progress(hip);
    if timing == TimingDecision::DeclineLaunch || (timing == TimingDecision::DeclineGraph && is_submitting) {
        hip.ignored_calls.add(call);
    }
    // After a "yes" for a packet, HIP 6.4 dereferences its timestamp pointer, which is null in an untimed copy.
    !is_submitting && timing != TimingDecision::DeclineGraph
}

/// Counts HIP's announcement that a record of `operation` will follow.
#[inline]
pub fn announce(thread: &Thread, operation: u32) {
    let queries = thread.queries.get();
    thread.queries.set(TimingQueries {
        announced: queries.announced.wrapping_add((operation == OP_DISPATCH).into()),
        ..queries
    });
}

/// One thread's cache of kernel names. It is keyed by their text, because HIP reuses their addresses.
#[derive(Default)]
pub struct KernelNames(FxHashMap<&'static [u8], Symbol>);

impl KernelNames {
    pub fn get(&mut self, text: &[u8]) -> Symbol {
        self.0.get(text).copied().unwrap_or_else(|| {
            let symbol = Symbol::new(&String::from_utf8_lossy(text));
            self.0.insert(symbol.as_str().as_bytes(), symbol);
            symbol
        })
    }
}

/// What the kernel with this name does for the application. HIP's own kernels make a graph's copies and fills, and
/// otherwise do its housekeeping.
#[inline]
pub fn work_of(name: &[u8], symbol: impl FnOnce() -> Symbol) -> Option<Work> {
    match name.strip_prefix(b"__amd_rocclr_") {
        None => Some(Work::Kernel(symbol())),
        Some(own) if own.starts_with(b"copy") => Some(Work::Copy { bytes: None, direction: None }),
        Some(own) if own.starts_with(b"fill") => Some(Work::Fill { bytes: None }),
        Some(_) => None,
    }
}

/// # Safety
/// The callback that was given `record` must still be running.
#[inline(always)]
pub unsafe fn take_record(hip: &Hip, thread: &Thread, record: &ActivityRecord) {
    if !hip.ignored_calls.has(record.correlation_id & !REPLAY_BIT) {
        // SAFETY: the caller's promise.
        thread.with_state(hip, |state| unsafe { report(hip, state, record) });
    }
}

/// # Safety
/// As for [`take_record`].
unsafe fn report(hip: &Hip, state: ThreadState, record: &ActivityRecord) {
    let call = NonZeroU64::new(record.correlation_id & !REPLAY_BIT);
    let command = record.command(&hip.runtime);
    let (start, end) = match command {
        Command::Copy(_) => copy_records::correct(record.begin_ns, record.end_ns),
        _ => (record.begin_ns, record.end_ns),
    };
    let bytes = record.bytes(command).or_else(|| record.is_linear_copy().then(|| copy_records::size(end))?);
    let work = match command {
        Command::GraphKernel if !hip.replays.wants_records() => return,
        Command::Kernel if record.correlation_id & REPLAY_BIT != 0 && replays::replaces_records() => return,
        Command::Kernel | Command::GraphKernel => {
            // SAFETY: the caller's promise.
            let name = unsafe { record.kernel_name() }.map_or(&[][..], |name| name.to_bytes());
            let Some(work) = work_of(name, || state.names.get(name)) else { return };
            work
        }
        Command::Copy(args) => Work::Copy { bytes, direction: args.map(direction) },
        Command::Fill => Work::Fill { bytes },
        Command::Other => return,
    };
    // Work without a call belongs to no sampling unit, so the span budget could not limit it.
    if call.is_none() && hip.bridge.sampler.level.current() != Detail::All {
        return state.recorder.producer.count(Counter::skipped(work.span_type()), 1);
    }
    let device = Device::Node(u16::try_from(record.device).unwrap_or(u16::MAX));
    let (queue, details) = (record.queue as u32, OperationDetails::default());
    let operation = Operation { call, work, device, queue, start, end, details };
    // The work of a call is counted as lost when the call stops waiting for it.
    if !state.recorder.producer.send(Record::Operation(operation)) && call.is_none() {
        state.recorder.producer.count(Counter::lost(work.span_type()), 1);
    }
}
