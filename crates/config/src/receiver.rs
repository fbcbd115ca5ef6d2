//! Works out one signal's [`Endpoint`] from its variables.

use std::path::PathBuf;
use std::time::Duration;

use crate::options::{self, ExporterOptions};
use crate::reader::Reader;
use crate::url::Url;
use crate::{Endpoint, Headers, Invalid, MAX_DURATION, Network, Protocol, Signal, lists, quantity, var};

const GRPC_PORT: u16 = 4317;
const HTTP_PORT: u16 = 4318;
const TLS_PORT: u16 = 443;
/// Where vLLM writes its `--otlp-traces-endpoint`. Unless told a protocol, it speaks gRPC there, and without
/// TLS unless the scheme is `https`.
const VLLM_VARIABLE: &str = "OTEL_EXPORTER_OTLP_TRACES_ENDPOINT";
const DEFAULT_TIMEOUT: Duration = Duration::from_secs(10);

/// Where one signal would be sent.
pub(crate) struct Receiver {
    pub(crate) options: ExporterOptions,
    route: Route,
    fallback: Option<Route>,
    authorization: Option<String>,
}

type Route = (String, Protocol);

impl Receiver {
    /// `by_exporter` is the protocol in the name of the signal's exporter.
    pub(crate) fn read(reader: &mut Reader, signal: Signal, by_exporter: Option<Protocol>) -> Self {
        for variable in [var::ENDPOINT.to_owned()].into_iter().chain(options::names(signal, "ENDPOINT")) {
            let Some(url) = reader.one(&variable, Url::parse) else { continue };
            let options = ExporterOptions { signal, variable: Some(variable.clone()), origin: url.origin() };
            match Self::named(reader, options, url, by_exporter) {
                Ok(receiver) => return receiver,
                Err(cause) => reader.report(&variable, cause),
            }
        }
        let origin = |port| format!("http://localhost:{port}");
        let mut options = ExporterOptions { signal, variable: None, origin: origin(HTTP_PORT) };
        let protocol =
            own_protocol(reader, &options).or_else(|| shared_protocol(reader, signal, by_exporter));
        let url = if protocol == Some(Protocol::Grpc) {
            options.origin = origin(GRPC_PORT);
            options.origin.clone()
        } else {
            options.origin.clone() + signal.http_path()
        };
        let route = (url, protocol.unwrap_or_default());
        Self { options, route, fallback: None, authorization: None }
    }

    fn named(
        reader: &mut Reader,
        options: ExporterOptions,
        url: Url,
        by_exporter: Option<Protocol>,
    ) -> Result<Self, Invalid> {
        let names = options.names(reader, "INSECURE");
        let insecure = reader.first(&names, quantity::boolean);
        let credentials =
            ["HEADERS", "CERTIFICATE", "CLIENT_CERTIFICATE"].map(|suffix| options.names(reader, suffix));
        let has_credentials = credentials.iter().flatten().any(|name| reader.is_set(name));
        let over = |protocol| locate(&options, &url, protocol, insecure, has_credentials);

        let own = own_protocol(reader, &options);
        let shared = if own.is_none() { shared_protocol(reader, options.signal, by_exporter) } else { None };
        // Every receiver over HTTP takes protobuf, which can't be said of JSON.
        let shared = shared.filter(|&protocol| {
            protocol != Protocol::HttpJson || !options.is_separate_from_application(reader)
        });
        // The application's protocol may be meant for another receiver, or be its SDK's default.
        let (route, fallback) = match (shared.map(|_| over(shared)), over(own)) {
            (Some(Ok(configured)), Ok(implied))
                if (configured.1 == Protocol::Grpc) != (implied.1 == Protocol::Grpc) =>
            {
                let port_decides =
                    options.is_own() && matches!(url.uri.port_u16(), Some(GRPC_PORT | HTTP_PORT));
                let (first, second) =
                    if port_decides { (implied, configured) } else { (configured, implied) };
                // A request is encoded only once, so JSON has no fallback to gRPC.
                (first, Some(second).filter(|_| shared != Some(Protocol::HttpJson)))
            }
            (Some(Ok(configured)), _) => (configured, None),
            (_, implied) => (implied?, None),
        };
        Ok(Self { options, route, fallback, authorization: url.authorization })
    }

    pub(crate) fn is_named(&self) -> bool {
        self.options.variable.is_some()
    }

    pub(crate) fn endpoint(self, reader: &mut Reader) -> Endpoint {
        let (client_certificate, client_key) = self.identity(reader).unzip();
        let compression = options::names(self.options.signal, "COMPRESSION");
        Endpoint {
            headers: self.headers(reader),
            timeout: self.timeout(reader),
            compression: reader.first(&compression, str::parse).unwrap_or_default(),
            certificate: self.file(reader, "CERTIFICATE").map(|(_, path)| path),
            client_certificate,
            client_key,
            network: Network::read(reader.lookup),
            url: self.route.0,
            protocol: self.route.1,
            fallback: self.fallback,
            is_own: self.options.is_own(),
        }
    }

