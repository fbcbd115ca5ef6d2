//! Destinations, and what goes with each.

use rocm_otel_config::Signal::{Metrics, Profiles, Traces};
use rocm_otel_config::{Compression, MAX_DURATION, Protocol};

use crate::{good, ignored};

const GENERAL: &str = "OTEL_EXPORTER_OTLP_ENDPOINT";
const TRACES: &str = "OTEL_EXPORTER_OTLP_TRACES_ENDPOINT";
const PROTOCOL: &str = "OTEL_EXPORTER_OTLP_PROTOCOL";

/// The URLs for traces and metrics, empty where there is none.
#[track_caller]
fn urls(variables: &[(&str, &str)]) -> [String; 2] {
    let export = good(variables).export;
    [Traces, Metrics].map(|signal| export.endpoints[signal].clone().map(|it| it.url).unwrap_or_default())
}

#[test]
fn the_default_endpoint_applies_only_when_no_destination_is_named() {
    assert_eq!(urls(&[]), ["http://localhost:4318/v1/traces", "http://localhost:4318/v1/metrics"]);
    assert_eq!(urls(&[(PROTOCOL, "grpc")]), ["http://localhost:4317"; 2]);
    assert_eq!(urls(&[("ROCM_OTEL_OUTPUT", "out")]), ["", ""]);
    assert_eq!(urls(&[(TRACES, "http://a")]), ["http://a/", ""]);
    assert!(!good(&[]).export.destination_named && good(&[(TRACES, "http://a")]).export.destination_named);
}

#[test]
fn a_signal_is_enabled_when_it_has_somewhere_to_go() {
    let enabled = |variables: &[_]| {
        let export = good(variables).export;
        (export.enabled[Traces], export.enabled[Metrics])
    };
    assert_eq!(enabled(&[(TRACES, "http://a")]), (true, false));
    assert_eq!(enabled(&[(TRACES, "http://a"), ("ROCM_OTEL_OUTPUT", "out")]), (true, true));
    assert_eq!(enabled(&[("OTEL_TRACES_EXPORTER", "none"), ("ROCM_OTEL_OUTPUT", "out")]), (false, true));
    assert_eq!(urls(&[("OTEL_METRICS_EXPORTER", "none"), (GENERAL, "http://a")]), ["http://a/v1/traces", ""]);
}

#[test]
fn profiles_go_to_files_unless_switched_off_and_to_an_endpoint_only_on_request() {
    const EXPORTER: &str = "ROCM_OTEL_PROFILES_EXPORTER";
    let profiles = |variables: &[_]| {
        let export = good(variables).export;
        (export.enabled[Profiles], export.endpoints[Profiles].clone().map(|endpoint| endpoint.url))
    };
    let (output, general) = (("ROCM_OTEL_OUTPUT", "out"), (GENERAL, "http://a"));
    let own = ("OTEL_EXPORTER_OTLP_PROFILES_ENDPOINT", "http://b/in");
    assert_eq!(profiles(&[]), (false, None));
    assert_eq!(profiles(&[general, own, ("OTEL_PROFILES_EXPORTER", "otlp")]), (false, None));
    assert_eq!(profiles(&[general, output]), (true, None));
    assert_eq!(profiles(&[general, output, (EXPORTER, "none")]), (false, None));
    assert_eq!(profiles(&[output, (EXPORTER, "otlp")]), (true, None));
    assert_eq!(
        profiles(&[general, (EXPORTER, "otlp")]),
        (true, Some("http://a/v1development/profiles".into()))
    );
    assert_eq!(profiles(&[general, own, (EXPORTER, "OTLP")]), (true, Some("http://b/in".into())));
    assert!(ignored(EXPORTER, "pprof").to_string().contains("otlp, none"));
}

#[test]
fn the_options_of_profiles_are_read_only_if_those_are_sent() {
    assert_eq!(good(&[("OTEL_EXPORTER_OTLP_PROFILES_TIMEOUT", "soon")]), good(&[]));
    assert!(!good(&[("OTEL_EXPORTER_OTLP_PROFILES_ENDPOINT", "http://b")]).export.destination_named);
    let export = good(&[
        ("ROCM_OTEL_PROFILES_EXPORTER", "otlp"),
        (GENERAL, "http://a"),
        ("OTEL_EXPORTER_OTLP_PROFILES_PROTOCOL", "grpc"),
        ("OTEL_EXPORTER_OTLP_PROFILES_HEADERS", "tenant=8"),
    ])
    .export;
    let options = [Traces, Profiles].map(|signal| export.endpoints[signal].as_ref().unwrap());
    let options = options.map(|it| (it.protocol, it.headers.iter().collect::<Vec<_>>()));
    assert_eq!(options, [(Protocol::HttpProtobuf, vec![]), (Protocol::Grpc, vec![("tenant", "8")])]);
}

