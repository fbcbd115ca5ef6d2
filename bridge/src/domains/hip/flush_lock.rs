//! Keeps stream flushes apart from the few calls that a flush would disturb: destroying a stream, beginning a capture,
//! resetting a device, polling a stream, replaying a graph and using a memory pool.
//!
//! Each side sets its flag and then reads the other's, so at least one sees the other. The flusher backs off. A call
//! waits only for a flush that is already under way, which takes microseconds.

use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use rocm_otel_model::SECOND;

use super::streams::Handle;
use crate::os::sync::{AtomicBool, AtomicU64, AtomicUsize};
use crate::os::{now, sleep};

/// A flush that takes longer is waiting for the GPU, and has passed the checks that a call could invalidate.
const TIMEOUT: u64 = SECOND / 50;
/// A marker takes microseconds, but on a crowded host the threads that complete it wait for a core. A poll
/// that gave up before then would find a finished stream busy.
pub const POLL_TIMEOUT: u64 = SECOND / 2;
/// How long the flusher waits for calls to leave.
const WAIT_FOR_CALLS: u64 = SECOND / 1_000;
const POLL_INTERVAL: Duration = Duration::from_micros(20);
const NO_TARGET: Handle = Handle::MAX;
/// HIP orders a command on this stream after every blocking stream, and crashes if one of those is being destroyed.
const NULL_STREAM: Handle = 0;

/// Why a call must not overlap a flush.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Conflict {
    /// It could see the flush's marker as unfinished work, or cause a graph to be freed behind the marker.
    Poll,
    /// The flush would be captured, or spoil the capture.
    Capture,
    /// It frees this stream, or with `None` any.
    Destroy(Option<Handle>),
    /// It may lock a memory pool and then its device, as `hipFreeAsync` and a graph that allocates do. On HIP 7.2 a
    /// synchronisation locks them in the other order.
    MemoryPool,
}

/// How a flush makes HIP deliver its records.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum FlushKind {
    /// By `hipStreamQuery`, which does no more than the application's own poll would.
    Query,
    /// By queuing a marker.
    Marker,
    /// By waiting for the device.
    Synchronize,
}

/// Aligned to have its own cache lines: each replay writes to it, and the completion thread reads its neighbours.
#[repr(align(128))]
pub struct FlushLock {
    calls: AtomicUsize,
    /// Calls that may use a memory pool are counted apart, since they conflict only with synchronisations.
    pool_calls: AtomicUsize,
    /// When the flush that is under way began, or 0.
    flushing: AtomicU64,
    /// The stream that the flush is using.
    target: AtomicUsize,
    /// The flush's [`FlushKind`].
    kind: AtomicUsize,
    /// Until when HIP may be destroying the streams of a thread that has ended.
    thread_ends_until: AtomicU64,
    shut: AtomicBool,
}

impl FlushLock {
    pub fn new() -> Self {
        Self {
            calls: AtomicUsize::new(0),
            pool_calls: AtomicUsize::new(0),
            flushing: AtomicU64::new(0),
            target: AtomicUsize::new(NO_TARGET),
            kind: AtomicUsize::new(FlushKind::Query as usize),
            thread_ends_until: AtomicU64::new(0),
            shut: AtomicBool::new(false),
        }
    }

    #[inline]
    fn counter(&self, conflict: Conflict) -> &AtomicUsize {
        if conflict == Conflict::MemoryPool { &self.pool_calls } else { &self.calls }
    }

    /// Keeps flushes out until [`FlushLock::leave`].
    #[inline]
    pub fn enter(&self, conflict: Conflict) {
        loop {
            self.counter(conflict).fetch_add(1, SeqCst);
            let since = self.flushing.load(SeqCst);
            if since == 0 || !self.must_wait(conflict, since) {
                return;
            }
            self.leave(conflict);
            while self.flushing.load(SeqCst) == since && self.must_wait(conflict, since) {
                sleep(POLL_INTERVAL);
            }
        }
    }

    #[cold]
    fn must_wait(&self, conflict: Conflict, since: u64) -> bool {
        let age = now().saturating_sub(since);
        let (fresh, recent) = (age < TIMEOUT, age < POLL_TIMEOUT);
        let is = |flush: FlushKind| self.kind.load(SeqCst) == flush as usize;
        match conflict {
            Conflict::Poll => recent && !is(FlushKind::Query),
            Conflict::MemoryPool => recent && is(FlushKind::Synchronize),
            Conflict::Capture => fresh,
            // Freeing what the flusher uses would be fatal, and the call waits for the same GPU work anyway.
            Conflict::Destroy(handle) => {
                let target = self.target.load(SeqCst);
                let uses_blocking_streams = target == NULL_STREAM && !is(FlushKind::Synchronize);
                fresh || (recent && uses_blocking_streams) || handle.is_none_or(|handle| handle == target)
            }
        }
    }

    #[inline]
    pub fn leave(&self, conflict: Conflict) {
        self.counter(conflict).fetch_sub(1, SeqCst);
    }

    /// The calling thread is ending. HIP is about to destroy its `stream`, outside any traced call.
    pub fn end_thread(&self, stream: Handle) {
        let conflict = Conflict::Destroy(Some(stream));
        self.enter(conflict);
        self.thread_ends_until.store(now() + TIMEOUT, SeqCst);
        self.leave(conflict);
    }

    /// Runs `flush` with conflicting calls kept out, or returns `None` if one is in progress. `flush` must itself check
    /// that `target` still exists.
    pub fn flush<T>(&self, target: Handle, kind: FlushKind, flush: impl FnOnce() -> Option<T>) -> Option<T> {
        self.target.store(target, SeqCst);
        self.kind.store(kind as usize, SeqCst);
        let since = now();
        self.flushing.store(since, SeqCst);
        let is_clear = || {
            self.calls.load(SeqCst) == 0
                && (kind != FlushKind::Synchronize || self.pool_calls.load(SeqCst) == 0)
                && (target != NULL_STREAM || self.thread_ends_until.load(SeqCst) <= since)
        };
        let mut clear = is_clear();
        while !clear && now() - since < WAIT_FOR_CALLS {
            sleep(POLL_INTERVAL);
            clear = is_clear();
        }
        // Once calls have timed out they no longer wait, and it is too late to begin.
        let result = (clear && now() - since < TIMEOUT / 4 && !self.shut.load(SeqCst)).then(flush).flatten();
        self.flushing.store(0, SeqCst);
        self.target.store(NO_TARGET, SeqCst);
        result
    }

    /// Allows no more flushes, and waits until `deadline` for one that is under way.
    pub fn close(&self, deadline: u64) {
        self.shut.store(true, SeqCst);
        while self.flushing.load(SeqCst) != 0 && now() < deadline {
            sleep(POLL_INTERVAL);
        }
    }
}
