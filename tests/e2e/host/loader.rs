//! The dynamic loader, and other tools in the same process.

use std::fs;

use rocm_otel_harness::{Hip, Receiver, Run, Span, Telemetry, Transport, artifacts, on_each_hip};

use super::{assert_complete, compare_with_control, compare_with_control_driven};
use crate::command::ctl;
use crate::python::python;
use crate::workload::eventually;

on_each_hip!(
    kernels_that_a_constructor_registers_are_traced_in_either_order_of_linking,
    closing_hip_changes_nothing_for_the_host_and_loses_no_kernel,
    of_two_copies_of_the_library_one_traces,
    a_second_profiler_that_comes_and_goes_gets_its_calls_and_is_named_once,
    a_capture_that_began_under_another_profiler_is_left_alone,
    tracing_pauses_without_a_false_zero_while_another_profiler_has_the_slot,
);

fn kernels_that_a_constructor_registers_are_traced_in_either_order_of_linking(hip: &Hip) {
    let [library, bridge] =
        [hip.plugin("registering_library"), artifacts::bridge()].map(|it| it.display().to_string());
    let run = compare_with_control(
        hip.program_with("host_loader", std::slice::from_ref(&library)).run().arg("first_kernel"),
    );
    assert_complete(&run, &run.telemetry());
    // These link to HIP first, so the library's `hsa_init` is found before ROCr's only because ROCr is deeper
    // in the dependency tree.
    for order in [[library.clone(), bridge.clone()], [bridge, library]] {
        let receiver = Receiver::start();
        let run = hip.program_with("host_loader", &order).run().arg("first_kernel");
        let run = run.export_to(&receiver, Transport::Grpc).env("ROCM_OTEL_EXIT_TIMEOUT", "60s").finish();
        assert_complete(&run, &receiver.telemetry());
    }
}

fn closing_hip_changes_nothing_for_the_host_and_loses_no_kernel(hip: &Hip) {
    let run = compare_with_control(hip.unlinked_program("host_loader").run().arg("close_hip"));
    assert_complete(&run, &run.telemetry());
}

fn of_two_copies_of_the_library_one_traces(hip: &Hip) {
    let folder = tempfile::tempdir().unwrap();
    let copy = folder.path().join("librocm_otel.so");
    fs::copy(artifacts::bridge(), &copy).unwrap();
    for run in [
        super::scenario(hip, "host_signals", "rest"),
        hip.unlinked_program("host_loader").run().arg("open_hip"),
    ] {
        let mut running = super::traced(run.preload(&copy)).spawn();
        running.expect_line("resting");
        running.wait_until(|telemetry| !telemetry.of_type("kernel").is_empty());
        let workers =
            super::threads::threads(&running).into_iter().filter(|it| it.starts_with("Name:\trocm-otel\n"));
        assert_eq!(workers.count(), 1);
        let run = running.finish();
        assert_complete(&run, &run.telemetry());
    }
}

fn a_capture_that_began_under_another_profiler_is_left_alone(hip: &Hip) {
    let run = super::scenario(hip, "second_profiler", "capture_begun_unseen");
    let record_counts = super::traced(run).succeed().telemetry().record_counts();
    assert_eq!(record_counts.get("kernel", "exported") + record_counts.get("kernel", "lost"), 11);
}

fn a_second_profiler_that_comes_and_goes_gets_its_calls_and_is_named_once(hip: &Hip) {
    let run = super::scenario(hip, "second_profiler", "come_and_go");
    let run = compare_with_control_driven(run, |running, is_traced| {
        running.expect_line("profiled");
        if is_traced {
            eventually("it has noticed", || running.telemetry().total("rocm.otel.paused_time", &[]) > 0.0);
            eventually("it has the slot again", || ctl(running, "status").contains("): active"));
        }
    });
    assert!(run.status.success());
    let paused = crate::command::report(&run.output_dir())["processes"][0]["paused_seconds"].as_f64();
    assert_eq!(paused, Some(run.telemetry().total("rocm.otel.paused_time", &[])));
    let report = Run::rocm_otel().without_gpu().arg("report").arg(run.output_dir()).succeed();
    assert!(report.stdout.contains("Another profiler had"), "{}", report.stdout);
    assert_eq!(
        run.messages().iter().filter(|it| it.contains("another profiler")).count(),
        1,
        "{}",
        run.stderr
    );
}

fn tracing_pauses_without_a_false_zero_while_another_profiler_has_the_slot(hip: &Hip) {
    let exports =
        |telemetry: &Telemetry, metric| telemetry.points.iter().filter(|it| it.name == metric).count();
    let run = super::traced(super::scenario(hip, "second_profiler", "steps_around"))
        .env("ROCM_OTEL_STEP_RATIO", "1")
        .env("OTEL_METRIC_EXPORT_INTERVAL", "100")
        .env("OTEL_EXPORTER_OTLP_METRICS_TEMPORALITY_PREFERENCE", "delta");
    let receiver = Receiver::start();
    let mut running = run.export_to(&receiver, Transport::HttpProtobuf).spawn();
    running.expect_line("before");
    eventually("the first step is over", || !receiver.telemetry().of_type("step").is_empty());
    running.send_line("");
    running.expect_line("profiling");
    eventually("it has paused", || exports(&receiver.telemetry(), "rocm.otel.paused_time") >= 2);
    let before = receiver.telemetry();
    let is_later = |it: &Telemetry| {
        exports(it, "rocm.otel.paused_time") >= exports(&before, "rocm.otel.paused_time") + 3
    };
    eventually("more metrics have come", || is_later(&receiver.telemetry()));
    assert_eq!(
        exports(&receiver.telemetry(), "rocm.kernel.launches"),
        exports(&before, "rocm.kernel.launches")
    );
    running.send_line("");
    running.expect_line("after");
    eventually("it has the slot again", || ctl(&running, "status").contains("): active"));
    running.succeed();

    let telemetry = receiver.telemetry();
    let shown = |spans: Vec<&Span>, key| -> Vec<_> {
        spans.iter().map(|it| (it.get(key).is_some(), it.get("rocm.summary.incomplete").is_some())).collect()
    };
    let expected = [(true, false), (false, true), (true, false)];
    assert_eq!(shown(telemetry.of_type("step"), "rocm.summary.kernels"), expected);
    assert_eq!(shown(telemetry.named("gpu decode"), "rocm.summary.gpu_time"), expected);
    let launches = telemetry.points.iter().filter(|it| it.name == "rocm.kernel.launches");
    assert_eq!((launches.map(|it| it.number()).sum::<f64>(), telemetry.of_type("kernel").len()), (7.0, 7));
}

#[test]
fn a_shell_and_python_without_a_gpu_do_not_notice_it() {
    let Some(python) = python() else { return };
    let script =
        "import os, sys; print(os.listdir('/proc/self/fd'), len(os.listdir('/proc/self/task'))); sys.exit(7)";
    let shell = Run::new("sh").args(["-c", "ls /proc/self/fd; exit 7"]);
    for run in [shell, Run::new(python.tool("python")).args(["-c", script])] {
        let run = compare_with_control(run.without_gpu());
        assert_eq!((run.status.code(), &*run.stderr), (Some(7), ""));
        assert!(!run.output_dir().exists());
    }
}
