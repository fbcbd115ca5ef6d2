//! Finished spans, gathered by resource until the next batch is taken.

use rocm_otel_model::{Resource, SpanBatch};

use super::held::HeldSpans;
use super::span::Span;
use crate::gpus::{Gpu, Gpus};
use crate::ids::HeldId;

#[derive(Default)]
pub(crate) struct SpanBuffer {
    /// Those of the process, and then those of each GPU.
    groups: Vec<Vec<Span>>,
    len: usize,
    /// The longest group of the last batch. Growing to that step by step would copy each span once more.
    longest: usize,
    pub(crate) held: HeldSpans,
}

impl SpanBuffer {
    pub(crate) fn new(held: HeldSpans) -> Self {
        Self { held, ..Self::default() }
    }

    /// Adds a span of `gpu`, or else of the process.
    #[inline(always)]
    pub(crate) fn push(&mut self, gpu: Option<Gpu>, mut span: Span) {
        if let Some(id) = HeldId::of(span.trace_id) {
            return self.held.push(id, gpu, span);
        }
        span.links.retain(|link| HeldId::of(link.trace_id).is_none());
        let index = gpu.map_or(0, |Gpu(index)| index + 1);
        if self.groups.len() <= index {
            self.groups.resize_with(index + 1, Vec::new);
        }
        if let Some(spans) = self.groups.get_mut(index) {
            spans.reserve(self.longest.saturating_sub(spans.len()));
            spans.push(span);
        }
        self.len += 1;
    }

    pub(crate) fn len(&self) -> usize {
        self.len
    }

    pub(crate) fn take(&mut self, process: &Resource, gpus: &Gpus) -> SpanBatch<Span> {
        let groups = std::mem::take(&mut self.groups);
        self.len = 0;
        self.longest = groups.iter().map(Vec::len).fold(0, usize::max);
        let groups = [process].into_iter().chain(gpus.resources()).zip(groups);
        let groups = groups.filter(|(_, spans)| !spans.is_empty()).map(|(resource, mut spans)| {
            // The batch may wait out an outage, and the queue's bound counts spans.
            spans.shrink_to_fit();
            (Resource::clone(resource), spans)
        });
        SpanBatch { groups: groups.collect() }
    }
}
