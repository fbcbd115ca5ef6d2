//! HTTP exchanges with one receiver: the proxy, TLS, and one connection that is kept for reuse.

use std::error::Error;
use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, ToSocketAddrs};
use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::Bytes;
use http::header::{HOST, PROXY_AUTHORIZATION, USER_AGENT};
use http::{HeaderMap, HeaderName, HeaderValue, Method, Request, Response, Uri};
use http_body_util::{BodyExt, Collected, Full, LengthLimitError, Limited};
use hyper::client::conn::{http1, http2};
use hyper::rt::Executor;
use hyper_util::client::proxy::matcher::{Intercept, Matcher};
use hyper_util::rt::TokioIo;
use rocm_otel_config::{Endpoint, Network, Protocol, Signal};
use rocm_otel_preload::StdioPlaceholders;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio_rustls::rustls::pki_types::ServerName;

use super::executor::LocalExecutor;
use super::secrets::Secrets;
use super::socket::{Socket, Stream};
use super::{CONNECTION_LOST, Failure, Transport, Verdict, grpc, tls};

/// The specification's cap on a response.
pub(super) const MAX_RESPONSE_BYTES: usize = 4 << 20;
/// A timeout that expires, or nearly, doubles up to this, the specification's default. Otherwise a receiver that is
/// a little slower than the timeout would get the first request over and over, and none of the rest.
const MAX_GROWN_TIMEOUT: Duration = Duration::from_secs(10);

type Body = Full<Bytes>;
pub(super) type HttpResponse = Response<Collected<Bytes>>;

/// A receiver of one signal.
pub(crate) struct Target {
    pub(super) endpoint: Endpoint,
    pub(super) signal: Signal,
    pub(super) uri: Uri,
    headers: HeaderMap,
    proxy: Option<Intercept>,
    pub(super) secrets: Secrets,
}

fn host(uri: &Uri) -> &str {
    uri.host().unwrap_or_default().trim_matches(['[', ']'])
}

fn is_https(uri: &Uri) -> bool {
    uri.scheme_str() == Some("https")
}

fn port(uri: &Uri) -> u16 {
    uri.port_u16().unwrap_or(if is_https(uri) { 443 } else { 80 })
}

fn proxy(network: &Network, uri: &Uri) -> Option<Intercept> {
    let Network { http_proxy, https_proxy, all_proxy, no_proxy, .. } = network;
    Matcher::builder().all(all_proxy).http(http_proxy).https(https_proxy).no(no_proxy).build().intercept(uri)
}

/// The header by which a signal that is still in development names its schema.
fn schema_version(signal: Signal) -> Option<(HeaderName, HeaderValue)> {
    match signal {
        Signal::Traces | Signal::Metrics => None,
        Signal::Profiles => Some((
            HeaderName::from_static("otlp-profiles-development-version"),
            HeaderValue::from_static("1"),
        )),
    }
}

impl Target {
    pub fn new(endpoint: &Endpoint, signal: Signal) -> Result<Arc<Self>, crate::Error> {
        let uri = endpoint.url.parse::<Uri>().ok().filter(|uri| uri.scheme().is_some());
        let uri = uri.ok_or_else(|| crate::Error::new("the endpoint is not a URL"))?;
        let mut headers = HeaderMap::new();
        headers
            .insert(USER_AGENT, HeaderValue::from_static(concat!("rocm-otel/", env!("CARGO_PKG_VERSION"))));
        headers.extend(schema_version(signal));
        for (name, value) in endpoint.headers.iter() {
            let invalid = || crate::Error::new(format!("the header {name:?} is not valid in HTTP"));
            let mut value = HeaderValue::try_from(value).map_err(|_| invalid())?;
            value.set_sensitive(true);
            let name = HeaderName::try_from(name).map_err(|_| invalid())?;
            headers.try_insert(name, value).map_err(|_| invalid())?;
        }
        // To a proxy, these names would mean the proxy's own machine.
        let is_local = matches!(host(&uri), "localhost" | "127.0.0.1" | "::1");
        let proxy = if is_local { None } else { proxy(&endpoint.network, &uri) };
        let for_proxy = proxy.as_ref().and_then(|proxy| proxy.basic_auth()?.to_str().ok());
        let values = endpoint.headers.iter().map(|(_, value)| value).chain(for_proxy);
        let secrets = Secrets::new(values, uri.query().unwrap_or_default());
        let mut endpoint = endpoint.clone();
        tls::make_paths_absolute(&mut endpoint);
        Ok(Arc::new(Self { endpoint, signal, uri, headers, proxy, secrets }))
    }

