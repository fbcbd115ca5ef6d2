//! A call that has returned: its span, and its wait for the GPU work that it queued.

use rocm_otel_kernel_name::KernelName;
use rocm_otel_model::{
    Arguments, Call, CorrelationId, Export, Operation, Outcome, Repair, SpanRef, SpanType,
};

use super::operations::LINGER_UNKNOWN;
use super::pending::{OpenEnded, PendingCall};
use crate::Pipeline;
use crate::clock::Offset;
use crate::spans::{Body, CallBody, CallInfo, Parent, Place, Placement, Size, wire_bytes};
use crate::summaries::Owner;

/// Calls held for the one that encloses them, over all threads.
const MAX_NESTED: usize = 4_096;
/// Assumed for each span of a graph that has not been seen yet.
const UNKNOWN_SPAN_BYTES: u32 = 1_000;

impl Pipeline {
    pub(crate) fn call(&mut self, call: Call) {
        if call.enclosing.is_some() && call.export != Export::No && self.nested.len() < MAX_NESTED {
            return self.nested.push(call);
        }
        let offset = self.clock.offset_at(call.start);
        if call.export == Export::No {
            return self.returned(&call, offset, None);
        }
        if self.nested.is_empty() {
            let placement = self.place(&CallInfo::of(&call, offset), self.size(&call));
            return self.returned(&call, offset, Some(placement));
        }
        self.call_with_nested(call, offset);
    }

    #[inline(never)]
    fn call_with_nested(&mut self, call: Call, offset: Offset) {
        let inner: Vec<Call> = self.nested.extract_if(.., |inner| inner.thread == call.thread).collect();
        let wanted = inner.iter().fold(self.size(&call), |sum, inner| sum + self.size(inner));
        let mut placement = self.place(&CallInfo::of(&call, offset), wanted);
        // The calls become spans whatever happens, so their work gets only what they leave.
        let one = Size::one(wire_bytes(None));
        let mut for_calls = placement.granted.take(one.times(inner.len() as u32 + 1));
        for member in &inner {
            // If the enclosing call never came, as when the thread exited in it, there is no such span.
            let known = |id: &CorrelationId| *id == call.id || inner.iter().any(|other| other.id == *id);
            let enclosing = member.enclosing.filter(|id| known(id) && !placement.folded);
            let parent = enclosing.map_or(placement.place.parent, |id| self.ids.of_call(id));
            let (place, granted) = (
                Place { parent, ..placement.place.clone() },
                for_calls.take(one) + placement.granted.take(self.size(member).less(one)),
            );
            self.returned(member, offset, Some(Placement { place, granted, folded: placement.folded }));
        }
        placement.granted = placement.granted + for_calls;
        self.returned(&call, offset, Some(placement));
    }

    /// Exports a call under `home`, whatever its thread is working for.
    pub(crate) fn call_under(&mut self, call: &Call, home: &Parent) {
        let offset = self.clock.offset_at(call.start);
        let (info, wanted) = (CallInfo { opens_unit: false, ..CallInfo::of(call, offset) }, self.size(call));
        let placement = self.traces.place(&info, Some(home), wanted, &mut self.ids);
        self.returned(call, offset, Some(placement));
    }

    /// Exports the calls whose enclosing call has not come.
    pub(crate) fn release_nested(&mut self) {
        while let Some(call) = self.nested.pop() {
            self.call(Call { enclosing: None, ..call });
        }
    }

