//! Makes the spans of calls and of their GPU work.

mod nested;
mod wait_links;

use std::sync::Arc;

use rocm_otel_model::{Arguments, Call, Export, Operation, SpanRef, SpanType, Stack};

pub(crate) use self::nested::NestedCalls;
pub(crate) use self::wait_links::WaitLinks;
use crate::clock::{CallInfo, seconds};
use crate::correlate::Execution;
use crate::graphs::Graphs;
use crate::output::Output;
use crate::size::{SPAN_BYTES, Size};
use crate::spans::{Body, CallBody, OperationBody, Placement, Span, Traces};
use crate::stacks::{self, CallStacks};
use crate::summaries::{Owner, Summaries};

/// The size that is assumed for each span of a graph that has not been seen yet.
const UNKNOWN_SPAN_BYTES: u32 = 1_000;

/// Where a call's GPU work goes.
#[derive(Default)]
pub(crate) struct Destination {
    /// Under the call's own span, if that is exported.
    pub(crate) placement: Option<Placement>,
    pub(crate) owner: Option<Owner>,
    pub(crate) stacks: CallStacks,
}

impl Destination {
    /// Changes the number of awaited calls that keep its trace's root and its owner's summary open.
    #[inline(always)]
    pub(crate) fn add_awaited(&self, change: i32, traces: &mut Traces, summaries: &mut Summaries) {
        if let Some(placement) = &self.placement {
            traces.add_pending(placement.place.trace_id, change);
        }
        if let Some(open) = self.owner.and_then(|owner| summaries.open.get_mut(&owner)) {
            open.work.awaited = open.work.awaited.saturating_add_signed(change);
        }
    }
}

/// How much of their trace a call and its work will take. A recording gives the work itself in advance.
pub(crate) fn size(call: &Call, recorded: Option<&[Operation]>, graphs: &Graphs, out: &mut Output) -> Size {
    let (own, metrics) = (Size::one(SPAN_BYTES), &out.metrics);
    let stack_bytes = stacks::span_bytes(out.stacks.get(call.stack.code));
    let (size, captured) = match (recorded, call.arguments) {
        (Some(work), _) => {
            (work.iter().fold(own, |sum, it| sum + metrics.span_size(metrics.name_of(it.work))), None)
        }
        (None, Arguments::GraphLaunch(graph)) if call.queued > 0 => {
            let known = graphs.size(graph).filter(|known| known.spans >= call.queued_at_least);
            (
                own + known.unwrap_or_else(|| Size::one(UNKNOWN_SPAN_BYTES).times(call.queued)),
                graphs.captured(graph),
            )
        }
        (None, _) => (own + metrics.span_size(metrics.kernel_of(call)).times(call.queued), None),
    };
    let bytes = captured
        .map_or(stack_bytes.saturating_mul(size.spans), |it| it.span_bytes().saturating_add(stack_bytes));
    size + Size { spans: 0, bytes }
}

/// Exports a call's span, unless it is folded, and moves `placement` under that span.
#[inline(always)]
pub(crate) fn call(
    call: &Call,
    times: (u64, u64),
    placement: &mut Placement,
    links: &mut WaitLinks,
    out: &mut Output,
) -> Option<SpanRef> {
    let Placement { place, granted, folded } = placement;
    if *folded {
        out.fold(SpanType::Api, place, None, times);
        return None;
    }
    let Call { id, function, domain, thread, stream, error, arguments, export, .. } = *call;
    let kernel = out.metrics.kernel_of(call);
    let stack = out.stacks.get(call.stack.code).cloned();
    let bytes = SPAN_BYTES + stacks::span_bytes(stack.as_ref());
    let body = CallBody { id, function, domain, thread, stream, error, arguments, export, kernel, stack };
    let mut span = place.span(out.traces.ids.of_call(id), times, Body::Call(body));
    span.links = links.links(call, &mut out.metrics);
    place.parent = span.span_id;
    out.spans.push(None, span);
    out.traces.spend(place, granted, bytes);
    Some(place.parent_ref())
}

/// Makes the span of GPU work, unless it is folded. If its call's trace is full, it goes to a linked one.
#[inline(always)]
pub(crate) fn operation(
    execution: &Execution,
    stack: Option<&Arc<Stack>>,
    placement: &mut Placement,
    out: &mut Output,
) -> Option<Span> {
    let Execution { id, ref call, work, kernel, geometry, gpu, queue, stream_id: stream, .. } = *execution;
    let Placement { place: launch, granted, folded } = placement;
    let size = out.metrics.span_size(kernel) + Size { spans: 0, bytes: stacks::span_bytes(stack) };
    let (times, export) = (execution.times(), call.export);
    let fits = !*folded && out.traces.spend(launch, granted, size.bytes);
    out.traces.cover(launch.trace_id, times);
    if !fits && matches!(export, Export::Sampled { .. }) {
        out.fold(work.span_type(), launch, Some((gpu, kernel)), times);
        return None;
    }
    let delay = (execution.is_timed && id.is_some()).then(|| seconds(execution.steady.0 - call.start));
    let body = Body::Operation(OperationBody {
        work,
        kernel,
        call: id,
        stream,
        queue,
        delay,
        geometry,
        export,
        stack: stack.cloned(),
    });
    // A synchronisation may have linked to a call's last operation before its record came.
    let ids = &mut out.traces.ids;
    let span_id = id.filter(|_| execution.is_last).map(|id| ids.of_work(id)).unwrap_or_else(|| ids.span());
    if fits {
        return Some(launch.span(span_id, times, body));
    }
    let next = CallInfo { opens_unit: false, ..*call };
    let place = out.traces.place_under_root(&next, Some(launch.parent_ref()), size).place;
    out.traces.cover(place.trace_id, times);
    Some(Span { links: vec![launch.parent_ref().link()], ..place.span(span_id, times, body) })
}

#[cfg(test)]
mod tests {
    use rocm_otel_model::Outcome;

    use super::*;
    use crate::testing::*;

    #[test]
    fn work_goes_under_its_call_and_past_a_full_trace_is_folded_or_linked() {
        for export in [Export::Forced, Export::Sampled { weight: 1.0, limited: false }] {
            let (mut out, launch) = (output(), Call { export, ..launch(1) });
            let mut execution = execution(1, &mut out);
            (execution.call.export, execution.is_last) = (export, false);
            let wanted = size(&launch, None, &Graphs::default(), &mut out);
            let mut placement = out.traces.place(&execution.call, None, wanted);
            let parent =
                call(&launch, (NOW, NOW), &mut placement, &mut WaitLinks::default(), &mut out).unwrap();
            let spans: Vec<_> =
                (0..50_000).filter_map(|_| operation(&execution, None, &mut placement, &mut out)).collect();
            let (under, moved): (Vec<_>, Vec<_>) =
                spans.iter().partition(|it| it.parent == Some(parent.span_id));
            assert!((4_000..5_000).contains(&under.len()), "{}", under.len());
            assert!(moved.iter().all(|it| it.links == [parent.link()]));
            assert_eq!(moved.is_empty(), export != Export::Forced);
            assert_eq!(spans.len() as u64 + out.metrics.counts.total(Outcome::Folded), 50_000);
        }
    }
}
