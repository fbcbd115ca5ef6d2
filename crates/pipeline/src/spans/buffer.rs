//! Finished spans, gathered by resource until the next batch is taken.

use rocm_otel_model::{Resource, SpanBatch};

use super::span::Span;
use crate::gpus::{Gpu, Gpus};

#[derive(Default)]
pub(crate) struct SpanBuffer {
    process: Vec<Span>,
    gpus: Vec<Vec<Span>>,
    len: usize,
    /// The longest group of the last batch. Growing to that step by step would copy each span once more.
    longest: usize,
}

impl SpanBuffer {
    /// Adds a span of `gpu`, or else of the process.
    #[inline(always)]
    pub(crate) fn push(&mut self, gpu: Option<Gpu>, span: Span) {
        if let Some(spans) = self.group(gpu) {
            spans.push(span);
        }
        self.len += 1;
    }

    fn group(&mut self, gpu: Option<Gpu>) -> Option<&mut Vec<Span>> {
        let spans = match gpu {
            None => &mut self.process,
            Some(Gpu(index)) => {
                if self.gpus.len() <= index {
                    self.gpus.resize_with(index + 1, Vec::new);
                }
                self.gpus.get_mut(index)?
            }
        };
        if spans.is_empty() {
            spans.reserve(self.longest);
        }
        Some(spans)
    }

    pub(crate) fn len(&self) -> usize {
        self.len
    }

    pub(crate) fn take(&mut self, process: &Resource, gpus: &Gpus) -> SpanBatch<Span> {
        let Self { process: calls, gpus: work, .. } = std::mem::take(self);
        self.longest = work.iter().map(Vec::len).fold(calls.len(), usize::max);
        let groups = [(process, calls)].into_iter().chain(gpus.resources().iter().zip(work));
        let groups = groups.filter(|(_, spans)| !spans.is_empty()).map(|(resource, mut spans)| {
            // The batch may wait out an outage, and the queue's bound counts spans.
            spans.shrink_to_fit();
            (Resource::clone(resource), spans)
        });
        SpanBatch { groups: groups.collect() }
    }
}
