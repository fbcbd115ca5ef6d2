//! Makes the launcher transparent to signals: the command inherits the launcher's original mask and dispositions, and
//! the launcher exits as the command did.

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
    /// Saves them, then ignores SIGPIPE and resets SIGCHLD so that children can be waited for.
    pub fn save_and_reset() -> Self {
        // SAFETY: neither disposition is a function.
        let (pipe, child) = unsafe {
            (libc::signal(libc::SIGPIPE, libc::SIG_IGN), libc::signal(libc::SIGCHLD, libc::SIG_DFL))
        };
        Self { mask: SigSet::thread_get_mask().unwrap_or_else(|_| SigSet::empty()), pipe, child }
    }

    /// Makes `command` start with the saved mask and dispositions.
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

    /// Discards pending signals, which were meant for the command that has ended, and restores the mask.
    pub fn unblock(self) {
        // SAFETY: a `timespec` is plain integers.
        let at_once: libc::timespec = unsafe { mem::zeroed() };
        // SAFETY: the set and the time are valid, and the information may be null.
        while unsafe { libc::sigtimedwait(SigSet::all().as_ref(), ptr::null_mut(), &at_once) } > 0 {}
        let _ = self.mask.thread_set_mask();
    }
}

/// Raises `signal` with its default action. Returns if the process survives that.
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

/// Returns the command's exit code, or kills this process with the signal that killed the command.
pub fn exit_like(status: ExitStatus) -> c_int {
    let Some(signal) = status.signal() else { return status.code().unwrap_or(crate::FAILED) };
    // The launcher's core dump would overwrite the command's.
    let _ = prctl::set_dumpable(false);
    raise_with_default_action(signal);
    // A container's first process survives its own signals.
    128 + signal
}
