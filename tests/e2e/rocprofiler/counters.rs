//! Hardware counters. Nothing here really counts, so values are checked only against the stand-in's rule:
//! `SQ_WAVES` is a kernel's work-items by 64.

use rocm_otel_harness::{Finished, Run, Sdk, Span, Value, on_each_sdk};

use super::{await_status, launched, scenario};
use crate::command::{ctl, start};
use crate::trace::checks::{BLOCK_SIZE, assert_launches_match, assert_sequence_matches};
use crate::workload::{Budgeted, WorkloadCommands, executed, series};

const WAVES: &str = "rocm.counter.SQ_WAVES";
/// One more than the SQ block has registers.
const TOO_MANY: &str = "SQ_WAVES,SQ_INSTS_VALU,SQ_INSTS_SALU,SQ_INSTS_SMEM,SQ_INSTS_FLAT,SQ_INSTS_LDS,SQ_INSTS_GDS,\
    SQ_INSTS_VMEM_RD,SQ_INSTS_VMEM_WR";

on_each_sdk!(kernel_counters_go_onto_spans_from_either_source, device_counters_need_no_tracing_by_the_sdk);
on_each_sdk!(oldest and newest:
    a_graphs_kernels_are_counted_too,
    every_kernel_that_the_filter_chooses_is_counted_whatever_is_sampled,
    an_unknown_counter_gets_the_nearest_names_and_the_rest_are_counted,
    a_set_too_large_for_one_pass_is_explained_and_tracing_goes_on,
    the_command_lists_what_the_gpus_offer,
);

fn waves(kernel: &Span) -> Option<f64> {
    kernel.get(WAVES).map(|value| match value {
        Value::Float(waves) => *waves,
        other => panic!("{other:?}"),
    })
}

/// The bridge's messages, except those that depend on which user runs the tests.
fn relevant_messages(run: &Finished) -> Vec<&str> {
    run.messages().into_iter().filter(|message| !message.contains("may be too low")).collect()
}

#[track_caller]
fn assert_warns_and_traces(run: Run, parts: &[&str]) -> Finished {
    let run = run.succeed();
    assert!(
        relevant_messages(&run).iter().any(|it| parts.iter().all(|part| it.contains(part))),
        "{}",
        run.stderr
    );
    let telemetry = run.telemetry();
    assert_eq!((telemetry.of_type("kernel").len(), telemetry.total("rocm.otel.repairs", &[])), (3, 0.0));
    run
}

fn kernel_counters_go_onto_spans_from_either_source(sdk: &Sdk) {
    for source in ["auto", "sdk"] {
        let run = scenario(
            sdk,
            "call_scenarios",
            "every_kind",
            &["--source", source, "--kernel-counters", "SQ_WAVES,GRBM_COUNT"],
        );
        let run = run.succeed();
        assert!(
            matches!(relevant_messages(&run)[..], [message] if message.contains("serialise")),
            "{}",
            run.stderr
        );
        let telemetry = run.telemetry();
        // The times are the kernels' own, and not those of the barriers that the SDK puts after them.
        assert_launches_match(&telemetry, &run.ledger());
        assert_eq!([telemetry.of_type("copy").len(), telemetry.of_type("fill").len()], [1, 1]);
        for kernel in telemetry.of_type("kernel") {
            let total = telemetry.total(WAVES, &[("rocm.kernel.short_name", &kernel.name)]);
            assert!(total > 0.0 && waves(kernel) == Some(total), "{kernel:?}");
            assert!(sdk.is_real || total == (kernel.int("rocm.kernel.grid_size") as u64 / BLOCK_SIZE) as f64);
            assert!(kernel.get("rocm.counter.GRBM_COUNT").is_some());
        }
        assert_eq!(telemetry.latest(WAVES).len(), 5, "HIP's own kernels were counted");
    }
}

fn a_graphs_kernels_are_counted_too(sdk: &Sdk) {
    let run = scenario(sdk, "graph_scenarios", "updated", &["--kernel-counters", "SQ_WAVES"]).succeed();
    let telemetry = run.telemetry();
    assert_sequence_matches(&telemetry, &run.ledger());
    let on_spans: Option<f64> = telemetry.of_type("kernel").into_iter().map(waves).sum();
    assert_eq!(on_spans, Some(telemetry.total(WAVES, &[])));
}

fn every_kernel_that_the_filter_chooses_is_counted_whatever_is_sampled(sdk: &Sdk) {
    let flags = ["--kernel-counters", "SQ_WAVES", "--kernel-filter", "scale,no_such_kernel"];
    let mut program = start(launched(sdk, &flags, &["launch 0 1", "sync"]).budget(0, 0));
    let of_one = program.telemetry_after(&[]).total(WAVES, &[]);
    program.execute(&["launch 0 799", "launch 1 50", "sync"]);
    let status = ctl(&program, "status");
    assert!(status.contains("source hip") && status.contains("kernel counters: valid, active"), "{status}");
    assert!(!status.contains("HIP calls"), "{status}");
    ctl(&program, "detail off");
    await_status(&program, &["kernel counters: valid, stopped"]);
    let run = program.succeed();
    let (telemetry, ledger) = (run.telemetry(), run.ledger());
    assert_eq!((executed(&ledger, 0).len(), telemetry.latest(WAVES).len()), (800, 1));
    assert!(of_one > 0.0 && series(&telemetry, WAVES, 0).unwrap().number() == 800.0 * of_one);
    assert_eq!(telemetry.total("rocm.kernel.launches", &[]), 850.0);
    assert_eq!(telemetry.total("rocm.otel.repairs", &[]), 0.0);
}

