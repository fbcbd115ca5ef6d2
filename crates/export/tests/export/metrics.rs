//! Snapshots: deltas, exemplars, and receivers that take no metrics.

use std::time::Duration;

use opentelemetry_proto::tonic::common::v1::any_value;
use opentelemetry_proto::tonic::metrics::v1::metric::Data as Wire;
use opentelemetry_proto::tonic::metrics::v1::{NumberDataPoint, number_data_point};
use rocm_otel_config::{ExportSettings, Protocol, Signal, Temporality};
use rocm_otel_model::*;

use crate::receiver::{Receiver, Reply};
use crate::support::*;

fn histogram(name: &'static str, sum: f64, buckets: Buckets, exemplars: Vec<Exemplar>) -> Metric {
    let count = match &buckets {
        Buckets::Explicit { counts, .. } => counts.iter().sum::<u64>(),
        Buckets::Exponential { zero_count, counts, .. } => zero_count + counts.iter().sum::<u64>(),
    };
    metric(
        name,
        Data::Histogram(vec![point(Histogram { count, sum, min: 0.0, max: sum, buckets, exemplars })]),
    )
}

fn delta_exporter(receiver: &Receiver) -> rocm_otel_export::Exporter<TestSpan> {
    start(&ExportSettings {
        temporality: Temporality::Delta,
        ..to_endpoint(&receiver.origin, Protocol::HttpProtobuf)
    })
}

#[test]
fn deltas_run_from_the_last_delivery() {
    let receiver = Receiver::up();
    receiver.log().metrics.script.extend([Reply::Accept, Reply::Http(400, None)]);
    let exporter = delta_exporter(&receiver);
    let send = |time, value| {
        let points = || vec![point(Number::Int(value))];
        let metrics =
            vec![metric("calls", Data::Counter(points())), metric("held", Data::UpDownCounter(points()))];
        exporter.metrics(snapshot(time, metrics));
        exporter.flush(distant_deadline()).then(|| {
            let metrics = receiver.last_metrics();
            ["calls", "held"].map(|name| {
                let Wire::Sum(sum) = data(&metrics, name) else { panic!() };
                let start = sum.data_points[0].start_time_unix_nano;
                (sum.aggregation_temporality, start, total(&metrics, name, "absent", None))
            })
        })
    };
    assert_eq!(send(10, 5), Some([(1, 1, 5), (2, 1, 5)]));
    assert_eq!(send(20, 8), None);
    assert_eq!(send(30, 12), Some([(1, 10, 7), (2, 1, 12)]));
    assert_eq!(send(40, 2), Some([(1, 30, 2), (2, 1, 2)]), "a counter that fell was reset");
}

/// The start and the value of each point of a sum in the last request, which may lack it.
fn last_sum(receiver: &Receiver, name: &str) -> Vec<(u64, i64)> {
    let metrics = receiver.last_metrics();
    let Some(Wire::Sum(sum)) = metrics.iter().find(|it| it.name == name).and_then(|it| it.data.clone())
    else {
        return Vec::new();
    };
    let value = |point: &NumberDataPoint| match point.value {
        Some(number_data_point::Value::AsInt(value)) => (point.start_time_unix_nano, value),
        other => panic!("{other:?}"),
    };
    sum.data_points.iter().map(value).collect()
}

#[test]
fn an_idle_series_has_no_delta_and_its_next_begins_at_the_export_before() {
    let receiver = Receiver::up();
    let exporter = delta_exporter(&receiver);
    let send = |time, idle: i64, busy: i64| {
        let series = |name, value| Point::new(Attributes::default().with("name", name), Number::Int(value));
        let buckets = Buckets::Explicit { bounds: &[], counts: vec![idle as u64] };
        let calls = metric("calls", Data::Counter(vec![series("idle", idle), series("busy", busy)]));
        exporter.metrics(snapshot(time, vec![histogram("h", 1.0, buckets, vec![]), calls]));
        assert!(exporter.flush(distant_deadline()));
        (last_sum(&receiver, "calls"), receiver.last_metrics().iter().any(|it| it.name == "h"))
    };
    assert_eq!(send(10, 0, 1), (vec![(1, 1)], false));
    assert_eq!(send(20, 5, 2), (vec![(10, 5), (10, 1)], true));
    assert_eq!(send(30, 5, 4), (vec![(20, 2)], false));
    assert_eq!(send(40, 5, 4), (vec![], false));
    assert_eq!(send(50, 7, 4), (vec![(40, 2)], true));
}

