//! Turns records into spans and metrics. It knows no runtime's ABI and no wire format, starts no thread
//! and reads no clock, so live tracing and import can share all of it.

#![forbid(unsafe_code)]
#![deny(clippy::unwrap_used, clippy::expect_used, clippy::panic, clippy::indexing_slicing)]

mod clock;
mod collectives;
mod correlate;
mod counters;
mod gaps;
mod gpus;
mod graphs;
mod hangs;
mod ids;
mod metrics;
mod ranges;
mod scratch;
mod spans;
mod streams;
mod summaries;
mod threads;
mod waits;

use rocm_otel_config::{ExemplarFilter, Settings};
use rocm_otel_model::names::attr;
use rocm_otel_model::{
    Call, CounterKey, ForEndpoint, GraphId, GraphPart, Metric, Outcome, Record, RecordCounts, Repair,
    Resource, SECOND, Snapshot, SpanBatch, Value, Work,
};
use rustc_hash::FxHashMap;

use crate::clock::Clock;
pub use crate::clock::Reading;
use crate::collectives::Collectives;
use crate::correlate::{Batches, PendingCall, WaitingRoom};
use crate::counters::CounterJoin;
use crate::gaps::Gaps;
use crate::gpus::Gpus;
pub use crate::gpus::Identify;
use crate::graphs::Graphs;
use crate::hangs::Hangs;
pub use crate::hangs::{Cause, Hang, Watch};
use crate::ids::Ids;
use crate::metrics::{Metrics, PerReader, Reader};
use crate::ranges::Started;
use crate::scratch::ScratchTracker;
pub use crate::spans::Span;
use crate::spans::{Folds, SpanBuffer, Traces};
pub use crate::streams::PendingRecords;
use crate::streams::PendingStreams;
use crate::summaries::{Owner, Summaries};
use crate::threads::Thread;
use crate::waits::WaitLinks;

fn seconds(nanoseconds: u64) -> f64 {
    nanoseconds as f64 / SECOND as f64
}

/// What a pipeline needs to know of its process, beyond the settings.
pub struct Config {
    /// The process's resource.
    pub process: Resource,
    /// Gives a GPU's resource.
    pub identify: Identify,
    /// Random, and drawn for this process alone.
    pub seed: [u64; 3],
    /// The time at which it starts.
    pub now: Reading,
}

/// Takes records, and holds spans and metrics until they are taken.
pub struct Pipeline {
    process: Resource,
    start_unix_ns: u64,
    exemplars: bool,
    max_links: usize,
    /// How long a series that has ended stays, since a later snapshot may be sent in place of an earlier.
    linger: u64,
    clock: Clock,
    /// When the recording ends, if the records are played back from one.
    recorded_until: Option<u64>,
    ids: Ids,
    /// Calls that wait for the one that encloses them, which decides their trace.
    nested: Vec<Call>,
    room: WaitingRoom,
    batches: Batches,
    /// How many of the calls in `room` are expected to get more records.
    awaited: u32,
    /// Counts the runs of records.
    tick: u64,
    threads: FxHashMap<u32, Thread>,
    started: Started,
    waits: WaitLinks,
    summaries: Summaries,
    folds: Folds,
    next_sweep: u64,
    streams: PendingStreams,
    graphs: Graphs,
    gaps: Gaps,
    counting: CounterJoin,
    scratches: ScratchTracker,
    collectives: Collectives,
    hangs: Hangs,
    traces: Traces,
    spans: SpanBuffer,
    metrics: Metrics,
    counts: RecordCounts,
}

impl Pipeline {
    /// An empty pipeline.
    pub fn new(settings: &Settings, Config { process, identify, seed, now }: Config) -> Self {
        let ranks = match process.get(attr::WORLD_SIZE) {
            Some(Value::Int(ranks)) => u32::try_from(ranks).unwrap_or(1),
            _ => 1,
        };
        let max_interval = match settings.export.metrics {
            Some(_) => settings.endpoint_metric_interval,
            None => settings.metric_interval,
        };
        Self {
            process,
            start_unix_ns: now.unix,
            exemplars: settings.exemplar_filter != ExemplarFilter::AlwaysOff,
            max_links: settings.export.limits.link_count,
            linger: (6 * max_interval.as_nanos() as u64).max(5 * SECOND),
            clock: Clock::new(now),
            recorded_until: None,
            ids: Ids::new(seed),
            nested: Vec::new(),
            room: WaitingRoom::default(),
            batches: Batches::default(),
            awaited: 0,
            tick: 0,
            threads: FxHashMap::default(),
            started: Started::default(),
            waits: WaitLinks::default(),
            summaries: Summaries::new(settings, now.steady),
            folds: Folds::default(),
            next_sweep: 0,
            streams: PendingStreams::default(),
            graphs: Graphs::default(),
            gaps: Gaps::default(),
            counting: CounterJoin::default(),
            scratches: ScratchTracker::default(),
            collectives: Collectives::default(),
            hangs: Hangs::default(),
            traces: Traces::new(settings, ranks),
            spans: SpanBuffer::default(),
            metrics: Metrics::new(settings, Gpus::new(identify), now.unix),
            counts: RecordCounts::default(),
        }
    }

