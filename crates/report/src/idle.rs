//! Where each GPU's idle time went. A gap between operations goes to what the thread that ended it was doing.

use std::collections::BTreeMap;

use itertools::Itertools;
use rocm_otel_model::CallKind;
use serde::Serialize;

use crate::recording::{Call, Linked, Operation};

/// How many gaps are kept for each GPU of a process.
const MAX_GAPS: usize = 5;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Activity {
    Host,
    Allocation,
    Compilation,
    Copy,
    Launch,
    Synchronization,
    OtherCalls,
    Queue,
    Unknown,
}

impl Activity {
    pub fn title(self) -> &'static str {
        match self {
            Self::Host => "thread outside HIP",
            Self::Allocation => "allocating or freeing",
            Self::Compilation => "compiling or loading",
            Self::Copy => "blocked in a copy",
            Self::Launch => "launching",
            Self::Synchronization => "waiting",
            Self::OtherCalls => "in other calls",
            Self::Queue => "work queued, not begun",
            Self::Unknown => "no call recorded",
        }
    }

    fn of(call: &Call, name: &str) -> Self {
        match call.kind {
            CallKind::Synchronize => Self::Synchronization,
            CallKind::Copy => Self::Copy,
            CallKind::Allocation => Self::Allocation,
            CallKind::Compilation => Self::Compilation,
            CallKind::Other if name.contains("Launch") => Self::Launch,
            CallKind::Other => Self::OtherCalls,
        }
    }
}

/// The time for which one process had no work on one GPU.
#[derive(Serialize)]
pub struct Idle {
    /// Indices into the summary's lists.
    pub gpu: usize,
    pub process: usize,
    pub seconds: f64,
    /// The part of the process's run in which sampling hides when the GPU was idle.
    pub unknown_seconds: f64,
    /// The longest first.
    pub activities: Vec<Share>,
    pub gaps: Vec<Gap>,
}

#[derive(Serialize)]
pub struct Share {
    pub activity: Activity,
    pub title: &'static str,
    pub seconds: f64,
}

#[derive(Serialize)]
pub struct Gap {
    /// Since the first record of the report.
    pub start_seconds: f64,
    pub seconds: f64,
    /// What took most of it, and the longest call of that kind.
    pub activity: Activity,
    pub call: Option<String>,
    /// The calls that launched the work on either side.
    pub after: Option<String>,
    pub before: Option<String>,
    #[serde(skip)]
    start: u64,
}

/// What has been found for one GPU of one process.
#[derive(Default)]
pub struct Tally {
    times: BTreeMap<Activity, u64>,
    gaps: Vec<Gap>,
    /// The time in which all work has spans.
    known: u64,
}

/// Adds a recording's gaps to the tallies, which are by `hw.id`.
pub fn add(tallies: &mut BTreeMap<String, Tally>, recording: &Linked) {
    let calls = recording.calls.iter().map(|it| (it.start, it.end));
    let times = calls.chain(recording.operations.iter().map(|it| (it.start, it.end)));
    let Some((first, last)) = times.reduce(|a, b| (a.0.min(b.0), a.1.max(b.1))) else { return };
    let last = recording.complete_until.clamp(first, last);
    for (gpu, operations) in recording.operations.iter().into_group_map_by(|it| it.gpu) {
        let tally = tallies.entry(recording.strings.text(gpu).to_owned()).or_default();
        tally.known = tally.known.saturating_add(last - first);
        let (mut since, mut previous) = (first, None);
        for next in operations.into_iter().map(Some).chain([None]) {
            let until = next.map_or(last, |it| it.start.min(last));
            if since < until {
                tally.add_gap(recording, (since, until), previous, next);
            }
            if let Some(next) = next.filter(|it| it.end >= since) {
                (since, previous) = (next.end, Some(next));
            }
        }
    }
}

impl Tally {
    fn add_gap(
        &mut self,
        recording: &Linked,
        (start, end): (u64, u64),
        previous: Option<&Operation>,
        next: Option<&Operation>,
    ) {
        let [after, before] = [previous, next].map(|it| recording.launch_of(it?));
        let mut pieces: Vec<(Activity, u64, Option<&Call>)> = Vec::new();
        match if next.is_some() { before } else { after } {
            None => pieces.push((Activity::Unknown, end - start, None)),
            Some(launch) => {
                let queued = before.map_or(end, |it| it.end.clamp(start, end));
                let first =
                    recording.calls.partition_point(|it| (it.thread, it.end) <= (launch.thread, start));
                let calls = recording.calls[first..].iter();
                let mut since = start;
                for call in calls.take_while(|it| it.thread == launch.thread && it.start < queued) {
                    let (from, to) = (call.start.clamp(since, queued), call.end.clamp(since, queued));
                    let activity = Activity::of(call, recording.strings.text(call.name));
                    pieces.extend([(Activity::Host, from - since, None), (activity, to - from, Some(call))]);
                    since = to;
                }
                pieces
                    .extend([(Activity::Host, queued - since, None), (Activity::Queue, end - queued, None)]);
            }
        }
        for (activity, time, _) in pieces.iter().filter(|(_, time, _)| *time > 0) {
            let sum = self.times.entry(*activity).or_default();
            *sum = sum.saturating_add(*time);
        }
        let seconds = (end - start) as f64 / 1e9;
        let place = self.gaps.partition_point(|gap| gap.seconds >= seconds);
        if place < MAX_GAPS {
            let times = pieces.iter().map(|(activity, time, _)| (*activity, *time)).into_grouping_map().sum();
            let activity =
                times.into_iter().max_by_key(|&(it, time)| (time, it)).map_or(Activity::Unknown, |it| it.0);
            let call = pieces.iter().filter(|it| it.0 == activity).max_by_key(|it| it.1).and_then(|it| it.2);
            let [call, after, before] = [call, after, before].map(|call| Some(recording.describe(call?)));
            self.gaps
                .insert(place, Gap { start_seconds: 0.0, seconds, activity, call, after, before, start });
            self.gaps.truncate(MAX_GAPS);
        }
    }

    /// `origin` is the time of the report's first record. `sampled_seconds` is how long the process was traced, if
    /// some of its work has no spans.
    pub fn finish(mut self, gpu: usize, process: usize, origin: u64, sampled_seconds: Option<f64>) -> Idle {
        self.gaps
            .iter_mut()
            .for_each(|gap| gap.start_seconds = gap.start.saturating_sub(origin) as f64 / 1e9);
        let share = |(activity, time): (Activity, u64)| Share {
            activity,
            title: activity.title(),
            seconds: time as f64 / 1e9,
        };
        let activities = self
            .times
            .into_iter()
            .sorted_by_key(|(_, time)| std::cmp::Reverse(*time))
            .map(share)
            .collect_vec();
        Idle {
            gpu,
            process,
            seconds: activities.iter().fold(0.0, |sum, it| sum + it.seconds),
            unknown_seconds: sampled_seconds.map_or(0.0, |all| (all - self.known as f64 / 1e9).max(0.0)),
            activities,
            gaps: self.gaps,
        }
    }
}

impl Idle {
    /// Whether any call explains some of it.
    pub fn is_explained(&self) -> bool {
        self.activities.iter().any(|it| it.activity != Activity::Unknown)
    }
}
