//! An OTLP receiver on loopback. It stores what it gets and decodes that when asked, so it never holds a
//! sender up.

mod server;

use std::net::{Ipv4Addr, SocketAddr};
use std::sync::{Arc, Mutex, mpsc};
use std::{fmt, thread};

use bytes::Bytes;
use hyper::HeaderMap;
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
    Profiles,
}

/// How a receiver behaves.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    /// Takes every valid request.
    Accept,
    /// Takes every valid request, and keeps all but the spans.
    DiscardSpans,
    /// Drops its connections and refuses new ones, as a stopped process does. It keeps its port.
    Refuse,
    /// Reads requests and never answers them.
    Silent,
    /// Answers 503, or gRPC's UNAVAILABLE.
    Unavailable,
    /// Takes connections, and closes each on its first request, as a port forwarder with nothing behind it does.
    HangUp,
    /// Takes metrics, and answers spans with 400, or gRPC's INVALID_ARGUMENT.
    RejectSpans,
    /// Answers 401, and repeats the request's headers and URL, as careless servers do.
    Unauthorized,
    /// Answers 200 with a page of HTML, as a proxy does that wants a login.
    LoginPage,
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

impl Request {
    /// Decodes it.
    pub fn telemetry(&self) -> Telemetry {
        let mut telemetry = Telemetry::default();
        telemetry.add(self.signal, &self.body, self.transport == Transport::HttpJson);
        telemetry.indexed()
    }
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
    /// The server signals here once it has switched to a new mode.
    switched: Mutex<mpsc::Receiver<()>>,
    requests: Requests,
}

impl Receiver {
    /// Starts one that accepts.
    pub fn start() -> Self {
        Self::start_in(Mode::Accept)
    }

    /// Starts one in any mode.
    pub fn start_in(mode: Mode) -> Self {
        Self::start_at(Ipv4Addr::LOCALHOST, mode)
    }

    /// The same, at a loopback address that does not bypass the proxy.
    pub fn start_at_proxied_address(mode: Mode) -> Self {
        Self::start_at(Ipv4Addr::new(127, 0, 0, 2), mode)
    }

    fn start_at(host: Ipv4Addr, mode: Mode) -> Self {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_io().build().unwrap();
        let port = server::Port::reserve(host);
        let address = port.address();
        let (mode, watched_mode) = watch::channel(mode);
        let requests = Requests::default();
        let (switch, switched) = mpsc::channel();
        let server = server::Server { mode: watched_mode, requests: Arc::clone(&requests) };
        thread::spawn(move || runtime.block_on(server.run(port, switch)));
        switched.recv().unwrap();
        Self { address, mode, switched: Mutex::new(switched), requests }
    }

    /// Its URL, without a path.
    pub fn endpoint(&self) -> String {
        format!("http://{}", self.address)
    }

    /// Changes how it treats the requests to come.
    pub fn set_mode(&self, mode: Mode) {
        let switched = self.switched.lock().unwrap();
        self.mode.send_replace(mode);
        switched.recv().unwrap();
    }

    /// The well-formed requests so far, accepted or not.
    pub fn requests(&self) -> Vec<Request> {
        self.requests.lock().unwrap().clone()
    }

    /// Returns the same requests and forgets them, for a run that is too long to keep in memory.
    pub fn take_requests(&self) -> Vec<Request> {
        std::mem::take(&mut self.requests.lock().unwrap())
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