    /// A transport with a connection of its own, made when it is first needed.
    pub fn transport(self: &Arc<Self>) -> Box<dyn Transport> {
        let client = Client { target: Arc::clone(self), timeout: self.endpoint.timeout, connection: None };
        if self.is_grpc() { Box::new(grpc::Grpc(client)) } else { Box::new(super::http::Http(client)) }
    }

    /// The receiver's host and port.
    pub fn server(&self) -> (&str, u16) {
        (host(&self.uri), port(&self.uri))
    }

    fn is_grpc(&self) -> bool {
        self.endpoint.protocol == Protocol::Grpc
    }

    fn proxy_authorization(&self) -> Option<&HeaderValue> {
        self.proxy.as_ref()?.basic_auth()
    }

    /// Whether a proxy relays each request. All but plain HTTP/1.1 goes through a tunnel.
    fn is_forwarded_by_proxy(&self) -> bool {
        self.proxy.is_some() && !is_https(&self.uri) && !self.is_grpc()
    }

    fn request(&self, uri: &Uri, headers: &HeaderMap, body: &Bytes) -> Request<Body> {
        let mut request = Request::new(Full::new(body.clone()));
        *request.method_mut() = Method::POST;
        *request.uri_mut() = match uri.path_and_query() {
            Some(path) if !self.is_grpc() && !self.is_forwarded_by_proxy() => path.clone().into(),
            _ => uri.clone(),
        };
        let all = request.headers_mut();
        if let Some(authority) = uri.authority().filter(|_| !self.is_grpc()) {
            all.extend(HeaderValue::try_from(authority.as_str()).map(|value| (HOST, value)));
        }
        if self.is_forwarded_by_proxy() {
            all.extend(self.proxy_authorization().map(|value| (PROXY_AUTHORIZATION, value.clone())));
        }
        all.extend(self.headers.clone());
        all.extend(headers.clone());
        request
    }
}

pub(super) struct Client {
    pub target: Arc<Target>,
    /// The time that the next request may take.
    pub timeout: Duration,
    connection: Option<Connection>,
}

impl Client {
    /// Posts `body` and reads the whole answer, within the timeout.
    pub fn post(&mut self, uri: &Uri, headers: &HeaderMap, body: &Bytes) -> Result<HttpResponse, Failure> {
        let deadline = Instant::now() + self.timeout;
        let result = self.post_by(deadline, uri, headers, body);
        // gRPC's receivers know the deadline, and may give up just before it.
        if Instant::now() + self.timeout / 10 >= deadline {
            self.timeout = self.timeout.max((self.timeout * 2).min(MAX_GROWN_TIMEOUT));
        }
        result
    }

    fn post_by(
        &mut self,
        deadline: Instant,
        uri: &Uri,
        headers: &HeaderMap,
        body: &Bytes,
    ) -> Result<HttpResponse, Failure> {
        loop {
            let is_reused = self.connection.is_some();
            let mut connection = match self.connection.take() {
                Some(connection) => connection,
                None => Connection::open(&self.target, deadline)?,
            };
            let exchange = connection.sender.exchange(self.target.request(uri, headers, body));
            match connection.executor.run(deadline, exchange)? {
                Ok(answer) => {
                    self.connection = Some(connection);
                    return Ok(answer);
                }
                // Receivers close idle connections, which is no reason to back off.
                Err(failure) if is_reused && failure.verdict != Verdict::Rejected => {}
                Err(failure) => return Err(failure),
            }
        }
    }
}

enum Sender {
    Http1(http1::SendRequest<Body>),
    Http2(http2::SendRequest<Body>),
}

impl Sender {
    async fn exchange(&mut self, request: Request<Body>) -> Result<HttpResponse, Failure> {
        let response = match self {
            Self::Http1(sender) => {
                sender.ready().await.map_err(broken)?;
                sender.send_request(request).await
            }
            Self::Http2(sender) => {
                sender.ready().await.map_err(broken)?;
                sender.send_request(request).await
            }
        };
        let (head, body) = response.map_err(broken)?.into_parts();
        let body = match Limited::new(body, MAX_RESPONSE_BYTES).collect().await {
            Ok(body) => body,
            Err(error) if error.is::<LengthLimitError>() => {
                return Err(Failure::new(
                    Verdict::Rejected,
                    "response_too_large",
                    "the answer is over 4 MiB",
                ));
            }
            // A failure's status says enough. Only the body of a success tells what was taken, and by whom.
            Err(_) if !head.status.is_success() => Collected::default(),
            Err(error) => return Err(broken(&*error)),
        };
        Ok(Response::from_parts(head, body))
    }
}

fn broken(error: impl Error) -> Failure {
    let causes = std::iter::successors(error.source(), |&cause| cause.source());
    let why = causes.last().map_or_else(|| error.to_string(), ToString::to_string);
    Failure::new(Verdict::Retry(None), CONNECTION_LOST, format_args!("the connection failed: {why}"))
}

