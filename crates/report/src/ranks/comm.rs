//! The ranks of one communicator, gathered from all processes.

use std::collections::BTreeMap;

use super::participation::Progress;
use crate::aggregate::{Process, Processes};

/// The operations in which every rank waits for every other, so that their kernels end together.
pub const SYNCHRONISING: [&str; 4] = ["all_reduce", "all_gather", "reduce_scatter", "all_to_all"];

#[derive(Default)]
pub struct Comm<'a> {
    pub size: u32,
    /// The ranks that appear in any file.
    pub members: BTreeMap<u32, Member<'a>>,
    /// For each of [`SYNCHRONISING`], the last that any rank completed. Every rank must have enqueued that one.
    passed: [u64; SYNCHRONISING.len()],
}

pub struct Member<'a> {
    /// The process's index in the summary.
    pub index: usize,
    pub host: &'a str,
    pub process: &'a Process,
    /// By `rocm.collective.operation`.
    pub operations: &'a BTreeMap<String, Progress>,
}

/// By communicator.
pub fn gather(processes: &Processes) -> BTreeMap<&str, Comm<'_>> {
    let mut comms = BTreeMap::<_, Comm>::new();
    for (index, (id, process)) in processes.iter().enumerate() {
        for (communicator, ranks) in &process.participation.ranks {
            let comm = comms.entry(communicator.as_str()).or_default();
            for (&rank, state) in ranks {
                let member = Member { index, host: &id.host, process, operations: &state.operations };
                for (passed, operation) in comm.passed.iter_mut().zip(SYNCHRONISING) {
                    *passed = member.completed(operation).max(*passed);
                }
                comm.size = comm.size.max(state.size).max(rank + 1);
                comm.members.insert(rank, member);
            }
        }
    }
    comms
}

impl Member<'_> {
    /// The last sequence number that it enqueued, or 0.
    pub fn enqueued(&self, operation: &str) -> u64 {
        self.operations.get(operation).map_or(0, |it| it.enqueued.sequence)
    }

    /// The last sequence number that it completed, or 0.
    pub fn completed(&self, operation: &str) -> u64 {
        self.operations.get(operation).map_or(0, |it| it.completed.sequence)
    }

    pub fn has_gauges(&self) -> bool {
        self.operations.values().any(|progress| progress.reported.is_some())
    }
}

impl Comm<'_> {
    /// Whether some rank completed this collective, which proves that all had arrived.
    pub fn has_passed(&self, operation: &str, sequence: u64) -> bool {
        SYNCHRONISING.iter().zip(self.passed).any(|(own, passed)| *own == operation && passed >= sequence)
    }

    /// Whether the rank's files end before a collective that it must have enqueued.
    pub fn is_behind(&self, member: &Member) -> bool {
        SYNCHRONISING.iter().zip(self.passed).any(|(operation, passed)| member.enqueued(operation) < passed)
    }

    pub fn is_cut_off(&self, member: &Member) -> bool {
        // Without gauges, a rank would seem behind whenever another exported a collective outside the shared sample.
        member.process.is_cut_off() || member.has_gauges() && self.is_behind(member)
    }
}
