//! Which source a process gets, and the messages when rocprofiler-sdk is unavailable.

use std::fs;

use rocm_otel_harness::{Finished, Run, Sdk, artifacts, on_each_sdk};

use super::{FROM_SDK, launched};
use crate::command::{ctl, start};
use crate::workload::{spans_of_three_launches, workload};

on_each_sdk!(oldest and newest:
    auto_takes_hips_callback_and_leaves_the_sdk_unloaded,
    auto_takes_the_sdk_when_another_profiler_needs_the_slot,
    a_runtime_that_hides_from_the_sdk_is_explained_and_the_program_runs,
    the_users_own_tools_are_kept_and_started,
);

#[track_caller]
fn assert_refused(finished: &Finished, parts: &[&str]) {
    assert_eq!((finished.status.code(), &*finished.stdout), (Some(2), ""), "{}", finished.stderr);
    assert!(parts.iter().all(|part| finished.stderr.contains(part)), "{}", finished.stderr);
}

#[track_caller]
fn assert_only_message(finished: &Finished, part: &str) {
    assert!(matches!(finished.messages()[..], [message] if message.contains(part)), "{}", finished.stderr);
}

fn auto_takes_hips_callback_and_leaves_the_sdk_unloaded(sdk: &Sdk) {
    let program = start(launched(sdk, &[], &[]));
    let status = ctl(&program, "status");
    assert!(status.contains("source hip, because it costs least") && !status.contains("context"), "{status}");
    assert!(
        !fs::read_to_string(format!("/proc/{}/maps", program.pid())).unwrap().contains("rocprofiler-sdk")
    );
    program.succeed();
}

fn auto_takes_the_sdk_when_another_profiler_needs_the_slot(sdk: &Sdk) {
    let run = launched(sdk, &[], &[]).env("GPU_CLR_PROFILE_OUTPUT", "profile.json");
    for (without, expected) in
        [("", "source sdk, because HIP's own profiler"), ("hip", "source hip, because this HIP is built")]
    {
        let mut program = start(run.clone().env("REGISTER_WITHOUT", without));
        assert!(ctl(&program, "status").contains(expected), "{}", ctl(&program, "status"));
        assert_eq!(spans_of_three_launches(&mut program), 3);
        let telemetry = program.succeed().telemetry();
        assert_eq!(telemetry.total("rocm.kernel.launches", &[]), 3.0);
    }
}

fn a_runtime_that_hides_from_the_sdk_is_explained_and_the_program_runs(sdk: &Sdk) {
    for without in ["hip", "hip hsa"] {
        let run = launched(sdk, FROM_SDK, &["units 1 3"]).env("REGISTER_WITHOUT", without).succeed();
        assert_only_message(&run, "without rocprofiler-register");
        assert!(!run.output_dir().exists());
    }
    let run = launched(sdk, &["--counters", "SQ_WAVES"], &["units 1 3"])
        .env("REGISTER_WITHOUT", "hip hsa")
        .succeed();
    assert_only_message(&run, "there will be no hardware counters");
    assert_eq!(run.telemetry().of_type("kernel").len(), 3);
}

fn the_users_own_tools_are_kept_and_started(sdk: &Sdk) {
    let tool = sdk.hip.plugin("sdk_tool");
    let run = launched(sdk, FROM_SDK, &["units 1 3"]).env("ROCP_TOOL_LIBRARIES", tool).succeed();
    assert!(run.stderr.contains("the other tool is configured"), "{}", run.stderr);
    assert_eq!(run.telemetry().of_type("kernel").len(), 3);
}

