//! `report`, on small files whose totals can be worked out by hand.

use std::{fs, io};

use serde_json::{Value, json};

use crate::{Ended, Sandbox, finish};

const EPOCH_MS: u64 = 1_800_000_000_000;
const DELTA: u8 = 1;
const CUMULATIVE: u8 = 2;

fn time(ms: u64) -> String {
    ((EPOCH_MS + ms) * 1_000_000).to_string()
}

fn attributes(pairs: &Value) -> Value {
    let typed = |value: &Value| match value {
        Value::Number(number) => json!({"intValue": number.to_string()}),
        Value::Bool(_) => json!({"boolValue": value}),
        _ => json!({"stringValue": value}),
    };
    pairs.as_object().unwrap().iter().map(|(key, value)| json!({"key": key, "value": typed(value)})).collect()
}

fn resource(pid: u32, gpu: Option<u32>) -> Value {
    let mut pairs = json!({"service.name": "chat", "host.name": "node1", "process.pid": pid});
    if let Some(index) = gpu {
        pairs["service.name"] = "chat-gpu".into();
        pairs["hw.id"] = format!("gpu{index}").into();
        pairs["hw.model"] = "MI300X".into();
        pairs["rocm.gpu.arch"] = "gfx942".into();
        pairs["rocm.gpu.index"] = index.into();
    }
    json!({"attributes": attributes(&pairs)})
}

fn span(span_type: &str, name: &str, start_ms: u64, end_ms: u64, mut pairs: Value) -> Value {
    pairs["rocm.span.type"] = span_type.into();
    json!({"name": name, "startTimeUnixNano": time(start_ms), "endTimeUnixNano": time(end_ms), "attributes": attributes(&pairs)})
}

pub fn kernel(name: &str, start_ms: u64, end_ms: u64) -> Value {
    span("kernel", name, start_ms, end_ms, json!({"rocm.kernel.id": name}))
}

pub fn spans(pid: u32, gpu: Option<u32>, spans: Vec<Value>) -> String {
    format!(
        "{}\n",
        json!({"resourceSpans": [{"resource": resource(pid, gpu), "scopeSpans": [{"spans": spans}]}]})
    )
}

/// A line with one point, which is a histogram's if `fields` has a count.
fn point(pid: u32, temporality: u8, at_ms: u64, name: &str, pairs: Value, mut fields: Value) -> String {
    let kind = if fields.get("count").is_some() { "exponentialHistogram" } else { "sum" };
    fields["attributes"] = attributes(&pairs);
    fields["startTimeUnixNano"] = time(0).into();
    fields["timeUnixNano"] = time(at_ms).into();
    let metric = json!({"name": name, kind: {"aggregationTemporality": temporality, "dataPoints": [fields]}});
    format!(
        "{}\n",
        json!({"resourceMetrics": [{"resource": resource(pid, None), "scopeMetrics": [{"metrics": [metric]}]}]})
    )
}

fn records(pid: u32, span_type: &str, outcome: &str, count: u64) -> String {
    let pairs = json!({"rocm.span.type": span_type, "rocm.otel.outcome": outcome});
    point(pid, CUMULATIVE, 1_000, "rocm.otel.records", pairs, json!({"asInt": count.to_string()}))
}

fn gemm_metrics(pid: u32, temporality: u8, at_ms: u64, launches: u64, seconds: f64) -> String {
    let pairs = || json!({"hw.id": "gpu0", "rocm.kernel.id": "gemm", "rocm.kernel.short_name": "gemm"});
    point(pid, temporality, at_ms, "rocm.kernel.launches", pairs(), json!({"asInt": launches}))
        + &point(pid, temporality, at_ms, "rocm.kernel.time", pairs(), json!({"asDouble": seconds}))
}

fn folder(traces: &[String], metrics: &[String]) -> Sandbox {
    let sandbox = Sandbox::new();
    fs::write(sandbox.path("traces-1.jsonl"), traces.concat()).unwrap();
    fs::write(sandbox.path("metrics-1.jsonl"), metrics.concat()).unwrap();
    sandbox
}

