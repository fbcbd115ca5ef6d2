//! The statistics of each domain, as `--json` gives them.

use serde_json::{Value, json};

use super::lines::{CUMULATIVE, kernel, point, records, span, spans};
use super::{assert_row, folder, summary};

pub fn domain<'a>(summary: &'a Value, name: &str) -> &'a Value {
    summary["domains"].as_array().unwrap().iter().find(|domain| domain["domain"] == name).unwrap()
}

#[test]
fn each_domain_has_its_own_statistics_and_a_share_of_all() {
    let calls = vec![
        span("api", "hipMalloc", 0, 100, json!({})),
        span("api", "hsa_init", 0, 50, json!({"rocm.api.domain": "hsa"})),
        span("api", "ncclSend", 0, 20, json!({"rocm.api.domain": "rccl"})),
        span("collective", "ncclAllReduce", 0, 30, json!({})),
        span("range", "forward", 0, 500, json!({})),
        span("activity", "gpu activity", 0, 500, json!({})),
    ];
    let kernels =
        vec![kernel("gemm", 0, 20), kernel("gemm", 0, 40), kernel("gemm", 0, 90), kernel("relu", 0, 150)];
    let summary = summary(&folder(&[spans(1, None, calls), spans(1, Some(0), kernels)], &[]));
    let shares = summary["domains"]
        .as_array()
        .unwrap()
        .iter()
        .map(|it| json!([it["domain"], it["calls"], it["share"]]));
    assert_eq!(
        shares.collect::<Value>(),
        json!([["kernel", 4, 0.3], ["hip", 1, 0.1], ["hsa", 1, 0.05], ["rccl", 2, 0.05], ["range", 1, 0.5]])
    );
    let mut gemm = domain(&summary, "kernel")["entries"][0].clone();
    let deviation = gemm.as_object_mut().unwrap().remove("stddev_seconds").unwrap().as_f64().unwrap();
    assert!((deviation - 0.0013f64.sqrt()).abs() < 1e-12, "{deviation}");
    assert_eq!(
        gemm,
        json!({"name": "gemm", "id": "gemm", "calls": 3, "total_seconds": 0.15, "mean_seconds": 0.05,
               "min_seconds": 0.02, "max_seconds": 0.09, "share": 0.5, "estimated": false})
    );
}

#[test]
fn sampled_calls_are_counted_by_metrics_and_timed_by_the_spans_that_stand_for_them() {
    let calls = vec![
        // A warm-up, from when all was exported; an outlier, exported for being one; and a sample.
        span("api", "hipLaunchKernel", 0, 500, json!({"rocm.sampling.weight": 1.0})),
        span("api", "hipLaunchKernel", 0, 300, json!({"rocm.sampling.reason": "slow"})),
        span("api", "hipLaunchKernel", 0, 2, json!({"rocm.sampling.weight": 100.0})),
        span("api", "hipMalloc", 0, 7, json!({})),
        span("range", "forward", 0, 9, json!({})),
    ];
    let of = |name, function: &str, fields| {
        point(1, CUMULATIVE, 1_000, name, json!({"rocm.api.name": function}), fields)
    };
    let metrics = [
        records(1, "api", "skipped", 1_000),
        records(1, "range", "skipped", 10),
        of("rocm.api.calls", "hipLaunchKernel", json!({"asInt": 102})),
        of("rocm.api.calls", "hipMalloc", json!({"asInt": 1})),
        of("rocm.api.calls", "hipGetDevice", json!({"asInt": 900})),
        of("rocm.api.calls", "hipDeviceSynchronize", json!({"asInt": 10})),
        of(
            "rocm.sync.duration",
            "hipDeviceSynchronize",
            json!({"count": 9, "sum": 2, "min": 0.1, "max": 0.4}),
        ),
    ];
    let report = folder(&[spans(1, None, calls)], &metrics).shell("rocm-otel report .").success();
    assert_row(&report, "hipLaunchKernel 102 ~1.00 s");
    assert_row(&report, "hipDeviceSynchronize 10 ~2.00 s ~200 ms ~100 ms ~400 ms");
    assert_row(&report, "hipMalloc 1 7.00 ms");
    assert_row(&report, "hipGetDevice 900 - - - - -");
    assert_row(&report, "Ranges (only those exported)");
}
