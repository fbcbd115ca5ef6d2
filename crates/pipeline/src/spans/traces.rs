//! Chooses the trace for each piece of work, and keeps every trace within what back ends take.
//!
//! Work goes under its parent while that trace has room. The parent is a range, an application's span, a step, or
//! the span that the process inherited. Otherwise it goes under its thread's `activity` root. When that is full,
//! old or idle, a new root takes over and links to it.

use std::cmp::Reverse;

use rocm_otel_config::{Settings, tracestate};
use rocm_otel_model::names::attr;
use rocm_otel_model::{Attributes, Export, SECOND, SpanRef, SpanType, TraceId};
use rustc_hash::FxHashMap;

use super::buffer::SpanBuffer;
use super::place::{Parent, Place, Placement};
use super::span::{Body, Span};
use crate::clock::{CallInfo, Offset};
use crate::ids::{HeldId, Ids};
use crate::size::Size;

/// Tempo discards what exceeds 5 MB, and Jaeger's page slows down long before that.
pub(crate) const LIMIT: Size = Size { spans: 5_000, bytes: 3_000_000 };
/// Calls leave one part in this many of the limit free, for roots, summaries and wrong estimates.
const HEADROOM_PART: u32 = 25;
/// However many ranks share a parent, each may put this part of the limit under it.
const MAX_SHARES: u32 = 100;
const MAX_AGE: u64 = 30 * SECOND;
/// How long work goes on joining the inherited parent's trace.
const MAX_INHERITED_AGE: u64 = 600 * SECOND;
const MAX_IDLE: u64 = SECOND;
/// How long a root that takes no more calls waits for their GPU work, in order to cover it.
const GRACE: u64 = 5 * SECOND;
/// A larger change of the wall clock would distort the root.
const MAX_CLOCK_STEP: u64 = SECOND / 100;
/// How long the size of a trace, and an idle thread's last root, are remembered.
const RETENTION: u64 = 600 * SECOND;
const MAX_TRACES: usize = 30_000;
const MAX_THREADS: usize = 4_096;

/// How full a trace is.
struct TraceSize {
    limit: Size,
    used: Size,
    touched: u64,
}

impl TraceSize {
    fn new(limit: Size) -> Self {
        Self { limit, used: Size::default(), touched: 0 }
    }

    /// The room that is left, less one part in `headroom_part` of the limit.
    fn room(&self, headroom_part: u32) -> Size {
        self.limit.less(self.limit.part(headroom_part)).less(self.used)
    }

    fn has_room(&self, place: &Place, wanted: Size) -> bool {
        place.on_wire(wanted).fits(self.room(HEADROOM_PART))
    }
}

struct Activity {
    parent: Parent,
    thread: u32,
    previous: Vec<SpanRef>,
    offset: Offset,
    opened: u64,
    last_call: u64,
    /// In wall time.
    extent: (u64, u64),
    /// Open ranges, and calls whose GPU work is still to come.
    pending: u32,
    sealed: Option<u64>,
}

impl Activity {
    fn takes(&self, call: &CallInfo, trace: &TraceSize) -> bool {
        // Ending at half the limit, between two units, leaves room for the next unit to stay whole.
        let between_units = call.opens_unit && !trace.used.fits(trace.limit.part(2));
        self.sealed.is_none()
            && !between_units
            && call.start.saturating_sub(self.opened) < MAX_AGE
            && call.offset.distance(self.offset) < MAX_CLOCK_STEP
    }

    fn cover(&mut self, (start, end): (u64, u64)) {
        self.extent = (self.extent.0.min(start), self.extent.1.max(end));
    }

    fn is_due(&mut self, now: u64) -> bool {
        let idle = now.saturating_sub(self.last_call) >= MAX_IDLE && self.pending == 0;
        if idle || now.saturating_sub(self.opened) >= MAX_AGE {
            self.sealed.get_or_insert(now);
        }
        self.sealed.is_some_and(|sealed| self.pending == 0 || now.saturating_sub(sealed) >= GRACE)
    }
}

