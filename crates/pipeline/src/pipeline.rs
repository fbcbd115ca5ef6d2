//! Routes each record to the stages, and what one stage returns to the next.

use rocm_otel_config::Settings;
use rocm_otel_model::names::attr;
use rocm_otel_model::{
    Arguments, Attributes, Call, CorrelationId, Export, ForEndpoint, Metric, Operation, Outcome, Profile,
    Record, RecordCounts, Resource, SECOND, Snapshot, SpanBatch, StepOccurrence, Value,
};

use crate::clock::{CallInfo, Clock, ClockReading, Offset};
use crate::collectives::{Collectives, Launch};
use crate::correlate::{Correlator, Execution, PendingCall, PendingRecords};
use crate::counters::CounterJoin;
use crate::gpus::{Gpus, Identify};
use crate::graphs::Graphs;
use crate::hangs::{Hang, HangCheck, Hangs};
use crate::metrics::Metrics;
use crate::output::Output;
use crate::profile::ProfileBuilder;
use crate::reader::Reader;
use crate::scopes::Scopes;
use crate::scratch::ScratchTracker;
use crate::size::Size;
use crate::span_builder::{self, Destination, NestedCalls, WaitLinks};
use crate::spans::{HeldSpans, Placement, Span, SpanBuffer, Traces};
use crate::stacks::{CallStacks, FindStack, StackCache};
use crate::summaries::{FindThrottled, Owner, SlowSteps, StepSpans, Summaries};

/// What a pipeline needs to know of its process, beyond the settings.
pub struct Config {
    /// The process's resource.
    pub process: Resource,
    /// Gives a GPU's resource.
    pub identify: Identify,
    /// A random seed for ids, which no other process shares.
    pub seed: [u64; 3],
    /// The time at which it starts.
    pub now: ClockReading,
}

/// Takes records, and holds spans and metrics until they are taken.
pub struct Pipeline {
    process: Resource,
    next_sweep: u64,
    /// The copies and fills that the timed ones stand for.
    transfers: u64,
    graphs: Graphs,
    correlator: Correlator<Destination>,
    nested: NestedCalls,
    wait_links: WaitLinks,
    scopes: Scopes,
    counters: CounterJoin,
    scratch: ScratchTracker,
    collectives: Collectives,
    hangs: Hangs,
    profile: ProfileBuilder,
    out: Output,
}

impl Pipeline {
    /// An empty pipeline.
    pub fn new(settings: &Settings, Config { process, identify, seed, now }: Config) -> Self {
        let ranks = match process.get(attr::WORLD_SIZE) {
            Some(Value::Int(ranks)) => u32::try_from(ranks).unwrap_or(1),
            _ => 1,
        };
        Self {
            process,
            next_sweep: 0,
            transfers: 0,
            graphs: Graphs::default(),
            correlator: Correlator::default(),
            nested: NestedCalls::default(),
            wait_links: WaitLinks::default(),
            scopes: Scopes::new(Summaries::new(settings, now.steady)),
            counters: CounterJoin::default(),
            scratch: ScratchTracker::default(),
            collectives: Collectives::default(),
            hangs: Hangs::default(),
            profile: ProfileBuilder::default(),
            out: Output {
                clock: Clock::new(now),
                traces: Traces::new(settings, ranks, seed),
                folds: Default::default(),
                spans: SpanBuffer::new(HeldSpans::new(settings.tail_memory)),
                metrics: Metrics::new(settings, Gpus::new(identify), now.unix),
                stacks: StackCache::default(),
                max_links: settings.export.limits.link_count,
            },
        }
    }

    /// Says that the records come from a recording, of so many `processes`, that ends at `end`. GPU work may
    /// then be given just before its call, however much later it ran, which reserves the room that it needs
    /// in the call's trace. A mark that its range has no room for becomes a span.
    pub fn play_back(&mut self, end: u64, processes: u32) {
        self.out.traces.share_inherited(processes);
        self.out.clock.recording_end = Some(end);
        self.out.metrics.counts_unsized = false;
    }

