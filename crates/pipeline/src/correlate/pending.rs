//! Calls that wait for their GPU work, and GPU work that came before its call, in bounded memory.

use std::collections::VecDeque;

use rocm_otel_model::{Arguments, CorrelationId, DeviceLaunch, GraphId, Operation, SECOND, SpanType, Stream};
use rustc_hash::FxHashMap;
use slab::Slab;

use crate::graphs::ReplayProgress;
use crate::spans::{CallInfo, Placement};
use crate::summaries::Owner;

/// Well past what a flat-out launch loop keeps in flight.
const MAX_CALLS: usize = 200_000;
const MAX_EARLY: usize = 200_000;
/// A call's record follows that of its devices at once, unless it is dropped.
const MAX_LAUNCH_LISTS: usize = 1_024;
/// A call that has not returned this long after its work ended was lost, and is counted as such.
const EARLY_FOR: u64 = 10 * SECOND;

/// A call that has queued work.
pub(crate) struct PendingCall {
    pub(crate) call: CallInfo,
    pub(crate) stream: Option<Stream>,
    pub(crate) arguments: Arguments,
    pub(crate) weight: u32,
    /// Under the call's own span, if that is exported.
    pub(crate) placement: Option<Placement>,
    pub(crate) owner: Option<Owner>,
    pub(crate) queued: u32,
    /// Operations still to come, as far as is known.
    pub(crate) due: u32,
    /// Whether its stream, its trace and its owner are waiting too.
    pub(crate) awaited: bool,
    /// When to stop waiting.
    pub(crate) until: u64,
    /// For a call that may have queued any number of operations.
    pub(crate) open: Option<Box<OpenEnded>>,
}

#[derive(Default)]
pub(crate) struct OpenEnded {
    pub(crate) progress: ReplayProgress,
    /// Whether another replay had shown what the graph holds.
    pub(crate) known: bool,
    pub(crate) seen: u32,
    /// When the earliest of its operations began.
    pub(super) began: Option<u64>,
    /// For a launch on several devices, those whose kernels are still to come.
    pub(crate) launches: Vec<DeviceLaunch>,
}

impl PendingCall {
    pub(crate) fn graph(&self) -> Option<GraphId> {
        match self.arguments {
            Arguments::GraphLaunch(graph) => Some(graph),
            _ => None,
        }
    }

    /// Since when an operation that began at `start` had been queued. All of a replay is queued once the launch
    /// has returned, or any of it has begun. A copy or a fill that begins before its call returns is what that call
    /// has been waiting for.
    pub(crate) fn queued_since(&mut self, start: u64) -> u64 {
        match (self.arguments, &mut self.open) {
            (Arguments::Copy { .. } | Arguments::Fill { .. }, _) if start < self.call.end => self.call.start,
            (_, Some(open)) => self.call.end.min(*open.began.insert(open.began.unwrap_or(start).min(start))),
            (_, None) => self.call.end,
        }
    }

    /// The stream of another GPU to which the runtime has moved its copy.
    #[inline]
    pub(crate) fn moved_to(&self) -> Option<Stream> {
        let Arguments::Copy { gpu: Some(device), .. } = self.arguments else { return None };
        (self.stream?.device != device).then_some(Stream { device, id: 0 })
    }

    /// What its work would have been, as far as the call tells.
    pub(crate) fn span_type(&self) -> SpanType {
        match self.arguments {
            Arguments::Launch { .. } | Arguments::GraphLaunch(_) => SpanType::Kernel,
            Arguments::Fill { .. } => SpanType::Fill,
            _ => SpanType::Copy,
        }
    }
}

/// Calls by their ids. They lie in about the order in which they come and go, where a map of thousands would
/// miss the cache for each.
#[derive(Default)]
pub(crate) struct PendingCalls {
    places: FxHashMap<CorrelationId, usize>,
    pending: Slab<(CorrelationId, PendingCall)>,
}

impl PendingCalls {
    #[inline(always)]
    pub(super) fn insert(&mut self, id: CorrelationId, pending: PendingCall) {
        if let Some(replaced) = self.places.insert(id, self.pending.insert((id, pending))) {
            self.pending.try_remove(replaced);
        }
    }

    #[inline(always)]
    pub(super) fn remove(&mut self, id: &CorrelationId) -> Option<PendingCall> {
        self.pending.try_remove(self.places.remove(id)?).map(|(_, pending)| pending)
    }

