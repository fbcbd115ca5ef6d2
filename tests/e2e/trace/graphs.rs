//! Each replay of a graph has its own work under it.

use rocm_otel_harness::{Finished, Hip, Release, Run, Span, Telemetry, on_each_hip};

use super::checks::{
    assert_record_counts_match, assert_sequence_matches, largest_trace, parent, program_kernels,
};
use super::launches::counted;
use super::scenario;
use crate::workload::Budgeted;

on_each_hip!(
    each_kernel_is_under_its_own_replay,
    a_doorbell_follows_each_of_a_replays_packets,
    captured_work_is_not_counted_as_done,
    every_branch_is_under_its_replay_without_a_wait_on_any_stream,
    copies_and_fills_in_a_graph_are_not_taken_for_kernels,
    a_changed_graph_shows_its_new_kernels,
    a_replay_keeps_its_kernels_when_its_graph_changes_before_it_runs,
    kernels_after_a_host_node_and_in_a_child_graph_have_their_times_and_grids,
    a_child_graphs_kernels_have_all_their_time,
    a_kernel_after_a_host_node_is_counted_whether_or_not_it_is_timed,
    graphs_that_threads_keep_changing_are_counted_exactly,
    a_graph_larger_than_a_trace_continues_in_linked_traces,
    a_graph_larger_than_a_trace_is_folded_under_auto,
);

fn graph(hip: &Hip, name: &str) -> Run {
    scenario(hip, "graph_scenarios", name)
}

fn checked(run: &Finished) -> Telemetry {
    let (telemetry, ledger) = (run.telemetry(), run.ledger());
    assert_sequence_matches(&telemetry, &ledger);
    assert_eq!(telemetry.total("rocm.kernel.launches", &[]), program_kernels(&ledger).len() as f64);
    telemetry
}

/// For each replay, something of each span under it.
fn replays<'a>(telemetry: &'a Telemetry, shown: fn(&'a Span) -> &'a str) -> Vec<Vec<&'a str>> {
    let launches = telemetry.named("hipGraphLaunch").into_iter();
    launches.map(|launch| telemetry.children(launch).into_iter().map(shown).collect()).collect()
}

fn each_kernel_is_under_its_own_replay(hip: &Hip) {
    let telemetry = checked(&graph(hip, "alternating").succeed());
    // One stream runs its replays in order, so the kernels in order of time must have their parents so too.
    let parents: Vec<_> =
        telemetry.of_type("kernel").iter().map(|kernel| parent(&telemetry, kernel).id).collect();
    let launches = telemetry.named("hipGraphLaunch").into_iter().zip([3, 2].into_iter().cycle());
    assert_eq!(parents, launches.flat_map(|(launch, size)| vec![launch.id; size]).collect::<Vec<_>>());
    assert_eq!(telemetry.total("rocm.graph.launches", &[]), 20.0);
    let names = replays(&telemetry, |span| &span.name);
    assert!(names.chunks(2).all(|pair| pair == &names[..2]), "{names:?}");
    insta::assert_debug_snapshot!("alternating", &names[..2]);
}

fn a_doorbell_follows_each_of_a_replays_packets(hip: &Hip) {
    for scenario in ["alternating", "nested", "larger_than_a_trace"] {
        let run = graph(hip, scenario).preload(hip.plugin("doorbells")).succeed();
        let replays = run.telemetry().total("rocm.graph.launches", &[]);
        assert_eq!(run.stdout.lines().last(), Some(&*format!("checked {replays}")), "{scenario}");
    }
}

fn captured_work_is_not_counted_as_done(hip: &Hip) {
    let telemetry = checked(&graph(hip, "never_launched").succeed());
    for call in ["hipLaunchKernel", "hipMemsetAsync", "hipMemcpyAsync"] {
        assert!(telemetry.children(telemetry.only(call)).is_empty(), "{}", telemetry.tree());
    }
    assert!(telemetry.spans.iter().all(|span| span.gpu().is_none()), "{}", telemetry.tree());
    assert_eq!(telemetry.total("rocm.copy.io", &[]), 0.0);
}

fn every_branch_is_under_its_replay_without_a_wait_on_any_stream(hip: &Hip) {
    let mut running = graph(hip, "branching").spawn();
    running.expect_line("resting");
    running.wait_until(|telemetry| telemetry.of_type("kernel").len() >= 20);
    let telemetry = checked(&running.succeed());
    let mut replays = replays(&telemetry, |span| &span.name);
    assert_eq!(replays.len(), 4);
    for kernels in &mut replays {
        assert_eq!(kernels.len(), 5, "{}", telemetry.tree());
        kernels[1..4].sort_unstable();
        assert_eq!(kernels[..4], ["scale", "flash_attention_fwd", "gemm", "softmax"]);
    }
}

fn copies_and_fills_in_a_graph_are_not_taken_for_kernels(hip: &Hip) {
    let telemetry = checked(&graph(hip, "with_transfers").succeed());
    assert_eq!(replays(&telemetry, Span::span_type), [["copy", "fill", "kernel", "copy", "copy"]; 3]);
}

