//! Graphs of any size run as they do untraced, and each of their kernels is counted.

use rocm_otel_tests::{Hip, on_each_hip};

use super::{beside_control, scene};
use crate::trace::oracle::own_kernels;

on_each_hip!(each_of_eight_replays_has_its_64_kernels, graphs_larger_than_the_queue_neither_crash_nor_stall);

fn each_of_eight_replays_has_its_64_kernels(hip: &Hip) {
    let telemetry = beside_control(scene(hip, "graph_scenes", "chain").args(["64", "8"])).telemetry();
    let replays = telemetry.named("hipGraphLaunch");
    assert_eq!(replays.iter().map(|it| telemetry.children(it).len()).collect::<Vec<_>>(), [64; 8]);
    assert_eq!(telemetry.total("rocm.kernel.launches", &[]), 512.0);
}

fn graphs_larger_than_the_queue_neither_crash_nor_stall(hip: &Hip) {
    for nodes in [256, 20_000] {
        let run =
            beside_control(scene(hip, "graph_scenes", "chain").args([nodes, 4].map(|it| it.to_string())));
        assert!(run.status.success(), "{}", run.stderr);
        let (telemetry, executed) = (run.telemetry(), own_kernels(&run.ledger()).len());
        let outcomes = telemetry.account().outcomes("kernel");
        assert_eq!((executed, outcomes.iter().sum::<u64>()), (4 * nodes, 4 * nodes as u64), "{outcomes:?}");
        assert_eq!(telemetry.total("rocm.kernel.launches", &[]), executed as f64);
    }
}
