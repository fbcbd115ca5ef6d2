//! `rocm-otel-api` on the built bridge and the real HIP.

use rocm_otel_harness::requests::{self, NONE};
use rocm_otel_harness::{Hip, Run, on_each_hip};

on_each_hip!(
    guards_undo_only_what_they_did,
    steps_cover_threads_and_serve_requests,
    opentelemetrys_context_is_followed_as_tasks_move,
    tracings_spans_are_followed_as_tasks_move,
    a_destructor_may_call_hip_after_opentelemetrys_context_is_gone,
);

fn scenario(hip: &Hip, name: &str) -> Run {
    Run::command_line(hip.runtime.command_line(env!("CARGO_BIN_EXE_rust-scenarios").as_ref(), &[])).arg(name)
}

#[test]
fn without_the_bridge_a_program_runs_as_it_would_without_the_crate() {
    Hip::test(rocm_otel_harness::Release::Conda, |hip| {
        for (name, kernels) in [("guards", 5), ("steps", 5), ("opentelemetry", 170), ("tracing", 170)] {
            let finished = scenario(hip, name).succeed();
            let ledger = finished.ledger();
            assert_eq!(
                ledger.kernels.iter().filter_map(|kernel| requests::of_grid(kernel.size)).count(),
                kernels
            );
            assert_eq!(finished.stderr, "");
        }
    });
}

#[test]
fn a_rust_programs_kernels_have_its_functions_and_lines() {
    Hip::test(rocm_otel_harness::Release::Conda, |hip| {
        let telemetry = scenario(hip, "guards").traced().succeed().telemetry();
        let frames =
            &telemetry.profiles[0].samples.iter().find(|it| it.frames[0].function == "work").unwrap().frames;
        let work = frames.iter().find(|frame| frame.function == "rust_scenarios::gpu::work").unwrap();
        let line = include_str!("../src/gpu.rs").lines().nth(work.line as usize - 1).unwrap();
        assert!(work.file == "tests/rust/src/gpu.rs" && line.contains("stream.launch("), "{work:?}");
        for kernel in telemetry.of_type("kernel") {
            assert!(kernel.text("code.file.path").starts_with("examples/inference/src/hip/"), "{kernel:?}");
        }
    });
}

fn guards_undo_only_what_they_did(hip: &Hip) {
    let finished = scenario(hip, "guards").traced().succeed();
    let telemetry = finished.telemetry();
    assert_eq!(
        requests::assert_kernels_are_where_meant(&telemetry, &finished.ledger()),
        [NONE, NONE, 1, 2, 3]
    );
    let range = requests::child(&telemetry, 2, "prefill");
    assert_eq!((range.events[0].0.as_str(), telemetry.children(range).len()), ("cache miss", 1));
    assert_eq!(requests::child(&telemetry, 3, "gpu summary").links, [1, 2].map(requests::ids));
    assert_eq!(requests::child(&telemetry, 3, "hipModuleLaunchKernel").trace_state, "ot=th:c");
}

fn steps_cover_threads_and_serve_requests(hip: &Hip) {
    let telemetry = scenario(hip, "steps").traced().succeed().telemetry();
    let step_of = |kernel| telemetry.top(kernel).get("rocm.step.number").map(ToString::to_string);
    let steps: Vec<_> = telemetry.of_type("kernel").into_iter().map(step_of).collect();
    assert_eq!(steps, [None, Some("0"), Some("1"), Some("2"), None].map(|step| step.map(String::from)));
    let [light, heavy] = [(1, "gpu decode"), (2, "gpu steps")]
        .map(|(request, name)| requests::child(&telemetry, request, name));
    assert_eq!([light, heavy].map(|summary| summary.int("rocm.summary.steps")), [2, 2]);
    assert_eq!([&light.trace_state, &heavy.trace_state], ["ot=rv:f0000000000001", ""]);
    let ratio = heavy.float("rocm.summary.gpu_time") / light.float("rocm.summary.gpu_time");
    assert!((ratio - 3.0).abs() < 0.01, "{light:?} {heavy:?}");
}

fn opentelemetrys_context_is_followed_as_tasks_move(hip: &Hip) {
    check_tasks(scenario(hip, "opentelemetry"));
}

fn tracings_spans_are_followed_as_tasks_move(hip: &Hip) {
    for arrangement in ["tracing", "tracing-first", "tracing-inactive"] {
        println!("{arrangement}");
        check_tasks(scenario(hip, arrangement));
    }
}

fn check_tasks(run: Run) {
    let mut running = run.traced().spawn();
    running.expect_line("flushed");
    // A flush exports a summary only if the bridge has been notified that its span has ended.
    let so_far = running.telemetry();
    for ended in (10..42).chain([2]) {
        requests::child(&so_far, ended, "gpu summary");
    }

    let finished = running.succeed();
    let (telemetry, mut ledger) = (finished.telemetry(), finished.ledger());
    ledger.kernels.retain(|kernel| requests::of_grid(kernel.size) != Some(3));
    let wanted: Vec<_> =
        [NONE; 35].into_iter().chain([1, 1, 2]).chain((10..42).flat_map(|n| [n; 4])).collect();
    assert_eq!(requests::assert_kernels_are_where_meant(&telemetry, &ledger), wanted);
    assert!(requests::trace(&telemetry, 3).is_empty(), "the unsampled request has spans");
    assert_eq!(telemetry.total("rocm.kernel.launches", &[]), 170.0);
    for request in 10..42 {
        let launches =
            requests::trace(&telemetry, request).into_iter().filter(|span| span.span_type() == "api");
        let threads: Vec<_> = launches
            .inspect(|span| assert_eq!(span.trace_state, "ot=th:8;rv:f0000000000001"))
            .map(|span| span.int("thread.id"))
            .collect();
        assert!(threads[0] != threads[1] && threads[2] != threads[3], "request {request} never moved");
    }
}

fn a_destructor_may_call_hip_after_opentelemetrys_context_is_gone(hip: &Hip) {
    let finished = scenario(hip, "destructor").traced().succeed();
    assert!(!finished.stderr.contains("panicked"), "{}", finished.stderr);
    assert_eq!(
        requests::assert_kernels_are_where_meant(&finished.telemetry(), &finished.ledger()),
        [NONE, NONE, 1]
    );
}
