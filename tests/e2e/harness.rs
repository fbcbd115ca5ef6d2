//! Tests of the harness itself. The other tests rely on it to decode correctly, and to reject what a back end
//! would.

use std::io::{ErrorKind, Read, Write};
use std::net::TcpStream;
use std::panic::catch_unwind;
use std::time::Duration;

use flate2::write::GzEncoder;
use opentelemetry_proto::tonic::trace::v1::TracesData;
use prost::Message;
use rocm_otel_harness::{Mode, Receiver, Run, Telemetry, Transport};
use serde_json::{Value, json};

fn span(id: u64, parent: Option<u64>, name: &str) -> Value {
    json!({
        "traceId": format!("{:032x}", 7),
        "spanId": format!("{id:016x}"),
        "parentSpanId": parent.map(|id| format!("{id:016x}")).unwrap_or_default(),
        "name": name,
        "startTimeUnixNano": id.to_string(),
        "endTimeUnixNano": "1000",
    })
}

/// Three launches, of which the last has no kernel, and a span whose parent is missing.
fn traces() -> Value {
    let mut host = vec![span(99, Some(98), "stray"), span(1, None, "root")];
    host.extend([30, 20, 10].map(|id| span(id, Some(1), "launch")));
    let gpu = [10, 20].map(|id| span(id + 1, Some(id), "gemm"));
    let resource = json!({"attributes": [{"key": "rocm.gpu.index", "value": {"intValue": "1"}}]});
    json!({"resourceSpans": [{"scopeSpans": [{"spans": host}]}, {"resource": resource, "scopeSpans": [{"spans": gpu}]}]})
}

const TREE: &str = "\
root
  launch x2
    gemm [gpu 1]
  launch
stray (parent not exported)
";

fn connect(receiver: &Receiver) -> std::io::Result<TcpStream> {
    TcpStream::connect(receiver.endpoint().trim_start_matches("http://"))
}

/// Returns the HTTP status, or the gRPC one.
fn send(receiver: &Receiver, transport: Transport, gzip: bool, traces: &Value) -> u16 {
    let mut body = traces.to_string().into_bytes();
    if transport != Transport::HttpJson {
        body = serde_json::from_slice::<TracesData>(&body).unwrap().encode_to_vec();
    }
    if gzip {
        let mut encoder = GzEncoder::new(Vec::new(), flate2::Compression::fast());
        encoder.write_all(&body).unwrap();
        body = encoder.finish().unwrap();
    }
    let mut stream = connect(receiver).unwrap();
    let content_type = match transport {
        Transport::Grpc => {
            let runtime = tokio::runtime::Builder::new_current_thread().enable_io().build().unwrap();
            return runtime.block_on(send_grpc(stream, gzip, &body));
        }
        Transport::HttpProtobuf => "application/x-protobuf",
        Transport::HttpJson => "application/json",
    };
    let encoding = if gzip { "content-encoding: gzip\r\n" } else { "" };
    let headers = format!("content-type: {content_type}\r\ncontent-length: {}\r\n{encoding}", body.len());
    write!(stream, "POST /v1/traces HTTP/1.1\r\nhost: localhost\r\n{headers}\r\n").unwrap();
    stream.write_all(&body).unwrap();
    let mut status_line = *b"HTTP/1.1 000";
    stream.read_exact(&mut status_line).unwrap();
    str::from_utf8(&status_line[9..]).unwrap().parse().unwrap()
}

async fn send_grpc(stream: TcpStream, gzip: bool, message: &[u8]) -> u16 {
    stream.set_nonblocking(true).unwrap();
    let stream = tokio::net::TcpStream::from_std(stream).unwrap();
    let (mut client, connection) = h2::client::handshake(stream).await.unwrap();
    tokio::spawn(connection);
    let request =
        hyper::Request::post("http://localhost/opentelemetry.proto.collector.trace.v1.TraceService/Export")
            .header("content-type", "application/grpc")
            .header("grpc-encoding", if gzip { "gzip" } else { "identity" });
    let (response, mut upload) = client.send_request(request.body(()).unwrap(), false).unwrap();
    let frame = [&[u8::from(gzip)][..], &(message.len() as u32).to_be_bytes(), message].concat();
    upload.send_data(frame.into(), true).unwrap();
    let (mut head, mut body) = response.await.unwrap().into_parts();
    if !head.headers.contains_key("grpc-status") {
        while body.data().await.is_some() {}
        head.headers = body.trailers().await.unwrap().unwrap();
    }
    head.headers["grpc-status"].to_str().unwrap().parse().unwrap()
}

