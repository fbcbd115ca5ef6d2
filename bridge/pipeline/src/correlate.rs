//! Joins GPU work to the call that queued it, and makes spans and measurements of both.

use rocm_otel_kernel_name::KernelName;
use rocm_otel_telemetry::{Exemplar, Outcome, SpanId, TraceId};

use crate::clock::Offset;
use crate::gpus::Gpu;
use crate::metrics::{Repair, Sample};
use crate::spans::{Arrival, Body, CallBody, Fold, OperationBody, Place, Size, wire_bytes};
use crate::waiting::{OpenEnded, Waiting};
use crate::{Arguments, Call, CorrelationId, Export, Operation, Pipeline, SECOND, Stream, Work, seconds};

/// Calls held for the one that encloses them, over all threads.
const MOST_NESTED: usize = 4_096;
/// Assumed for each span of a graph that has not been seen yet.
const UNKNOWN_SPAN_BYTES: u32 = 1_000;
/// How long a replay listens for more after a record, when its graph is known and when it is not.
const LINGER_KNOWN: u64 = 2 * SECOND;
const LINGER_UNKNOWN: u64 = 60 * SECOND;
/// How long a call waits on after its stream has been drained.
const AFTER_DRAIN: u64 = 10 * SECOND;
/// A summary is exported once no work has joined it for this long.
const FOLD_QUIET: u64 = SECOND / 5;
/// An operation can't end this much later than the clock's last reading.
const FUTURE: u64 = 60 * SECOND;