#[test]
fn a_series_starts_when_its_source_says_or_else_at_the_last_export_without_it() {
    let receiver = Receiver::up();
    let exporter = start(&to_endpoint(&receiver.origin, Protocol::Grpc));
    let series = |n: u32| Point {
        start_unix_ns: (n == 2).then_some(27),
        ..Point::new(Attributes::default().with("n", n), Number::Int(n.into()))
    };
    for (time, count) in [(10, 1), (20, 2), (30, 3), (40, 3)] {
        exporter
            .metrics(snapshot(time, vec![metric("calls", Data::Counter((0..count).map(series).collect()))]));
        assert!(exporter.flush(distant_deadline()));
    }
    assert_eq!(last_sum(&receiver, "calls"), [(1, 0), (10, 1), (27, 2)]);
}

#[test]
fn long_labels_are_cut_and_stay_apart() {
    let receiver = Receiver::up();
    let exporter = start(&to_endpoint(&receiver.origin, Protocol::Grpc));
    let names = [
        "é".repeat(64),
        "é".repeat(64) + "a",
        "é".repeat(64) + "b",
        "é".repeat(640) + "a",
        "é".repeat(640) + "b",
    ];
    let points =
        names.iter().map(|name| Point::new(Attributes::default().with("name", &**name), Number::Int(1)));
    exporter
        .shutdown(snapshot(9, vec![metric("calls", Data::Counter(points.collect()))]), distant_deadline());
    let metrics = receiver.last_metrics();
    let Wire::Sum(sum) = data(&metrics, "calls") else { panic!() };
    let label = |point: &NumberDataPoint| match point.attributes[0].value.clone().and_then(|it| it.value) {
        Some(any_value::Value::StringValue(label)) => label,
        other => panic!("{other:?}"),
    };
    let labels: Vec<_> = sum.data_points.iter().map(label).collect();
    assert!(labels.iter().all(|label| label.len() <= 128 && label.starts_with(&"é".repeat(50))));
    assert!(labels[0] == names[0] && labels[1] != labels[2] && labels[3] != labels[4], "{labels:?}");
    assert!(labels[1].ends_with("…0feb3380dc79cb8c"), "a series keeps its label from release to release");
}

#[test]
fn deltas_add_up_when_a_snapshot_arrives_in_part() {
    let receiver = Receiver::up();
    receiver.log().metrics.script.extend([Reply::Accept, Reply::Http(400, None)]);
    let exporter = delta_exporter(&receiver);
    for (time, value) in [(10, 3), (20, 5)] {
        let series = |n: u32| Attributes::default().with("n", n).with("k".repeat(10_000), true);
        let points = (0..250).map(|n| Point::new(series(n), Number::Int(value)));
        exporter.metrics(snapshot(time, vec![metric("calls", Data::Counter(points.collect()))]));
        assert_eq!(exporter.flush(distant_deadline()), time == 20);
    }
    let log = receiver.log();
    let requests =
        log.metrics.accepted.iter().map(|request| &request.resource_metrics[0].scope_metrics[0].metrics);
    assert_eq!(requests.map(|metrics| total(metrics, "calls", "absent", None)).sum::<i64>(), 250 * 5);
}

#[test]
fn histogram_deltas_survive_a_drop_in_scale() {
    let receiver = Receiver::up();
    let exporter = delta_exporter(&receiver);
    let send = |time, sum, explicit, exponential| {
        let explicit = Buckets::Explicit { bounds: &[1.0], counts: explicit };
        exporter.metrics(snapshot(
            time,
            vec![histogram("a", sum, explicit, vec![]), histogram("b", sum, exponential, vec![])],
        ));
        assert!(exporter.flush(distant_deadline()));
    };
    send(
        10,
        4.0,
        vec![1, 2],
        Buckets::Exponential { scale: 3, zero_count: 1, offset: -5, counts: vec![1, 2, 0, 0, 3, 4] },
    );
    // Two steps down, the buckets -5, -4 to -1, and 0 are -2, -1 and 0.
    send(
        20,
        9.0,
        vec![1, 7],
        Buckets::Exponential { scale: 1, zero_count: 3, offset: -3, counts: vec![6, 1, 7, 4, 1] },
    );

    let metrics = receiver.last_metrics();
    let (Wire::Histogram(a), Wire::ExponentialHistogram(b)) = (data(&metrics, "a"), data(&metrics, "b"))
    else {
        panic!()
    };
    let (a, b) = (&a.data_points[0], &b.data_points[0]);
    assert_eq!((a.count, a.sum, &a.bucket_counts[..], a.min, a.max), (5, Some(5.0), &[0, 5][..], None, None));
    assert_eq!((b.count, b.scale, b.zero_count, b.min), (11, 1, 2, None));
    assert_eq!(b.positive.as_ref().unwrap().bucket_counts, [6, 0, 2, 0, 1]);
}

