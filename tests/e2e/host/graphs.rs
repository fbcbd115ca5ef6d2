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
    each_copy_and_fill_of_a_destroyed_graphs_branches_is_exported_or_counted_as_lost,
    small_copies_go_on_once_they_are_sampled,
);

/// Under each detail, checks that the run ends as its control does, logs nothing, and counts the ledger's
/// kernels. Under `all`, each kernel must have a span.
fn assert_harmless_and_exact(run: Run) {
    run.clone().succeed();
    assert_eq!(traced(run.clone()).detail("off").succeed().messages(), [""; 0]);
    assert_counted(run);
}

/// The same for the details that trace, without a control.
fn assert_counted(run: Run) {
    for detail in ["auto", "all", "metrics"] {
        let run = traced(run.clone()).detail(detail).succeed();
        assert_eq!(run.messages(), [""; 0], "{detail}");
        let (telemetry, executed) = (run.telemetry(), program_kernels(&run.ledger()).len() as u64);
        assert_eq!(telemetry.total("rocm.kernel.launches", &[]), executed as f64, "{detail}");
        let record_counts = telemetry.record_counts();
        let lost = record_counts.total("lost");
        let recorded = if detail == "all" {
            record_counts.get("kernel", "exported")
        } else {
            record_counts.outcomes("kernel").iter().sum()
        };
        assert!(recorded == executed && lost == 0, "{detail}: {executed} ran, {record_counts:?}");
        assert_eq!(telemetry.total("rocm.otel.repairs", &[]), 0.0, "{detail}");
    }
}

fn is_6_4(hip: &Hip) -> bool {
    hip.is_before(7, 0) && !hip.is_before(6, 4)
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

fn a_graph_with_branches_can_be_destroyed_as_its_replays_end(hip: &Hip) {
    for wait in ["device", "stream"] {
        let run =
            scenario(hip, "graph_scenarios", "branches_destroyed").arg(wait).env("MALLOC_PERTURB_", "165");
        // HIP 6.4 can have no control, since it often crashes when no tracer waits for its completion thread.
        if is_6_4(hip) { assert_counted(run) } else { assert_harmless_and_exact(run) }
    }
}

fn each_copy_and_fill_of_a_destroyed_graphs_branches_is_exported_or_counted_as_lost(hip: &Hip) {
    let run = traced(scenario(hip, "graph_scenarios", "transfers_on_branches_destroyed")).succeed();
    let telemetry = run.telemetry();
    let counts = telemetry.record_counts();
    let (transfers, lost) =
        (counts.get("copy", "exported") + counts.get("fill", "exported"), counts.total("lost"));
    assert_eq!((counts.get("kernel", "exported"), transfers + lost), (20, 20), "{counts:?}");
    // HIP 6.4 drops the records of the branch that has a stream of its own.
    assert_eq!(lost, if is_6_4(hip) { 10 } else { 0 });
    assert_eq!(telemetry.total("rocm.copy.io", &[]), f64::from(10 << 18));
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