    /// Says that the records come from a recording, of so many `processes`, that ends at `end`. GPU work may
    /// then be given just before its call, however much later it ran, which sets aside the room that it needs
    /// in the call's trace. A mark that its range has no room for becomes a span.
    pub fn play_back(&mut self, end: u64, processes: u32) {
        self.traces.share_inherited(processes);
        self.recorded_until = Some(end);
        self.metrics.counts_unsized = false;
    }

    /// Tells the time. Call it before each run of records.
    pub fn set_time(&mut self, now: Reading) {
        let before = self.clock.now_unix();
        self.clock.advance(now);
        // Prometheus ignores a start that is in the same millisecond as its point.
        self.metrics.since = before.min(now.unix.saturating_sub(SECOND / 1000)).max(self.start_unix_ns);
    }

    /// Tells whether another profiler has the application's calls. Call it after [`Pipeline::set_time`].
    pub fn set_displaced(&mut self, is_displaced: bool) {
        self.gaps.check(is_displaced, self.clock.now());
    }

    /// Tells that calls go unseen now, for whatever reason. Call it after [`Pipeline::set_time`].
    pub fn note_pause(&mut self) {
        self.metrics.pause(self.clock.now());
    }

    /// Takes one record.
    pub fn accept(&mut self, record: Record) {
        match record {
            Record::Call(call) => self.call(call),
            Record::Batch(call, items) => self.batch(call, items),
            Record::Operation(operation) => self.operation(operation),
            Record::Replay { graph, contents, thread, device, exported } => {
                if self.graphs.is_full() {
                    self.credit_graphs();
                }
                let is_news = self.graphs.replayed(graph, contents.as_ref(), exported, self.clock.now());
                if let Some(contents) = contents.filter(|_| is_news) {
                    self.define_graph(graph, &contents.parts);
                }
                let scope = self.scope_of(thread);
                self.open(scope);
                if let Some(open) = Owner::of(scope).and_then(|owner| self.summaries.open.get_mut(&owner)) {
                    open.work.replayed(graph, &self.graphs);
                }
                let gpu = self.metrics.gpus.find(device);
                self.metrics.replayed(gpu);
            }
            Record::Launched(call, launches) => self.room.expect_launches(call, launches),
            Record::Collective(record) => self.collective(record),
            Record::Progress(event) => self.event(event),
            Record::Scratch(scratch) => self.scratch(scratch),
            Record::Counter(record) => self.counter(record),
            Record::Allocated(allocation) => self.metrics.allocated(allocation),
            Record::Freed(address, time) => self.metrics.freed(address, time),
            Record::DeviceReset { device, time, frees_shared } => {
                let gpu = self.metrics.gpus.find(device);
                self.metrics.reset(gpu, frees_shared, time);
            }
            Record::Drained(stream, before) => self.drained(stream, before),
            Record::Count(counted, amount) => self.count(counted, amount),
            Record::Switch { thread, scope, time, usage } => self.switch(thread, scope, time, usage),
            Record::Usage { thread, usage, in_call } => self.progress(thread, usage, in_call),
            Record::ThreadEnded(thread, time) => self.thread_ended(thread, time),
            Record::Links(span, links) => {
                let count = links.len() as u64;
                if !self.summaries.link(span, links, self.clock.now()) {
                    self.metrics.repaired(Repair::LinkOverflow, count);
                }
            }
            Record::SpanEnded(span) => self.summaries.span_ended(span),
            Record::Step(step) => self.step_ended(step),
            Record::Annotation(annotation) => self.annotate(annotation),
            Record::Popped { thread, id, time } => self.pop_range(thread, id, time),
            Record::Stopped { key, time } => self.stop_range(key, time),
        }
    }

    fn count(&mut self, counted: CounterKey, amount: u64) {
        let (work, device, times) = match counted {
            CounterKey::Calls(function) => return self.metrics.called(function, amount),
            CounterKey::Errors(function, status) => return self.metrics.failed(function, status, amount),
            CounterKey::Skipped(span_type) => return self.counts[(span_type, Outcome::Skipped)] += amount,
            CounterKey::Lost(span_type) => return self.counts[(span_type, Outcome::Lost)] += amount,
            CounterKey::Dropped => return self.metrics.repaired(Repair::DroppedRecord, amount),
            CounterKey::Repaired(repair) => return self.metrics.repaired(repair, amount),
            CounterKey::Launches(kernel, device) => (Work::Kernel(kernel), device, amount),
            CounterKey::CopiedBytes(direction, device) => {
                (Work::Copy { bytes: Some(amount), direction }, device, 1)
            }
        };
        let gpu = self.metrics.gpus.find(device);
        self.metrics.queued(work, gpu, times);
    }

