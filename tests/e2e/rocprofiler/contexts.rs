//! The SDK's contexts start and stop with the detail and the sampler, and the status shows them.

use rocm_otel_harness::{Sdk, on_each_sdk};

use super::{FROM_SDK, await_status, launched, scenario};
use crate::command::{ctl, start};
use crate::trace::checks::assert_consistent;
use crate::workload::{
    Budgeted, WorkloadCommands, assert_other_profiler_gets_calls, spans_of_three_launches,
};

on_each_sdk!(ctl_starts_and_stops_the_contexts, markers_that_interposition_misses_become_ranges);
on_each_sdk!(oldest and newest:
    a_slow_call_starts_the_context_of_queries_for_its_capture,
    the_sampler_stops_the_context_of_kernels_while_none_is_timed,
    hips_slot_is_left_to_another_profiler,
    records_come_without_a_flush_or_an_exit,
);

fn ctl_starts_and_stops_the_contexts(sdk: &Sdk) {
    let mut program = start(launched(sdk, &["--source", "sdk", "--detail", "off"], &["units 1 2"]));
    let status = ctl(&program, "status");
    assert!(status.contains("source sdk, because it was asked for"), "{status}");
    assert!(status.contains(&format!("SDK rocprofiler-sdk {}.", sdk.generation)), "{status}");
    assert!(!status.contains("not valid"), "{status}");
    await_status(
        &program,
        &["kernel names: valid, active", "HIP calls: valid, stopped", "copies: valid, stopped"],
    );
    assert_eq!(spans_of_three_launches(&mut program), 0);

    let queries = |program: &mut _| {
        WorkloadCommands::telemetry_after(program, &["query 5"]).named("hipGetDevice").len()
    };
    ctl(&program, "detail auto");
    await_status(&program, &["HIP calls: valid, active", "HIP queries: valid, stopped"]);
    assert_eq!((spans_of_three_launches(&mut program), queries(&mut program)), (3, 0));
    ctl(&program, "detail all");
    await_status(&program, &["HIP queries: valid, active", "copies: valid, active"]);
    assert_eq!((spans_of_three_launches(&mut program), queries(&mut program)), (3, 5));
    ctl(&program, "detail off");
    await_status(
        &program,
        &["HIP calls: valid, stopped", "HIP queries: valid, stopped", "copies: valid, stopped"],
    );
    assert_eq!(spans_of_three_launches(&mut program), 0);

    let finished = program.succeed();
    let telemetry = finished.telemetry();
    assert!(telemetry.of_type("kernel").iter().all(|kernel| kernel.name != "unknown"));
    assert_eq!(
        (finished.messages().len(), telemetry.record_counts().total("lost")),
        (0, 0),
        "{}",
        finished.stderr
    );
}

fn a_slow_call_starts_the_context_of_queries_for_its_capture(sdk: &Sdk) {
    let run = launched(sdk, &["--source", "sdk", "--capture-on-slow=1h"], &[]).budget(0, 0);
    let mut program = start(run.env("ROCM_OTEL_SLOW_THRESHOLD", "0s").stall(2001));
    program.execute(&["launch 0 1"]);
    program.execute(&["sync"; 200]);
    program.execute(&["long 2001"]);
    program.send_line("sync");
    std::thread::sleep(std::time::Duration::from_millis(200));
    program.release();
    program.read_line();
    await_status(&program, &["capturing", "HIP queries: valid, active"]);
    ctl(&program, "detail auto");
    await_status(&program, &["HIP queries: valid, stopped"]);
    program.succeed();
}

fn the_sampler_stops_the_context_of_kernels_while_none_is_timed(sdk: &Sdk) {
    let mut program = start(launched(sdk, FROM_SDK, &["launch 0 1"]).budget(0, 0));
    await_status(&program, &["copies: valid, active"]);
    // The last of many launches is seldom one that is timed.
    let is_stopped = |_| {
        program.execute(&["launch 0 2000"]);
        ctl(&program, "status").contains("copies: valid, stopped")
    };
    assert!((0..20).any(is_stopped));
    program.execute(&["sync"]);
    assert!(!ctl(&program, "status").contains("SDK's leak 0 B"));
    program.succeed();
}

fn hips_slot_is_left_to_another_profiler(sdk: &Sdk) {
    let mut program = start(launched(sdk, FROM_SDK, &["other_profiler"]));
    for detail in ["detail off", "detail all"] {
        ctl(&program, detail);
        assert_other_profiler_gets_calls(&mut program);
    }
    assert_eq!(spans_of_three_launches(&mut program), 3);
    assert_eq!(program.succeed().messages(), [""; 0]);
}

fn records_come_without_a_flush_or_an_exit(sdk: &Sdk) {
    let program = launched(sdk, FROM_SDK, &["launch 0 3"]).spawn();
    program.wait_until(|telemetry| telemetry.of_type("kernel").len() == 3);
    program.succeed();
}

fn markers_that_interposition_misses_become_ranges(sdk: &Sdk) {
    for flags in [FROM_SDK, &[]] {
        let telemetry = scenario(sdk, "sdk_scenarios", "markers", flags).succeed().telemetry();
        let parent = |name| &*telemetry.parent(telemetry.only(name)).unwrap().name;
        assert_eq!([parent("hipLaunchKernel"), parent("inner")], ["inner", "outer"]);
        assert!(matches!(&telemetry.only("outer").events[..], [(name, _)] if name == "a mark"));
        assert!(telemetry.only("started").start <= telemetry.only("outer").start);
        assert_eq!(telemetry.of_type("range").len(), 3);
        assert_consistent(&telemetry);
    }
}

#[test]
fn a_kernel_that_the_sdk_gives_no_record_of_is_counted_as_lost() {
    Sdk::test_stand_in("1", |sdk| {
        let mut program =
            launched(sdk, FROM_SDK, &["launch 0 3", "sync"]).env("STAND_IN_FAULT", "no_times").spawn();
        // The flush does not wait out its minute for records that will never come.
        program.execute(&["flush 60000"]);
        assert_eq!(program.succeed().telemetry().record_counts().get("kernel", "lost"), 3);
    });
}
