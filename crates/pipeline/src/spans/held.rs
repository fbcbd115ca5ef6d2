//! Spans that wait, unencoded and in bounded memory, in case their step or request turns out to be worth exporting.
//!
//! They are made as any others are, but in a trace whose id names their unit. That id never leaves the pipeline: it is
//! replaced when the unit is released, and nothing that is exported may refer to it.

use std::collections::VecDeque;

use rocm_otel_model::{Outcome, RecordCounts, SECOND, SpanData};
use rustc_hash::FxHashMap;

use super::place::Parent;
use super::span::Span;
use crate::gpus::Gpu;
use crate::ids::HeldId;

/// A unit is dropped this long after its last span, so that a quiet process takes little memory.
const RETENTION: u64 = 60 * SECOND;
/// Work outside any step or request is a new unit this often.
const PERIOD: u64 = SECOND / 4;
const UNIT_BYTES: usize = 256;

pub(crate) type HeldSpan = (Option<Gpu>, Span);

#[derive(Default)]
pub(crate) struct HeldUnit {
    pub(crate) spans: Vec<HeldSpan>,
    /// The step's or the request's span.
    pub(crate) root: Option<Parent>,
    /// Whether its step or request goes on.
    is_open: bool,
    /// Whether some of its spans were dropped for lack of room.
    is_cut: bool,
    bytes: usize,
    touched: u64,
}

#[derive(Default)]
pub(crate) struct HeldSpans {
    limit: usize,
    units: FxHashMap<HeldId, HeldUnit>,
    /// The units that are not open, the oldest first.
    closed: VecDeque<HeldId>,
    bytes: usize,
    latest: HeldId,
    /// The unit of work outside any step or request, and when it began.
    loose: Option<(HeldId, u64)>,
    now: u64,
    skipped: RecordCounts,
}

impl HeldSpans {
    pub(crate) fn new(limit: u64) -> Self {
        Self { limit: usize::try_from(limit).unwrap_or(usize::MAX), ..Self::default() }
    }

    fn new_id(&mut self) -> HeldId {
        self.latest.0 += 1;
        self.latest
    }

    /// Begins the unit of a step or a request.
    pub(crate) fn open(&mut self, root: &Parent) -> HeldId {
        let id = self.new_id();
        self.units.insert(id, HeldUnit { root: Some(root.clone()), is_open: true, ..HeldUnit::default() });
        id
    }

    /// The unit for other work.
    pub(crate) fn loose(&mut self) -> HeldId {
        let current = self.loose.filter(|(_, start)| self.now < start + PERIOD);
        let loose = current.unwrap_or_else(|| (self.new_id(), self.now));
        self.loose.insert(loose).0
    }

    /// A span whose unit has gone, as one of a long range may be, begins that anew without a root.
    pub(super) fn push(&mut self, id: HeldId, gpu: Option<Gpu>, span: Span) {
        let unit = self.units.entry(id).or_insert_with(|| {
            self.closed.push_back(id);
            HeldUnit::default()
        });
        let (capacity, mut added) = (unit.spans.capacity(), span.heap_bytes());
        if unit.spans.len() == capacity {
            // Doubling would leave much of the limit unused.
            unit.spans.reserve_exact((capacity / 4).max(16));
            added += (unit.spans.capacity() - capacity) * size_of::<HeldSpan>()
                + UNIT_BYTES * usize::from(capacity == 0);
        }
        unit.spans.push((gpu, span));
        (unit.bytes, unit.touched) = (unit.bytes + added, self.now);
        self.bytes += added;
        self.make_room();
    }

    /// Drops the oldest units, and then the spans of the largest that is open.
    #[inline]
    fn make_room(&mut self) {
        while self.bytes > self.limit {
            let oldest = self.closed.pop_front();
            let Some(id) =
                oldest.or_else(|| self.units.iter().max_by_key(|(_, it)| it.bytes).map(|(id, _)| *id))
            else {
                return;
            };
            let dropped = self.take(id);
            self.skip(dropped.iter().flat_map(|unit| &unit.spans));
            self.units.entry(id).and_modify(|unit| unit.is_cut = true);
        }
    }

