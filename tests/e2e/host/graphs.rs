//! Graphs and copies that trigger HIP's bugs when they are timed still run as they do untraced, and each
//! kernel is counted.

use rocm_otel_harness::{Hip, Run, on_each_hip};

use super::{compare_with_control, scenario, traced};
use crate::trace::checks::program_kernels;

on_each_hip!(
    each_of_eight_replays_has_its_64_kernels,
    graphs_larger_than_the_queue_neither_crash_nor_stall,
    replays_that_are_queued_far_ahead_are_all_counted,
    a_graph_can_be_destroyed_while_its_replay_is_queued,
    a_graph_with_branches_can_be_destroyed_as_its_replays_end,
    small_copies_go_on_once_they_are_sampled,
);

/// Under each detail, checks that the run ends as its control does, logs nothing, and counts the ledger's
/// kernels. Under `all`, each kernel must have a span.
fn assert_harmless_and_exact(run: Run) {
    run.clone().succeed();
    assert_eq!(traced(run.clone()).detail("off").succeed().messages(), [""; 0]);
    assert_counted(run, 0);
}

/// The same for the details that trace, except that up to `max_lost` kernels may be counted as lost.
fn assert_counted(run: Run, max_lost: u64) {
    for detail in ["auto", "all", "metrics"] {
        let run = traced(run.clone()).detail(detail).succeed();
        assert_eq!(run.messages(), [""; 0], "{detail}");
        let (telemetry, executed) = (run.telemetry(), program_kernels(&run.ledger()).len() as u64);
        assert_eq!(telemetry.total("rocm.kernel.launches", &[]), executed as f64, "{detail}");
        let record_counts = telemetry.record_counts();
        let lost = record_counts.total("lost");
        let recorded = if detail == "all" {
            record_counts.get("kernel", "exported") + lost
        } else {
            record_counts.outcomes("kernel").iter().sum()
        };
        assert!(recorded == executed && lost <= max_lost, "{detail}: {executed} ran, {record_counts:?}");
    }
}

fn replays_that_are_queued_far_ahead_are_all_counted(hip: &Hip) {
    assert_harmless_and_exact(scenario(hip, "graph_scenarios", "chain").args(["30", "3000"]));
}

/// The scenario never ends if a destruction waits for its replay.
fn a_graph_can_be_destroyed_while_its_replay_is_queued(hip: &Hip) {
    assert_harmless_and_exact(
        scenario(hip, "graph_scenarios", "destroyed_in_flight").env("MALLOC_PERTURB_", "165"),
    );
}

/// It has no control, since HIP 6.4 often crashes in it when no tracer waits for the completion thread.
fn a_graph_with_branches_can_be_destroyed_as_its_replays_end(hip: &Hip) {
    let run = scenario(hip, "graph_scenarios", "branches_destroyed").env("MALLOC_PERTURB_", "165");
    assert_counted(run.clone().arg("device"), 0);
    // HIP 6.4 times two kernels of each of the 150 replays itself, and drops their records with the graph's streams.
    let is_6_4 = hip.is_before(7, 0) && !hip.is_before(6, 4);
    assert_counted(run.arg("stream"), if is_6_4 { 300 } else { 0 });
}

fn small_copies_go_on_once_they_are_sampled(hip: &Hip) {
    assert_harmless_and_exact(hip.program("small_copies").run());
}

fn each_of_eight_replays_has_its_64_kernels(hip: &Hip) {
    let telemetry =
        compare_with_control(scenario(hip, "graph_scenarios", "chain").args(["64", "8"])).telemetry();
    let replays = telemetry.named("hipGraphLaunch");
    assert_eq!(replays.iter().map(|it| telemetry.children(it).len()).collect::<Vec<_>>(), [64; 8]);
    assert_eq!(telemetry.total("rocm.kernel.launches", &[]), 512.0);
}

fn graphs_larger_than_the_queue_neither_crash_nor_stall(hip: &Hip) {
    for nodes in [256, 20_000] {
        let run = compare_with_control(
            scenario(hip, "graph_scenarios", "chain").args([nodes, 4].map(|it| it.to_string())),
        );
        assert!(run.status.success(), "{}", run.stderr);
        let (telemetry, executed) = (run.telemetry(), program_kernels(&run.ledger()).len());
        let outcomes = telemetry.record_counts().outcomes("kernel");
        assert_eq!((executed, outcomes.iter().sum::<u64>()), (4 * nodes, 4 * nodes as u64), "{outcomes:?}");
        assert_eq!(telemetry.total("rocm.kernel.launches", &[]), executed as f64);
    }
}
