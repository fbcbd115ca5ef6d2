//! GPU work under the application's spans, through the C and C++ headers, `otel_thread_ctx_v1` and ROCTx.

mod budget;
mod c_api;
mod cpp;
mod header;
mod roctx;
mod step_times;
mod steps;
mod thread_context;
mod why_slow;

use rocm_otel_harness::{Run, Telemetry, requests};

/// Runs a program traced. Returns what it exported and, as `assert_kernels_are_where_meant` does, the
/// requests of its kernels.
#[track_caller]
fn run_and_check(run: Run) -> (Telemetry, Vec<u64>) {
    let finished = run.traced().succeed();
    let telemetry = finished.telemetry();
    let kernels = requests::assert_kernels_are_where_meant(&telemetry, &finished.ledger());
    (telemetry, kernels)
}

/// The names of the spans above each kernel of `request`, outermost first, down to its launch.
fn paths(telemetry: &Telemetry, request: u64) -> Vec<String> {
    let kernels =
        telemetry.of_type("kernel").into_iter().filter(|kernel| requests::of_kernel(kernel) == request);
    let path = |kernel| {
        let mut names: Vec<_> = telemetry.ancestors(kernel).map(|span| span.name.as_str()).collect();
        names.reverse();
        names.join(" > ")
    };
    kernels.map(path).collect()
}

fn event_names(span: &rocm_otel_harness::Span) -> Vec<&str> {
    span.events.iter().map(|(name, _)| name.as_str()).collect()
}

fn repairs(telemetry: &Telemetry) -> f64 {
    telemetry.total("rocm.otel.repairs", &[])
}
