//! Code locations, operators and profiles. A launch's size tells the line that it was made from.

mod graphs;
mod native;
mod operators;
mod profile;
mod python;

use std::collections::BTreeSet;
use std::path::PathBuf;

use rocm_otel_harness::{Finished, Hip, Run, Sample, Span, Telemetry};

/// In `stacks.h`.
const FIRST_BLOCKS: i64 = 1_000;

/// The line that a kernel's size names.
fn true_line(kernel: &Span) -> i64 {
    kernel.int("rocm.kernel.grid_size") / 64 - FIRST_BLOCKS
}

/// The functions and files of the kernels, each of which must have its true line.
#[track_caller]
fn locations(telemetry: &Telemetry) -> BTreeSet<String> {
    let location = |kernel: &Span| {
        assert_eq!(kernel.int("code.line.number"), true_line(kernel), "{kernel:?}");
        format!("{} {}", kernel.text("code.function.name"), kernel.text("code.file.path"))
    };
    telemetry.of_type("kernel").into_iter().map(location).collect()
}

fn set<const N: usize>(texts: [&str; N]) -> BTreeSet<String> {
    texts.map(String::from).into()
}

/// The samples of GPU time.
fn samples(telemetry: &Telemetry) -> impl Iterator<Item = &Sample> {
    telemetry
        .profiles
        .iter()
        .filter(|profile| profile.sample_type == "gpu")
        .flat_map(|profile| &profile.samples)
}

/// A sample's functions from the root.
fn folded(sample: &Sample) -> String {
    sample.frames.iter().rev().map(|frame| &*frame.function).collect::<Vec<_>>().join(";")
}

fn stacks(telemetry: &Telemetry) -> BTreeSet<String> {
    samples(telemetry).map(folded).collect()
}

/// Runs it untraced and traced. Both must succeed and print the same, and the library must have nothing to say.
#[track_caller]
fn beside_control(run: Run) -> Finished {
    let (control, traced) = (run.clone().succeed(), run.traced().succeed());
    assert_eq!((&traced.stdout, traced.messages()), (&control.stdout, Vec::new()));
    traced
}

/// `stacks_plugin.c`, built with more arguments for the compiler.
fn plugin(hip: &Hip, arguments: &[&str]) -> PathBuf {
    let arguments: Vec<_> = ["-shared", "-fPIC"].iter().chain(arguments).map(|it| it.to_string()).collect();
    hip.program_with("stacks_plugin", &arguments).path
}
