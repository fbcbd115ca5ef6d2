//! Which waits outlasted the hang timeout, and who kept a collective from finishing.

use std::collections::{BTreeMap, BTreeSet};

use rocm_otel_model::names::metric;
use serde::Serialize;

use super::comm::{Comm, Participant};
use super::participation::Wait;
use crate::aggregate::{Process, ProcessId};

/// With no hang span to tell the timeout, a collective is stalled once the gauges show it pending this long.
const STALLED_NS: u64 = 10_000_000_000;
/// Operations that are not numbered alike on all ranks.
const UNSEQUENCED: [&str; 7] = ["send", "recv", "group", "create", "split", "destroy", "abort"];

#[derive(Serialize)]
pub struct Hang {
    pub process: usize,
    pub name: String,
    pub cause: String,
    /// How long it is known to have lasted.
    pub seconds: f64,
    pub ended: bool,
    pub stream: Option<u64>,
    pub last_kernels: Vec<String>,
    pub communicator: Option<String>,
    pub rank: Option<u32>,
    pub operation: Option<String>,
    pub sequence: Option<u64>,
    /// The other end of a send or a receive.
    pub peer: Option<u32>,
    #[serde(skip)]
    start: u64,
    #[serde(skip)]
    first_age: u64,
}

/// A collective that was still unfinished when the files ended.
#[derive(Serialize)]
pub struct Stall {
    pub communicator: String,
    pub operation: String,
    pub sequence: u64,
    /// The longest that a rank is known to have waited.
    pub seconds: f64,
    pub arrived_ranks: Vec<u32>,
    /// They went on reporting, and did not enqueue it.
    pub absent_ranks: Vec<u32>,
    /// Their files are missing, or end too soon to tell.
    pub unknown_ranks: Vec<u32>,
    /// Those of the absent that wait for another collective, so that the cause may lie there.
    pub blocked_ranks: Vec<u32>,
}

/// Those that have not ended first, and then the longest.
pub fn hangs(processes: &[(&ProcessId, &Process)], comms: &BTreeMap<&str, Comm>) -> Vec<Hang> {
    let mut hangs = Vec::new();
    for (index, (_, process)) in processes.iter().enumerate() {
        hangs.extend(process.participation.hangs.values().map(|wait| hang(index, process, wait, comms)));
    }
    hangs.sort_by(|a, b| a.ended.cmp(&b.ended).then(b.seconds.total_cmp(&a.seconds)));
    hangs
}

fn hang(index: usize, process: &Process, wait: &Wait, comms: &BTreeMap<&str, Comm>) -> Hang {
    // The last gauge is the age of the oldest wait. One that began after this was reported is another.
    let gauges = || process.metrics.series(metric::HANG_DURATION);
    let time = gauges().map(|gauge| gauge.time).max().unwrap_or(0);
    let age = gauges().filter(|gauge| gauge.time == time).map(|gauge| gauge.value).fold(0.0, f64::max);
    let is_later = time > wait.end;
    let gauge_fell = is_later && age * 1e9 < (time - wait.start).saturating_sub(wait.first_age / 2) as f64;

    let participant =
        comms.get(&*wait.communicator).zip(wait.rank).and_then(|(comm, rank)| comm.participants.get(&rank));
    // Sends and receives are numbered for each peer, so one with a higher number proves nothing.
    let sequence = wait.sequence.filter(|_| wait.peer.is_none());
    let completed = participant
        .zip(sequence)
        .is_some_and(|(participant, it)| participant.member.reached(&wait.operation).1 >= it);
    let ended = gauge_fell || completed && wait.cause == "collective";
    let end = if is_later && !ended { time } else { wait.end };
    let known = |text: &String| Some(text.clone()).filter(|text| !text.is_empty());
    Hang {
        process: index,
        name: wait.name.clone(),
        cause: wait.cause.clone(),
        seconds: (end - wait.start) as f64 / 1e9,
        ended,
        stream: wait.stream,
        last_kernels: wait.last_kernels.clone(),
        communicator: known(&wait.communicator),
        rank: wait.rank,
        operation: known(&wait.operation),
        sequence: wait.sequence,
        peer: wait.peer,
        start: wait.start,
        first_age: wait.first_age,
    }
}

/// What the ranks that wait for one collective know.
struct Waiting<'a> {
    seconds: f64,
    /// How long a rank must be seen to stay away before it counts as absent.
    timeout: u64,
    /// When the first wait began on each host, whose processes share a clock.
    starts: BTreeMap<&'a str, u64>,
}