    /// An `authorization` header overrides the URL's password, except that a shared header does not override the
    /// password in one of rocm-otel's own variables.
    fn headers(&self, reader: &mut Reader) -> Headers {
        const AUTHORIZATION: &str = "authorization";
        let names = self.options.names(reader, "HEADERS");
        let found =
            names.iter().find_map(|name| Some((var::is_own(name), reader.list(name, lists::headers)?)));
        let (are_own, mut headers) = found.unwrap_or_default();
        if let Some(password) = &self.authorization {
            headers.retain(|(name, _)| name != AUTHORIZATION || are_own || !self.options.is_own());
            if headers.iter().all(|(name, _)| name != AUTHORIZATION) {
                headers.push((AUTHORIZATION.to_owned(), password.clone()));
            }
        }
        Headers(headers)
    }

    fn timeout(&self, reader: &mut Reader) -> Duration {
        // Python's SDK reads this variable as seconds.
        let shared = |text: &str| match text.parse::<f64>() {
            Ok(number) if number > 0.0 && number < 1_000.0 => Err(Invalid::value(
                text,
                "seems to be in seconds, and not in milliseconds; rocm-otel waits 10 s",
            )),
            _ => quantity::milliseconds(text),
        };
        let found = options::names(self.options.signal, "TIMEOUT").iter().find_map(|name| {
            if var::is_own(name) {
                reader.one(name, quantity::milliseconds)
            } else {
                reader.one(name, shared)
            }
        });
        match found {
            Some(Duration::ZERO) => MAX_DURATION,
            timeout => timeout.unwrap_or(DEFAULT_TIMEOUT),
        }
    }

    fn file(&self, reader: &mut Reader, suffix: &str) -> Option<(String, PathBuf)> {
        let names = self.options.names(reader, suffix);
        let (name, path) = names.into_iter().find_map(|name| reader.path(&name).map(|path| (name, path)))?;
        let folder = reader.path(var::TLS_FOLDER).filter(|_| !var::is_own(&name));
        Some((name, folder.unwrap_or_default().join(path)))
    }

    fn identity(&self, reader: &mut Reader) -> Option<(PathBuf, PathBuf)> {
        let (name, missing) = match (self.file(reader, "CLIENT_CERTIFICATE"), self.file(reader, "CLIENT_KEY"))
        {
            (Some((_, certificate)), Some((_, key))) => return Some((certificate, key)),
            (None, None) => return None,
            (Some((name, _)), None) => (name, "CLIENT_KEY"),
            (None, Some((name, _))) => (name, "CLIENT_CERTIFICATE"),
        };
        let prefix = if var::is_own(&name) { "ROCM_" } else { "" };
        reader.report(&name, Invalid::new(format!("it needs {prefix}OTEL_EXPORTER_OTLP_{missing} as well")));
        None
    }
}

fn own_protocol(reader: &mut Reader, options: &ExporterOptions) -> Option<Protocol> {
    reader.one(var::PROTOCOL, str::parse).or_else(|| {
        let mut names = options::names(options.signal, "PROTOCOL");
        names.retain(|name| var::is_own(name));
        let names = options.applicable(reader, "PROTOCOL", names);
        reader.first(&names, str::parse)
    })
}

fn shared_protocol(reader: &mut Reader, signal: Signal, by_exporter: Option<Protocol>) -> Option<Protocol> {
    let mut names = options::names(signal, "PROTOCOL");
    names.retain(|name| !var::is_own(name));
    by_exporter.or_else(|| reader.first(&names, str::parse))
}

/// Where requests go over `protocol`, or over the one that the URL implies. `has_credentials` says that headers or
/// certificates are set.
fn locate(
    options: &ExporterOptions,
    url: &Url,
    protocol: Option<Protocol>,
    insecure: Option<bool>,
    has_credentials: bool,
) -> Result<Route, Invalid> {
    let (uri, port, variable) =
        (&url.uri, url.uri.port_u16(), options.variable.as_deref().unwrap_or_default());
    // Over HTTP this variable needs a whole URL, so one that stops at its port is meant for gRPC.
    let from_vllm = variable == VLLM_VARIABLE
        && protocol.is_none()
        && port.is_some_and(|port| port != HTTP_PORT)
        && url.ends_at_address;
    let is_grpc = from_vllm || port == Some(GRPC_PORT) || uri.scheme_str() == Some("grpc");
    let protocol = protocol.unwrap_or(if is_grpc { Protocol::Grpc } else { Protocol::default() });
    // A guess must never send a secret in the clear.
    let wants_tls = has_credentials || url.authorization.is_some() || port == Some(TLS_PORT);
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
        _ if general => format!("{}{}{query}", uri.path().trim_end_matches('/'), options.signal.http_path()),
        _ => format!("{}{query}", uri.path()),
    };
    Ok((format!("{scheme}://{}{path}", url.address), protocol))
}
