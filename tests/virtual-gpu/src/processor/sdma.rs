//! SDMA packets: the copy engine's copies and fills, and the polls and fences around them.

use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicU32, AtomicU64};

use super::{Processor, Queue};
use crate::clock::{self, NS_PER_TICK};
use crate::driver::memory::Memory;

const NOP: u8 = 0;
const COPY: u8 = 1;
const FENCE: u8 = 5;
const TRAP: u8 = 6;
const POLL: u8 = 8;
const ATOMIC: u8 = 10;
const FILL: u8 = 11;
const TIMESTAMP: u8 = 13;
const CACHE_CONTROL: u8 = 17;

/// The kind of copy that has rows and slices.
const SUB_WINDOW: u8 = 4;

const COUNT_MASK: u32 = 0x3fff_ffff;

fn is_linear(header: u32) -> bool {
    header & 0xff00 == 0
}

/// The length in words of the packet that starts with `header`.
fn length(header: u32) -> Option<usize> {
    Some(match header as u8 {
        NOP => 1 + (header >> 16 & 0x3fff) as usize,
        COPY if is_linear(header) => 7,
        COPY => 13,
        FENCE => 4,
        TRAP => 2,
        POLL => 6,
        ATOMIC => 8,
        FILL | CACHE_CONTROL => 5,
        TIMESTAMP => 3,
        _ => return None,
    })
}

/// Retires the queue's next packet. False if there is none, or it has to wait.
pub(super) fn step(processor: &mut Processor, queue: &mut Queue, memory: &Memory) -> bool {
    let position = queue.read.load(Relaxed);
    if position >= queue.write.load(Acquire) {
        return false;
    }
    let start: *mut u32 = queue.packet_at(position);
    // SAFETY: what lies before the write pointer is in the ring, and published.
    let header = unsafe { start.read() };
    let Some(words) = length(header) else {
        // Where the next packet starts is unknown, and a silent hang would be harder to explain.
        crate::print_error(format_args!("unknown SDMA packet {header:#x}"));
        std::process::abort();
    };
    // SAFETY: the runtime pads the ring's end so that no packet wraps, and its packets are valid.
    let retired = unsafe { execute(processor, queue, memory, std::slice::from_raw_parts(start, words)) };
    if retired {
        queue.read.store(position + words as u64 * 4, Release);
    }
    retired
}

/// # Safety
/// The addresses in `packet` are mapped, and aligned for what it does with them.
unsafe fn execute(processor: &mut Processor, queue: &Queue, memory: &Memory, packet: &[u32]) -> bool {
    let wide = |at: usize| u64::from(packet[at]) | u64::from(packet[at + 1]) << 32;
    let place = |at: usize| memory.translate::<u8>(wide(at));
    let header = packet[0];
    if matches!(header as u8, FENCE | TRAP | ATOMIC) {
        processor.ledger.flush();
    }
    // SAFETY: the caller's promise.
    unsafe {
        match header as u8 {
            COPY if is_linear(header) => {
                let (begin_ns, bytes) = (clock::now_ns(), (packet[1] & COUNT_MASK) + 1);
                copy(memory, wide(3), wide(5), bytes.into());
                record_copy(processor, queue, begin_ns, bytes.into());
            }
            COPY if (header >> 8) as u8 == SUB_WINDOW => {
                let begin_ns = clock::now_ns();
                record_copy(processor, queue, begin_ns, copy_window(memory, packet));
            }
            FENCE => AtomicU32::from_ptr(place(1).cast()).store(packet[3], Release),
            TRAP => processor.events.raise(packet[1]),
            // Without the top bit it polls a register, and there are none.
            POLL if header >> 31 != 0 => {
                return AtomicU32::from_ptr(place(1).cast()).load(Acquire) & packet[4] == packet[3];
            }
            ATOMIC => _ = AtomicU64::from_ptr(place(1).cast()).fetch_add(wide(3), AcqRel),
            FILL => {
                let (mut to, mut left) = (wide(1), u64::from(packet[4] & COUNT_MASK) / 4 * 4 + 4);
                while left > 0 {
                    let piece = memory.contiguous(to, left);
                    std::slice::from_raw_parts_mut(memory.translate::<u32>(to), piece as usize / 4)
                        .fill(packet[3]);
                    (to, left) = (to + piece, left - piece);
                }
            }
            TIMESTAMP => place(1).cast::<u64>().write(clock::now_ns() / NS_PER_TICK),
            _ => {}
        }
    }
    true
}

/// # Safety
/// Both ranges are mapped.
unsafe fn copy(memory: &Memory, mut from: u64, mut to: u64, mut left: u64) {
    while left > 0 {
        let piece = memory.contiguous(from, memory.contiguous(to, left));
        // SAFETY: the caller's promise.
        unsafe { std::ptr::copy(memory.translate::<u8>(from), memory.translate(to), piece as usize) };
        (from, to, left) = (from + piece, to + piece, left - piece);
    }
}

/// Copies the rows of a sub-window packet, and returns their bytes. Offsets, pitches and widths count elements, and
/// pitches and sizes are one less than they are.
///
/// # Safety
/// Both windows are mapped.
unsafe fn copy_window(memory: &Memory, packet: &[u32]) -> u64 {
    let field = |word: usize, shift: u32, bits: u32| u64::from(packet[word] >> shift) & ((1 << bits) - 1);
    let element = 1 << field(0, 29, 3);
    let row = |end: usize, y: u64, z: u64| {
        let (pitch, slice) = (field(end + 3, 13, 19) + 1, field(end + 4, 0, 28) + 1);
        let (x, y, z) = (field(end + 2, 0, 14), field(end + 2, 16, 14) + y, field(end + 3, 0, 11) + z);
        (field(end, 0, 32) | field(end + 1, 0, 32) << 32) + (x + y * pitch + z * slice) * element
    };
    let (width, height, depth) =
        ((field(11, 0, 14) + 1) * element, field(11, 16, 14) + 1, field(12, 0, 11) + 1);
    for z in 0..depth {
        for y in 0..height {
            // SAFETY: the caller's promise.
            unsafe { copy(memory, row(1, y, z), row(6, y, z), width) };
        }
    }
    width * height * depth
}

fn record_copy(processor: &mut Processor, queue: &Queue, begin_ns: u64, bytes: u64) {
    let end_ns = clock::now_ns();
    queue.activity.copies.book(begin_ns, end_ns, end_ns);
    processor.ledger.record(queue.entry("copy", begin_ns, end_ns, bytes));
}