    /// Says where the stacks of calls are found, and whether to make profiles of them.
    pub fn use_stacks(&mut self, find: FindStack, makes_profiles: bool) {
        self.out.stacks = StackCache::new(find);
        self.profile.start = makes_profiles.then(|| self.out.clock.now_unix());
    }

    /// Sets the time. Call it at the start of each tick.
    pub fn set_time(&mut self, now: ClockReading) {
        let Output { clock, metrics, .. } = &mut self.out;
        // Prometheus ignores a start that is in the same millisecond as its point.
        metrics.since = clock.now_unix().min(now.unix.saturating_sub(SECOND / 1000)).max(metrics.start);
        clock.advance(now);
    }

    /// Says whether another profiler receives the application's calls. Call it after [`Pipeline::set_time`].
    pub fn set_displaced(&mut self, is_displaced: bool) {
        self.out.metrics.gaps.check(is_displaced, self.out.clock.now());
    }

    /// Says that calls are not being traced now, for whatever reason. Call it after [`Pipeline::set_time`].
    pub fn note_pause(&mut self) {
        self.out.metrics.allocations.pause(self.out.clock.now());
    }

    /// Says which steps have intervals to come, or with `None` that any may. Call it after giving those that have come.
    pub fn set_running_steps(&mut self, serials: Option<Vec<u32>>) {
        self.scopes.summaries.steps.set_running(serials);
    }

    /// The spans of the steps that have finished since the last call.
    pub fn take_step_spans(&mut self) -> StepSpans {
        std::mem::take(&mut self.scopes.summaries.steps.spans)
    }

    /// Says how to learn that a device is throttled.
    pub fn use_devices(&mut self, find: FindThrottled) {
        self.scopes.summaries.judge.find_throttled = Some(find);
    }

    /// Says whether slow and failed steps and requests are exported whatever their number.
    pub fn keep_all_slow(&mut self, keeps_all: bool) {
        self.scopes.summaries.tail.keeps_all = keeps_all;
    }

    /// The steps that have been found slow since the last call.
    pub fn take_slow_steps(&mut self) -> SlowSteps {
        std::mem::take(&mut self.scopes.summaries.tail.slow)
    }

    /// Exports what is held of a step that was slow on another rank, once that has finished here.
    pub fn peer_was_slow(&mut self, step: StepOccurrence) {
        self.scopes.summaries.tail.peer_was_slow(step, &mut self.out);
    }

    /// Exports, over the next ticks, what is held of the last `nanoseconds`. Returns how many spans that is.
    pub fn dump(&mut self, nanoseconds: u64) -> u64 {
        self.scopes.summaries.dump(self.out.clock.now_unix().saturating_sub(nanoseconds), &mut self.out)
    }

    /// Sets these attributes on the resources of the process and its GPUs, for all that is taken from now on.
    pub fn amend_resources(&mut self, attributes: Attributes) {
        self.process = Attributes::clone(&self.process).amended(&attributes).into();
        self.out.metrics.gpus.amend(attributes);
    }

