//! Puts a program's AMD GPU work under its own spans, when rocm-otel traces it.
//!
//! The crate finds the bridge, `librocm_otel.so`, at run time. Without it, everything here does nothing.
//!
//! | The program uses | Feature | Add |
//! |---|---|---|
//! | `tracing` with `tracing-opentelemetry` | `tracing` | `.with(rocm_otel_api::layer())` |
//! | OpenTelemetry's SDK | `opentelemetry_sdk` | `.with_span_processor(rocm_otel_api::span_processor())` |
//! | OpenTelemetry's API with another SDK | `opentelemetry` | `rocm_otel_api::follow_opentelemetry()` |
//! | Ids of its own | | [`Context::enter`] |
//!
//! ```
//! use rocm_otel_api::{Context, range};
//!
//! let request = Context::new(0x4bf92f3577b34da6a3ce929d0e0e4736, 0x00f067aa0ba902b7, true);
//! {
//!     let _request = request.enter();
//!     let _range = range("prefill");
//!     // HIP calls here are children of `prefill`, which is a child of the request's span.
//! }
//! request.end();
//! ```

#![deny(clippy::unwrap_used, clippy::expect_used, clippy::panic)]

mod abi;
mod context;
mod control;
#[cfg(feature = "opentelemetry")]
mod follow;
#[cfg(feature = "tracing")]
mod layer;
#[cfg(feature = "opentelemetry_sdk")]
mod processor;
mod range;
mod step;

pub use context::{Context, ContextGuard, enter_traceparent};
pub use control::{Detail, flush, is_present, set_detail, set_rank};
#[cfg(feature = "opentelemetry")]
pub use follow::follow_opentelemetry;
#[cfg(feature = "tracing")]
pub use layer::{GpuLayer, layer};
#[cfg(feature = "opentelemetry_sdk")]
pub use processor::{GpuSpanProcessor, span_processor};
pub use range::{RangeGuard, mark, range};
pub use step::{Request, StepGuard, step, step_serving};
