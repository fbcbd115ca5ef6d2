//! An OTLP receiver on loopback, built on hyper and tonic, that answers as its script says.

use std::collections::VecDeque;
use std::io::Read;
use std::net::SocketAddr;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::{Duration, Instant};

use bytes::Bytes;
use http::{HeaderMap, Request, Response};
use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use hyper_util::rt::{TokioExecutor, TokioIo};
use opentelemetry_proto::tonic::collector::metrics::v1::*;
use opentelemetry_proto::tonic::collector::profiles::v1development::ExportProfilesServiceRequest;
use opentelemetry_proto::tonic::collector::trace::v1::*;
use opentelemetry_proto::tonic::metrics::v1::Metric;
use prost::Message;
use tokio::net::TcpSocket;
use tokio::runtime::Runtime;
use tokio_rustls::TlsAcceptor;
use tonic::body::Body;
use tonic::codec::CompressionEncoding;
use tonic::{Code, Status};

use crate::support::{forget_warnings, from_json};

#[derive(Clone, Debug, Default)]
pub enum Reply {
    #[default]
    Accept,
    AcceptAfter(Duration),
    /// Takes the request but for this many spans.
    Partial(i64),
    /// A status, and `Retry-After`.
    Http(u16, Option<String>),
    /// A code, and the seconds of a `RetryInfo`.
    Grpc(Code, Option<u8>),
    /// `UNAVAILABLE`, with details that are not base64.
    Garbled,
    /// Success, in more bytes than a client may read.
    Endless,
    /// Status 200, with these headers and this body, whatever the request.
    Raw(&'static [(&'static str, &'static str)], Vec<u8>),
    /// The same with this body, as gRPC, and with this `grpc-status` in the trailers.
    Trailed(&'static [(&'static str, &'static str)], Vec<u8>, &'static str),
    /// Status 200, and a body that breaks off.
    CutShort,
    Disconnect,
    Silence,
}

/// The script and the record of one signal.
#[derive(Default)]
pub struct SignalLog<T> {
    pub script: VecDeque<Reply>,
    /// The reply once the script has run out.
    pub then: Reply,
    pub arrivals: Vec<Instant>,
    pub accepted: Vec<T>,
}

#[derive(Default)]
pub struct Log {
    pub traces: SignalLog<ExportTraceServiceRequest>,
    pub metrics: SignalLog<ExportMetricsServiceRequest>,
    /// Not over JSON, which opentelemetry-proto does not read for this signal.
    pub profiles: SignalLog<ExportProfilesServiceRequest>,
    pub headers: Vec<HeaderMap>,
    pub connections: usize,
    /// It hangs up on any larger body, as some firewalls do.
    pub largest_body: Option<usize>,
    /// It hangs up on requests of any other version.
    pub only_version: Option<http::Version>,
}

pub struct Receiver {
    pub address: SocketAddr,
    pub origin: String,
    log: Arc<Mutex<Log>>,
    socket: Option<TcpSocket>,
    runtime: Runtime,
}

impl Receiver {
    /// Holds a port, and refuses connections until [`Receiver::listen`].
    pub fn down(host: &str) -> Self {
        let socket = TcpSocket::new_v4().unwrap();
        socket.bind(format!("{host}:0").parse().unwrap()).unwrap();
        let address = socket.local_addr().unwrap();
        forget_warnings(&address.to_string());
        let runtime =
            tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build().unwrap();
        Self {
            address,
            origin: format!("http://{address}"),
            log: Arc::default(),
            socket: Some(socket),
            runtime,
        }
    }

    pub fn up() -> Self {
        let mut receiver = Self::down("127.0.0.1");
        receiver.listen(None);
        receiver
    }

    pub fn listen(&mut self, tls: Option<TlsAcceptor>) {
        let _context = self.runtime.enter();
        let listener = self.socket.take().unwrap().listen(64).unwrap();
        let log = self.log.clone();
        if tls.is_some() {
            self.origin = format!("https://{}", self.address);
        }
        tokio::spawn(async move {
            loop {
                let (stream, _) = listener.accept().await.unwrap();
                log.lock().unwrap().connections += 1;
                let (log, tls) = (log.clone(), tls.clone());
                tokio::spawn(async move {
                    let service = hyper::service::service_fn(move |request| answer(log.clone(), request));
                    let server = hyper_util::server::conn::auto::Builder::new(TokioExecutor::new());
                    match tls {
                        None => server.serve_connection(TokioIo::new(stream), service).await,
                        Some(tls) => {
                            server.serve_connection(TokioIo::new(tls.accept(stream).await?), service).await
                        }
                    }
                });
            }
        });
    }

    pub fn log(&self) -> MutexGuard<'_, Log> {
        self.log.lock().unwrap()
    }

    /// The ids of the accepted spans, sorted.
    pub fn span_ids(&self) -> Vec<u64> {
        span_ids(&self.log().traces.accepted)
    }

    /// The metrics of the last accepted request.
    pub fn last_metrics(&self) -> Vec<Metric> {
        self.log().metrics.accepted.last().unwrap().resource_metrics[0].scope_metrics[0].metrics.clone()
    }
}

pub fn span_ids(requests: &[ExportTraceServiceRequest]) -> Vec<u64> {
    let scopes =
        requests.iter().flat_map(|request| &request.resource_spans).flat_map(|group| &group.scope_spans);
    let spans = scopes.flat_map(|scope| &scope.spans);
    let mut ids: Vec<_> =
        spans.map(|span| u64::from_be_bytes(span.span_id[..].try_into().unwrap())).collect();
    ids.sort_unstable();
    ids
}

