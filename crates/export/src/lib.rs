//! Delivers spans, metrics and profiles as OTLP, to an endpoint, to files, or to both.
//!
//! An [`Exporter`] feeds up to two destinations that share nothing but the data. Each has
//! bounded queues, and threads that encode what waits there and hand it to a transport.

#![deny(clippy::unwrap_used, clippy::expect_used, clippy::panic)]

mod counts;
mod delta;
mod destination;
pub mod encode;
mod exporter;
mod labels;
mod probe;
mod start_times;
mod status;
mod transport;

pub use counts::SpanCounts;
pub use exporter::{Error, Exporter, Handle, Options};
pub use probe::{ProbeError, probe};
pub use status::{DestinationStatus, Status};