impl Pipeline {
    pub(crate) fn call(&mut self, call: Call) {
        if call.enclosing.is_some() && call.export != Export::No && self.nested.len() < MOST_NESTED {
            return self.nested.push(call);
        }
        let offset = self.clock.offset_at(call.start);
        if call.export == Export::No {
            return self.returned(&call, offset, None, Size::default());
        }
        let inner: Vec<Call> = self.nested.extract_if(.., |inner| inner.thread == call.thread).collect();
        let wanted = inner.iter().fold(self.size(&call), |sum, inner| sum + self.size(inner));
        let (place, mut granted) = self.traces.place(&Arrival::of(&call, offset), wanted, &mut self.ids);
        for member in &inner {
            // If the enclosing call never came, as when the thread exited in it, there is no such span.
            let known = |id: &CorrelationId| *id == call.id || inner.iter().any(|other| other.id == *id);
            let parent = member.enclosing.filter(known).map_or(place.parent, |id| self.ids.of_call(id));
            let share = granted.take(self.size(member));
            self.returned(member, offset, Some(Place { parent, ..place.clone() }), share);
        }
        self.returned(&call, offset, Some(place), granted);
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
            Arguments::GraphLaunch(_) if call.queued == 0 => Size::default(),
            Arguments::GraphLaunch(graph) => {
                let known = self.graphs.size(graph).unwrap_or_default();
                if known.spans + 1 >= call.queued {
                    known
                } else {
                    Size::one(UNKNOWN_SPAN_BYTES).times(call.queued)
                }
            }
            _ => Size::one(wire_bytes(self.kernel_of(call))).times(call.queued),
        };
        Size::one(wire_bytes(None)) + work
    }

    fn returned(&mut self, call: &Call, offset: Offset, place: Option<Place>, mut granted: Size) {
        let times = (offset.unix(call.start), offset.unix(call.end.max(call.start)));
        let place = place.map(|place| {
            let span_id = self.ids.of_call(call.id);
            let Call { id, function, thread, stream, error, arguments, export, .. } = *call;
            let body = CallBody {
                id,
                function,
                thread,
                stream,
                error,
                arguments,
                export,
                kernel: self.kernel_of(call),
            };
            self.outbox.push(None, place.span(span_id, times, Body::Call(body)));
            self.traces.spend(&place, &mut granted, wire_bytes(None));
            Place { parent: span_id, ..place }
        });
        if call.weight > 0 && matches!(call.arguments, Arguments::Synchronize { .. }) {
            let span = place.as_ref().map(|place| (place.trace_id, place.parent));
            let sample = self.sample(times, call.weight, span);
            self.metrics.waited(call.function, sample);
        }
        if call.queued > 0 {
            self.wait_for_work(call, offset, place, granted);
        }
    }

    fn wait_for_work(&mut self, call: &Call, offset: Offset, place: Option<Place>, granted: Size) {
        let (due, open) = match call.arguments {
            Arguments::GraphLaunch(graph) => {
                let size = self.graphs.size(graph);
                (
                    size.map_or(0, |size| size.spans).max(call.queued / 2).max(1),
                    Some(OpenEnded {
                        known: size.is_some_and(|size| size.spans >= call.queued / 2),
                        ..OpenEnded::default()
                    }),
                )
            }
            Arguments::Launch { kernel: None, .. } => (1, Some(OpenEnded::default())),
            _ => (call.queued, None),
        };
        let Call { end, stream, arguments, weight, queued, .. } = *call;
        let open = open.map(Box::new);
        let mut waiting = Waiting {
            call: Arrival::of(call, offset),
            stream,
            arguments,
            weight,
            place,
            granted,
            queued,
            due,
            open,
            awaited: true,
            until: u64::MAX,
        };
        if let Some(stream) = stream {
            self.streams.owe(stream, end);
        }
        if let Some(place) = &waiting.place {
            self.traces.wait(place.trace_id, 1);
        }
        self.awaited += 1;
        for operation in self.room.early(call.id) {
            self.join(&mut waiting, &operation);
        }
        self.keep(call.id, waiting);
        for evicted in self.room.evicted() {
            self.give_up(evicted);
        }
    }

    fn keep(&mut self, id: CorrelationId, waiting: Waiting) {
        if waiting.due > 0 || waiting.open.is_some() {
            self.room.calls.insert(id, waiting);
        }
    }

    pub(crate) fn operation(&mut self, operation: Operation) {
        let Some(id) = operation.call else { return self.unclaimed(&operation) };
        match self.room.calls.remove(&id) {
            Some(mut waiting) => {
                self.join(&mut waiting, &operation);
                self.keep(id, waiting);
            }
            None => self.room.hold(id, operation),
        }
    }

    fn join(&mut self, waiting: &mut Waiting, operation: &Operation) {
        let gpu = self.metrics.gpus.find(operation.device);
        let work = match (operation.work, waiting.arguments) {
            // Runtimes misreport copies of pinned host memory; the caller knows better.
            (Work::Copy { bytes, direction }, Arguments::Copy { bytes: asked, direction: declared }) => {
                let whole = asked.filter(|_| waiting.queued == 1);
                Work::Copy { bytes: whole.or(bytes), direction: declared.or(direction) }
            }
            (work, _) => work,
        };
        match (waiting.graph(), &mut waiting.open) {
            (Some(graph), Some(open)) => {
                let bytes = wire_bytes(self.name_of(work));
                self.graphs.observe(graph, &mut open.progress, work, gpu, bytes);
            }
            (None, Some(_)) => self.metrics.queued(work, gpu, 1),
            _ if matches!(waiting.arguments, Arguments::Copy { direction: None, .. }) => {
                self.metrics.queued(work, gpu, 1)
            }
            _ => {}
        }
        self.measure(waiting, &Operation { work, ..*operation }, gpu);

        let now = self.clock.now();
        waiting.due = waiting.due.saturating_sub(1);
        if let Some(open) = &mut waiting.open {
            (open.seen, open.last_seen) = (open.seen + 1, now);
            if waiting.due == 0 {
                waiting.until = now + if open.known { LINGER_KNOWN } else { LINGER_UNKNOWN };
            }
        }
        if waiting.due == 0 {
            self.stop_awaiting(waiting);
        }
    }

    /// Work that no call is known for goes under a root of its own.
    fn unclaimed(&mut self, operation: &Operation) {
        let gpu = self.metrics.gpus.find(operation.device);
        self.metrics.queued(operation.work, gpu, 1);
        let start = if self.is_plausible(operation) { operation.start } else { self.clock.now() };
        let offset = self.clock.offset_at(start);
        let bytes = wire_bytes(self.name_of(operation.work));
        let call =
            Arrival { thread: 0, start, end: start, offset, export: Export::Forced, opens_unit: false };
        let (place, granted) = self.traces.place(&call, Size::one(bytes), &mut self.ids);
        let mut waiting = Waiting {
            call,
            stream: None,
            arguments: Arguments::None,
            weight: 1,
            place: Some(place),
            granted,
            queued: 1,
            due: 1,
            awaited: false,
            until: 0,
            open: None,
        };
        self.measure(&mut waiting, operation, gpu);
    }

    fn name_of(&self, work: Work) -> Option<&'static KernelName> {
        match work {
            Work::Kernel(kernel) => Some(kernel.kernel(&self.metrics.namer)),
            _ => None,
        }
    }

    fn is_plausible(&self, operation: &Operation) -> bool {
        operation.start > 0 && operation.start <= operation.end && operation.end <= self.clock.now() + FUTURE
    }

    fn measure(&mut self, waiting: &mut Waiting, operation: &Operation, gpu: Gpu) {
        let plausible = self.is_plausible(operation);
        let (start, end) = if !plausible {
            self.metrics.repaired(Repair::ImpossibleTime, 1);
            (waiting.call.end, waiting.call.end)
        } else if operation.start < waiting.call.start {
            self.metrics.repaired(Repair::BeforeLaunch, 1);
            (waiting.call.start, waiting.call.start + (operation.end - operation.start))
        } else {
            (operation.start, operation.end)
        };
        let (launch, start, end) = (
            waiting.call.offset.unix(waiting.call.start),
            waiting.call.offset.unix(start),
            waiting.call.offset.unix(end),
        );
        let delay = (plausible && operation.call.is_some()).then(|| seconds(start - launch));
        let span = self.export(waiting, operation, gpu, (start, end), delay);
        if !plausible {
            return;
        }
        let sample = self.sample((start, end), waiting.weight, span);
        self.metrics.ran(operation.work, gpu, sample);
        // A graph's later kernels wait for its earlier ones, which says nothing about the queue.
        let first = waiting.open.as_ref().is_none_or(|open| open.seen == 0);
        if delay.is_some() && first && matches!(operation.work, Work::Kernel(_)) {
            let sample = self.sample((launch, start), waiting.weight, span);
            self.metrics.delayed(gpu, sample);
        }
    }

    /// Makes the operation's span if it is wanted and has a place, and returns its ids.
    fn export(
        &mut self,
        waiting: &mut Waiting,
        operation: &Operation,
        gpu: Gpu,
        times: (u64, u64),
        delay: Option<f64>,
    ) -> Option<(TraceId, SpanId)> {
        let launch = waiting.place.as_ref()?;
        let kernel = self.name_of(operation.work);
        let bytes = wire_bytes(kernel);
        let fits = self.traces.spend(launch, &mut waiting.granted, bytes);
        self.traces.cover(launch.trace_id, times);
        if let (false, Export::Sampled { .. }, Some(open), Some(id)) =
            (fits, waiting.call.export, &mut waiting.open, operation.call)
        {
            let fold = open.fold.get_or_insert_with(|| {
                self.folding.push(id);
                Fold::new(gpu)
            });
            fold.add(kernel, times.0, times.1);
            self.account[(operation.work.span_type(), Outcome::Folded)] += 1;
            return None;
        }
        let geometry = match waiting.arguments {
            Arguments::Launch { geometry, .. } => geometry,
            _ => None,
        };
        let Operation { work, call, queue, .. } = *operation;
        let body = Body::Operation(OperationBody {
            work,
            kernel,
            call,
            stream: waiting.stream,
            queue,
            delay,
            geometry,
            export: waiting.call.export,
        });
        let span = if fits {
            launch.span(self.ids.span(), times, body)
        } else {
            let next = Arrival { opens_unit: false, ..waiting.call };
            let (place, _) = self.traces.place(&next, Size::one(bytes), &mut self.ids);
            self.traces.cover(place.trace_id, times);
            let mut span = place.span(self.ids.span(), times, body);
            span.links.push(launch.link());
            span
        };
        let ids = (span.trace_id, span.span_id);
        self.outbox.push(Some(gpu), span);
        Some(ids)
    }

    fn sample(&self, (start, end): (u64, u64), weight: u32, span: Option<(TraceId, SpanId)>) -> Sample {
        let value = seconds(end - start);
        let exemplar = span.filter(|_| self.exemplars).map(|(trace_id, span_id)| Exemplar {
            value,
            time_unix_ns: end,
            trace_id,
            span_id,
        });
        Sample { seconds: value, weight, exemplar }
    }

    fn stop_awaiting(&mut self, waiting: &mut Waiting) {
        if !std::mem::take(&mut waiting.awaited) {
            return;
        }
        self.awaited -= 1;
        if let Some(stream) = waiting.stream {
            self.streams.settle(stream, self.clock.now());
        }
        if let Some(place) = &waiting.place {
            self.traces.wait(place.trace_id, -1);
        }
    }

    pub(crate) fn drained(&mut self, stream: Stream, before: u64) {
        let mut calls = std::mem::take(&mut self.room.calls);
        for waiting in calls
            .values_mut()
            .filter(|waiting| waiting.awaited && waiting.stream == Some(stream) && waiting.call.end <= before)
        {
            waiting.until = self.clock.now() + AFTER_DRAIN;
            self.stop_awaiting(waiting);
        }
        self.room.calls = calls;
    }

    /// Counts what has not come as lost.
    pub(crate) fn give_up(&mut self, mut waiting: Waiting) {
        self.stop_awaiting(&mut waiting);
        self.export_fold(&mut waiting);
        if waiting.place.is_none() {
            return;
        }
        match (waiting.graph().filter(|graph| self.graphs.size(*graph).is_some()), &waiting.open) {
            (Some(graph), Some(open)) => {
                for (span_type, missing) in self.graphs.missing(graph, &open.progress) {
                    self.account[(span_type, Outcome::Lost)] += u64::from(missing);
                }
            }
            _ => self.account[(waiting.span_type(), Outcome::Lost)] += u64::from(waiting.due),
        }
    }

    /// Exports the summaries that work has stopped joining, or `all` of them.
    pub(crate) fn close_folds(&mut self, all: bool) {
        for id in std::mem::take(&mut self.folding) {
            let Some(mut waiting) = self.room.calls.remove(&id) else { continue };
            if all
                || waiting.open.as_ref().is_some_and(|open| self.clock.now() - open.last_seen >= FOLD_QUIET)
            {
                self.export_fold(&mut waiting);
            } else {
                self.folding.push(id);
            }
            self.room.calls.insert(id, waiting);
        }
    }

    fn export_fold(&mut self, waiting: &mut Waiting) {
        if let (Some(place), Some(fold)) =
            (&waiting.place, waiting.open.as_mut().and_then(|open| open.fold.take()))
        {
            self.outbox
                .push(Some(fold.gpu), place.span(self.ids.span(), (fold.start, fold.end), fold.body()));
        }
    }
}
