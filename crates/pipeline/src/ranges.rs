//! The application's ranges and marks, as spans and events.

use rocm_otel_model::names::attr;
use rocm_otel_model::{
    Annotation, AnnotationKind, Attributes, CorrelationId, Event, Outcome, Repair, SECOND, SpanType,
};
use rustc_hash::FxHashMap;

use crate::Pipeline;
use crate::spans::{Body, CallInfo, Parent, Placement, Size, wire_bytes};

/// A range is a unit of work for this long. What its trace has no room for later continues elsewhere.
const FOLD_PERIOD: u64 = 10 * SECOND;
const MAX_EVENTS: usize = 128;
const EVENT_BYTES: u32 = 16;
/// A recorded range goes where there is this much room, so that it does not begin as a trace ends.
const SPARE: Size = Size { spans: 200, bytes: 200_000 };
const MAX_STARTED: usize = 16_384;

/// A range that has begun.
pub(crate) struct Range {
    id: CorrelationId,
    name: String,
    info: CallInfo,
    pub(crate) placement: Placement,
    /// Where its children go.
    pub(crate) home: Parent,
    events: Vec<Event>,
}

impl Range {
    /// What a thread noted before HIP started arrives after ranges that began later.
    pub(crate) fn has_begun(&self, time: u64) -> bool {
        self.info.start <= time
    }
}

/// The ranges that any thread may stop.
#[derive(Default)]
pub(crate) struct Started {
    ranges: FxHashMap<u64, Range>,
    /// Stops, with their times, of this turn and the one before: the start may come a turn later.
    stops: [Vec<(u64, u64)>; 2],
}

impl Pipeline {
    pub(crate) fn annotate(
        &mut self,
        Annotation { id, kind, text, thread, time, export, opens_unit }: Annotation,
    ) {
        let (scope, offset) = (self.scope_of(thread), self.clock.offset_at(time));
        let mut events = Vec::new();
        if kind == AnnotationKind::Mark {
            let event = Event {
                name: text.clone(),
                time_unix_ns: offset.unix(time),
                attributes: Attributes::default(),
            };
            let ranges = self.threads.get_mut(&thread).into_iter().flat_map(|thread| &mut thread.ranges);
            if let Some((_, range)) = ranges.rev().find(|(its, range)| *its == scope && range.has_begun(time))
            {
                let bytes = EVENT_BYTES + text.len() as u32;
                if range.events.len() < MAX_EVENTS
                    && !range.placement.folded
                    && self.traces.grow(range.home.span.trace_id, bytes)
                {
                    return range.events.push(event);
                } else if self.recorded_until.is_none() {
                    return self.metrics.repaired(Repair::MarkOverflow, 1);
                }
            }
            events.push(event);
        }
        let info = CallInfo { thread, start: time, end: time, offset, export, opens_unit };
        let spare = if self.recorded_until.is_some() && kind == AnnotationKind::Push {
            SPARE
        } else {
            Size::default()
        };
        let own = Size::one(wire_bytes(None) + text.len() as u32);
        let mut placement = self.place(&info, own + spare);
        if spare.spans > 0 {
            let own = placement.granted.take(own);
            self.traces.refund(placement.place.trace_id, std::mem::replace(&mut placement.granted, own));
        }
        let place = &placement.place;
        self.traces.wait(place.trace_id, 1);
        let parent = if placement.folded { place.parent } else { self.ids.of_call(id) };
        let folds_until =
            match crate::summaries::Owner::of(scope).and_then(|owner| self.summaries.open.get(&owner)) {
                Some(open) => open.home.folds_until,
                None => time + FOLD_PERIOD,
            };
        let range = Range {
            id,
            name: text,
            info,
            home: Parent::within(place, parent, folds_until),
            placement,
            events,
        };
        match kind {
            AnnotationKind::Push => self.threads.entry(thread).or_default().ranges.push((scope, range)),
            AnnotationKind::Start(key) if self.started.ranges.len() < MAX_STARTED => {
                if let Some(forgotten) = self.started.ranges.insert(key, range) {
                    self.close_range(forgotten, time, false);
                }
            }
            AnnotationKind::Start(_) => {
                self.metrics.repaired(Repair::RangeOverflow, 1);
                self.close_range(range, time, false);
            }
            AnnotationKind::Mark => self.close_range(range, time, true),
        }
    }

    pub(crate) fn pop_range(&mut self, thread: u32, id: CorrelationId, time: u64) {
        self.release_launches_of(thread);
        if let Some(range) = self.take_range(thread, id) {
            self.close_range(range, time, true);
        }
    }

    /// Takes a pushed range off its thread. Its trace's root still waits for it.
    pub(crate) fn take_range(&mut self, thread: u32, id: CorrelationId) -> Option<Range> {
        let ranges = &mut self.threads.get_mut(&thread)?.ranges;
        let place = ranges.iter().rposition(|(_, range)| range.id == id)?;
        Some(ranges.remove(place).1)
    }

    pub(crate) fn stop_range(&mut self, key: u64, time: u64) {
        match self.started.ranges.remove(&key) {
            Some(range) => self.close_range(range, time, true),
            None => self.started.stops[0].push((key, time)),
        }
    }

    /// Applies the stops that came before their starts. Those of ranges that were not exported are dropped.
    pub(crate) fn retry_stops(&mut self) {
        self.started.stops.swap(0, 1);
        let older = std::mem::take(&mut self.started.stops[0]);
        for (key, time) in older.into_iter().chain(self.started.stops[1].clone()) {
            if let Some(range) = self.started.ranges.remove(&key) {
                self.close_range(range, time, true);
            }
        }
    }

    /// Ends the ranges that the application has left open.
    pub(crate) fn close_ranges(&mut self) {
        let pushed =
            self.threads.values_mut().flat_map(|thread| thread.ranges.drain(..)).map(|(_, range)| range);
        for range in pushed.chain(self.started.ranges.drain().map(|(_, range)| range)).collect::<Vec<_>>() {
            self.close_range(range, self.clock.now(), false);
        }
    }

    pub(crate) fn close_range(&mut self, range: Range, end: u64, finished: bool) {
        let Range { id, name, info, placement: Placement { place, folded, .. }, events, .. } = range;
        let times = CallInfo { end: end.max(info.start), ..info }.times();
        self.traces.cover(place.trace_id, times);
        self.traces.wait(place.trace_id, -1);
        if folded {
            self.counts[(SpanType::Range, Outcome::Folded)] += 1;
            return self.folds.add(&place, None, None, (times.0, times.0), self.clock.now());
        }
        let mut attributes = Attributes::default();
        if info.thread != 0 {
            attributes.set(attr::THREAD_ID, info.thread);
        }
        if !finished {
            attributes.set(attr::RANGE_UNFINISHED, true);
        }
        let mut body = Body::described(SpanType::Range, name, attributes).with_events(events);
        body.note_sampling(info.export);
        self.spans.push(None, place.span(self.ids.of_call(id), times, body));
    }
}
