//! Spans: which trace each goes into, and the form in which they wait.

mod fold;
mod outbox;
mod span;
mod traces;

pub(crate) use fold::Fold;
pub(crate) use outbox::Outbox;
pub use span::Span;
pub(crate) use span::{Body, CallBody, OperationBody, wire_bytes};
pub(crate) use traces::{Arrival, Place, Size, Traces};
