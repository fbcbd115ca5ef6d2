//! The C++ guards, and the adapter on the real opentelemetry-cpp.

use rocm_otel_harness::requests::{self, NONE};
use rocm_otel_harness::{Hip, NativeLibrary, Program, available, on_each_hip};
use rocm_otel_runtimes::tool;

use super::{paths, run_and_check, steps};

on_each_hip!(
    guards_undo_only_what_they_did,
    a_guard_that_outlives_its_step_leaves_the_next_alone,
    the_adapter_follows_opentelemetry_cpp_and_reports_when_spans_end,
);

fn program(hip: &Hip, name: &str, more: &[String]) -> Option<Program> {
    available(tool::require("c++", "g++"))?;
    let library = hip.plugin("requests_library").display().to_string();
    Some(hip.program_with(
        name,
        &[&[library, "-O0".into(), "-g0".into(), "-Wextra".into(), "-pedantic".into()], more].concat(),
    ))
}

fn guards(hip: &Hip) -> Option<Program> {
    program(hip, "guards.cpp", &["-std=c++11".into()])
}

fn guards_undo_only_what_they_did(hip: &Hip) {
    let Some(program) = guards(hip) else { return };
    let (telemetry, kernels) = run_and_check(program.run().arg("scopes"));
    assert_eq!(kernels, [NONE, 1, 1, 1, 2, 3]);
    assert_eq!(paths(&telemetry, 2), ["thrown out of > hipLaunchKernel"]);
    assert_eq!(requests::child(&telemetry, 2, "thrown out of").trace_state, "ot=th:8");
    assert_eq!(requests::child(&telemetry, 3, "gpu summary").links, [1, 2].map(requests::ids));
}

fn a_guard_that_outlives_its_step_leaves_the_next_alone(hip: &Hip) {
    let Some(program) = guards(hip) else { return };
    let telemetry = program.run().arg("steps").traced().succeed().telemetry();
    assert_eq!(steps::places(&telemetry), [NONE, 1000, 1001]);
    assert_eq!(requests::child(&telemetry, 1, "gpu decode").int("rocm.summary.steps"), 2);
}

fn the_adapter_follows_opentelemetry_cpp_and_reports_when_spans_end(hip: &Hip) {
    let Some(library) = available(NativeLibrary::opentelemetry_cpp()) else { return };
    let arguments = [library.build_arguments(), vec!["-std=c++17".into()]].concat();
    let Some(program) = program(hip, "opentelemetry.cpp", &arguments) else { return };
    let untraced = program.run().spawn();
    let mut running = program.run().traced().spawn();
    running.expect_line("flushed");
    // A flush exports a summary only if the bridge has been notified that its span has ended.
    let so_far = running.telemetry();
    for ended in [1, 2, 10, 11, 12, 13] {
        requests::child(&so_far, ended, "gpu summary");
    }
    untraced.succeed();

    let finished = running.succeed();
    let (telemetry, mut ledger) = (finished.telemetry(), finished.ledger());
    ledger.kernels.retain(|kernel| requests::of_grid(kernel.size) != Some(3));
    let kernels = requests::assert_kernels_are_where_meant(&telemetry, &ledger);
    assert_eq!(kernels, [NONE, NONE, NONE, 1, 1, 2, 10, 11, 12, 13]);
    assert_eq!(requests::child(&telemetry, 2, "hipLaunchKernel").trace_state, "ot=th:c;rv:ffffffffffffff");
}
