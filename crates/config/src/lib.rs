//! Reads and checks rocm-otel's environment variables, for the injected library and the command
//! alike. It does no I/O: the caller supplies the variables and decides what a problem means.
//!
//! A standard `OTEL_X` variable is *shared* with the application's own SDK. Its *twin*, `ROCM_OTEL_X`, overrides it
//! for rocm-otel alone, and is one of rocm-otel's *own* variables.

#![forbid(unsafe_code)]
#![deny(clippy::unwrap_used, clippy::expect_used, clippy::panic, clippy::indexing_slicing)]

mod choice;
mod endpoint;
mod export;
mod lists;
mod network;
mod options;
mod problem;
mod quantity;
mod reader;
mod receiver;
mod settings;
mod signal;
mod traceparent;
pub mod tracestate;
mod url;
pub mod var;

pub use choice::{
    Compression, Detail, DeviceMetrics, ExemplarFilter, GpuService, HistogramAggregation, LogLevel, Protocol,
    Source, Stacks, Temporality,
};
pub use endpoint::{Endpoint, Headers};
pub use export::{DEFAULT_QUEUE_SIZE, ExportSettings, Limits};
pub use network::Network;
pub use problem::{Invalid, Problem};
pub use quantity::{MAX_DURATION, parse_duration};
pub use settings::{Sampler, Settings};
pub use signal::{PerSignal, Signal};
pub use traceparent::TraceParent;
pub use url::origin;
