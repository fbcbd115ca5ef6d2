//! Calls that wait for the records of their GPU work, in bounded memory.

use rocm_otel_model::{
    Arguments, CorrelationId, DeviceLaunch, Export, Outcome, Repair, SpanType, Stream, oldest,
};
use rustc_hash::FxHashMap;
use slab::Slab;

use crate::clock::CallInfo;
use crate::graphs::{Graphs, ReplayProgress};
use crate::metrics::Metrics;

/// Far more than the fastest launch loop keeps in flight.
const MAX_CALLS: usize = 200_000;

/// A call that has queued work.
pub(crate) struct PendingCall<T> {
    pub(crate) tag: T,
    /// Whether more records are expected, so that its stream is flushed and its trace and summary stay open.
    pub(crate) awaited: bool,
    pub(super) info: CallInfo,
    pub(super) stream: Option<Stream>,
    pub(super) arguments: Arguments,
    pub(super) weight: u32,
    pub(super) queued: u32,
    /// How many operations are still to come, as far as is known.
    pub(super) due: u32,
    /// When it is dropped.
    pub(super) until: u64,
    pub(super) open: Option<Box<OpenEnded>>,
}

/// The state of a graph replay or a multi-device launch, which may have queued any number of operations.
#[derive(Default)]
pub(super) struct OpenEnded {
    pub(super) progress: ReplayProgress,
    /// Whether an earlier replay had shown what the graph holds.
    pub(super) known: bool,
    pub(super) seen: u32,
    /// When the earliest of its operations began.
    pub(super) began: Option<u64>,
    /// The devices whose kernels are still to come.
    pub(super) launches: Vec<DeviceLaunch>,
}

impl<T> PendingCall<T> {
    pub(crate) fn is_open_ended(&self) -> bool {
        self.open.is_some()
    }

    pub(crate) fn may_get_more(&self) -> bool {
        self.due > 0 || self.is_open_ended()
    }

    /// When an operation that began at `start` was queued. All of a replay is queued once the launch has returned or
    /// any of it has begun. A copy or fill that begins before its call returns was queued when the call began.
    pub(super) fn queued_since(&mut self, start: u64) -> u64 {
        match (self.arguments, &mut self.open) {
            (Arguments::Copy { .. } | Arguments::Fill { .. }, _) if start < self.info.end => self.info.start,
            (_, Some(open)) => self.info.end.min(*open.began.insert(open.began.unwrap_or(start).min(start))),
            (_, None) => self.info.end,
        }
    }

    /// The stream of another GPU to which the runtime has moved its copy.
    #[inline]
    pub(super) fn moved_to(&self) -> Option<Stream> {
        let Arguments::Copy { gpu: Some(device), .. } = self.arguments else { return None };
        (self.stream?.device != device).then_some(Stream { device, id: 0 })
    }

    /// Counts the work that has not come: as lost if it was to be exported, and otherwise as missing from the metrics.
    pub(crate) fn count_missing(&self, graphs: &Graphs, metrics: &mut Metrics) {
        let outcome = if self.info.export == Export::Held { Outcome::Skipped } else { Outcome::Lost };
        if matches!(self.info.export, Export::No | Export::Held) {
            metrics.repaired(Repair::MissingRecord, self.due.into());
        }
        let span_type = match (self.arguments, &self.open) {
            _ if self.info.export == Export::No => return,
            (Arguments::GraphLaunch(graph), Some(open)) if graphs.size(graph).is_some() => {
                return graphs.count_missing(graph, &open.progress, outcome, &mut metrics.counts);
            }
            (Arguments::Launch { .. } | Arguments::GraphLaunch(_), _) => SpanType::Kernel,
            (Arguments::Fill { .. }, _) => SpanType::Fill,
            _ => SpanType::Copy,
        };
        metrics.counts[(span_type, outcome)] += u64::from(self.due);
    }
}

/// Calls by their ids. The slab keeps them in about the order in which they come and go. A map of thousands of
/// large entries would miss the cache for each.
#[derive(Default)]
pub(crate) struct PendingCalls<T> {
    indices: FxHashMap<CorrelationId, usize>,
    slab: Slab<(CorrelationId, PendingCall<T>)>,
}

impl<T> PendingCalls<T> {
    #[inline(always)]
    pub(crate) fn insert(&mut self, id: CorrelationId, pending: PendingCall<T>) {
        if let Some(replaced) = self.indices.insert(id, self.slab.insert((id, pending))) {
            self.slab.try_remove(replaced);
        }
    }

    #[inline(always)]
    pub(crate) fn remove(&mut self, id: CorrelationId) -> Option<PendingCall<T>> {
        self.slab.try_remove(self.indices.remove(&id)?).map(|(_, pending)| pending)
    }

    pub(crate) fn get(&self, id: CorrelationId) -> Option<&PendingCall<T>> {
        self.slab.get(*self.indices.get(&id)?).map(|(_, pending)| pending)
    }

    /// Whether a call that returned before `time` is still awaited.
    pub(crate) fn is_awaiting_before(&self, time: u64) -> bool {
        self.iter().any(|(_, it)| it.awaited && it.info.end <= time)
    }

    fn iter(&self) -> impl Iterator<Item = &(CorrelationId, PendingCall<T>)> {
        self.slab.iter().map(|(_, entry)| entry)
    }

    pub(super) fn values_mut(&mut self) -> impl Iterator<Item = &mut PendingCall<T>> {
        self.slab.iter_mut().map(|(_, (_, pending))| pending)
    }

    /// Removes the calls that have timed out.
    pub(super) fn expired(&mut self, now: u64) -> Vec<PendingCall<T>> {
        let due: Vec<_> = self.iter().filter(|(_, it)| it.until <= now).map(|(id, _)| *id).collect();
        let expired = due.into_iter().filter_map(|id| self.remove(id)).collect();
        // A sweep's cost grows with the capacity, so shrink after a burst.
        if self.slab.capacity() > 4 * self.slab.len() {
            self.slab.compact(|(id, _), _, index| self.indices.insert(*id, index).is_some());
            self.indices.shrink_to(4 * self.indices.len());
        }
        expired
    }

    /// Removes an eighth of the calls if the table is full: first those that expect no record, then the oldest.
    #[inline(always)]
    pub(crate) fn evicted(&mut self) -> Option<Vec<PendingCall<T>>> {
        (self.indices.len() >= MAX_CALLS).then(|| {
            let ranked = self.iter().map(|(id, it)| ((it.awaited, it.info.start, *id), *id));
            oldest(ranked, MAX_CALLS / 8).into_iter().filter_map(|id| self.remove(id)).collect()
        })
    }
}
