//! What the pipeline hands to the exporter: spans, metrics and the account of records, in no wire
//! format. The public names of attributes and metrics are here too.

#![forbid(unsafe_code)]

mod account;
mod attribute;
mod metric;
pub mod names;
mod span;

pub use account::{Account, Outcome, SpanType};
pub use attribute::{Attributes, OwnedValue, Resource, Value};
pub use metric::{Buckets, Data, Exemplar, ForEndpoint, Histogram, Metric, Number, Point, Snapshot};
pub use span::{Event, Link, SpanBatch, SpanData, SpanHead, SpanId, TraceId};
