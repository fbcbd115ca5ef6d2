//! A finished recording, in order, with each operation tied to the call that launched it.

use std::cmp::Reverse;
use std::iter::successors;
use std::ops::Deref;

use rocm_otel_model::CallKind;
use rustc_hash::FxHashMap;

use super::{Call, Operation, Recording, Role};

/// Ranges nest less deeply than this, and the parents in a damaged file may form a cycle.
const MAX_DEPTH: usize = 128;

/// Its calls are the outermost ones, by thread and start. Its operations and declared units are by start.
pub struct Linked {
    recording: Recording,
    /// The indices of the operations, by their launch.
    by_launch: Vec<u32>,
    /// Up to this time, all GPU work has spans.
    pub complete_until: u64,
}

impl Deref for Linked {
    type Target = Recording;

    fn deref(&self) -> &Recording {
        &self.recording
    }
}

impl Linked {
    /// `is_sampled` says that some of the process's GPU work has no span.
    pub fn new(mut recording: Recording, is_sampled: bool) -> Self {
        let Recording { strings, calls, operations, declared, collectives, .. } = &mut recording;
        calls.sort_unstable_by_key(|call| (call.thread, call.start, Reverse(call.end)));
        operations.sort_unstable_by_key(|operation| operation.start);
        declared.sort_by_key(|unit| unit.start);

        // A call inside another gives its work to that one, and so does the longest collective of a group.
        let (mut indices, mut kinds) = (FxHashMap::default(), FxHashMap::default());
        let (mut outer, mut kept) = (None::<(u64, u64, u64)>, 0);
        calls.retain_mut(|call| {
            let around = outer
                .filter(|&(_, thread, end)| thread == call.thread && call.start < end && call.end <= end);
            if let Some((id, ..)) = around {
                let inner = collectives.remove(&call.id);
                let longer =
                    inner.filter(|it| collectives.get(&id).is_none_or(|own| own.seconds <= it.seconds));
                collectives.extend(longer.map(|it| (id, it)));
            } else {
                (outer, kept) = (Some((call.id, call.thread, call.end)), kept + 1);
                call.kind = *kinds.entry(call.name).or_insert_with(|| CallKind::of(strings.text(call.name)));
            }
            indices.insert(call.id, kept - 1);
            around.is_none()
        });
        indices.remove(&0);
        for operation in operations.iter_mut() {
            operation.launch = operation.parents.iter().find_map(|id| indices.get(id)).copied();
        }
        let mut by_launch: Vec<_> = (0..operations.len() as u32).collect();
        by_launch.sort_by_key(|&index| operations[index as usize].launch);
        let complete_until = if is_sampled { sampled_from(&recording) } else { u64::MAX };
        Self { recording, by_launch, complete_until }
    }

    /// The work that the call with this index launched.
    pub fn launched_by(&self, call: usize) -> impl Iterator<Item = &Operation> {
        let operation = |index: &u32| &self.operations[*index as usize];
        let first = self.by_launch.partition_point(|index| operation(index).launch < Some(call as u32));
        self.by_launch[first..].iter().map(operation).take_while(move |it| it.launch == Some(call as u32))
    }

    pub fn launch_of(&self, operation: &Operation) -> Option<&Call> {
        operation.launch.map(|index| &self.calls[index as usize])
    }

    /// The names of the ranges around a call, innermost first.
    pub fn ranges_of(&self, call: &Call) -> impl Iterator<Item = u32> {
        self.ancestors(call).map(|(_, name)| *name)
    }

    /// The id of the span that is above a call and its ranges.
    pub fn root_of(&self, call: &Call) -> u64 {
        self.ancestors(call).last().map_or(call.parent, |(parent, _)| *parent)
    }

    fn ancestors(&self, call: &Call) -> impl Iterator<Item = &(u64, u32)> {
        successors(self.ranges.get(&call.parent), |(parent, _)| self.ranges.get(parent)).take(MAX_DEPTH)
    }

    /// `hipMalloc at model.py:21`.
    pub fn describe(&self, call: &Call) -> String {
        match [call.name, call.location].map(|text| self.strings.text(text)) {
            [name, ""] => name.to_owned(),
            [name, location] => format!("{name} at {location}"),
        }
    }

    /// `None` for the empty text.
    pub fn text(&self, number: u32) -> Option<String> {
        (number != 0).then(|| self.strings.text(number).to_owned())
    }
}

/// A process exports everything until its budget runs out, and the weights show when that was.
fn sampled_from(recording: &Recording) -> u64 {
    // No weight shows the requests that the application's own sampler left out.
    if recording.declared.iter().any(|unit| unit.role == Role::Request) {
        return 0;
    }
    let uncertain = recording.calls.iter().filter(|call| !call.is_certain).map(|call| call.start);
    let limit = uncertain.chain(recording.first_folded).min().unwrap_or(u64::MAX);
    recording.calls.iter().map(|call| call.end).filter(|end| *end <= limit).max().unwrap_or(0)
}