async fn answer(log: Arc<Mutex<Log>>, request: Request<Incoming>) -> Result<Response<Body>, &'static str> {
    if log.lock().unwrap().only_version.is_some_and(|version| version != request.version()) {
        return Err("another protocol");
    }
    log.lock().unwrap().headers.push(request.headers().clone());
    match request.uri().path() {
        "/v1/traces" | "/opentelemetry.proto.collector.trace.v1.TraceService/Export" => {
            export(log, |log| &mut log.traces, request).await
        }
        "/v1/metrics" | "/opentelemetry.proto.collector.metrics.v1.MetricsService/Export" => {
            export(log, |log| &mut log.metrics, request).await
        }
        "/v1development/profiles"
        | "/opentelemetry.proto.collector.profiles.v1development.ProfilesService/Export" => {
            export(log, |log| &mut log.profiles, request).await
        }
        other => panic!("no such path: {other}"),
    }
}

async fn export<T: Message + Default + serde::de::DeserializeOwned + 'static>(
    log: Arc<Mutex<Log>>,
    side: fn(&mut Log) -> &mut SignalLog<T>,
    request: Request<Incoming>,
) -> Result<Response<Body>, &'static str> {
    let (head, body) = request.into_parts();
    let mut body = body.collect().await.map_err(|_| "cut short")?.to_bytes();
    let reply = {
        let mut log = log.lock().unwrap();
        if log.largest_body.is_some_and(|largest| body.len() > largest) {
            return Err("too large");
        }
        let side = side(&mut log);
        side.arrivals.push(Instant::now());
        side.script.pop_front().unwrap_or_else(|| side.then.clone())
    };
    // Like some real servers, it repeats the credentials when it refuses.
    let complaint = format!("refused\n{:?}", head.headers.get("authorization"));
    let mut response = ExportTraceServiceResponse::default();
    match reply {
        Reply::Accept | Reply::Grpc(..) => {}
        Reply::AcceptAfter(delay) => tokio::time::sleep(delay).await,
        Reply::Partial(rejected_spans) => {
            response.partial_success =
                Some(ExportTracePartialSuccess { rejected_spans, error_message: "too old".into() });
        }
        Reply::Http(status, retry_after) => {
            let builder =
                retry_after.iter().fold(Response::builder(), |head, after| head.header("retry-after", after));
            return Ok(builder.status(status).body(Body::new(Full::from(complaint))).unwrap());
        }
        Reply::Endless => {
            let error_message = "x".repeat(5 << 20);
            response.partial_success = Some(ExportTracePartialSuccess { rejected_spans: 0, error_message });
        }
        Reply::Garbled => {
            let head = Response::builder().header("grpc-status", "14").header("grpc-status-details-bin", "?");
            return Ok(head.body(Body::empty()).unwrap());
        }
        Reply::Raw(headers, body) => return Ok(with(headers, Body::new(Full::from(body)))),
        Reply::Trailed(headers, body, status) => {
            let trailers = HeaderMap::from_iter([(Status::GRPC_STATUS, status.parse().unwrap())]);
            let body = Full::from(body).with_trailers(std::future::ready(Some(Ok(trailers))));
            return Ok(with(headers, Body::new(body)));
        }
        Reply::CutShort => {
            let end = async {
                tokio::time::sleep(Duration::from_millis(50)).await;
                Some(Err(Status::aborted("cut short")))
            };
            let start = Full::from("\n").map_err(|never| match never {}).with_trailers(end);
            return Ok(with(&[("content-length", "9")], Body::new(start.map_frame(|frame| frame))));
        }
        Reply::Disconnect => return Err("disconnect"),
        Reply::Silence => std::future::pending().await,
    }
    let accept = move |message: T| side(&mut log.lock().unwrap()).accepted.push(message);
    let content_type = head.headers["content-type"].clone();
    if content_type == "application/grpc" {
        let method = tower::service_fn(move |request: tonic::Request<T>| {
            std::future::ready(match reply {
                Reply::Grpc(code, delay) => Err(Status::with_details(code, &complaint, retry_info(delay))),
                _ => {
                    accept(request.into_inner());
                    Ok(tonic::Response::new(response.clone()))
                }
            })
        });
        let mut grpc = tonic::server::Grpc::new(tonic_prost::ProstCodec::default())
            .accept_compressed(CompressionEncoding::Gzip);
        return Ok(grpc.unary(method, Request::from_parts(head, Full::new(body))).await);
    }
    if head.headers.get("content-encoding").is_some_and(|encoding| encoding == "gzip") {
        let mut plain = Vec::new();
        flate2::read::GzDecoder::new(&body[..]).read_to_end(&mut plain).unwrap();
        body = plain.into();
    }
    let encoded = if content_type == "application/json" {
        accept(from_json(&body));
        serde_json::to_vec(&response).unwrap()
    } else {
        assert_eq!(content_type, "application/x-protobuf");
        accept(T::decode(body).unwrap());
        response.encode_to_vec()
    };
    Ok(Response::builder().header("content-type", content_type).body(Body::new(Full::from(encoded))).unwrap())
}

fn with(headers: &[(&str, &str)], body: Body) -> Response<Body> {
    headers
        .iter()
        .fold(Response::builder(), |head, (name, value)| head.header(*name, *value))
        .body(body)
        .unwrap()
}

/// A `google.rpc.Status` whose one detail is a `RetryInfo`.
fn retry_info(seconds: Option<u8>) -> Bytes {
    let field = |number: u8, body: &[u8]| [&[number << 3 | 2, body.len() as u8], body].concat();
    let status = seconds.map(|seconds| {
        let info = field(1, &[8, seconds]);
        field(3, &[field(1, b"type.googleapis.com/google.rpc.RetryInfo"), field(2, &info)].concat())
    });
    status.unwrap_or_default().into()
}