#[test]
fn only_a_general_endpoint_gains_the_signals_path() {
    let variables = [(GENERAL, "HTTPS://[::1]:99/otlp/?k=v"), (TRACES, "http://b/in")];
    assert_eq!(urls(&variables), ["http://b/in", "https://[::1]:99/otlp/v1/metrics?k=v"]);
}

#[test]
fn our_variables_beat_even_the_more_specific_standard_ones() {
    let twin = ("ROCM_OTEL_EXPORTER_OTLP_ENDPOINT", "http://twin");
    assert_eq!(urls(&[(TRACES, "http://host"), twin])[0], "http://twin/v1/traces");
    assert_eq!(urls(&[twin, ("ROCM_OTEL_ENDPOINT", "http://flag")])[0], "http://flag/v1/traces");
    let export =
        good(&[("OTEL_EXPORTER_OTLP_TRACES_PROTOCOL", "grpc"), ("ROCM_OTEL_PROTOCOL", "http/json")]).export;
    assert_eq!(export.endpoints[Traces].clone().unwrap().protocol, Protocol::HttpJson);
}

#[test]
fn port_4317_means_grpc_unless_a_protocol_is_set() {
    let protocol = |variables: &[_]| good(variables).export.endpoints[Traces].clone().unwrap().protocol;
    assert_eq!(protocol(&[(TRACES, "http://a:4317")]), Protocol::Grpc);
    assert_eq!(protocol(&[(GENERAL, "http://a:4317")]), Protocol::Grpc);
    assert_eq!(protocol(&[(GENERAL, "http://a:14317")]), Protocol::HttpProtobuf);
    assert_eq!(protocol(&[(TRACES, "http://a:4317"), (PROTOCOL, "http/protobuf")]), Protocol::HttpProtobuf);
}

#[track_caller]
fn traces(variables: &[(&str, &str)]) -> (Protocol, String) {
    let endpoint = good(variables).export.endpoints[Traces].clone().unwrap();
    (endpoint.protocol, endpoint.url)
}

#[test]
fn what_vllm_writes_is_reached_as_vllm_reaches_it() {
    for (written, url) in [
        ("grpc://a:9000", "http://a:9000"),
        ("a:9000", "http://a:9000"),
        ("a:4317", "http://a:4317"),
        ("[::1]:9000", "http://[::1]:9000"),
        ("http://a:9000", "http://a:9000"),
        ("https://a:9000", "https://a:9000"),
    ] {
        assert_eq!(traces(&[(TRACES, written)]), (Protocol::Grpc, url.into()), "{written}");
    }
}

#[test]
fn a_path_port_4318_or_a_protocol_keeps_a_traces_endpoint_on_http() {
    for url in ["http://a:9000/v1/traces", "http://a:9000/", "http://a:4318", "https://a", "http://a:1?b=a:1"]
    {
        assert_eq!(traces(&[(TRACES, url)]).0, Protocol::HttpProtobuf, "{url}");
    }
    let own_protocol = ("OTEL_EXPORTER_OTLP_TRACES_PROTOCOL", "http/protobuf");
    assert_eq!(traces(&[(TRACES, "http://a:9000"), own_protocol]).0, Protocol::HttpProtobuf);
    let metrics =
        good(&[("OTEL_EXPORTER_OTLP_METRICS_ENDPOINT", "http://a:9000")]).export.endpoints[Metrics].clone();
    assert_eq!(metrics.unwrap().protocol, Protocol::HttpProtobuf);
}

#[test]
fn tls_is_not_guessed_away_where_anything_asks_for_it() {
    for scheme in ["", "grpc://"] {
        let endpoint = format!("{scheme}a:9000");
        for other in [
            ("OTEL_EXPORTER_OTLP_INSECURE", "false"),
            ("OTEL_EXPORTER_OTLP_HEADERS", "key=secret"),
            ("OTEL_EXPORTER_OTLP_TRACES_CERTIFICATE", "ca.pem"),
        ] {
            assert_eq!(traces(&[(TRACES, &endpoint), other]).1, "https://a:9000", "{endpoint} {other:?}");
        }
        assert_eq!(traces(&[(TRACES, &format!("{scheme}u:secret@a:9000"))]).1, "https://a:9000");
        assert_eq!(traces(&[(TRACES, &format!("{scheme}a:443"))]).1, "https://a:443");
    }
    assert_eq!(traces(&[(TRACES, "a:9000"), (PROTOCOL, "grpc")]).1, "https://a:9000");
}

