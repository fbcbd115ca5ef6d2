//! Chooses the trace for each piece of work, and keeps every trace within what back ends take.
//!
//! Work goes under the inherited parent while that trace has room. Otherwise each thread has an
//! `activity` root, which gives way to a new one, linked to it, when it is full, old or idle.

use std::num::NonZeroU64;
use std::ops::Add;
use std::sync::Arc;

use rocm_otel_settings::{Settings, tracestate};
use rocm_otel_telemetry::names::attr;
use rocm_otel_telemetry::{Attributes, Link, SpanId, SpanType, TraceId};
use rustc_hash::FxHashMap;

use super::{Body, Outbox, Span};
use crate::clock::Offset;
use crate::ids::Ids;
use crate::{Call, Export, SECOND};

/// Tempo discards what exceeds 5 MB, and Jaeger's page slows down long before that.
const LIMIT: Size = Size { spans: 5_000, bytes: 3_000_000 };
/// Calls stop short of the limit by one part in this many, for roots, summaries and wrong estimates.
const HEADROOM_PART: u32 = 25;
/// However many ranks share a parent, each may put this part of the limit under it.
const MOST_SHARES: u32 = 100;
const MAX_AGE: u64 = 30 * SECOND;
const MAX_IDLE: u64 = SECOND;
/// How long a root that takes no more calls waits for their GPU work, in order to cover it.
const GRACE: u64 = 5 * SECOND;
/// A larger change of the wall clock would distort the root.
const MAX_STEP: u64 = SECOND / 100;
/// How long an idle thread's last root is remembered, to link the next one to it.
const REMEMBER: u64 = 600 * SECOND;
const MOST_THREADS: usize = 4_096;

/// An amount of a trace.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Size {
    pub(crate) spans: u32,
    pub(crate) bytes: u32,
}

impl Size {
    pub(crate) fn one(bytes: u32) -> Self {
        Self { spans: 1, bytes }
    }

    pub(crate) fn times(self, count: u32) -> Self {
        Self { spans: self.spans.saturating_mul(count), bytes: self.bytes.saturating_mul(count) }
    }

    /// Splits off `wanted`, or as much of it as there is.
    pub(crate) fn take(&mut self, wanted: Self) -> Self {
        let taken = self.min(wanted);
        *self = self.less(taken);
        taken
    }

    fn part(self, parts: u32) -> Self {
        Self { spans: self.spans / parts, bytes: self.bytes / parts }
    }

    fn fits(self, room: Self) -> bool {
        self.spans <= room.spans && self.bytes <= room.bytes
    }

    fn less(self, other: Self) -> Self {
        Self { spans: self.spans.saturating_sub(other.spans), bytes: self.bytes.saturating_sub(other.bytes) }
    }

    fn min(self, other: Self) -> Self {
        Self { spans: self.spans.min(other.spans), bytes: self.bytes.min(other.bytes) }
    }
}

impl Add for Size {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self { spans: self.spans.saturating_add(other.spans), bytes: self.bytes.saturating_add(other.bytes) }
    }
}

/// Where a span goes.
#[derive(Clone, Debug)]
pub(crate) struct Place {
    pub(crate) trace_id: TraceId,
    pub(crate) parent: SpanId,
    pub(crate) state: Option<Arc<String>>,
}

impl Place {
    pub(crate) fn span(&self, span_id: SpanId, (start, end): (u64, u64), body: Body) -> Span {
        let (trace_id, parent, state) = (self.trace_id, Some(self.parent), self.state.clone());
        Span { trace_id, span_id, parent, state, start, end, links: Vec::new(), body }
    }

    pub(crate) fn link(&self) -> Link {
        Link { trace_id: self.trace_id, span_id: self.parent, attributes: Attributes::default() }
    }

    /// At most how many bytes the trace state adds to a span.
    fn state_bytes(&self) -> u32 {
        self.state.as_ref().map_or(0, |state| state.len() as u32)
    }
}

/// What the choice of a trace depends on.
#[derive(Clone, Copy)]
pub(crate) struct Arrival {
    pub(crate) thread: u32,
    pub(crate) start: u64,
    pub(crate) end: u64,
    pub(crate) offset: Offset,
    pub(crate) export: Export,
    pub(crate) opens_unit: bool,
}

impl Arrival {
    pub(crate) fn of(call: &Call, offset: Offset) -> Self {
        let Call { thread, start, end, export, opens_unit, .. } = *call;
        Self { thread, start, end, offset, export, opens_unit }
    }
}

