//! `rocm-otel diff` on real runs of one program.

use rocm_otel_harness::{Finished, Hip, Run, on_each_hip};
use serde_json::Value;

use crate::inferred_steps::plain_loop;

on_each_hip!(two_runs_differ_only_in_the_kernel_that_was_changed);

/// The exit status, and the kernels whose change is significant.
fn diff(before: &Finished, after: &Finished) -> (Option<i32>, Vec<String>) {
    let command = Run::rocm_otel().without_gpu().args(["diff", "--json", "--fail-over", "50"]);
    let finished = command.arg(before.output_dir()).arg(after.output_dir()).finish();
    let diff: Value = serde_json::from_str(&finished.stdout).unwrap();
    let significant = diff["kernels"].as_array().unwrap().iter().filter(|it| it["significant"] == true);
    (finished.status.code(), significant.map(|it| it["name"].as_str().unwrap().to_owned()).collect())
}

fn two_runs_differ_only_in_the_kernel_that_was_changed(hip: &Hip) {
    for burst in ["20000", "300"] {
        // Side by side, so that they meet the same load on the machine.
        let start = |arguments| plain_loop(hip, arguments).env("ROCM_OTEL_SPAN_BURST", burst).spawn();
        let [first, second, changed] = ["100 101", "100 101", "100 1501"].map(start).map(|it| it.succeed());
        assert_eq!(diff(&first, &second), (Some(0), vec![]), "with a burst of {burst}");
        assert_eq!(diff(&first, &changed), (Some(1), vec!["softmax".to_owned()]), "with a burst of {burst}");
    }
}