pub(crate) struct Traces {
    pub(crate) ids: Ids,
    sizes: FxHashMap<TraceId, TraceSize>,
    activities: FxHashMap<TraceId, Activity>,
    /// The inherited parent, and whether work still goes under it.
    inherited: Option<(Parent, bool)>,
    /// When work first went there.
    inherited_since: Option<u64>,
    /// Each thread's latest root, and when it was opened.
    latest: FxHashMap<u32, (SpanRef, u64)>,
    threshold: u64,
}

impl Traces {
    /// `sharers` is the number of processes that inherit the same parent.
    pub(crate) fn new(settings: &Settings, sharers: u32, seed: [u64; 3]) -> Self {
        let mut sizes = FxHashMap::default();
        let inherited = settings.parent.as_ref().and_then(|parent| {
            let span = SpanRef::new(parent.trace_id, parent.span_id)?;
            let threshold = settings.sampler.threshold_under(tracestate::sampling(&parent.state).threshold);
            sizes.insert(span.trace_id, TraceSize::new(LIMIT.part(sharers.clamp(1, MAX_SHARES))));
            // An unsampled parent is never exported, so a span beneath it needs a root of its own.
            Some((Parent::new(span, &parent.state, threshold, 0), parent.sampled))
        });
        Self {
            ids: Ids::new(seed),
            sizes,
            activities: FxHashMap::default(),
            inherited,
            inherited_since: None,
            latest: FxHashMap::default(),
            threshold: settings.sampler.threshold(),
        }
    }

    /// Leaves this process only its part of the inherited parent's trace.
    pub(crate) fn share_inherited(&mut self, sharers: u32) {
        if let Some((parent, _)) = &self.inherited {
            self.sizes.insert(parent.span.trace_id, TraceSize::new(LIMIT.part(sharers.max(1))));
        }
    }

    /// Reserves `wanted` for `call` and the spans beneath it, under its `parent` if it has one.
    pub(crate) fn place(&mut self, call: &CallInfo, parent: Option<&Parent>, wanted: Size) -> Placement {
        if let Some(parent) = parent {
            if let Some(id) = HeldId::of(parent.span.trace_id) {
                return Placement::held(id, parent.span.span_id);
            }
            let place = parent.place(call.export);
            let folds = matches!(call.export, Export::Sampled { .. }) && call.start < parent.folds_until;
            // A graph that is too large for any trace stays under its parent too, and its later kernels are folded.
            let least =
                if folds { wanted.min(Size::one(LIMIT.bytes / LIMIT.spans).times(2)) } else { wanted };
            if self.has_room(&place, least) {
                return self.admit(place, call, wanted);
            }
            // A full trace that was forgotten would be filled again.
            self.sizes.entry(place.trace_id).and_modify(|trace| trace.touched = call.end);
            if folds {
                return Placement { place, granted: Size::default(), folded: true };
            }
            return self.place_under_root(call, Some(parent.span), wanted);
        }
        let Some((inherited, open)) = &self.inherited else {
            return self.place_under_root(call, None, wanted);
        };
        let (place, open) = (inherited.place(call.export), *open);
        let age = call.start.saturating_sub(*self.inherited_since.get_or_insert(call.start));
        if open && age < MAX_INHERITED_AGE && self.has_room(&place, wanted) {
            return self.admit(place, call, wanted);
        }
        self.inherited.iter_mut().for_each(|(_, open)| *open = false);
        self.place_under_root(call, Some(place.parent_ref()), wanted)
    }

    /// Places work under its thread's root. A new root links to `origin`, where the work belongs.
    pub(crate) fn place_under_root(
        &mut self,
        call: &CallInfo,
        origin: Option<SpanRef>,
        wanted: Size,
    ) -> Placement {
        // The threshold in the root's trace state applies only to work that the sampler chose with it.
        let export = if origin.is_none() && call.export != Export::Forced { call.export } else { Export::No };
        let current = self.latest.get(&call.thread).and_then(|(root, _)| {
            let (activity, trace) = (self.activities.get(&root.trace_id)?, self.sizes.get(&root.trace_id)?);
            let place = activity.takes(call, trace).then(|| activity.parent.place(export))?;
            trace.has_room(&place, wanted).then_some(place)
        });
        let place = current.unwrap_or_else(|| self.begin(call, origin).place(export));
        self.admit(place, call, wanted)
    }

