//! The receiver's server: hyper for connections, and tonic for gRPC's framing, compression and size limit.

use std::io::Read;
use std::net::{Ipv4Addr, SocketAddr};
use std::sync::mpsc;

use bytes::{Buf, Bytes};
use http_body_util::{BodyExt, Full, Limited};
use hyper::body::Incoming;
use hyper::header::{CONTENT_ENCODING, CONTENT_TYPE};
use hyper::{Method, Response, StatusCode};
use hyper_util::rt::{TokioExecutor, TokioIo};
use hyper_util::server::conn::auto;
use tokio::net::{TcpListener, TcpSocket};
use tokio::sync::watch;
use tokio::task::JoinSet;
use tonic::Status;
use tonic::body::Body;
use tonic::codec::{Codec, CompressionEncoding, DecodeBuf, Decoder, EncodeBuf, Encoder};

use super::{Mode, Request, Requests, Signal, Transport};

const HTTP_BODY_LIMIT: usize = 20 << 20;

/// A port that stays the receiver's while nothing listens there.
pub struct Port(TcpSocket);

impl Port {
    pub fn reserve(host: Ipv4Addr) -> Self {
        let socket = TcpSocket::new_v4().unwrap();
        socket.bind((host, 0).into()).unwrap();
        // Set before the bind, this could get a port that another receiver has.
        socket.set_reuseport(true).unwrap();
        Self(socket)
    }

    pub fn address(&self) -> SocketAddr {
        self.0.local_addr().unwrap()
    }

    fn listen(&self) -> TcpListener {
        let socket = TcpSocket::new_v4().unwrap();
        socket.set_reuseport(true).unwrap();
        socket.bind(self.address()).unwrap();
        socket.listen(1024).unwrap()
    }
}

#[derive(Clone)]
pub struct Server {
    pub mode: watch::Receiver<Mode>,
    pub requests: Requests,
}

impl Server {
    /// Serves until the mode's sender is dropped, and signals `switched` each time that a mode takes effect.
    pub async fn run(self, port: Port, switched: mpsc::Sender<()>) {
        let (mut mode, mut listening) = (self.mode.clone(), JoinSet::new());
        loop {
            if *mode.borrow_and_update() == Mode::Refuse {
                listening.shutdown().await;
            } else if listening.is_empty() {
                listening.spawn(self.clone().accept(port.listen()));
            }
            let _ = switched.send(());
            if mode.changed().await.is_err() {
                return;
            }
        }
    }

    /// The connections end with this future.
    async fn accept(self, listener: TcpListener) {
        let mut connections = JoinSet::new();
        loop {
            let (stream, _) = listener.accept().await.unwrap();
            let _ = stream.set_nodelay(true);
            let (server, mode) = (self.clone(), *self.mode.borrow());
            let service = hyper::service::service_fn(move |request| server.clone().answer(request));
            while connections.try_join_next().is_some() {}
            connections.spawn(async move {
                // A sender may hang up at any point.
                let builder = auto::Builder::new(TokioExecutor::new());
                let builder = match mode {
                    Mode::OnlyGrpc => builder.http2_only(),
                    Mode::OnlyHttp => builder.http1_only(),
                    _ => builder,
                };
                let _ = builder.serve_connection(TokioIo::new(stream), service).await;
            });
        }
    }

