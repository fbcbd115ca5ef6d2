//! The process's life as the library meets it: its loading, its forks, the two steps of its exit, and the one
//! step of any other end.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::time::Duration;

use crate::channel::Channel;
use crate::context::steps;
use crate::os::guard::contain;
use crate::os::{log, memory};
use crate::state::{Bridge, SLACK};
use crate::worker::Job;
use crate::{os, sources};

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

    /// Has the worker export everything, and waits for what is left of the deadline. Unlike [`Bridge::ask`], this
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

    /// Whether the runtimes may have been torn down.
    pub fn has_begun(&self) -> bool {
        self.has_begun.load(Relaxed)
    }

    /// `wanted` nanoseconds, or during the exit no more than half of what is left.
    pub fn timeout(&self, wanted: u64) -> u64 {
        if self.has_begun.load(Relaxed) { wanted.min(self.left.load(Relaxed) / 2) } else { wanted }
    }

    /// Lends `step` a part of what is left.
    fn lend(&self, tenths: u64, step: impl FnOnce(u64)) {
        let (start, left) = (os::now(), self.left.load(Relaxed));
        step(start + (left / 10 * tenths).saturating_sub(SLACK));
        self.left.store(left.saturating_sub(os::now() - start), Relaxed);
    }
}

/// Has the exit begin before the destructors that are registered by now. HIP may be loaded long after ROCr has
/// started the bridge, so each runtime asks for this.
pub fn precede_teardown() {
    // SAFETY: the handler lives in a library that is never unloaded, and only its first run counts.
    unsafe { libc::atexit(before_teardown) };
}

/// All that the library does when it is loaded. Its API may be used, and a thread fork, before HIP starts.
extern "C" fn at_load() {
    contain((), log::note_stderr);
    contain((), crate::entry::libc::prepare);
    // SAFETY: the handlers live in a library that is never unloaded.
    unsafe { libc::pthread_atfork(Some(before_fork), Some(in_parent), Some(in_child)) };
}

#[used]
#[unsafe(link_section = ".init_array")]
static AT_LOAD: extern "C" fn() = at_load;

extern "C" fn before_fork() {
    contain((), rocm_otel_preload::before_fork);
    memory::before_fork();
}

extern "C" fn in_parent() {
    memory::after_fork();
    rocm_otel_preload::after_fork(false);
}

extern "C" fn in_child() {
    memory::after_fork();
    Bridge::note_fork();
    rocm_otel_preload::after_fork(true);
    steps::after_fork();
    contain((), || os::uncancellable(rocm_otel_host::leave_elections_after_fork));
}

/// The first step of the exit. It was registered after HIP's destructors, so it runs while HIP can still
/// be prompted. It exports everything, in case a later handler ends the process.
extern "C" fn before_teardown() {
    contain((), || {
        let Some(bridge) = Bridge::get().filter(|bridge| !bridge.exit.has_begun.swap(true, Relaxed)) else {
            return;
        };
        steps::end_at_exit();
        bridge.exit.lend(8, |deadline| {
            bridge.ask(deadline, |done| Job::Flush { deadline, exiting: true, done });
            sources::before_teardown(deadline);
        });
    });
}

/// The last step, after the application's own exit handlers and static destructors, which may use HIP.
extern "C" fn at_unload() {
    before_teardown();
    contain((), || {
        let Some(bridge) = Bridge::get() else { return };
        steps::end_at_exit();
        bridge.exit.lend(10, |deadline| {
            let answer = bridge.ask(deadline, |done| Job::Finish { deadline, done });
            if answer.is_none() && bridge.is_running() {
                tracing::warn!("the exit's deadline has passed, so whatever was not yet exported is lost");
            }
        });
        bridge.end();
    });
}

#[used]
#[unsafe(link_section = ".fini_array")]
static AT_UNLOAD: extern "C" fn() = at_unload;
