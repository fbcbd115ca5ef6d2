//! PyTorch's operators that are running on the calling thread.
//!
//! Tracking them costs every operator, whether or not its launches are sampled. So a thread remembers the operators of
//! each stack, and tracking stops while it would exceed its share of the overhead and no new stack comes.

mod known;
mod record_function;
mod schedule;

use std::cell::Cell;
use std::ffi::c_char;
use std::slice;

pub use self::known::{Known, KnownOperators};
pub use self::record_function::{find, is_found};
pub use self::schedule::{OperatorSchedule, is_settled, track_operators, want_tracking};
use crate::hash;
use crate::native::stack_pointer;
use crate::raw::RawFrame;

/// Deeper operators are left out. This state takes room from every thread's stack.
const MAX_DEPTH: usize = 12;
const MAX_NAME_BYTES: usize = 256;
/// A record that is further above its callback than this is not a local variable.
const MAX_RECORD_DISTANCE: usize = 32 << 10;
/// Threads add to the total of operators in steps of this many.
const COUNT_STEP: u32 = 1_024;

#[derive(Clone, Copy)]
struct Operator {
    /// The address of its `RecordFunction`, on the native stack.
    record: usize,
    /// It lives as long as the record.
    name: *const c_char,
}

const NO_OPERATOR: Operator = Operator { record: 0, name: std::ptr::null() };

/// The outermost first.
struct Running {
    operators: [Cell<Operator>; MAX_DEPTH],
    depth: Cell<usize>,
    started: Cell<u32>,
}

thread_local! {
    static RUNNING: Running = const {
        Running { operators: [const { Cell::new(NO_OPERATOR) }; MAX_DEPTH], depth: Cell::new(0), started: Cell::new(0) }
    };
}

impl Running {
    #[inline]
    fn iter(&self) -> impl Iterator<Item = Operator> {
        self.operators.iter().take(self.depth.get()).map(Cell::get)
    }

    /// Ends the operator with this `record`, and any within it that a switch of coroutines has left behind.
    #[inline]
    fn end(&self, record: usize) {
        self.depth.set(self.iter().take_while(|it| it.record > record).count());
    }
}

/// An operator whose record is on the heap is asynchronous, and may end on another thread.
#[inline(always)]
fn is_local(record: usize) -> bool {
    record.wrapping_sub(stack_pointer()) < MAX_RECORD_DISTANCE
}

#[inline]
fn start(record: usize, name: *const c_char) {
    RUNNING.with(|running| {
        running.started.set(running.started.get().wrapping_add(1));
        if running.started.get().is_multiple_of(COUNT_STEP) {
            schedule::count(COUNT_STEP);
        }
        if is_local(record) && !name.is_null() {
            running.end(record);
            if let Some(place) = running.operators.get(running.depth.get()) {
                place.set(Operator { record, name });
                running.depth.set(running.depth.get() + 1);
            }
        }
    });
}

#[inline]
fn end(record: usize) {
    if is_local(record) {
        RUNNING.with(|running| running.end(record));
    }
}

/// A summary of the operators that are running now. It is valid until the thread returns to any of them.
#[derive(Clone, Copy, Default)]
pub struct Operators {
    /// 0 if there are none.
    pub hash: u64,
    depth: usize,
}

impl Operator {
    fn name(&self) -> &[u8] {
        // SAFETY: the operator has not ended, so its record is alive.
        unsafe { slice::from_raw_parts(self.name.cast(), libc::strnlen(self.name, MAX_NAME_BYTES)) }
    }
}

impl Operators {
    /// Returns `None` while operators are not being tracked.
    #[inline]
    pub fn open() -> Option<Self> {
        let add = |outer: Self, operator: Operator| Self {
            hash: hash::add(outer.hash, hash::of_bytes(operator.name())) | 1,
            depth: outer.depth + 1,
        };
        let is_running = |operator: &Operator| operator.record > stack_pointer();
        record_function::is_enabled()
            .then(|| RUNNING.with(|it| it.iter().take_while(is_running).fold(Self::default(), add)))
    }

    /// The addresses of their records, the innermost first.
    pub fn records(self) -> impl Iterator<Item = usize> {
        (0..self.depth)
            .rev()
            .filter_map(|index| RUNNING.with(|it| Some(it.operators.get(index)?.get().record)))
    }

    /// The frames with their positions on the stack.
    pub fn raw_frames(self) -> Vec<(usize, RawFrame)> {
        let frame = |operator: Operator| (operator.record, RawFrame::Operator(operator.name().to_vec()));
        RUNNING.with(|running| running.iter().take(self.depth).map(frame).collect())
    }
}
