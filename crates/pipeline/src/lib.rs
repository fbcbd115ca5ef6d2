//! Turns records into spans, metrics and profiles. It knows no runtime's ABI and no wire format, starts no thread
//! and reads no clock, so live tracing and import can share all of it.
//!
//! [`Pipeline`] routes each record to stages that own their state. A module imports only from the groups that are
//! declared before its own. A *tick* is one batch of records, from [`Pipeline::set_time`] to [`Pipeline::expire`].

#![forbid(unsafe_code)]
#![deny(clippy::unwrap_used, clippy::expect_used, clippy::panic, clippy::indexing_slicing)]

// Small types that stages share.
mod clock;
mod gpus;
mod ids;
mod reader;
mod size;

mod metrics;

mod stacks;

mod graphs;

// Correlation, which knows nothing of spans, and spans, which know nothing of correlation.
mod correlate;
mod spans;

mod output;

mod release;

// The stages that make spans and profiles.
mod counters;
mod profile;
mod summaries;

mod scopes;

mod collectives;
mod scratch;
mod span_builder;

mod hangs;

mod pipeline;
#[cfg(test)]
mod testing;

pub use crate::clock::ClockReading;
pub use crate::correlate::PendingRecords;
pub use crate::gpus::Identify;
pub use crate::hangs::{Cause, Hang, HangCheck};
pub use crate::pipeline::{Config, Pipeline};
pub use crate::spans::Span;
pub use crate::stacks::FindStack;
pub use crate::summaries::{FindThrottled, SlowSteps, StepSpans};
