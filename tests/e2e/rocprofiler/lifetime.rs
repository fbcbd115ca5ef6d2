//! The SDK starts before HIP and ends among the exit handlers, in forked children too.

use rocm_otel_harness::{Sdk, on_each_sdk};

use super::{FROM_SDK, scenario};
use crate::trace::checks::assert_launches_match;

on_each_sdk!(oldest and newest:
    work_in_exit_handlers_and_work_that_is_never_waited_for_is_exported,
    children_that_fork_before_hip_starts_are_traced_and_later_ones_repeat_nothing,
    a_program_that_makes_no_call_gets_no_thread_or_output_of_the_bridges,
    a_tool_that_comes_too_late_for_the_sdk_is_named,
);

fn work_in_exit_handlers_and_work_that_is_never_waited_for_is_exported(sdk: &Sdk) {
    for (program, name) in [("lifetime_scenarios", "exit_handlers"), ("sdk_scenarios", "unawaited")] {
        let run = scenario(sdk, program, name, FROM_SDK).succeed();
        assert_launches_match(&run.telemetry(), &run.ledger());
    }
}

fn children_that_fork_before_hip_starts_are_traced_and_later_ones_repeat_nothing(sdk: &Sdk) {
    for name in ["forked_workers", "forked_late"] {
        let run = scenario(sdk, "lifetime_scenarios", name, FROM_SDK).succeed();
        assert_launches_match(&run.telemetry(), &run.ledger());
    }
}

fn a_program_that_makes_no_call_gets_no_thread_or_output_of_the_bridges(sdk: &Sdk) {
    let run = scenario(sdk, "sdk_scenarios", "thread_names", FROM_SDK).succeed();
    assert!(run.stdout.contains("sdk_scenarios") && !run.stdout.contains("rocm-otel"), "{}", run.stdout);
    assert!(!run.output_dir().exists());
}

fn a_tool_that_comes_too_late_for_the_sdk_is_named(sdk: &Sdk) {
    let tool = sdk.hip.plugin("sdk_tool");
    let run = scenario(sdk, "sdk_scenarios", "late_tool", FROM_SDK).arg(&tool).succeed();
    let is_about_it = |it: &str| it.contains("sdk_tool") && it.contains("torch.profiler");
    assert!(matches!(run.messages()[..], [message] if is_about_it(message)), "{}", run.stderr);
}

#[test]
fn a_second_copy_of_the_sdk_is_declined_and_the_first_goes_on() {
    Sdk::test_stand_in("0.6", |sdk| {
        let second = rocm_otel_harness::rocprofiler::stand_in("1");
        let run = scenario(sdk, "sdk_scenarios", "second_sdk", FROM_SDK).arg(second).succeed();
        assert!(
            matches!(run.messages()[..], [it] if it.contains("a second rocprofiler-sdk")),
            "{}",
            run.stderr
        );
        assert_launches_match(&run.telemetry(), &run.ledger());
    });
}
