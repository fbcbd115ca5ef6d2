//! Calls of the real RCCL, on ranks whose kernels wait for each other.

mod current;
mod plugin;
mod ranks;
pub mod spans;

use std::collections::BTreeSet;

use rocm_otel_harness::{Finished, Span, Telemetry, Value};

/// The kernels beneath a span.
fn kernels<'a>(telemetry: &'a Telemetry, span: &'a Span) -> Vec<&'a Span> {
    let below = telemetry.children(span).into_iter().flat_map(|child| kernels(telemetry, child));
    below.chain((span.span_type() == "kernel").then_some(span)).collect()
}

fn rank(span: &Span) -> i64 {
    span.int("rocm.communicator.rank")
}

/// The ids of the collectives that one rank exported, except for its sends to itself.
fn ids(telemetry: &Telemetry, of: i64) -> BTreeSet<&str> {
    let spans =
        telemetry.of_type("collective").into_iter().filter(|span| span.get("rocm.collective.id").is_some());
    spans
        .filter(|span| rank(span) == of && span.get("rocm.collective.peer") != Some(&Value::Int(of)))
        .map(|span| span.text("rocm.collective.id"))
        .collect()
}

/// Returns what a run exported, after checking that nothing was lost and that each of RCCL's kernels was
/// measured once.
#[track_caller]
fn checked_telemetry(finished: &Finished) -> Telemetry {
    let (telemetry, ledger) = (finished.telemetry(), finished.ledger());
    assert_eq!(finished.messages(), [""; 0]);
    let record_counts = telemetry.record_counts();
    assert_eq!(record_counts.total("lost"), 0, "{record_counts:?}");
    assert_eq!(record_counts.get("collective", "exported"), telemetry.of_type("collective").len() as u64);
    let outcomes = ["exported", "folded", "skipped"];
    let calls: u64 =
        outcomes.iter().map(|it| record_counts.get("api", it) + record_counts.get("collective", it)).sum();
    assert_eq!(calls as f64, telemetry.total("rocm.api.calls", &[]), "{record_counts:?}");
    let launches = telemetry.total("rocm.kernel.launches", &[("rocm.kernel.category", "collective")]);
    assert_eq!(launches, ledger.collectives.len() as f64);
    telemetry
}
