//! HIP's GPU operations: the question whether to time one, and the record of one that has finished.

use std::num::NonZeroU64;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use hip_sys::{ActivityRecord, Command, OP_COPY, OP_DISPATCH};
use rocm_otel_pipeline::{Device, Operation, Particulars, Record, Symbol, Work};
use rocm_otel_settings::Detail;
use rustc_hash::FxHashMap;

use super::Hip;
use super::arguments::direction;
use super::local::{Local, Thread};
use crate::bus::Counter;

const STRAY_SLOTS: usize = 16_384;

/// How to answer while a call is in progress.
///
/// HIP asks about copies only when it queues one. It asks about kernels when it queues one, but also when
/// it submits or completes any timed work, and a "no" then would lose an earlier launch's record.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Answer {
    /// The call queues nothing of its own.
    Bystander,
    Time,
    /// Its first question about kernels is its own.
    DeclineLaunch,
    /// A graph asks for each of its branches, and completes nothing on the calling thread.
    DeclineGraph,
    /// The graph has to be timed, and its records are not wanted.
    DiscardGraph,
}

/// The questions of the call in progress.
#[derive(Clone, Copy)]
pub struct Questions {
    pub call: u64,
    pub answer: Answer,
    pub kernels: u32,
    pub copies: u32,
    /// The commands with kernels that HIP has announced, on releases that do.
    pub announced: u32,
}

impl Questions {
    pub const OUTSIDE: Self =
        Self { call: 0, answer: Answer::Bystander, kernels: 0, copies: 0, announced: 0 };

    /// At least how many operations a timed replay has. HIP asks once for each command, and once more for
    /// each kernel in it.
    pub fn least_in_graph(self) -> u32 {
        match self {
            Self { announced: 1.., copies: 0, .. } => self.kernels.saturating_sub(self.announced),
            _ => (self.kernels + self.copies) / 2,
        }
    }
}

/// Launches that HIP times although their records are not wanted, such as those that are given events.
pub struct Strays(Box<[AtomicU64]>);

impl Strays {
    pub fn new() -> Self {
        Self((0..STRAY_SLOTS).map(|_| AtomicU64::new(0)).collect())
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
        self.0.get(call as usize % STRAY_SLOTS)
    }
}

/// Whether HIP should time the `operation` that it asks about.
#[inline(always)]
pub fn answer(hip: &Hip, thread: &Thread, operation: u32) -> bool {
    let questions = thread.questions.get();
    if operation != OP_DISPATCH {
        thread.questions.set(Questions {
            copies: questions.copies.wrapping_add((operation == OP_COPY).into()),
            ..questions
        });
        return operation == OP_COPY && questions.answer == Answer::Time;
    }
    thread.questions.set(Questions { kernels: questions.kernels.wrapping_add(1), ..questions });
    if questions.answer != Answer::DeclineLaunch {
        return questions.answer != Answer::DeclineGraph;
    }
    if questions.kernels > 0 {
        hip.strays.add(questions.call);
    }
    questions.kernels > 0
}

/// Notes HIP's word that a record of `operation` will follow.
#[inline]
pub fn announce(thread: &Thread, operation: u32) {
    let questions = thread.questions.get();
    thread.questions.set(Questions {
        announced: questions.announced.wrapping_add((operation == OP_DISPATCH).into()),
        ..questions
    });
}

/// One thread's cache of kernel names. HIP reuses their addresses, so it goes by their text.
#[derive(Default)]
pub struct Names(FxHashMap<&'static [u8], Symbol>);

impl Names {
    pub fn get(&mut self, text: &[u8]) -> Symbol {
        self.0.get(text).copied().unwrap_or_else(|| {
            let symbol = Symbol::new(&String::from_utf8_lossy(text));
            self.0.insert(symbol.as_str().as_bytes(), symbol);
            symbol
        })
    }
}

/// # Safety
/// The callback that was given `record` must still be running.
pub unsafe fn report(hip: &Hip, local: Local, record: &ActivityRecord) {
    let call = NonZeroU64::new(record.correlation_id);
    hip.replays.owe(record.correlation_id, -1);
    let bytes = record.bytes().filter(|bytes| *bytes > 0);
    let work = match record.command() {
        // SAFETY: the caller's promise.
        Command::Kernel => match unsafe { record.kernel_name() }.map_or(&[][..], |name| name.to_bytes()) {
            // A graph may show its copies and fills only as the kernels that HIP does them with.
            name if name.starts_with(b"__amd_rocclr_copy") => Work::Copy { bytes: None, direction: None },
            name if name.starts_with(b"__amd_rocclr_fill") => Work::Fill { bytes: None },
            name => Work::Kernel(local.names.get(name)),
        },
        Command::Copy(told) => Work::Copy { bytes, direction: told.map(direction) },
        Command::Fill => Work::Fill { bytes },
        Command::Other => return,
    };
    // Work that no call claims belongs to no unit, so no budget could hold it.
    if call.is_none() && hip.bridge.sampler.level.current() != Detail::All {
        return local.recorder.outlet.count(Counter::skipped(work.span_type()), 1);
    }
    let device = Device::Node(u16::try_from(record.device).unwrap_or(u16::MAX));
    let operation = Operation {
        call,
        work,
        device,
        queue: record.queue as u32,
        start: record.begin_ns,
        end: record.end_ns,
        particulars: Particulars::default(),
    };
    // The work of a call is counted as lost when the call stops waiting for it.
    if !local.recorder.outlet.send(Record::Operation(operation)) && call.is_none() {
        local.recorder.outlet.count(Counter::lost(work.span_type()), 1);
    }
}
