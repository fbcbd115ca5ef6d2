//! Says which rank came last to one collective: that with the shortest kernel, since the kernels end together.

use std::collections::BTreeMap;

use super::comm::{self, Comm, SYNCHRONISING};
use crate::aggregate::Processes;

pub struct LastRanks<'a>(BTreeMap<&'a str, Comm<'a>>);

impl<'a> LastRanks<'a> {
    pub fn of(processes: &'a Processes) -> Self {
        Self(comm::gather(processes))
    }

    /// The rank and the index of its process.
    pub fn get(&self, communicator: &str, operation: &str, sequence: u64) -> Option<(u32, usize)> {
        let comm = self.0.get(communicator).filter(|_| SYNCHRONISING.contains(&operation))?;
        let mut timings = Vec::new();
        for (&rank, member) in &comm.members {
            let own = member.operations.get(operation).map_or(&[][..], |progress| &progress.timings);
            timings.extend(
                own.iter().find(|it| it.sequence == sequence).map(|it| (it.seconds, rank, member.index)),
            );
        }
        timings.sort_by(|a, b| a.0.total_cmp(&b.0));
        let (&(shortest, rank, process), longest) = (timings.first()?, timings.last()?.0);
        // If ranks are missing, the shortest of the rest may have waited too. One that hardly waited did not.
        let is_clear = timings.len() == comm.size as usize || 10.0 * shortest <= longest;
        (is_clear && shortest < longest).then_some((rank, process))
    }
}
