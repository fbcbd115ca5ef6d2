//! Drives `tests/programs/workload.c`, and reads what it did from the ledger and from its telemetry.

use std::thread::sleep;
use std::time::{Duration, Instant};

use rocm_otel_harness::{Finished, Hip, Ledger, Operation, Point, Run, Running, Telemetry};

/// How the short name of each of the program's kernels begins, by its number.
pub const KERNELS: [&str; 5] = ["scale", "softmax", "gemm", "flash_attention_fwd", "vectorized_elementwise"];

/// A traced run that starts HIP and executes `commands`. A loaded machine can make any call slow and any
/// export late, so the slow-call threshold and the exit timeout are raised.
pub fn workload(hip: &Hip, commands: &[&str]) -> Run {
    with_long_timeouts(hip.program("workload").run()).arg("start").args(commands).traced()
}

/// Keeps a loaded machine from producing slow-call outliers, or from cutting the last export short.
pub fn with_long_timeouts(run: Run) -> Run {
    run.env("ROCM_OTEL_SLOW_THRESHOLD", "1h").env("ROCM_OTEL_EXIT_TIMEOUT", "60s")
}

pub trait Budgeted {
    /// Allows `rate` spans a second after the first `burst`.
    fn budget(self, rate: u32, burst: u32) -> Self;
}

impl Budgeted for Run {
    fn budget(self, rate: u32, burst: u32) -> Self {
        self.env("ROCM_OTEL_SPAN_BUDGET", rate.to_string()).env("ROCM_OTEL_SPAN_BURST", burst.to_string())
    }
}

/// Sends commands to a running `workload.c`.
pub trait WorkloadCommands {
    /// Sends one command, and returns its result.
    fn ask(&mut self, command: &str) -> i64;

    /// Sends commands, and checks that each succeeds.
    #[track_caller]
    fn execute(&mut self, commands: &[&str]) {
        for command in commands {
            assert_eq!(self.ask(command), 0, "{command}");
        }
    }

    /// Executes the commands, flushes, and reads the output folder.
    fn telemetry_after(&mut self, commands: &[&str]) -> Telemetry;
}

impl WorkloadCommands for Running {
    fn ask(&mut self, command: &str) -> i64 {
        self.send_line(command);
        self.read_line().parse().unwrap()
    }

    #[track_caller]
    fn telemetry_after(&mut self, commands: &[&str]) -> Telemetry {
        self.execute(commands);
        self.execute(&["flush 60000"]);
        self.telemetry()
    }
}

/// Repeats `attempt` until it succeeds. The timeout only guards against a hang.
#[track_caller]
pub fn eventually(what: &str, mut attempt: impl FnMut() -> bool) {
    let started = Instant::now();
    while !attempt() {
        assert!(started.elapsed() < Duration::from_secs(60), "still waiting until {what}");
        sleep(Duration::from_millis(50));
    }
}

/// The HIP calls that the program made, by its own count.
pub fn calls_made(finished: &Finished) -> u64 {
    finished.stdout.trim().parse().unwrap()
}

/// The executions of one of the program's kernels.
pub fn executed(ledger: &Ledger, kernel: usize) -> Vec<&Operation> {
    let grid = (1001 + 1000 * kernel as u64) * 64;
    ledger.kernels.iter().filter(|operation| operation.size == grid).collect()
}

/// The executions of all of the program's kernels.
pub fn all_executed(ledger: &Ledger) -> Vec<&Operation> {
    (0..KERNELS.len()).flat_map(|kernel| executed(ledger, kernel)).collect()
}

pub fn seconds(operations: &[&Operation]) -> f64 {
    operations.iter().map(|operation| operation.duration()).sum::<u64>() as f64 / 1e9
}

/// A kernel's series of a cumulative metric.
pub fn series<'a>(telemetry: &'a Telemetry, metric: &str, kernel: usize) -> Option<&'a Point> {
    const NAME: &str = "rocm.kernel.short_name";
    let mut points = telemetry.latest(metric).into_iter();
    points.find(|point| point.get(NAME).is_some() && point.text(NAME).starts_with(KERNELS[kernel]))
}

#[track_caller]
pub fn assert_close(measured: f64, truth: f64, tolerance: f64) {
    assert!(truth > 0.0 && (measured / truth - 1.0).abs() <= tolerance, "{measured} is not near {truth}");
}

#[track_caller]
pub fn assert_no_orphans(telemetry: &Telemetry) {
    let orphans = telemetry.orphans();
    assert!(orphans.is_empty(), "{} spans lack their parent, such as {:?}", orphans.len(), orphans[0]);
}

/// How many kernel spans three more launches give.
#[track_caller]
pub fn spans_of_three_launches(program: &mut Running) -> usize {
    let before = program.telemetry_after(&[]).of_type("kernel").len();
    program.telemetry_after(&["units 1 3"]).of_type("kernel").len() - before
}

#[track_caller]
pub fn assert_other_profiler_gets_calls(program: &mut Running) {
    let before = program.ask("other_profiler_calls");
    program.execute(&["query 5"]);
    assert!(program.ask("other_profiler_calls") >= before + 5, "the other profiler has lost the slot");
}