    fn has_room(&self, place: &Place, wanted: Size) -> bool {
        self.sizes.get(&place.trace_id).unwrap_or(&TraceSize::new(LIMIT)).has_room(place, wanted)
    }

    #[inline(always)]
    fn admit(&mut self, place: Place, call: &CallInfo, wanted: Size) -> Placement {
        let trace = self.sizes.entry(place.trace_id).or_insert_with(|| TraceSize::new(LIMIT));
        let granted = place.on_wire(wanted).min(trace.room(HEADROOM_PART));
        (trace.used, trace.touched) = (trace.used + granted, call.end);
        if let Some(activity) = self.activities.get_mut(&place.trace_id) {
            activity.last_call = activity.last_call.max(call.end);
            activity.cover(call.times());
        }
        Placement { place, granted, folded: false }
    }

    #[cold]
    fn begin(&mut self, call: &CallInfo, origin: Option<SpanRef>) -> &Parent {
        let root = SpanRef { trace_id: self.ids.trace(self.threshold), span_id: self.ids.span() };
        let previous = self.latest.insert(call.thread, (root, call.start)).map(|(root, _)| root);
        if let Some(activity) = previous.and_then(|root| self.activities.get_mut(&root.trace_id)) {
            activity.sealed.get_or_insert(call.start);
        }
        // The inherited parent is reached through the earlier roots.
        let inherited = self.inherited.as_ref().map(|(parent, _)| parent.span);
        let is_new = |origin: &SpanRef| {
            previous.is_none_or(|root| root.trace_id != origin.trace_id && Some(*origin) != inherited)
        };
        let origin = origin.filter(is_new);
        let activity = Activity {
            parent: Parent::new(root, "", Some(self.threshold), 0),
            thread: call.thread,
            previous: previous.into_iter().chain(origin).collect(),
            offset: call.offset,
            opened: call.start,
            last_call: call.end,
            extent: call.times(),
            pending: 0,
            sealed: None,
        };
        &self.activities.entry(root.trace_id).or_insert(activity).parent
    }

    /// Takes room for one span out of what was `granted`, or else out of the trace, which keeps a little
    /// for its root and its summaries. Returns whether there was room.
    #[inline]
    pub(crate) fn spend(&mut self, place: &Place, granted: &mut Size, bytes: u32) -> bool {
        let size = place.on_wire(Size::one(bytes));
        let short = size.less(*granted);
        let fits = short.fits(Size::default()) || self.take(place.trace_id, short, 2 * HEADROOM_PART);
        if fits {
            *granted = granted.less(size);
        }
        fits
    }

    /// Gives back room that was granted and is not needed yet.
    pub(crate) fn refund(&mut self, trace_id: TraceId, size: Size) {
        self.sizes.entry(trace_id).and_modify(|trace| trace.used = trace.used.less(size));
    }

    /// Takes room for a summary. Returns whether there was any.
    pub(crate) fn spend_on_summary(&mut self, trace_id: TraceId, bytes: u32, now: u64) -> bool {
        self.sizes.entry(trace_id).or_insert_with(|| TraceSize::new(LIMIT)).touched = now;
        self.take(trace_id, Size::one(bytes), 4 * HEADROOM_PART)
    }

    /// Notes bytes that a span has gained since it was placed. Returns whether there was room.
    pub(crate) fn grow(&mut self, trace_id: TraceId, bytes: u32) -> bool {
        HeldId::of(trace_id).is_some() || self.take(trace_id, Size { spans: 0, bytes }, HEADROOM_PART)
    }

    fn take(&mut self, trace_id: TraceId, size: Size, headroom_part: u32) -> bool {
        let trace = self.sizes.get_mut(&trace_id).filter(|trace| size.fits(trace.room(headroom_part)));
        trace.map(|trace| trace.used = trace.used + size).is_some()
    }

