//! Finds each collective's place in a trace, and makes its span there.

use rocm_otel_model::{Annotation, AnnotationKind, Collective, CollectiveGroup, Export, Outcome, SpanType};

use crate::output::Output;
use crate::scopes::Scopes;
use crate::size::Size;
use crate::spans::{Body, Parent, Placement, Span};

/// No collective's span is larger than this on the wire, apart from its trace state.
const SIZE: Size = Size { spans: 1, bytes: 1_100 };

/// The place of an exported call or group, and the parent of its members and launches. While the call ran, a range
/// may have stood in for it as the parent of other calls. It then takes that range's place.
pub(super) fn head(
    group: &CollectiveGroup,
    scopes: &mut Scopes,
    out: &mut Output,
) -> Option<(Placement, Parent)> {
    let CollectiveGroup { thread, ref head, opens_unit, .. } = *group;
    let range = scopes
        .take_range(thread, head.id)
        .filter(|it| !it.placement.is_held() || head.export == Export::Held);
    let range = range.or_else(|| {
        let Collective { id, start: time, export, .. } =
            Some(*head).filter(|head| head.export != Export::No)?;
        let (kind, text) = (AnnotationKind::Push, String::new());
        scopes.annotate(Annotation { id, kind, text, thread, time, export, opens_unit }, out);
        scopes.take_range(thread, id)
    })?;
    out.traces.add_pending(range.placement.place.trace_id, -1);
    let Some(placement) = unfold(&range.placement, head, thread, out) else {
        return Some((range.placement, range.as_parent));
    };
    let parent = Parent::within(&placement.place, out.traces.ids.of_call(head.id), 0);
    Some((placement, parent))
}

/// A call whose other ranks have a span is never folded. If its trace is full, this finds it a linked one.
fn unfold(placement: &Placement, call: &Collective, thread: u32, out: &mut Output) -> Option<Placement> {
    let info = out.clock.call_info(thread, (call.start, call.end), call.export);
    (placement.folded && call.common)
        .then(|| out.traces.place_under_root(&info, Some(placement.place.parent_ref()), SIZE))
}

/// Makes a call's span, if it is exported and not folded. A `head` has its place, and a member goes under its `group`.
pub(super) fn span(
    call: &Collective,
    thread: u32,
    head: Option<Placement>,
    group: Option<&Parent>,
    out: &mut Output,
) -> Option<Span> {
    let info = out.clock.call_info(thread, (call.start, call.end), call.export);
    let placement = match head {
        Some(mut placement) => {
            out.traces.cover(placement.place.trace_id, info.times());
            out.traces.spend(&placement.place, &mut placement.granted, SIZE.bytes);
            placement
        }
        None if call.export == Export::No => {
            out.metrics.counts[(SpanType::Collective, Outcome::Skipped)] += 1;
            return None;
        }
        None => {
            let placement = out.traces.place(&info, group, SIZE);
            unfold(&placement, call, thread, out).unwrap_or(placement)
        }
    };
    if placement.folded {
        out.fold(call.span_type(), &placement.place, None, info.times());
        return None;
    }
    let body = Body::described(call.span_type(), call.function.as_str(), call.attributes(thread));
    let body = body.with_error(call.error.map(|error| error.as_str())).with_sampling(call.export);
    Some(placement.place.span(out.traces.ids.of_call(call.id), info.times(), body))
}
