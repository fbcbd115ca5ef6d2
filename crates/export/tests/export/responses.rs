//! Which answers count as delivery, and receivers that are not what the settings say.

use std::io::Write;
use std::time::Duration;

use rocm_otel_config::{Endpoint, Protocol};

use crate::receiver::{Receiver, Reply};
use crate::support::*;

type Headers = &'static [(&'static str, &'static str)];

const PROTOBUF: Headers = &[("content-type", "application/x-protobuf")];
const JSON: Headers = &[("content-type", "application/json; charset=utf-8")];
const HTML: Headers = &[("content-type", "text/html")];
const TEXT: Headers = &[("content-type", "text/plain")];
const GRPC: Headers = &[("content-type", "application/grpc")];
/// A partial success that rejects one item.
const ONE_REJECTED: &[u8] = &[0x0a, 2, 0x08, 1];

/// How many of three spans count as delivered after one request, which gets `reply`. The rest must be lost aloud.
fn delivered(protocol: Protocol, reply: Reply) -> u64 {
    let receiver = Receiver::up();
    receiver.log().traces.then = reply.clone();
    let exporter = start(&to_endpoint(&receiver.origin, protocol));
    exporter.spans(batch(1..4));
    let is_whole = exporter.flush(distant_deadline());
    let (exported, lost) = outcome(&exporter.status());
    assert_eq!((exported + lost, receiver.log().traces.arrivals.len()), (3, 1), "{reply:?}");
    assert_eq!((is_whole, warnings(&receiver.origin).is_empty()), (lost == 0, lost == 0), "{reply:?}");
    exported
}

