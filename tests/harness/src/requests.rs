//! Numbered requests, whose ids and kernel grids encode their number, as `tests/programs/requests.h` makes
//! them.
//!
//! A kernel's grid names the request that launched it, so a test can check each kernel's parent.

use crate::{Ledger, Span, Telemetry};

/// The number of work that belongs to no request.
pub const NONE: u64 = 0;

/// The trace id of a request.
pub fn trace_id(request: u64) -> u128 {
    u128::from(request) << 64 | u128::from(request.wrapping_mul(0x9e37_79b9_7f4a_7c15) | 0x00f0 << 48)
}

/// The span id of a request.
pub fn span_id(request: u64) -> u64 {
    0x5000 + request
}

/// Both ids, as a link has them.
pub fn ids(request: u64) -> (u128, u64) {
    (trace_id(request), span_id(request))
}

/// The request that a grid of this many work-items stands for. HIP's own kernels have none.
pub fn of_grid(items: u64) -> Option<u64> {
    (items % 128 == 64).then_some(items / 128)?.checked_sub(500)
}

/// The request that a kernel's span was meant for.
#[track_caller]
pub fn of_kernel(kernel: &Span) -> u64 {
    of_grid(kernel.int("rocm.kernel.grid_size") as u64).expect("the kernel is no request's")
}

/// The spans of a request's trace.
pub fn trace(telemetry: &Telemetry, request: u64) -> Vec<&Span> {
    telemetry.spans.iter().filter(|span| span.trace_id == trace_id(request)).collect()
}

/// A request's span of this name, of which there must be one, directly under the request's own span.
#[track_caller]
pub fn child<'a>(telemetry: &'a Telemetry, request: u64, name: &str) -> &'a Span {
    let spans: Vec<_> = trace(telemetry, request).into_iter().filter(|span| span.name == name).collect();
    assert_eq!(spans.len(), 1, "the number of {name} spans of request {request}, in {telemetry:?}");
    assert_eq!(spans[0].parent_id, Some(span_id(request)), "{:?}", spans[0]);
    spans[0]
}

/// Checks that each kernel that the device ran was exported once, under the request that its grid names or
/// else under an `activity`. Returns the requests' numbers, sorted, one for each kernel.
#[track_caller]
pub fn assert_kernels_are_where_meant(telemetry: &Telemetry, ledger: &Ledger) -> Vec<u64> {
    let mut exported = Vec::new();
    for kernel in telemetry.of_type("kernel") {
        let (request, top) = (of_kernel(kernel), telemetry.top(kernel));
        if request == NONE {
            assert_eq!(top.span_type(), "activity", "a kernel of no request is under {top:?}");
        } else {
            let place = (top.trace_id, top.parent_id.unwrap_or(0));
            assert_eq!(place, ids(request), "a kernel of request {request} is under {top:?}");
        }
        exported.push(request);
    }
    let mut executed: Vec<_> = ledger.kernels.iter().filter_map(|kernel| of_grid(kernel.size)).collect();
    exported.sort_unstable();
    executed.sort_unstable();
    assert_eq!(exported, executed, "the requests of the kernels' spans, and of the ledger's kernels");
    exported
}
