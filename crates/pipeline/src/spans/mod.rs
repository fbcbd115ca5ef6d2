//! Spans: which trace each goes into, and the form in which they wait.

mod buffer;
mod fold;
mod place;
mod ranking;
mod size;
mod span;
mod traces;

pub(crate) use buffer::SpanBuffer;
pub(crate) use fold::Folds;
pub(crate) use place::{CallInfo, Parent, Place, Placement};
pub(crate) use ranking::Ranking;
pub(crate) use size::Size;
pub use span::Span;
pub(crate) use span::{Body, CallBody, CounterValues, LINK_BYTES, OperationBody, wire_bytes};
pub(crate) use traces::Traces;
