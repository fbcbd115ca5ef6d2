//! Spans over the network: retries, rejections, outages, bounds and shutdown.

use std::time::{Duration, Instant, SystemTime};

use prost::Message;
use rocm_otel_config::{Compression, ExportSettings, Headers, Protocol};
use rocm_otel_export::Exporter;
use rocm_otel_model::{Outcome, SpanType};
use tonic::Code;

use crate::receiver::{Receiver, Reply};
use crate::support::*;

#[test]
fn every_protocol_delivers_spans_headers_and_balanced_record_counts() {
    for protocol in PROTOCOLS {
        let sizes = [Compression::None, Compression::Gzip].map(|compression| {
            let receiver = Receiver::up();
            let exporter = start(&to_endpoint_with(&receiver.origin, protocol, |endpoint| {
                endpoint.compression = compression;
                endpoint.headers = Headers(vec![("x-tenant".into(), "blue".into())]);
            }));
            exporter.spans(batch(1..301));
            exporter.spans(batch(301..501));
            let mut last = snapshot(9, vec![]);
            last.record_counts[(SpanType::Copy, Outcome::Skipped)] = 11;
            let status = exporter.shutdown(last, distant_deadline());

            assert_eq!(receiver.span_ids(), ids(1..501));
            assert_eq!(outcome(&status), (500, 0));
            let metrics = receiver.last_metrics();
            let records = |key, value| total(&metrics, "rocm.otel.records", key, Some(value));
            assert_eq!(records("rocm.otel.outcome", "exported"), 500);
            assert_eq!(records("rocm.otel.outcome", "skipped"), 11);
            assert_eq!(records("rocm.span.type", "kernel"), 250);
            assert_eq!(total(&metrics, "otel.sdk.exporter.span.exported", "error.type", None), 500);
            assert!(receiver.log().headers.iter().all(|headers| headers["x-tenant"] == "blue"));
            assert_eq!(warnings(&receiver.origin), [""; 0]);
            status.destinations[0].bytes_sent
        });
        assert!(sizes[1] * 4 < sizes[0], "{protocol:?}: {sizes:?}");
    }
}

/// Whether a request that first gets `reply` is sent again.
fn is_resent(protocol: Protocol, reply: Reply) -> bool {
    let receiver = Receiver::up();
    receiver.log().traces.script.push_back(reply);
    let exporter = start(&to_endpoint(&receiver.origin, protocol));
    exporter.spans(batch(1..4));
    let status = exporter.shutdown(snapshot(9, vec![]), distant_deadline());
    let attempts = receiver.log().traces.arrivals.len();
    assert!(matches!((attempts, outcome(&status)), (1, (0, 3)) | (2, (3, 0))), "{attempts}: {status:?}");
    attempts == 2
}

#[test]
fn exactly_the_retryable_http_statuses_are_resent() {
    for protocol in [Protocol::HttpProtobuf, Protocol::Grpc] {
        let statuses = [301, 400, 401, 403, 404, 408, 413, 429, 500, 501, 502, 503, 504, 505];
        let resent = statuses.into_iter().filter(|&status| is_resent(protocol, Reply::Http(status, None)));
        assert_eq!(resent.collect::<Vec<_>>(), [429, 502, 503, 504]);
        assert!(is_resent(protocol, Reply::Disconnect));
    }
}

#[test]
fn exactly_the_retryable_grpc_codes_are_resent() {
    use Code::*;
    let resent = (1..=16).map(Code::from).filter(|&code| is_resent(Protocol::Grpc, Reply::Grpc(code, None)));
    assert_eq!(
        resent.collect::<Vec<_>>(),
        [Cancelled, DeadlineExceeded, Aborted, OutOfRange, Unavailable, DataLoss]
    );
    assert!(is_resent(Protocol::Grpc, Reply::Grpc(ResourceExhausted, Some(0))));
    assert!(is_resent(Protocol::Grpc, Reply::Garbled));
}

#[test]
fn an_answer_over_four_mebibytes_is_a_final_failure() {
    assert!(PROTOCOLS.iter().all(|&protocol| !is_resent(protocol, Reply::Endless)));
}