fn report(traces: &[String], metrics: &[String]) -> Ended {
    folder(traces, metrics).shell("rocm-otel report .")
}

#[track_caller]
fn assert_row(report: &str, row: &str) {
    let found =
        report.lines().any(|line| line.split_whitespace().collect::<Vec<_>>().join(" ").starts_with(row));
    assert!(found, "no row \"{row}\" in\n{report}");
}

#[test]
fn complete_spans_give_exact_totals_and_overlap_counts_once() {
    let copy = json!({"rocm.copy.direction": "host_to_device", "rocm.copy.bytes": 10 << 20});
    let failed = json!({"error.type": "hipErrorOutOfMemory"});
    let traces = [
        spans(7, Some(1), vec![kernel("注意", 0, 100)]),
        spans(
            7,
            Some(0),
            vec![
                kernel("gemm", 300, 600),
                kernel("gemm", 100, 400),
                span("fill", "fill", 900, 950, json!({})),
            ],
        ),
        spans(
            7,
            Some(0),
            vec![span("copy", "copy", 550, 650, copy), span("summary", "gemm", 0, 1_000, json!({}))],
        ),
        spans(7, None, vec![span("api", "hipMalloc", 0, 1, failed)]),
    ];
    let metrics = [
        records(7, "kernel", "exported", 3),
        records(7, "api", "exported", 1),
        gemm_metrics(7, CUMULATIVE, 5, 9, 9.0),
    ];
    assert_eq!(report(&traces, &metrics).success(), include_str!("report.txt"));
}

#[test]
fn a_sample_gives_way_to_the_latest_cumulative_points_or_the_sum_of_deltas() {
    let traces =
        [spans(1, Some(0), vec![kernel("gemm", 0, 10)]), spans(3, Some(0), vec![kernel("gemm", 0, 100)])];
    let metrics = [
        records(1, "kernel", "skipped", 999),
        gemm_metrics(1, CUMULATIVE, 1_000, 1_000, 0.2),
        gemm_metrics(1, CUMULATIVE, 500, 400, 0.1),
        records(2, "kernel", "lost", 30),
        gemm_metrics(2, DELTA, 500, 10, 0.1),
        gemm_metrics(2, DELTA, 1_000, 20, 0.1),
        records(3, "kernel", "exported", 1),
    ];
    let report = report(&traces, &metrics).success();
    assert_row(&report, "gemm 1,031 ~500 ms ~485 µs ~100.0%");
    assert_row(&report, "0 MI300X gfx942 gpu0 ~500 ms ~50.0%");
    assert_row(&report, "kernel 1 0 999 30");
    assert_row(&report, "~ marks an estimate");
}

#[test]
fn metrics_alone_give_copies_failures_overflow_and_no_more_than_full_use() {
    let copy = || json!({"hw.id": "gpu0", "rocm.copy.direction": "device_to_host"});
    let overflow = || json!({"hw.id": "gpu0", "otel.metric.overflow": true});
    let failure = json!({"rocm.api.name": "hipFree", "error.type": "hipErrorInvalidValue"});
    let at_end = |name, pairs, fields| point(1, CUMULATIVE, 1_000, name, pairs, fields);
    let metrics = [
        ["kernel", "copy", "api"].map(|span_type| records(1, span_type, "skipped", 50)).concat(),
        at_end("rocm.kernel.launches", overflow(), json!({"asInt": "50"})),
        at_end("rocm.kernel.time", overflow(), json!({"asDouble": 3})),
        at_end("rocm.copy.io", copy(), json!({"asInt": "1073741824"})),
        at_end("rocm.copy.duration", copy(), json!({"count": "48", "sum": 0.5})),
        at_end("rocm.api.errors", failure, json!({"asInt": "4"})),
    ];
    let report = report(&[], &metrics).success();
    assert_row(&report, "gpu0 ~1.00 s ~100.0%");
    assert_row(&report, "(past the series limit) 50 ~3.00 s");
    assert_row(&report, "device_to_host ~48 1.00 GiB ~500 ms ~2.00 GiB/s");
    assert_row(&report, "hipFree hipErrorInvalidValue 4");
}