struct Trace {
    top: Place,
    /// The trace state for spans whose probability the threshold no longer describes.
    plain_state: Option<Arc<String>>,
    limit: Size,
    used: Size,
    activity: Option<Activity>,
}

struct Activity {
    thread: u32,
    previous: Option<Link>,
    offset: Offset,
    opened: u64,
    last_call: u64,
    /// In wall time.
    extent: (u64, u64),
    /// Calls whose GPU work is still to come.
    waiting: u32,
    sealed: Option<u64>,
}

impl Trace {
    fn room_for_calls(&self) -> Size {
        self.limit.less(self.limit.part(HEADROOM_PART)).less(self.used)
    }

    fn on_wire(&self, size: Size) -> Size {
        size + Size { spans: 0, bytes: self.top.state_bytes() }.times(size.spans)
    }

    fn takes(&self, call: &Arrival, wanted: Size) -> bool {
        self.on_wire(wanted).fits(self.room_for_calls())
            && self.activity.as_ref().is_none_or(|activity| {
                // Ending at half the limit, between two units, leaves room for the next unit to stay whole.
                let between_units = call.opens_unit && !self.used.fits(self.limit.part(2));
                activity.sealed.is_none()
                    && !between_units
                    && call.start.saturating_sub(activity.opened) < MAX_AGE
                    && call.offset.distance(activity.offset) < MAX_STEP
            })
    }
}

pub(crate) struct Traces {
    open: FxHashMap<TraceId, Trace>,
    /// The inherited parent's trace, until it is full.
    inherited: Option<TraceId>,
    /// The inherited parent, to which a thread's first root links.
    origin: Option<Link>,
    /// Each thread's latest root, and when it was opened.
    latest: FxHashMap<u32, (Link, u64)>,
    threshold: u64,
    root_state: Option<Arc<String>>,
}

impl Traces {
    /// `sharers` is the number of processes that inherit the same parent.
    pub(crate) fn new(settings: &Settings, sharers: u32) -> Self {
        let threshold = settings.sampler.threshold();
        let stored = |state: String| (!state.is_empty()).then(|| Arc::new(state));
        let mut traces = Self {
            open: FxHashMap::default(),
            inherited: None,
            origin: None,
            latest: FxHashMap::default(),
            threshold,
            root_state: settings
                .parent
                .is_none()
                .then(|| Arc::new(tracestate::with_threshold("", Some(threshold)))),
        };
        let Some(parent) = &settings.parent else { return traces };
        let Some(span_id) = NonZeroU64::new(u64::from_be_bytes(parent.span_id)) else { return traces };
        let state = match tracestate::sampling(&parent.state).threshold {
            Some(its) if !settings.sampler.parent_based => {
                tracestate::with_threshold(&parent.state, Some(its.max(threshold)))
            }
            _ => parent.state.clone(),
        };
        let top = Place { trace_id: TraceId(parent.trace_id), parent: SpanId(span_id), state: stored(state) };
        traces.origin = Some(top.link());
        // Nobody exports an unsampled parent, so what is forced out beneath it needs a root of its own.
        if parent.sampled {
            traces.inherited = Some(top.trace_id);
            let plain_state = stored(tracestate::with_threshold(&parent.state, None));
            let limit = LIMIT.part(sharers.clamp(1, MOST_SHARES));
            traces.open.insert(
                top.trace_id,
                Trace { top, plain_state, limit, used: Size::default(), activity: None },
            );
        }
        traces
    }

    /// Finds room for `call` and all that hangs under it. Returns how much of `wanted` there is room for.
    pub(crate) fn place(&mut self, call: &Arrival, wanted: Size, ids: &mut Ids) -> (Place, Size) {
        let takes = |id: &TraceId| self.open.get(id).is_some_and(|trace| trace.takes(call, wanted));
        self.inherited = self.inherited.filter(takes);
        let current =
            self.inherited.or_else(|| Some(self.latest.get(&call.thread)?.0.trace_id).filter(takes));
        match current.and_then(|id| self.open.get_mut(&id)) {
            Some(trace) => Self::admit(trace, call, wanted),
            None => Self::admit(self.begin(call, ids), call, wanted),
        }
    }

