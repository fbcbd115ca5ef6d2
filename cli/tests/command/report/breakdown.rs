//! GPU time by range, by step, by operator and by line.

use serde_json::{Value, json};

use super::lines::{CUMULATIVE, gemm_metrics, identified, point, records, span, spans};
use super::profiles::{gpu, model, operator, profile, range, sample, with_profiles};
use super::statistics::domain;
use super::{assert_row, assert_says, folder, prose, summary};
use crate::Sandbox;

/// Some fields of each entry of a list.
fn fields(list: &Value, names: &[&str]) -> Value {
    let row = |entry: &Value| names.iter().map(|name| entry[name].clone()).collect::<Value>();
    list.as_array().unwrap().iter().map(row).collect()
}

#[test]
fn ranges_operators_and_lines_are_ordered_by_their_gpu_time() {
    let report = model().shell("rocm-otel report .").success();
    let tables = &report[report.find("\nRanges").unwrap() + 1..];
    assert!(tables.starts_with(include_str!("breakdown.txt")), "{tables}");
}

#[test]
fn the_json_has_all_gpu_time_and_keeps_the_meaning_of_a_ranges_host_time() {
    let summary = summary(&model());
    let ranges = domain(&summary, "range");
    assert_eq!(
        fields(
            &ranges["entries"],
            &["name", "total_seconds", "share", "gpu_seconds", "gpu_share", "gpu_estimated"]
        ),
        json!([
            ["log", 0.3, 0.6, 0.0, 0.0, false],
            ["forward", 0.1, 0.2, 0.8, 0.8, false],
            ["attention", 0.09, 0.18, 0.1, 0.1, false],
            ["mlp", 0.01, 0.02, 0.7, 0.7, false]
        ])
    );
    assert_eq!(ranges["gpu_seconds"], 0.8);
    assert_eq!(
        summary["operators"],
        json!([
            {"name": "aten::linear", "calls": 3, "gpu_seconds": 0.7, "share": 0.7, "estimated": false},
            {"name": null, "calls": 2, "gpu_seconds": 0.2, "share": 0.2, "estimated": false},
            {"name": "aten::softmax", "calls": 1, "gpu_seconds": 0.1, "share": 0.1, "estimated": false}
        ])
    );
    assert_eq!(
        fields(&summary["lines"], &["function", "file", "line", "gpu_seconds"]),
        json!([
            ["Block.forward", "model.py", 21, 0.7],
            ["load_batch", null, null, 0.15],
            ["Block.forward", "model.py", 20, 0.1],
            [null, null, null, 0.05]
        ])
    );
}

#[test]
fn a_range_counts_once_under_recursion_and_needs_no_span() {
    let samples = [
        sample(&[range("solve"), range("split"), range("solve"), gpu("gemm")], 30, 1, 0),
        sample(&[range("solve"), gpu("gemm")], 10, 1, 0),
        sample(&[range("split"), range("solve"), gpu("gemm")], 60, 1, 0),
    ];
    let sandbox = with_profiles(Sandbox::new(), &[profile(7, &samples)]);
    let summary = summary(&sandbox);
    assert_eq!(
        fields(&domain(&summary, "range")["entries"], &["name", "calls", "total_seconds", "gpu_seconds"]),
        json!([["solve", 0, null, 0.1], ["split", 0, null, 0.09]])
    );
    assert_says(&sandbox, &["solve 0 - - - - 100 ms 100.0%"]);
    let report = prose(&sandbox);
    assert!(!report.contains("No GPU work") && !report.contains("by operator"), "{report}");
}

#[test]
fn figures_from_a_sample_say_so_and_say_how_much_they_cover() {
    let host = vec![
        span("range", "forward", 0, 10, json!({"thread.id": 1})),
        identified(span("api", "hipLaunchKernel", 1, 2, json!({"thread.id": 1})), 1, 0),
    ];
    let pairs = json!({"rocm.sampling.weight": 50.0, "rocm.operator": "aten::mm", "code.function.name": "f"});
    let traces = [
        spans(7, None, host),
        spans(7, Some(0), vec![identified(span("kernel", "gemm", 5, 15, pairs), 2, 1)]),
    ];
    let skipped = ["kernel", "range"].map(|span_type| records(7, span_type, "skipped", 99)).concat();
    let metrics = [skipped, gemm_metrics(7, CUMULATIVE, 1_000, 100, 1.0)];
    assert_says(
        &folder(&traces, &metrics),
        &[
            "Ranges (calls and host times only of those exported)",
            "forward 1 10.0 ms 10.0 ms 10.0 ms 10.0 ms ~500 ms ~100.0%",
            "aten::mm ~50 ~500 ms ~100.0%",
            "is an estimate (~), scaled up from a sample",
            "The stacks add up to 500 ms of GPU time, but kernels, copies and fills to 1.00 s.",
        ],
    );
    let profiled = with_profiles(
        folder(&traces, &metrics),
        &[profile(7, &[sample(&[operator("aten::mm"), gpu("gemm")], 990, 100, 0)])],
    );
    assert_says(&profiled, &["aten::mm ~100 ~990 ms ~100.0%"]);
    assert!(!prose(&profiled).contains("add up to"));
}

