//! One destination's spans that wait or are being sent. A span is settled once it is delivered or lost.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;

use derive_where::derive_where;
use rocm_otel_model::{Resource, SpanBatch};

use crate::SpanCounts;

/// A range of a batch's spans, which are numbered across its groups.
struct Part<S> {
    batch: Arc<SpanBatch<S>>,
    range: Range<usize>,
}

/// Spans that one thread is sending.
pub(super) struct Job<S> {
    /// The positions of its spans among all that were ever queued.
    positions: Range<u64>,
    parts: Vec<Part<S>>,
}

impl<S> Job<S> {
    pub fn runs(&self) -> impl Iterator<Item = (&Resource, &[S])> {
        self.parts.iter().flat_map(|Part { batch, range }| {
            let mut passed = 0;
            batch.groups.iter().filter_map(move |(resource, spans)| {
                let own =
                    range.start.saturating_sub(passed)..range.end.saturating_sub(passed).min(spans.len());
                passed += spans.len();
                Some((resource, spans.get(own)?))
            })
        })
    }
}

#[derive_where(Default)]
pub(super) struct Queue<S> {
    waiting: VecDeque<Part<S>>,
    /// How many spans were ever queued.
    pub pushed: u64,
    /// How many of those were handed to a thread.
    pub taken: u64,
    /// Where each unfinished job begins.
    jobs: Vec<u64>,
    /// No span at this position or a later one was lost.
    no_loss_from: u64,
    /// The spans that are neither delivered nor lost.
    pub unsettled: SpanCounts,
}

impl<S> Queue<S> {
    pub fn push(&mut self, batch: &Arc<SpanBatch<S>>, counts: SpanCounts) {
        self.waiting.push_back(Part { batch: Arc::clone(batch), range: 0..batch.len() });
        self.pushed += counts.total();
        self.unsettled += counts;
    }

    /// How many spans no thread has taken.
    pub fn waiting(&self) -> u64 {
        self.pushed - self.taken
    }

    /// How many spans are being sent.
    pub fn in_flight(&self) -> u64 {
        self.unsettled.total().saturating_sub(self.waiting())
    }

    /// Takes the oldest spans, `max` at most, across batches.
    pub fn take(&mut self, mut max: usize) -> Job<S> {
        let mut job = Job { positions: self.taken..self.taken, parts: Vec::new() };
        while let Some(Part { batch, range }) = self.waiting.front_mut().filter(|_| max > 0) {
            let count = max.min(range.len());
            job.parts.push(Part { batch: Arc::clone(batch), range: range.start..range.start + count });
            range.start += count;
            if range.start == range.end {
                self.waiting.pop_front();
            }
            max -= count;
            self.taken += count as u64;
        }
        job.positions.end = self.taken;
        self.jobs.push(job.positions.start);
        job
    }

    pub fn finish(&mut self, job: &Job<S>) {
        self.jobs.retain(|&first| first != job.positions.start);
    }

    /// Notes that some of the job's spans were lost.
    pub fn mark_lost(&mut self, job: &Job<S>) {
        self.no_loss_from = self.no_loss_from.max(job.positions.end);
    }

    /// Whether the spans at these positions are known to have been delivered.
    pub fn has_delivered(&self, positions: &Range<u64>) -> bool {
        self.has_settled(positions.end) && self.no_loss_from <= positions.start
    }

    /// Whether the first `count` spans ever queued are all delivered or lost.
    pub fn has_settled(&self, count: u64) -> bool {
        self.taken >= count && self.jobs.iter().all(|&first| first >= count)
    }

    /// Gives up on every span, and returns them. The batches stay, since freeing them takes time.
    pub fn abandon(&mut self) -> SpanCounts {
        if self.unsettled.total() > 0 {
            self.no_loss_from = self.pushed;
        }
        self.taken = self.pushed;
        self.jobs.clear();
        std::mem::take(&mut self.unsettled)
    }
}
