//! A launch or a replay has the same records and counts on its fast path as on the general one.

use std::collections::BTreeMap;

use rocm_otel_harness::{Hip, Span, Telemetry, on_each_hip};

use super::fully_traced;
use crate::workload::Budgeted;

on_each_hip!(seeded_launches_give_the_same_spans_and_counts_with_and_without_the_fast_path);

/// The attributes that depend neither on the time nor on the process.
const ATTRIBUTES: [&str; 9] = [
    "error.type",
    "rocm.correlation_id",
    "rocm.kernel.id",
    "rocm.kernel.grid_size",
    "rocm.kernel.workgroup_size",
    "rocm.span.type",
    "rocm.stream.id",
    "rocm.summary.calls",
    "rocm.summary.kernels",
];

/// How many spans there are of each description.
fn spans(telemetry: &Telemetry) -> BTreeMap<String, usize> {
    let describe =
        |span: &Span| format!("{} {:?} {:?}", span.name, span.gpu(), ATTRIBUTES.map(|it| span.get(it)));
    let mut counts = BTreeMap::new();
    // Where a root ends depends on the time.
    for span in telemetry.spans.iter().filter(|span| span.span_type() != "activity") {
        let parent = telemetry.parent(span).map_or(format!("{:?}", span.parent_id), describe);
        *counts.entry(format!("{} under {parent}", describe(span))).or_default() += 1;
    }
    counts
}

fn counts(telemetry: &Telemetry) -> Vec<String> {
    let metrics = [
        "rocm.api.calls",
        "rocm.api.errors",
        "rocm.graph.launches",
        "rocm.kernel.launches",
        "rocm.otel.repairs",
    ];
    let points = metrics.into_iter().flat_map(|metric| telemetry.latest(metric));
    let mut counts: Vec<_> =
        points.map(|it| format!("{:?} {:?} {}", it.attributes, it.gpu(), it.number())).collect();
    counts.extend(
        ["api", "kernel", "range"].map(|it| format!("{it} {:?}", telemetry.record_counts().outcomes(it))),
    );
    counts.sort();
    counts
}

fn seeded_launches_give_the_same_spans_and_counts_with_and_without_the_fast_path(hip: &Hip) {
    for (seed, detail) in [("1", "all"), ("2", "metrics"), ("3", "auto")] {
        let run = fully_traced(hip.program("fast_path").run().args(["mixed", seed])).gpus(2).detail(detail);
        // With this budget `auto` exports everything, and leaves nothing to chance.
        let run = run.budget(1_000, 100_000);
        let [fast, general] =
            [run.clone(), run.env("_ROCM_OTEL_NO_FAST_PATH", "1")].map(|run| run.succeed().telemetry());
        assert!(fast.total("rocm.kernel.launches", &[]) > 2_500.0);
        assert_eq!(counts(&fast), counts(&general), "under {detail}");
        assert_eq!(spans(&fast), spans(&general), "under {detail}");
    }
}
