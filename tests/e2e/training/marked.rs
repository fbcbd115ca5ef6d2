//! Programs that have spans or steps of their own.

use super::{blocks, outline, place, stdout, trace, with_pytorch};

#[test]
#[ignore = "fetches PyTorch: cargo xtask frameworks"]
fn a_programs_own_spans_and_steps_keep_their_work() {
    with_pytorch(&["python", "own_spans.py"], |run| {
        insta::assert_snapshot!("own_spans", outline(&trace(run, stdout), |_| true));
    });
}

#[test]
#[ignore = "fetches PyTorch: cargo xtask frameworks"]
fn trace_optimizer_makes_the_only_steps() {
    for (mode, evaluation, steps) in [("optimizer", "train 3", 4), ("model", "no step", 3)] {
        with_pytorch(&["python", "trace_optimizer.py", mode], |run| {
            let telemetry = run.traced().succeed().telemetry();
            let places = |size| -> Vec<String> {
                let kernels = telemetry.of_type("kernel").into_iter().filter(|it| blocks(it) == size);
                kernels.map(|kernel| place(&telemetry, kernel)).collect()
            };
            for number in 0..3 {
                assert_eq!(places(10 + number), vec![format!("train {number}"); 3], "{mode}");
            }
            assert_eq!([places(20), places(21)], [[evaluation], ["no step"]]);
            assert_eq!(telemetry.of_type("step").len(), steps, "{mode}");
        });
    }
}
