//! `rocm.memory.usage` follows each allocation for as long as it lives, on the GPU that has it.

use rocm_otel_harness::differential::memory_usage;
use rocm_otel_harness::{Hip, Telemetry, on_each_hip};

use crate::workload::{WorkloadCommands, eventually, with_long_timeouts, workload};

on_each_hip!(
    every_function_that_allocates_is_followed_on_either_gpu,
    virtual_memory_lives_as_long_as_the_device_says,
    a_reset_frees_the_memory_of_its_own_device,
    memory_from_before_a_pause_is_marked_as_unverified,
);

fn assert_usage_at_each_check(hip: &Hip, scenario: &str) {
    let mut program =
        with_long_timeouts(hip.program("memory_scenarios").run()).arg(scenario).gpus(2).traced().spawn();
    while let Some((stage, held)) = program.read_line().split_once(": ") {
        let telemetry = program.telemetry();
        assert_eq!(format!("{:?}", memory_usage(&telemetry, 2)), held, "{stage}");
        assert!(telemetry.latest("rocm.otel.unverified_memory").is_empty());
        program.send_line("");
    }
    program.succeed();
}

fn every_function_that_allocates_is_followed_on_either_gpu(hip: &Hip) {
    assert_usage_at_each_check(hip, "every_function");
}

fn virtual_memory_lives_as_long_as_the_device_says(hip: &Hip) {
    assert_usage_at_each_check(hip, "virtual_memory");
}

fn a_reset_frees_the_memory_of_its_own_device(hip: &Hip) {
    assert_usage_at_each_check(hip, "reset");
}

fn memory_from_before_a_pause_is_marked_as_unverified(hip: &Hip) {
    let of_device = |telemetry: &Telemetry| {
        ["rocm.memory.usage", "rocm.otel.unverified_memory"]
            .map(|name| telemetry.total(name, &[("rocm.memory.type", "device")]) as i64)
    };
    let mut program = workload(hip, &[]).spawn();
    let [start, _] = of_device(&program.telemetry_after(&["allocate device 1000"]));
    eventually("the pause has been noticed", || {
        of_device(&program.telemetry_after(&["detail off", "flush 60000", "detail auto", "query 1"]))
            == [start, start]
    });
    assert_eq!(of_device(&program.telemetry_after(&["allocate device 500"])), [start + 500, start]);
    assert_eq!(of_device(&program.telemetry_after(&["free 2"])), [start - 1000; 2]);
    program.succeed();
}
