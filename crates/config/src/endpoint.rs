//! Where and how one signal is sent over the network.

use std::fmt;
use std::path::PathBuf;
use std::time::Duration;

use crate::{Compression, Network, Protocol};

/// Request headers, valid for HTTP, with distinct lower-case names. The values may be secrets, so it has no `Debug`.
#[derive(Clone, Default, PartialEq, Eq)]
pub struct Headers(pub Vec<(String, String)>);

impl Headers {
    /// Each name and value.
    pub fn iter(&self) -> impl Iterator<Item = (&str, &str)> {
        self.0.iter().map(|(name, value)| (name.as_str(), value.as_str()))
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
    /// The URL and protocol to turn to if the receiver does not speak `protocol`. There is one where a variable
    /// that the application's SDK shares says one transport, and the URL suggests the other.
    pub fallback: Option<(String, Protocol)>,
    /// Whether one of rocm-otel's own variables names the receiver, so that the application's SDK knows nothing of it.
    pub is_own: bool,
    /// Sent with each request.
    pub headers: Headers,
    /// The time allowed for one batch. "No limit" is [`MAX_DURATION`](crate::MAX_DURATION).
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

    /// The same receiver by way of [`Endpoint::fallback`].
    pub fn fallen_back(&self) -> Option<Self> {
        let (url, protocol) = self.fallback.clone()?;
        Some(Self { url, protocol, fallback: None, ..self.clone() })
    }
}

/// Leaves out all that may hold a secret.
impl fmt::Debug for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Endpoint").field(&self.address()).field(&self.protocol).finish_non_exhaustive()
    }
}