#[test]
fn insecure_matters_only_without_a_scheme() {
    let insecure = ("OTEL_EXPORTER_OTLP_INSECURE", "true");
    assert_eq!(urls(&[(GENERAL, "a:4317")])[0], "https://a:4317");
    assert_eq!(urls(&[(GENERAL, "a:4317"), insecure])[0], "http://a:4317");
    assert_eq!(urls(&[(GENERAL, "https://a:4317/"), insecure])[0], "https://a:4317");
}

#[test]
fn a_signals_own_option_beats_the_general_one() {
    let export = good(&[
        ("OTEL_EXPORTER_OTLP_HEADERS", "X-Key=a%20b=, tenant = 7"),
        ("OTEL_EXPORTER_OTLP_METRICS_HEADERS", "tenant=8"),
        ("OTEL_EXPORTER_OTLP_TRACES_TIMEOUT", "0"),
        ("OTEL_EXPORTER_OTLP_METRICS_COMPRESSION", "gzip"),
    ])
    .export;
    let (traces, metrics) =
        (export.endpoints[Traces].clone().unwrap(), export.endpoints[Metrics].clone().unwrap());
    assert_eq!(traces.headers.iter().collect::<Vec<_>>(), [("x-key", "a b="), ("tenant", "7")]);
    assert_eq!(metrics.headers.iter().collect::<Vec<_>>(), [("tenant", "8")]);
    assert_eq!((traces.timeout, metrics.timeout.as_secs()), (MAX_DURATION, 10));
    assert_eq!((traces.compression, metrics.compression), (Compression::None, Compression::Gzip));
}

#[test]
fn a_batch_is_no_larger_than_the_queue() {
    let export =
        good(&[("ROCM_OTEL_BSP_MAX_QUEUE_SIZE", "10"), ("OTEL_BSP_MAX_EXPORT_BATCH_SIZE", "512")]).export;
    assert_eq!((export.max_queue_size, export.max_export_batch_size), (Some(10), Some(10)));
}

#[test]
fn credentials_move_from_the_url_to_a_header() {
    let traces =
        good(&[(GENERAL, "https://Aladdin:open%20sesame@a:1")]).export.endpoints[Traces].clone().unwrap();
    assert_eq!(traces.url, "https://a:1/v1/traces");
    assert_eq!(
        traces.headers.iter().collect::<Vec<_>>(),
        [("authorization", "Basic QWxhZGRpbjpvcGVuIHNlc2FtZQ==")]
    );
}

#[test]
fn secrets_appear_in_no_problem_and_no_debug_output() {
    let headers = "OTEL_EXPORTER_OTLP_HEADERS";
    for (name, value) in [
        (GENERAL, "ftp://u:hunter2@a"),
        (GENERAL, "http://u:hunter2@a:99999"),
        (GENERAL, "http://u:hunter2/x@a"),
        (GENERAL, "http://u:1/hunter2@a"),
        (GENERAL, "http://hunter2?x@a"),
        (GENERAL, "http://hunter2#x@a"),
        (GENERAL, "http://u:hunter2@"),
        (GENERAL, "http://u:hunter2 @a"),
        (GENERAL, "u:hunter2@a:4318"),
        (headers, "Bearer hunter2"),
        (headers, "Bearer hunter2=="),
        (headers, "key=hunter2%0d%0aHost: b"),
    ] {
        assert!(!format!("{:?}", ignored(name, value)).contains("hunter2"), "{value}");
    }
    let proxy = ("http_proxy", "http://u:hunter2@b");
    let settings = good(&[(GENERAL, "http://u:hunter2@a?token=hunter2"), (headers, "key=hunter2"), proxy]);
    assert_eq!(settings.export.endpoints[Traces].as_ref().unwrap().network.http_proxy, proxy.1);
    good(&[(GENERAL, "http://a/?user=ann@b")]);
    assert!(!format!("{settings:?}").contains("hunter2"));
}
