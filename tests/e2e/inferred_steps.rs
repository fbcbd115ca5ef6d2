//! The report on a loop that declares no steps.

use rocm_otel_harness::{Hip, Run, on_each_hip};

use crate::command::report;

on_each_hip!(the_slow_passes_of_a_plain_loop_are_found, what_sampling_left_out_is_not_taken_for_idle_time);

/// A workgroup takes 20 µs.
pub fn plain_loop(hip: &Hip, arguments: &str) -> Run {
    hip.program("plain_loop").run().args(arguments.split(' ')).kernel_time(0, 312_500).traced()
}

fn the_slow_passes_of_a_plain_loop_are_found(hip: &Hip) {
    let report = report(&plain_loop(hip, "40 101 12 30").succeed().output_dir());
    assert_eq!(report["inferred_steps"][0]["name"], "loop of gemm");
    assert_eq!(report["inferred_steps"][0]["calls"], 39);
    // The first pass holds the start-up, and is no step. On a busy machine, others may be slow too.
    let pass = |number: u64| {
        let slow = report["slowest"].as_array().unwrap().iter().find(|it| it["number"] == number - 1);
        slow.unwrap_or_else(|| panic!("pass {number} is not in {}", report["slowest"]))
    };
    assert_eq!(pass(12)["cause"], "host");
    assert!(pass(12)["detail"].as_str().unwrap().starts_with("before hipLaunchKernel"), "{}", pass(12));
    assert_eq!([&pass(30)["cause"], &pass(30)["detail"]], ["kernel", "gemm"]);

    let idle = &report["idle"][0];
    let is_the_sleep = |gap: &&serde_json::Value| gap["activity"] == "host" && gap["after"].is_string();
    let sleep = idle["gaps"].as_array().unwrap().iter().find(is_the_sleep).unwrap();
    assert!(sleep["seconds"].as_f64().unwrap() >= 1.0, "{idle}");
    assert_eq!(idle["unknown_seconds"], 0.0);
}

fn what_sampling_left_out_is_not_taken_for_idle_time(hip: &Hip) {
    let run = plain_loop(hip, "400").env("ROCM_OTEL_SPAN_BURST", "200").env("ROCM_OTEL_SPAN_BUDGET", "20");
    let report = report(&run.succeed().output_dir());
    let (idle, gpu) = (&report["idle"][0], &report["gpus"][0]);
    let seconds = |value: &serde_json::Value| value.as_f64().unwrap();
    // The kernels alone take 2.8 s, and about a tenth of them have spans.
    assert!(seconds(&idle["unknown_seconds"]) > 1.0, "{idle}");
    assert!(seconds(&idle["seconds"]) > 0.0, "{idle}");
    assert!(seconds(&idle["seconds"]) + seconds(&idle["unknown_seconds"]) <= seconds(&gpu["traced_seconds"]));
    let steps = report["inferred_steps"][0]["calls"].as_u64().unwrap();
    assert!((10..400).contains(&steps), "{steps}");
}
