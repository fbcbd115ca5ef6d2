//! Runs `rocm-otel ctl` and `rocm-otel report` for the tests of any topic.

use std::path::Path;

use rocm_otel_harness::{Finished, Run, Running};
use serde_json::Value;

use crate::workload::{WorkloadCommands, eventually};

/// Starts a run, and waits until it can be controlled.
pub fn start(run: Run) -> Running {
    let mut program = run.spawn();
    program.ask("calls");
    eventually("it answers", || try_ctl(program.pid(), "status").status.success());
    program
}

pub fn try_ctl(pid: u32, request: &str) -> Finished {
    Run::rocm_otel().without_gpu().args(["ctl", &pid.to_string()]).args(request.split(' ')).finish()
}

/// The command's output, with single spaces between its words.
#[track_caller]
pub fn ctl(program: &Running, request: &str) -> String {
    let finished = try_ctl(program.pid(), request);
    assert!(finished.status.success(), "{request}: {}", finished.stderr);
    let lines =
        finished.stdout.lines().map(|line| line.split_whitespace().collect::<Vec<_>>().join(" ") + "\n");
    lines.collect()
}

/// The JSON report of a folder.
pub fn report(folder: &Path) -> Value {
    let finished = Run::rocm_otel().without_gpu().args(["report", "--json"]).arg(folder).succeed();
    serde_json::from_str(&finished.stdout).unwrap()
}
