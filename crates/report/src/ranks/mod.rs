//! Compares the files of all ranks, to find stragglers, hangs, and ranks whose files are missing.

mod comm;
mod hangs;
mod last;
mod participation;
mod stalls;
mod stragglers;

use std::collections::BTreeMap;

use rocm_otel_model::names::{attr, metric};
use serde::Serialize;

use crate::aggregate::Processes;
use comm::Comm;
pub use comm::SYNCHRONISING;
pub use hangs::Hang;
pub use last::LastRanks;
pub use participation::Participation;
pub use stalls::Stall;
use stragglers::{Arrivals, Rank};

#[derive(Serialize)]
pub struct Ranks {
    pub jobs: Vec<Job>,
    /// Those with stragglers first, and then by what waiting cost.
    pub communicators: Vec<Communicator>,
    pub hangs: Vec<Hang>,
    pub stalls: Vec<Stall>,
}

/// The processes that a launcher numbered together.
#[derive(Serialize)]
pub struct Job {
    pub id: String,
    pub size: u32,
    #[serde(flatten)]
    pub gaps: Gaps,
}

/// The ranks whose files are missing or incomplete.
#[derive(PartialEq, Serialize)]
pub struct Gaps {
    pub missing_ranks: Vec<u32>,
    pub cut_off_ranks: Vec<u32>,
}

#[derive(Serialize)]
pub struct Communicator {
    pub id: String,
    pub size: u32,
    #[serde(flatten)]
    pub arrivals: Arrivals,
    #[serde(flatten)]
    pub gaps: Gaps,
    pub operations: Vec<Operation>,
}

/// The sums over all ranks, from the metrics.
#[derive(Default, Serialize)]
pub struct Operation {
    pub operation: String,
    pub calls: u64,
    pub bytes: u64,
    pub gpu_seconds: f64,
}

impl Ranks {
    /// The results refer to processes by their index in `processes`.
    pub fn of(processes: &Processes) -> Self {
        let comms = comm::gather(processes);
        let mut operations = operations(processes);
        let communicator = |(id, comm): (&&str, &Comm)| {
            let cut_off = comm.members.iter().map(|(&rank, member)| (rank, comm.is_cut_off(member)));
            Communicator {
                id: (*id).to_owned(),
                size: comm.size,
                arrivals: stragglers::analyse(comm),
                gaps: Gaps::of(comm.size, &cut_off.collect()),
                operations: operations.remove(*id).unwrap_or_default().into_values().collect(),
            }
        };
        let mut communicators: Vec<_> = comms.iter().map(communicator).collect();
        communicators.sort_by(|a, b| {
            let has_no_straggler = |it: &Communicator| it.arrivals.stragglers.is_empty();
            has_no_straggler(a).cmp(&has_no_straggler(b)).then(b.cost_seconds().total_cmp(&a.cost_seconds()))
        });
        let hangs = hangs::hangs(processes, &comms);
        Self { jobs: jobs(processes), communicators, stalls: stalls::stalls(&comms, &hangs), hangs }
    }
}

impl Gaps {
    /// `ranks` has each rank that left files, and whether they are cut off.
    fn of(size: u32, ranks: &BTreeMap<u32, bool>) -> Self {
        Self {
            missing_ranks: (0..size).filter(|rank| !ranks.contains_key(rank)).collect(),
            cut_off_ranks: ranks.keys().copied().filter(|rank| ranks[rank]).collect(),
        }
    }
}

impl Communicator {
    /// What all ranks together lost by waiting.
    pub fn cost_seconds(&self) -> f64 {
        self.arrivals.ranks.iter().map(|rank| rank.cost_seconds).sum()
    }

    pub fn rank(&self, rank: u32) -> Option<&Rank> {
        let ranks = &self.arrivals.ranks;
        ranks.binary_search_by_key(&rank, |it| it.rank).ok().map(|index| &ranks[index])
    }
}

fn jobs(processes: &Processes) -> Vec<Job> {
    // By id and size.
    let mut jobs = BTreeMap::<_, BTreeMap<u32, bool>>::new();
    for (id, process) in processes {
        let numbers = id.rank.zip(process.world_size);
        if let Some((rank, size)) =
            numbers.filter(|&(rank, size)| rank < size && size <= participation::MAX_RANKS)
        {
            *jobs.entry((&process.job, size as u32)).or_default().entry(rank as u32).or_default() |=
                process.is_cut_off();
        }
    }
    jobs.iter()
        .map(|(&(id, size), ranks)| Job { id: id.clone(), size, gaps: Gaps::of(size, ranks) })
        .collect()
}

/// By communicator and name.
fn operations(processes: &Processes) -> BTreeMap<&str, BTreeMap<&str, Operation>> {
    let mut all = BTreeMap::<_, BTreeMap<_, _>>::new();
    for name in [metric::COLLECTIVE_CALLS, metric::COLLECTIVE_IO, metric::COLLECTIVE_DURATION] {
        for series in processes.values().flat_map(|process| process.metrics.series(name)) {
            let operation = series.label(attr::COLLECTIVE_OPERATION);
            let sums = all.entry(series.label(attr::COMMUNICATOR_ID)).or_default().entry(operation);
            let sums =
                sums.or_insert_with(|| Operation { operation: operation.into(), ..Operation::default() });
            match name {
                metric::COLLECTIVE_CALLS => sums.calls = sums.calls.saturating_add(series.value as u64),
                metric::COLLECTIVE_IO => sums.bytes = sums.bytes.saturating_add(series.value as u64),
                _ => sums.gpu_seconds += series.value,
            }
        }
    }
    all
}
