//! Joins GPU work to the call that queued it, and makes spans and measurements of both.

mod batches;
mod calls;
mod operations;
mod waiting;

use rocm_otel_model::{CorrelationId, Exemplar, Outcome, Repair, SECOND, SpanRef, Stream};

pub(crate) use self::batches::Batches;
pub(crate) use self::waiting::{Waiting, WaitingRoom};
use crate::metrics::Sample;
use crate::{Pipeline, seconds};

/// How long a call waits on after its stream has been drained.
const AFTER_DRAIN: u64 = 10 * SECOND;

impl Pipeline {
    /// A measurement of `times`, which leads to `span` if there is one.
    pub(crate) fn sample(&self, (start, end): (u64, u64), weight: u32, span: Option<SpanRef>) -> Sample {
        let value = seconds(end - start);
        let exemplar =
            |SpanRef { trace_id, span_id }| Exemplar { value, time_unix_ns: end, trace_id, span_id };
        Sample { seconds: value, weight, exemplar: span.filter(|_| self.exemplars).map(exemplar) }
    }

    #[inline(always)]
    fn keep(&mut self, id: CorrelationId, waiting: Waiting) {
        if waiting.due > 0 || waiting.open.is_some() {
            self.room.calls.insert(id, waiting);
        } else if let Some(placement) = waiting.placement {
            self.scratches.finished(id, placement);
        }
    }

    /// Tells the call's stream, trace and owner that it has begun to wait for GPU work, or has stopped.
    #[inline(always)]
    fn set_awaited(&mut self, waiting: &mut Waiting, awaited: bool) {
        if std::mem::replace(&mut waiting.awaited, awaited) == awaited {
            return;
        }
        let change: i32 = if awaited { 1 } else { -1 };
        self.awaited = self.awaited.saturating_add_signed(change);
        for stream in [waiting.stream, waiting.moved_to()].into_iter().flatten() {
            match awaited {
                true => self.streams.owe(stream, waiting.call.end),
                false => self.streams.settle(stream, self.clock.now()),
            }
        }
        if let Some(placement) = &waiting.placement {
            self.traces.wait(placement.place.trace_id, change);
        }
        if let Some(open) = waiting.owner.and_then(|owner| self.summaries.open.get_mut(&owner)) {
            open.work.awaited = open.work.awaited.saturating_add_signed(change);
        }
    }

    pub(crate) fn drained(&mut self, stream: Stream, before: u64) {
        let mut calls = std::mem::take(&mut self.room.calls);
        let drained = |waiting: &&mut Waiting| {
            waiting.awaited && waiting.stream == Some(stream) && waiting.call.end <= before
        };
        for waiting in calls.values_mut().filter(drained) {
            waiting.until = self.clock.now() + AFTER_DRAIN;
            self.set_awaited(waiting, false);
        }
        self.room.calls = calls;
    }

    /// Stops waiting for the calls whose time is up by `now`.
    pub(crate) fn expire_calls(&mut self, now: u64) {
        for waiting in self.room.expired(now) {
            self.disable(waiting);
        }
        self.expire_batches(now);
    }

    /// Counts what has not come: as lost if it was to be exported, and otherwise as missing from the times.
    fn disable(&mut self, mut waiting: Waiting) {
        self.set_awaited(&mut waiting, false);
        if waiting.placement.is_none() {
            if waiting.due > 0 {
                self.metrics.repaired(Repair::MissingRecord, waiting.due.into());
            }
            return;
        }
        match (waiting.graph().filter(|graph| self.graphs.size(*graph).is_some()), &waiting.open) {
            (Some(graph), Some(open)) => {
                for (span_type, missing) in self.graphs.missing(graph, &open.progress) {
                    self.account[(span_type, Outcome::Lost)] += u64::from(missing);
                }
            }
            _ => self.account[(waiting.span_type(), Outcome::Lost)] += u64::from(waiting.due),
        }
    }
}
