//! Requests under the span budget, and under the limit on a trace's size.

use rocm_otel_harness::{Hip, on_each_hip, requests};

use crate::workload::Budgeted;

on_each_hip!(a_request_is_whole_or_only_summarised_under_a_tight_budget, a_huge_request_is_folded);

fn a_request_is_whole_or_only_summarised_under_a_tight_budget(hip: &Hip) {
    assert_whole_or_summarised(hip, true);
    assert_whole_or_summarised(hip, false);
}

/// A request that is not exported has its times only if its launches fit the overhead.
fn assert_whole_or_summarised(hip: &Hip, fits_overhead: bool) {
    let run = hip.program("context").run().arg("many_in_halves").kernel_time(200_000, 0);
    let run = if fits_overhead { run } else { run.env("ROCM_OTEL_OVERHEAD", "0%") }.budget(1, 100);
    // A slow call would be exported as an outlier.
    let telemetry = run.env("ROCM_OTEL_SLOW_THRESHOLD", "1h").traced().succeed().telemetry();

    let mut whole = 0;
    for request in 1..=40 {
        let summary = requests::child(&telemetry, request, "gpu summary");
        assert_eq!((summary.int("rocm.summary.calls"), summary.int("rocm.summary.kernels")), (11, 10));
        let waited = summary.float("rocm.summary.wait_time");
        assert!(waited > 0.0 && waited <= summary.duration() as f64 / 1e9, "{summary:?}");

        let trace = requests::trace(&telemetry, request);
        let count = |span_type| trace.iter().filter(|span| span.span_type() == span_type).count();
        let exported = trace.len() > 1;
        assert!(!exported || (count("api"), count("kernel")) == (11, 10), "request {request}: {trace:?}");
        assert_eq!(
            summary.get("rocm.summary.kernel_time").is_some(),
            exported || fits_overhead,
            "{summary:?}"
        );
        whole += u64::from(exported);
    }
    assert!((1..40).contains(&whole), "{whole} requests were exported");
    let record_counts = telemetry.record_counts();
    assert_eq!(
        (record_counts.get("kernel", "exported"), record_counts.get("kernel", "skipped")),
        (whole * 10, 400 - whole * 10)
    );
}

fn a_huge_request_is_folded(hip: &Hip) {
    let telemetry = hip.program("context").run().arg("huge").traced().succeed().telemetry();
    let trace = requests::trace(&telemetry, 1);
    assert!((4000..=5000).contains(&trace.len()), "{} spans", trace.len());
    assert!(trace.iter().all(|span| telemetry.top(span).parent_id == Some(requests::span_id(1))));

    let kernels = trace.iter().filter(|span| span.span_type() == "kernel").count() as i64;
    let folds = trace.iter().filter(|span| span.name == "folded gpu work");
    assert_eq!(kernels + folds.map(|span| span.int("rocm.summary.count")).sum::<i64>(), 6000);
    assert_eq!(requests::child(&telemetry, 1, "gpu summary").int("rocm.summary.kernels"), 6000);
    assert_eq!(telemetry.record_counts().get("kernel", "folded") as i64, 6000 - kernels);
}