trait Io: AsyncRead + AsyncWrite + Send + Unpin {}
impl<T: AsyncRead + AsyncWrite + Send + Unpin> Io for T {}

struct Connection {
    sender: Sender,
    executor: LocalExecutor,
}

impl Connection {
    fn open(target: &Target, deadline: Instant) -> Result<Self, Failure> {
        let socket = match target.proxy.as_ref().map(Intercept::uri) {
            None => connect(&target.uri, deadline)?,
            Some(proxy) if proxy.scheme_str() == Some("http") => connect(proxy, deadline)
                .map_err(|why| proxy_failure(format_args!("is out of reach: {why}")))?,
            Some(_) => return Err(proxy_failure(format_args!("must have an http:// URL"))),
        };
        let mut executor = LocalExecutor::new(Arc::clone(&socket));
        let spawner = executor.spawner.clone();
        let handshakes = async {
            let mut io: Box<dyn Io> = Box::new(Stream(socket));
            if target.proxy.is_some() && !target.is_forwarded_by_proxy() {
                let (sender, connection) = http1::handshake(TokioIo::new(io)).await.map_err(broken)?;
                spawner.execute(connection.with_upgrades());
                io = tunnel(sender, target).await?;
            }
            if is_https(&target.uri) {
                let name = ServerName::try_from(host(&target.uri).to_owned()).map_err(tls::failure)?;
                let protocol: &[u8] = if target.is_grpc() { b"h2" } else { b"http/1.1" };
                let connector = tls::connector(&target.endpoint, protocol)?;
                io = Box::new(connector.connect(name, io).await.map_err(tls::failure)?);
            }
            if target.is_grpc() {
                let (sender, connection) =
                    http2::handshake(spawner.clone(), TokioIo::new(io)).await.map_err(broken)?;
                spawner.execute(connection);
                Ok(Sender::Http2(sender))
            } else {
                let (sender, connection) = http1::handshake(TokioIo::new(io)).await.map_err(broken)?;
                spawner.execute(connection);
                Ok::<_, Failure>(Sender::Http1(sender))
            }
        };
        Ok(Self { sender: executor.run(deadline, handshakes)??, executor })
    }
}

/// Tries each address of the host, with a fair share of the time that is left.
fn connect(uri: &Uri, deadline: Instant) -> Result<Arc<Socket>, Failure> {
    // The resolver reads the environment, which the host may be changing.
    let addresses = if host(uri).eq_ignore_ascii_case("localhost") {
        let loopback: [IpAddr; 2] = [Ipv4Addr::LOCALHOST.into(), Ipv6Addr::LOCALHOST.into()];
        Ok(Vec::from(loopback.map(|address| (address, port(uri)).into())).into_iter())
    } else {
        // The resolver opens files and sockets of its own.
        let _placeholders = StdioPlaceholders::hold();
        (host(uri), port(uri)).to_socket_addrs()
    };
    let addresses: Vec<_> =
        addresses.map_err(|why| Failure::new(Verdict::Unreachable, "dns", why))?.collect();
    let mut error = io::Error::from(io::ErrorKind::AddrNotAvailable);
    for (tried, &address) in addresses.iter().enumerate() {
        let now = Instant::now();
        let share = deadline.saturating_duration_since(now) / (addresses.len() - tried) as u32;
        match Socket::connect(address, now + share) {
            Ok(socket) => return Ok(socket),
            // A refusal says more than the lack of a route to another address family.
            Err(_) if error.kind() == io::ErrorKind::ConnectionRefused => {}
            Err(latest) => error = latest,
        }
    }
    Err(Failure::new(Verdict::Unreachable, "connect", error))
}

async fn tunnel(mut proxy: http1::SendRequest<Body>, target: &Target) -> Result<Box<dyn Io>, Failure> {
    let authority = format!("{}:{}", target.uri.host().unwrap_or_default(), port(&target.uri));
    let mut request =
        Request::connect(&authority).header(HOST, &authority).body(Body::default()).map_err(broken)?;
    request
        .headers_mut()
        .extend(target.proxy_authorization().map(|value| (PROXY_AUTHORIZATION, value.clone())));
    let response = proxy.send_request(request).await.map_err(broken)?;
    if !response.status().is_success() {
        return Err(proxy_failure(format_args!("answered {}", response.status())));
    }
    Ok(Box::new(TokioIo::new(hyper::upgrade::on(response).await.map_err(broken)?)))
}

fn proxy_failure(what: std::fmt::Arguments<'_>) -> Failure {
    Failure::new(Verdict::Unreachable, "proxy", format_args!("the proxy {what}"))
}