    fn admit(trace: &mut Trace, call: &Arrival, wanted: Size) -> (Place, Size) {
        let granted = trace.on_wire(wanted).min(trace.room_for_calls());
        trace.used = trace.used + granted;
        if let Some(activity) = &mut trace.activity {
            activity.last_call = activity.last_call.max(call.end);
            activity.cover((call.offset.unix(call.start), call.offset.unix(call.end)));
        }
        let by_threshold = match call.export {
            Export::Sampled { limited, .. } => !limited,
            Export::Forced => trace.activity.is_none(),
            Export::No | Export::Slow | Export::Failed => false,
        };
        let state = if by_threshold { &trace.top.state } else { &trace.plain_state };
        (Place { trace_id: trace.top.trace_id, parent: trace.top.parent, state: state.clone() }, granted)
    }

    fn begin(&mut self, call: &Arrival, ids: &mut Ids) -> &mut Trace {
        let top =
            Place { trace_id: ids.trace(self.threshold), parent: ids.span(), state: self.root_state.clone() };
        let previous = self.latest.insert(call.thread, (top.link(), call.start)).map(|(link, _)| link);
        if let Some(activity) = previous.as_ref().and_then(|link| self.activity(link.trace_id)) {
            activity.sealed.get_or_insert(call.start);
        }
        let activity = Activity {
            thread: call.thread,
            previous: previous.or_else(|| self.origin.clone()),
            offset: call.offset,
            opened: call.start,
            last_call: call.end,
            extent: (u64::MAX, 0),
            waiting: 0,
            sealed: None,
        };
        let trace =
            Trace { top, plain_state: None, limit: LIMIT, used: Size::default(), activity: Some(activity) };
        self.open.entry(trace.top.trace_id).or_insert(trace)
    }

    /// Takes room for one span out of what was `granted`, or else out of the trace, which keeps a little
    /// for its root and its summaries. Returns whether there was room.
    pub(crate) fn spend(&mut self, place: &Place, granted: &mut Size, bytes: u32) -> bool {
        let size = Size::one(bytes + place.state_bytes());
        let short = size.less(*granted);
        if !short.fits(Size::default()) {
            let Some(trace) = self.open.get_mut(&place.trace_id) else { return false };
            if !short.fits(trace.limit.less(trace.limit.part(2 * HEADROOM_PART)).less(trace.used)) {
                return false;
            }
            trace.used = trace.used + short;
        }
        *granted = granted.less(size);
        true
    }

    /// Stretches the trace's root over a span.
    pub(crate) fn cover(&mut self, trace_id: TraceId, times: (u64, u64)) {
        if let Some(activity) = self.activity(trace_id) {
            activity.cover(times);
        }
    }

    /// Holds the trace's root back for a call's GPU work, or lets go.
    pub(crate) fn wait(&mut self, trace_id: TraceId, change: i32) {
        if let Some(activity) = self.activity(trace_id) {
            activity.waiting = activity.waiting.saturating_add_signed(change);
        }
    }

    fn activity(&mut self, trace_id: TraceId) -> Option<&mut Activity> {
        self.open.get_mut(&trace_id)?.activity.as_mut()
    }

    /// Exports the roots that are due, or `all` of them.
    pub(crate) fn close(&mut self, now: u64, all: bool, outbox: &mut Outbox) {
        let due = self.open.extract_if(|_, trace| {
            trace.activity.as_mut().is_some_and(|activity| all || activity.is_due(now))
        });
        for (trace_id, Trace { top, activity, .. }) in due {
            let Some(Activity { thread, previous, extent: (start, end), .. }) = activity else { continue };
            let mut attributes = Attributes::default();
            if thread != 0 {
                attributes.set(attr::THREAD_ID, thread);
            }
            let body = Body::Described(Box::new((SpanType::Activity, "gpu activity".to_owned(), attributes)));
            let links = previous.into_iter().collect();
            outbox.push(
                None,
                Span { trace_id, span_id: top.parent, parent: None, state: None, start, end, links, body },
            );
        }
        let remember = if self.latest.len() > MOST_THREADS { 0 } else { REMEMBER };
        self.latest.retain(|_, (link, opened)| {
            now.saturating_sub(*opened) < remember || self.open.contains_key(&link.trace_id)
        });
    }
}

impl Activity {
    fn cover(&mut self, (start, end): (u64, u64)) {
        self.extent = (self.extent.0.min(start), self.extent.1.max(end));
    }

    fn is_due(&mut self, now: u64) -> bool {
        let idle = now.saturating_sub(self.last_call) >= MAX_IDLE && self.waiting == 0;
        if idle || now.saturating_sub(self.opened) >= MAX_AGE {
            self.sealed.get_or_insert(now);
        }
        self.sealed.is_some_and(|sealed| self.waiting == 0 || now.saturating_sub(sealed) >= GRACE)
    }
}