fn a_changed_graph_shows_its_new_kernels(hip: &Hip) {
    let telemetry = checked(&graph(hip, "updated").succeed());
    let expected = [[["scale"]].repeat(2), [["softmax"]].repeat(3), [["gemm"]].repeat(4)].concat();
    assert_eq!(replays(&telemetry, |span| &span.name), expected);
}

fn a_replay_keeps_its_kernels_when_its_graph_changes_before_it_runs(hip: &Hip) {
    let telemetry = checked(&graph(hip, "updated_in_flight").succeed());
    let expected = [["scale"], ["softmax"], ["gemm"], ["flash_attention_fwd"]];
    assert_eq!(replays(&telemetry, |span| &span.name), expected);
}

fn kernels_after_a_host_node_and_in_a_child_graph_have_their_times_and_grids(hip: &Hip) {
    let run = graph(hip, "nested").detail("auto").succeed();
    let telemetry = checked(&run);
    let expected = [["scale", "softmax", "gemm", "flash_attention_fwd"]; 50];
    assert_eq!(replays(&telemetry, |span| &span.name), expected);
    let grids = telemetry.of_type("kernel").into_iter().map(|it| it.int("rocm.kernel.grid_size") as u64);
    assert!(grids.eq(program_kernels(&run.ledger()).iter().map(|it| it.size)));
}

fn a_child_graphs_kernels_have_all_their_time(hip: &Hip) {
    let telemetry = checked(&graph(hip, "with_child").detail("auto").kernel_time(100_000, 0).succeed());
    assert_eq!((telemetry.total("rocm.kernel.time", &[]) * 1e4).round(), 200.0);
}

fn a_kernel_after_a_host_node_is_counted_whether_or_not_it_is_timed(hip: &Hip) {
    let (telemetry, _) = counted(&graph(hip, "around_host_node").detail("auto").budget(0, 50).succeed());
    assert_eq!(telemetry.total("rocm.kernel.launches", &[]), 200.0);
    assert!(telemetry.record_counts().get("kernel", "skipped") > 0);
}

#[test]
fn thousands_of_graphs_are_counted_exactly() {
    Hip::test(Release::Experimental, |hip| {
        let (telemetry, _) = counted(&graph(hip, "thousands").detail("auto").kernel_time(1_000, 0).succeed());
        let totals = ["rocm.kernel.launches", "rocm.otel.repairs"].map(|name| telemetry.total(name, &[]));
        assert_eq!(totals, [30_000.0, 0.0]);
    });
}

fn graphs_that_threads_keep_changing_are_counted_exactly(hip: &Hip) {
    let run = graph(hip, "updated_in_threads").detail("auto").kernel_time(1_000, 0).succeed();
    let (telemetry, _) = counted(&run);
    for name in ["scale", "softmax", "gemm", "flash_attention_fwd"] {
        assert_eq!(
            telemetry.total("rocm.kernel.launches", &[("rocm.kernel.short_name", name)]),
            600.0,
            "{name}"
        );
    }
}

fn a_graph_larger_than_a_trace_continues_in_linked_traces(hip: &Hip) {
    let run = graph(hip, "larger_than_a_trace").kernel_time(1_000, 0).succeed();
    let telemetry = run.telemetry();
    assert_record_counts_match(&telemetry);
    assert!(largest_trace(&telemetry) <= 5_000 && telemetry.orphans().is_empty());
    let (kernels, launches) = (telemetry.of_type("kernel"), telemetry.named("hipGraphLaunch"));
    assert_eq!((kernels.len(), program_kernels(&run.ledger()).len(), launches.len()), (12_000, 12_000, 2));
    for launch in launches {
        let linked = kernels.iter().filter(|kernel| kernel.links == [(launch.trace_id, launch.id)]);
        assert_eq!(telemetry.children(launch).len() + linked.count(), 6_000);
    }
}

fn a_graph_larger_than_a_trace_is_folded_under_auto(hip: &Hip) {
    let run = graph(hip, "larger_than_a_trace").kernel_time(1_000, 0).detail("auto");
    let telemetry = run.env("ROCM_OTEL_SPAN_BURST", "100000").succeed().telemetry();
    assert_record_counts_match(&telemetry);
    let (record_counts, summaries) = (telemetry.record_counts(), telemetry.of_type("summary"));
    let folded: i64 = summaries.iter().map(|summary| summary.int("rocm.summary.count")).sum();
    assert!(folded > 0 && largest_trace(&telemetry) <= 5_000, "{record_counts:?}");
    assert_eq!(record_counts.get("kernel", "folded"), folded as u64);
    assert_eq!(record_counts.get("kernel", "exported") + folded as u64, 12_000, "{record_counts:?}");
    assert!(summaries.iter().all(|summary| parent(&telemetry, summary).name == "hipGraphLaunch"));
}
