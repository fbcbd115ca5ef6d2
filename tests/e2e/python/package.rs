//! The package by itself: its pytest suite, and the programs of `python/tests/programs`.

use std::collections::BTreeSet;
use std::env;
use std::ffi::OsString;

use rocm_otel_harness::{Hip, Mode, Receiver, Release, Run, Span, Telemetry, Transport, on_each_hip};
use rocm_otel_runtimes::{Python, workspace};

use super::{ancestry, blocks, on_hip, python, run};

on_each_hip!(
    ranges_steps_and_thresholds_arrive_and_bad_input_misparents_nothing,
    a_worker_with_vllms_environment_exports_over_grpc_and_ignores_its_traceparent,
);

#[test]
fn pytest_passes() {
    let Some(python) = python() else { return };
    let words = [python.tool("pytest"), workspace::root().join("python")];
    run(python, words.map(OsString::from)).without_gpu().traced().succeed();
}

/// A traced program that can import the examples' `hip.py`.
fn program(python: &Python, hip: &Hip, name: &str) -> Run {
    let path = env::join_paths([&python.path, &workspace::root().join("examples/python")]).unwrap();
    let words = on_hip(python, hip, &format!("python/tests/programs/{name}.py"));
    run(python, words).env("PYTHONPATH", path).traced()
}

fn kernels(telemetry: &Telemetry, size: u64) -> Vec<&Span> {
    telemetry.of_type("kernel").into_iter().filter(|kernel| blocks(kernel) == size).collect()
}

fn ranges_steps_and_thresholds_arrive_and_bad_input_misparents_nothing(hip: &Hip) {
    let Some(python) = python() else { return };
    let finished = program(python, hip, "tour").succeed();
    let telemetry = finished.telemetry();
    let above = |size| {
        let [kernel] = kernels(&telemetry, size)[..] else { panic!("no single kernel of size {size}") };
        ancestry(&telemetry, kernel)[2..].to_vec()
    };
    let kernel = |size| kernels(&telemetry, size)[0];

    // The program's own spans are not exported, so they show as ids: trace N, span N.
    assert_eq!(above(1), ["inner \u{fffd}?é", "outer"]);
    assert_eq!((kernel(1).trace_id, telemetry.only("outer").parent_id), (1, Some(1)));
    assert!(kernel(1).trace_state == "ot=th:8;rv:f0000000000001", "{:?}", kernel(1));
    assert_eq!(telemetry.only("alone").duration(), 0);

    assert_eq!(above(2), ["bad requests"]);
    let step = telemetry.only("bad requests");
    assert_eq!((step.int("rocm.step.number"), &step.links[..]), (7, &[(2, 2)][..]));
    assert_eq!(telemetry.only("gpu decode").parent_id, Some(2));
    let states = ["gpu decode", "gpu prefill"].map(|name| &telemetry.only(name).trace_state);
    assert_eq!(states, ["ot=rv:f0000000000002", "ot=rv:f000000000000a"]);
    assert!(finished.stderr.contains("malformed traceparent"), "{}", finished.stderr);

    assert_eq!(above(3), ["second"]);
    assert_eq!(above(4), ["gpu activity"]);
    assert_eq!(above(5), ["suspended"]);
    assert_eq!((above(6).len(), kernel(6).trace_id), (0, 6));
    assert_eq!(kernel(7).trace_id, 7);
    assert_eq!(above(8), ["gpu activity"]);
    assert!(kernels(&telemetry, 9).is_empty());
    assert_eq!(telemetry.total("rocm.kernel.launches", &[]), 9.0);
    assert!(telemetry.total("rocm.otel.repairs", &[]) > 0.0);
}

fn a_worker_with_vllms_environment_exports_over_grpc_and_ignores_its_traceparent(hip: &Hip) {
    let Some(python) = python() else { return };
    let receiver = Receiver::start();
    program(python, hip, "one_kernel")
        .env("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT", receiver.endpoint().replace("http://", ""))
        .env("traceparent", format!("00-{0:032x}-{0:016x}-01", 9))
        .succeed();
    let telemetry = receiver.telemetry();
    assert!(receiver.requests().iter().all(|request| request.transport == Transport::Grpc));
    let kernel = telemetry.only("touch");
    assert_eq!(ancestry(&telemetry, kernel), ["touch", "hipModuleLaunchKernel", "gpu activity"]);
    assert_ne!(kernel.trace_id, 9);
}

#[test]
fn under_opentelemetry_instrument_each_sampled_request_has_its_kernel_at_an_http_endpoint() {
    let Some(python) = python() else { return };
    Hip::test(Release::Conda, |hip| {
        // The first takes gRPC too, and so shows the launcher's choice. Without a launcher, the receiver decides.
        for (mode, has_launcher) in [(Mode::Accept, true), (Mode::OnlyHttp, false)] {
            let receiver = Receiver::start_in(mode);
            let path = env::join_paths([&python.path, &workspace::root().join("examples/python")]).unwrap();
            let script = on_hip(python, hip, "python/tests/programs/requests_served.py");
            let run = run(python, [python.tool("opentelemetry-instrument").into()].into_iter().chain(script));
            // The distro sets its protocol even so, and the SDK sends nothing to its default port.
            let run = ["TRACES", "METRICS", "LOGS"].iter().fold(run, |run, signal| {
                run.env(&format!("OTEL_{signal}_EXPORTER"), "none")
                    .env(&format!("ROCM_OTEL_{signal}_EXPORTER"), "otlp")
            });
            let run = run.arg("200").env("PYTHONPATH", path).env("OTEL_TRACES_SAMPLER", "traceidratio");
            let run = run.env("OTEL_TRACES_SAMPLER_ARG", "0.25");
            let run = match has_launcher {
                true => run.launched(&["--endpoint", &receiver.endpoint()]),
                false => run.traced().env("ROCM_OTEL_ENDPOINT", receiver.endpoint()),
            };
            let sampled: BTreeSet<u128> =
                run.succeed().stdout.lines().map(|id| id.parse().unwrap()).collect();
            assert!((15..100).contains(&sampled.len()), "{} of 200 were sampled", sampled.len());
            let telemetry = receiver.telemetry();
            assert_eq!(kernels(&telemetry, 3).iter().map(|it| it.trace_id).collect::<BTreeSet<_>>(), sampled);
            assert!(receiver.requests().iter().all(|request| request.transport == Transport::HttpProtobuf));
        }
    });
}
