//! Finds the steps and requests that were slow among their like, and their causes.

mod blame;
mod declared;
mod inferred;
mod members;
mod periods;

use std::collections::BTreeMap;
use std::hash::BuildHasher;

use itertools::Itertools;
use rocm_otel_analysis::{Baselines, Unit};
use rocm_otel_model::SlowCause;
use rustc_hash::FxBuildHasher;
use serde::Serialize;

use self::members::Members;
use crate::aggregate::Processes;
use crate::ranks::LastRanks;
use crate::recording::{Declared, Linked, Role};
use crate::work::{Statistics, Work};

/// A unit that takes less is never slow. This is also the default of `ROCM_OTEL_SLOW_THRESHOLD`.
const THRESHOLD: u64 = 10_000_000;
/// How many slow units are kept of one process, and of all.
const MAX_OF_PROCESS: usize = 100;
const MAX_OF_ALL: usize = 1_000;

#[derive(Serialize)]
pub struct SlowUnit {
    pub name: String,
    pub trace_id: Option<String>,
    /// An inferred step has that of its first call.
    pub span_id: Option<String>,
    pub number: Option<u64>,
    pub seconds: f64,
    pub excess_seconds: f64,
    pub cause: String,
    pub detail: Option<String>,
    pub inferred: bool,
    pub process: usize,
    /// When its own time began and ended.
    #[serde(skip)]
    pub extent: (u64, u64),
    /// The communicator, the operation and the sequence number of the collective that it waited for.
    #[serde(skip)]
    collective: Option<(String, String, u64)>,
}

/// Steps of one kind that were found in a program that declares none.
#[derive(Serialize)]
pub struct InferredSteps {
    pub name: String,
    #[serde(flatten)]
    pub statistics: Statistics,
}

/// What was found in all processes.
#[derive(Serialize)]
pub struct Slowest {
    /// The largest excess first.
    pub slowest: Vec<SlowUnit>,
    /// How many were found, including those that are not listed.
    pub slow_count: u64,
    /// The longest in total first.
    pub inferred_steps: Vec<InferredSteps>,
}

/// What has been found in one process.
#[derive(Default)]
pub struct Found {
    units: Vec<SlowUnit>,
    count: u64,
    inferred: BTreeMap<String, Work>,
    /// How many inferred steps have been numbered.
    numbered: u64,
}

/// A step or a request, ready to be judged.
struct Candidate<'a> {
    name: &'a str,
    unit: Unit<'a>,
    members: Members,
    declared: Option<&'a Declared>,
    number: Option<u64>,
}

impl Candidate<'_> {
    fn is_ordinary(&self) -> bool {
        self.declared.is_none_or(|it| !it.is_outlier)
    }
}

impl Found {
    /// Judges the units of a recording. `on_step` is given the name and the own duration of each ordinary step.
    pub fn add(&mut self, recording: &Linked, mut on_step: impl FnMut(&str, u64)) {
        let steps = inferred::steps(recording);
        let mut candidates = declared::candidates(recording);
        for (mut candidate, number) in steps.candidates(recording).zip(self.numbered..) {
            *self.inferred.entry(candidate.name.to_owned()).or_default() +=
                Work::one(candidate.unit.times.duration);
            (candidate.number, self.numbered) = (Some(number), number + 1);
            candidates.push(candidate);
        }
        for it in candidates
            .iter()
            .filter(|it| it.is_ordinary() && it.declared.is_none_or(|it| it.role == Role::Step))
        {
            on_step(it.name, it.unit.times.duration);
        }
        let baselines = learn(&candidates);
        for slow in candidates.iter().filter_map(|candidate| judge(recording, &baselines, candidate)) {
            self.count += 1;
            self.units.push(slow);
            if self.units.len() >= 2 * MAX_OF_PROCESS {
                keep_worst(&mut self.units, MAX_OF_PROCESS);
            }
        }
        keep_worst(&mut self.units, MAX_OF_PROCESS);
    }
}