    /// Ends what has waited long enough. Call it after each run of records.
    pub fn expire(&mut self) {
        let now = self.clock.now();
        if now >= self.next_sweep {
            self.next_sweep = now + SECOND;
            self.expire_calls(now);
            self.expire_flights(false);
            self.expire_counters(now);
            self.expire_scratch(now);
            self.waits.sweep(now);
            self.traces.sweep(now);
        }
        self.expire_claims(now);
        self.metrics.end_tick();
        self.retry_stops();
        self.close(false, false);
        self.tick += 1;
    }

    /// Ends every root, and what is known to be over, without waiting for another run of records. If the
    /// process is `ending`, so are the application's spans.
    pub fn flush(&mut self, ending: bool) {
        self.close(true, ending);
    }

    fn close(&mut self, flushing: bool, all: bool) {
        self.close_summaries(flushing, all);
        self.folds.close(self.clock.now(), flushing, &mut self.traces, &mut self.ids, &mut self.spans);
        self.traces.close(self.clock.now(), flushing, &mut self.spans);
    }

    /// Ends everything, counts the work that has not come as lost, and gives the last metrics.
    pub fn finish(&mut self) -> Snapshot {
        self.release_nested();
        self.expire_claims(u64::MAX);
        self.expire_calls(u64::MAX);
        self.expire_flights(true);
        self.expire_counters(u64::MAX);
        self.expire_scratch(u64::MAX);
        self.close_ranges();
        self.flush(true);
        self.credit_graphs();
        self.graphs.finish(&mut self.metrics);
        self.collect_for_all(true)
    }

    /// Whether any call still waits for its GPU work.
    pub fn is_awaiting(&self) -> bool {
        self.awaited > 0
    }

    /// Whether a call that returned before `time` does.
    pub fn is_awaiting_before(&self, time: u64) -> bool {
        let is_earlier = |pending: &PendingCall| pending.awaited && pending.call.end <= time;
        self.collectives.holds_launch_before(time)
            || (self.is_awaiting() && self.room.calls.values().any(is_earlier))
    }

    /// The streams that such calls were made on.
    pub fn pending_records(&mut self) -> Vec<PendingRecords> {
        self.streams.pending_records()
    }

    /// How many records have been folded into summaries.
    pub fn folded(&self) -> u64 {
        self.counts.total(Outcome::Folded)
    }

    /// How many spans are ready.
    pub fn ready(&self) -> usize {
        self.spans.len()
    }

    /// Takes the spans that are ready.
    pub fn take_spans(&mut self) -> SpanBatch<Span> {
        self.spans.take(&self.process, &self.metrics.gpus)
    }

    /// The metrics. Their exemplars lead to spans that are ready or taken, so export those first.
    pub fn snapshot(&mut self) -> Snapshot {
        self.collect_for_all(false)
    }

    /// The same, between the turns of an endpoint.
    pub fn snapshot_for_files(&mut self) -> Snapshot {
        Snapshot { for_endpoint: ForEndpoint::Nothing, ..self.collect(Reader::Files, false) }
    }

    /// The records that will not become spans.
    pub fn account(&mut self) -> RecordCounts {
        self.credit_graphs();
        self.counts
    }

    /// How many kernels have been counted as launched, in graphs too.
    pub fn launched(&mut self) -> u64 {
        self.credit_graphs();
        self.metrics.launched
    }

    fn define_graph(&mut self, graph: GraphId, parts: &[GraphPart]) {
        for &GraphPart { work, device, count } in parts {
            let (gpu, bytes) = (self.metrics.gpus.find(device), self.work_bytes(self.name_of(work)));
            self.graphs.define(graph, (work, gpu), count, bytes);
        }
    }

    fn credit_graphs(&mut self) {
        self.graphs.update_totals(&mut self.metrics, &mut self.counts, self.clock.now());
    }

    fn collect_for_all(&mut self, last: bool) -> Snapshot {
        match self.metrics.readers() {
            PerReader { files: true, endpoint: true } => {
                let for_endpoint = ForEndpoint::Instead(self.read(Reader::Endpoint, last));
                Snapshot { for_endpoint, ..self.collect(Reader::Files, last) }
            }
            PerReader { endpoint: true, .. } => self.collect(Reader::Endpoint, last),
            PerReader { endpoint: false, .. } => self.collect(Reader::Files, last),
        }
    }

    fn collect(&mut self, reader: Reader, last: bool) -> Snapshot {
        Snapshot {
            resource: Resource::clone(&self.process),
            start_unix_ns: self.start_unix_ns,
            time_unix_ns: self.clock.now_unix().max(self.start_unix_ns),
            account: self.account(),
            metrics: self.read(reader, last),
            for_endpoint: ForEndpoint::Same,
        }
    }

    fn read(&mut self, reader: Reader, last: bool) -> Vec<Metric> {
        self.credit_graphs();
        self.metrics
            .collect(reader, last, &mut self.gaps)
            .into_iter()
            .chain(self.scratches.usage(&self.metrics.gpus))
            .chain(self.collective_metrics(reader))
            .chain(self.hang_gauge())
            .collect()
    }
}
