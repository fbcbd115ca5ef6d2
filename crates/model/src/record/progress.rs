//! The records from which hangs are detected.

use crate::{CollectiveKey, Stream, Symbol};

/// The current state of a thread or a stream, which a source reports whatever is sampled.
#[derive(Clone, Debug)]
pub enum ProgressEvent {
    /// A thread has queued work: a kernel, a graph, or with no name a copy or a fill.
    #[allow(missing_docs)]
    Queued { thread: u32, stream: Stream, kernel: Option<Symbol> },
    /// A thread has asked whether work has finished.
    Polled,
    /// A thread is still in a call. The source repeats this in every tick.
    Blocked(Box<Blocked>),
    /// At a time, a stream had unfinished work or had none.
    #[allow(missing_docs)]
    Probed { stream: Stream, busy: bool, time: u64 },
    /// A stream can't be asked, as when it has been destroyed.
    Unreachable(Stream),
}

/// A call that has not returned.
#[derive(Clone, Copy, Debug)]
#[allow(missing_docs)]
pub struct Blocked {
    pub thread: u32,
    pub function: Symbol,
    pub since: u64,
    pub stream: Option<Stream>,
    pub collective: Option<CollectiveKey>,
}
