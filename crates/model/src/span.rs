//! Finished spans, as the exporter sees them.

use std::hash::{Hash, Hasher};
use std::num::NonZeroU64;

use crate::{Attributes, Resource, SpanType, Value};

/// A trace id. Its big-endian bytes are the wire form.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TraceId(pub [u8; 16]);

impl Hash for TraceId {
    /// As a number, which is much quicker than as bytes.
    #[inline]
    fn hash<H: Hasher>(&self, state: &mut H) {
        state.write_u128(u128::from_ne_bytes(self.0));
    }
}

/// A span id. Its big-endian bytes are the wire form.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct SpanId(pub NonZeroU64);

/// A reference from one span to another.
#[derive(Clone, Debug, PartialEq)]
#[allow(missing_docs)]
pub struct Link {
    pub trace_id: TraceId,
    pub span_id: SpanId,
    pub attributes: Attributes,
}

/// Something that happened at one instant of a span.
#[derive(Clone, Debug, PartialEq)]
#[allow(missing_docs)]
pub struct Event {
    pub name: String,
    pub time_unix_ns: u64,
    pub attributes: Attributes,
}

/// All of a span but its attributes. Every span is sampled and of kind INTERNAL.
#[derive(Clone, Copy, Debug)]
#[allow(missing_docs)]
pub struct SpanHead<'a> {
    pub trace_id: TraceId,
    pub span_id: SpanId,
    pub parent: Option<SpanId>,
    /// The W3C `tracestate`; empty for none.
    pub trace_state: &'a str,
    pub name: &'a str,
    pub start_unix_ns: u64,
    pub end_unix_ns: u64,
    /// The message of an error status. `None` leaves the status unset.
    pub error: Option<&'a str>,
    pub links: &'a [Link],
    pub events: &'a [Event],
}

/// A span that waits in whatever compact form its producer likes, and is spelled out only when sent.
pub trait SpanData: Send + Sync + 'static {
    /// The type under which it is counted in [`RecordCounts`](crate::RecordCounts).
    fn span_type(&self) -> SpanType;

    /// All but the attributes.
    fn head(&self) -> SpanHead<'_>;

    /// Calls `visit` for each attribute, most important first, `rocm.span.type` among them.
    fn attributes(&self, visit: &mut impl FnMut(&str, Value<'_>));
}

/// Spans that are ready together, by resource.
#[derive(Debug)]
pub struct SpanBatch<S> {
    /// The spans of each resource.
    pub groups: Vec<(Resource, Vec<S>)>,
}

impl<S> SpanBatch<S> {
    /// How many spans there are in all.
    pub fn len(&self) -> usize {
        self.groups.iter().map(|(_, spans)| spans.len()).sum()
    }

    /// Whether there is no span.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }
}