/// Baselines hold only their latest units, so the order is shuffled to make those a sample of the whole run. The first
/// round finds the slow units, whose kernels must not pass for the usual ones in the second.
fn learn(candidates: &[Candidate]) -> Baselines {
    let ordinary = candidates.iter().filter(|it| it.is_ordinary()).enumerate();
    let shuffled = ordinary.sorted_by_key(|(index, _)| FxBuildHasher.hash_one(index)).collect_vec();
    (0..2).fold(Baselines::new(THRESHOLD), |earlier, _| {
        let mut baselines = Baselines::new(THRESHOLD);
        shuffled.iter().for_each(|(_, it)| baselines.learn(&it.unit, earlier.judge(&it.unit).is_some()));
        baselines
    })
}

/// The library's verdict comes first, since it also saw the units that have no spans.
fn judge(recording: &Linked, baselines: &Baselines, candidate: &Candidate) -> Option<SlowUnit> {
    let Candidate { name, unit, members, declared, number } = candidate;
    let (excess, cause, detail) = match declared.and_then(|it| it.verdict) {
        Some((excess, cause, detail)) => (excess, recording.strings.text(cause), recording.text(detail)),
        None => {
            baselines.judge(unit).map(|it| (it.excess, it.cause.as_str(), it.kernel.map(str::to_owned)))?
        }
    };
    let known = SlowCause::ALL.into_iter().find(|it| it.as_str() == cause);
    let first_call = members.calls.first().map(|&index| &recording.calls[index as usize]);
    let ids = declared.map(|it| (it.trace, it.span_id)).or(first_call.map(|it| (it.trace, it.id)));
    let (trace, span_id) = ids.unwrap_or_default();
    // The library knows of a wait behind a step that has no span, so its excess can be more than is seen here.
    let duration = match declared {
        Some(it) if excess >= unit.times.duration => it.end - it.start,
        _ => unit.times.duration,
    };
    Some(SlowUnit {
        name: (*name).to_owned(),
        trace_id: recording.text(trace),
        span_id: (span_id != 0).then(|| format!("{span_id:016x}")),
        number: *number,
        seconds: duration as f64 / 1e9,
        excess_seconds: excess as f64 / 1e9,
        cause: cause.to_owned(),
        detail: detail.or_else(|| blame::detail(recording, members, known?)),
        inferred: declared.is_none(),
        process: 0,
        extent: (members.start, members.end),
        collective: blame::collective(recording, members).filter(|_| known == Some(SlowCause::Collective)),
    })
}

fn keep_worst(units: &mut Vec<SlowUnit>, count: usize) {
    units.sort_by(|a, b| b.excess_seconds.total_cmp(&a.excess_seconds));
    units.truncate(count);
}

impl Slowest {
    /// Takes what was found in `processes`, and refers to them by their index.
    pub fn of(processes: &mut Processes) -> Self {
        let (mut slowest, mut slow_count, mut inferred) = (Vec::new(), 0, BTreeMap::<_, Work>::new());
        for (index, process) in processes.values_mut().enumerate() {
            let found = std::mem::take(&mut process.slow);
            slowest.extend(found.units.into_iter().map(|unit| SlowUnit { process: index, ..unit }));
            slow_count += found.count;
            found.inferred.into_iter().for_each(|(name, work)| *inferred.entry(name).or_default() += work);
        }
        keep_worst(&mut slowest, MAX_OF_ALL);
        let last_ranks = LastRanks::of(processes);
        for unit in &mut slowest {
            let last =
                unit.collective.as_ref().and_then(|(id, name, sequence)| last_ranks.get(id, name, *sequence));
            if let Some((rank, _)) = last.filter(|(_, process)| *process != unit.process) {
                unit.detail = Some(format!("rank {rank}"));
            }
        }
        let whole = inferred.values().copied().sum();
        let inferred_steps = (inferred.into_iter())
            .sorted_by(|(_, a), (_, b)| b.nanoseconds.total_cmp(&a.nanoseconds))
            .map(|(name, work)| InferredSteps { name, statistics: Statistics::of(work, whole) });
        Self { slowest, slow_count, inferred_steps: inferred_steps.collect() }
    }
}
