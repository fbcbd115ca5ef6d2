//! `report`, on small files whose totals can be worked out by hand.

mod address;
mod breakdown;
mod convert;
mod details;
mod diff;
mod flame;
mod hangs;
mod idle;
mod job;
mod keyboard;
mod lines;
mod looping;
mod page;
mod profiles;
mod released;
mod slowest;
mod statistics;
mod stragglers;

use std::{fs, io};

use serde_json::{Value, json};

use crate::{Ended, Sandbox, finish};
use lines::{CUMULATIVE, DELTA, gemm_metrics, point, records, span};
pub use lines::{kernel, spans};

fn folder(traces: &[String], metrics: &[String]) -> Sandbox {
    let sandbox = Sandbox::new();
    fs::write(sandbox.path("traces-1.jsonl"), traces.concat()).unwrap();
    fs::write(sandbox.path("metrics-1.jsonl"), metrics.concat()).unwrap();
    sandbox
}

fn report(traces: &[String], metrics: &[String]) -> Ended {
    folder(traces, metrics).shell("rocm-otel report .")
}

fn summary(sandbox: &Sandbox) -> Value {
    serde_json::from_str(&sandbox.shell("rocm-otel report --json .").success()).unwrap()
}

#[track_caller]
fn assert_row(report: &str, row: &str) {
    let found =
        report.lines().any(|line| line.split_whitespace().collect::<Vec<_>>().join(" ").starts_with(row));
    assert!(found, "no row \"{row}\" in\n{report}");
}

/// The report as one line, in which a sentence can be found wherever it was broken.
fn prose(sandbox: &Sandbox) -> String {
    sandbox.shell("rocm-otel report .").success().split_whitespace().collect::<Vec<_>>().join(" ")
}

#[track_caller]
fn assert_says(sandbox: &Sandbox, sentences: &[&str]) {
    let report = prose(sandbox);
    sentences
        .iter()
        .for_each(|sentence| assert!(report.contains(sentence), "no \"{sentence}\" in\n{report}"));
}

#[test]
fn a_copy_without_direction_or_size_is_shown_as_unknown() {
    let copies = spans(7, Some(0), vec![span("copy", "copy", 0, 100, json!({}))]);
    assert_row(&report(&[copies], &[]).success(), "unknown 1 100 ms 100 ms 100 ms 100 ms - - 100.0%");
}

#[test]
fn repairs_that_leave_the_figures_short_are_named_with_their_counts() {
    let repair = |pid, name: &str, count: u64| {
        let pairs = json!({"rocm.otel.repair": name});
        point(pid, CUMULATIVE, 1_000, "rocm.otel.repairs", pairs, json!({"asInt": count}))
    };
    let harmless = folder(&[], &[repair(7, "before_launch", 5)]);
    assert!(!prose(&harmless).contains("incomplete"));
    let short = folder(
        &[],
        &[repair(7, "unsized_copy", 2), repair(8, "unsized_copy", 3), repair(8, "uncounted_replay", 40)],
    );
    let list = "replays of graphs that were not wholly counted (40), copies of unknown size (5)";
    assert_says(&short, &[&format!("The figures are incomplete, because of {list}.")]);
    assert_eq!(summary(&short)["repairs"], json!({"unsized_copy": 5, "uncounted_replay": 40}));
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
    assert_row(&report, "gemm 1,031 ~500 ms ~485 µs ~100 ms ~100 ms ~100.0%");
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
    assert_row(&report, "device_to_host ~48 ~500 ms ~10.4 ms - - 1.00 GiB ~2.00 GiB/s");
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
fn kernels_below_the_top_are_summed_and_those_of_one_name_told_apart() {
    let kernels =
        (1..=20).map(|ms| span("kernel", "gemm", 0, ms, json!({"rocm.kernel.id": format!("id{ms}")})));
    let report = report(&[spans(1, Some(0), kernels.collect())], &[]).success();
    assert_row(&report, "gemm [id20] 1 20.0 ms");
    assert_row(&report, "(5 more) 5 15.0 ms 3.00 ms 1.00 ms 5.00 ms 7.1%");
}

#[test]
fn a_truncated_last_line_is_mentioned_wherever_it_is_cut() {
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
fn control_characters_in_names_are_escaped() {
    let name = "a\x1b[2J\u{9b}\r\n\u{202e}b";
    let traces = [
        spans(1, Some(0), vec![kernel(name, 0, 10)]),
        spans(1, None, vec![span("range", name, 0, 20, json!({}))]),
    ];
    let sandbox = folder(&traces, &[]);
    let report = sandbox.shell("rocm-otel report .").success();
    assert_row(&report, r"a\u{1b}[2J\u{9b}\r\n\u{202e}b 1 10.0 ms");
    assert_row(&report, r"a\u{1b}[2J\u{9b}\r\n\u{202e}b 1 20.0 ms");
    let json = sandbox.shell("rocm-otel report --json .").success();
    assert!(json.chars().all(|c| c == '\n' || c.is_ascii() && !c.is_control()), "{json}");
    assert_eq!(summary(&sandbox)["domains"][1]["entries"][0]["name"], name);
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

#[test]
fn several_and_nested_folders_are_read_with_each_file_once() {
    let sandbox = Sandbox::new();
    for (pid, folder) in [(1, "a"), (2, "a/host/run/out"), (3, "b")] {
        fs::create_dir_all(sandbox.path(folder)).unwrap();
        let line = spans(pid, Some(0), vec![kernel("gemm", 0, 10)]);
        fs::write(sandbox.path(folder).join("traces-1.jsonl"), line).unwrap();
    }
    assert_row(&sandbox.shell("ln -s .. a/loop; rocm-otel report a b ./a/host").success(), "gemm 3 30.0 ms");
}
