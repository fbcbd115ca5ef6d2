//! Single values: defaults, forms, and what is said about bad ones.

use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;
use std::time::Duration;

use rocm_otel_config::Signal::Traces;
use rocm_otel_config::{Detail, GpuService, MAX_DURATION, Sampler, Settings, parse_duration};

use crate::{good, ignored, read};

fn pairs(pairs: &[(&str, &str)]) -> Vec<(String, String)> {
    pairs.iter().map(|&(key, value)| (key.into(), value.into())).collect()
}

#[test]
fn the_defaults_are_the_documented_ones() {
    let settings = good(&[]);
    assert_eq!((settings.detail, settings.gpu_service), (Detail::Auto, GpuService::Shared));
    assert_eq!((settings.span_budget, settings.span_burst, settings.series_limit), (200, 20_000, 2_000));
    let times =
        [settings.schedule_delay, settings.metric_interval, settings.exit_timeout, settings.slow_threshold];
    assert_eq!(times.map(|time| time.as_millis()), [500, 10_000, 2_000, 10]);
    assert_eq!(settings.sampler, Sampler { parent_based: true, ratio: 1.0 });
    assert_eq!((settings.capture_on_slow, settings.export.output_limit), (None, 1 << 30));
}

#[test]
fn only_files_follow_new_work_closely_and_only_unless_an_interval_is_set() {
    assert_eq!(good(&[]).endpoint_metric_interval.as_secs(), 60);
    assert_eq!(good(&[("OTEL_METRIC_EXPORT_INTERVAL", "5000")]).endpoint_metric_interval.as_secs(), 5);
    assert_eq!(good(&[]).busy_metric_interval.as_millis(), 1_250);
    assert_eq!(good(&[("OTEL_METRIC_EXPORT_INTERVAL", "60000")]).busy_metric_interval.as_secs(), 60);
}

#[test]
fn empty_means_unset() {
    assert_eq!(Settings::read(|_| Some(OsString::new())), (Settings::default(), vec![]));
}

#[test]
fn a_bad_value_gives_one_problem_and_the_default() {
    for (name, value, cause) in [
        ("ROCM_OTEL_DETAIL", "most", "\"most\" is not one of auto, tail, all, metrics, off"),
        ("ROCM_OTEL_SPAN_BUDGET", "-1", "from 0 to 1000000000"),
        ("ROCM_OTEL_SERIES_LIMIT", "0", "from 1 to"),
        ("ROCM_OTEL_EXIT_TIMEOUT", "2", "with a unit"),
        ("ROCM_OTEL_SLOW_THRESHOLD", "25h", "longer than 24h"),
        ("ROCM_OTEL_STACKS", "all", "auto, python, native, off"),
        ("ROCM_OTEL_OVERHEAD", "101%", "100%"),
        ("ROCM_OTEL_TAIL_MEMORY", "lots", "not a size"),
        ("ROCM_OTEL_OUTPUT_LIMIT", "lots", "not a size"),
        ("ROCM_OTEL_KERNEL_CATEGORIES", "moe=expert,gemm=", "entry 2 has an empty substring"),
        ("OTEL_SDK_DISABLED", "1", "neither true nor false"),
        ("OTEL_BSP_SCHEDULE_DELAY", "5s", "milliseconds"),
        ("OTEL_BSP_MAX_QUEUE_SIZE", "0", "at least 1"),
        ("ROCM_OTEL_RESOURCE_ATTRIBUTES", "a=1,b", "entry 2 is not of the form"),
        ("ROCM_OTEL_RESOURCE_ATTRIBUTES", "a=100%", "%25"),
        ("OTEL_TRACES_SAMPLER", "sometimes", "traceidratio"),
        ("OTEL_TRACES_EXPORTER", "oltp", "otlp, none"),
        ("OTEL_EXPORTER_OTLP_PROTOCOL", "http", "http/protobuf"),
        ("OTEL_EXPORTER_OTLP_CLIENT_KEY", "key.pem", "CLIENT_CERTIFICATE"),
    ] {
        let problem = ignored(name, value);
        assert!(problem.to_string().contains(cause) && !problem.is_notice(), "{problem}");
    }
}

#[test]
fn values_meant_for_the_hosts_sdk_are_only_notices() {
    for (name, value) in [
        ("OTEL_TRACES_EXPORTER", "console"),
        ("OTEL_TRACES_EXPORTER", "zipkin,otlp/stdout"),
        ("OTEL_METRICS_EXPORTER", "Prometheus"),
        ("OTEL_TRACES_SAMPLER", "parentbased_jaeger_remote"),
        ("OTEL_EXPORTER_OTLP_COMPRESSION", "zstd"),
        ("OTEL_CONFIG_FILE", "otel.yaml"),
    ] {
        assert!(ignored(name, value).is_notice(), "{name}={value}");
    }
    assert!(good(&[("OTEL_TRACES_EXPORTER", "console, otlp")]).export.enabled[Traces]);
}

#[test]
fn a_twin_overrides_its_standard_variable_and_silences_it() {
    assert!(good(&[("OTEL_SDK_DISABLED", "TRUE")]).disabled);
    assert!(!good(&[("OTEL_SDK_DISABLED", "true"), ("ROCM_OTEL_SDK_DISABLED", "false")]).disabled);
    assert!(good(&[("OTEL_SDK_DISABLED", "maybe"), ("ROCM_OTEL_SDK_DISABLED", "true")]).disabled);
}

