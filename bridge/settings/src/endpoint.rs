//! Where and how one signal is sent over the network.

use std::fmt;
use std::path::PathBuf;
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use http::Uri;
use percent_encoding::percent_decode_str;

use crate::reader::{Reader, standard};
use crate::{Compression, Invalid, MAX_DURATION, Network, Protocol, lists, quantity, var};

const GRPC_PORT: u16 = 4317;
const HTTP_PORT: u16 = 4318;
const TLS_PORT: u16 = 443;
/// Where vLLM writes its `--otlp-traces-endpoint`. Unless told a protocol, it speaks gRPC there, and without
/// TLS unless the scheme is `https`.
const VLLM_VARIABLE: &str = "OTEL_EXPORTER_OTLP_TRACES_ENDPOINT";

/// Request headers, valid for HTTP, with distinct lower-case names. `Debug` leaves the values out.
#[derive(Clone, Default, PartialEq, Eq)]
pub struct Headers(pub Vec<(String, String)>);

impl Headers {
    /// Each name and value.
    pub fn iter(&self) -> impl Iterator<Item = (&str, &str)> {
        self.0.iter().map(|(name, value)| (name.as_str(), value.as_str()))
    }
}

impl fmt::Debug for Headers {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_map().entries(self.iter().map(|(name, _)| (name, "<redacted>"))).finish()
    }
}

/// An OTLP receiver for one signal.
#[derive(Clone, PartialEq, Eq)]
pub struct Endpoint {
    /// `http://` or `https://`, then the host. Over HTTP the signal's whole path follows; over gRPC
    /// nothing does. A user and password have been moved to an `authorization` header.
    pub url: String,
    /// The transport.
    pub protocol: Protocol,
    /// Sent with each request.
    pub headers: Headers,
    /// The time allowed for one batch. "No limit" is [`MAX_DURATION`].
    pub timeout: Duration,
    /// How requests are compressed.
    pub compression: Compression,
    /// A PEM file of certificates to trust.
    pub certificate: Option<PathBuf>,
    /// A PEM file with the client's certificate chain. Set only together with `client_key`.
    pub client_certificate: Option<PathBuf>,
    /// A PEM file with the client's private key.
    pub client_key: Option<PathBuf>,
    /// The machine's proxies and roots.
    pub network: Network,
}

impl Endpoint {
    /// The URL for messages: without its query, which may hold a token.
    pub fn address(&self) -> &str {
        self.url.split_once('?').map_or(&self.url, |(address, _)| address)
    }
}

impl fmt::Debug for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Endpoint")
            .field("url", &self.address())
            .field("protocol", &self.protocol)
            .field("headers", &self.headers)
            .field("timeout", &self.timeout)
            .field("compression", &self.compression)
            .field("certificate", &self.certificate)
            .field("client_certificate", &self.client_certificate)
            .field("client_key", &self.client_key)
            .field("network", &self.network)
            .finish()
    }
}

/// The variables of one signal, `traces` or `metrics`.
pub(crate) struct Signal {
    name: &'static str,
    protocol: Option<Protocol>,
    target: Option<Target>,
}

struct Target {
    url: String,
    protocol: Protocol,
    authorization: Option<String>,
}

impl Signal {
    pub(crate) fn read(reader: &mut Reader, name: &'static str) -> Self {
        let mut signal = Self { name, protocol: None, target: None };
        signal.protocol = reader
            .one(var::PROTOCOL, str::parse)
            .or_else(|| reader.first(&signal.names("PROTOCOL"), str::parse));
        let insecure = reader.first(&signal.names("INSECURE"), quantity::boolean);
        let guarded = ["HEADERS", "CERTIFICATE", "CLIENT_CERTIFICATE"]
            .iter()
            .flat_map(|suffix| signal.names(suffix))
            .any(|name| reader.path(&name).is_some());
        let mut variables = [var::ENDPOINT.to_owned()].into_iter().chain(signal.names("ENDPOINT"));
        signal.target = variables.find_map(|variable| {
            reader.one(&variable, |text| signal.locate(&variable, text, insecure, guarded))
        });
        signal
    }

    pub(crate) fn is_named(&self) -> bool {
        self.target.is_some()
    }

    /// The endpoint that was named, or else the specification's if `or_default`.
    pub(crate) fn endpoint(mut self, reader: &mut Reader, or_default: bool) -> Option<Endpoint> {
        let target = self.target.take().or_else(|| or_default.then(|| self.default_target()))?;
        let mut headers = reader.first(&self.names("HEADERS"), lists::headers).unwrap_or_default();
        if headers.iter().all(|(name, _)| name != "authorization") {
            headers.0.extend(target.authorization.map(|value| ("authorization".to_owned(), value)));
        }
        let timeout = match reader.first(&self.names("TIMEOUT"), quantity::milliseconds) {
            Some(Duration::ZERO) => MAX_DURATION,
            timeout => timeout.unwrap_or(Duration::from_secs(10)),
        };
        let (client_certificate, client_key) = self.identity(reader).unzip();
        Some(Endpoint {
            url: target.url,
            protocol: target.protocol,
            headers,
            timeout,
            compression: reader.first(&self.names("COMPRESSION"), str::parse).unwrap_or_default(),
            certificate: self.file(reader, "CERTIFICATE").map(|(_, path)| path),
            client_certificate,
            client_key,
            network: reader.network(),
        })
    }

