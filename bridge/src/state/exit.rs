//! The exit timeout, and the async-signal-safe way to make the worker export everything before the process ends.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::time::Duration;

use super::REPLY_GRACE;
use crate::channel::Channel;
use crate::os;

/// Why a process is ending, other than by `exit`.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Cause {
    /// An `exec`, which may fail.
    Exec,
    /// A signal that is about to be sent, and that the process may yet outlive.
    Signal,
    Exit,
    /// An `_exit` that reports failure, as the handler of a crash makes.
    Failure,
}

/// A request that the worker export everything. It packs a deadline and a cause, so later requests are greater.
#[derive(Clone, Copy)]
pub struct EndRequest(u64);

impl EndRequest {
    pub fn deadline(self) -> u64 {
        self.0 >> 2
    }

    pub fn cause(self) -> Cause {
        match self.0 & 3 {
            0 => Cause::Exec,
            1 => Cause::Signal,
            2 => Cause::Exit,
            _ => Cause::Failure,
        }
    }
}

/// The time that is left of the exit timeout, which all steps of the exit share.
pub struct Exit {
    left: AtomicU64,
    has_begun: AtomicBool,
    /// The latest [`EndRequest`] that was made, and the latest that the worker has completed.
    requested: AtomicU64,
    completed: AtomicU64,
}

impl Exit {
    pub fn new(timeout: Duration) -> Self {
        Self {
            left: AtomicU64::new(os::nanoseconds(timeout)),
            has_begun: AtomicBool::new(false),
            requested: AtomicU64::new(0),
            completed: AtomicU64::new(0),
        }
    }

    /// Has the worker export everything, and waits for at most the time that is left. Unlike
    /// [`Bridge::run_job`](super::Bridge::run_job), this is async-signal-safe.
    pub fn export_before_end(&self, channel: &Channel, cause: Cause) {
        let limit = os::now() + self.left.load(Relaxed);
        let EndRequest(requested) = EndRequest(limit.saturating_sub(REPLY_GRACE) << 2 | cause as u64);
        self.requested.fetch_max(requested, Release);
        channel.wake();
        while self.completed.load(Acquire) < requested && os::now() < limit {
            os::sleep(Duration::from_micros(250));
        }
    }

    /// The request that the worker has yet to complete.
    pub fn pending_request(&self) -> Option<EndRequest> {
        Some(EndRequest(self.requested.load(Acquire)))
            .filter(|requested| requested.0 > self.completed.load(Relaxed))
    }

    pub fn complete(&self, request: EndRequest) {
        self.completed.fetch_max(request.0, Release);
    }

    /// The worker has ended, so nobody is to wait for it.
    pub fn complete_all(&self) {
        self.complete(EndRequest(u64::MAX));
    }

    /// Notes that the exit handlers are running. Returns true only the first time.
    pub fn begin(&self) -> bool {
        !self.has_begun.swap(true, Relaxed)
    }

    /// Whether the runtimes may have been torn down.
    pub fn has_begun(&self) -> bool {
        self.has_begun.load(Relaxed)
    }

    /// `wanted` nanoseconds, or during the exit no more than half of what is left.
    pub fn timeout(&self, wanted: u64) -> u64 {
        if self.has_begun.load(Relaxed) { wanted.min(self.left.load(Relaxed) / 2) } else { wanted }
    }

    /// Runs `step` with a deadline that allows it `tenths` of the time left, and deducts the time that it takes.
    pub fn run_step(&self, tenths: u64, step: impl FnOnce(u64)) {
        let (start, left) = (os::now(), self.left.load(Relaxed));
        step(start + (left / 10 * tenths).saturating_sub(REPLY_GRACE));
        self.left.store(left.saturating_sub(os::now() - start), Relaxed);
    }
}