#[test]
fn stacks_may_have_more_than_a_table_that_counts_only_exported_spans() {
    let fill =
        span("fill", "fill", 0, 10, json!({"rocm.sampling.weight": 5.0, "rocm.operator": "aten::zero_"}));
    let report = prose(&folder(&[spans(7, Some(0), vec![fill])], &[records(7, "fill", "skipped", 4)]));
    assert!(report.contains("aten::zero_ ~5 ~50.0 ms") && !report.contains("add up to"), "{report}");
}

#[test]
fn a_steps_gpu_time_is_the_measured_one_from_its_spans_or_its_metrics() {
    let step = |name, pairs| span("step", name, 0, 100, pairs);
    let measured = || step("decode", json!({"rocm.step.gpu_time": 0.03}));
    let traces = [spans(7, None, vec![measured(), measured(), step("idle", json!({}))])];
    let steps =
        |sandbox: &Sandbox| fields(&domain(&summary(sandbox), "step")["entries"], &["name", "gpu_seconds"]);
    assert_eq!(steps(&folder(&traces, &[])), json!([["decode", 0.06], ["idle", null]]));
    assert_says(
        &folder(&traces, &[]),
        &["max gpu time share decode 2 200 ms 100 ms 100 ms 100 ms 60.0 ms 66.7%"],
    );

    let of = |name, fields| point(7, CUMULATIVE, 1_000, name, json!({"rocm.step.name": "decode"}), fields);
    let metrics = [
        records(7, "step", "skipped", 8),
        of("rocm.step.duration", json!({"count": 10, "sum": 1.0})),
        of("rocm.step.gpu.time", json!({"asDouble": 0.25})),
    ];
    assert_eq!(steps(&folder(&traces, &metrics)), json!([["decode", 0.25]]));
}

#[test]
fn a_long_table_sums_its_rest_and_a_long_path_keeps_its_end() {
    let path = format!("{}\x1b.py", "é/".repeat(100));
    let mut samples: Vec<_> = (1..=15)
        .map(|line| sample(&[("cpython", "f", &path, line), gpu("gemm")], line.into(), 1, 0))
        .collect();
    samples.push(sample(&[gpu("gemm")], 1, 1, 0));
    let report = with_profiles(Sandbox::new(), &[profile(7, &samples)]).shell("rocm-otel report .").success();
    assert_row(
        &report,
        r"é/\u{1b}.py:15 f 1 15.0 ms".replace("é/", &format!("…/{}", "é/".repeat(28))).as_str(),
    );
    assert_row(&report, "(5 more) 5 15.0 ms 12.4%");
    assert_row(&report, "(no line) 1 1.00 ms 0.8%");
}

#[test]
fn a_damaged_profile_is_named_and_marks_its_process() {
    let line = profile(7, &[sample(&[operator("aten::mm"), gpu("gemm")], 1, 1, 0)]);
    let sandbox =
        with_profiles(Sandbox::new(), &[line.replace("\"stackIndex\":1", "\"stackIndex\":-1"), line]);
    let ended = sandbox.shell("rocm-otel report --json .");
    let summary: Value = serde_json::from_str(&ended.stdout).unwrap();
    assert!(ended.status.code() == Some(1) && ended.stderr.contains("profiles-1.jsonl:1:"), "{ended:?}");
    assert_eq!(
        [&summary["operators"][0]["calls"], &summary["processes"][0]["cut_off"]],
        [&json!(1), &json!(true)]
    );
}

#[test]
fn the_report_after_a_run_reads_its_profiles() {
    let script = r#"rocm-otel run -- sh -c 'mkdir -p "$ROCM_OTEL_OUTPUT"; cp *.jsonl "$ROCM_OTEL_OUTPUT"'"#;
    assert_row(&model().shell(script).stderr, "mlp 1 10.0 ms 10.0 ms 10.0 ms 10.0 ms 700 ms 70.0%");
}