#[test]
fn exported_spans_that_are_not_in_the_files_make_the_rest_a_sample() {
    let metrics = [records(1, "kernel", "exported", 5), gemm_metrics(1, CUMULATIVE, 1_000, 5, 0.05)];
    assert_row(
        &report(&[spans(1, Some(0), vec![kernel("gemm", 0, 10)])], &metrics).success(),
        "gemm 5 ~50.0 ms",
    );
}

#[test]
fn spans_without_metrics_are_counted_with_a_caveat() {
    for metrics in [String::new(), records(1, "kernel", "skipped", 5)] {
        let report = report(&[spans(1, Some(0), vec![kernel("gemm", 0, 10)])], &[metrics]).success();
        assert_row(&report, "gemm 1 10.0 ms");
        assert_row(&report, "1 of 1 processes lack metrics");
    }
}

#[test]
fn kernels_below_the_top_are_summed_and_namesakes_told_apart() {
    let kernels =
        (1..=20).map(|ms| span("kernel", "gemm", 0, ms, json!({"rocm.kernel.id": format!("id{ms}")})));
    let report = report(&[spans(1, Some(0), kernels.collect())], &[]).success();
    assert_row(&report, "gemm [id20] 1 20.0 ms");
    assert_row(&report, "(5 more) 5 15.0 ms 3.00 ms 7.1%");
}

#[test]
fn a_torn_last_line_is_mentioned_wherever_it_is_cut() {
    let line = spans(1, Some(0), vec![kernel("é", 0, 10)]);
    for cut in [1, line.find('é').unwrap() + 1, line.len() - 2] {
        let sandbox = folder(&[], &[]);
        fs::write(sandbox.path("traces-1.jsonl"), [line.as_bytes(), &line.as_bytes()[..cut]].concat())
            .unwrap();
        let report = sandbox.shell("rocm-otel report .").success();
        assert_row(&report, "é 1 10.0 ms");
        assert_row(&report, "The last line of ./traces-1.jsonl is incomplete");
    }
}

#[test]
fn other_damage_is_named_by_file_and_line_and_the_rest_is_reported() {
    let line = spans(1, Some(0), vec![kernel("gemm", 0, 10)]);
    let deep = format!("{{\"resourceSpans\":{}\n", "[".repeat(100_000));
    let ended = report(&[line.clone(), "{\"resourceSpans\": 5}\n".into(), deep, "\r\n".into(), line], &[]);
    assert_eq!(ended.status.code(), Some(1));
    assert_row(&ended.stdout, "gemm 2 20.0 ms");
    assert_row(&ended.stderr, "rocm-otel: ./traces-1.jsonl:2:19: not OTLP JSON: invalid type");
    assert_row(&ended.stderr, "rocm-otel: ./traces-1.jsonl:3:");
    assert_eq!(ended.stderr.lines().count(), 2);
}

#[test]
fn names_cannot_command_the_terminal() {
    let line = spans(1, Some(0), vec![kernel("a\x1b[2J\u{9b}\r\n\u{202e}b", 0, 10)]);
    assert_row(&report(&[line], &[]).success(), r"a\u{1b}[2J\u{9b}\r\n\u{202e}b 1");
}

#[test]
fn a_closed_pipe_is_no_error() {
    let sandbox = folder(&[spans(1, Some(0), vec![kernel("gemm", 0, 10)])], &[]);
    let (_, closed) = io::pipe().unwrap();
    finish(sandbox.rocm_otel(&["report", "."]).stdout(closed)).success();
}

#[test]
fn a_folder_with_nothing_to_report_is_an_error() {
    let sandbox = Sandbox::new();
    sandbox.shell("rocm-otel report missing").failure(1, "can't read missing: No such file");
    sandbox.shell("rocm-otel report bin").failure(1, "bin holds no traces-*.jsonl");
}
