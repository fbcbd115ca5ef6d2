//! Finished spans, gathered by resource until the next batch is taken.

use rocm_otel_telemetry::{Resource, SpanBatch};

use super::Span;
use crate::gpus::{Gpu, Gpus};

#[derive(Default)]
pub(crate) struct Outbox {
    process: Vec<Span>,
    gpus: Vec<Vec<Span>>,
    len: usize,
}

impl Outbox {
    /// Adds a span of `gpu`, or else of the process.
    pub(crate) fn push(&mut self, gpu: Option<Gpu>, span: Span) {
        self.len += 1;
        let Some(Gpu(index)) = gpu else { return self.process.push(span) };
        if self.gpus.len() <= index {
            self.gpus.resize_with(index + 1, Vec::new);
        }
        if let Some(spans) = self.gpus.get_mut(index) {
            spans.push(span);
        }
    }

    pub(crate) fn len(&self) -> usize {
        self.len
    }

    pub(crate) fn take(&mut self, process: &Resource, gpus: &Gpus) -> SpanBatch<Span> {
        let Self { process: calls, gpus: work, .. } = std::mem::take(self);
        let groups = [(process, calls)].into_iter().chain(gpus.resources().iter().zip(work));
        let groups = groups.filter(|(_, spans)| !spans.is_empty()).map(|(resource, mut spans)| {
            // The batch may wait out an outage, and the queue's bound counts spans.
            spans.shrink_to_fit();
            (Resource::clone(resource), spans)
        });
        SpanBatch { groups: groups.collect() }
    }
}
