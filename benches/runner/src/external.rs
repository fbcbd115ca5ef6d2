//! Rows that another program measures, in any language. It prints a sample on each line, or `skip: REASON`.

use anyhow::{Context, Result, ensure};
use rocm_otel_harness::Run;
use rocm_otel_runtimes::{Python, workspace};

use crate::bench::{Bench, Sink, build, skip_reason};
use crate::row::{MICROSECONDS, NANOSECONDS, Row, Unit};
use crate::statistics::Median;

/// The cost of telling the bridge the application's context, in each language.
pub fn context(bench: &Bench) -> Result<Vec<Row>> {
    let sink = Sink::start();
    let from_c = sink.run(&bench.program("context")?);
    Ok(vec![
        sampled("Push and pop of a context: C", from_c, NANOSECONDS)?.at_most(30.0),
        sampled("Push and pop of a context: Rust", rust(bench, &sink)?, NANOSECONDS)?.at_most(30.0),
        python(bench, &sink, "Added to a Python span", "span")?.at_most(2000.0),
        python(bench, &sink, "Added to a switch of asyncio tasks", "switch")?,
        step(bench, &sink, "A step of 256 requests: Python's API", "api")?.at_most(100.0),
        step(bench, &sink, "A step of 256 requests: a server's integration", "integration")?.at_most(100.0),
    ])
}

fn python(bench: &Bench, sink: &Sink, measure: &str, what: &str) -> Result<Row> {
    let python = match Python::provide() {
        Ok(python) => python,
        Err(error) => return Ok(Row::skipped(measure, &error.to_string(), NANOSECONDS)),
    };
    let run = sink.run(&python.tool("python")).arg(workspace::root().join("python/benches/span_cost.py"));
    let run = run.args([what, "--rounds", bench.size("15", "5")]).env("PYTHONPATH", &python.path);
    sampled(measure, run, NANOSECONDS)
}

fn step(bench: &Bench, sink: &Sink, measure: &str, way: &str) -> Result<Row> {
    let python = match Python::provide() {
        Ok(python) => python,
        Err(error) => return Ok(Row::skipped(measure, &error.to_string(), MICROSECONDS)),
    };
    let words = bench.hip.runtime.command_line(&python.tool("python"), &[]);
    let run = sink
        .run(words[0].as_ref())
        .args(&words[1..])
        .arg(workspace::root().join("python/benches/step_cost.py"));
    let path = std::env::join_paths([python.path, workspace::root().join("examples/python")])?;
    sampled(measure, run.args([way, "--rounds", bench.size("15", "5")]).env("PYTHONPATH", path), MICROSECONDS)
}

fn rust(bench: &Bench, sink: &Sink) -> Result<Run> {
    let words = bench.hip.runtime.command_line(&build("rocm-otel-bench-rust", "rust-context")?, &[]);
    Ok(sink.run(words[0].as_ref()).args(&words[1..]))
}

/// The median of what `run` prints with the bridge preloaded.
fn sampled(measure: &str, run: Run, unit: Unit) -> Result<Row> {
    median_of_output(measure, run.traced(), unit)
}

pub fn median_of_output(measure: &str, run: Run, unit: Unit) -> Result<Row> {
    let output = run.succeed().stdout;
    if let Some(reason) = skip_reason(&output) {
        return Ok(Row::skipped(measure, reason, unit));
    }
    let samples = output.lines().map(|line| line.parse().with_context(|| format!("{line:?} is no sample")));
    let samples: Vec<f64> = samples.collect::<Result<_>>()?;
    ensure!(!samples.is_empty(), "the program for {measure:?} printed no sample");
    Ok(Row::median(measure, Median::of(samples), unit))
}
