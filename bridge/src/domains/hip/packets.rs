//! Ties GPU work to calls where a [`WorkSource`] sees the packets that calls submit, and HIP reports nothing.

use std::hash::BuildHasher;

use hip_sys::Class;
use rocm_otel_model::{Arguments, CorrelationId, Device, Direction, Symbol, Work};
use rustc_hash::FxBuildHasher;

use super::arguments::translate;
use super::calls::Returning;
use super::source::WorkSource;
use super::thread::with_thread;
use super::timing::{TimingDecision, TimingQueries};
use crate::channel::Producer;

/// A one-byte hash each of a kernel's grid and name. Zero means unknown, and matches anything.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct KernelFingerprint(pub [u8; 2]);

impl KernelFingerprint {
    #[inline]
    pub fn of(grid: [u32; 3], name: Option<Symbol>) -> Self {
        let byte = |hash: u64| (hash.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 32) as u32 % 255 + 1;
        let grid = if grid == [0; 3] { 0 } else { byte(FxBuildHasher.hash_one(grid)) };
        let name = name
            .filter(|name| *name != Symbol::unknown())
            .map_or(0, |name| byte(FxBuildHasher.hash_one(name)));
        Self([grid as u8, name as u8])
    }

    #[inline]
    pub fn matches(self, other: Self) -> bool {
        self.0.into_iter().zip(other.0).all(|(ours, theirs)| ours == theirs || ours == 0 || theirs == 0)
    }
}

/// Which call some GPU work belongs to. The call's id leads to its span and its context.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Tag {
    /// It was submitted in a call that is not being timed, or that has its kernel already.
    Unwanted,
    /// It was submitted outside any traced call.
    Unclaimed,
    Launch(CorrelationId, KernelFingerprint),
    /// A kernel of a graph, or of a launch on several GPUs.
    Graph(CorrelationId),
    /// A piece of a copy or a fill.
    Transfer(CorrelationId),
}

/// What a call has copied or filled.
#[derive(Clone, Copy)]
pub struct Transfer {
    pub work: Work,
    pub device: Device,
    /// The call's start and end. They are used if the CPU did the work instead of the GPU.
    pub times: (u64, u64),
}

/// Converts the number of packets that a call submitted into the timing queries that HIP's tracer would have made.
/// One copy can take any number of packets, or none.
#[inline(never)]
pub(super) fn count_packets(
    source: &dyn WorkSource,
    producer: &mut Producer,
    returning: &Returning,
) -> TimingQueries {
    let Returning { hip, function, queries: seen, start, end, .. } = *returning;
    let (packets, none) = (seen.kernels, TimingQueries { kernels: 0, copies: 0, announced: 0, ..seen });
    let queued = returning.succeeded && (packets > 0 || !hip.streams.any_capturing());
    let timed = CorrelationId::new(seen.call).filter(|_| seen.timing == TimingDecision::Time);
    let (work, is_empty) = match (function.abi.class(), translate(function, returning.args)) {
        (Class::Launch, _) => {
            if let (true, 0, Some(call)) = (queued, packets, timed) {
                let kernel = with_thread(|thread| thread.expected_kernel.get()).unwrap_or_default();
                source.launch_lacks_kernel(producer, call, kernel, start);
            }
            return TimingQueries { kernels: queued.into(), ..none };
        }
        // One command, with one more query than it has kernels.
        (Class::GraphLaunch, _) if packets > 0 => {
            return TimingQueries { kernels: packets + 1, announced: 1, ..none };
        }
        (_, Arguments::Fill { bytes }) => (Work::Fill { bytes }, bytes == Some(0)),
        (_, Arguments::Copy { bytes, direction, .. }) => {
            (Work::Copy { bytes, direction }, bytes == Some(0) || direction == Some(Direction::HostToHost))
        }
        _ => return none,
    };
    let queued = queued && (packets > 0 || !is_empty);
    if let Some(call) = timed {
        let gpu = returning.copied.map(|it| it.gpu).or(returning.stream.map(|it| it.device)).unwrap_or(0);
        let transfer = queued.then_some(Transfer { work, device: Device::Ordinal(gpu), times: (start, end) });
        source.transfer_returned(producer, call, packets, transfer);
    }
    TimingQueries { copies: queued.into(), ..none }
}

/// Notes the fingerprint of the kernel that this thread's timed launch is about to submit.
#[inline]
pub fn expect(kernel: Option<KernelFingerprint>) {
    with_thread(|thread| thread.expected_kernel.set(kernel));
}

/// Whether the work of this thread's current call is timed, or `None` outside a call.
pub fn is_timing() -> Option<bool> {
    let TimingQueries { call, timing, .. } = with_thread(|thread| thread.queries.get());
    (call != 0).then_some(timing == TimingDecision::Time)
}

/// Counts a kernel or a copy that this thread is submitting, and returns which call it belongs to.
#[inline]
pub fn claim_packet(is_kernel: bool) -> Tag {
    with_thread(|thread| {
        let (queries @ TimingQueries { call, timing, kernels: before, .. }, class) =
            (thread.queries.get(), thread.class.get());
        let call = match CorrelationId::new(call) {
            // A first launch may copy its code to the GPU.
            Some(_) if !is_kernel && class == Class::Launch && timing == TimingDecision::Time => {
                return Tag::Unwanted;
            }
            _ if thread.is_reentrant() => return Tag::Unwanted,
            None => return Tag::Unclaimed,
            Some(call) => call,
        };
        thread.queries.set(TimingQueries { kernels: before.saturating_add(1), ..queries });
        match (class, thread.expected_kernel.get()) {
            _ if timing != TimingDecision::Time => Tag::Unwanted,
            (Class::Launch, Some(kernel)) if before == 0 => Tag::Launch(call, kernel),
            (Class::Launch, Some(_)) => Tag::Unwanted,
            (Class::Launch | Class::GraphLaunch, _) => Tag::Graph(call),
            _ => Tag::Transfer(call),
        }
    })
}
