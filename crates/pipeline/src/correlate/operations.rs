//! GPU work that has finished: its times made sound, its span, and its measurements.

use rocm_otel_kernel_name::KernelName;
use rocm_otel_model::{
    Arguments, Device, DeviceLaunch, Export, Operation, Outcome, Repair, SECOND, SpanRef, SpanType, Stream,
    Work,
};

use super::pending::PendingCall;
use crate::gpus::Gpu;
use crate::spans::{Body, CallInfo, OperationBody, Placement, Size, Span, wire_bytes};
use crate::summaries::Owner;
use crate::{Pipeline, seconds};

/// How long a replay listens for more after a record, when its graph is known and when it is not.
const LINGER_KNOWN: u64 = 2 * SECOND;
pub(super) const LINGER_UNKNOWN: u64 = 60 * SECOND;
/// An operation can't end this much later than the clock's last reading.
const FUTURE: u64 = 60 * SECOND;

impl Pipeline {
    pub(crate) fn operation(&mut self, operation: Operation) {
        let Some(id) = operation.call else { return self.unclaimed(&operation) };
        match self.room.calls.remove(&id) {
            Some(mut pending) => {
                self.join(&mut pending, &operation);
                self.keep(id, pending);
            }
            None => self.room.hold(id, operation),
        }
    }

    pub(super) fn join(&mut self, pending: &mut PendingCall, operation: &Operation) {
        let gpu = self.metrics.gpus.find(operation.device);
        let work = match (operation.work, pending.arguments) {
            // Runtimes misreport copies of pinned host memory; the caller knows better.
            (Work::Copy { bytes, direction }, Arguments::Copy { bytes: asked, direction: declared, .. }) => {
                let whole = asked.filter(|_| pending.queued == 1);
                let own = Work::Copy { bytes: whole.or(bytes), direction: declared.or(direction) };
                self.batch_item(operation, gpu).unwrap_or(own)
            }
            (work @ Work::Copy { .. }, Arguments::GraphLaunch(_)) => {
                self.batch_item(operation, gpu).unwrap_or(work)
            }
            (work, _) => work,
        };
        match (pending.arguments, &mut pending.open) {
            (Arguments::GraphLaunch(graph), Some(open)) => {
                let bytes = self.work_bytes(self.name_of(work));
                self.graphs.observe(graph, &mut open.progress, work, gpu, bytes);
            }
            (
                Arguments::Launch { kernel: None, .. } | Arguments::Copy { direction: None, gpu: None, .. },
                _,
            ) => self.metrics.queued(work, gpu, 1),
            _ => {}
        }
        if let Arguments::Launch { kernel: None, .. } = pending.arguments {
            self.meet_launch(pending, gpu);
        }
        self.measure(pending, &Operation { work, ..*operation }, gpu);
        self.await_next_device(pending);

        pending.due = pending.due.saturating_sub(1);
        if let Some(open) = &mut pending.open {
            open.seen += 1;
            if pending.due == 0 {
                pending.until = self.clock.now() + if open.known { LINGER_KNOWN } else { LINGER_UNKNOWN };
            }
        }
        if pending.due == 0 {
            self.set_awaited(pending, false);
        }
    }

    /// A kernel has come of a launch that may have several. The call stands for that device's part from now on.
    #[cold]
    fn meet_launch(&mut self, pending: &mut PendingCall, gpu: Gpu) -> Option<()> {
        // The source has counted only those that it knew of.
        if pending.due == 0 && pending.placement.is_none() {
            self.counts[(SpanType::Kernel, Outcome::Skipped)] += 1;
        }
        let (launches, gpus) = (&mut pending.open.as_mut()?.launches, &mut self.metrics.gpus);
        let place = launches.iter().position(|it| gpus.find(Device::Ordinal(it.stream.device)) == gpu)?;
        let DeviceLaunch { stream, geometry } = launches.remove(place);
        pending.arguments = Arguments::Launch { kernel: None, geometry };
        self.move_to_stream(pending, stream);
        Some(())
    }

    /// The stream that owes a record has to be the one that is prompted.
    #[inline(always)]
    fn await_next_device(&mut self, pending: &mut PendingCall) {
        if let Some(next) = pending.open.as_ref().and_then(|open| open.launches.first()) {
            self.move_to_stream(pending, next.stream);
        }
    }

    fn move_to_stream(&mut self, pending: &mut PendingCall, stream: Stream) {
        if let Some(before) = pending.stream.replace(stream).filter(|_| pending.awaited) {
            self.streams.add(stream, pending.call.end);
            self.streams.remove(before, self.clock.now());
        }
    }

    /// Work that no call is known for goes under a root of its own.
    fn unclaimed(&mut self, operation: &Operation) {
        let gpu = self.metrics.gpus.find(operation.device);
        self.metrics.queued(operation.work, gpu, 1);
        let start = if self.is_plausible(operation) { operation.start } else { self.clock.now() };
        let call = CallInfo {
            thread: operation.details.thread,
            start,
            end: start,
            offset: self.clock.offset_at(start),
            export: Export::Forced,
            opens_unit: false,
        };
        let placement = Some(self.place(&call, Size::one(self.work_bytes(self.name_of(operation.work)))));
        let mut pending = PendingCall {
            call,
            stream: None,
            arguments: Arguments::None,
            weight: 1,
            owner: None,
            placement,
            queued: 1,
            due: 1,
            open: None,
            awaited: false,
            until: 0,
        };
        self.measure(&mut pending, operation, gpu);
    }

