//! The call tree as the flame graph needs it. `page/data.d.ts` describes it.

use serde_json::{Value, json};

use crate::findings;
use crate::profile::{Frame, NodeId, Profile, Visit};
use crate::summary::Summary;

pub fn header(profile: &Profile, summary: &Summary) -> Value {
    let frame = |&Frame { frame_type, location }: &Frame| {
        json!([frame_type.as_str(), location.function, location.file, location.line])
    };
    json!({
        "strings": profile.strings.iter().collect::<Vec<_>>(),
        "frames": profile.tree.frames.iter().map(frame).collect::<Vec<_>>(),
        "estimated": summary.breakdown.estimated,
        "caveats": findings::stack_caveats(summary),
    })
}

type Columns<T, const N: usize> = [(&'static str, Vec<T>); N];

/// `find` gives the duration and the index of the span with an id, if that is in the page.
pub fn columns(
    profile: &Profile,
    find: impl Fn(u64) -> Option<(u64, i32)>,
) -> (Columns<f64, 2>, Columns<i32, 3>) {
    let longest = |node: NodeId| {
        let found = profile.stacks.get(&node)?.linked.iter().filter_map(|(ids, _)| find(ids.span));
        found.max().map(|(_, index)| index)
    };
    let visits = profile.walk();
    let floats = |field: fn(&Visit) -> f64| visits.iter().map(field).collect();
    let integers = |field: &dyn Fn(&Visit) -> i32| visits.iter().map(field).collect();
    (
        [("nodeTime", floats(|it| it.cost.nanoseconds)), ("nodeCount", floats(|it| it.cost.count))],
        [
            ("nodeFrame", integers(&|it| it.frame.map_or(-1, |frame| frame as i32))),
            ("nodeDepth", integers(&|it| it.depth as i32)),
            ("nodeSpan", integers(&|it| longest(it.node).unwrap_or(-1))),
        ],
    )
}
