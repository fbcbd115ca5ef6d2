//! Cuts a recording into stretches that may be the steps of a loop.

use itertools::Itertools;
use rocm_otel_model::{CallKind, SlowCause};

use super::Members;
use crate::recording::{Call, Linked};

/// A loop shows in this many passes.
pub const MIN_REPEATS: usize = 3;

pub struct Period {
    pub members: Members,
    /// It begins where the one before it ended. Otherwise sampling may have left work out between them.
    pub is_contiguous: bool,
    pub has_graph: bool,
}

/// By thread, and then in order.
pub fn of(recording: &Linked) -> Vec<Period> {
    if recording.calls.is_empty() { between_kernels(recording) } else { between_waits(recording) }
}

/// A period ends with a wait for the kernels that it launched, or before a second launch of a graph. Work outside steps
/// is sampled in the same units, so a period has all its spans or none.
fn between_waits(recording: &Linked) -> Vec<Period> {
    let mut periods = Vec::new();
    let calls = recording.calls.iter().zip(0u32..).filter(|(call, _)| !call.is_outlier);
    for (_, calls) in &calls.chunk_by(|(call, _)| call.thread) {
        let (mut pending, mut has_launched, mut has_graph, mut previous_end) =
            (Vec::new(), false, false, None);
        let mut close = |calls: Vec<u32>, has_graph| {
            let period = period(recording, calls, has_graph, previous_end);
            // What comes before a thread's first wait holds its start-up, which only a graph's launch can be told from.
            let is_start_up = previous_end.replace(period.members.end).is_none() && !has_graph;
            periods.extend((!is_start_up).then_some(period));
        };
        for (call, index) in calls {
            let name = recording.strings.text(call.name);
            let is_graph = name.contains("GraphLaunch");
            if is_graph && has_graph {
                close(std::mem::take(&mut pending), true);
            }
            pending.push(index);
            has_graph |= is_graph;
            has_launched |= name.contains("Launch")
                || recording.launched_by(index as usize).any(|it| it.part != SlowCause::Copy);
            let is_blocking_copy =
                name.contains("Memcpy") && call.kind == CallKind::Copy && !name.contains("Async");
            if call.kind == CallKind::Synchronize || is_blocking_copy {
                if has_launched {
                    close(std::mem::take(&mut pending), has_graph);
                } else if call.end >= recording.complete_until {
                    pending.clear();
                }
                (has_launched, has_graph) = (false, false);
            }
        }
        // A last graph may not be waited for. The calls after the last launch belong to the program's end.
        let last = pending.iter().rposition(|it| recording.launched_by(*it as usize).next().is_some());
        if let Some(last) = last.filter(|_| has_graph) {
            close(pending[..=last].to_vec(), true);
        }
    }
    periods
}

fn period(recording: &Linked, calls: Vec<u32>, has_graph: bool, previous_end: Option<u64>) -> Period {
    let mut members = Members { calls, ..Members::default() };
    // The first graph's launch may follow the program's start-up.
    if previous_end.is_none() {
        let is_graph = |call: &Call| recording.strings.text(call.name).contains("GraphLaunch");
        let first = members.calls(recording).position(is_graph);
        members.calls.drain(..first.unwrap_or(0));
    }
    let first = members.calls(recording).next().map_or(0, |call| call.start);
    members.host_end = members.calls(recording).map(|call| call.end).max().unwrap_or(first);
    members.end = members.operations(recording).map(|it| it.end).fold(members.host_end, u64::max);
    let is_contiguous = members.host_end <= recording.complete_until;
    let previous_end = previous_end.filter(|_| is_contiguous);
    members.start = previous_end.map_or(first, |end| end.min(first));
    members.start_after(recording, previous_end);
    Period { members, is_contiguous, has_graph }
}

/// A capture of kernels alone is cut, on each GPU, at the kernel whose regular returns cover most of it.
fn between_kernels(recording: &Linked) -> Vec<Period> {
    let operations =
        recording.operations.iter().zip(0u32..).filter(|(it, _)| it.end <= recording.complete_until);
    let by_gpu = operations.map(|(it, index)| (it.gpu, index)).into_group_map();
    let operation = |index: &u32| &recording.operations[*index as usize];
    let mut periods = Vec::new();
    for (_, indices) in by_gpu.into_iter().sorted() {
        let places =
            indices.iter().enumerate().map(|(place, it)| (operation(it).name, place)).into_group_map();
        let covered = |places: &[usize]| {
            let distances = places.iter().tuple_windows().map(|(a, b)| b - a).counts();
            let regular =
                distances.into_iter().filter(|&(distance, count)| distance > 1 && count >= MIN_REPEATS);
            regular.map(|(distance, count)| distance * count).max().unwrap_or(0)
        };
        let best = places.values().max_by_key(|places| (covered(places), std::cmp::Reverse(places[0])));
        for (&from, &to) in
            best.filter(|it| 2 * covered(it) >= indices.len()).into_iter().flatten().tuple_windows()
        {
            let (start, end) = (operation(&indices[from]).start, operation(&indices[to]).start);
            let members =
                Members { calls: Vec::new(), orphans: indices[from..to].to_vec(), start, end, host_end: end };
            periods.push(Period { members, is_contiguous: true, has_graph: false });
        }
    }
    periods
}
