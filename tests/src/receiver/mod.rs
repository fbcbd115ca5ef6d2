//! An OTLP receiver on loopback. It stores what it gets and decodes that when asked, so it never holds a
//! sender up.

mod server;

use std::net::{Ipv4Addr, SocketAddr};
use std::sync::{Arc, Mutex};
use std::{fmt, thread};

use bytes::Bytes;
use hyper::HeaderMap;
use tokio::net::TcpSocket;
use tokio::sync::watch;

use crate::Telemetry;
use crate::telemetry::poll;

/// A way for OTLP to travel. A receiver takes all of them on its one port.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub enum Transport {
    Grpc,
    HttpProtobuf,
    HttpJson,
}

impl Transport {
    /// Every transport.
    pub const ALL: [Self; 3] = [Self::Grpc, Self::HttpProtobuf, Self::HttpJson];

    /// Its value for `OTEL_EXPORTER_OTLP_PROTOCOL`.
    pub fn protocol(self) -> &'static str {
        match self {
            Self::Grpc => "grpc",
            Self::HttpProtobuf => "http/protobuf",
            Self::HttpJson => "http/json",
        }
    }
}

/// What a request carries.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub enum Signal {
    Traces,
    Metrics,
}

/// How a receiver behaves.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    /// Takes every valid request.
    Accept,
    /// Takes every valid request, and keeps only the metrics.
    DiscardSpans,
    /// Holds its port without listening, so that connections are refused. Only a first mode can be this.
    Refuse,
    /// Reads requests and never answers them.
    Silent,
    /// Answers 503, or gRPC's UNAVAILABLE.
    Unavailable,
    /// Answers 401, and repeats the request's headers and URL, as careless servers do.
    Unauthorized,
    /// Takes only spans, as Jaeger does.
    NoMetrics,
    /// Speaks only HTTP/2, as a gRPC port does.
    OnlyGrpc,
    /// Speaks only HTTP/1.1.
    OnlyHttp,
}

/// A request that reached the receiver.
#[derive(Clone)]
pub struct Request {
    /// How it came.
    pub transport: Transport,
    /// What it carries.
    pub signal: Signal,
    /// Its URL's path.
    pub path: String,
    /// Its headers, or gRPC metadata.
    pub headers: HeaderMap,
    /// Its message, decompressed.
    pub body: Bytes,
    /// Whether the receiver answered with success.
    pub accepted: bool,
}

impl fmt::Debug for Request {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let Self { transport, path, body, accepted, .. } = self;
        write!(out, "{transport:?} {path}, {} bytes, accepted: {accepted}", body.len())
    }
}

type Requests = Arc<Mutex<Vec<Request>>>;

/// A receiver on a port of its own, until it is dropped. As in the Collector, a gRPC message may have 4 MiB
/// and an HTTP body 20 MiB.
#[derive(Debug)]
pub struct Receiver {
    address: SocketAddr,
    mode: watch::Sender<Mode>,
    requests: Requests,
}

impl Receiver {
    /// Starts one that accepts.
    pub fn start() -> Self {
        Self::start_in(Mode::Accept)
    }

    /// Starts one in any mode.
    pub fn start_in(mode: Mode) -> Self {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_io().build().unwrap();
        let socket = TcpSocket::new_v4().unwrap();
        socket.bind((Ipv4Addr::LOCALHOST, 0).into()).unwrap();
        let address = socket.local_addr().unwrap();
        let (mode, watched_mode) = watch::channel(mode);
        let requests = Requests::default();
        let (listening, started) = std::sync::mpsc::channel();
        let server = server::Server { mode: watched_mode, requests: Arc::clone(&requests) };
        thread::spawn(move || runtime.block_on(server.run(socket, listening)));
        if *mode.borrow() != Mode::Refuse {
            started.recv().unwrap();
        }
        Self { address, mode, requests }
    }

    /// Its URL, without a path.
    pub fn endpoint(&self) -> String {
        format!("http://{}", self.address)
    }

    /// Changes how it treats the requests to come.
    pub fn set_mode(&self, mode: Mode) {
        assert_ne!(mode, Mode::Refuse, "a socket that has stopped listening can't keep its port");
        self.mode.send_replace(mode);
    }

    /// The well-formed requests so far, accepted or not.
    pub fn requests(&self) -> Vec<Request> {
        self.requests.lock().unwrap().clone()
    }

    /// Decodes what it has accepted so far.
    pub fn telemetry(&self) -> Telemetry {
        let mut telemetry = Telemetry::default();
        for request in self.requests().iter().filter(|request| request.accepted) {
            telemetry.add(request.signal, &request.body, request.transport == Transport::HttpJson);
        }
        telemetry.indexed()
    }

    /// Waits until what it has accepted satisfies `condition`, and fails the test after a minute.
    #[track_caller]
    pub fn wait_until(&self, condition: impl FnMut(&Telemetry) -> bool) -> Telemetry {
        poll(|| self.telemetry(), condition)
    }

    /// Waits until `count` requests have come, accepted or not.
    #[track_caller]
    pub fn wait_for_requests(&self, count: usize) -> Vec<Request> {
        poll(|| self.requests(), |requests| requests.len() >= count)
    }
}
