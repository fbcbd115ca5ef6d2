//! The ranks of one communicator, gathered from all processes.

use std::collections::BTreeMap;

use super::participation::Member;
use crate::tally::{Process, ProcessId};

/// The operations in which every rank waits for every other, so that their kernels end together.
pub const MUTUAL: [&str; 4] = ["all_reduce", "all_gather", "reduce_scatter", "all_to_all"];

#[derive(Default)]
pub struct Team<'a> {
    pub size: u32,
    /// The ranks that left anything.
    pub seats: BTreeMap<u32, Seat<'a>>,
    /// For each mutual operation, the last that any rank completed. Every rank has enqueued that one.
    passed: [u64; MUTUAL.len()],
}

pub struct Seat<'a> {
    /// The process's place in the summary.
    pub index: usize,
    pub host: &'a str,
    pub process: &'a Process,
    pub member: &'a Member,
}

/// By communicator.
pub fn gather<'a>(processes: &[(&'a ProcessId, &'a Process)]) -> BTreeMap<&'a str, Team<'a>> {
    let mut teams = BTreeMap::<_, Team>::new();
    for (index, &(id, process)) in processes.iter().enumerate() {
        for (communicator, members) in &process.participation.members {
            let team = teams.entry(communicator.as_str()).or_default();
            for (&rank, member) in members {
                team.size = team.size.max(member.size).max(rank + 1);
                team.seats.insert(rank, Seat { index, host: &id.host, process, member });
                for (passed, operation) in team.passed.iter_mut().zip(MUTUAL) {
                    *passed = member.reached(operation).1.max(*passed);
                }
            }
        }
    }
    teams
}

impl Team<'_> {
    pub fn missing(&self) -> Vec<u32> {
        (0..self.size).filter(|rank| !self.seats.contains_key(rank)).collect()
    }

    /// Whether some rank completed this collective, which proves that all had arrived.
    pub fn has_passed(&self, operation: &str, sequence: u64) -> bool {
        MUTUAL.iter().zip(self.passed).any(|(own, passed)| *own == operation && passed >= sequence)
    }

    /// Whether the rank's files end before a collective that it must have enqueued.
    pub fn is_behind(&self, seat: &Seat) -> bool {
        MUTUAL.iter().zip(self.passed).any(|(operation, passed)| seat.member.reached(operation).0 < passed)
    }

    pub fn is_cut_off(&self, seat: &Seat) -> bool {
        // Without gauges, a rank seems behind wherever another exported more than the common sample.
        let has_gauges = seat.member.operations.values().any(|progress| progress.reported.is_some());
        seat.process.is_cut_off() || has_gauges && self.is_behind(seat)
    }
}