    async fn answer(self, request: hyper::Request<Incoming>) -> Result<Response<Body>, &'static str> {
        let content_type = request.headers().get(CONTENT_TYPE).map(|value| value.as_bytes());
        let mode = *self.mode.borrow();
        if mode == Mode::HangUp {
            return Err("as told");
        }
        if mode == Mode::Unauthorized {
            let echo = Full::new(Bytes::from(format!("{} {:?}", request.uri(), request.headers())));
            return Ok(Response::builder().status(StatusCode::UNAUTHORIZED).body(Body::new(echo)).unwrap());
        }
        if mode == Mode::LoginPage {
            request.into_body().collect().await.map_err(|_| "cut short")?;
            let page = Body::new(Full::new(Bytes::from("<html>Sign in</html>")));
            return Ok(Response::builder().header(CONTENT_TYPE, "text/html").body(page).unwrap());
        }
        let answer = match content_type.unwrap_or_default() {
            _ if request.method() != Method::POST => Err(StatusCode::METHOD_NOT_ALLOWED),
            b"application/grpc" | b"application/grpc+proto" => Ok(self.grpc(request).await),
            b"application/x-protobuf" => self.http(request, Transport::HttpProtobuf).await,
            b"application/json" => self.http(request, Transport::HttpJson).await,
            _ => Err(StatusCode::UNSUPPORTED_MEDIA_TYPE),
        };
        Ok(answer.unwrap_or_else(|status| Response::builder().status(status).body(Body::empty()).unwrap()))
    }

    async fn grpc(self, request: hyper::Request<Incoming>) -> Response<Body> {
        let (path, headers) = (request.uri().path().to_owned(), request.headers().clone());
        let signal = match path.as_str() {
            "/opentelemetry.proto.collector.trace.v1.TraceService/Export" => Signal::Traces,
            "/opentelemetry.proto.collector.metrics.v1.MetricsService/Export" => Signal::Metrics,
            "/opentelemetry.proto.collector.profiles.v1development.ProfilesService/Export" => {
                Signal::Profiles
            }
            _ => return Status::unimplemented(path).into_http(),
        };
        let export = tower::service_fn(|message: tonic::Request<Bytes>| {
            let (path, headers, body) = (path.clone(), headers.clone(), message.into_inner());
            let request =
                Request { transport: Transport::Grpc, signal, path, headers, body, accepted: false };
            let taken = self.take(request);
            async {
                taken.await.map(tonic::Response::new).map_err(|status| match status {
                    StatusCode::BAD_REQUEST => Status::invalid_argument("as told"),
                    StatusCode::NOT_FOUND => Status::unimplemented("no metrics"),
                    _ => Status::unavailable("as told"),
                })
            }
        });
        let mut grpc = tonic::server::Grpc::new(RawCodec).accept_compressed(CompressionEncoding::Gzip);
        grpc.unary(export, request).await
    }

    async fn http(
        self,
        request: hyper::Request<Incoming>,
        transport: Transport,
    ) -> Result<Response<Body>, StatusCode> {
        let (head, body) = request.into_parts();
        let (path, headers) = (head.uri.path().to_owned(), head.headers);
        let signal = match path.rsplit_once("/v1/") {
            Some((_, "traces")) => Signal::Traces,
            Some((_, "metrics")) => Signal::Metrics,
            _ if path.ends_with("/v1development/profiles") => Signal::Profiles,
            _ => return Err(StatusCode::NOT_FOUND),
        };
        let body = Limited::new(body, HTTP_BODY_LIMIT).collect().await;
        let body = body.map_err(|_| StatusCode::PAYLOAD_TOO_LARGE)?.to_bytes();
        let body = match headers.get(CONTENT_ENCODING) {
            None => body,
            Some(encoding) if encoding == "gzip" => gunzip(&body)?,
            Some(_) => return Err(StatusCode::UNSUPPORTED_MEDIA_TYPE),
        };
        let response = Response::builder().header(CONTENT_TYPE, &headers[CONTENT_TYPE]);
        self.take(Request { transport, signal, path, headers, body, accepted: false }).await?;
        let empty_message = if transport == Transport::HttpJson { "{}" } else { "" };
        Ok(response.body(Body::new(Full::new(Bytes::from(empty_message)))).unwrap())
    }

    /// Stores a request, and says whether it is accepted.
    async fn take(&self, request: Request) -> Result<(), StatusCode> {
        let mode = *self.mode.borrow();
        let answer = match (mode, request.signal) {
            (Mode::DiscardSpans, Signal::Traces) => return Ok(()),
            (Mode::RejectSpans, Signal::Traces) => Err(StatusCode::BAD_REQUEST),
            (Mode::Silent | Mode::Unavailable | Mode::Refuse, _) => Err(StatusCode::SERVICE_UNAVAILABLE),
            (Mode::NoMetrics, Signal::Metrics | Signal::Profiles) => Err(StatusCode::NOT_FOUND),
            _ => Ok(()),
        };
        self.requests.lock().unwrap().push(Request { accepted: answer.is_ok(), ..request });
        if mode == Mode::Silent {
            std::future::pending::<()>().await;
        }
        answer
    }
}

fn gunzip(compressed: &[u8]) -> Result<Bytes, StatusCode> {
    let mut body = Vec::new();
    match flate2::read::GzDecoder::new(compressed).read_to_end(&mut body) {
        Ok(length) if length > HTTP_BODY_LIMIT => Err(StatusCode::PAYLOAD_TOO_LARGE),
        Ok(_) => Ok(body.into()),
        Err(_) => Err(StatusCode::BAD_REQUEST),
    }
}

/// Leaves requests as bytes, and answers with an empty message, which means full success.
struct RawCodec;

impl Codec for RawCodec {
    type Encode = ();
    type Decode = Bytes;
    type Encoder = Self;
    type Decoder = Self;

    fn encoder(&mut self) -> Self {
        Self
    }

    fn decoder(&mut self) -> Self {
        Self
    }
}

impl Encoder for RawCodec {
    type Item = ();
    type Error = Status;

    fn encode(&mut self, (): (), _: &mut EncodeBuf) -> Result<(), Status> {
        Ok(())
    }
}

impl Decoder for RawCodec {
    type Item = Bytes;
    type Error = Status;

    fn decode(&mut self, message: &mut DecodeBuf) -> Result<Option<Bytes>, Status> {
        Ok(Some(message.copy_to_bytes(message.remaining())))
    }
}