fn device_counters_need_no_tracing_by_the_sdk(sdk: &Sdk) {
    let derived = if sdk.is_real { "GPU_UTIL" } else { "GPUBusy" };
    let run = launched(sdk, &["--counters", &format!("SQ_WAVES,{derived}")], &["launch 0 1", "sync"]);
    let mut program = start(run.gpus(2).env("OTEL_METRIC_EXPORT_INTERVAL", "200"));
    await_status(&program, &["counters of node 1: valid, active", "counters of node 2: valid, stopped"]);
    let status = ctl(&program, "status");
    assert!(
        status.contains("source hip") && !status.contains("HIP calls") && !status.contains("copies"),
        "{status}"
    );
    // Each flush ends a window, so totals that were read as increases would add up to too much.
    (0..4).for_each(|_| _ = program.telemetry_after(&["launch 0 20", "sync"]));
    ctl(&program, "detail off");
    await_status(&program, &["counters of node 1: valid, stopped"]);

    let run = program.succeed();
    assert_eq!(relevant_messages(&run), [""; 0]);
    let (telemetry, ledger) = (run.telemetry(), run.ledger());
    let [point] = telemetry.latest(WAVES)[..] else { panic!("{:?}", telemetry.latest(WAVES)) };
    let kernels = telemetry.of_type("kernel");
    assert_eq!((kernels.len(), point.text("hw.id")), (81, kernels[0].resource.text("hw.id")));
    assert!(point.monotonic && point.number() > 0.0 && kernels.iter().all(|kernel| waves(kernel).is_none()));
    let ratio = telemetry.latest(&format!("rocm.counter.{derived}"))[0];
    assert!(!ratio.monotonic);
    if !sdk.is_real {
        let all: u64 = ledger.kernels.iter().map(|kernel| kernel.size / BLOCK_SIZE).sum();
        assert!(point.number() <= all as f64 && ratio.number() == 75.0, "{point:?} of {all}, {ratio:?}");
    }
}

fn an_unknown_counter_gets_the_nearest_names_and_the_rest_are_counted(sdk: &Sdk) {
    let run = launched(sdk, &["--kernel-counters", "sq_wave,GRBM_COUNT"], &["units 1 3"]).gpus(2);
    let run = assert_warns_and_traces(run, &["no counter \"sq_wave\"", "the nearest are SQ_WAVES, "]);
    assert_eq!(run.stderr.matches("no counter").count(), 1);
    assert!(run.telemetry().total("rocm.counter.GRBM_COUNT", &[]) > 0.0);
}

fn a_set_too_large_for_one_pass_is_explained_and_tracing_goes_on(sdk: &Sdk) {
    for flag in ["--counters", "--kernel-counters"] {
        let run = assert_warns_and_traces(
            launched(sdk, &[flag, TOO_MANY], &["units 1 3"]),
            &["too large for one pass"],
        );
        assert!(
            !run.stderr.contains("serialise") && run.telemetry().latest(WAVES).is_empty(),
            "{}",
            run.stderr
        );
    }
}

#[test]
fn a_missing_permission_or_busy_counters_are_explained_and_tracing_goes_on() {
    Sdk::test_stand_in("1", |sdk| {
        for (flag, fault, text) in
            [("--counters", "permission", "CAP_PERFMON"), ("--kernel-counters", "busy", "busy")]
        {
            let run = launched(sdk, &[flag, "SQ_WAVES"], &["units 1 3"]).env("STAND_IN_FAULT", fault);
            assert_warns_and_traces(run.clone(), &["there will be no", text]);
            let program = start(run);
            assert!(
                ctl(&program, "status").lines().any(|line| line.contains("not valid") && line.contains(text))
            );
            program.succeed();
        }
    });
}

#[test]
fn counters_that_make_no_sense_are_refused() {
    for (flags, text) in [
        (&["--counters", "A", "--kernel-counters", "B"][..], "not both"),
        (&["--kernel-filter", "gemm"], "--kernel-counters, which is not given"),
        (&["--counters", "A B"], "put commas between"),
        (&["--kernel-counters", ","], "the list is empty"),
    ] {
        let finished = Run::new("true").launched(flags).finish();
        assert!(finished.status.code() == Some(2) && finished.stderr.contains(text), "{}", finished.stderr);
    }
}

fn the_command_lists_what_the_gpus_offer(sdk: &Sdk) {
    let list = |words: &[&str]| sdk.install(Run::rocm_otel()).gpus(2).arg("counters").args(words).finish();
    let all = list(&[]).stdout;
    assert!(all.starts_with("2 x gfx90a") && all.contains("GRBM_COUNT"), "{all}");
    assert!(all.lines().any(|line| line.split_whitespace().take(2).eq(["SQ_WAVES", "SQ"])), "{all}");
    let some = list(&["sq_waves"]).stdout;
    assert!(some.contains("SQ_WAVES (SQ)") && !some.contains("GRBM_COUNT ("), "{some}");
    let none = list(&["no such thing"]);
    assert!(none.status.code() == Some(1) && none.stderr.contains("no counter mentions"), "{}", none.stderr);
}
