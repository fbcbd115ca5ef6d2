//! Picks the one process that reports on a device, by `flock` on a file in the device's sysfs folder.
//!
//! The lock dies with its holder, leaves nothing behind, and needs only the right to read. It reaches
//! every process that has the same instance of sysfs: those of one network namespace, as an abstract
//! socket would, and also those of any container that mounts the host's `/sys`.

use std::fs::File;
use std::io::{self, ErrorKind};
use std::os::fd::RawFd;
use std::path::Path;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;

use rocm_otel_preload::{Descriptor, FileId};

/// Every PCI device has this file, and opening it doesn't involve the driver.
const LOCK_FILE: &str = "vendor";
const FREE: u64 = 0;

/// The open lock files, where a forked child can find them without a lock or an allocation. An entry is
/// the opener's pid in its high half and the descriptor in its low half. Whoever frees it closes that.
static OPEN: [Slot; 256] = [const { Slot { entry: AtomicU64::new(FREE), file_id: AtomicU64::new(0) } }; 256];

#[derive(Debug)]
struct Slot {
    entry: AtomicU64,
    file_id: AtomicU64,
}

impl Slot {
    /// Whether the application has left the descriptor of `entry` alone.
    fn is_intact(&self, entry: u64) -> bool {
        FileId(self.file_id.load(SeqCst)).is_at(descriptor(entry))
    }
}

/// Closes a forked child's copies of its parent's locks, which would otherwise outlive a parent that is
/// killed. The parent keeps them. Async-signal-safe: call it from a `pthread_atfork` child handler.
pub fn close_leases_after_fork() {
    for slot in &OPEN {
        let entry = slot.entry.swap(FREE, SeqCst);
        if entry != FREE && slot.is_intact(entry) {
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
    slot: &'static Slot,
    entry: u64,
}

impl Lease {
    /// Never waits. `None` if another process holds the lease.
    pub fn take(device_folder: &Path) -> io::Result<Option<Self>> {
        let file = Descriptor::open(|| File::open(device_folder.join(LOCK_FILE)))?;
        let (number, file_id) = file.parts();
        let entry = u64::from(std::process::id()) << 32 | u64::from(number.unsigned_abs());
        let slot = OPEN.iter().find(|slot| slot.entry.compare_exchange(FREE, entry, SeqCst, SeqCst).is_ok());
        let lease = Self { slot: slot.ok_or_else(|| io::Error::other("too many devices"))?, entry };
        lease.slot.file_id.store(file_id.0, SeqCst);
        std::mem::forget(file);
        // SAFETY: the descriptor is open, and `lease` owns it from here on.
        if unsafe { libc::flock(number, libc::LOCK_EX | libc::LOCK_NB) } == 0 {
            return Ok(Some(lease));
        }
        let error = io::Error::last_os_error();
        if error.kind() == ErrorKind::WouldBlock { Ok(None) } else { Err(error) }
    }

    /// Whether the application has closed the descriptor, in the process that took the lease.
    pub fn is_lost(&self) -> bool {
        self.entry >> 32 == u64::from(std::process::id()) && !self.is_ours()
    }

    /// False in a forked child, and once the application has closed the descriptor.
    pub fn is_ours(&self) -> bool {
        self.entry >> 32 == u64::from(std::process::id())
            && self.slot.entry.load(SeqCst) == self.entry
            && self.slot.is_intact(self.entry)
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        let (is_ours, is_intact) = (self.is_ours(), self.slot.is_intact(self.entry));
        if self.slot.entry.compare_exchange(self.entry, FREE, SeqCst, SeqCst).is_err() || !is_intact {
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
