//! AQL packets: kernel dispatches and barriers, and the signals that they wait on and complete.

use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicI64, AtomicU16, AtomicU32, AtomicU64};

use super::{Processor, Queue, scratch};
use crate::clock::{self, NS_PER_TICK};
use crate::driver::memory::Memory;
use crate::holds::Hold;

const PACKET_BYTES: u64 = 64;
const VENDOR: u8 = 0;
const INVALID: u8 = 1;
const DISPATCH: u8 = 2;
const BARRIER_AND: u8 = 3;
/// In the third byte of a vendor packet.
const VENDOR_BARRIER_VALUE: u8 = 2;
/// A kernel up to this long is spun through, since a sleep would take longer.
const SHORT_KERNEL_NS: u64 = 10_000;

/// The start of ROCr's `amd_signal_t`.
#[repr(C)]
pub(super) struct Signal {
    kind: i64,
    pub value: AtomicI64,
    mailbox: AtomicU64,
    pub event: AtomicU32,
    start_ticks: AtomicU64,
    end_ticks: AtomicU64,
}

/// The kernel in flight on a queue.
pub(super) struct Kernel {
    /// Its word in the ledger.
    kind: &'static str,
    begin_ns: u64,
    /// When its set time began to run, which a hold puts off.
    working_since_ns: u64,
    hold: Option<Hold>,
}

/// Retires the queue's next packet. False if there is none, or it has to wait.
pub(super) fn step(processor: &mut Processor, queue: &mut Queue, memory: &Memory) -> bool {
    let index = queue.read.load(Relaxed);
    if index >= queue.write.load(Acquire) {
        return false;
    }
    let slot: *mut [u64; 8] = queue.packet_at(index * PACKET_BYTES);
    // SAFETY: the slot is in the ring, and the runtime publishes a packet by storing its header.
    let header = unsafe { AtomicU16::from_ptr(slot.cast()) };
    let kind = header.load(Acquire) as u8;
    if kind == INVALID {
        return false;
    }
    // SAFETY: a published packet is left alone until the read index has passed it.
    let packet = unsafe { slot.read() };
    // SAFETY: a packet's signals are null, or live until it retires, as `Queue::new` demands.
    let signal = |handle: u64| unsafe { memory.translate::<Signal>(handle).as_ref() };
    let value = |handle: u64| signal(handle).map(|signal| signal.value.load(Acquire));

    let spills = processor.scratch && kind == DISPATCH;
    if spills && queue.running.is_none() && !scratch::is_ready(processor, queue, memory, packet[3] as u32) {
        return false;
    }
    // A real GPU goes on to a packet that is waiting at once, however late this thread is woken.
    let due_ns = (index < queue.published && !spills).then_some(queue.free_since_ns + NS_PER_TICK);
    let is_free_barrier = packet[1] == 0 && (kind == VENDOR || packet[2..6] == [0; 4]);
    let times = match kind {
        DISPATCH => run_kernel(processor, queue, &packet, memory, due_ns),
        _ => may_pass(kind, &packet, value)
            .then(|| due_ns.filter(|_| is_free_barrier).unwrap_or_else(clock::now_ns))
            .map(|now| (now, now)),
    };
    let Some((begin_ns, end_ns)) = times else { return false };
    queue.free_since_ns = end_ns;
    if spills {
        scratch::after_dispatch(processor, queue, memory);
    }
    header.store(INVALID.into(), Release);
    queue.read.store(index + 1, Release);
    if packet[7] != 0
        && let Some(completion) = signal(packet[7])
    {
        complete(processor, completion, begin_ns, end_ns);
    }
    true
}

/// The index of the first packet that is not published.
fn published(queue: &Queue) -> u64 {
    let (read, write) = (queue.read.load(Relaxed), queue.write.load(Acquire));
    let end = write.min(read + queue.ring_bytes / PACKET_BYTES);
    // SAFETY: the slot is in the ring, and the runtime publishes a packet by storing its header.
    let header =
        |index: u64| unsafe { AtomicU16::from_ptr(queue.packet_at(index * PACKET_BYTES)) }.load(Acquire);
    (queue.published.max(read)..end).find(|index| header(*index) as u8 == INVALID).unwrap_or(end)
}

/// Starts or continues the kernel at the head of the queue. Once it is over, its begin and end.
fn run_kernel(
    processor: &mut Processor,
    queue: &mut Queue,
    packet: &[u64; 8],
    memory: &Memory,
    due_ns: Option<u64>,
) -> Option<(u64, u64)> {
    let grid_x = (packet[1] >> 32) as u32;
    let duration_ns = processor.timing.duration_ns(grid_x);
    // It is read before the clock, so these packets were published by then.
    let published = (duration_ns > SHORT_KERNEL_NS).then(|| published(queue));
    let mut now = clock::now_ns();
    let gpu_id = queue.node.gpu_id();
    let kernel = queue.running.get_or_insert_with(|| {
        // SAFETY: the packet is valid until it retires, as `Queue::new` demands, and the hold ends before.
        let hold = unsafe { processor.holds.of(packet, grid_x, memory, now) };
        if matches!(hold, Some(Hold::Fault)) {
            processor.events.fault(gpu_id);
        }
        let kind = if matches!(hold, Some(Hold::Peers(_))) { "collective" } else { "kernel" };
        let begin_ns = due_ns.filter(|_| hold.is_none()).map_or(now, |due_ns| due_ns.min(now));
        Kernel { kind, begin_ns, working_since_ns: begin_ns, hold }
    });
    let Kernel { kind, begin_ns, .. } = *kernel;
    if let Some(hold) = &mut kernel.hold {
        let Some(released_ns) = processor.holds.released(hold, now) else {
            queue.activity.kernels.book(begin_ns, u64::MAX, now);
            return None;
        };
        (kernel.hold, kernel.working_since_ns) = (None, released_ns);
    }
    let end_ns = kernel.working_since_ns + duration_ns;
    queue.activity.kernels.book(begin_ns, end_ns, now);
    while now < end_ns {
        if let Some(published) = published {
            queue.published = published;
            return None;
        }
        now = clock::now_ns();
    }
    queue.running = None;
    processor.ledger.record(queue.entry(kind, begin_ns, end_ns, grid_x.into()));
    Some((begin_ns, end_ns))
}

/// Whether a packet other than a dispatch has nothing left to wait for.
fn may_pass(kind: u8, packet: &[u64; 8], value: impl Fn(u64) -> Option<i64>) -> bool {
    match kind {
        BARRIER_AND => packet[1..6].iter().all(|&handle| handle == 0 || value(handle) == Some(0)),
        VENDOR if (packet[0] >> 16) as u8 == VENDOR_BARRIER_VALUE => value(packet[1]).is_none_or(|value| {
            let (value, wanted) = (value & packet[3] as i64, packet[2] as i64);
            [value == wanted, value != wanted, value < wanted, value >= wanted][packet[4] as usize & 3]
        }),
        _ => true,
    }
}

fn complete(processor: &mut Processor, signal: &Signal, begin_ns: u64, end_ns: u64) {
    processor.ledger.flush();
    // Read first: once its value drops, the runtime may destroy the signal.
    let event = if signal.mailbox.load(Relaxed) == 0 { 0 } else { signal.event.load(Relaxed) };
    signal.start_ticks.store(begin_ns / NS_PER_TICK, Relaxed);
    signal.end_ticks.store(end_ns / NS_PER_TICK, Relaxed);
    signal.value.fetch_sub(1, AcqRel);
    if event != 0 {
        processor.events.raise(event);
    }
}
