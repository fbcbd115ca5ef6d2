//! Finished spans, gathered by resource until the next batch is taken.

use rocm_otel_model::{Resource, SpanBatch};

use super::span::Span;
use crate::gpus::{Gpu, Gpus};

#[derive(Default)]
pub(crate) struct SpanBuffer {
    /// Those of the process, and then those of each GPU.
    groups: Vec<Vec<Span>>,
    len: usize,
    /// The longest group of the last batch. Growing to that step by step would copy each span once more.
    longest: usize,
}

impl SpanBuffer {
    /// Adds a span of `gpu`, or else of the process.
    #[inline(always)]
    pub(crate) fn push(&mut self, gpu: Option<Gpu>, span: Span) {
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
        let groups = std::mem::take(self).groups;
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
