//! What rocm-otel takes from the variables of the application's own SDK, and what it leaves to that.

use rocm_otel_config::Protocol::{Grpc, HttpJson, HttpProtobuf};
use rocm_otel_config::Signal::{Metrics, Traces};
use rocm_otel_config::{DEFAULT_QUEUE_SIZE, Endpoint, Limits, Problem, Sampler, Settings, Temporality};

/// Reads `NAME=value` words, in which `app.` and `twin.` stand for the prefixes of the exporter's variables, and
/// `own` for `ROCM_OTEL_ENDPOINT`.
fn read(words: &str) -> (Settings, Vec<Problem>) {
    let words = words.replace("app.", "OTEL_EXPORTER_OTLP_").replace("twin.", "ROCM_OTEL_EXPORTER_OTLP_");
    let words = words.replace("own=", "ROCM_OTEL_ENDPOINT=");
    crate::read(&words.split(' ').filter_map(|word| word.split_once('=')).collect::<Vec<_>>())
}

fn traces(words: &str) -> Endpoint {
    read(words).0.export.endpoints[Traces].clone().unwrap()
}

/// Each has the variables, in which `@` is an option, and the option's values for traces and for metrics.
const OWNERS: [(&str, [&str; 2]); 22] = [
    ("app.@=a", ["a", "a"]),
    ("app.@=a own=https://b", ["a", "a"]),
    ("app.@=a app.ENDPOINT=https://a", ["a", "a"]),
    ("app.@=a app.ENDPOINT=https://a own=https://b", ["", ""]),
    ("app.@=a app.ENDPOINT=https://a twin.ENDPOINT=https://b", ["", ""]),
    ("app.@=a app.ENDPOINT=https://a twin.TRACES_ENDPOINT=https://b", ["", "a"]),
    ("app.@=a app.ENDPOINT=https://a own=https://A:443/path", ["a", "a"]),
    ("app.@=a app.ENDPOINT=https://a own=http://a", ["", ""]),
    ("app.@=a app.TRACES_ENDPOINT=a:4317 twin.ENDPOINT=grpc://a:4317", ["a", "a"]),
    ("app.@=a app.ENDPOINT=https://a own=https://a:8443", ["", ""]),
    ("app.@=a app.ENDPOINT=unix:///run/a own=https://b", ["", ""]),
    ("app.@=a app.LOGS_ENDPOINT=https://a own=https://b", ["", ""]),
    ("app.@=a app.LOGS_ENDPOINT=https://a", ["", ""]),
    ("app.@=a OTEL_CONFIG_FILE=sdk.yaml own=https://b", ["", ""]),
    ("app.TRACES_@=a app.TRACES_ENDPOINT=ftp://a app.ENDPOINT=https://c", ["", ""]),
    (
        "app.@=a app.ENDPOINT=https://a app.METRICS_@=m app.METRICS_ENDPOINT=https://m own=https://m",
        ["", "m"],
    ),
    ("app.@=a app.ENDPOINT=https://a twin.@=b own=https://b", ["b", "b"]),
    ("app.@=a app.ENDPOINT=https://a twin.@=b", ["b", "b"]),
    ("app.@=a app.ENDPOINT=https://a twin.@=b twin.TRACES_ENDPOINT=https://b", ["b", "a"]),
    ("app.ENDPOINT=https://a twin.@=b own=ftp://b", ["", ""]),
    ("twin.@=b twin.ENDPOINT=https://b own=https://c", ["", ""]),
    ("app.@=b twin.ENDPOINT=https://b own=https://c", ["", ""]),
];

#[test]
fn a_credential_goes_only_to_the_receiver_that_it_was_set_for() {
    let options = [("HEADERS", "key="), ("CERTIFICATE", ""), ("CLIENT_CERTIFICATE", ""), ("CLIENT_KEY", "")];
    for (words, expected) in OWNERS {
        let all = options.map(|(name, start)| words.replace("@=", &format!("{name}={start}")));
        let export = read(&all.join(" ")).0.export;
        for (endpoint, expected) in export.endpoints.into_array().into_iter().zip(expected) {
            let Endpoint { headers, certificate, client_certificate, client_key, .. } = endpoint.unwrap();
            let key: String = headers.iter().map(|(_, value)| value).collect();
            let files = [certificate, client_certificate, client_key].map(Option::unwrap_or_default);
            assert_eq!((&*key, files), (expected, [(); 3].map(|()| expected.into())), "{words}");
        }
    }
}

