//! Finds each collective's place in a trace, and makes its span there.

use rocm_otel_model::{Collective, Export, Outcome, SpanType};

use crate::Pipeline;
use crate::ranges::Range;
use crate::spans::{Body, CallInfo, Parent, Placement, Size, Span};

/// No collective's span takes more than this on the wire, besides its trace state.
pub(super) const SPAN_BYTES: u32 = 1_100;

fn body(collective: &Collective, thread: u32) -> Body {
    let mut body =
        Body::described(collective.span_type(), collective.function.as_str(), collective.attributes(thread))
            .with_error(collective.error.map(|error| error.as_str()));
    body.note_sampling(collective.export);
    body
}

impl Pipeline {
    /// Where a call goes that `range` stood in for, and where its children go.
    pub(super) fn settle(&mut self, range: Range, call: &Collective, thread: u32) -> (Placement, Parent) {
        if !(range.placement.folded && call.common) {
            return (range.placement, range.home);
        }
        self.traces.wait(range.placement.place.trace_id, -1);
        let placement = self.unfold(range.placement, call, thread);
        self.traces.wait(placement.place.trace_id, 1);
        let home = Parent::within(&placement.place, self.ids.of_call(call.id), 0);
        (placement, home)
    }

    /// The other ranks have the span of a common call, so if its trace is full it goes to a linked one.
    fn unfold(&mut self, placement: Placement, call: &Collective, thread: u32) -> Placement {
        if !(placement.folded && call.common) {
            return placement;
        }
        let (info, origin) = (self.arrival_of(call, thread), placement.place.above());
        self.traces.place_under_root(&info, Some(origin), Size::one(SPAN_BYTES), &mut self.ids)
    }

    fn arrival_of(&self, &Collective { start, end, export, .. }: &Collective, thread: u32) -> CallInfo {
        let offset = self.clock.offset_at(start);
        CallInfo { thread, start, end: end.max(start), offset, export, opens_unit: false }
    }

    /// Counts a call, and makes its span if that is exported and not folded.
    pub(super) fn collective_span(
        &mut self,
        call: &Collective,
        thread: u32,
        placement: Option<Placement>,
        group: Option<&Parent>,
    ) -> Option<Span> {
        self.metrics.called(call.function, 1);
        if let Some(error) = call.error {
            self.metrics.failed(call.function, error, 1);
        }
        self.collectives.communicators.enqueued(&call.position);
        let info = self.arrival_of(call, thread);
        let placement = match placement {
            Some(mut placement) => {
                self.traces.wait(placement.place.trace_id, -1);
                self.traces.cover(placement.place.trace_id, info.times());
                self.traces.spend(&placement.place, &mut placement.granted, SPAN_BYTES);
                placement
            }
            None if call.export == Export::No => {
                self.counts[(SpanType::Collective, Outcome::Skipped)] += 1;
                return None;
            }
            None => {
                let placement = self.traces.place(&info, group, Size::one(SPAN_BYTES), &mut self.ids);
                self.unfold(placement, call, thread)
            }
        };
        if placement.folded {
            self.counts[(call.span_type(), Outcome::Folded)] += 1;
            self.folds.add(&placement.place, None, None, info.times(), self.clock.now());
            return None;
        }
        Some(placement.place.span(self.ids.of_call(call.id), info.times(), body(call, thread)))
    }
}
