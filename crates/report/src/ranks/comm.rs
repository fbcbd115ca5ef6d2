//! The ranks of one communicator, gathered from all processes.

use std::collections::BTreeMap;

use super::participation::Member;
use crate::aggregate::{Process, ProcessId};

/// The operations in which every rank waits for every other, so that their kernels end together.
pub const SYNCHRONISING: [&str; 4] = ["all_reduce", "all_gather", "reduce_scatter", "all_to_all"];

#[derive(Default)]
pub struct Comm<'a> {
    pub size: u32,
    /// The ranks that left anything.
    pub participants: BTreeMap<u32, Participant<'a>>,
    /// For each mutual operation, the last that any rank completed. Every rank has enqueued that one.
    passed: [u64; SYNCHRONISING.len()],
}

pub struct Participant<'a> {
    /// The process's place in the summary.
    pub index: usize,
    pub host: &'a str,
    pub process: &'a Process,
    pub member: &'a Member,
}

/// By communicator.
pub fn gather<'a>(processes: &[(&'a ProcessId, &'a Process)]) -> BTreeMap<&'a str, Comm<'a>> {
    let mut comms = BTreeMap::<_, Comm>::new();
    for (index, &(id, process)) in processes.iter().enumerate() {
        for (communicator, members) in &process.participation.members {
            let comm = comms.entry(communicator.as_str()).or_default();
            for (&rank, member) in members {
                comm.size = comm.size.max(member.size).max(rank + 1);
                comm.participants.insert(rank, Participant { index, host: &id.host, process, member });
                for (passed, operation) in comm.passed.iter_mut().zip(SYNCHRONISING) {
                    *passed = member.reached(operation).1.max(*passed);
                }
            }
        }
    }
    comms
}

impl Comm<'_> {
    pub fn missing(&self) -> Vec<u32> {
        (0..self.size).filter(|rank| !self.participants.contains_key(rank)).collect()
    }

    /// Whether some rank completed this collective, which proves that all had arrived.
    pub fn has_passed(&self, operation: &str, sequence: u64) -> bool {
        SYNCHRONISING.iter().zip(self.passed).any(|(own, passed)| *own == operation && passed >= sequence)
    }

    /// Whether the rank's files end before a collective that it must have enqueued.
    pub fn is_behind(&self, participant: &Participant) -> bool {
        SYNCHRONISING
            .iter()
            .zip(self.passed)
            .any(|(operation, passed)| participant.member.reached(operation).0 < passed)
    }

    pub fn is_cut_off(&self, participant: &Participant) -> bool {
        // Without gauges, a rank seems behind wherever another exported more than the common sample.
        let has_gauges = participant.member.operations.values().any(|progress| progress.reported.is_some());
        participant.process.is_cut_off() || has_gauges && self.is_behind(participant)
    }
}
