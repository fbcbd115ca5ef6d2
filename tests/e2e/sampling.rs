//! Which sampling units are exported, and the outliers: slow and failed calls.

use std::collections::BTreeMap;

use rocm_otel_harness::{Hip, Span, Telemetry, on_each_hip};

use crate::traceparent::{PARENT, TRACE, under_parent};
use crate::workload::{
    Budgeted, KERNELS, WorkloadCommands, assert_close, assert_no_orphans, eventually, workload,
};

on_each_hip!(
    everything_is_exported_while_it_fits_the_budget,
    past_the_budget_units_are_whole_or_absent,
    a_spent_budget_is_refilled_at_its_rate_and_does_not_alias_with_a_periodic_workload,
    a_kept_replay_is_whole,
    a_replay_past_the_trace_limit_is_folded_and_overdraws_the_budget,
    all_overrides_the_parent_the_sampler_and_the_budget,
    an_unsampled_parent_exports_nothing_and_still_counts,
    the_budget_overrides_a_sampled_parent,
    a_ratio_sampler_keeps_its_share_and_states_its_threshold,
    a_ratio_sampler_judges_a_parent_by_its_randomness,
    always_off_and_the_metrics_detail_export_no_span,
    stalled_calls_are_exported_from_unsampled_units,
    failed_calls_are_exported_from_unsampled_units_within_a_limit,
    a_slow_call_sets_off_one_capture_and_the_next_does_not,
);

/// How many spans of a type each exported unit of the `units` command has.
fn by_unit(telemetry: &Telemetry, span_type: &str) -> BTreeMap<i64, usize> {
    let mut units = BTreeMap::new();
    for span in telemetry.of_type(span_type).iter().filter(|span| span.get("rocm.kernel.grid_size").is_some())
    {
        *units.entry(span.int("rocm.kernel.grid_size") / 64).or_default() += 1;
    }
    units
}

/// Checks that every exported unit has all its launches and kernels, and returns how many there are.
#[track_caller]
fn whole_units(telemetry: &Telemetry, launches: usize) -> usize {
    let units = by_unit(telemetry, "kernel");
    assert!(units.values().all(|kernels| *kernels == launches), "{units:?}");
    assert_eq!(by_unit(telemetry, "api"), units);
    units.len()
}

fn with_reason<'a>(telemetry: &'a Telemetry, name: &str, reason: &str) -> Vec<&'a Span> {
    telemetry.named(name).into_iter().filter(|span| span.is("rocm.sampling.reason", reason)).collect()
}

fn everything_is_exported_while_it_fits_the_budget(hip: &Hip) {
    let telemetry = workload(hip, &["units 50 10"]).succeed().telemetry();
    assert_eq!(whole_units(&telemetry, 10), 50);
    for kernel in telemetry.of_type("kernel") {
        assert_eq!((kernel.float("rocm.sampling.weight"), kernel.trace_state.as_str()), (1.0, "ot=th:0"));
    }
    assert_no_orphans(&telemetry);
}

fn past_the_budget_units_are_whole_or_absent(hip: &Hip) {
    let telemetry = workload(hip, &["sync", "units 400 10"]).budget(0, 1_000).succeed().telemetry();
    // A unit has 21 spans, and the unit that exhausts the budget overdraws it by the remainder.
    let units = whole_units(&telemetry, 10);
    assert_eq!(units, 48);
    assert_eq!(telemetry.named("hipStreamSynchronize").len(), 1 + units);
    assert_no_orphans(&telemetry);
}

fn a_spent_budget_is_refilled_at_its_rate_and_does_not_alias_with_a_periodic_workload(hip: &Hip) {
    const RATE: u32 = 150;
    let mut program = workload(hip, &[]).budget(RATE, 0).spawn();
    // Always taking the first unit after a refill would pick the one after the pause nearly every time.
    eventually("200 kernels are exported", || {
        program.telemetry_after(&["cycle 100 5"]).of_type("kernel").len() >= 200
    });
    let finished = program.succeed();
    let telemetry = finished.telemetry();
    let kernels = telemetry.of_type("kernel");
    for name in KERNELS {
        let kept = kernels.iter().filter(|span| span.name.starts_with(name)).count();
        assert!(kept * 16 >= kernels.len(), "{name} has {kept} of {}", kernels.len());
    }
    let charged = telemetry.of_type("api").len() + kernels.len();
    assert!(charged as f64 <= f64::from(RATE) * finished.elapsed.as_secs_f64() + 10.0, "{charged} spans");
    let thinned: Vec<_> = kernels.iter().filter(|span| span.float("rocm.sampling.weight") > 1.0).collect();
    assert!(!thinned.is_empty());
    assert!(thinned.iter().all(|span| span.trace_state.is_empty()), "no threshold describes the budget");
    assert_no_orphans(&telemetry);
}

