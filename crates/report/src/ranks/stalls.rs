//! Finds the collectives that never finished, and the ranks that kept them from finishing.

use std::collections::{BTreeMap, BTreeSet};

use serde::Serialize;

use super::Hang;
use super::comm::{Comm, Member};

/// Without a hang span, a collective counts as stalled once the gauges show it pending for this long.
const STALLED_NS: u64 = 10_000_000_000;
/// Operations that are not numbered alike on all ranks.
const UNSEQUENCED: [&str; 7] = ["send", "recv", "group", "create", "split", "destroy", "abort"];

/// A collective that was still unfinished when the files ended.
#[derive(Default, Serialize)]
pub struct Stall {
    pub communicator: String,
    pub operation: String,
    pub sequence: u64,
    /// The longest that a rank is known to have waited.
    pub seconds: f64,
    pub arrived_ranks: Vec<u32>,
    /// Ranks that kept exporting metrics, and did not enqueue it.
    pub absent_ranks: Vec<u32>,
    /// Ranks whose files are missing, or end too soon to tell.
    pub unknown_ranks: Vec<u32>,
    /// The absent ranks that wait for another collective, which may be the real cause.
    pub blocked_ranks: Vec<u32>,
}

/// What the ranks that wait for one collective know.
struct Waiting<'a> {
    seconds: f64,
    /// How long a rank must be seen not to arrive before it counts as absent.
    timeout: u64,
    /// When the first wait began on each host, whose processes share a clock.
    starts: BTreeMap<&'a str, u64>,
}

/// Those that are not caused by another stall come first.
pub fn stalls(comms: &BTreeMap<&str, Comm>, hangs: &[Hang]) -> Vec<Stall> {
    let mut pending = BTreeMap::<(&str, &str, u64), Waiting>::new();
    // The processes that have a hang span for an unfinished collective.
    let mut waits = BTreeSet::new();
    // A hang also ends when its communicator is aborted, which leaves the collective unfinished.
    for hang in hangs {
        let (Some(id), Some(operation)) = (&hang.communicator, &hang.operation) else { continue };
        let (Some(member), Some(sequence)) = (hang.member(comms), hang.sequence) else { continue };
        if hang.peer.is_some() {
            waits.extend((!hang.ended).then_some(member.index));
        } else if member.completed(operation) < sequence {
            waits.insert(member.index);
            if let Some((operation, sequence)) =
                first_unfinished(&comms[&**id], member, (operation, sequence))
            {
                let waiting = pending.entry((id, operation, sequence)).or_insert_with(Waiting::new);
                waiting.add(member, hang.start, hang.seconds, hang.first_age);
            }
        }
    }
    for (id, comm) in comms {
        for member in comm.members.values().filter(|member| !waits.contains(&member.index)) {
            let Some((operation, sequence, since)) = oldest_pending(member) else { continue };
            let age = member.process.metrics.last_export.saturating_sub(since);
            let stalled = first_unfinished(comm, member, (operation, sequence)).filter(|_| age >= STALLED_NS);
            if let Some((operation, sequence)) = stalled {
                let waiting = pending.entry((id, operation, sequence)).or_insert_with(Waiting::new);
                waiting.add(member, since, age as f64 / 1e9, STALLED_NS);
            }
        }
    }
    let mut stalls: Vec<_> =
        pending.iter().map(|(&key, waiting)| stall(key, &comms[key.0], waiting, &waits)).collect();
    stalls.sort_by(|a, b| a.vagueness().cmp(&b.vagueness()).then(b.seconds.total_cmp(&a.seconds)));
    stalls
}

/// The first collective that this rank has enqueued and no rank has finished, starting from its `oldest` pending one.
/// HIP reports completions in batches, so a rank may have finished more than it has reported.
fn first_unfinished<'a>(comm: &Comm, member: &Member<'a>, oldest: (&'a str, u64)) -> Option<(&'a str, u64)> {
    let next =
        |operation: &str| 1 + comm.members.values().map(|it| it.completed(operation)).max().unwrap_or(0);
    if UNSEQUENCED.contains(&oldest.0) {
        return None;
    } else if !comm.has_passed(oldest.0, oldest.1) {
        return Some(oldest);
    }
    let others = member.operations.keys().map(String::as_str).filter(|it| !UNSEQUENCED.contains(it));
    let mut candidates = [oldest.0].into_iter().chain(others).map(|operation| (operation, next(operation)));
    candidates.find(|&(operation, sequence)| {
        member.enqueued(operation) >= sequence && !comm.has_passed(operation, sequence)
    })
}

/// The operation, sequence number and start of the oldest collective that the gauges show as pending.
fn oldest_pending<'a>(member: &Member<'a>) -> Option<(&'a str, u64, u64)> {
    let operations = || member.operations.iter().filter(|(_, progress)| progress.reported.is_some());
    let completions = operations().map(|(_, it)| it.completed).filter(|mark| mark.sequence > 0);
    let last_completion = completions.map(|mark| mark.since).max();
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
    let mut stall = Stall { sequence, seconds: waiting.seconds, ..Stall::default() };
    (stall.communicator, stall.operation) = (id.to_owned(), operation.to_owned());
    let holds_waiter =
        |index| comm.members.values().any(|it| it.index == index && it.enqueued(operation) >= sequence);
    for rank in 0..comm.size {
        match comm.members.get(&rank) {
            Some(member) if member.enqueued(operation) >= sequence => stall.arrived_ranks.push(rank),
            Some(member) if !comm.is_behind(member) && waiting.has_missed(member) => {
                stall.absent_ranks.push(rank);
                if waits.contains(&member.index) && !holds_waiter(member.index) {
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

    fn add(&mut self, member: &Member<'a>, start: u64, seconds: f64, timeout: u64) {
        self.seconds = self.seconds.max(seconds);
        self.timeout = self.timeout.min(timeout / 2);
        let first = self.starts.entry(member.host).or_insert(start);
        *first = start.min(*first);
    }

    /// Whether the rank exported unchanged gauges for the whole timeout. Otherwise its files may only end early.
    fn has_missed(&self, member: &Member) -> bool {
        let moved = member.operations.values().map(|progress| progress.enqueued.since).max().unwrap_or(0);
        let since = self.starts.get(member.host).map_or(moved, |&start| start.min(moved));
        member.has_gauges() && member.process.metrics.last_export >= since.saturating_add(self.timeout)
    }
}

impl Stall {
    /// The sort key: 0 if it names absent ranks that are not blocked, and higher the less it says about the cause.
    fn vagueness(&self) -> u8 {
        match self {
            _ if !self.blocked_ranks.is_empty() => 3,
            _ if !self.absent_ranks.is_empty() => 0,
            _ if !self.unknown_ranks.is_empty() => 1,
            _ => 2,
        }
    }
}