    fn kernel_of(&self, call: &Call) -> Option<&'static KernelName> {
        match call.arguments {
            Arguments::Launch { kernel, .. } => kernel.map(|kernel| kernel.kernel(&self.metrics.namer)),
            _ => None,
        }
    }

    /// What a call and its work will take of their trace.
    fn size(&self, call: &Call) -> Size {
        let work = match call.arguments {
            _ if self.recorded_until.is_some() => {
                let size = |operation: &Operation| Size::one(self.work_bytes(self.name_of(operation.work)));
                self.room.held(call.id).iter().map(size).fold(Size::default(), |sum, size| sum + size)
            }
            Arguments::GraphLaunch(graph) if call.queued > 0 => {
                let known = self.graphs.size(graph).filter(|known| known.spans >= call.queued_at_least);
                known.unwrap_or_else(|| Size::one(UNKNOWN_SPAN_BYTES).times(call.queued))
            }
            _ => Size::one(self.work_bytes(self.kernel_of(call))).times(call.queued),
        };
        Size::one(wire_bytes(None)) + work
    }

    fn returned(&mut self, call: &Call, offset: Offset, mut placement: Option<Placement>) {
        let info = CallInfo::of(call, offset);
        let span = placement.as_mut().and_then(|placement| self.export_call(call, &info, placement));
        self.claim_scratch(call.id, placement.as_ref());
        if call.weight > 0 && matches!(call.arguments, Arguments::Synchronize(_)) {
            let sample = self.sample(info.times(), call.weight, span);
            self.metrics.waited(call.function, sample);
        }
        let scope = self.scope_of(call.thread);
        if let Some(open) = self.open(scope) {
            open.work.cover((info.start, info.end));
            open.work.exported_calls +=
                u64::from(!call.trivial && matches!(call.export, Export::Forced | Export::Sampled { .. }));
        }
        // A launch on several devices that fails on one has run on those before it.
        if call.queued > 0 || (call.error.is_some() && self.room.expects_launches(call.id)) {
            self.wait_for_work(call, info, Owner::of(scope), placement);
        }
    }

    /// Makes the call's span, unless it is folded, and moves `placement` under that.
    fn export_call(&mut self, call: &Call, info: &CallInfo, placement: &mut Placement) -> Option<SpanRef> {
        let Placement { place, granted, folded } = placement;
        if *folded {
            self.counts[(SpanType::Api, Outcome::Folded)] += 1;
            self.folds.add(place, None, None, info.times(), self.clock.now());
            return None;
        }
        let Call { id, function, domain, thread, stream, error, arguments, export, .. } = *call;
        let body = CallBody {
            id,
            function,
            domain,
            thread,
            stream,
            error,
            arguments,
            export,
            kernel: self.kernel_of(call),
        };
        let mut span = place.span(self.ids.of_call(id), info.times(), Body::Call(body));
        span.links = self.waits.links(call);
        if self.waits.dropped > 0 {
            self.metrics.repaired(Repair::LinkOverflow, std::mem::take(&mut self.waits.dropped));
        }
        place.parent = span.span_id;
        self.spans.push(None, span);
        self.traces.spend(place, granted, wire_bytes(None));
        Some(place.above())
    }

    #[inline(always)]
    fn wait_for_work(
        &mut self,
        call: &Call,
        info: CallInfo,
        owner: Option<Owner>,
        placement: Option<Placement>,
    ) {
        let (due, open) = match call.arguments {
            Arguments::GraphLaunch(graph) => {
                let (known, least) =
                    (self.graphs.size(graph).map_or(0, |size| size.spans), call.queued_at_least.max(1));
                let progress = self.graphs.await_records(graph);
                (
                    known.max(least),
                    Some(OpenEnded { progress, known: known >= least, ..OpenEnded::default() }),
                )
            }
            Arguments::Launch { kernel: None, .. } => {
                let launches = self.room.take_launches(call.id);
                (call.queued, Some(OpenEnded { launches, ..OpenEnded::default() }))
            }
            _ => (call.queued, None),
        };
        if let (Some(stream), Some(Placement { place, folded: false, .. }), 1..) =
            (call.stream, &placement, due)
        {
            // Which of a graph's kernels is its last is not known in time, so its launch stands for it.
            let span_id = if open.is_some() { place.parent } else { self.ids.of_work(call.id) };
            self.waits.queued(stream, call.thread, SpanRef { trace_id: place.trace_id, span_id }, call.start);
        }
        let Call { stream, arguments, weight, queued, .. } = *call;
        let open = open.map(Box::new);
        let mut pending = PendingCall {
            call: info,
            stream,
            arguments,
            weight,
            owner,
            placement,
            queued,
            due,
            open,
            awaited: false,
            until: if due > 0 { u64::MAX } else { self.clock.now() + LINGER_UNKNOWN },
        };
        self.set_awaited(&mut pending, due > 0);
        for operation in self.room.early(call.id) {
            self.join(&mut pending, &operation);
        }
        self.keep(call.id, pending);
        for evicted in self.room.evicted() {
            self.disable(evicted);
        }
    }
}
