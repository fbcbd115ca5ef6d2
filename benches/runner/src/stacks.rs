//! What stacks cost: one that is repeated, the tight loop with and without them, and the tracking of an operator.

use anyhow::Result;
use rocm_otel_harness::Run;
use rocm_otel_runtimes::{Python, workspace};

use crate::Options;
use crate::bench::{Bench, Sink, build, rounds};
use crate::external::median_of_output;
use crate::row::{NANOSECONDS, RATIO, Row};
use crate::statistics::Median;

pub const OPERATORS: &str = "operators";
const DEPTH: &str = "30";
/// Indices of the values of `--stacks`.
const AUTO: &str = "0";
const PYTHON: &str = "1";
const NATIVE: &str = "2";

fn library() -> Result<std::path::PathBuf> {
    build("rocm-otel-bench-stacks", "libstack_bench.so")
}

pub fn measure(bench: &Bench) -> Result<Vec<Row>> {
    let repeated = |title: &str, run: Run, kind| {
        let measure = format!("A repeated stack of {DEPTH} frames: {title}");
        median_of_output(&measure, run.arg(library()?).args([kind, DEPTH]), NANOSECONDS)
    };
    let mut rows = vec![repeated("native", Run::new(bench.program("stack")?), NATIVE)?.at_most(3_000.0)];
    for version in ["3.10", "3.12", "3.14"] {
        let run = Run::new(Python::interpreter(version)?)
            .arg(workspace::root().join("python/benches/stack_cost.py"));
        rows.push(repeated(&format!("Python {version}"), run.clone(), PYTHON)?.at_most(500.0));
        rows.push(repeated(&format!("Python {version} with the native frames"), run, AUTO)?);
    }
    rows.extend(tight_loop(bench)?);
    Ok(rows)
}

/// The setting can't change within a process, so this compares processes, each by its own untraced blocks.
fn tight_loop(bench: &Bench) -> Result<[Row; 2]> {
    let (program, sink) = (bench.program("blocks")?, Sink::start());
    let ratio = |(stacks, profiles): (&str, &str)| -> Result<f64> {
        let run = sink.run(&program).args(["launch", "1.5", "bridge", "untraced"]).traced();
        let run = run.env("ROCM_OTEL_STACKS", stacks).env("ROCM_OTEL_PROFILES_EXPORTER", profiles);
        Ok(Median::of(rounds(&run.succeed().stdout)?.iter().map(|round| round[0] / round[1])).value)
    };
    let mut samples = Vec::new();
    for turn in 0..bench.size(15, 6) {
        let mut ratios = [0.0; 3];
        for which in (0..3).map(|it| (it + turn) % 3) {
            ratios[which] = ratio([("off", "none"), ("auto", "none"), ("auto", "otlp")][which])?;
        }
        samples.push(ratios);
    }
    Ok([(1, "for spans alone"), (2, "for a profile too")].map(|(which, title)| {
        let measure = format!("What stacks add to `auto` over untraced in the tight loop: {title}");
        Row::median(measure, Median::of(samples.iter().map(|ratios| ratios[which] - ratios[0])), RATIO)
            .at_most(0.01)
    }))
}

pub fn operators(_: &Options) -> Result<Vec<Row>> {
    let run = Run::new(Python::with_pytorch()?.tool("python")).without_gpu();
    let run = run.arg(workspace::root().join("python/benches/operator_cost.py")).arg(library()?);
    Ok(vec![median_of_output("Added to an operator of PyTorch's while they are tracked", run, NANOSECONDS)?])
}