#[test]
fn every_transport_gives_the_same_tree_with_or_without_gzip() {
    for (transport, success) in Transport::ALL.into_iter().zip([0, 200, 200]) {
        for gzip in [false, true] {
            let receiver = Receiver::start();
            assert_eq!(send(&receiver, transport, gzip, &traces()), success);
            assert_eq!(receiver.requests()[0].transport, transport);
            assert_eq!(receiver.telemetry().tree().to_string(), TREE, "{transport:?}, gzip: {gzip}");
        }
    }
}

#[test]
fn a_grpc_message_over_4_mib_is_refused() {
    let receiver = Receiver::start();
    let large =
        json!({"resourceSpans": [{"scopeSpans": [{"spans": [span(1, None, &"x".repeat(4 << 20))]}]}]});
    for gzip in [false, true] {
        assert_ne!(send(&receiver, Transport::Grpc, gzip, &large), 0);
    }
    assert!(receiver.requests().is_empty());
}

#[test]
fn a_receiver_that_is_down_delivers_nothing_until_it_recovers() {
    let refusing = Receiver::start_in(Mode::Refuse);
    assert_eq!(connect(&refusing).unwrap_err().kind(), ErrorKind::ConnectionRefused);

    let receiver = Receiver::start_in(Mode::Unavailable);
    assert_eq!(Transport::ALL.map(|transport| send(&receiver, transport, false, &traces())), [14, 503, 503]);
    assert!(receiver.telemetry().spans.is_empty());
    receiver.set_mode(Mode::Accept);
    send(&receiver, Transport::Grpc, false, &traces());
    assert_eq!(receiver.telemetry().tree().to_string(), TREE);
}

#[test]
fn record_counts_sum_the_latest_point_of_each_process() {
    let text = |key: &str, text: &str| json!({"key": key, "value": {"stringValue": text}});
    let line = |process: &str, time: &str, count: &str| {
        let attributes = [text("rocm.span.type", "kernel"), text("rocm.otel.outcome", "lost")];
        let point = json!({"attributes": attributes, "timeUnixNano": time, "asInt": count});
        let metric =
            json!({"name": "rocm.otel.records", "sum": {"aggregationTemporality": 2, "dataPoints": [point]}});
        let resource = json!({"attributes": [text("service.instance.id", process)]});
        format!(
            "{}\n",
            json!({"resourceMetrics": [{"resource": resource, "scopeMetrics": [{"metrics": [metric]}]}]})
        )
    };
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("metrics-a.jsonl"), line("a", "2", "5") + &line("a", "1", "3"))
        .unwrap();
    std::fs::write(folder.path().join("metrics-b.jsonl"), line("b", "1", "10")).unwrap();
    assert_eq!(Telemetry::read_folder(folder.path()).record_counts().get("kernel", "lost"), 15);
}

#[test]
fn a_program_that_overruns_its_time_is_killed_and_fails_the_test() {
    let program = Run::new("sleep").arg("600").without_gpu().timeout(Duration::from_millis(50)).spawn();
    let process = format!("/proc/{}", program.pid());
    let folder = std::fs::read_link(format!("{process}/cwd")).unwrap();
    assert!(catch_unwind(std::panic::AssertUnwindSafe(|| program.finish())).is_err());
    assert!(!std::fs::exists(process).unwrap());
    // A failing test keeps its run's folder.
    std::fs::remove_dir_all(folder.parent().unwrap()).unwrap();
}
