//! Names the kernel, call, code location or device that is to blame for a cause.

use rocm_otel_model::SlowCause::{self, *};

use super::Members;
use crate::recording::Linked;

pub fn detail(recording: &Linked, members: &Members, cause: SlowCause) -> Option<String> {
    let longest_call = || {
        let calls = members.calls(recording).filter(|call| call.kind.cause() == cause);
        calls.max_by_key(|call| call.end - call.start).map(|call| recording.describe(call))
    };
    let longest_operation = || {
        let operations = members.operations(recording).filter(|it| it.part == cause);
        operations.max_by_key(|it| it.end - it.start)
    };
    match cause {
        Host | Gc => longest_pause(recording, members),
        Allocation | Compilation => longest_call(),
        Copy => longest_call().or_else(|| recording.text(longest_operation()?.name)),
        Collective => recording.text(longest_operation()?.name),
        Queue | Throttling => {
            let delayed = (members.operations(recording))
                .max_by_key(|it| recording.launch_of(it).map(|call| it.start.saturating_sub(call.end)));
            recording.text(delayed?.gpu)
        }
        // The analysis names the kernel, where one stands out.
        Kernel | MoreWork | Unknown => None,
    }
}

/// The call that ended the longest time outside HIP, or that began it if no call followed.
fn longest_pause(recording: &Linked, members: &Members) -> Option<String> {
    let (mut since, mut pauses, mut last) = (members.start, Vec::new(), None);
    for call in members.calls(recording) {
        pauses.push((call.start.saturating_sub(since), "before", call));
        (since, last) = (since.max(call.end), Some(call));
    }
    pauses.push((members.host_end.saturating_sub(since), "after", last?));
    let (_, side, call) = pauses.into_iter().max_by_key(|(length, ..)| *length)?;
    // Trivial calls have no code location, so the next call that has one says more.
    let located = members.calls(recording).find(|it| it.start >= call.start && it.location != 0);
    Some(format!("{side} {}", recording.describe(located.unwrap_or(call))))
}

/// The communicator, the operation and the sequence number of its longest collective.
pub fn collective(recording: &Linked, members: &Members) -> Option<(String, String, u64)> {
    let collectives = members.calls(recording).filter_map(|call| recording.collectives.get(&call.id));
    let longest = collectives.max_by(|a, b| a.seconds.total_cmp(&b.seconds))?;
    Some((recording.text(longest.communicator)?, recording.text(longest.operation)?, longest.sequence))
}
