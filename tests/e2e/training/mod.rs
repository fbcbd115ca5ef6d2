//! Training with PyTorch's CPU build, whose operators here launch real HIP kernels.
//!
//! A snapshot has a line for each iteration, as the program counts them. It lists that iteration's kernels in
//! order, each with the step and the ranges above it.

mod automatic;
mod marked;

use std::collections::BTreeMap;
use std::env;
use std::time::Duration;

use rocm_otel_harness::{Finished, Hip, Release, Run, Span, Telemetry, available};
use rocm_otel_runtimes::{Python, workspace};

/// `Work` in `parts.py`.
const WORK: [&str; 7] = ["", "load", "forward", "backward", "update", "evaluate", "other"];

/// Gives `body` a run of `words`, in which `python` or `torchrun` comes first and `NAME.py` is a test's program.
pub fn with_pytorch(words: &[&str], body: impl FnOnce(Run)) {
    let Some(python) = available(Python::with_pytorch()) else { return };
    Hip::test(Release::Conda, |hip| {
        let root = workspace::root();
        let programs = root.join("python/tests/programs");
        let path = env::join_paths([&python.path, &programs, &root.join("examples/python")]).unwrap();
        let arguments = words[1..].iter().map(|word| match word.ends_with(".py") {
            true => programs.join("training").join(word),
            false => word.into(),
        });
        let run = Run::command_line(hip.runtime.command_line(&python.tool(words[0]), &[])).args(arguments);
        let run = run.env("PYTHONPATH", path).env("PYTHONDONTWRITEBYTECODE", "1");
        body(
            run.env("OMP_NUM_THREADS", "1").env("GLOO_SOCKET_IFNAME", "lo").timeout(Duration::from_secs(300)),
        );
    });
}

/// Runs it untraced and under `rocm-otel run`, and checks that only the telemetry differs.
fn trace(run: Run, printed: impl Fn(&Finished) -> String) -> Telemetry {
    let (control, traced) = (run.clone().succeed(), run.launched(&[]).succeed());
    assert!(!printed(&control).is_empty());
    assert_eq!(printed(&traced), printed(&control));
    assert!(!traced.stderr.contains("integration"), "{}", traced.stderr);

    let telemetry = traced.telemetry();
    let sorted = |mut sizes: Vec<u64>| {
        sizes.sort_unstable();
        sizes
    };
    // HIP's own kernels are larger than any of the programs'.
    let executed = |finished: &Finished| {
        sorted(
            finished.ledger().kernels.iter().map(|it| it.size / 64).filter(|blocks| *blocks < 200).collect(),
        )
    };
    assert_eq!(executed(&traced), executed(&control));
    assert_eq!(sorted(telemetry.of_type("kernel").into_iter().map(blocks).collect()), executed(&traced));
    for range in telemetry.of_type("range") {
        assert!(range.get("rocm.range.unfinished").is_none(), "{range:?}");
    }
    telemetry
}

fn stdout(finished: &Finished) -> String {
    finished.stdout.clone()
}

fn blocks(kernel: &Span) -> u64 {
    kernel.int("rocm.kernel.grid_size") as u64 / 64
}

/// A step's name and number, and the program's spans that it links to.
fn step_label(step: &Span) -> String {
    let links: String = step.links.iter().map(|(_, span)| format!(" (in span {span})")).collect();
    format!("{} {}{links}", step.name, step.int("rocm.step.number"))
}

/// What is above a kernel's launch, from the top.
fn place(telemetry: &Telemetry, kernel: &Span) -> String {
    let label = |span: &Span| if span.span_type() == "step" { step_label(span) } else { span.name.clone() };
    let mut labels: Vec<_> = telemetry.ancestors(kernel).skip(1).map(label).collect();
    labels.extend(telemetry.top(kernel).parent_id.map(|span| format!("span {span}")));
    labels.reverse();
    labels.join("/").replace("gpu activity", "no step")
}

/// The snapshot of the spans that `is_wanted` picks.
fn outline(telemetry: &Telemetry, is_wanted: impl Fn(&Span) -> bool) -> String {
    let in_order = |span_type| {
        let mut spans = telemetry.of_type(span_type);
        spans.retain(|span| is_wanted(span));
        spans.sort_by_key(|span| span.start);
        spans
    };
    let mut iterations: BTreeMap<u64, Vec<String>> = BTreeMap::new();
    for kernel in in_order("kernel") {
        let (iteration, work) = (blocks(kernel) / 10, WORK[blocks(kernel) as usize % 10]);
        iterations.entry(iteration).or_default().push(format!("{work} [{}]", place(telemetry, kernel)));
    }
    let lines: String = iterations.iter().map(|(at, work)| format!("{at}: {}\n", work.join(", "))).collect();
    format!("{lines}steps: {}", in_order("step").into_iter().map(step_label).collect::<Vec<_>>().join(", "))
}