#[test]
fn over_http_only_an_export_response_or_an_empty_body_is_a_success() {
    let mut gzipped = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    gzipped.write_all(ONE_REJECTED).unwrap();
    let gzipped = gzipped.finish().unwrap();
    let cases: [(Headers, &[u8], u64); 22] = [
        (&[], b"", 3),
        (TEXT, b"\n", 3),
        (PROTOBUF, &[0x0a, 0], 3),
        // A field of a later version.
        (PROTOBUF, &[0x10, 1], 3),
        (PROTOBUF, b"{}", 3),
        (JSON, br#"{"partialSuccess":{}}"#, 3),
        (JSON, br#"{"partialSuccess":null,"later":1}"#, 3),
        (&[], ONE_REJECTED, 2),
        (&[("content-encoding", "gzip")], &gzipped, 2),
        (JSON, br#"{"partialSuccess":{"rejectedSpans":"1"}}"#, 2),
        (JSON, br#"{"partial_success":{"rejected_spans":1}}"#, 2),
        (HTML, b"<html>Sign in</html>", 0),
        (HTML, b"{}", 0),
        (PROTOBUF, b"<html>Sign in</html>", 0),
        (&[], b"\n<!doctype html>", 0),
        // This is valid protobuf.
        (TEXT, b"Hi", 0),
        (PROTOBUF, &ONE_REJECTED[..3], 0),
        (JSON, br#"{"error":"sign in"}"#, 0),
        (JSON, b"[]", 0),
        (JSON, br#"{"partialSuccess":"no"}"#, 0),
        (JSON, br#"{"partialSuccess":{"rejectedSpans":"all"}}"#, 0),
        (JSON, br#"{"partialSuccess":{"rejectedSpans":-1}}"#, 0),
    ];
    for (headers, body, expected) in cases {
        for protocol in [Protocol::HttpProtobuf, Protocol::HttpJson] {
            let found = delivered(protocol, Reply::Raw(headers, body.into()));
            assert_eq!(found, expected, "{headers:?} {}", body.escape_ascii());
        }
    }
}

#[test]
fn over_grpc_only_an_export_response_with_status_ok_is_a_success() {
    const EARLY: Headers = &[("content-type", "application/grpc"), ("grpc-status", "0")];
    let framed = |message: &[u8]| [&[0, 0, 0, 0, message.len() as u8], message].concat();
    for (reply, expected) in [
        (Reply::Trailed(GRPC, framed(b""), "0"), 3),
        (Reply::Trailed(GRPC, framed(ONE_REJECTED), "0"), 2),
        (Reply::Trailed(GRPC, framed(b"<html>"), "0"), 0),
        (Reply::Trailed(GRPC, framed(b""), "7"), 0),
        (Reply::Trailed(GRPC, framed(b""), "fine"), 0),
        (Reply::Trailed(EARLY, framed(b""), "7"), 0),
        (Reply::Trailed(HTML, framed(b""), "0"), 0),
        (Reply::Raw(GRPC, framed(b"")), 0),
        (Reply::Raw(EARLY, vec![]), 0),
        (Reply::Raw(HTML, b"<html>Sign in</html>".into()), 0),
        (Reply::Raw(&[], vec![]), 0),
    ] {
        assert_eq!(delivered(Protocol::Grpc, reply.clone()), expected, "{reply:?}");
    }
}

#[test]
fn a_success_that_breaks_off_is_sent_again() {
    let receiver = Receiver::up();
    receiver.log().traces.script.push_back(Reply::CutShort);
    let exporter = start(&to_endpoint(&receiver.origin, Protocol::HttpProtobuf));
    exporter.spans(batch(1..4));
    assert!(exporter.flush(distant_deadline()));
    assert_eq!(receiver.span_ids(), ids(1..4));
}

#[test]
fn a_receiver_that_is_slower_than_the_timeout_gets_everything() {
    for protocol in [Protocol::Grpc, Protocol::HttpProtobuf] {
        let receiver = Receiver::up();
        receiver.log().traces.then = Reply::AcceptAfter(Duration::from_millis(100));
        let shorten_timeout = |endpoint: &mut Endpoint| endpoint.timeout = Duration::from_millis(40);
        let exporter = start(&to_endpoint_with(&receiver.origin, protocol, shorten_timeout));
        exporter.spans(batch(1..4));
        assert!(exporter.flush(distant_deadline()));
        assert_eq!(outcome(&exporter.status()), (3, 0));
    }
}

#[test]
fn the_fallback_is_taken_only_where_the_first_protocol_is_not_spoken() {
    let (grpc, http) = (Protocol::Grpc, Protocol::HttpProtobuf);
    for (first, second, only_version, is_grpc) in [
        (grpc, http, Some(http::Version::HTTP_11), false),
        (http, grpc, Some(http::Version::HTTP_2), true),
        (grpc, http, None, true),
    ] {
        let receiver = Receiver::up();
        receiver.log().only_version = only_version;
        receiver.log().traces.script.extend(only_version.is_none().then_some(Reply::Disconnect));
        let mut settings = to_endpoint(&receiver.origin, first);
        let other = to_endpoint(&receiver.origin, second);
        for (endpoint, other) in settings.endpoints.values_mut().zip(other.endpoints.into_values()) {
            endpoint.as_mut().unwrap().fallback = other.map(|other| (other.url, other.protocol));
        }
        let exporter = start(&settings);
        exporter.spans(batch(1..4));
        assert!(exporter.flush(distant_deadline()));
        assert_eq!(outcome(&exporter.shutdown(snapshot(9, vec![]), distant_deadline())), (3, 0));
        assert_eq!((receiver.span_ids(), warnings(&receiver.origin)), (ids(1..4), vec![]));
        assert!(!receiver.last_metrics().is_empty());
        assert_eq!(receiver.log().headers.last().unwrap()["content-type"] == "application/grpc", is_grpc);
    }
}

#[test]
fn a_404_costs_metrics_that_request_alone() {
    let unimplemented = Reply::Grpc(tonic::Code::Unimplemented, None);
    for (protocol, refusal) in
        [(Protocol::Grpc, unimplemented), (Protocol::HttpProtobuf, Reply::Http(404, None))]
    {
        let (receiver, taken) = (Receiver::up(), [false, true, false, true, false, false, false, true]);
        let replies = taken.map(|is_taken| if is_taken { Reply::Accept } else { refusal.clone() });
        receiver.log().metrics.script.extend(replies);
        let exporter = start(&to_endpoint(&receiver.origin, protocol));
        let flushed = taken.map(|_| {
            exporter.metrics(snapshot(5, vec![]));
            exporter.flush(distant_deadline())
        });
        assert_eq!((flushed, receiver.log().metrics.accepted.len()), (taken, 3));
    }
}

#[test]
fn a_full_queue_counts_every_span_that_it_turns_away() {
    let (receiver, capacity) = (Receiver::up(), 1_000);
    receiver.log().traces.then = Reply::Silence;
    let mut settings = to_endpoint(&receiver.origin, Protocol::HttpProtobuf);
    settings.max_queue_size = Some(capacity as usize);
    let exporter = start(&settings);
    (0..40).for_each(|n| exporter.spans(batch(1 + n * 300..301 + n * 300)));
    exporter.metrics(snapshot(5, vec![]));
    eventually(|| !receiver.log().metrics.accepted.is_empty());
    let lost = total(&receiver.last_metrics(), "rocm.otel.records", "rocm.otel.outcome", Some("lost"));
    assert_eq!((lost as u64, exporter.status().destinations[0].queued_spans), (12_000 - capacity, capacity));
    assert!(matches!(&warnings(&receiver.origin)[..], [only] if only.contains("is full at 1000 spans")));
}
