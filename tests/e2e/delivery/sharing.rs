//! The application's own OpenTelemetry SDK shares the `OTEL_*` settings. Its API key is not sent elsewhere,
//! and its settings cause no loss of data.

use rocm_otel_harness::{Hip, Mode, Receiver, Release, Run, Transport};

use crate::workload::workload;

const KEY: &str = "Bearer hunter2";

/// Each is a way to send to `endpoint`.
fn senders(hip: &Hip, endpoint: &str, capture: &std::path::Path) -> [Run; 5] {
    let (program, command) = (|| workload(hip, &["units 1 3"]), || Run::rocm_otel().without_gpu());
    [
        program().launched(&["--endpoint", endpoint]),
        program().env("ROCM_OTEL_ENDPOINT", endpoint),
        program().env("ROCM_OTEL_EXPORTER_OTLP_ENDPOINT", endpoint),
        command().args(["doctor", "--endpoint", endpoint]),
        command().args(["import", "--endpoint", endpoint]).arg(capture),
    ]
}

#[test]
fn the_applications_key_goes_to_no_other_receiver() {
    Hip::test(Release::Conda, |hip| {
        let (theirs, ours, capture) = (Receiver::start(), Receiver::start(), crate::import::capture(3));
        let with_password = ours.endpoint().replace("://", "://u:p@");
        for (endpoint, expected) in [(ours.endpoint(), None), (with_password, Some("Basic dTpw"))] {
            for run in senders(hip, &endpoint, capture.path()) {
                run.env("OTEL_EXPORTER_OTLP_ENDPOINT", theirs.endpoint())
                    .env("OTEL_EXPORTER_OTLP_HEADERS", format!("authorization={KEY},x-key={KEY}"))
                    .finish();
                let requests = ours.take_requests();
                assert!(!requests.is_empty());
                for request in requests {
                    let header = |name| request.headers.get(name).map(|value| value.to_str().unwrap());
                    assert_eq!([header("authorization"), header("x-key")], [expected, None]);
                }
            }
        }
        assert!(theirs.requests().is_empty());
    });
}

#[test]
fn a_key_stays_with_the_endpoint_that_a_flag_replaces() {
    Hip::test(Release::Conda, |hip| {
        let (first, second) = (Receiver::start(), Receiver::start());
        for (receiver, has_key) in [(&first, true), (&second, false)] {
            workload(hip, &["units 1 3"])
                .launched(&["--endpoint", &receiver.endpoint()])
                .env("ROCM_OTEL_ENDPOINT", first.endpoint())
                .env("ROCM_OTEL_EXPORTER_OTLP_HEADERS", format!("x-key={KEY}"))
                .succeed();
            assert_eq!(receiver.telemetry().of_type("kernel").len(), 3);
            assert!(
                receiver.requests().iter().all(|request| request.headers.contains_key("x-key") == has_key)
            );
        }
    });
}

#[test]
fn the_settings_of_the_applications_sdk_stop_nothing_and_lose_nothing() {
    const BAD: [(&str, &str); 6] = [
        ("OTEL_EXPORTER_OTLP_TIMEOUT", "2.5"),
        ("OTEL_METRIC_EXPORT_INTERVAL", "inf"),
        ("OTEL_RESOURCE_ATTRIBUTES", "share=50%,service.name=chat"),
        ("OTEL_SDK_DISABLED", "0"),
        ("OTEL_TRACES_SAMPLER", "plugin"),
        ("TRACEPARENT", "none"),
    ];
    const GOOD: [(&str, &str); 6] = [
        ("OTEL_TRACES_EXPORTER", "otlp_proto_http"),
        ("OTEL_BSP_MAX_QUEUE_SIZE", "2048"),
        ("OTEL_BSP_MAX_EXPORT_BATCH_SIZE", "1"),
        ("OTEL_BSP_SCHEDULE_DELAY", "5000"),
        ("OTEL_ATTRIBUTE_COUNT_LIMIT", "1"),
        ("OTEL_ATTRIBUTE_VALUE_LENGTH_LIMIT", "2"),
    ];
    Hip::test(Release::Conda, |hip| {
        let receiver = Receiver::start();
        let run = workload(hip, &["units 5 1000"]).launched(&["--endpoint", &receiver.endpoint()]);
        let finished = BAD.iter().chain(&GOOD).fold(run, |run, (name, value)| run.env(name, value)).succeed();
        let messages = finished.messages();
        assert_eq!(messages.len(), BAD.len(), "{messages:?}");
        assert!(BAD.iter().all(|(name, _)| messages.iter().any(|line| line.contains(name))), "{messages:?}");
        let telemetry = receiver.telemetry();
        let kernels = telemetry.of_type("kernel");
        assert_eq!((kernels.len(), telemetry.record_counts().total("lost")), (5_000, 0));
        assert_eq!(["service.name", "share"].map(|key| kernels[0].resource.text(key)), ["chat-gpu", "50%"]);
    });
}

#[test]
fn a_receiver_that_does_not_speak_the_applications_protocol_gets_everything() {
    Hip::test(Release::Conda, |hip| {
        let (theirs, ours) = (Receiver::start(), Receiver::start_in(Mode::OnlyHttp));
        let capture = crate::import::capture(3);
        let [launched, preloaded, _, doctor, import] =
            senders(hip, &ours.endpoint(), capture.path()).map(|run| run.export_to(&theirs, Transport::Grpc));
        for run in [launched, preloaded, import] {
            assert_eq!(run.succeed().messages(), [""; 0]);
            let telemetry = ours.telemetry();
            assert_eq!(telemetry.of_type("kernel").len(), 3);
            assert_eq!(telemetry.total("rocm.kernel.launches", &[]), 3.0);
            ours.take_requests();
        }
        let findings = doctor.finish().stdout.split_whitespace().collect::<Vec<_>>().join(" ");
        assert!(findings.contains("/v1/traces takes spans over http/protobuf"), "{findings}");
    });
}

#[test]
fn a_login_page_is_no_delivery() {
    Hip::test(Release::Conda, |hip| {
        let (receiver, capture) = (Receiver::start_in(Mode::LoginPage), crate::import::capture(3));
        for transport in [Transport::Grpc, Transport::HttpProtobuf] {
            let [launched, _, _, doctor, import] = senders(hip, &receiver.endpoint(), capture.path())
                .map(|run| run.env("ROCM_OTEL_PROTOCOL", transport.protocol()).finish());
            let last = *launched.messages().last().unwrap();
            assert!(last.contains("spans and the last metrics") && last.contains("not OTLP"), "{last}");
            let findings = doctor.stdout.split_whitespace().collect::<Vec<_>>().join(" ");
            assert!(findings.contains("does not take spans") && findings.contains("not OTLP"), "{findings}");
            assert!(!import.status.success() && import.stdout.contains("Delivered 0 spans"), "{import:?}");
        }
    });
}

#[test]
fn import_does_not_claim_metrics_that_a_back_end_for_traces_refused() {
    let (receiver, capture) = (Receiver::start_in(Mode::NoMetrics), crate::import::capture(3));
    let run = Run::rocm_otel().without_gpu().arg("import").arg(capture.path());
    let run = run.export_to(&receiver, Transport::HttpProtobuf);
    let said = run.clone().succeed().stdout;
    assert!(said.contains("Delivered 7 spans, but no metrics"), "{said}");
    assert!(!run.env("OTEL_TRACES_EXPORTER", "none").finish().status.success());
}