/// Those whose cause is not another stall first.
pub fn stalls(comms: &BTreeMap<&str, Comm>, hangs: &[Hang]) -> Vec<Stall> {
    let mut pending = BTreeMap::<(&str, &str, u64), Waiting>::new();
    // The processes that have a hang span for an unfinished collective.
    let mut waits = BTreeSet::new();
    // A hang also ends when its communicator is aborted, which leaves the collective unfinished.
    for hang in hangs {
        let (Some(id), Some(operation), Some(sequence)) =
            (&hang.communicator, &hang.operation, hang.sequence)
        else {
            continue;
        };
        let Some(participant) =
            comms.get(&**id).zip(hang.rank).and_then(|(comm, rank)| comm.participants.get(&rank))
        else {
            continue;
        };
        if hang.peer.is_some() {
            waits.extend((!hang.ended).then_some(participant.index));
        } else if participant.member.reached(operation).1 < sequence {
            waits.insert(participant.index);
            if let Some((operation, sequence)) =
                first_unfinished(&comms[&**id], participant, (operation, sequence))
            {
                let waiting = pending.entry((id, operation, sequence)).or_insert_with(Waiting::new);
                waiting.add(participant, hang.start, hang.seconds, hang.first_age);
            }
        }
    }
    for (id, comm) in comms {
        for participant in comm.participants.values() {
            if let Some((operation, sequence, since)) =
                oldest_pending(participant).filter(|_| !waits.contains(&participant.index))
            {
                let age = participant.process.metrics.last_export.saturating_sub(since);
                let stalled =
                    first_unfinished(comm, participant, (operation, sequence)).filter(|_| age >= STALLED_NS);
                if let Some((operation, sequence)) = stalled {
                    let waiting = pending.entry((id, operation, sequence)).or_insert_with(Waiting::new);
                    waiting.add(participant, since, age as f64 / 1e9, STALLED_NS);
                }
            }
        }
    }
    let mut stalls: Vec<_> =
        pending.iter().map(|(&key, waiting)| stall(key, &comms[key.0], waiting, &waits)).collect();
    stalls.sort_by(|a, b| a.vagueness().cmp(&b.vagueness()).then(b.seconds.total_cmp(&a.seconds)));
    stalls
}

/// The first collective that a rank has enqueued and no rank has finished, from the `oldest` that it has not
/// seen finish. HIP reports whole batches, so it may have finished more than it knows.
fn first_unfinished<'a>(
    comm: &Comm,
    participant: &Participant<'a>,
    oldest: (&'a str, u64),
) -> Option<(&'a str, u64)> {
    let next = |operation: &str| {
        1 + comm.participants.values().map(|it| it.member.reached(operation).1).max().unwrap_or(0)
    };
    if UNSEQUENCED.contains(&oldest.0) {
        return None;
    } else if !comm.has_passed(oldest.0, oldest.1) {
        return Some(oldest);
    }
    let others =
        participant.member.operations.keys().map(String::as_str).filter(|it| !UNSEQUENCED.contains(it));
    let mut candidates = [oldest.0].into_iter().chain(others).map(|operation| (operation, next(operation)));
    candidates.find(|&(operation, sequence)| {
        participant.member.reached(operation).0 >= sequence && !comm.has_passed(operation, sequence)
    })
}

/// The operation, the sequence number and since when, as far as the marks tell.
fn oldest_pending<'a>(participant: &Participant<'a>) -> Option<(&'a str, u64, u64)> {
    let operations =
        || participant.member.operations.iter().filter(|(_, progress)| progress.reported.is_some());
    let last_completion = operations()
        .map(|(_, it)| it.completed)
        .filter(|mark| mark.sequence > 0)
        .map(|mark| mark.since)
        .max();
    operations()
        .filter(|(_, progress)| progress.enqueued.sequence > progress.completed.sequence)
        .min_by_key(|(_, progress)| progress.enqueued.since)
        .map(|(operation, progress)| {
            let since = progress.enqueued.since.max(last_completion.unwrap_or(0));
            (operation.as_str(), progress.completed.sequence + 1, since)
        })
}

fn stall(
    (id, operation, sequence): (&str, &str, u64),
    comm: &Comm,
    waiting: &Waiting,
    waits: &BTreeSet<usize>,
) -> Stall {
    let mut stall = Stall {
        communicator: id.to_owned(),
        operation: operation.to_owned(),
        sequence,
        seconds: waiting.seconds,
        arrived_ranks: Vec::new(),
        absent_ranks: Vec::new(),
        unknown_ranks: Vec::new(),
        blocked_ranks: Vec::new(),
    };
    let holds_waiter = |index| {
        comm.participants.values().any(|it| it.index == index && it.member.reached(operation).0 >= sequence)
    };
    for rank in 0..comm.size {
        match comm.participants.get(&rank) {
            Some(participant) if participant.member.reached(operation).0 >= sequence => {
                stall.arrived_ranks.push(rank)
            }
            Some(participant) if !comm.is_behind(participant) && waiting.has_missed(participant) => {
                stall.absent_ranks.push(rank);
                if waits.contains(&participant.index) && !holds_waiter(participant.index) {
                    stall.blocked_ranks.push(rank);
                }
            }
            _ => stall.unknown_ranks.push(rank),
        }
    }
    stall
}

impl<'a> Waiting<'a> {
    fn new() -> Self {
        Self { seconds: 0.0, timeout: u64::MAX, starts: BTreeMap::new() }
    }

    fn add(&mut self, participant: &Participant<'a>, start: u64, seconds: f64, timeout: u64) {
        self.seconds = self.seconds.max(seconds);
        self.timeout = self.timeout.min(timeout / 2);
        let first = self.starts.entry(participant.host).or_insert(start);
        *first = start.min(*first);
    }

    /// Whether a rank's gauges stood still for long enough, by its own host's clock, to be more than old.
    fn has_missed(&self, participant: &Participant) -> bool {
        let operations = || participant.member.operations.values();
        let moved = operations().map(|progress| progress.enqueued.since).max().unwrap_or(0);
        let since = self.starts.get(participant.host).map_or(moved, |&start| start.min(moved));
        operations().any(|progress| progress.reported.is_some())
            && participant.process.metrics.last_export >= since.saturating_add(self.timeout)
    }
}

impl Stall {
    /// 0 if it names ranks that wait for no one, and more the less it says about the cause.
    fn vagueness(&self) -> u8 {
        match self {
            _ if !self.blocked_ranks.is_empty() => 3,
            _ if !self.absent_ranks.is_empty() => 0,
            _ if !self.unknown_ranks.is_empty() => 1,
            _ => 2,
        }
    }
}
