//! Where the stages put their spans and metrics, and the clock that dates them.

use rocm_otel_model::{Outcome, SpanType};

use crate::clock::Clock;
use crate::metrics::Metrics;
use crate::spans::{Folds, GpuWork, Place, SpanBuffer, Traces};
use crate::stacks::StackCache;

/// It holds no stage's state, so one stage can't reach another through it.
pub(crate) struct Output {
    pub(crate) clock: Clock,
    pub(crate) traces: Traces,
    pub(crate) folds: Folds,
    pub(crate) spans: SpanBuffer,
    pub(crate) metrics: Metrics,
    pub(crate) stacks: StackCache,
    pub(crate) max_links: usize,
}

impl Output {
    /// Counts a record in its trace's summary span instead of giving it a span of its own.
    pub(crate) fn fold(&mut self, span_type: SpanType, place: &Place, work: GpuWork, times: (u64, u64)) {
        self.metrics.counts[(span_type, Outcome::Folded)] += 1;
        self.folds.add(place, work, times, self.clock.now());
    }
}
