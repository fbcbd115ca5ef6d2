//! How many records a capture has.

use crate::capture::Process;

/// The number of records of each kind.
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

    /// The number of records that [`Sink::advance`](crate::Sink::advance) is told of.
    pub fn records(&self) -> u64 {
        self.named().iter().map(|(_, count)| count).sum::<u64>() - self.counter_values
    }

    pub(crate) fn of(processes: &[Process]) -> Self {
        let sum = |count: fn(&Process) -> usize| processes.iter().map(count).sum::<usize>() as u64;
        Self {
            calls: sum(|it| it.calls.len()),
            kernels: sum(|it| it.operations.iter().filter(|operation| operation.is_kernel()).count()),
            copies: sum(|it| it.operations.iter().filter(|operation| !operation.is_kernel()).count()),
            markers: sum(|it| it.markers.len()),
            allocations: sum(|it| it.allocations.len()),
            scratch: sum(|it| it.scratch.len()),
            counter_values: sum(|it| it.operations.iter().map(|operation| operation.counters.len()).sum()),
            samples: sum(|it| it.samples.len()),
        }
    }
}