#[test]
fn the_service_name_beats_the_resource_attribute() {
    let attributes = ("OTEL_RESOURCE_ATTRIBUTES", "team=a, service.name=chat ,team=caf%C3%A9%2C+x,");
    let settings = good(&[attributes]);
    assert_eq!(settings.service_name.as_deref(), Some("chat"));
    assert_eq!(settings.resource_attributes, pairs(&[("team", "café,+x")]));
    assert_eq!(good(&[attributes, ("OTEL_SERVICE_NAME", "rank")]).service_name.as_deref(), Some("rank"));
}

#[test]
fn only_a_ratio_sampler_reads_its_argument() {
    let with = |name, argument| read(&[("OTEL_TRACES_SAMPLER", name), ("OTEL_TRACES_SAMPLER_ARG", argument)]);
    for (name, argument, parent_based, ratio, problems) in [
        ("parentbased_traceidratio", "0.25", true, 0.25, 0),
        ("TraceIdRatio", "NaN", false, 1.0, 1),
        ("always_off", "endpoint=x", false, 0.0, 0),
    ] {
        let (settings, found) = with(name, argument);
        assert_eq!((settings.sampler, found.len()), (Sampler { parent_based, ratio }, problems), "{name}");
    }
}

#[test]
fn durations_take_a_unit_and_a_fraction() {
    for (text, millis) in [("500ms", 500), ("1.5s", 1_500), ("2m", 120_000), ("2000us", 2), ("0s", 0)] {
        assert_eq!(parse_duration(text), Ok(Duration::from_millis(millis)));
    }
    for text in
        ["", "5", "s", "-1s", "1e3s", "1.2.3s", "infs", "5 fortnights", &format!("{}h", "9".repeat(400))]
    {
        assert!(parse_duration(text).is_err(), "{text}");
    }
}

#[test]
fn every_documented_unit_has_its_meaning() {
    for (text, nanoseconds) in [
        ("7ns", 7),
        ("1.5us", 1_500),
        ("2µs", 2_000),
        ("0.25ms", 250_000),
        ("0.5m", 30_000_000_000),
        ("0", 0),
    ] {
        assert_eq!(parse_duration(text), Ok(Duration::from_nanos(nanoseconds)), "{text}");
    }
    assert_eq!(["1.5h", "24h"].map(parse_duration), [Ok(Duration::from_secs(5_400)), Ok(MAX_DURATION)]);
    for (text, bytes) in [
        ("4096", 4_096),
        ("2kB", 2_000),
        ("500MB", 500_000_000),
        ("64M", 64_000_000),
        ("1.5 gb", 1_500_000_000),
        ("1TB", 1_000_000_000_000),
        ("3KiB", 3 << 10),
        ("64MiB", 64 << 20),
        ("1GiB", 1 << 30),
        ("1024TiB", 1 << 50),
    ] {
        assert_eq!(good(&[("ROCM_OTEL_OUTPUT_LIMIT", text)]).export.output_limit, bytes, "{text}");
    }
}

#[test]
fn a_sum_of_durations_is_refused_and_cannot_overflow() {
    for text in ["1m30s", "1 5s", &format!("{}s 1000ms", u64::MAX)] {
        assert!(parse_duration(text).is_err(), "{text}");
    }
}

#[test]
fn the_hang_timeout_takes_a_length_or_is_turned_off() {
    let seconds = |value| good(&[("ROCM_OTEL_HANG_TIMEOUT", value)]).hang_timeout.map(|time| time.as_secs());
    assert_eq!(["", "2m", "0", "0s", "Off"].map(seconds), [Some(60), Some(120), None, None, None]);
}

#[test]
fn standard_times_stay_between_a_busy_loop_and_an_overflow() {
    let settings =
        good(&[("OTEL_BSP_SCHEDULE_DELAY", "0"), ("OTEL_METRIC_EXPORT_INTERVAL", &"9".repeat(30))]);
    assert_eq!((settings.schedule_delay, settings.metric_interval), (Duration::from_millis(1), MAX_DURATION));
}

#[test]
fn capture_on_slow_takes_a_switch_or_a_length() {
    let length =
        |value| good(&[("ROCM_OTEL_CAPTURE_ON_SLOW", value)]).capture_on_slow.map(|time| time.as_millis());
    assert_eq!(["true", "250ms", "false", "0s"].map(length), [Some(1_000), Some(250), None, None]);
}

#[test]
fn kernel_categories_keep_their_order_and_repeats() {
    let settings = good(&[("ROCM_OTEL_KERNEL_CATEGORIES", "moe=router, gemm=mm<a=1>, moe=expert")]);
    assert_eq!(
        settings.kernel_categories,
        pairs(&[("moe", "router"), ("gemm", "mm<a=1>"), ("moe", "expert")])
    );
}

#[test]
fn only_paths_may_be_other_than_utf8() {
    let bytes = OsString::from_vec(b"caf\xe9 ".to_vec());
    let (settings, problems) = Settings::read(|name| {
        ["ROCM_OTEL_OUTPUT", "OTEL_SERVICE_NAME"].contains(&name).then(|| bytes.clone())
    });
    assert_eq!(settings.export.output, Some(bytes.into()));
    assert_eq!(
        problems.iter().map(ToString::to_string).collect::<Vec<_>>(),
        ["OTEL_SERVICE_NAME: the value is not UTF-8"]
    );
}
