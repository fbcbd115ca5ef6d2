//! A span processor for OpenTelemetry's SDK, which tells the bridge when spans end.

use std::time::Duration;

use opentelemetry_sdk::error::OTelSdkResult;
use opentelemetry_sdk::trace::{Span, SpanData, SpanProcessor};

use crate::{Context, follow, is_present};

/// Makes OpenTelemetry's current span the parent of GPU work. Add it beside the processor that exports.
///
/// ```
/// let provider = opentelemetry_sdk::trace::SdkTracerProvider::builder()
///     .with_span_processor(rocm_otel_api::span_processor())
///     .build();
/// ```
pub fn span_processor() -> GpuSpanProcessor {
    follow::follow_opentelemetry();
    GpuSpanProcessor(())
}

/// What [`span_processor`] returns. It exports nothing itself.
#[derive(Debug)]
pub struct GpuSpanProcessor(());

impl SpanProcessor for GpuSpanProcessor {
    fn on_start(&self, _: &mut Span, _: &opentelemetry::Context) {
        if is_present() {
            follow::is_context_alive();
        }
    }

    fn on_end(&self, span: SpanData) {
        Context::from(&span.span_context).end();
    }

    fn force_flush(&self) -> OTelSdkResult {
        Ok(())
    }

    fn shutdown_with_timeout(&self, _: Duration) -> OTelSdkResult {
        Ok(())
    }
}
