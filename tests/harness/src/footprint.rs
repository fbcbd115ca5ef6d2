//! What a process holds, read from `/proc`.

use std::fs;
use std::time::Duration;

/// A process's memory, threads and descriptors.
#[derive(Clone, Copy, Debug, PartialEq)]
#[allow(missing_docs)]
pub struct Footprint {
    /// Anonymous memory, resident or swapped. The system may drop pages of files at any time, which would hide a leak.
    pub mebibytes: f64,
    pub threads: usize,
    pub descriptors: usize,
}

impl Footprint {
    /// The minimum of a few readings, which leaves out a thread that is ending or a file that is being read.
    pub(crate) fn of(pid: u32) -> Self {
        let read = |_| {
            std::thread::sleep(Duration::from_millis(20));
            let entries = |folder| fs::read_dir(format!("/proc/{pid}/{folder}")).unwrap().count();
            let memory = fs::read_to_string(format!("/proc/{pid}/smaps_rollup")).unwrap();
            let field = |name| -> f64 {
                let value = memory.lines().find_map(|line| line.strip_prefix(name)).unwrap();
                value.trim_end_matches("kB").trim().parse().unwrap()
            };
            let kibibytes = field("Anonymous:") + field("Swap:");
            Self { mebibytes: kibibytes / 1024.0, threads: entries("task"), descriptors: entries("fd") }
        };
        let least = |a: Self, b: Self| Self {
            mebibytes: a.mebibytes.min(b.mebibytes),
            threads: a.threads.min(b.threads),
            descriptors: a.descriptors.min(b.descriptors),
        };
        (0..5).map(read).reduce(least).unwrap()
    }
}
