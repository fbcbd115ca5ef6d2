//! The scenarios of a badly behaved application, with rocprofiler-sdk as the source and with HSA's calls
//! traced.

use rocm_otel_harness::{Hip, Run, Sdk, on_each_hip, on_each_sdk};

use super::{assert_complete, scenario, traced};

on_each_hip!(hsas_calls_change_nothing_for_the_host);
on_each_sdk!(oldest and newest: the_sdk_changes_nothing_for_the_host);

const SCENARIOS: [(&str, &[&str]); 8] = [
    ("host_processes", &["spawns"]),
    ("host_processes", &["cycle", "1"]),
    ("host_processes", &["cycle", "5"]),
    ("host_signals", &["interrupted"]),
    ("host_state", &["cancelled"]),
    ("host_state", &["closed_streams"]),
    ("host_state", &["changes_environment"]),
    ("host_state", &["small_threads"]),
];

fn run_all_scenarios(hip: &Hip, trace: impl Fn(Run) -> Run) {
    for (program, words) in SCENARIOS {
        println!("{words:?}");
        let run = scenario(hip, program, words[0]).args(&words[1..]).env("ROCM_OTEL_SPAN_BURST", "1000000");
        let (control, run) = (run.clone().succeed(), trace(run).succeed());
        assert_eq!(run.stdout, control.stdout);
        assert_complete(&run, &run.telemetry());
    }
    let errno = trace(scenario(hip, "host_state", "keeps_errno")).succeed();
    assert_eq!(errno.stdout, "errno changed 0 times\n");
}

fn hsas_calls_change_nothing_for_the_host(hip: &Hip) {
    run_all_scenarios(hip, |run| traced(run).env("ROCM_OTEL_HSA_CALLS", "true"));
}

fn the_sdk_changes_nothing_for_the_host(sdk: &Sdk) {
    run_all_scenarios(sdk.hip, |run| sdk.launch(run, &["--source", "sdk"]));
}
