//! Destroying a stream works as it does untraced, however many of its records are pending.

use rocm_otel_harness::{Hip, on_each_hip};

use super::{assert_complete, compare_with_control, scenario, traced};

on_each_hip!(
    a_stream_may_end_in_any_way_before_its_work_is_reported,
    a_stream_may_end_in_any_state_of_capture_before_its_work_has_finished,
    destroying_a_stream_does_not_invalidate_the_capture_of_another,
    a_long_host_function_does_not_hold_up_every_destruction,
    destroying_streams_does_not_deadlock_with_the_replays_of_a_graph_that_allocates,
);

fn run_scenario(hip: &Hip, name: &str) {
    // Freed memory is overwritten, so that a use after free does not pass by luck.
    let run =
        compare_with_control(scenario(hip, "host_streams", name).env("MALLOC_PERTURB_", "165").detail("all"));
    assert_complete(&run, &run.telemetry());
}

fn a_stream_may_end_in_any_way_before_its_work_is_reported(hip: &Hip) {
    ["destroy", "reset", "end_thread"].into_iter().for_each(|name| run_scenario(hip, name));
}

/// The control has one batch. With more, HIP 6.4 writes to the freed stream even untraced, and sometimes crashes.
fn a_stream_may_end_in_any_state_of_capture_before_its_work_has_finished(hip: &Hip) {
    let in_capture = ["open", "failed", "joined"].map(|state| ("in_capture", state));
    for (name, state) in in_capture.into_iter().chain([("reset_beside_capture", "")]) {
        let run = |batches| scenario(hip, "host_streams", name).args([batches, state]).gpus(2).stall(2001);
        // What is freed to a thread's cache is not overwritten.
        let strict = traced(run("60"))
            .env("MALLOC_PERTURB_", "165")
            .env("GLIBC_TUNABLES", "glibc.malloc.tcache_count=0");
        let (control, run) = (run("1").succeed(), strict.finish());
        assert_complete(&run, &run.telemetry());
        assert_eq!(run.stdout, control.stdout, "{name} {state}");
    }
}

fn destroying_a_stream_does_not_invalidate_the_capture_of_another(hip: &Hip) {
    run_scenario(hip, "during_capture");
}

fn a_long_host_function_does_not_hold_up_every_destruction(hip: &Hip) {
    run_scenario(hip, "while_held");
}

fn destroying_streams_does_not_deadlock_with_the_replays_of_a_graph_that_allocates(hip: &Hip) {
    run_scenario(hip, "beside_replays");
}
