//! The kernels of a replay have the stack of their capture.

use rocm_otel_harness::{Hip, Sdk, Telemetry, on_each_hip};

use super::{FIRST_BLOCKS, beside_control, locations, set, stacks};

on_each_hip!(
    replayed_kernels_have_the_stack_and_ranges_of_their_capture,
    branches_clones_and_updates_keep_each_kernels_own_line,
    a_graph_with_a_node_that_was_not_captured_has_the_stack_of_its_replay,
);

fn trace(hip: &Hip, scenario: &str) -> Telemetry {
    beside_control(hip.program("stacks_graphs").run().arg(scenario)).telemetry()
}

#[track_caller]
fn assert_chain(telemetry: &Telemetry) {
    assert_eq!(locations(telemetry), set(["attention stacks_graphs.c", "feed_forward stacks_graphs.c"]));
    let expected = [(1, "attention"), (1, "feed_forward"), (2, "attention"), (2, "feed_forward")];
    let ends = |stack: &String| {
        let frames: Vec<_> = stack.split(';').collect();
        [&frames[..3], &frames[frames.len() - 2..]].concat().join(";")
    };
    let expected = expected.map(|(layer, function)| format!("decode;layer {layer};main;{function};gemm"));
    assert_eq!(stacks(telemetry).iter().map(ends).collect::<Vec<_>>(), expected);
    assert!(telemetry.named("hipGraphLaunch").iter().all(|it| it.is("code.function.name", "replay")));
}

fn replayed_kernels_have_the_stack_and_ranges_of_their_capture(hip: &Hip) {
    assert_chain(&trace(hip, "chain"));
}

#[test]
fn rocprofiler_sdk_gives_the_same_stacks() {
    Sdk::test("1", |sdk| {
        let run = sdk.hip.program("stacks_graphs").run().arg("chain");
        assert_chain(&sdk.launch(run, &["--source", "sdk"]).succeed().telemetry());
    });
}

/// HIP 6.3 reports some kernels of branches without their size, so their time has to tell it.
fn branches_clones_and_updates_keep_each_kernels_own_line(hip: &Hip) {
    for (scenario, count) in [("branches", 15), ("cloned", 24), ("updated", 24)] {
        let finished = beside_control(hip.program("stacks_graphs").run().arg(scenario).kernel_time(0, 1_000));
        let (telemetry, ledger) = (finished.telemetry(), finished.ledger());
        assert_eq!(telemetry.of_type("kernel").len(), count, "{scenario}");
        for kernel in telemetry.of_type("kernel") {
            let size = 64 * (FIRST_BLOCKS + kernel.int("code.line.number")) as u64;
            let mut times = ledger.kernels.iter().filter(|it| it.size == size).map(|it| it.duration());
            assert!(times.any(|time| time.abs_diff(kernel.duration()) < 32), "{scenario}: {kernel:?}");
        }
    }
}

fn a_graph_with_a_node_that_was_not_captured_has_the_stack_of_its_replay(hip: &Hip) {
    assert_eq!(stacks(&trace(hip, "built")), set(["decode;main;built;replay;gemm"]));
}
