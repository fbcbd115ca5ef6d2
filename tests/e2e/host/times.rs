//! Impossible intervals, and clocks that disagree. A step of the wall clock is in `trace/time.rs`.

use rocm_otel_harness::{Hip, on_each_hip};

use super::{assert_complete, compare_with_control, scenario};
use crate::trace::checks::{assert_same_length, parent, program_kernels};

on_each_hip!(
    impossible_intervals_are_repaired_and_counted,
    spans_follow_a_drifting_wall_clock_after_a_suspend
);

fn impossible_intervals_are_repaired_and_counted(hip: &Hip) {
    let run =
        compare_with_control(scenario(hip, "bad_times", "impossible").detail("all").kernel_time(200_000, 0));
    let (telemetry, ledger) = (run.telemetry(), run.ledger());
    let (kernels, executed) = (telemetry.of_type("kernel"), program_kernels(&ledger));
    let busy = executed.last().unwrap().end - executed[0].begin;
    assert_eq!(kernels.len() as u64 + telemetry.record_counts().get("kernel", "lost"), 400);
    for kernel in &kernels {
        assert!(parent(&telemetry, kernel).start <= kernel.start && kernel.start <= kernel.end, "{kernel:?}");
        assert!(kernel.duration() <= busy, "{kernel:?}");
    }
    let time = telemetry.total("rocm.kernel.time", &[]);
    assert!(time >= 200.0 * 199e-6 && time <= busy as f64 / 1e9, "{time} s in {busy} ns");
    assert!(telemetry.total("rocm.otel.repairs", &[]) >= 200.0);
}

fn spans_follow_a_drifting_wall_clock_after_a_suspend(hip: &Hip) {
    let run =
        compare_with_control(scenario(hip, "bad_times", "drifting").preload(hip.plugin("drifting_clock")));
    let (telemetry, ledger) = (run.telemetry(), run.ledger());
    assert_complete(&run, &telemetry);
    let walls = run.stderr.lines().filter_map(|line| line.strip_prefix("wall ")?.parse::<u64>().ok());
    let mut errors = Vec::new();
    for ((kernel, executed), wall) in
        telemetry.of_type("kernel").into_iter().zip(program_kernels(&ledger)).skip(1).zip(walls)
    {
        assert_same_length(kernel, executed);
        assert!(parent(&telemetry, kernel).start <= kernel.start);
        errors.push(parent(&telemetry, kernel).start.abs_diff(wall));
    }
    // By the last twenty, the clock has gained 60 ms or more. A loaded machine delays some launches.
    errors[30..].sort_unstable();
    assert!(errors[40] < 15_000_000, "{errors:?}");
}
