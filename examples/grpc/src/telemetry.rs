//! The stock OpenTelemetry SDK, and W3C trace context in gRPC's metadata. Nothing here knows of rocm-otel.

use anyhow::Result;
use opentelemetry::Context;
use opentelemetry::propagation::{Extractor, Injector, TextMapPropagator};
use opentelemetry_otlp::SpanExporter;
use opentelemetry_sdk::Resource;
use opentelemetry_sdk::propagation::TraceContextPropagator;
use opentelemetry_sdk::trace::SdkTracerProvider;
use tonic::metadata::{MetadataKey, MetadataMap};

/// Exports over gRPC to `OTEL_EXPORTER_OTLP_ENDPOINT`. `OTEL_SERVICE_NAME` overrides `service`.
pub fn provider(service: &str) -> Result<SdkTracerProvider> {
    let service = std::env::var("OTEL_SERVICE_NAME").unwrap_or_else(|_| service.to_owned());
    Ok(SdkTracerProvider::builder()
        .with_resource(Resource::builder().with_service_name(service).build())
        .with_batch_exporter(SpanExporter::builder().with_tonic().build()?)
        .build())
}

/// Writes `context` into a request's metadata.
pub fn inject(context: &Context, metadata: &mut MetadataMap) {
    TraceContextPropagator::new().inject_context(context, &mut ExecutedBy(metadata));
}

/// Reads the caller's context from a request's metadata.
pub fn extract(metadata: &MetadataMap) -> Context {
    TraceContextPropagator::new().extract(&ExecutedBy(metadata))
}

struct ExecutedBy<M>(M);

impl Injector for ExecutedBy<&mut MetadataMap> {
    fn set(&mut self, key: &str, value: String) {
        if let (Ok(key), Ok(value)) = (MetadataKey::from_bytes(key.as_bytes()), value.parse()) {
            self.0.insert(key, value);
        }
    }
}

impl Extractor for ExecutedBy<&MetadataMap> {
    fn get(&self, key: &str) -> Option<&str> {
        self.0.get(key)?.to_str().ok()
    }

    fn keys(&self) -> Vec<&str> {
        self.0.as_ref().keys().map(|key| key.as_str()).collect()
    }
}
