//! The records of scratch memory, which a queue's kernels spill into.

use crate::{CorrelationId, Device, Export};

/// A change to a queue's scratch memory.
#[derive(Clone, Copy, Debug)]
pub struct Scratch {
    /// What happened.
    pub event: ScratchEvent,
    /// The launch that needed it. That call's record may come before or after.
    pub call: Option<CorrelationId>,
    /// The thread that it happened on, or 0.
    pub thread: u32,
    /// The GPU.
    pub device: Device,
    /// The runtime's number for the queue.
    pub queue: u64,
    /// Whether it concerns the queue's second block, for small dispatches.
    pub alternate: bool,
    /// Whether the block is given up after one dispatch.
    pub use_once: bool,
    /// The size, if the source knows it. For a free, the pipeline does.
    pub bytes: Option<u64>,
    /// When it began.
    pub start: u64,
    /// When it ended.
    pub end: u64,
    /// Whether it becomes a span when no exported launch claims it. The pipeline counts it as skipped if not.
    pub export: Export,
}

/// The kinds of [`Scratch`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ScratchEvent {
    /// A block was allocated, in place of any that the queue had.
    Allocate,
    /// A block was freed.
    Free,
    /// The runtime took a block back.
    Reclaim,
    /// The queue is gone, with both its blocks. This has no span.
    QueueDestroyed,
}