/// Waits until every span is delivered or lost. Each flush cuts a back-off short.
fn flush_until_settled(exporter: &Exporter<TestSpan>) {
    eventually(|| {
        exporter.flush(Instant::now());
        exporter.status().destinations[0].queued_spans == 0
    });
}

#[test]
fn a_request_that_always_breaks_its_connection_is_given_up_and_the_rest_pass() {
    for protocol in PROTOCOLS {
        let receiver = Receiver::up();
        receiver.log().largest_body = Some(20_000);
        let exporter = start(&to_endpoint(&receiver.origin, protocol));
        exporter.spans(named_batch(1..4, &"k".repeat(10_000)));
        eventually(|| exporter.status().destinations[0].is_failing);
        exporter.spans(batch(4..11));
        flush_until_settled(&exporter);
        assert_eq!((receiver.span_ids(), outcome(&exporter.status())), (ids(4..11), (7, 3)));
        assert!(warnings(&receiver.origin).last().unwrap().contains("hangs up on this one"));
    }
}

#[test]
fn a_receiver_that_breaks_every_connection_for_a_while_loses_nothing() {
    for protocol in PROTOCOLS {
        let receiver = Receiver::up();
        receiver.log().traces.script.extend(vec![Reply::Disconnect; 40]);
        let exporter = start(&to_endpoint(&receiver.origin, protocol));
        exporter.spans(batch(1..4));
        flush_until_settled(&exporter);
        assert_eq!(receiver.span_ids(), ids(1..4));
    }
}

#[test]
fn a_pause_that_the_receiver_asks_for_outlasts_a_flush() {
    let date = httpdate::fmt_http_date(SystemTime::now() + Duration::from_secs(3));
    let began = Instant::now();
    for (protocol, reply) in [
        (Protocol::HttpJson, Reply::Http(503, Some(date))),
        (Protocol::HttpProtobuf, Reply::Http(429, Some("1".into()))),
        (Protocol::Grpc, Reply::Grpc(Code::ResourceExhausted, Some(1))),
    ] {
        let receiver = Receiver::up();
        receiver.log().traces.script.push_back(reply);
        let exporter = start(&to_endpoint(&receiver.origin, protocol));
        exporter.spans(batch(1..4));
        assert!(exporter.flush(distant_deadline()));
        let arrivals = &receiver.log().traces.arrivals;
        let earliest =
            if protocol == Protocol::HttpJson { began } else { arrivals[0] } + Duration::from_secs(1);
        assert!(arrivals[1] >= earliest, "{protocol:?}");
    }
}

#[test]
fn partial_success_is_counted_and_not_resent() {
    for protocol in PROTOCOLS {
        let receiver = Receiver::up();
        receiver.log().traces.script.extend([Reply::Partial(3), Reply::Partial(1000)]);
        let exporter = start(&to_endpoint(&receiver.origin, protocol));
        for ids in [1..11, 11..16] {
            exporter.spans(batch(ids));
            assert!(!exporter.flush(distant_deadline()));
        }
        assert!(exporter.flush(distant_deadline()));
        assert_eq!(outcome(&exporter.status()), (7, 8));
        assert_eq!(receiver.log().traces.arrivals.len(), 2);
        assert!(
            matches!(&warnings(&receiver.origin)[..], [only] if only.ends_with("rejected 3 spans: too old"))
        );
    }
}

#[test]
fn a_request_that_times_out_is_resent_on_a_new_connection() {
    for protocol in [Protocol::Grpc, Protocol::HttpProtobuf] {
        let receiver = Receiver::up();
        receiver.log().traces.script.push_back(Reply::Silence);
        let timeout = Duration::from_millis(500);
        let exporter =
            start(&to_endpoint_with(&receiver.origin, protocol, |endpoint| endpoint.timeout = timeout));
        exporter.spans(batch(1..4));
        assert!(exporter.flush(distant_deadline()));
        assert_eq!(outcome(&exporter.status()), (3, 0));
        assert!(receiver.log().connections >= 2);
    }
}