fn a_kept_replay_is_whole(hip: &Hip) {
    for graph in ["record 31 0", "graph 3 10"] {
        let telemetry = workload(hip, &[graph, "replay 200"]).budget(0, 1_000).succeed().telemetry();
        let replays = telemetry.named("hipGraphLaunch");
        assert!((10..40).contains(&replays.len()), "{graph}: {} replays", replays.len());
        for replay in &replays {
            assert_eq!(telemetry.children(replay).len(), 31, "{graph}");
        }
        assert_eq!(telemetry.of_type("kernel").len(), 31 * replays.len());
        assert_no_orphans(&telemetry);
    }
}

fn a_replay_past_the_trace_limit_is_folded_and_overdraws_the_budget(hip: &Hip) {
    let commands = ["detail metrics", "record 6000 0", "sync", "detail auto", "replay 3"];
    let telemetry = workload(hip, &commands).budget(0, 100).succeed().telemetry();
    let children = telemetry.children(telemetry.only("hipGraphLaunch"));
    let (summaries, kernels): (Vec<&Span>, Vec<&Span>) =
        children.iter().partition(|span| span.span_type() == "summary");
    let folded: i64 = summaries.iter().map(|summary| summary.int("rocm.summary.count")).sum();
    assert_eq!(kernels.len() as i64 + folded, 6_000);
    assert!(telemetry.spans.iter().filter(|span| span.trace_id == kernels[0].trace_id).count() <= 5_000);
    let record_counts = telemetry.record_counts();
    assert_eq!(record_counts.outcomes("kernel"), [kernels.len() as u64, folded as u64, 12_000, 0]);
    assert_no_orphans(&telemetry);
}

fn all_overrides_the_parent_the_sampler_and_the_budget(hip: &Hip) {
    let run =
        workload(hip, &["units 20 5"]).detail("all").budget(0, 0).env("OTEL_TRACES_SAMPLER", "always_off");
    let telemetry = under_parent(run, false).succeed().telemetry();
    assert_eq!(whole_units(&telemetry, 5), 20);
    // Nobody exports that parent, so the work has a root of its own, which links to it.
    assert_eq!(telemetry.of_type("activity")[0].links, [(TRACE, PARENT)]);
    assert_no_orphans(&telemetry);
}

fn an_unsampled_parent_exports_nothing_and_still_counts(hip: &Hip) {
    let run = workload(hip, &["units 20 5", "fail 1"]).env("ROCM_OTEL_SLOW_THRESHOLD", "1us");
    let telemetry = under_parent(run, false).succeed().telemetry();
    assert!(telemetry.spans.is_empty(), "{telemetry:?}");
    assert_eq!(telemetry.total("rocm.kernel.launches", &[]), 100.0);
    assert_eq!(telemetry.total("rocm.api.errors", &[]), 1.0);
}

fn the_budget_overrides_a_sampled_parent(hip: &Hip) {
    let run = workload(hip, &["sync", "units 100 10"]).budget(0, 200).env("TRACESTATE", "ot=th:8,vendor=x");
    let telemetry = under_parent(run, true).succeed().telemetry();
    assert_eq!(whole_units(&telemetry, 10), 10);
    for launch in telemetry.named("hipLaunchKernel") {
        assert_eq!((launch.trace_id, launch.parent_id), (TRACE, Some(PARENT)));
        assert_eq!(launch.trace_state, "ot=th:8,vendor=x");
    }
}

fn a_ratio_sampler_keeps_its_share_and_states_its_threshold(hip: &Hip) {
    let run = workload(hip, &["units 2000 2"]).env("OTEL_TRACES_SAMPLER", "parentbased_traceidratio");
    let telemetry = run.env("OTEL_TRACES_SAMPLER_ARG", "0.25").succeed().telemetry();
    // That is five standard deviations.
    assert_close(whole_units(&telemetry, 2) as f64, 500.0, 0.2);
    for kernel in telemetry.of_type("kernel") {
        assert_eq!((kernel.float("rocm.sampling.weight"), kernel.trace_state.as_str()), (4.0, "ot=th:c"));
        assert!(kernel.trace_id as u64 & ((1 << 56) - 1) >= 0xc << 52, "the id is below the threshold");
    }
    assert_no_orphans(&telemetry);
}