    /// Takes one record.
    pub fn accept(&mut self, record: Record) {
        if let Record::Switch { thread, .. }
        | Record::Popped { thread, .. }
        | Record::ThreadEnded(thread, _) = record
        {
            let launches = self.collectives.release_thread(thread);
            self.launches(launches);
        }
        let Self { graphs, correlator, scopes, out, .. } = self;
        let now = out.clock.now();
        match record {
            Record::Call(ref call) => self.call(call),
            Record::Operation(ref operation) => self.operation(operation),
            Record::Batch(call, items) => correlator.batches.insert(call, items, now, &mut out.metrics),
            Record::Launched(call, launches) => correlator.expect_launches(call, launches),
            Record::Drained(stream, before) => correlator.drained(stream, before, now, |destination| {
                destination.add_awaited(-1, &mut out.traces, &mut scopes.summaries)
            }),
            Record::Replay { graph, contents, thread, device, exported } => {
                graphs.replayed(graph, contents.as_ref(), exported, now, &mut out.metrics);
                if let Some(open) = scopes.summaries.open(scopes.scope_of(thread), out) {
                    open.work.replayed(graph, graphs);
                }
                out.metrics.replayed(device);
            }
            Record::Collective(record) => {
                let launches = self.collectives.accept(record, scopes, out);
                self.launches(launches);
            }
            Record::Progress(event) => self.hangs.accept(event, out),
            Record::Scratch(scratch) => {
                let launch = scratch.call.and_then(|call| correlator.calls.get(call));
                self.scratch.accept(scratch, launch.map(|call| call.tag.placement.clone()), scopes, out);
            }
            Record::Counter(record) => self.counters.accept(record, out),
            Record::Allocated(allocation) => out.metrics.allocated(allocation),
            Record::Freed(address, time) => out.metrics.allocations.freed(address, time),
            Record::DeviceReset { device, time, frees_shared } => {
                out.metrics.allocations.reset(out.metrics.gpus.find(device), frees_shared, time);
            }
            Record::Count(key, amount) => out.metrics.count(key, amount),
            Record::UsageAtSwitch(thread, usage) => scopes.prepare_switch(thread, usage),
            Record::Switch { thread, scope, time } => scopes.switch(thread, scope, time, out),
            Record::Usage { thread, usage, in_call } => scopes.add_usage(thread, usage, in_call, out),
            Record::ThreadEnded(thread, time) => scopes.thread_ended(thread, time, out),
            Record::Links(span, links) => scopes.summaries.link(span, links, out),
            Record::SpanEnded(span) => scopes.summaries.span_ended(span),
            Record::Step(step) => scopes.summaries.step_ended(*step, graphs, out),
            Record::StepInterval(interval) => scopes.summaries.add_interval(interval, out),
            Record::Collection(start, end) => scopes.summaries.judge.add_collection((start, end)),
            Record::RequestLeft(request, time) => scopes.summaries.request_left(&request, time, out),
            Record::Annotation(annotation) => scopes.annotate(annotation, out),
            Record::Popped { thread, id, time } => scopes.pop_range(thread, id, time, out),
            Record::Stopped { key, time } => scopes.started.stop(key, time, out),
        }
        self.scopes.summaries.export_evicted(&self.graphs, &mut self.out);
    }

    /// Chooses the trace of a call that is exported, together with the calls that were made within it.
    fn call(&mut self, call: &Call) {
        if self.nested.hold(call) {
            return;
        }
        let info = CallInfo::of(call, self.out.clock.offset_at(call.start));
        if call.export == Export::No {
            return self.placed_call(call, info.offset, None);
        }
        let placement = match self.nested.is_empty() {
            true => {
                let size = self.size(call);
                self.scopes.place(&info, size, &mut self.out)
            }
            false => self.place_with_nested(call, &info),
        };
        self.placed_call(call, info.offset, Some(placement));
    }

    #[inline(never)]
    fn place_with_nested(&mut self, call: &Call, info: &CallInfo) -> Placement {
        let inner: Vec<_> =
            self.nested.take(call.thread).into_iter().map(|it| (it, self.size(&it))).collect();
        let wanted = inner.iter().fold(self.size(call), |sum, (_, size)| sum + *size);
        let mut placement = self.scopes.place(info, wanted, &mut self.out);
        let shares = NestedCalls::share(call.id, &mut placement, &inner, &self.out.traces.ids);
        for ((inner, _), share) in inner.iter().zip(shares) {
            self.placed_call(inner, info.offset, Some(share));
        }
        placement
    }

    /// Routes the launches that were held for collectives.
    fn launches(&mut self, launches: Vec<Launch>) {
        for launch in launches {
            match launch.resolve(&mut self.out.metrics) {
                (call, None) => self.call(&call),
                (call, Some(parent)) => {
                    let info = self.out.clock.call_info(call.thread, (call.start, call.end), call.export);
                    let size = self.size(&call);
                    let placement = self.out.traces.place(&info, Some(&parent), size);
                    self.placed_call(&call, info.offset, Some(placement));
                }
            }
        }
    }