    fn names(&self, suffix: &str) -> Vec<String> {
        let signal = self.name.to_ascii_uppercase();
        standard(&[&format!("OTEL_EXPORTER_OTLP_{signal}_{suffix}"), &format!("OTEL_EXPORTER_OTLP_{suffix}")])
    }

    fn file(&self, reader: &Reader, suffix: &str) -> Option<(String, PathBuf)> {
        self.names(suffix).into_iter().find_map(|name| reader.path(&name).map(|path| (name, path)))
    }

    fn identity(&self, reader: &mut Reader) -> Option<(PathBuf, PathBuf)> {
        let (name, missing) = match (self.file(reader, "CLIENT_CERTIFICATE"), self.file(reader, "CLIENT_KEY"))
        {
            (Some((_, certificate)), Some((_, key))) => return Some((certificate, key)),
            (None, None) => return None,
            (Some((name, _)), None) => (name, "CLIENT_KEY"),
            (None, Some((name, _))) => (name, "CLIENT_CERTIFICATE"),
        };
        reader.complain(&name, Invalid::new(format!("it needs OTEL_EXPORTER_OTLP_{missing} as well")));
        None
    }

    fn default_target(&self) -> Target {
        let protocol = self.protocol.unwrap_or_default();
        let url = match protocol {
            Protocol::Grpc => format!("http://localhost:{GRPC_PORT}"),
            _ => format!("http://localhost:{HTTP_PORT}/v1/{}", self.name),
        };
        Target { url, protocol, authorization: None }
    }

    /// `guarded` says that headers or certificates are set. No error quotes the URL: where it is malformed,
    /// its password can't be told from the rest.
    fn locate(
        &self,
        variable: &str,
        text: &str,
        insecure: Option<bool>,
        guarded: bool,
    ) -> Result<Target, Invalid> {
        let uri: Uri = text.parse().map_err(|why| Invalid::new(format!("the value is not a URL ({why})")))?;
        let no_host = || Invalid::new("the URL has no host");
        let authority = uri.authority().ok_or_else(no_host)?;
        let (credentials, address) = match authority.as_str().rsplit_once('@') {
            Some((credentials, address)) => (Some(credentials), address),
            None => (None, authority.as_str()),
        };
        // Such a character ends the host early, and the rest of the password would be shown as a path.
        let in_query = uri.query().filter(|_| text.contains("/?") || uri.path() != "/").unwrap_or_default();
        if text.matches('@').count() > authority.as_str().matches('@').count() + in_query.matches('@').count()
        {
            return Err(Invalid::new(
                "the URL has an @ after its host; percent-encode any /, ? or # in a password",
            ));
        }
        if matches!(authority.host(), "" | "[]") {
            return Err(no_host());
        }
        let port = authority.port_u16();
        if address != authority.host() && matches!(port, None | Some(0)) {
            return Err(Invalid::new("the URL's port is not a number from 1 to 65535"));
        }
        // Over HTTP this variable needs a whole URL, so one that stops at its port is meant for gRPC.
        let from_vllm = variable == VLLM_VARIABLE
            && self.protocol.is_none()
            && port.is_some_and(|port| port != HTTP_PORT)
            && text.ends_with(authority.as_str())
            && uri.path().len() <= 1
            && uri.query().is_none();
        let is_grpc = from_vllm || port == Some(GRPC_PORT) || uri.scheme_str() == Some("grpc");
        let protocol = self.protocol.unwrap_or(if is_grpc { Protocol::Grpc } else { Protocol::default() });
        // A guess must never send a secret in the clear.
        let wants_tls = guarded || credentials.is_some() || port == Some(TLS_PORT);
        let insecure = insecure.unwrap_or(!wants_tls && (from_vllm || uri.scheme_str() == Some("grpc")));
        let scheme = match (uri.scheme_str(), protocol) {
            (Some(scheme @ ("http" | "https")), _) => scheme,
            (None | Some("grpc"), Protocol::Grpc) if insecure => "http",
            (None | Some("grpc"), Protocol::Grpc) => "https",
            _ => return Err(Invalid::new("the URL must begin with http:// or https://")),
        };
        let query = uri.query().map(|query| format!("?{query}")).unwrap_or_default();
        let general = variable == var::ENDPOINT || variable.ends_with("OTLP_ENDPOINT");
        let path = match protocol {
            Protocol::Grpc => String::new(),
            _ if general => format!("{}/v1/{}{query}", uri.path().trim_end_matches('/'), self.name),
            _ => format!("{}{query}", uri.path()),
        };
        Ok(Target {
            url: format!("{scheme}://{address}{path}"),
            protocol,
            authorization: credentials.map(basic),
        })
    }
}

fn basic(credentials: &str) -> String {
    let mut decoded: Vec<u8> = percent_decode_str(credentials).collect();
    if !credentials.contains(':') {
        decoded.push(b':');
    }
    format!("Basic {}", BASE64_STANDARD.encode(decoded))
}
