//! Scratch memory, as the command processor asks ROCr for it and gives it back.
//!
//! It stops the queue, and says why in the queue's `queue_inactive_signal`. ROCr clears that when it is done.

use std::sync::atomic::Ordering::{Acquire, Release};
use std::sync::atomic::{AtomicU32, AtomicU64};

use super::aql::Signal;
use super::{Processor, Queue};
use crate::clock;
use crate::driver::memory::Memory;

const INSUFFICIENT: i64 = 1;
const USED_ONCE: i64 = 512;
/// In `queue_properties`.
const USE_ONCE: u32 = 1 << 4;

/// ROCr's `amd_queue_t`, from `read_dispatch_id` on.
#[repr(C)]
struct Descriptor {
    read_index: AtomicU64,
    other: [AtomicU64; 5],
    lane_bytes: AtomicU32,
    properties: AtomicU32,
    more: AtomicU64,
    inactive_signal: AtomicU64,
}

/// Why the queue has stopped, and since when.
#[derive(Clone, Copy)]
pub(super) enum Stop {
    Asking { since_ns: u64 },
    Returning,
}

fn parts<'a>(queue: &Queue, memory: &'a Memory) -> (&'a Descriptor, &'a Signal) {
    // SAFETY: an AQL queue's read index is a field of its descriptor, whose signal lives as long as the queue.
    unsafe {
        let descriptor = &*std::ptr::from_ref(queue.read).cast::<Descriptor>();
        (descriptor, &*memory.translate(descriptor.inactive_signal.load(Acquire)))
    }
}

/// Whether a dispatch that needs `lane_bytes` for each work-item may begin.
pub(super) fn is_ready(
    processor: &mut Processor,
    queue: &mut Queue,
    memory: &Memory,
    lane_bytes: u32,
) -> bool {
    let (descriptor, signal) = parts(queue, memory);
    match queue.stop {
        Some(_) if signal.value.load(Acquire) != 0 => return false,
        // ROCr clears the signal first, and the next dispatch must not see this.
        Some(Stop::Returning) if descriptor.properties.load(Acquire) & USE_ONCE != 0 => return false,
        Some(Stop::Asking { since_ns }) => {
            processor.ledger.record(queue.entry("scratch", since_ns, clock::now_ns(), lane_bytes.into()));
        }
        _ => {}
    }
    queue.stop = None;
    if lane_bytes > descriptor.lane_bytes.load(Acquire) {
        queue.stop = Some(Stop::Asking { since_ns: clock::now_ns() });
        interrupt(processor, signal, INSUFFICIENT);
    }
    queue.stop.is_none()
}

/// Gives the memory back after a dispatch, if ROCr lent it for one only.
pub(super) fn after_dispatch(processor: &Processor, queue: &mut Queue, memory: &Memory) {
    let (descriptor, signal) = parts(queue, memory);
    if descriptor.properties.load(Acquire) & USE_ONCE != 0 {
        queue.stop = Some(Stop::Returning);
        interrupt(processor, signal, USED_ONCE);
    }
}

fn interrupt(processor: &Processor, signal: &Signal, reason: i64) {
    signal.value.store(reason, Release);
    processor.events.raise(signal.event.load(Acquire));
}
