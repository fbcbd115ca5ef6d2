//! Elects the one process that reports on a device, by `flock` on a file in the device's sysfs folder.
//!
//! The lock dies with its holder, leaves nothing behind, and needs only the right to read. It reaches
//! every process that has the same instance of sysfs: those of one network namespace, as an abstract
//! socket would, and also those of any container that mounts the host's `/sys`.

use std::fs::File;
use std::io::{self, ErrorKind};
use std::os::fd::{AsRawFd, IntoRawFd, RawFd};
use std::path::Path;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;

/// Every PCI device has this file, and opening it doesn't involve the driver.
const LOCK_FILE: &str = "vendor";
const FREE: u64 = 0;

/// The open lock files, where a forked child can find them without a lock or an allocation. An entry is
/// the opener's pid above the descriptor. Whoever takes an entry out closes its descriptor.
static OPEN: [AtomicU64; 256] = [const { AtomicU64::new(FREE) }; 256];

/// Closes a forked child's copies of its parent's locks, which would otherwise outlive a parent that is
/// killed. The parent keeps them. Async-signal-safe: call it from a `pthread_atfork` child handler.
pub fn leave_elections_after_fork() {
    for slot in &OPEN {
        let entry = slot.swap(FREE, SeqCst);
        if entry != FREE {
            // SAFETY: the descriptor is open, and taking its entry made it ours to close.
            unsafe { libc::close(descriptor(entry)) };
        }
    }
}

fn descriptor(entry: u64) -> RawFd {
    entry as RawFd
}

/// The right to report on a device.
#[derive(Debug)]
pub struct Lease {
    slot: &'static AtomicU64,
    entry: u64,
}

impl Lease {
    /// Never waits. `None` if another process holds the lease.
    pub fn take(device_folder: &Path) -> io::Result<Option<Self>> {
        let file = File::open(device_folder.join(LOCK_FILE))?;
        let entry = u64::from(std::process::id()) << 32 | u64::from(file.as_raw_fd().unsigned_abs());
        let slot = OPEN.iter().find(|slot| slot.compare_exchange(FREE, entry, SeqCst, SeqCst).is_ok());
        let lease = Self { slot: slot.ok_or_else(|| io::Error::other("too many devices"))?, entry };
        // SAFETY: the descriptor is open, and `lease` owns it from here on.
        if unsafe { libc::flock(file.into_raw_fd(), libc::LOCK_EX | libc::LOCK_NB) } == 0 {
            return Ok(Some(lease));
        }
        let error = io::Error::last_os_error();
        if error.kind() == ErrorKind::WouldBlock { Ok(None) } else { Err(error) }
    }

    /// False in a forked child.
    pub fn is_ours(&self) -> bool {
        self.entry >> 32 == u64::from(std::process::id()) && self.slot.load(SeqCst) == self.entry
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        let is_ours = self.is_ours();
        if self.slot.compare_exchange(self.entry, FREE, SeqCst, SeqCst).is_err() {
            return;
        }
        // SAFETY: the descriptor is open, and taking its entry made it ours to close.
        unsafe {
            // Unlocking reaches all copies of the descriptor, so a child must not, and the holder must.
            if is_ours {
                libc::flock(descriptor(self.entry), libc::LOCK_UN);
            }
            libc::close(descriptor(self.entry));
        }
    }
}