    pub(crate) fn get(&self, id: &CorrelationId) -> Option<&PendingCall> {
        self.pending.get(*self.places.get(id)?).map(|(_, pending)| pending)
    }

    fn iter(&self) -> impl Iterator<Item = &(CorrelationId, PendingCall)> {
        self.pending.iter().map(|(_, entry)| entry)
    }

    pub(crate) fn values(&self) -> impl Iterator<Item = &PendingCall> {
        self.iter().map(|(_, pending)| pending)
    }

    pub(super) fn values_mut(&mut self) -> impl Iterator<Item = &mut PendingCall> {
        self.pending.iter_mut().map(|(_, (_, pending))| pending)
    }

    fn shrink(&mut self) {
        if self.pending.capacity() > 4 * self.pending.len() {
            self.pending.compact(|(id, _), _, place| self.places.insert(*id, place).is_some());
            self.places.shrink_to(4 * self.places.len());
        }
    }
}

#[derive(Default)]
pub(crate) struct WaitingRoom {
    pub(crate) calls: PendingCalls,
    early: FxHashMap<CorrelationId, Vec<Operation>>,
    early_len: usize,
    launch_lists: VecDeque<(CorrelationId, Vec<DeviceLaunch>)>,
}

impl WaitingRoom {
    /// Keeps the devices of a launch on several for its call.
    pub(crate) fn expect_launches(&mut self, call: CorrelationId, launches: Vec<DeviceLaunch>) {
        self.launch_lists.truncate(MAX_LAUNCH_LISTS);
        self.launch_lists.push_front((call, launches));
    }

    pub(crate) fn expects_launches(&self, call: CorrelationId) -> bool {
        self.launch_lists.iter().any(|(id, _)| *id == call)
    }

    pub(crate) fn take_launches(&mut self, call: CorrelationId) -> Vec<DeviceLaunch> {
        let place = self.launch_lists.iter().position(|(id, _)| *id == call);
        place.and_then(|place| self.launch_lists.remove(place)).map(|(_, it)| it).unwrap_or_default()
    }

    /// Keeps `operation` for its call. One that is dropped here is counted when its call stops waiting.
    pub(crate) fn hold(&mut self, call: CorrelationId, operation: Operation) {
        if self.early_len < MAX_EARLY {
            self.early_len += 1;
            self.early.entry(call).or_insert_with(|| Vec::with_capacity(1)).push(operation);
        }
    }

    pub(crate) fn held(&self, call: CorrelationId) -> &[Operation] {
        self.early.get(&call).map_or(&[], Vec::as_slice)
    }

    pub(crate) fn early(&mut self, call: CorrelationId) -> Vec<Operation> {
        let operations =
            if self.early_len == 0 { None } else { self.early.remove(&call) }.unwrap_or_default();
        self.early_len -= operations.len();
        operations
    }

    /// Removes the calls whose time is up.
    pub(crate) fn expired(&mut self, now: u64) -> Vec<PendingCall> {
        let keep = if self.early_len < MAX_EARLY { EARLY_FOR } else { SECOND };
        self.early.retain(|_, held| held.last().is_some_and(|last| now.abs_diff(last.end) < keep));
        self.early_len = self.early.values().map(Vec::len).sum();
        let due: Vec<_> =
            self.calls.iter().filter(|(_, pending)| pending.until <= now).map(|(id, _)| *id).collect();
        let expired = due.iter().filter_map(|id| self.calls.remove(id)).collect();
        // Sweeps cost by capacity, and a burst should not be paid for ever after.
        self.calls.shrink();
        self.early.shrink_to(self.early.len() * 4);
        expired
    }

    /// Removes a share of the calls if there are too many: those that owe nothing first, then the oldest.
    pub(crate) fn evicted(&mut self) -> Vec<PendingCall> {
        if self.calls.places.len() < MAX_CALLS {
            return Vec::new();
        }
        let mut ranked: Vec<_> =
            self.calls.iter().map(|(id, pending)| (pending.awaited, pending.call.start, *id)).collect();
        let (first, ..) = ranked.select_nth_unstable(MAX_CALLS / 8);
        first.iter().filter_map(|(.., id)| self.calls.remove(id)).collect()
    }
}