#[test]
fn exemplars_lead_only_to_delivered_spans() {
    let receiver = Receiver::up();
    let exporter = start(&to_endpoint(&receiver.origin, Protocol::Grpc));
    let exemplars_after = |id: u64, reply| {
        receiver.log().traces.script.push_back(reply);
        exporter.spans(batch(id..id + 1));
        let exemplar =
            Exemplar { value: 1.0, time_unix_ns: 5, trace_id: TraceId([7; 16]), span_id: span_id(id) };
        let buckets = Buckets::Explicit { bounds: &[], counts: vec![id] };
        exporter.metrics(snapshot(id, vec![histogram("h", 1.0, buckets, vec![exemplar])]));
        eventually(|| receiver.log().metrics.accepted.len() as u64 == id);
        let metrics = receiver.last_metrics();
        let Wire::Histogram(histogram) = data(&metrics, "h") else { panic!() };
        histogram.data_points[0].exemplars.len()
    };
    assert_eq!(exemplars_after(1, Reply::AcceptAfter(Duration::from_millis(100))), 1);
    assert_eq!(exemplars_after(2, Reply::Http(400, None)), 0);
    assert_eq!(exemplars_after(3, Reply::AcceptAfter(Duration::from_millis(100))), 1);
    assert_eq!(exemplars_after(4, Reply::Silence), 0);
}

#[test]
fn only_the_latest_snapshot_waits_out_an_outage() {
    let mut receiver = Receiver::down("127.0.0.1");
    let exporter = start(&to_endpoint(&receiver.origin, Protocol::Grpc));
    (1..=50).for_each(|n| {
        exporter
            .metrics(snapshot(n, vec![metric("calls", Data::Counter(vec![point(Number::Int(n as i64))]))]))
    });
    eventually(|| warnings(&receiver.origin).len() == 1);
    receiver.listen(None);
    assert!(exporter.flush(distant_deadline()));
    assert!(receiver.log().metrics.accepted.len() <= 2);
    assert_eq!(total(&receiver.last_metrics(), "calls", "absent", None), 50);
}

#[test]
fn newer_snapshots_do_not_cut_the_back_off_short() {
    let receiver = Receiver::up();
    receiver.log().metrics.then = Reply::Http(503, None);
    let exporter = start(&to_endpoint(&receiver.origin, Protocol::HttpProtobuf));
    eventually(|| {
        exporter.metrics(snapshot(5, vec![]));
        receiver.log().metrics.arrivals.len() >= 5
    });
    let arrivals = &receiver.log().metrics.arrivals;
    assert!(arrivals[4] - arrivals[3] >= Duration::from_millis(800));
}

#[test]
fn a_receiver_without_metrics_gets_one_warning_and_is_left_alone_until_the_exit() {
    let unimplemented = Reply::Grpc(tonic::Code::Unimplemented, None);
    for (protocol, reply) in
        [(Protocol::Grpc, unimplemented), (Protocol::HttpProtobuf, Reply::Http(404, None))]
    {
        let receiver = Receiver::up();
        receiver.log().metrics.then = reply;
        let exporter = start(&to_endpoint(&receiver.origin, protocol));
        for id in 1..21 {
            exporter.spans(batch(id..id + 1));
            exporter.metrics(snapshot(id, vec![]));
            assert!(exporter.flush(distant_deadline()));
        }
        // Two, and one more for each pause that a loaded machine has outlasted.
        assert!((2..6).contains(&receiver.log().metrics.arrivals.len()));
        receiver.log().metrics.then = Reply::Accept;
        assert_eq!(outcome(&exporter.shutdown(snapshot(99, vec![]), distant_deadline())), (20, 0));
        assert_eq!(receiver.log().metrics.accepted.len(), 1);
        assert!(matches!(&warnings(&receiver.origin)[..], [only] if only.contains("takes no metrics")));
    }
}

