//! A span as a back end would store it.

use std::sync::Arc;

use opentelemetry_proto::tonic::trace::v1 as otlp;

use crate::{Attributes, Value};

/// A decoded span. It dereferences to its attributes: `span.int("rocm.copy.bytes")`.
#[derive(Clone, Debug)]
pub struct Span {
    /// Its name.
    pub name: String,
    /// Its trace.
    pub trace_id: u128,
    /// Its own id.
    pub id: u64,
    /// Its parent's id, unless it is a root.
    pub parent_id: Option<u64>,
    /// Its start, in nanoseconds since the Unix epoch.
    pub start: u64,
    /// Its end.
    pub end: u64,
    /// OTLP's `SpanKind`; 1 is INTERNAL.
    pub kind: i32,
    /// OTLP's span flags; the low byte holds the W3C trace flags.
    pub flags: u32,
    /// The W3C `tracestate`.
    pub trace_state: String,
    /// The status message, if the status is an error.
    pub error: Option<String>,
    /// The trace and span ids of its links.
    pub links: Vec<(u128, u64)>,
    /// The names and times of its events.
    pub events: Vec<(String, u64)>,
    /// Its attributes.
    pub attributes: Attributes,
    /// Its resource's attributes.
    pub resource: Arc<Attributes>,
}

impl Span {
    pub(crate) fn decode(span: otlp::Span, resource: &Arc<Attributes>) -> Self {
        let failed = |status: &otlp::Status| status.code() == otlp::status::StatusCode::Error;
        Self {
            trace_id: trace_id(&span.trace_id),
            id: span_id(&span.span_id),
            parent_id: (!span.parent_span_id.is_empty()).then(|| span_id(&span.parent_span_id)),
            name: span.name,
            start: span.start_time_unix_nano,
            end: span.end_time_unix_nano,
            kind: span.kind,
            flags: span.flags,
            trace_state: span.trace_state,
            error: span.status.filter(failed).map(|status| status.message),
            links: span.links.iter().map(|link| (trace_id(&link.trace_id), span_id(&link.span_id))).collect(),
            events: span.events.into_iter().map(|event| (event.name, event.time_unix_nano)).collect(),
            attributes: Attributes::decode(span.attributes),
            resource: Arc::clone(resource),
        }
    }

    /// Its `rocm.span.type`, which is empty for an application's own span.
    pub fn span_type(&self) -> &str {
        match self.get("rocm.span.type") {
            Some(Value::Text(text)) => text,
            _ => "",
        }
    }

    /// Its length in nanoseconds, which must not be negative.
    #[track_caller]
    pub fn duration(&self) -> u64 {
        assert!(self.start <= self.end, "a span ends before it starts: {self:?}");
        self.end - self.start
    }

    /// The `rocm.gpu.index` of its resource, if that is a GPU.
    pub fn gpu(&self) -> Option<u32> {
        self.resource.get("rocm.gpu.index").map(|_| self.resource.int("rocm.gpu.index") as u32)
    }
}

impl std::ops::Deref for Span {
    type Target = Attributes;

    fn deref(&self) -> &Attributes {
        &self.attributes
    }
}

pub(crate) fn trace_id(bytes: &[u8]) -> u128 {
    let id = u128::from_be_bytes(bytes.try_into().expect("a trace id has 16 bytes"));
    assert_ne!(id, 0, "a trace id of zero is invalid");
    id
}

pub(crate) fn span_id(bytes: &[u8]) -> u64 {
    let id = u64::from_be_bytes(bytes.try_into().expect("a span id has 8 bytes"));
    assert_ne!(id, 0, "a span id of zero is invalid");
    id
}
