//! Exports a unit of held spans, in its own trace and in linked ones if that has no room.

use rocm_otel_model::{Export, SpanId, SpanRef, TraceId};
use rustc_hash::FxHashMap;

use crate::ids::HeldId;
use crate::output::Output;
use crate::spans::{HeldSpan, HeldUnit, Parent};

/// Exports the spans that are held under `id`, for this `reason`. Returns how many there were.
pub(crate) fn release(id: HeldId, reason: Export, out: &mut Output) -> u64 {
    let Some(HeldUnit { spans, root, .. }) = out.spans.held.take(id) else { return 0 };
    let mut placed: Vec<HeldSpan> = Vec::with_capacity(spans.len());
    let mut traces = FxHashMap::<SpanId, TraceId>::default();
    for (gpu, mut span) in parents_first(spans) {
        let own = span.parent.and_then(|span_id| Some(SpanRef { trace_id: *traces.get(&span_id)?, span_id }));
        let parent = match own {
            Some(own) => {
                Some(root.as_ref().map_or_else(|| Parent::new(own, "", None, 0), |root| root.beneath(own)))
            }
            // A range that is still open, or that was exported by itself, leaves its work to the root.
            None => root.clone(),
        };
        // The roots that are made here are no thread's.
        let call = out.clock.call_info(0, out.clock.steady((span.start, span.end)), reason);
        let place = out.traces.place(&call, parent.as_ref(), span.size()).place;
        span.links
            .extend(parent.map(|it| it.span).filter(|it| it.span_id != place.parent).map(SpanRef::link));
        (span.trace_id, span.parent, span.state) = (place.trace_id, Some(place.parent), place.state);
        span.body.set_reason(reason);
        traces.insert(span.span_id, span.trace_id);
        placed.push((gpu, span));
    }
    let count = placed.len() as u64;
    for (gpu, mut span) in placed {
        span.links
            .iter_mut()
            .for_each(|link| link.trace_id = *traces.get(&link.span_id).unwrap_or(&link.trace_id));
        out.spans.push(gpu, span);
    }
    count
}

/// Each span is followed by those beneath it, so that a launch and its kernel stay in one trace.
fn parents_first(mut spans: Vec<HeldSpan>) -> impl Iterator<Item = HeldSpan> {
    spans.sort_by_key(|(_, span)| std::cmp::Reverse(span.start));
    let mut children: FxHashMap<SpanId, Vec<HeldSpan>> =
        spans.iter().map(|(_, it)| (it.span_id, Vec::new())).collect();
    let mut next = Vec::new();
    for span in spans {
        span.1.parent.and_then(|parent| children.get_mut(&parent)).unwrap_or(&mut next).push(span);
    }
    std::iter::from_fn(move || {
        let span = next.pop()?;
        next.extend(children.remove(&span.1.span_id).unwrap_or_default());
        Some(span)
    })
}
