//! Slow steps and requests: that they are found, explained and kept.

mod kept;
mod planted;

use std::fs;

use rocm_otel_harness::{Finished, Hip, Run, Span, Telemetry};

/// Gives a run of `planted.c` these causes, and divides each step into this many `launches`.
fn planting(run: Run, causes: &[&str], steps: usize, launches: u32) -> Run {
    run.kernel_time(1000, 97_656)
        .env("PLANTED_CAUSES", causes.join(","))
        .env("PLANTED_STEPS", steps.to_string())
        .env("PLANTED_LAUNCHES", launches.to_string())
}

fn in_c(hip: &Hip, causes: &[&str], steps: usize, launches: u32) -> Run {
    planting(hip.program("planted").run(), causes, steps, launches).traced()
}

/// A line of the program's journal.
#[derive(Debug)]
struct Step {
    time: u64,
    /// The nanoseconds that its kernels usually take.
    usual: u64,
    cause: Option<String>,
}

impl Step {
    fn all(finished: &Finished) -> Vec<Self> {
        let parse = |line: &str| {
            let [time, usual, cause] = line.split(' ').collect::<Vec<_>>()[..] else { panic!("{line}") };
            let cause = (cause != "none").then(|| cause.to_owned());
            Self { time: time.parse().unwrap(), usual: 1000 * usual.parse::<u64>().unwrap(), cause }
        };
        fs::read_to_string(finished.work_dir().join("planted")).unwrap().lines().map(parse).collect()
    }

    /// Its span among these.
    fn span<'a>(&self, spans: &[&'a Span]) -> Option<&'a Span> {
        let host_part =
            |span: &Span| span.start..span.start + (1e9 * span.float("rocm.step.host_time")) as u64;
        spans.iter().copied().find(|span| host_part(span).contains(&self.time))
    }
}

fn slow_steps(telemetry: &Telemetry) -> Vec<&Span> {
    telemetry.of_type("step").into_iter().filter(|span| span.get("rocm.slow.cause").is_some()).collect()
}
