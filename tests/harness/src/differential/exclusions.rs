//! What is left out of a release's programs, because it lacks the call or goes wrong with no tracer loaded.

use super::Op;
use crate::Hip;

const PER_THREAD_STREAM: u64 = 1;

/// `blocks` are the blocks around `op` within its thread, outermost first.
fn is_excluded(op: &Op, blocks: &[Op], hip: &Hip) -> bool {
    let how = op.text("how");
    let is_one_of = |ways: &[&str]| ways.contains(&how);
    let stream = blocks.iter().find(|block| block.name != "repeat").unwrap_or(op).number("stream");
    let mut ends = [op.text("from"), op.text("to")];
    ends.sort();
    let has_rows = how.contains("2D") || how.contains("3D");
    [
        // HIP 6 does not have these.
        hip.is_before(7, 0)
            && is_one_of(&["hipLaunchKernelExC", "hipDrvLaunchKernelEx", "hipMemcpyBatchAsync"]),
        // These take hipStreamPerThread for a pointer, and crash.
        stream == PER_THREAD_STREAM
            && is_one_of(&["hipLaunchByPtr", "hipHccModuleLaunchKernel", "hipDrvLaunchKernelEx"]),
        // A copy of rows crashes between pageable memory and another GPU than the stream's.
        has_rows && ends == ["pageable", "peer"],
        // HIP makes such a copy as it instantiates the graph, or never, and leaves it out of replays.
        has_rows
            && blocks.iter().any(|block| block.name == "capture")
            && ends.iter().any(|end| ["peer", "managed"].contains(end)),
    ]
    .contains(&true)
}

/// Changes an operation to another form, where the generated one would hit a bug in HIP.
fn avoid_faults(op: &mut Op, hip: &Hip) {
    // HIP 6.4 reads past the end of a graph's own streams if two of them share the queue of the stream that it is
    // replayed on.
    if !hip.is_before(6, 4)
        && hip.is_before(7, 0)
        && ["capture", "build"].contains(&op.name.as_str())
        && has_branches(op)
    {
        *op = op.clone().with("apart", 1);
    }
    // HIP 7.2 crashes as it replays some graphs that have both branches and a child.
    if !hip.is_before(7, 0) && op.body.iter().flatten().any(|node| node.name == "child") {
        make_a_chain(op);
    }
    // A stream with a mask has a queue of its own. HIP 7.2 deadlocks if that is destroyed while its completion
    // thread frees a graph, and ROCr 6.4 sometimes waits for ever for that thread as it destroys the queue.
    if !hip.is_before(6, 4) && op.text("how") == "hipExtStreamCreateWithCUMask" {
        *op = op.clone().with("how", "hipStreamCreate");
    }
}

fn make_a_chain(graph: &mut Op) {
    for node in graph.body.iter_mut().flatten() {
        *node = node.clone().with("after", 1);
        make_a_chain(node);
    }
}

fn has_branches(graph: &Op) -> bool {
    graph.body.iter().flatten().any(|op| {
        op.name == "fork"
            || (graph.name != "capture" && graph.name != "memory" && op.number("after") != 1)
            || has_branches(op)
    })
}

/// Removes the excluded operations from the body of a thread.
pub fn apply(ops: &mut Vec<Op>, blocks: &mut Vec<Op>, hip: &Hip) {
    ops.retain(|op| !is_excluded(op, blocks, hip));
    for op in ops {
        avoid_faults(op, hip);
        if let Some(mut body) = op.body.take() {
            blocks.push(op.clone());
            apply(&mut body, blocks, hip);
            blocks.pop();
            op.body = Some(body);
        }
    }
}