#[test]
fn a_credential_that_is_withheld_is_named_and_not_shown() {
    let (_, problems) = read("app.HEADERS=key=hunter2 app.ENDPOINT=https://a own=https://u:hunter2@b");
    let [only] = &problems[..] else { panic!("{problems:?}") };
    assert!(only.is_remark() && only.to_string().contains("ROCM_OTEL_EXPORTER_OTLP_HEADERS"), "{only}");
    assert!(!only.to_string().contains("hunter2"));
    let (_, problems) = read("twin.HEADERS=key=b twin.ENDPOINT=https://b own=https://c");
    assert!(matches!(&problems[..], [only] if only.is_notice() && !only.is_remark()), "{problems:?}");
}

#[test]
fn an_empty_list_in_the_twin_sends_no_header() {
    let words = "app.HEADERS=key=a own=https://b twin.HEADERS=,";
    assert_eq!((traces(words).headers.iter().count(), read(words).1), (0, vec![]));
}

#[test]
fn only_shared_files_are_relative_to_the_launchers_folder() {
    let file = |words| traces(&format!("ROCM_OTEL_TLS_FOLDER=/work {words}")).certificate.unwrap();
    let files = ["app.CERTIFICATE=a", "app.CERTIFICATE=/a", "twin.CERTIFICATE=a"].map(file);
    assert_eq!(files, ["/work/a", "/a", "a"].map(std::path::PathBuf::from));
}

#[test]
fn a_shared_header_does_not_displace_the_password_of_our_own_url() {
    for (words, expected) in [
        ("own=https://u:p@b app.HEADERS=authorization=a", "Basic dTpw"),
        ("own=https://u:p@b twin.HEADERS=authorization=b", "b"),
        ("app.ENDPOINT=https://u:p@a app.HEADERS=authorization=a", "a"),
    ] {
        assert_eq!(
            traces(words).headers.iter().collect::<Vec<_>>(),
            [("authorization", expected)],
            "{words}"
        );
    }
    assert_eq!(traces("app.ENDPOINT=https://u:p@a own=https://b").headers.iter().count(), 0);
}

#[test]
fn what_suits_the_applications_receiver_is_not_applied_to_ours() {
    let theirs = "app.ENDPOINT=a:4317 app.INSECURE=true OTEL_METRICS_EXPORTER=none";
    assert_eq!(traces(&format!("{theirs} own=b:4317")).url, "https://b:4317");
    assert!(read(&format!("{theirs} own=b:4317")).0.export.enabled[Metrics]);
    assert!(!read(&format!("{theirs} own=b:4317 ROCM_OTEL_METRICS_EXPORTER=none")).0.export.enabled[Metrics]);
    assert!(!read(&format!("{theirs} own=a:4317")).0.export.enabled[Metrics]);
    assert!(!read("OTEL_METRICS_EXPORTER=none own=b:4317").0.export.enabled[Metrics]);

    let theirs = "app.ENDPOINT=http://a app.METRICS_TEMPORALITY_PREFERENCE=delta";
    assert_eq!(read(theirs).0.export.temporality, Temporality::Delta);
    assert_eq!(read(&format!("{theirs} own=http://b")).0.export.temporality, Temporality::Cumulative);
}

#[test]
fn a_shared_protocol_that_the_url_does_not_suggest_has_a_fallback() {
    for (words, protocol, fallback) in [
        ("own=http://b:9000 app.PROTOCOL=grpc", Grpc, Some(("http://b:9000/v1/traces", HttpProtobuf))),
        ("own=http://b:4318 app.PROTOCOL=grpc", HttpProtobuf, Some(("http://b:4318", Grpc))),
        ("own=http://b:4317 app.PROTOCOL=http/json", Grpc, None),
        ("own=b:4317 app.PROTOCOL=http/protobuf", Grpc, None),
        ("own=b:9000 app.PROTOCOL=grpc", Grpc, None),
        ("own=http://b app.PROTOCOL=http/json", HttpJson, None),
        ("own=http://b app.PROTOCOL=http/json app.ENDPOINT=http://a", HttpProtobuf, None),
        ("own=http://b:4318 ROCM_OTEL_PROTOCOL=grpc", Grpc, None),
        ("own=http://b:9000 twin.TRACES_PROTOCOL=http/protobuf app.PROTOCOL=grpc", HttpProtobuf, None),
        ("app.ENDPOINT=http://a app.PROTOCOL=grpc OTEL_TRACES_EXPORTER=otlp_proto_http", HttpProtobuf, None),
    ] {
        let endpoint = traces(words);
        let fallback = fallback.map(|(url, protocol)| (url.to_owned(), protocol));
        assert_eq!((endpoint.protocol, endpoint.fallback), (protocol, fallback), "{words}");
    }
}