#[test]
fn spans_for_a_destination_of_metrics_alone_are_skipped() {
    let receiver = Receiver::up();
    let mut settings = to_endpoint(&receiver.origin, Protocol::Grpc);
    settings.endpoints[Signal::Traces] = None;
    let exporter = start(&settings);
    exporter.spans(batch(1..6));
    exporter.shutdown(snapshot(9, vec![]), distant_deadline());
    assert_eq!(total(&receiver.last_metrics(), "rocm.otel.records", "rocm.otel.outcome", Some("skipped")), 5);
    assert!(receiver.log().traces.arrivals.is_empty());
}

#[test]
fn exemplars_are_left_out_after_the_queue_overflows() {
    let receiver = Receiver::up();
    let exporter =
        start(&ExportSettings { max_queue_size: Some(2), ..to_endpoint(&receiver.origin, Protocol::Grpc) });
    exporter.spans(batch(1..2001));
    let exemplar =
        Exemplar { value: 1.0, time_unix_ns: 5, trace_id: TraceId([7; 16]), span_id: span_id(2000) };
    let buckets = Buckets::Explicit { bounds: &[], counts: vec![1] };
    exporter.shutdown(snapshot(9, vec![histogram("h", 1.0, buckets, vec![exemplar])]), distant_deadline());
    let metrics = receiver.last_metrics();
    let Wire::Histogram(histogram) = data(&metrics, "h") else { panic!() };
    assert!(histogram.data_points[0].exemplars.is_empty() && !receiver.span_ids().contains(&2000));
}

#[test]
fn the_last_snapshot_is_left_out_only_if_an_endpoint_has_just_taken_the_same() {
    let at = |time, count, exemplars| {
        let exemplar =
            Exemplar { value: 1.0, time_unix_ns: 5, trace_id: TraceId([7; 16]), span_id: span_id(1) };
        let buckets = Buckets::Explicit { bounds: &[], counts: vec![count] };
        snapshot(time, vec![histogram("h", 1.0, buckets, vec![exemplar; exemplars])])
    };
    let mut with_a_loss = at(20, 1, 0);
    with_a_loss.record_counts[(SpanType::Kernel, Outcome::Lost)] = 1;
    for (case, first_reply, more_spans, last, requests) in [
        ("nothing new", Reply::Accept, 0, at(20, 1, 0), 1),
        ("a new value", Reply::Accept, 0, at(20, 2, 0), 2),
        ("a new exemplar", Reply::Accept, 0, at(20, 1, 2), 2),
        ("a new span", Reply::Accept, 1, at(20, 1, 0), 2),
        ("a new loss", Reply::Accept, 0, with_a_loss, 2),
        ("two seconds later", Reply::Accept, 0, at(2_000_000_000, 1, 0), 2),
        ("the first was refused", Reply::Http(400, None), 0, at(20, 1, 0), 2),
        ("the first was taken in part", Reply::Partial(1), 0, at(20, 1, 0), 2),
    ] {
        let (receiver, folder) = (Receiver::up(), tempfile::tempdir().unwrap());
        receiver.log().metrics.script.push_back(first_reply);
        let settings = to_endpoint(&receiver.origin, Protocol::Grpc);
        let exporter = start(&ExportSettings { output: Some(folder.path().into()), ..settings });
        exporter.spans(batch(1..2));
        assert!(exporter.flush(distant_deadline()));
        exporter.metrics(at(10, 1, 1));
        exporter.flush(distant_deadline());
        exporter.spans(batch(2..2 + more_spans));
        let status = exporter.shutdown(last, distant_deadline());
        assert!(status.destinations.iter().all(|it| it.is_up_to_date), "{case}");
        let lines =
            std::fs::read_to_string(folder.path().join("metrics-stem.jsonl")).unwrap().lines().count();
        assert_eq!((receiver.log().metrics.arrivals.len(), lines), (requests, 2), "{case}");
    }
}
