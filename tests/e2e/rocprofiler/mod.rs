//! rocprofiler-sdk as a source and for counters. `docs/contributing/testing.md` tells how to run these on a real one.

mod choice;
mod collectives;
mod contexts;
mod counters;
mod lifetime;
mod parity;
mod rocr;

use rocm_otel_harness::{Run, Running, Sdk};

use crate::command::ctl;
use crate::workload::{eventually, workload};

const FROM_SDK: &[&str] = &["--source", "sdk"];

/// A scenario of a program that is built on `scenarios.h`. Each kernel's duration depends on its grid.
fn scenario(sdk: &Sdk, program: &str, name: &str, flags: &[&str]) -> Run {
    sdk.launch(sdk.hip.program(program).run().arg(name), flags).kernel_time(1_000, 1_000)
}

/// The workload, under `rocm-otel run FLAGS`.
fn launched(sdk: &Sdk, flags: &[&str], commands: &[&str]) -> Run {
    sdk.launch(workload(sdk.hip, commands), flags)
}

/// Waits until the status has each of `lines`.
#[track_caller]
fn await_status(program: &Running, lines: &[&str]) {
    eventually(&format!("the status has {lines:?}"), || {
        let status = ctl(program, "status");
        lines.iter().all(|line| status.contains(line))
    });
}