    fn size(&mut self, call: &Call) -> Size {
        let recorded = self.out.clock.recording_end.map(|_| self.correlator.early.of(call.id));
        span_builder::size(call, recorded, &self.graphs, &mut self.out)
    }

    /// Makes a call's span if it has a `placement`, and begins to wait for the work that it queued.
    fn placed_call(&mut self, call: &Call, offset: Offset, mut placement: Option<Placement>) {
        let Self { graphs, correlator, wait_links, scopes, out, .. } = self;
        let info = CallInfo::of(call, offset);
        let span =
            placement.as_mut().and_then(|it| span_builder::call(call, info.times(), it, wait_links, out));
        self.scratch.call_returned(call.id, placement.as_ref(), scopes, out);
        if call.weight > 0 && matches!(call.arguments, Arguments::Synchronize(_)) {
            out.metrics.waited(call.function, out.metrics.sample(info.times(), call.weight, span));
        }
        let scope = scopes.scope_of(call.thread);
        if let Some(open) = scopes.summaries.open(scope, out) {
            open.work.add_call(call, out.stacks.get(call.stack.code));
        }
        if !correlator.expects_work(call) {
            return;
        }
        let captured =
            if let Arguments::GraphLaunch(graph) = call.arguments { graphs.captured(graph) } else { None };
        let stacks = out.stacks.of_call(call.stack, captured);
        let destination = Destination { placement, owner: Owner::of(scope), stacks };
        let mut pending = correlator.begin(call, info, destination, graphs, out.clock.now());
        if correlator.start(&mut pending, out.clock.now()) {
            pending.tag.add_awaited(1, &mut out.traces, &mut scopes.summaries);
            if let Some(launch) = span {
                wait_links.queued(call, launch, pending.is_open_ended(), &out.traces.ids);
            }
        }
        for operation in correlator.early.take(call.id) {
            self.join(&mut pending, &operation);
        }
        self.keep(call.id, pending);
        if let Some(evicted) = self.correlator.calls.evicted() {
            self.abandon(evicted);
        }
    }

    /// Counts the work of calls that will get no more records, and lets their traces and summaries end.
    fn abandon(&mut self, calls: Vec<PendingCall<Destination>>) {
        for mut pending in calls {
            if self.correlator.abandon(&mut pending, self.out.clock.now()) {
                pending.tag.add_awaited(-1, &mut self.out.traces, &mut self.scopes.summaries);
            }
            pending.count_missing(&self.graphs, &mut self.out.metrics);
        }
    }

    fn operation(&mut self, operation: &Operation) {
        let Some(id) = operation.call else {
            let Self { scopes, out, .. } = self;
            let execution = Execution::without_call(operation, &out.clock, &mut out.metrics);
            let placement = scopes.place(&execution.call, out.metrics.span_size(execution.kernel), out);
            let mut destination =
                Destination { placement: Some(placement), owner: None, stacks: CallStacks::unknown() };
            return self.executed(&execution, &mut destination);
        };
        match self.correlator.calls.remove(id) {
            Some(mut pending) => {
                self.join(&mut pending, operation);
                self.keep(id, pending);
            }
            None => self.correlator.early.hold(id, *operation),
        }
    }

    /// The boundary between correlation and span building. An [`Execution`] is a plain value that could wait here.
    fn join(&mut self, pending: &mut PendingCall<Destination>, operation: &Operation) {
        let Output { clock, metrics, .. } = &mut self.out;
        let execution = self.correlator.join(pending, operation, clock, &mut self.graphs, metrics);
        self.executed(&execution, &mut pending.tag);
    }

    #[inline(always)]
    fn keep(&mut self, id: CorrelationId, pending: PendingCall<Destination>) {
        if pending.may_get_more() {
            self.correlator.calls.insert(id, pending);
        } else if let Some(placement) = pending.tag.placement {
            self.scratch.launch_finished(id, placement);
        }
    }

