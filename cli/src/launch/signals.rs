//! Keeps the launcher out of the way of signals: the command inherits what the launcher did, and
//! the launcher ends as the command did.

use std::ffi::c_int;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Command, ExitStatus};
use std::{mem, ptr};

use nix::sys::prctl;
use nix::sys::signal::SigSet;

/// The mask, and the two dispositions that the launcher changes, as they were at its start.
#[derive(Clone, Copy)]
pub struct InheritedSignals {
    mask: SigSet,
    pipe: libc::sighandler_t,
    child: libc::sighandler_t,
}

impl InheritedSignals {
    /// Makes a closed pipe an error and not a death, and children's statuses readable.
    pub fn save_and_reset() -> Self {
        // SAFETY: neither disposition is a function.
        let (pipe, child) = unsafe {
            (libc::signal(libc::SIGPIPE, libc::SIG_IGN), libc::signal(libc::SIGCHLD, libc::SIG_DFL))
        };
        Self { mask: SigSet::thread_get_mask().unwrap_or_else(|_| SigSet::empty()), pipe, child }
    }

    /// Has `command` start with them.
    pub fn restore_in(self, command: &mut Command) {
        let restore = move || {
            // SAFETY: both are dispositions that `signal` returned for these signals.
            unsafe {
                libc::signal(libc::SIGPIPE, self.pipe);
                libc::signal(libc::SIGCHLD, self.child);
            }
            Ok(self.mask.thread_set_mask()?)
        };
        // SAFETY: the closure makes only async-signal-safe calls.
        unsafe { command.pre_exec(restore) };
    }

    /// Discards the signals that were meant for a command that has ended, and takes new ones again.
    pub fn unblock(self) {
        // SAFETY: a `timespec` is plain integers.
        let at_once: libc::timespec = unsafe { mem::zeroed() };
        // SAFETY: the set and the time are valid, and the information may be null.
        while unsafe { libc::sigtimedwait(SigSet::all().as_ref(), ptr::null_mut(), &at_once) } > 0 {}
        let _ = self.mask.thread_set_mask();
    }
}

/// Suffers the default action of `signal`, and returns if that leaves the process alive.
pub fn raise_with_default_action(signal: c_int) {
    // SAFETY: the sets are initialised before use, and the default disposition is no function.
    unsafe {
        let (mut only, mut before) = (mem::zeroed(), mem::zeroed());
        libc::sigemptyset(&mut only);
        libc::sigaddset(&mut only, signal);
        libc::signal(signal, libc::SIG_DFL);
        libc::raise(signal);
        libc::sigprocmask(libc::SIG_UNBLOCK, &only, &mut before);
        libc::sigprocmask(libc::SIG_SETMASK, &before, ptr::null_mut());
    }
}

/// Dies by the command's signal, or returns its exit code.
pub fn exit_like(status: ExitStatus) -> c_int {
    let Some(signal) = status.signal() else { return status.code().unwrap_or(crate::FAILED) };
    // The launcher's core dump would overwrite the command's.
    let _ = prctl::set_dumpable(false);
    raise_with_default_action(signal);
    // A container's first process survives its own signals.
    128 + signal
}