    pub(crate) fn skip<'a>(&mut self, spans: impl Iterator<Item = &'a HeldSpan>) {
        spans.for_each(|(_, span)| self.skipped[(span.span_type(), Outcome::Skipped)] += 1);
    }

    /// Ends a unit, which then stays while there is room. `bytes` are held for it elsewhere.
    pub(crate) fn close(&mut self, id: HeldId, bytes: usize) {
        if let Some(unit) = self.units.get_mut(&id).filter(|unit| unit.is_open) {
            (unit.is_open, unit.touched, unit.bytes) = (false, self.now, unit.bytes + bytes);
            self.bytes += bytes;
            self.closed.push_back(id);
            self.make_room();
        }
    }

    pub(crate) fn get(&self, id: HeldId) -> Option<&HeldUnit> {
        self.units.get(&id)
    }

    /// Whether some of a unit's spans were dropped for lack of room.
    pub(crate) fn is_cut(&self, id: HeldId) -> bool {
        self.get(id).is_some_and(|unit| unit.is_cut)
    }

    /// Takes a unit's spans. One that is open goes on.
    pub(crate) fn take(&mut self, id: HeldId) -> Option<HeldUnit> {
        let unit = self.units.remove(&id)?;
        self.bytes -= unit.bytes;
        if unit.is_open {
            let HeldUnit { is_cut, touched, .. } = unit;
            self.units.insert(
                id,
                HeldUnit { root: unit.root.clone(), is_open: true, is_cut, touched, ..HeldUnit::default() },
            );
        }
        Some(unit)
    }

    /// The units that have a span which ended at `time` or later, in wall time, the oldest first.
    pub(crate) fn since(&self, time: u64) -> Vec<HeldId> {
        let recent =
            self.units.iter().filter(|(_, unit)| unit.spans.iter().rev().any(|(_, span)| span.end >= time));
        let mut ids: Vec<_> = recent.map(|(id, _)| *id).collect();
        ids.sort_unstable();
        ids
    }

    /// Drops the units that are too old, or `all` that are closed, and adds what has been dropped to `counts`.
    pub(crate) fn expire(&mut self, now: u64, all: bool, counts: &mut RecordCounts) {
        self.now = now;
        let is_over = |unit: &HeldUnit| all || now.saturating_sub(unit.touched) >= RETENTION;
        while let Some(id) = self.closed.pop_front() {
            if self.units.get(&id).is_some_and(|unit| !is_over(unit)) {
                // One that is still added to must not hold up those behind it.
                let is_in_use =
                    self.units.get(&id).is_some_and(|unit| now.saturating_sub(unit.touched) < SECOND);
                let is_next_older =
                    self.closed.front().and_then(|it| self.units.get(it)).is_some_and(is_over);
                if is_in_use && is_next_older {
                    self.closed.push_back(id);
                    continue;
                }
                self.closed.push_front(id);
                break;
            }
            let dropped = self.take(id);
            self.skip(dropped.iter().flat_map(|unit| &unit.spans));
        }
        *counts += &std::mem::take(&mut self.skipped);
    }
}

#[cfg(test)]
mod tests {
    use rocm_otel_model::{Attributes, SpanType};

    use super::*;
    use crate::spans::Body;
    use crate::testing::*;

    fn span() -> Span {
        Span::root(
            context(1).span,
            (NOW, NOW),
            Vec::new(),
            Body::described(SpanType::Range, "range", Attributes::default()),
        )
    }

    #[test]
    fn closed_units_make_room_first_and_every_span_is_held_or_counted() {
        let (mut held, root, mut counts) =
            (HeldSpans::new(1 << 20), Parent::of(&context(1), 0), RecordCounts::default());
        let long = held.open(&root);
        for _ in 0..500 {
            let id = held.open(&root);
            (0..100).for_each(|_| held.push(id, None, span()));
            held.close(id, 1_000);
            held.push(long, None, span());
            assert!(held.bytes <= 1 << 20);
        }
        assert_eq!(held.get(long).map(|unit| (unit.spans.len(), unit.is_cut)), Some((500, false)));
        (0..10_000).for_each(|_| held.push(long, None, span()));
        assert!(held.get(long).unwrap().is_cut && held.bytes <= 1 << 20);

        held.close(long, 0);
        held.expire(RETENTION - 1, false, &mut counts);
        assert!(held.get(long).is_some());
        held.expire(RETENTION, false, &mut counts);
        assert_eq!((counts.total(Outcome::Skipped), held.bytes, held.units.len()), (60_500, 0, 0));
    }
}
