//! What is exported of slow, failed and dumped units.

use rocm_otel_harness::{Hip, Release, Run, Span, Telemetry, on_each_hip, requests};

use crate::command::ctl;
use crate::workload::{Budgeted, assert_no_orphans, eventually};

on_each_hip!(a_slow_and_a_failed_step_are_exported_whole, a_slow_and_a_failed_request_are_exported_whole);

/// In `slow_units.c`.
const KERNELS: usize = 8;
const SLOW: i64 = 70;
const FAILED: i64 = 80;

/// Past the first few, no step is sampled. A busy machine can't make one slow, as it could with the default threshold,
/// which `causes.rs` tests.
fn scenario(hip: &Hip, name: &str) -> Run {
    let run = hip.program("slow_units").run().arg(name).kernel_time(0, 15_625);
    run.env("ROCM_OTEL_STEP_RATIO", "0").env("ROCM_OTEL_SLOW_THRESHOLD", "300ms").traced()
}

fn step(telemetry: &Telemetry, number: i64) -> Option<&Span> {
    telemetry.of_type("step").into_iter().find(|span| span.int("rocm.step.number") == number)
}

#[track_caller]
fn assert_whole(telemetry: &Telemetry, top: &Span, reason: &str) {
    let kernels: Vec<_> =
        telemetry.of_type("kernel").into_iter().filter(|it| it.trace_id == top.trace_id).collect();
    assert_eq!(kernels.len(), KERNELS, "{top:?}");
    for launch in kernels.iter().map(|kernel| telemetry.parent(kernel).unwrap()) {
        assert_eq!((&*launch.name, launch.text("rocm.sampling.reason")), ("hipLaunchKernel", reason));
    }
}

#[track_caller]
fn assert_blames_softmax(span: &Span) {
    assert_eq!(["cause", "detail"].map(|it| span.text(&format!("rocm.slow.{it}"))), ["kernel", "softmax"]);
    assert!((0.55..1.2).contains(&span.float("rocm.slow.excess")), "{span:?}");
}

fn a_slow_and_a_failed_step_are_exported_whole(hip: &Hip) {
    for detail in ["auto", "tail"] {
        let finished = scenario(hip, "steps").detail(detail).succeed();
        let telemetry = finished.telemetry();
        let slow = step(&telemetry, SLOW).unwrap();
        assert_blames_softmax(slow);
        assert_whole(&telemetry, slow, "slow");
        assert_whole(&telemetry, step(&telemetry, FAILED).unwrap(), "failed");
        assert_no_orphans(&telemetry);

        let (counts, exported) = (telemetry.record_counts(), telemetry.of_type("kernel").len());
        assert!(exported < 40 * KERNELS, "ordinary steps were exported");
        assert_eq!(exported + counts.get("kernel", "skipped") as usize, 100 * KERNELS, "{counts:?}");
        let by_kernels = [("rocm.slow.cause", "kernel"), ("rocm.step.name", "batch")];
        assert!(telemetry.total("rocm.slow.count", &by_kernels) >= 1.0);
        assert!(telemetry.total("rocm.slow.excess_time", &by_kernels) > 0.55);
    }
}

fn a_slow_and_a_failed_request_are_exported_whole(hip: &Hip) {
    let telemetry = scenario(hip, "requests").budget(1, 20).detail("tail").succeed().telemetry();
    let summary = |number: i64| requests::child(&telemetry, number as u64, "gpu summary");
    assert_blames_softmax(summary(SLOW));
    assert_whole(&telemetry, summary(SLOW), "slow");
    assert_whole(&telemetry, summary(FAILED), "failed");
    assert!(telemetry.of_type("kernel").len() < 25 * KERNELS, "ordinary requests were exported");
}

#[test]
fn a_request_in_a_slow_step_has_its_cause_and_links_to_it() {
    Hip::test(Release::Conda, |hip| {
        let telemetry = scenario(hip, "batched").succeed().telemetry();
        let slow = step(&telemetry, 5 * (SLOW - 1) + 3).unwrap();
        let trace = requests::trace(&telemetry, SLOW as u64);
        let summary = trace.iter().find(|span| span.get("rocm.slow.cause").is_some()).unwrap();
        assert_blames_softmax(summary);
        assert!(summary.links.contains(&(slow.trace_id, slow.id)), "{summary:?}");
    });
}

#[test]
fn a_dump_exports_what_is_held_once() {
    Hip::test(Release::Conda, |hip| {
        let run = scenario(hip, "on_demand").detail("tail").env("ROCM_OTEL_SLOW_THRESHOLD", "1h");
        let mut program = run.spawn();
        program.expect_line("ready");
        program.send_commands(&["30", "5"]);
        // A step has a launch and a kernel for each kernel, and a wait.
        let spans = 2 * KERNELS + 1;
        assert!(ctl(&program, "dump 3s").ends_with(&format!("exporting {} held spans\n", 5 * spans)));
        let telemetry = program.wait_until(|telemetry| step(telemetry, 1034).is_some());
        assert!(step(&telemetry, 1029).is_none());
        assert!(!ctl(&program, "dump").ends_with("exporting 0 held spans\n"));
        eventually("all is dumped", || ctl(&program, "dump").ends_with("exporting 0 held spans\n"));
        let telemetry = program.succeed().telemetry();
        (1020..1035).for_each(|number| assert_whole(&telemetry, step(&telemetry, number).unwrap(), "dump"));
        assert_eq!(telemetry.of_type("kernel").len(), 35 * KERNELS);
        assert_no_orphans(&telemetry);
    });
}

#[test]
fn the_oldest_spans_make_room_and_are_counted() {
    Hip::test(Release::Conda, |hip| {
        let run = scenario(hip, "endless").detail("tail").env("ROCM_OTEL_SLOW_THRESHOLD", "1h");
        let mut program = run.env("ROCM_OTEL_TAIL_MEMORY", "8MiB").spawn();
        let held = [(); 2].map(|()| {
            program.expect_line("ready");
            let answer = ctl(&program, "dump");
            program.send_line("");
            let words: Vec<_> = answer.split(' ').rev().collect();
            words[2].replace(',', "").parse::<u64>().unwrap()
        });
        // There have been 200,000 and then 800,000 spans, each of which takes well over 100 bytes.
        assert!(held.iter().all(|spans| (2_000..(8 << 20) / 100).contains(spans)), "{held:?}");
        let counts = program.succeed().telemetry().record_counts();
        assert_eq!(counts.get("kernel", "exported") + counts.get("kernel", "skipped"), 500_000, "{counts:?}");
    });
}

#[test]
fn a_step_that_is_slow_on_one_rank_is_exported_on_the_other() {
    Hip::test(Release::Conda, |hip| {
        let mut ranks = ["0", "1"].map(|rank| scenario(hip, "ranks").arg(rank).spawn());
        ranks.iter_mut().for_each(|rank| rank.expect_line("ready"));
        ranks.iter_mut().for_each(|rank| rank.send_commands(&[""]));
        ranks[0].wait_until(|telemetry| step(telemetry, 5000).is_some());
        let [other, slow] = ranks.map(|rank| rank.succeed().telemetry());
        assert_blames_softmax(step(&slow, 5000).unwrap());
        // On a busy machine it may have been slow there too.
        let same = step(&other, 5000).unwrap();
        assert_whole(&other, same, if same.get("rocm.slow.cause").is_some() { "slow" } else { "peer" });
    });
}
