//! Waits for the command, and forwards signals to it.

use std::fs::File;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Command, ExitStatus};
use std::time::Duration;
use std::{io, mem};

use libc::{SIGCHLD, SIGCONT, SIGHUP, SIGINT, SIGQUIT, SIGSTOP, SIGTSTP, SIGTTIN, SIGTTOU, SIGWINCH};
use nix::errno::Errno;
use nix::sys::prctl;
use nix::sys::signal::{SigSet, Signal};
use nix::unistd::{Pid, dup2_stdin, dup2_stdout, getpgid, getpgrp, getpid, getppid, getsid};
use rocm_otel_control::notify_of_signal;

use super::signals::raise_with_default_action;

/// How long a fatal signal is delayed so that the command can export.
const EXPORT_TIMEOUT: Duration = Duration::from_secs(2);

/// A running command. All signals are blocked and fetched one by one, so no disposition changes.
pub struct Supervisor {
    child: Pid,
}

impl Supervisor {
    /// Starts `command`, which must restore its own signal mask.
    pub fn spawn(command: &mut Command) -> io::Result<Self> {
        SigSet::all().thread_block()?;
        let launcher = getpid();
        // SIGKILL can't be forwarded, so the kernel is asked to kill the command when the launcher dies.
        let die_with_launcher = move || {
            prctl::set_pdeathsig(Signal::SIGKILL)?;
            if getppid() == launcher { Ok(()) } else { Err(Errno::ESRCH.into()) }
        };
        // SAFETY: the closure makes only async-signal-safe calls.
        let child = unsafe { command.pre_exec(die_with_launcher) }.spawn()?;
        // The launcher's copies are closed, so that the other end of a pipe notices when the command closes it.
        if let Ok(null) = File::open("/dev/null") {
            let _ = (dup2_stdin(&null), dup2_stdout(&null));
        }
        Ok(Self { child: Pid::from_raw(child.id().cast_signed()) })
    }

    /// Forwards signals until the command ends. They are still blocked afterwards.
    pub fn wait(self) -> io::Result<ExitStatus> {
        let mut asked_to_stop = false;
        loop {
            let signal = next_signal()?;
            match signal.si_signo {
                SIGTSTP | SIGTTIN | SIGTTOU => asked_to_stop = true,
                SIGCONT => asked_to_stop = false,
                _ => {}
            }
            if self.should_forward(&signal) {
                notify_of_signal(self.child.as_raw().cast_unsigned(), signal.si_signo, EXPORT_TIMEOUT);
                // SAFETY: no memory is involved, and the pid is the child's until it has been reaped.
                unsafe { libc::kill(self.child.as_raw(), signal.si_signo) };
            }
            while let Some(status) = self.next_change()? {
                match status.stopped_signal() {
                    None => return Ok(status),
                    // The signal was sent to the command alone, and so will the SIGCONT be.
                    Some(SIGSTOP) if !asked_to_stop => {}
                    // The shell waits for the launcher to stop.
                    Some(signal) => raise_with_default_action(signal),
                }
            }
        }
    }

    fn should_forward(&self, signal: &libc::siginfo_t) -> bool {
        if signal.si_code <= libc::SI_USER {
            // SAFETY: a signal that a process sent carries that process's id.
            return unsafe { signal.si_pid() } != self.child.as_raw();
        }
        let in_our_group = getpgid(Some(self.child)) == Ok(getpgrp());
        match signal.si_signo {
            SIGCHLD => false,
            // A terminal that hangs up tells only the session's leader.
            SIGHUP | SIGCONT if getsid(None) == Ok(getpid()) => true,
            SIGHUP | SIGCONT | SIGINT | SIGQUIT | SIGWINCH | SIGTSTP | SIGTTIN | SIGTTOU => !in_our_group,
            _ => true,
        }
    }

    /// Also reaps the orphans that come to a container's first process.
    fn next_change(&self) -> io::Result<Option<ExitStatus>> {
        loop {
            let mut status = 0;
            // SAFETY: `status` is valid for the write.
            match Errno::result(unsafe { libc::waitpid(-1, &mut status, libc::WNOHANG | libc::WUNTRACED) })? {
                0 => return Ok(None),
                pid if pid == self.child.as_raw() => return Ok(Some(ExitStatus::from_raw(status))),
                _ => {}
            }
        }
    }
}

fn next_signal() -> io::Result<libc::siginfo_t> {
    // SAFETY: all zeros is a valid `siginfo_t`.
    let mut signal = unsafe { mem::zeroed() };
    loop {
        // SAFETY: the set is valid, and so is `signal` for the write.
        match Errno::result(unsafe { libc::sigwaitinfo(SigSet::all().as_ref(), &mut signal) }) {
            Err(Errno::EINTR) => {}
            waited => return Ok(waited.map(|_| signal)?),
        }
    }
}