    pub(crate) fn name_of(&self, work: Work) -> Option<&'static KernelName> {
        match work {
            Work::Kernel(kernel) => Some(kernel.kernel(&self.metrics.namer)),
            _ => None,
        }
    }

    /// At most how many bytes the span of some work takes, with any counters.
    pub(crate) fn work_bytes(&self, kernel: Option<&KernelName>) -> u32 {
        wire_bytes(kernel) + kernel.map_or(0, |_| self.metrics.counters.span_bytes())
    }

    fn is_plausible(&self, operation: &Operation) -> bool {
        let latest = self.recorded_until.unwrap_or(self.clock.now() + FUTURE);
        operation.start > 0 && operation.start <= operation.end && operation.end <= latest
    }

    fn measure(&mut self, pending: &mut PendingCall, operation: &Operation, gpu: Gpu) {
        let (call, plausible) = (pending.call, self.is_plausible(operation));
        let (start, end) = if !plausible {
            self.metrics.repaired(Repair::ImpossibleTime, 1);
            (call.end, call.end)
        } else if operation.start < call.start {
            self.metrics.repaired(Repair::BeforeLaunch, 1);
            (call.start, call.start + (operation.end - operation.start))
        } else {
            (operation.start, operation.end)
        };
        let times = (call.offset.unix(start), call.offset.unix(end));
        let delay = (plausible && operation.call.is_some()).then(|| seconds(start - call.start));
        let kernel = self.name_of(operation.work);
        let mut span = self.operation_span(pending, operation, (gpu, kernel), times, delay);
        if let Some(launch) = operation.call {
            self.kernel_ended(launch, span.as_mut(), plausible.then_some((gpu, times)));
        }
        if let Some(stream) = pending.stream {
            self.hangs.progressed(stream, end);
        }
        let made = span.as_ref().map(|span| SpanRef { trace_id: span.trace_id, span_id: span.span_id });
        // A span that waits for its counters can't be an exemplar yet.
        let exported = self.export_or_hold(operation, gpu, span);
        let span = made.filter(|_| exported);
        if !plausible {
            return;
        }
        let sample = self.sample(times, pending.weight, span);
        self.metrics.ran(operation.work, gpu, sample);
        // A graph's later kernels wait for its earlier ones, which says nothing about the queue.
        let first = pending.open.as_ref().is_none_or(|open| open.seen == 0);
        if delay.is_some() && first && matches!(operation.work, Work::Kernel(_)) {
            let sample = self.sample((call.times().0, times.0), pending.weight, span);
            self.metrics.delayed(gpu, sample);
        }
        if let Some(open) = pending.owner.and_then(|owner| self.summaries.open.get_mut(&owner)) {
            open.work.touched = self.clock.now();
            if !matches!(operation.work, Work::Fill { .. }) {
                open.work.timed(end - start, pending.weight);
            }
            if pending.placement.is_some() {
                open.work.cover((start, end));
            }
            // A step's GPU time is shared out whether or not it is exported.
            if pending.placement.is_some()
                || (pending.weight == 1 && matches!(pending.owner, Some(Owner::Step(_))))
            {
                open.work.breakdown.add(kernel, pending.queued_since(start), (start, end));
            }
        }
    }

    /// Makes the operation's span, if it is wanted and is not folded.
    fn operation_span(
        &mut self,
        pending: &mut PendingCall,
        operation: &Operation,
        (gpu, kernel): (Gpu, Option<&'static KernelName>),
        times: (u64, u64),
        delay: Option<f64>,
    ) -> Option<Span> {
        let stream = pending.moved_to().or(pending.stream);
        let Placement { place: launch, granted, folded } = pending.placement.as_mut()?;
        let bytes = self.work_bytes(kernel);
        let fits = !*folded && self.traces.spend(launch, granted, bytes);
        self.traces.cover(launch.trace_id, times);
        if !fits && matches!(pending.call.export, Export::Sampled { .. }) {
            self.counts[(operation.work.span_type(), Outcome::Folded)] += 1;
            self.folds.add(launch, Some(gpu), kernel, times, self.clock.now());
            return None;
        }
        let geometry = match pending.arguments {
            Arguments::Launch { geometry, .. } => geometry,
            _ => None,
        };
        let Operation { work, call, queue, details, .. } = *operation;
        let geometry = geometry.or(details.geometry);
        // A graph's branches run on streams of their own.
        let stream = details.stream.or(stream.map(|stream| stream.id));
        let export = pending.call.export;
        let body =
            Body::Operation(OperationBody { work, kernel, call, stream, queue, delay, geometry, export });
        // A synchronisation may have linked to a call's last operation before its record came.
        let is_last = pending.open.is_none() && pending.due == 1;
        let span_id =
            call.filter(|_| is_last).map(|call| self.ids.of_work(call)).unwrap_or_else(|| self.ids.span());
        if fits {
            return Some(launch.span(span_id, times, body));
        }
        let next = CallInfo { opens_unit: false, ..pending.call };
        let place =
            self.traces.place_under_root(&next, Some(launch.above()), Size::one(bytes), &mut self.ids).place;
        self.traces.cover(place.trace_id, times);
        let mut span = place.span(span_id, times, body);
        span.links.push(launch.link());
        Some(span)
    }
}
