//! `rocm.otel.records` balances against what the program issued, and the `otel.sdk.*` metrics agree.

use rocm_otel_harness::{Finished, Hip, Mode, Receiver, Telemetry, Transport, on_each_hip};

use crate::workload::{Budgeted, WorkloadCommands, all_executed, calls_made, workload};

const WORK: [&str; 9] = [
    "mixed 1500",
    "record 5 0",
    "replay 100",
    "graph 2 3",
    "replay 100",
    "copy 1 4096 200",
    "fill 100",
    "query 500",
    "misfire 20",
];

on_each_hip!(
    record_counts_balance_at_each_detail,
    a_tiny_queue_loses_spans_and_counts_each,
    no_exemplar_leads_to_a_span_that_the_queue_dropped,
    what_a_dead_receiver_never_took_is_counted_as_lost,
    the_sdk_metrics_count_what_was_delivered,
);

/// Checks that each record has one outcome, and that `delivered` holds exactly those that count as exported.
#[track_caller]
fn assert_balance(metrics: &Telemetry, delivered: &Telemetry, finished: &Finished) {
    let record_counts = metrics.record_counts();
    let kernels = all_executed(&finished.ledger()).len() as u64;
    for (span_type, issued) in
        [("api", calls_made(finished)), ("kernel", kernels), ("copy", 200), ("fill", 100)]
    {
        let outcomes = record_counts.outcomes(span_type);
        assert_eq!(outcomes.iter().sum::<u64>(), issued, "{span_type}: {outcomes:?}");
        assert_eq!(outcomes[0], delivered.of_type(span_type).len() as u64, "{span_type}");
    }
    assert_eq!(record_counts.total("exported"), delivered.spans.len() as u64);
}

fn record_counts_balance_at_each_detail(hip: &Hip) {
    for (detail, burst) in [("all", 0), ("auto", 20_000), ("auto", 3_800), ("auto", 0), ("metrics", 20_000)] {
        eprintln!("{detail}, with a burst of {burst}");
        let finished = workload(hip, &WORK).detail(detail).budget(0, burst).succeed();
        let telemetry = finished.telemetry();
        assert_balance(&telemetry, &telemetry, &finished);
        let record_counts = telemetry.record_counts();
        assert_eq!(
            (record_counts.total("lost"), record_counts.total("skipped") == 0),
            (0, detail == "all"),
            "{record_counts:?}"
        );
    }
}

fn with_tiny_queue(hip: &Hip) -> Finished {
    workload(hip, &WORK).detail("all").env("ROCM_OTEL_BSP_MAX_QUEUE_SIZE", "16").succeed()
}

fn a_tiny_queue_loses_spans_and_counts_each(hip: &Hip) {
    let finished = with_tiny_queue(hip);
    let telemetry = finished.telemetry();
    assert_balance(&telemetry, &telemetry, &finished);
    let dropped = telemetry.total("otel.sdk.processor.span.processed", &[("error.type", "queue_full")]);
    assert!(dropped > 0.0);
    assert_eq!(telemetry.record_counts().total("lost") as f64, dropped);
    assert_eq!(telemetry.total("otel.sdk.processor.span.queue.capacity", &[]), 16.0);
    assert_eq!(telemetry.total("rocm.kernel.launches", &[]), all_executed(&finished.ledger()).len() as f64);
}

fn no_exemplar_leads_to_a_span_that_the_queue_dropped(hip: &Hip) {
    let telemetry = with_tiny_queue(hip).telemetry();
    assert!(telemetry.record_counts().total("lost") > 0);
    for point in &telemetry.points {
        assert!(
            point.exemplars.iter().all(|exemplar| telemetry.span(exemplar.span_id).is_some()),
            "{point:?}"
        );
    }
}

fn what_a_dead_receiver_never_took_is_counted_as_lost(hip: &Hip) {
    for mode in [Mode::Refuse, Mode::Silent] {
        let (dead, live) = (Receiver::start_in(mode), Receiver::start());
        let mut program = workload(hip, &WORK)
            .env("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT", format!("{}/v1/traces", dead.endpoint()))
            .env("OTEL_EXPORTER_OTLP_METRICS_ENDPOINT", format!("{}/v1/metrics", live.endpoint()))
            .env("ROCM_OTEL_EXIT_TIMEOUT", "5s")
            .spawn();
        assert_eq!(program.ask("flush 300"), i64::from(libc::ETIMEDOUT));
        let (finished, telemetry) = (program.succeed(), live.telemetry());
        assert_balance(&telemetry, &dead.telemetry(), &finished);
        assert_eq!(
            telemetry.record_counts().get("kernel", "lost"),
            all_executed(&finished.ledger()).len() as u64
        );
        assert!(!finished.messages().is_empty(), "{mode:?}: the loss went unmentioned");
    }
}

fn the_sdk_metrics_count_what_was_delivered(hip: &Hip) {
    let receiver = Receiver::start();
    let mut program = workload(hip, &WORK).export_to(&receiver, Transport::Grpc).spawn();
    program.execute(&["flush 60000"]);
    let flushed = receiver.telemetry();
    let (finished, telemetry) = (program.succeed(), receiver.telemetry());
    assert_balance(&telemetry, &telemetry, &finished);
    let total = |name: &str| {
        let name = format!("otel.sdk.{name}");
        let points = telemetry.latest(&name);
        assert!(!points.is_empty(), "{name} is missing");
        assert!(points.iter().all(|point| point.get("error.type").is_none()), "{points:?}");
        assert!(points.iter().all(|point| point.get("otel.component.type").is_some()), "{points:?}");
        telemetry.total(&name, &[])
    };
    let spans = telemetry.spans.len() as f64;
    assert_eq!(["exporter.span.exported", "processor.span.processed"].map(total), [spans, spans]);
    assert_eq!(["exporter.span.inflight", "processor.span.queue.size"].map(total), [0.0, 0.0]);
    let points = total("exporter.metric_data_point.exported") as usize;
    assert!((flushed.points.len()..telemetry.points.len()).contains(&points), "{points} points");
    assert!(total("exporter.operation.duration") > 0.0);
}
