//! One of the application's ranges as a span, with its marks as events.

use rocm_otel_model::names::attr;
use rocm_otel_model::{Annotation, AnnotationKind, Attributes, CorrelationId, Event, SpanType};

use crate::clock::CallInfo;
use crate::output::Output;
use crate::size::{SPAN_BYTES, Size};
use crate::spans::{Body, Parent, Placement, Traces};

const MAX_EVENTS: usize = 128;
const EVENT_BYTES: u32 = 16;

/// A range that has begun.
pub(crate) struct Range {
    pub(super) id: CorrelationId,
    name: String,
    pub(super) info: CallInfo,
    pub(crate) placement: Placement,
    pub(crate) as_parent: Parent,
    events: Vec<Event>,
}

fn event(text: &str, mark: &CallInfo) -> Event {
    Event { name: text.to_owned(), time_unix_ns: mark.times().0, attributes: Attributes::default() }
}

impl Range {
    pub(super) fn begin(
        start: Annotation,
        info: CallInfo,
        placement: Placement,
        folds_until: u64,
        traces: &mut Traces,
    ) -> Self {
        let Annotation { id, kind, text: name, .. } = start;
        let events = (kind == AnnotationKind::Mark).then(|| event(&name, &info)).into_iter().collect();
        Self {
            id,
            name,
            info,
            as_parent: Self::parent_at(id, &placement, folds_until, traces),
            placement,
            events,
        }
    }

    pub(super) fn size(&self) -> Size {
        let events = self.events.iter().map(|event| EVENT_BYTES + event.name.len() as u32).sum::<u32>();
        Size::one(SPAN_BYTES + self.name.len() as u32 + events)
    }

    /// Gives a range that was held a place in a trace.
    pub(super) fn move_to(&mut self, placement: Placement, folds_until: u64, traces: &mut Traces) {
        self.as_parent = Self::parent_at(self.id, &placement, folds_until, traces);
        self.placement = placement;
    }

    /// Keeps the trace's root open for the range.
    fn parent_at(id: CorrelationId, placement: &Placement, folds_until: u64, traces: &mut Traces) -> Parent {
        let Placement { place, folded, .. } = placement;
        traces.add_pending(place.trace_id, 1);
        Parent::within(place, if *folded { place.parent } else { traces.ids.of_call(id) }, folds_until)
    }

    /// Says whether there was room.
    pub(super) fn add_mark(&mut self, text: &str, mark: &CallInfo, traces: &mut Traces) -> bool {
        let fits = self.events.len() < MAX_EVENTS
            && !self.placement.folded
            && traces.grow(self.placement.place.trace_id, EVENT_BYTES + text.len() as u32);
        fits.then(|| self.events.push(event(text, mark))).is_some()
    }

    pub(super) fn close(self, end: u64, finished: bool, out: &mut Output) {
        let Self { id, name, info, placement: Placement { place, folded, .. }, events, .. } = self;
        let times = info.offset.times((info.start, end.max(info.start)));
        out.traces.cover(place.trace_id, times);
        out.traces.add_pending(place.trace_id, -1);
        if folded {
            return out.fold(SpanType::Range, &place, None, (times.0, times.0));
        }
        let mut attributes = Attributes::default();
        attributes.set_some(attr::THREAD_ID, (info.thread != 0).then_some(info.thread));
        attributes.set_some(attr::RANGE_UNFINISHED, (!finished).then_some(true));
        let body =
            Body::described(SpanType::Range, name, attributes).with_events(events).with_sampling(info.export);
        out.spans.push(None, place.span(out.traces.ids.of_call(id), times, body));
    }
}