    /// Stretches the trace's root over a span.
    pub(crate) fn cover(&mut self, trace_id: TraceId, times: (u64, u64)) {
        if let Some(activity) = self.activities.get_mut(&trace_id) {
            activity.cover(times);
        }
    }

    /// Changes the number of open ranges and awaited calls that keep the trace's root from being exported.
    pub(crate) fn add_pending(&mut self, trace_id: TraceId, change: i32) {
        if let Some(activity) = self.activities.get_mut(&trace_id) {
            activity.pending = activity.pending.saturating_add_signed(change);
        }
    }

    /// Exports the roots that are due, or `all` of them.
    pub(crate) fn close(&mut self, now: u64, all: bool, spans: &mut SpanBuffer) {
        for (_, activity) in self.activities.extract_if(|_, activity| all || activity.is_due(now)) {
            let mut attributes = Attributes::default();
            attributes.set_some(attr::THREAD_ID, (activity.thread != 0).then_some(activity.thread));
            let body = Body::described(SpanType::Activity, "gpu activity", attributes);
            let links = activity.previous.into_iter().map(SpanRef::link).collect();
            spans.push(None, Span::root(activity.parent.span, activity.extent, links, body));
        }
    }

    /// Forgets old traces and threads, and forgets them sooner if there are many. The smallest traces go first,
    /// because a forgotten trace can be filled again and then exceeds the limit by what it already held.
    pub(crate) fn sweep(&mut self, now: u64) {
        let inherited = self.inherited.as_ref().map(|(parent, _)| parent.span.trace_id);
        let is_kept = |id: &TraceId, trace: &TraceSize, time: u64| {
            now.saturating_sub(trace.touched) < time
                || inherited == Some(*id)
                || self.activities.contains_key(id)
        };
        self.sizes.retain(|id, trace| is_kept(id, trace, RETENTION));
        if self.sizes.len() > MAX_TRACES {
            let idle = self.sizes.iter().filter(|(id, trace)| !is_kept(id, trace, GRACE));
            let mut ranked: Vec<_> = idle.map(|(id, trace)| (Reverse(trace.used.bytes), *id)).collect();
            ranked.sort_unstable_by_key(|(bytes, _)| *bytes);
            ranked.iter().skip(MAX_TRACES / 2).for_each(|(_, id)| _ = self.sizes.remove(id));
        }
        let threads = if self.latest.len() > MAX_THREADS { GRACE } else { RETENTION };
        self.latest.retain(|_, (root, opened)| {
            now.saturating_sub(*opened) < threads || self.activities.contains_key(&root.trace_id)
        });
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::*;

    #[test]
    fn each_of_a_thousand_ranks_gets_a_hundredth_of_an_inherited_trace() {
        let parent = "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01";
        let (settings, _) = Settings::read(|name| (name == "TRACEPARENT").then(|| parent.into()));
        let mut traces = Traces::new(&settings, 10 * MAX_SHARES, [1, 2, 3]);
        let call = output().clock.call_info(1, (NOW, NOW), Export::Forced);
        let inherited = (0..500)
            .filter(|_| traces.place(&call, None, Size::one(1)).place.trace_id.0[..2] == [0x0a, 0xf7]);
        assert_eq!(inherited.count(), 48);
    }

    #[test]
    fn a_full_trace_is_remembered_among_ten_times_as_many_small_ones_as_fit() {
        let (mut traces, full) = (output().traces, context(1).span.trace_id);
        while traces.spend_on_summary(full, 1, NOW) {}
        for number in 2..=10 * MAX_TRACES + 1 {
            let now = NOW + (number / 2_000) as u64 * SECOND;
            assert!(traces.spend_on_summary(context(number).span.trace_id, 1, now));
            if number % 2_000 == 0 {
                traces.sweep(now);
                assert!(traces.sizes.len() <= MAX_TRACES);
            }
        }
        assert!(!traces.spend_on_summary(full, 1, NOW));
    }
}