#[test]
fn the_launcher_refuses_an_sdk_that_is_absent_broken_or_unknown() {
    Sdk::test_stand_in("1", |sdk| {
        let named = |flags: &[&str], library: &std::path::Path| {
            Run::new("echo").arg("started").launched(flags).env("ROCPROFILER_REGISTER_LIBRARY", library)
        };
        let absent = std::path::Path::new("/nowhere/librocprofiler-sdk.so");
        for flags in [FROM_SDK, &["--counters", "A"], &["--kernel-counters", "A"]] {
            assert_refused(&named(flags, absent).finish(), &[flags[0], "can't be loaded", "/nowhere"]);
        }
        assert_refused(&named(FROM_SDK, &artifacts::virtual_gpu()).finish(), &["is not rocprofiler-sdk"]);
        for (number, version) in [("300", "0.3.0"), ("700", "0.7.0"), ("20001", "2.0.1")] {
            let run = named(FROM_SDK, &sdk.library).env("STAND_IN_VERSION", number);
            assert_refused(&run.finish(), &[&format!("is rocprofiler-sdk {version}, and")]);
        }
        assert_refused(
            &named(FROM_SDK, &sdk.library).env("ROCPROFILER_REGISTER_ENABLED", "0").finish(),
            &["ENABLED=0"],
        );
        assert_eq!(
            named(FROM_SDK, &sdk.library).env("STAND_IN_VERSION", "10305").succeed().stdout,
            "started\n"
        );
        assert_eq!(named(&[], absent).env("GPU_CLR_PROFILE_OUTPUT", "x").succeed().stdout, "started\n");
    });
}

#[test]
fn without_the_launcher_a_missing_or_unknown_sdk_never_aborts_the_program() {
    Sdk::test_stand_in("1", |sdk| {
        let run = sdk.install(workload(sdk.hip, &["units 1 3"])).env("ROCM_OTEL_SOURCE", "sdk");
        assert_eq!(run.clone().succeed().telemetry().of_type("kernel").len(), 3);
        let absent = run.clone().env("LD_LIBRARY_PATH", "/nowhere").succeed();
        assert_only_message(&absent, "there is no rocprofiler-sdk in the process");
        assert_only_message(
            &run.clone().env("STAND_IN_VERSION", "20000").succeed(),
            "is rocprofiler-sdk 2.0.0",
        );
        let tool = artifacts::bridge().with_file_name("librocm_otel_sdk.so");
        let unknown = run.env("ROCP_TOOL_LIBRARIES", &tool).env("STAND_IN_VERSION", "20000").succeed();
        assert_only_message(&unknown, "is rocprofiler-sdk 2.0.0");
        // A child that has dropped the bridge still has the tool library.
        let untraced = sdk.install(sdk.hip.program("workload").run()).args(["start", "units 1 3"]);
        assert_eq!(untraced.env("ROCP_TOOL_LIBRARIES", tool).succeed().messages(), [""; 0]);
    });
}

#[test]
fn env_finds_the_sdk_in_rocm_and_sets_a_list_whose_last_tool_is_not_dropped() {
    Sdk::test_stand_in("0.5", |sdk| {
        let rocm = tempfile::tempdir().unwrap();
        std::os::unix::fs::symlink(sdk.library.parent().unwrap(), rocm.path().join("lib")).unwrap();
        let run = Run::rocm_otel().args(["env", "--source", "sdk"]).env("ROCM_PATH", rocm.path());
        let script = run.env("ROCP_TOOL_LIBRARIES", "/theirs.so:/old/librocm_otel_sdk.so:").succeed().stdout;
        let tool = artifacts::bridge().with_file_name("librocm_otel_sdk.so");
        for line in [
            format!("export ROCP_TOOL_LIBRARIES='/theirs.so:{}:'", tool.display()),
            format!("export _ROCM_OTEL_SDK_LIBRARY='{}/lib/librocprofiler-sdk.so'", rocm.path().display()),
            "export HSA_TOOLS_ROCPROFILER_V1_TOOLS='1'".to_owned(),
        ] {
            assert!(script.lines().any(|it| it == line), "{line} is not in {script}");
        }
        // The user's own tool is to start when it would have, and the program may bring another SDK.
        assert!(!script.contains("ROCPROFILER_REGISTER"), "{script}");
    });
}
