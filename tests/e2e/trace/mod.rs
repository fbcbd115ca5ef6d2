//! The main job: a program's HIP calls and GPU work arrive as spans that agree with the device's ledger.

mod calls;
pub mod checks;
mod context;
mod exit;
mod fast_path;
mod fast_path_changes;
mod gpus;
mod graphs;
mod launches;
mod library;
mod loading;
mod pending_records;
mod settings;
mod time;
mod volume;

use rocm_otel_harness::{Hip, Run};

/// A loaded machine could miss the default exit timeout.
const LONG_EXIT_TIMEOUT: &str = "60s";

/// Traces everything. Each kernel's duration depends on its grid, so that either identifies it.
fn fully_traced(run: Run) -> Run {
    run.traced().detail("all").env("ROCM_OTEL_EXIT_TIMEOUT", LONG_EXIT_TIMEOUT).kernel_time(1_000, 1_000)
}

/// A scenario of a program that is built on `scenarios.h`, fully traced.
fn scenario(hip: &Hip, program: &str, name: &str) -> Run {
    fully_traced(hip.program(program).run().arg(name))
}
