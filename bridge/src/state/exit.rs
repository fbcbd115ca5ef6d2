//! The deadline of the process's end, and the async-signal-safe request that the worker export everything.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::time::Duration;

use super::SLACK;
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

/// A wish that the worker export everything: its deadline and its cause, in one word. Later ones are greater.
#[derive(Clone, Copy)]
pub struct Conclusion(u64);

impl Conclusion {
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

/// The one deadline that all steps of the exit share.
pub struct Exit {
    left: AtomicU64,
    has_begun: AtomicBool,
    /// The latest [`Conclusion`] that was asked for, and the latest that was carried out.
    asked: AtomicU64,
    answered: AtomicU64,
}

impl Exit {
    pub fn new(timeout: Duration) -> Self {
        Self {
            left: AtomicU64::new(os::nanoseconds(timeout)),
            has_begun: AtomicBool::new(false),
            asked: AtomicU64::new(0),
            answered: AtomicU64::new(0),
        }
    }

    /// Has the worker export everything, and waits for what is left of the deadline. Unlike [`Bridge::ask`](super::Bridge::ask), this
    /// is async-signal-safe.
    pub fn conclude(&self, channel: &Channel, cause: Cause) {
        let limit = os::now() + self.left.load(Relaxed);
        let Conclusion(asked) = Conclusion(limit.saturating_sub(SLACK) << 2 | cause as u64);
        self.asked.fetch_max(asked, Release);
        channel.wake();
        while self.answered.load(Acquire) < asked && os::now() < limit {
            os::sleep(Duration::from_micros(250));
        }
    }

    /// What the worker has yet to carry out.
    pub fn conclusion(&self) -> Option<Conclusion> {
        Some(Conclusion(self.asked.load(Acquire))).filter(|asked| asked.0 > self.answered.load(Relaxed))
    }

    pub fn answer(&self, conclusion: Conclusion) {
        self.answered.fetch_max(conclusion.0, Release);
    }

    /// The worker has ended, so nobody is to wait for it.
    pub fn answer_all(&self) {
        self.answer(Conclusion(u64::MAX));
    }

    /// Notes that the exit handlers run, and says whether that is news.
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

    /// Lends `step` a part of what is left.
    pub fn lend(&self, tenths: u64, step: impl FnOnce(u64)) {
        let (start, left) = (os::now(), self.left.load(Relaxed));
        step(start + (left / 10 * tenths).saturating_sub(SLACK));
        self.left.store(left.saturating_sub(os::now() - start), Relaxed);
    }
}