fn a_ratio_sampler_judges_a_parent_by_its_randomness(hip: &Hip) {
    // The randomness of the parent's trace id is 0xce929d0e0e4736.
    for (sampler, ratio, state, expected) in [
        ("traceidratio", "0.25", "ot=th:8", Some("ot=th:c")),
        ("traceidratio", "0.125", "ot=th:8", None),
        ("traceidratio", "0.125", "ot=th:8;rv:f0000000000000", Some("ot=th:e;rv:f0000000000000")),
        ("parentbased_traceidratio", "0.125", "ot=th:8", Some("ot=th:8")),
    ] {
        let run = workload(hip, &["units 4 1"]).env("TRACESTATE", state).env("OTEL_TRACES_SAMPLER", sampler);
        let telemetry = under_parent(run, true).env("OTEL_TRACES_SAMPLER_ARG", ratio).succeed().telemetry();
        let states: Vec<_> = telemetry.of_type("kernel").iter().map(|span| &span.trace_state).collect();
        assert_eq!(states, expected.map_or(vec![], |state| vec![state; 4]), "{sampler} {ratio} {state}");
    }
}

fn always_off_and_the_metrics_detail_export_no_span(hip: &Hip) {
    for (variable, value) in [("OTEL_TRACES_SAMPLER", "always_off"), ("ROCM_OTEL_DETAIL", "metrics")] {
        let run = workload(hip, &["units 20 5", "fail 1"]).env("ROCM_OTEL_SLOW_THRESHOLD", "1us");
        let telemetry = run.env(variable, value).succeed().telemetry();
        assert!(telemetry.spans.is_empty(), "{value}: {telemetry:?}");
        assert_eq!(telemetry.total("rocm.kernel.launches", &[]), 100.0);
        assert!(telemetry.total("rocm.kernel.time", &[]) > 0.0);
    }
}

fn stalled_calls_are_exported_from_unsampled_units(hip: &Hip) {
    let commands = [
        &["units 200 2", "stall 400", "allocate device 100000000"][..],
        &["stall 400", "load", "stall 0"],
        // At 1 ns for each work-item, this one takes a second.
        &["long 16000000", "sync", "units 200 2"],
    ];
    let run = workload(hip, &commands.concat()).budget(0, 0).kernel_time(1_000, 1_000);
    let telemetry = run.env("ROCM_OTEL_SLOW_THRESHOLD", "200ms").succeed().telemetry();
    for name in ["hipMalloc", "hipModuleLoadData", "hipStreamSynchronize"] {
        assert!(!with_reason(&telemetry, name, "slow").is_empty(), "{name} is not in {telemetry:?}");
    }
    assert!(telemetry.of_type("api").iter().all(|call| call.duration() >= 200_000_000));
    let waits = telemetry.latest("rocm.sync.duration");
    assert!(waits[0].histogram().max >= Some(0.2), "a slow wait is always measured");
    assert_no_orphans(&telemetry);
}

fn failed_calls_are_exported_from_unsampled_units_within_a_limit(hip: &Hip) {
    let finished = workload(hip, &["misfire 5000", "fail 1"]).budget(0, 0).succeed();
    let telemetry = finished.telemetry();
    let misfires = with_reason(&telemetry, "hipLaunchKernel", "failed").len() as u64;
    assert!((10..=11 + finished.elapsed.as_secs()).contains(&misfires), "{misfires} were exported");
    // One function's failures leave room for another's.
    let failure = telemetry.only("hipMalloc");
    assert!(failure.error.is_some() && failure.is("error.type", "hipErrorOutOfMemory"), "{failure:?}");
    assert_eq!(telemetry.spans.len() as u64, misfires + 1 + telemetry.of_type("activity").len() as u64);
    assert_no_orphans(&telemetry);
}

fn a_slow_call_sets_off_one_capture_and_the_next_does_not(hip: &Hip) {
    let commands = [
        &["units 10 2", "detail auto", "stall 600", "allocate device 100000000", "units 10 2"][..],
        // Choosing a detail ends the capture, so the test need not wait for that.
        &["detail auto", "stall 600", "allocate host 100000000", "units 10 2"],
    ];
    let run = workload(hip, &commands.concat()).budget(0, 0).env("ROCM_OTEL_SLOW_THRESHOLD", "500ms");
    let telemetry = run.launched(&["--detail", "metrics", "--capture-on-slow=10m"]).succeed().telemetry();
    assert_eq!(with_reason(&telemetry, "hipMalloc", "slow").len(), 1);
    assert_eq!(with_reason(&telemetry, "hipHostMalloc", "slow").len(), 1);
    assert_eq!(by_unit(&telemetry, "kernel"), (11..=20).map(|unit| (unit, 2)).collect());
    assert_no_orphans(&telemetry);
}
