//! OTLP requests, encoded by hand from the telemetry model and split by size.

mod buffer;
mod common;
mod dictionary;
mod json;
mod metrics;
mod profiles;
mod protobuf;
mod spans;
mod writer;

use rocm_otel_config::Protocol;

pub use metrics::{MetricRequests, TimedMetric};
pub use profiles::ProfileRequests;
pub use spans::SpanRequests;

/// The wire form of a request.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    /// Binary protobuf.
    Protobuf,
    /// OTLP/JSON, without line breaks.
    Json,
}

impl Format {
    pub(crate) fn of(protocol: Protocol) -> Self {
        if protocol == Protocol::HttpJson { Self::Json } else { Self::Protobuf }
    }

    /// A request that holds nothing, of any signal.
    pub(crate) fn empty_request(self) -> &'static [u8] {
        if self == Self::Json { b"{}" } else { b"" }
    }
}

/// Bounds on requests and on what a span carries.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Limits {
    /// The size of a request before compression, give or take the bytes that close its messages.
    /// A span, data point or sample that is larger still goes in a request of its own.
    pub request_bytes: usize,
    /// The spans in a request.
    pub request_spans: usize,
    /// What a span carries.
    pub span: rocm_otel_config::Limits,
}

impl Default for Limits {
    fn default() -> Self {
        // Under the 1 MiB that nginx allows by default, and so under the 4 MiB of gRPC servers.
        Self { request_bytes: 1_000_000, request_spans: usize::MAX, span: Default::default() }
    }
}
