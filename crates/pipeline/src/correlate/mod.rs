//! Joins GPU work to the call that queued it, and makes spans and measurements of both.

mod batches;
mod calls;
mod operations;
mod pending;

use rocm_otel_model::{CorrelationId, Exemplar, Outcome, Repair, SECOND, SpanRef, Stream};

pub(crate) use self::batches::Batches;
pub(crate) use self::pending::{PendingCall, WaitingRoom};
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
    fn keep(&mut self, id: CorrelationId, pending: PendingCall) {
        if pending.due > 0 || pending.open.is_some() {
            self.room.calls.insert(id, pending);
        } else if let Some(placement) = pending.placement {
            self.scratches.finished(id, placement);
        }
    }

    /// Tells the call's stream, trace and owner that it has begun to wait for GPU work, or has stopped.
    #[inline(always)]
    fn set_awaited(&mut self, pending: &mut PendingCall, awaited: bool) {
        if std::mem::replace(&mut pending.awaited, awaited) == awaited {
            return;
        }
        let change: i32 = if awaited { 1 } else { -1 };
        self.awaited = self.awaited.saturating_add_signed(change);
        for stream in [pending.stream, pending.moved_to()].into_iter().flatten() {
            match awaited {
                true => self.streams.add(stream, pending.call.end),
                false => self.streams.remove(stream, self.clock.now()),
            }
        }
        if let Some(placement) = &pending.placement {
            self.traces.wait(placement.place.trace_id, change);
        }
        if let Some(open) = pending.owner.and_then(|owner| self.summaries.open.get_mut(&owner)) {
            open.work.awaited = open.work.awaited.saturating_add_signed(change);
        }
    }

    pub(crate) fn drained(&mut self, stream: Stream, before: u64) {
        let mut calls = std::mem::take(&mut self.room.calls);
        let drained = |pending: &&mut PendingCall| {
            pending.awaited && pending.stream == Some(stream) && pending.call.end <= before
        };
        for pending in calls.values_mut().filter(drained) {
            pending.until = self.clock.now() + AFTER_DRAIN;
            self.set_awaited(pending, false);
        }
        self.room.calls = calls;
    }

    /// Stops waiting for the calls whose time is up by `now`.
    pub(crate) fn expire_calls(&mut self, now: u64) {
        for pending in self.room.expired(now) {
            self.disable(pending);
        }
        self.expire_batches(now);
    }

    /// Counts what has not come: as lost if it was to be exported, and otherwise as missing from the times.
    fn disable(&mut self, mut pending: PendingCall) {
        self.set_awaited(&mut pending, false);
        if pending.placement.is_none() {
            if pending.due > 0 {
                self.metrics.repaired(Repair::MissingRecord, pending.due.into());
            }
            return;
        }
        match (pending.graph().filter(|graph| self.graphs.size(*graph).is_some()), &pending.open) {
            (Some(graph), Some(open)) => {
                for (span_type, missing) in self.graphs.missing(graph, &open.progress) {
                    self.counts[(span_type, Outcome::Lost)] += u64::from(missing);
                }
            }
            _ => self.counts[(pending.span_type(), Outcome::Lost)] += u64::from(pending.due),
        }
    }
}
