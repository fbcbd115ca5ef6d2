//! The virtual GPU's log of what it executed. It shares no code with any tracer, so tests use it as ground
//! truth.

use std::io::ErrorKind;
use std::path::Path;

/// A kernel or a copy that the device executed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Operation {
    /// The process that queued it.
    pub pid: u32,
    /// The GPU, counted from 0 whatever visibility variables hide.
    pub gpu: u32,
    /// The device's number for the queue.
    pub queue: u32,
    /// When it began, in nanoseconds of `CLOCK_BOOTTIME`.
    pub begin: u64,
    /// When it ended.
    pub end: u64,
    /// A kernel's work-items along x, or a copy's bytes.
    pub size: u64,
}

impl Operation {
    /// How long it took, in nanoseconds.
    pub fn duration(&self) -> u64 {
        self.end - self.begin
    }
}

/// Operations in the order in which they began.
#[derive(Clone, Debug, Default)]
pub struct Ledger {
    /// Kernels, with those that HIP launches for itself at start-up and for fills and small copies.
    pub kernels: Vec<Operation>,
    /// Those of the kernels that are RCCL's, in a run where they wait for their peers.
    pub collectives: Vec<Operation>,
    /// The times for which a queue waited for scratch memory, with the bytes for each work-item.
    pub scratch: Vec<Operation>,
    /// Copies by the DMA engines. One copy of the program's can be several, or a kernel.
    pub copies: Vec<Operation>,
}

impl Ledger {
    /// Reads a `VGPU_LEDGER` file. A program that never used the device leaves none.
    pub fn read(path: &Path) -> Self {
        let text = match std::fs::read_to_string(path) {
            Err(error) if error.kind() == ErrorKind::NotFound => String::new(),
            text => text.unwrap(),
        };
        let mut ledger = Self::default();
        for line in text.split_inclusive('\n').filter(|line| line.ends_with('\n')) {
            ledger.add(line).unwrap_or_else(|| panic!("bad line in the ledger: {line}"));
        }
        ledger.kernels.extend(&ledger.collectives);
        ledger.collectives.sort_by_key(|operation| operation.begin);
        ledger.kernels.sort_by_key(|operation| operation.begin);
        ledger.copies.sort_by_key(|operation| operation.begin);
        ledger
    }

    /// When `CLOCK_BOOTTIME` was zero, in nanoseconds since the Unix epoch. Add it to compare with a span.
    pub fn boot_time() -> u64 {
        let now = |clock| {
            let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
            // SAFETY: `time` is writable.
            assert_eq!(unsafe { libc::clock_gettime(clock, &mut time) }, 0);
            time.tv_sec as u64 * 1_000_000_000 + time.tv_nsec as u64
        };
        // Being preempted between the two readings only makes the difference larger.
        let difference = |_| {
            let since_boot = now(libc::CLOCK_BOOTTIME);
            now(libc::CLOCK_REALTIME) - since_boot
        };
        (0..5).map(difference).min().unwrap()
    }

    fn add(&mut self, line: &str) -> Option<()> {
        let [pid, kind, gpu, queue, begin, end, size] = *line.split_whitespace().collect::<Vec<_>>() else {
            return None;
        };
        let list = match kind {
            "kernel" => &mut self.kernels,
            "collective" => &mut self.collectives,
            "scratch" => &mut self.scratch,
            "copy" => &mut self.copies,
            _ => return None,
        };
        list.push(Operation {
            pid: pid.parse().ok()?,
            gpu: gpu.parse().ok()?,
            queue: queue.parse().ok()?,
            begin: begin.parse().ok()?,
            end: end.parse().ok()?,
            size: size.parse().ok()?,
        });
        Some(())
    }
}
