//! The stock way: spans of `opentelemetry_sdk`, converted and encoded as `opentelemetry-otlp` does, in batches
//! of the default size. It is given the kernels' names ready, and has no queue, no metrics and one resource.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::{Duration, UNIX_EPOCH};

use opentelemetry::trace::{Span as _, SpanContext, TraceContextExt, Tracer, TracerProvider};
use opentelemetry::{Context, KeyValue};
use opentelemetry_proto::tonic::collector::trace::v1::ExportTraceServiceRequest;
use opentelemetry_proto::transform::common::tonic::ResourceAttributesWithSchema;
use opentelemetry_proto::transform::trace::tonic::group_spans_by_resource_and_scope;
use opentelemetry_sdk::Resource;
use opentelemetry_sdk::error::OTelSdkResult;
use opentelemetry_sdk::trace::{SdkTracer, SdkTracerProvider, Span, SpanData, SpanProcessor};
use prost::Message;
use rocm_otel_kernel_name::{KernelName, Namer};
use rocm_otel_model::names::attr;
use rocm_otel_model::{Arguments, CorrelationId, Symbol, Work};

use crate::Encoder;
use crate::bridge::EPOCH;
use crate::launches::{GEOMETRY, Launches, Run};

const BATCH: usize = 512;

#[derive(Clone, Debug, Default)]
struct Ended(Arc<Mutex<Vec<SpanData>>>);

impl SpanProcessor for Ended {
    fn on_start(&self, _: &mut Span, _: &Context) {}

    fn on_end(&self, span: SpanData) {
        self.0.lock().unwrap().push(span);
    }

    fn force_flush(&self) -> OTelSdkResult {
        Ok(())
    }

    fn shutdown_with_timeout(&self, _: Duration) -> OTelSdkResult {
        Ok(())
    }
}

pub struct Stock {
    tracer: SdkTracer,
    ended: Ended,
    resource: ResourceAttributesWithSchema,
    names: HashMap<Symbol, &'static KernelName>,
    launches: HashMap<CorrelationId, (SpanContext, u64)>,
    request: Vec<u8>,
}

impl Stock {
    pub fn new(launches: &Launches) -> Self {
        let (ended, namer) = (Ended::default(), Namer::default());
        let name = |symbol: Symbol| &*Box::leak(Box::new(namer.describe(symbol.as_str().as_bytes())));
        Self {
            tracer: SdkTracerProvider::builder().with_span_processor(ended.clone()).build().tracer("bench"),
            ended,
            resource: (&Resource::builder_empty().with_service_name("bench").build()).into(),
            names: launches.kernels.iter().map(|&symbol| (symbol, name(symbol))).collect(),
            launches: HashMap::new(),
            request: Vec::new(),
        }
    }

    fn span(
        &self,
        name: &'static str,
        times: [u64; 2],
        attributes: Vec<KeyValue>,
        parent: &Context,
    ) -> SpanContext {
        let [start, end] = times.map(|time| UNIX_EPOCH + Duration::from_nanos(EPOCH + time));
        let builder = self.tracer.span_builder(name).with_start_time(start).with_attributes(attributes);
        let mut span = builder.start_with_context(&self.tracer, parent);
        span.end_with_timestamp(end);
        span.span_context().clone()
    }

    fn export(&mut self, send: &mut dyn FnMut(&[u8])) {
        let batch = std::mem::replace(&mut *self.ended.0.lock().unwrap(), Vec::with_capacity(BATCH));
        let resource_spans = group_spans_by_resource_and_scope(batch, &self.resource);
        self.request.clear();
        ExportTraceServiceRequest { resource_spans }.encode(&mut self.request).unwrap();
        send(&self.request);
    }
}

impl Encoder for Stock {
    fn encode(&mut self, run: &Run, send: &mut dyn FnMut(&[u8])) {
        let (grid, workgroup) = (i64::from(GEOMETRY.grid[0]), i64::from(GEOMETRY.workgroup[0]));
        let root = self.span("gpu activity", [run.now; 2], Vec::new(), &Context::new());
        let root = Context::new().with_remote_span_context(root);
        for calls in run.calls.chunks(BATCH) {
            for call in calls {
                let Arguments::Launch { kernel: Some(kernel), .. } = call.arguments else { continue };
                let attributes = vec![
                    KeyValue::new(attr::SPAN_TYPE, "api"),
                    KeyValue::new(attr::CORRELATION_ID, call.id.get() as i64),
                    KeyValue::new(attr::THREAD_ID, i64::from(call.thread)),
                    KeyValue::new(attr::STREAM_ID, 1),
                    KeyValue::new(attr::DEVICE_ORDINAL, 0),
                    KeyValue::new(attr::KERNEL_SHORT_NAME, &*self.names[&kernel].short),
                    KeyValue::new(attr::KERNEL_GRID_SIZE, grid),
                    KeyValue::new(attr::KERNEL_WORKGROUP_SIZE, workgroup),
                ];
                let span = self.span(call.function.as_str(), [call.start, call.end], attributes, &root);
                self.launches.insert(call.id, (span, call.start));
            }
            self.export(send);
        }
        for kernels in run.kernels.chunks(BATCH) {
            for kernel in kernels {
                let (Work::Kernel(symbol), Some(id)) = (kernel.work, kernel.call) else { continue };
                let Some((launch, launched)) = self.launches.remove(&id) else { continue };
                let name = self.names[&symbol];
                let attributes = vec![
                    KeyValue::new(attr::SPAN_TYPE, "kernel"),
                    KeyValue::new(attr::KERNEL_NAME, &*name.full),
                    KeyValue::new(attr::KERNEL_ID, &*name.id),
                    KeyValue::new(attr::KERNEL_CATEGORY, &*name.category),
                    KeyValue::new(attr::KERNEL_GRID_SIZE, grid),
                    KeyValue::new(attr::KERNEL_WORKGROUP_SIZE, workgroup),
                    KeyValue::new(attr::CORRELATION_ID, id.get() as i64),
                    KeyValue::new(attr::STREAM_ID, 1),
                    KeyValue::new(attr::QUEUE_ID, i64::from(kernel.queue)),
                    KeyValue::new(attr::QUEUE_DELAY, (kernel.start - launched) as f64 / 1e9),
                ];
                let parent = Context::new().with_remote_span_context(launch);
                self.span(&name.short, [kernel.start, kernel.end], attributes, &parent);
            }
            self.export(send);
        }
    }
}
