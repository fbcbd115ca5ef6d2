//! What a collective that is not exported costs the calling thread, by each way of reaching RCCL.

use anyhow::{Context, Result, ensure};
use rocm_otel_harness::{Hip, Rccl};
use rocm_otel_runtimes::{Runtime, workspace};

use crate::bench::{Bench, Counts, Sink, rounds};
use crate::row::{NANOSECONDS, Row};
use crate::statistics::Median;

const TARGET: f64 = 2_000.0;

pub fn measure(bench: &Bench) -> Result<Vec<Row>> {
    let rccl = Rccl { hip: Hip::new(Runtime::rccl().context("RCCL can't be had")?) };
    if rccl.hip.version != bench.hip.version {
        return Ok(Vec::new());
    }
    let flags = [
        "-O2".into(),
        "-rdynamic".into(),
        format!("-I{}", workspace::root().join("tests/programs").display()),
        rccl.library().display().to_string(),
    ];
    let program = rccl.hip.program_with("../../benches/programs/collective", &flags);
    let sink = Sink::start();
    // One rank runs alone, and nothing but the first collectives is exported.
    let settings = [
        ("VGPU_PEERS", ""),
        ("NCCL_PROFILER_PLUGIN", "STATIC_PLUGIN"),
        ("ROCM_OTEL_RCCL_PLUGIN", "false"),
        ("ROCM_OTEL_COLLECTIVE_RATIO", "0"),
        ("ROCM_OTEL_SPAN_BURST", "0"),
        ("ROCM_OTEL_SPAN_BUDGET", "0"),
    ];
    let run = settings
        .into_iter()
        .fold(rccl.prepare(sink.run(&program.path)), |run, (name, value)| run.env(name, value));
    let output = run.arg(bench.size("5", "1")).traced().succeed().stdout;

    // A bridge that missed collectives or their times would look cheap.
    let (telemetry, traced) = (sink.0.telemetry(), Counts::read(&output).get("traced")?);
    let calls = telemetry.total("rocm.collective.calls", &[]);
    let timed: u64 = telemetry.latest("rocm.collective.duration").iter().map(|it| it.histogram().count).sum();
    ensure!(
        calls == traced && timed as f64 >= 0.99 * traced,
        "of {traced} collectives, {calls} were counted and {timed} timed"
    );

    let rounds = rounds(&output)?;
    let untraced = Median::of(rounds.iter().map(|round| round[0]));
    let added = |measure: &str, column: usize| {
        let ratio = Median::of(rounds.iter().map(|round| round[column] / round[0])).value;
        let added = Median::of(rounds.iter().map(|round| round[column] - round[0]));
        Row::median(measure, added, NANOSECONDS).note(format!("{ratio:.2} times untraced"))
    };
    Ok(vec![
        Row::median("Collective: untraced", untraced, NANOSECONDS).note(format!("{} rounds", rounds.len())),
        added("Added to a collective: linked", 1).at_most(TARGET),
        added("Added to a collective: through dlsym", 2).at_most(TARGET),
        added("Added to a collective: a tracer and a plugin that do nothing", 3),
    ])
}