#[test]
fn a_shared_timeout_that_seems_to_be_in_seconds_is_ignored() {
    for (words, millis, problems) in [
        ("app.TIMEOUT=10", 10_000, 1),
        ("app.TRACES_TIMEOUT=2.5", 10_000, 1),
        ("app.TIMEOUT=600", 10_000, 1),
        ("app.TIMEOUT=1000", 1_000, 0),
        ("twin.TIMEOUT=10", 10, 0),
    ] {
        assert_eq!((traces(words).timeout.as_millis(), read(words).1.len()), (millis, problems), "{words}");
    }
}

#[test]
fn only_twins_take_limits_below_what_gpu_work_needs() {
    let limits = [
        "BSP_MAX_QUEUE_SIZE",
        "BSP_MAX_EXPORT_BATCH_SIZE",
        "ATTRIBUTE_COUNT_LIMIT",
        "SPAN_ATTRIBUTE_VALUE_LENGTH_LIMIT",
        "SPAN_EVENT_COUNT_LIMIT",
        "SPAN_LINK_COUNT_LIMIT",
    ];
    let with = |prefix: &str, value: usize| {
        let (settings, problems) = read(&limits.map(|name| format!("{prefix}OTEL_{name}={value}")).join(" "));
        assert!(problems.iter().all(Problem::is_remark), "{problems:?}");
        let Limits { attribute_count, attribute_value_length, event_count, link_count } =
            settings.export.limits;
        let [queue, batch] = [settings.export.max_queue_size, settings.export.max_export_batch_size];
        [
            queue.unwrap(),
            batch.unwrap(),
            attribute_count,
            attribute_value_length.unwrap(),
            event_count,
            link_count,
        ]
    };
    assert_eq!(with("", 4), [DEFAULT_QUEUE_SIZE, 512, 128, 2_048, 128, 128]);
    assert_eq!(with("", 1_000_000), [1_000_000; 6]);
    assert_eq!(with("ROCM_", 4), [4; 6]);
}

#[test]
fn a_full_batch_fits_the_queue_several_times() {
    let full = |words| read(words).0.export.full_batch(8_192);
    let sizes = ["", "ROCM_OTEL_BSP_MAX_QUEUE_SIZE=2048", "ROCM_OTEL_BSP_MAX_EXPORT_BATCH_SIZE=100"];
    assert_eq!(sizes.map(full), [8_192, 512, 100]);
}

#[test]
fn a_flaw_in_a_shared_list_costs_no_other_entry() {
    let (settings, problems) = read("OTEL_RESOURCE_ATTRIBUTES=share=50%,bare,service.name=chat");
    assert_eq!((settings.service_name.as_deref(), problems.len()), (Some("chat"), 1));
    assert_eq!(settings.resource_attributes, [("share".to_owned(), "50%".to_owned())]);
    assert_eq!(traces("app.HEADERS=bare,key=a%").headers.iter().collect::<Vec<_>>(), [("key", "a%")]);
}

#[test]
fn a_ratio_that_an_sdk_has_applied_is_not_applied_again() {
    let shared = "OTEL_TRACES_SAMPLER=traceidratio OTEL_TRACES_SAMPLER_ARG=0.25";
    let parent = format!("TRACEPARENT=00-{0:032x}-{0:016x}-01", 1);
    for (words, follows_parent, follows_spans) in [
        (format!("{shared} {parent}"), true, true),
        (format!("{shared} {parent} TRACESTATE=ot=th:8"), false, true),
        (format!("{shared} {parent} ROCM_OTEL_TRACES_SAMPLER=traceidratio"), false, false),
        (format!("{shared} {parent} ROCM_OTEL_TRACES_SAMPLER_ARG=0.25"), false, false),
    ] {
        let settings = read(&words).0;
        let expected =
            [follows_parent, follows_spans].map(|parent_based| Sampler { parent_based, ratio: 0.25 });
        assert_eq!([settings.sampler, settings.span_sampler], expected, "{words}");
    }
}
