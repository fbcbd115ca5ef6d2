//! Each limit, passed ten times over: the value is refused with a short message that names the limit.

use rocm_otel_config::tracestate;

use crate::ignored;

#[test]
fn a_value_far_beyond_its_limit_is_refused_with_the_limit() {
    let counters: String = (0..2_560).map(|n| format!("C{n},")).collect();
    for (name, value, cause) in [
        ("ROCM_OTEL_EXIT_TIMEOUT", "240h", "longer than 24h"),
        ("ROCM_OTEL_EXIT_TIMEOUT", &format!("{}h", "9".repeat(800)), "longer than 24h"),
        ("ROCM_OTEL_OUTPUT_LIMIT", "10240TiB", "between 1 byte and 1024TiB"),
        ("ROCM_OTEL_OUTPUT_LIMIT", &"9".repeat(800), "between 1 byte and 1024TiB"),
        ("ROCM_OTEL_OUTPUT_LIMIT", "0", "between 1 byte and 1024TiB"),
        ("ROCM_OTEL_SPAN_BUDGET", "10000000000", "to 1000000000"),
        ("ROCM_OTEL_SPAN_BURST", "10000000000", "to 1000000000"),
        ("ROCM_OTEL_SERIES_LIMIT", "10000000", "to 1000000"),
        ("ROCM_OTEL_COUNTERS", &counters, "more than 256 entries"),
    ] {
        let message = ignored(name, value).to_string();
        assert!(message.contains(cause) && message.len() < 200, "{message}");
    }
}

#[test]
fn an_oversized_tracestate_is_refused_and_never_written() {
    let members: String = (0..320).map(|n| format!("k{n}=v,")).collect();
    assert_eq!(tracestate::parse(&members).unwrap_err().to_string(), "it has more than 32 members");
    for member in [format!("{}=v", "k".repeat(2_560)), format!("k={}", "v".repeat(2_560))] {
        assert!(tracestate::parse(&member).is_err());
    }
    let written = tracestate::parse(&tracestate::with_threshold(&members, Some(0))).unwrap();
    assert!(written.starts_with("ot=th:0,k0=v,") && written.ends_with(",k30=v"), "{written}");
}