    /// Gives finished GPU work to every stage that has a use for it.
    fn executed(&mut self, execution: &Execution, destination: &mut Destination) {
        let (summaries, out) = (&mut self.scopes.summaries, &mut self.out);
        self.transfers += if execution.kernel.is_none() { execution.weight.into() } else { 0 };
        let stack = destination.stacks.next(execution.kernel, execution.geometry);
        let mut span = destination
            .placement
            .as_mut()
            .and_then(|it| span_builder::operation(execution, stack.code, it, out));
        self.collectives.kernel_ended(execution, span.as_mut(), out);
        if let Some(stream) = execution.stream {
            self.hangs.streams.progressed(stream, execution.steady.1);
        }
        let exemplar = self.counters.export_or_hold(execution, span, out);
        execution.measure(exemplar, &mut out.metrics);
        self.profile.add(execution, stack, exemplar, &mut out.metrics);
        if let Some(owner) = destination.owner {
            summaries.add_execution(owner, (execution, stack.code), out.clock.now());
        }
        if execution.ends_wait {
            destination.add_awaited(-1, &mut out.traces, summaries);
        }
    }

    /// Ends what has waited long enough. Call it at the end of each tick.
    pub fn expire(&mut self) {
        let now = self.out.clock.now();
        if now >= self.next_sweep {
            self.next_sweep = now + SECOND;
            self.expire_work(now);
            self.wait_links.sweep(now);
            self.out.traces.sweep(now);
        }
        self.expire_launches(now);
        self.out.metrics.end_tick();
        self.scopes.started.end_tick(&mut self.out);
        self.close(false, false);
        self.out.clock.tick += 1;
    }

    /// Stops waiting for GPU records whose timeout has passed by `now`. `u64::MAX` means that the process is ending.
    fn expire_work(&mut self, now: u64) {
        let expired = self.correlator.expire(now);
        self.abandon(expired);
        let Self { correlator, scopes, out, .. } = self;
        let is_awaited = |launch| correlator.calls.get(launch).is_some_and(|call| call.awaited);
        self.collectives.expire_launched(now == u64::MAX, is_awaited, out);
        self.counters.expire(now, out);
        self.scratch.expire(now, scopes, out);
    }

    fn expire_launches(&mut self, now: u64) {
        let is_in_call = |launch: &Call| self.hangs.is_in_collective(launch.thread, launch.start);
        let launches = self.collectives.expire_unmatched(now, is_in_call, &mut self.out);
        self.launches(launches);
    }

    /// Ends every root, and what is known to be over, without waiting for another tick. If the process is
    /// `ending`, the application's spans are taken to end too.
    pub fn flush(&mut self, ending: bool) {
        self.close(true, ending);
    }

    fn close(&mut self, flushing: bool, all: bool) {
        self.scopes.summaries.close(flushing, all, &self.graphs, &mut self.out);
        let Output { clock, traces, folds, spans, .. } = &mut self.out;
        folds.close(clock.now(), flushing, traces, spans);
        traces.close(clock.now(), flushing, spans);
    }

    /// Ends everything, counts the work that has not come as lost, and gives the last metrics.
    pub fn finish(&mut self) -> Snapshot {
        while let Some(call) = self.nested.pop_orphan() {
            self.call(&call);
        }
        self.expire_launches(u64::MAX);
        self.expire_work(u64::MAX);
        self.scopes.close_ranges(&mut self.out);
        self.flush(true);
        self.graphs.finish(&mut self.out.metrics, self.out.clock.now());
        self.collect_for_all(true)
    }

    /// The process has been idle for a while, with no thread in a span or a step. If it never reports the ends of
    /// its spans, they are taken to have ended, since it may be killed at any time.
    pub fn note_idle(&mut self) {
        self.scopes.summaries.note_idle();
    }

    /// Looks for waits that have lasted `timeout`. With `None`, all hangs end. Call it after each tick.
    pub fn check_hangs(&mut self, timeout: Option<u64>) -> HangCheck {
        self.hangs.watch(timeout, &mut self.collectives, &mut self.scopes, &mut self.out)
    }

    /// The current hangs.
    pub fn hangs(&self) -> Vec<Hang> {
        self.hangs.current(&self.collectives, &self.out)
    }

    /// Whether any call still waits for its GPU work.
    pub fn is_awaiting(&self) -> bool {
        self.correlator.streams.calls > 0
    }