#[test]
fn one_connection_serves_successive_requests() {
    for protocol in PROTOCOLS {
        let receiver = Receiver::up();
        let exporter = start(&to_endpoint(&receiver.origin, protocol));
        for id in 1..20 {
            exporter.spans(batch(id..id + 1));
            assert!(exporter.flush(distant_deadline()));
        }
        assert_eq!(receiver.log().connections, 1);
    }
}

#[test]
fn an_outage_loses_only_what_overflows_and_ends_unaided() {
    for protocol in [Protocol::Grpc, Protocol::HttpProtobuf] {
        let mut receiver = Receiver::down("127.0.0.1");
        let exporter =
            start(&ExportSettings { max_queue_size: Some(100), ..to_endpoint(&receiver.origin, protocol) });
        (0..5).for_each(|n| exporter.spans(batch(1 + n * 30..31 + n * 30)));
        assert_eq!((exporter.room(), outcome(&exporter.status())), (0, (0, 50)));
        eventually(|| warnings(&receiver.origin).len() == 2);
        receiver.listen(None);
        eventually(|| exporter.room() == 100);
        assert_eq!(receiver.span_ids(), ids(1..101));
        assert!(receiver.log().traces.accepted.len() <= 2, "waiting batches are merged");

        exporter.shutdown(snapshot(9, vec![]), distant_deadline());
        let metrics = receiver.last_metrics();
        assert_eq!(
            total(&metrics, "otel.sdk.processor.span.processed", "error.type", Some("queue_full")),
            50
        );
        let warnings = warnings(&receiver.origin);
        assert!(warnings.len() == 3 && warnings[2].starts_with("lost 50 spans"), "{warnings:?}");
    }
}

#[test]
fn waiting_for_room_loses_nothing() {
    let receiver = Receiver::up();
    let settings = to_endpoint(&receiver.origin, Protocol::Grpc);
    let exporter = start(&ExportSettings { max_queue_size: Some(64), ..settings });
    assert!(exporter.spans_waiting(batch(1..2001), Duration::from_secs(60)));
    assert!(exporter.flush(distant_deadline()));
    assert_eq!(receiver.span_ids(), ids(1..2001));

    receiver.log().traces.then = Reply::Silence;
    assert!(!exporter.spans_waiting(batch(1..101), Duration::from_millis(20)));
    assert_eq!(outcome(&exporter.status()), (2000, 36));
}

#[test]
fn a_burst_of_long_names_fits_a_default_grpc_server() {
    let receiver = Receiver::up();
    let exporter = start(&to_endpoint(&receiver.origin, Protocol::Grpc));
    exporter.spans(named_batch(1..601, &"k".repeat(10_000)));
    assert!(exporter.flush(distant_deadline()));
    assert_eq!(receiver.span_ids(), ids(1..601));
    assert!(receiver.log().traces.accepted.iter().all(|request| request.encoded_len() < 1 << 20));
}

#[test]
fn a_slow_receiver_gets_four_requests_at_once() {
    let receiver = Receiver::up();
    receiver.log().traces.then = Reply::Silence;
    let settings = to_endpoint(&receiver.origin, Protocol::HttpProtobuf);
    let exporter = start(&ExportSettings { max_export_batch_size: Some(10), ..settings });
    exporter.spans(batch(1..101));
    eventually(|| receiver.log().traces.arrivals.len() == 4);
    exporter.metrics(snapshot(9, vec![]));
    eventually(|| receiver.log().metrics.accepted.len() == 1);
    assert_eq!(total(&receiver.last_metrics(), "otel.sdk.exporter.span.inflight", "error.type", None), 40);
}

