//! Guesses whether a seccomp filter may kill the process for making a child. A filter can't be read, so this checks
//! whether the parent process has it too.

use std::fs;
use std::os::unix::process::parent_id;

use super::child::status_field;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Filter {
    /// There is none, or the parent has made this process under the same.
    AllowsChildren,
    /// The one filter of a process that a container runtime has started. The usual ones allow children.
    FromContainer,
    /// It was made for this process, or by it.
    Own,
}

impl Filter {
    pub fn of_this_thread() -> Self {
        let own = filters("thread-self").unwrap_or_else(|| {
            // SAFETY: it only reads the thread's mode.
            u64::from(unsafe { libc::prctl(libc::PR_GET_SECCOMP) } > 0)
        });
        if own == 0 {
            return Self::AllowsChildren;
        }
        // A parent outside the container has the id 0.
        match filters(&parent_id().to_string()) {
            Some(parents) if parents >= own => Self::AllowsChildren,
            None if own == 1 => Self::FromContainer,
            _ => Self::Own,
        }
    }
}

/// Before 5.9, Linux reports only whether there are any.
fn filters(process: &str) -> Option<u64> {
    let status = fs::read(format!("/proc/{process}/status")).ok()?;
    status_field(&status, "Seccomp_filters").or_else(|| Some(status_field(&status, "Seccomp")?.min(1)))
}
