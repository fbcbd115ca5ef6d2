//! Makes units of the steps and requests that a program declared.

use rocm_otel_analysis::Unit;
use rocm_otel_model::SlowCause::{Collective, Copy, Kernel, Queue, Unknown};
use rustc_hash::FxHashMap;

use super::{Candidate, Members};
use crate::recording::{Declared, Linked, Role};

pub fn candidates(recording: &Linked) -> Vec<Candidate<'_>> {
    let roots = recording.declared.iter().filter(|it| it.root != 0);
    let mut by_root: FxHashMap<_, Vec<u32>> = roots.map(|it| (it.root, Vec::new())).collect();
    for (call, index) in recording.calls.iter().zip(0..) {
        by_root.entry(recording.root_of(call)).and_modify(|calls| calls.push(index));
    }
    let start_of = |index: &u32| recording.calls[*index as usize].start;
    by_root.values_mut().for_each(|calls| calls.sort_by_key(start_of));

    let mut previous: Option<&Declared> = None;
    let mut candidates = Vec::new();
    for declared in &recording.declared {
        let Declared { start, end, number, .. } = *declared;
        // One span of the application may have several summaries, one after the other.
        let calls = by_root.get_mut(&declared.root).map_or_else(Vec::new, |calls| {
            calls.drain(..calls.partition_point(|index| start_of(index) <= end)).collect()
        });
        let host_end = declared.host_time.map_or(end, |time| start + time);
        let mut members = Members { calls, start, end, host_end, ..Members::default() };
        let mut is_isolated = false;
        if declared.role == Role::Step {
            let is_gap =
                |before: &Declared| before.number.zip(number).is_some_and(|(a, b)| b.saturating_sub(a) > 1);
            is_isolated = start > recording.complete_until && previous.is_none_or(is_gap);
            members.start_after(recording, (!is_isolated).then(|| previous.map_or(start, |it| it.end)));
            previous = Some(declared);
        }
        let name = recording.strings.text(declared.name);
        let mut unit = Unit { size: declared.size, ..members.unit(recording, name) };
        if members.calls.is_empty() || declared.kernels.is_some_and(|all| all > unit.times.launches) {
            fill_from_attributes(&mut unit, declared, is_isolated);
        }
        candidates.push(Candidate { name, unit, members, declared: Some(declared), number });
    }
    candidates
}

/// Some of the unit's work has no spans, so its own span must say where the time went.
fn fill_from_attributes(unit: &mut Unit, declared: &Declared, is_isolated: bool) {
    let times = &mut unit.times;
    times.parts = declared.parts;
    if let Some(parts) = &mut times.parts {
        // A step takes no longer than its host and its GPU work in turn, unless it waits behind another.
        if let Some(host_time) = declared.host_time.filter(|_| is_isolated) {
            let busy = [Kernel, Collective, Copy]
                .into_iter()
                .fold(host_time, |sum, it| sum.saturating_add(parts[it]));
            times.duration = times.duration.min(busy);
        }
        parts[Queue] = parts[Queue].saturating_sub(declared.end - declared.start - times.duration);
    }
    times.launches = declared.kernels.unwrap_or(0);
    times.host = Default::default();
    times.host[Queue] = declared.wait_time;
    times.host[Unknown] = times.duration.saturating_sub(declared.wait_time);
    unit.has_all_kernels = false;
}