#[test]
fn shutdown_gives_up_on_silent_spans_and_still_sends_their_counts() {
    let receiver = Receiver::up();
    receiver.log().traces.then = Reply::Silence;
    let exporter = start(&to_endpoint(&receiver.origin, Protocol::Grpc));
    exporter.spans(batch(1..3001));
    let began = Instant::now();
    let status = exporter.shutdown(snapshot(9, vec![]), began + Duration::from_secs(3));
    assert!(began.elapsed() < Duration::from_secs(30), "it waited for the request's timeout");
    assert_eq!((outcome(&status), status.destinations[0].queued_spans), ((0, 3000), 0));
    eventually(|| receiver.log().metrics.accepted.len() == 1);
    assert_eq!(total(&receiver.last_metrics(), "rocm.otel.records", "rocm.otel.outcome", Some("lost")), 3000);
    assert_eq!(warnings(&receiver.origin).len(), 1);
}

#[test]
fn a_receiver_that_is_absent_or_busy_does_not_hold_the_exit() {
    for reply in [None, Some(Reply::Http(503, None)), Some(Reply::Http(429, Some("200".into())))] {
        let mut receiver = Receiver::down("127.0.0.1");
        if let Some(reply) = reply {
            receiver.log().traces.then = reply.clone();
            receiver.log().metrics.then = reply;
            receiver.listen(None);
        }
        let exporter = start(&to_endpoint(&receiver.origin, Protocol::HttpProtobuf));
        exporter.spans(batch(1..10_001));
        exporter.metrics(snapshot(5, vec![]));
        let began = Instant::now();
        let status = exporter.shutdown(snapshot(9, vec![]), distant_deadline());
        assert!(began.elapsed() < Duration::from_secs(30));
        assert_eq!(outcome(&status), (0, 10_000));
        assert!(
            warnings(&receiver.origin).last().unwrap().starts_with("lost 10000 spans and the last metrics")
        );
    }
}

#[test]
fn credentials_stay_out_of_warnings_and_status() {
    let receiver = Receiver::up();
    receiver.log().traces.then = Reply::Http(401, None);
    let exporter = start(&to_endpoint_with(&receiver.origin, Protocol::HttpProtobuf, |endpoint| {
        endpoint.url += "?token=hunter1";
        endpoint.headers = Headers(vec![("authorization".into(), "Bearer hunter2".into())]);
    }));
    exporter.spans(batch(1..4));
    assert!(!exporter.flush(distant_deadline()));
    let status = exporter.shutdown(snapshot(9, vec![]), distant_deadline());
    let shown = format!("{status:?}{}", warnings(&receiver.origin).concat());
    assert!(
        shown.contains("401 Unauthorized: refused") && !shown.contains("hunter") && !shown.contains('\n'),
        "{shown}"
    );
}

#[test]
fn the_record_counts_balance_under_overload_and_failures() {
    for seed in 0..6 {
        let mut random = fastrand::Rng::with_seed(seed);
        let receiver = Receiver::up();
        let replies = [
            Reply::Accept,
            Reply::AcceptAfter(Duration::from_millis(3)),
            Reply::Http(400, None),
            Reply::Http(503, None),
        ];
        receiver.log().traces.script.extend((0..12).map(|_| random.choice(&replies).unwrap().clone()));
        let settings = to_endpoint(&receiver.origin, PROTOCOLS[seed as usize % 3]);
        let exporter =
            start(&ExportSettings { max_queue_size: Some(200), max_export_batch_size: Some(30), ..settings });
        let mut given = 0;
        for _ in 0..40 {
            let count = random.u64(0..120);
            exporter.spans(batch(given + 1..given + count + 1));
            given += count;
            let status = exporter.status();
            let ((exported, lost), queued) = (outcome(&status), status.destinations[0].queued_spans);
            assert!(exported + lost + queued == given && queued <= 200, "seed {seed}");
            std::thread::sleep(Duration::from_millis(random.u64(0..3)));
        }
        eventually(|| exporter.room() == 200);
        let (exported, lost) = outcome(&exporter.shutdown(snapshot(9, vec![]), distant_deadline()));
        assert_eq!((exported, exported + lost), (receiver.span_ids().len() as u64, given), "seed {seed}");
        let metrics = receiver.last_metrics();
        assert_eq!(total(&metrics, "rocm.otel.records", "rocm.otel.outcome", Some("lost")) as u64, lost);
        assert_eq!(total(&metrics, "otel.sdk.processor.span.processed", "absent", None) as u64, given);
    }
}