    /// Whether a call that returned before `time` does, or a step that the host left before then.
    pub fn is_awaiting_before(&self, time: u64) -> bool {
        self.collectives.holds_launch_before(time)
            || self.scopes.summaries.steps.is_running_before(time)
            || (self.is_awaiting() && self.correlator.calls.is_awaiting_before(time))
    }

    /// The streams that such calls were made on.
    pub fn pending_records(&mut self) -> Vec<PendingRecords> {
        self.correlator.streams.pending_records()
    }

    /// How many records have been folded into summaries.
    pub fn folded(&self) -> u64 {
        self.out.metrics.counts.total(Outcome::Folded)
    }

    /// How many spans are ready.
    pub fn ready(&self) -> usize {
        self.out.spans.len()
    }

    /// Takes the spans that are ready.
    pub fn take_spans(&mut self) -> SpanBatch<Span> {
        self.out.spans.take(&self.process, &self.out.metrics.gpus)
    }

    /// Takes the GPU time by stack since the last call, if there is any. Its links lead to spans that are ready or taken.
    pub fn take_profile(&mut self, is_last: bool) -> Option<Profile> {
        let samples = Some(self.profile.take(is_last)).filter(|samples| !samples.is_empty())?;
        let now = self.out.clock.now_unix();
        let start = self.profile.start.replace(now)?;
        Some(Profile {
            resource: Resource::clone(&self.process),
            start_unix_ns: start,
            end_unix_ns: now.max(start),
            samples,
        })
    }

    /// The metrics. Their exemplars lead to spans that are ready or taken, so export those first.
    pub fn snapshot(&mut self) -> Snapshot {
        self.collect_for_all(false)
    }

    /// The same, when files are due for a snapshot and the endpoint is not.
    pub fn snapshot_for_files(&mut self) -> Snapshot {
        Snapshot { for_endpoint: ForEndpoint::Nothing, ..self.collect(Reader::Files, false) }
    }

    /// The counts of records that will not become spans.
    pub fn record_counts(&mut self) -> RecordCounts {
        self.metrics().counts
    }

    /// How many kernels have been counted as launched, in graphs too.
    pub fn launched(&mut self) -> u64 {
        self.metrics().launched
    }

    /// About how many kernels, copies and fills there have been.
    pub fn operations(&mut self) -> u64 {
        self.launched() + self.transfers
    }

    /// The metrics, with the work of all graph replays counted.
    fn metrics(&mut self) -> &Metrics {
        self.graphs.update_totals(&mut self.out.metrics, self.out.clock.now());
        &self.out.metrics
    }

    fn collect_for_all(&mut self, last: bool) -> Snapshot {
        let kernels = &self.metrics().kernels;
        match (kernels.has_reader(Reader::Files), kernels.has_reader(Reader::Endpoint)) {
            (true, true) => {
                let for_endpoint = ForEndpoint::Instead(self.read(Reader::Endpoint, last));
                Snapshot { for_endpoint, ..self.collect(Reader::Files, last) }
            }
            (false, true) => self.collect(Reader::Endpoint, last),
            (_, false) => self.collect(Reader::Files, last),
        }
    }

    fn collect(&mut self, reader: Reader, last: bool) -> Snapshot {
        Snapshot {
            resource: Resource::clone(&self.process),
            start_unix_ns: self.out.metrics.start,
            time_unix_ns: self.out.clock.now_unix().max(self.out.metrics.start),
            record_counts: self.record_counts(),
            metrics: self.read(reader, last),
            for_endpoint: ForEndpoint::Same,
        }
    }

    fn read(&mut self, reader: Reader, last: bool) -> Vec<Metric> {
        let (now, metrics) = (self.out.clock.now(), &mut self.out.metrics);
        let mut all = metrics.collect(reader, last);
        all.push(self.scratch.usage(&metrics.gpus));
        all.extend(self.collectives.collect(reader, now, metrics));
        all.push(self.hangs.gauge(now, metrics));
        all.retain(|metric| !metric.data.is_empty());
        all
    }
}
