//! The main job: a program's HIP calls and GPU work arrive as spans that agree with the device's ledger.

mod calls;
mod changes;
mod context;
mod exit;
mod fast_path;
mod gpus;
mod graphs;
mod held_back;
mod launches;
mod library;
mod loading;
pub mod oracle;
mod settings;
mod time;
mod volume;

use rocm_otel_harness::{Hip, Run};

/// Under load, the default deadline would make these tests measure the machine.
const PATIENT_EXIT: &str = "60s";

/// Traces everything, with kernels whose lengths tell their grids apart.
fn fully_traced(run: Run) -> Run {
    run.traced().detail("all").env("ROCM_OTEL_EXIT_TIMEOUT", PATIENT_EXIT).kernel_time(1_000, 1_000)
}

/// A scenario of a program that is built on `scenarios.h`, fully traced.
fn scenario(hip: &Hip, program: &str, name: &str) -> Run {
    fully_traced(hip.program(program).run().arg(name))
}
