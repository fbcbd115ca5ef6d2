//! What all the processes of one virtual machine share: how busy each device is, and who holds
//! its memory. It is a mapped file of atomic counters, so a process may die at any point.

pub mod dir;
pub mod meter;

use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;
use std::path::Path;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use crate::machine::{Device, MAX_DEVICES};
use crate::mapping;
use meter::Meter;

const MAX_PROCESSES: usize = 512;

/// One device's engines.
#[repr(C)]
pub struct Activity {
    pub kernels: Meter,
    pub copies: Meter,
}

/// A kind of memory.
#[derive(Clone, Copy)]
pub enum Pool {
    Vram,
    Gtt,
}

/// The bytes that one process holds.
#[repr(C)]
pub struct MemoryUsage([[AtomicU64; 2]; MAX_DEVICES as usize]);

impl MemoryUsage {
    pub fn of(&self, device: Device, pool: Pool) -> &AtomicU64 {
        &self.0[device.0 as usize][pool as usize]
    }
}

#[repr(C)]
struct Layout {
    activity: [Activity; MAX_DEVICES as usize],
    memory_usage: [MemoryUsage; MAX_PROCESSES],
}

/// Each slot of holdings has two record locks, which the kernel drops when their process ends and
/// which a fork doesn't inherit. They are two so that a slot is cleared before it counts again.
#[derive(Clone, Copy)]
enum SlotLock {
    Claimed,
    Counting,
}

pub struct Shared {
    /// The process's only descriptor of the file: closing any other would drop its locks.
    file: File,
    layout: &'static Layout,
}

impl Shared {
    /// The first call maps the state, or says why it can't.
    pub fn get() -> Option<&'static Self> {
        static SHARED: OnceLock<Option<Shared>> = OnceLock::new();
        let open = || {
            let dir = dir::get()?;
            Self::open(dir).map_err(|error| dir::print_error(dir, error)).ok()
        };
        SHARED.get_or_init(open).as_ref()
    }

    fn open(dir: &Path) -> io::Result<Self> {
        // Times count from boot, so each boot needs a file of its own, as does each layout.
        let boot = std::fs::read_to_string("/proc/sys/kernel/random/boot_id").unwrap_or_default();
        let path = dir.join(format!("state-{}-{}", size_of::<Layout>(), boot.trim()));
        let file = File::options().read(true).write(true).create(true).truncate(false).open(path)?;
        file.set_len(size_of::<Layout>() as u64)?;
        let base = mapping::map_permanently(&file, size_of::<Layout>())?;
        // SAFETY: the mapping is large enough and permanent, and any bytes are valid atomics.
        Ok(Self { file, layout: unsafe { &*base.cast() } })
    }

    pub fn activity(&self, device: Device) -> &'static Activity {
        &self.layout.activity[device.0 as usize]
    }

    /// Returns memory counters that are included in the totals for as long as this process lives. Call it
    /// once.
    pub fn register_process(&self) -> Option<&'static MemoryUsage> {
        let take = |slot, lock| self.lock_request(libc::F_SETLK, slot, lock).is_some();
        let slot = (0..MAX_PROCESSES).find(|&slot| take(slot, SlotLock::Claimed))?;
        let memory_usage = &self.layout.memory_usage[slot];
        memory_usage.0.iter().flatten().for_each(|bytes| bytes.store(0, Relaxed));
        take(slot, SlotLock::Counting).then_some(memory_usage)
    }

    /// The bytes that living processes hold.
    pub fn used(&self, device: Device, pool: Pool) -> u64 {
        // Unlike `F_GETLK`, this also sees the locks of the process that asks.
        let counts = |slot| {
            self.lock_request(libc::F_OFD_GETLK, slot, SlotLock::Counting)
                .is_some_and(|answer| i32::from(answer.l_type) != libc::F_UNLCK)
        };
        let bytes = |slot: usize| self.layout.memory_usage[slot].of(device, pool).load(Relaxed);
        (0..MAX_PROCESSES).filter(|&slot| bytes(slot) != 0 && counts(slot)).map(bytes).sum()
    }

    fn lock_request(&self, command: libc::c_int, slot: usize, lock: SlotLock) -> Option<libc::flock> {
        let mut request = libc::flock {
            l_type: libc::F_WRLCK as i16,
            l_whence: libc::SEEK_SET as i16,
            l_start: (2 * slot + lock as usize) as i64,
            l_len: 1,
            l_pid: 0,
        };
        // SAFETY: the lock commands take a pointer to a `flock`.
        (unsafe { libc::fcntl(self.file.as_raw_fd(), command, &raw mut request) } == 0).then_some(request)
    }
}
