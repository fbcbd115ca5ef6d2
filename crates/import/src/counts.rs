//! How many records a capture has.

use std::ops::AddAssign;

use crate::capture::Process;

/// How many records there are of each kind.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[allow(missing_docs)]
pub struct Counts {
    pub calls: u64,
    pub kernels: u64,
    pub copies: u64,
    pub markers: u64,
    pub allocations: u64,
    pub scratch: u64,
    /// One for each dispatch and counter.
    pub counter_values: u64,
    pub samples: u64,
}

impl Counts {
    /// The counts, each with its name.
    pub fn named(&self) -> [(&'static str, u64); 8] {
        [
            ("calls", self.calls),
            ("kernels", self.kernels),
            ("copies", self.copies),
            ("markers", self.markers),
            ("allocations and frees", self.allocations),
            ("scratch events", self.scratch),
            ("counter values", self.counter_values),
            ("device samples", self.samples),
        ]
    }

    /// The records that [`Sink::advance`](crate::Sink::advance) counts.
    pub fn records(&self) -> u64 {
        self.calls
            + self.kernels
            + self.copies
            + self.markers
            + self.allocations
            + self.scratch
            + self.samples
    }
}

impl AddAssign for Counts {
    fn add_assign(&mut self, other: Self) {
        self.calls += other.calls;
        self.kernels += other.kernels;
        self.copies += other.copies;
        self.markers += other.markers;
        self.allocations += other.allocations;
        self.scratch += other.scratch;
        self.counter_values += other.counter_values;
        self.samples += other.samples;
    }
}

impl Process {
    /// How many records it has.
    pub fn counts(&self) -> Counts {
        let kernels = self.operations.iter().filter(|operation| operation.is_kernel()).count();
        Counts {
            calls: self.calls.len() as u64,
            kernels: kernels as u64,
            copies: (self.operations.len() - kernels) as u64,
            markers: self.markers.len() as u64,
            allocations: self.allocations.len() as u64,
            scratch: self.scratch.len() as u64,
            counter_values: self.operations.iter().map(|operation| operation.counters.len() as u64).sum(),
            samples: self.samples.len() as u64,
        }
    }
}
