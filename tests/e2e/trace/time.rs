//! Spans follow the wall clock when it steps, and no length or order suffers.

use std::fs;
use std::os::unix::fs::symlink;

use rocm_otel_harness::{Hip, Ledger, on_each_hip};

use super::checks::{assert_consistent, assert_same_length, parent, program_kernels};
use super::scenario;

const SECOND: i64 = 1_000_000_000;

on_each_hip!(a_step_of_the_wall_clock_moves_later_spans_and_distorts_none);

fn a_step_of_the_wall_clock_moves_later_spans_and_distorts_none(hip: &Hip) {
    let folder = tempfile::tempdir().unwrap();
    let (link, next) = (folder.path().join("step"), folder.path().join("next"));
    let run = scenario(hip, "call_scenarios", "on_request").preload(hip.plugin("stepped_clock"));
    // Points carry the wall time too, so one from before a step back would pass for the latest.
    let run = run.env("OTEL_METRIC_EXPORT_INTERVAL", "3600000");
    let mut running = run.env("CLOCK_STEP_LINK", &link).kernel_time(300_000_000, 0).spawn();
    // Each step comes while a kernel runs, or just after it, and the next kernel is launched after the step.
    let offsets = [0, -3_600, 86_400, 0];
    for (done, offset) in (1..).zip(&offsets[1..]) {
        running.send_line("launch");
        running.wait_until(|seen| seen.named("hipLaunchKernel").len() == done);
        symlink(offset.to_string(), &next).unwrap();
        fs::rename(&next, &link).unwrap();
        running.wait_until(|seen| seen.of_type("kernel").len() == done && seen.orphans().is_empty());
    }
    running.send_line("launch");
    let run = running.succeed();

    let (telemetry, ledger, boot) = (run.telemetry(), run.ledger(), Ledger::boot_time());
    assert_consistent(&telemetry);
    let mut kernels = telemetry.of_type("kernel");
    kernels.sort_by_key(|kernel| kernel.int("rocm.kernel.grid_size"));
    assert_eq!(kernels.len(), offsets.len());
    for ((kernel, executed), offset) in kernels.into_iter().zip(program_kernels(&ledger)).zip(offsets) {
        assert_same_length(kernel, executed);
        let shift = kernel.start as i64 - (boot + executed.begin) as i64;
        assert!((shift - offset * SECOND).abs() < SECOND / 100, "shifted by {shift} ns, not {offset} s");
        assert!(parent(&telemetry, kernel).start <= kernel.start);
    }
    let longest = telemetry.spans.iter().max_by_key(|span| span.duration()).unwrap();
    assert!(u128::from(longest.duration()) <= run.elapsed.as_nanos(), "{longest:?}");
}
