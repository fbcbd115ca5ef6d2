//! When networks and disks fail, telemetry is delivered or counted as lost, and the application is not
//! affected.

mod abrupt_end;
mod descriptors;
mod files;
mod limits;
mod outages;
mod secrets;
mod sharing;

use rocm_otel_harness::{Finished, Telemetry};

use crate::workload::all_executed;

/// The messages that have this word.
fn messages_with<'a>(finished: &'a Finished, word: &str) -> Vec<&'a str> {
    finished.messages().into_iter().filter(|message| message.contains(word)).collect()
}

/// Checks that each kernel that `workload.c` ran is counted with one outcome, and that those counted as
/// exported are in `telemetry`.
#[track_caller]
fn assert_kernels_balance(telemetry: &Telemetry, finished: &Finished) {
    let (record_counts, kernels) = (telemetry.record_counts(), all_executed(&finished.ledger()).len() as u64);
    let outcomes = record_counts.outcomes("kernel");
    assert_eq!(outcomes.iter().sum::<u64>(), kernels, "{outcomes:?}");
    assert_eq!(telemetry.total("rocm.kernel.launches", &[]), kernels as f64);
    assert_eq!(record_counts.total("exported"), telemetry.spans.len() as u64);
}
