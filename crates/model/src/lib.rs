//! What the parts of rocm-otel hand each other: the records that sources make, and the spans and metrics that the
//! pipeline makes of those, in no wire format. The public names of attributes and metrics are here too.

#![forbid(unsafe_code)]

mod attribute;
mod eviction;
mod hash;
mod histogram;
mod metric;
pub mod names;
mod printable;
mod profile;
mod record;
mod record_counts;
mod repair;
mod slow;
mod span;
mod stack;
mod symbol;

pub use attribute::{Attributes, OwnedValue, Resource, Value};
pub use eviction::oldest;
pub use hash::mix;
pub use histogram::{Buckets, Histogram};
pub use metric::{Data, Exemplar, ForEndpoint, Metric, Number, Point, Snapshot};
pub use printable::{Printable, is_control};
pub use profile::{Frame, FrameType, Profile, Sample};
pub use record::*;
pub use record_counts::{NamedRecordCounts, Outcome, RecordCounts, SpanType};
pub use repair::Repair;
pub use slow::{CallKind, PerCause, SlowCause};
pub use span::{Event, Link, SpanBatch, SpanData, SpanHead, SpanId, TraceId};
pub use stack::{CallStack, CapturedLaunch, ResolvedStack, Stack, StackId};
pub use symbol::Symbol;
