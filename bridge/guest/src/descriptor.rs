//! A descriptor that is kept open, and checked before each use.

use std::io;
use std::mem::MaybeUninit;
use std::os::fd::{AsRawFd, BorrowedFd, IntoRawFd, OwnedFd, RawFd};

/// Tells an open file or socket from any other that may get its number.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Identity(pub u64);

impl Identity {
    /// That of whatever has this number now. Async-signal-safe.
    pub fn of(number: RawFd) -> io::Result<Self> {
        let mut stat = MaybeUninit::uninit();
        // SAFETY: `fstat` takes any number, and the pointer is to room for a whole `stat`.
        if unsafe { libc::fstat(number, stat.as_mut_ptr()) } != 0 {
            return Err(io::Error::last_os_error());
        }
        // SAFETY: `fstat` succeeded, so it filled the struct.
        let stat = unsafe { stat.assume_init() };
        Ok(Self(stat.st_dev.rotate_left(40) ^ stat.st_ino))
    }

    /// Whether `number` still stands for it. Async-signal-safe.
    pub fn is_at(self, number: RawFd) -> bool {
        Self::of(number).is_ok_and(|now| now == self)
    }
}

/// Once the host has closed it, its number is neither used nor closed again.
#[derive(Debug)]
pub struct Descriptor {
    number: RawFd,
    identity: Identity,
}

impl Descriptor {
    /// Takes `opened`, and moves it off the numbers of the standard streams, to which a host that has closed
    /// those may still write.
    pub fn new(opened: OwnedFd) -> io::Result<Self> {
        // A clone has the lowest free number from 3 on, and is closed on `exec`.
        let opened = if opened.as_raw_fd() <= libc::STDERR_FILENO { opened.try_clone()? } else { opened };
        Ok(Self { identity: Identity::of(opened.as_raw_fd())?, number: opened.into_raw_fd() })
    }

    /// The descriptor, unless its number has been closed or given to something else.
    pub fn get(&self) -> Option<BorrowedFd<'_>> {
        // SAFETY: it is open, and only dropping `self` closes it by right.
        self.identity.is_at(self.number).then(|| unsafe { BorrowedFd::borrow_raw(self.number) })
    }

    /// Its number, and what that has to stand for.
    pub fn parts(&self) -> (RawFd, Identity) {
        (self.number, self.identity)
    }
}

impl Drop for Descriptor {
    fn drop(&mut self) {
        if self.identity.is_at(self.number) {
            // SAFETY: it is still the descriptor that `new` took.
            unsafe { libc::close(self.number) };
        }
    }
}
