//! Spans: which trace each goes into, and the form in which they wait.

mod buffer;
mod fold;
mod held;
mod place;
mod ranking;
mod span;
mod traces;

pub(crate) use buffer::SpanBuffer;
pub(crate) use fold::{Folds, GpuWork};
pub(crate) use held::{HeldSpan, HeldSpans, HeldUnit};
pub(crate) use place::{Parent, Place, Placement};
pub(crate) use ranking::Ranking;
pub use span::Span;
pub(crate) use span::{Body, CallBody, OperationBody};
pub(crate) use traces::{LIMIT as TRACE_LIMIT, Traces};
