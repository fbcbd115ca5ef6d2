//! Plays a recorded process through the pipeline, in order of time, as a source that exports everything.

mod calls;
mod devices;
mod memory;
mod plan;
mod samples;

use std::num::NonZeroU64;

use rocm_otel_config::{Settings, Temporality};
use rocm_otel_model::{
    Annotation, AnnotationKind, CorrelationId, CounterKey, CounterRecord, Device, Export, Operation,
    OperationDetails, Record, Resource, SECOND, Snapshot, SpanBatch, Work,
};
use rocm_otel_pipeline::{Config, Pipeline, Reading, Span};

use self::calls::State;
use self::devices::Devices;
use self::plan::{Event, Plan, id};
use crate::capture::{self, Marker, Process};

/// How much of the capture's time passes between two turns of the pipeline, as in the bridge.
const TICK: u64 = SECOND / 10;
const BATCH_SPANS: usize = 2_048;
/// The interval of metrics is stretched so that a long capture has no more snapshots than this.
const MAX_SNAPSHOTS: u64 = 1_000;
/// Back ends that keep milliseconds take one value for each.
const LAST_SNAPSHOT_DELAY: u64 = SECOND / 1_000;
/// Takes what a process yields. It may take as long as it likes.
pub trait Sink {
    /// Why it takes no more.
    type Error;

    /// Takes spans.
    fn spans(&mut self, batch: SpanBatch<Span>) -> Result<(), Self::Error>;

    /// Takes the metrics of one instant, which later ones do not replace.
    fn metrics(&mut self, snapshot: Snapshot) -> Result<(), Self::Error>;

    /// Hears that so many more records have been played.
    fn advance(&mut self, records: u64);
}

/// How a process is to appear.
pub struct EmitOptions {
    /// From [`Process::resource`].
    pub resource: Resource,
    /// From [`Schedule::starts`](crate::Schedule).
    pub start: Reading,
    /// How many processes the capture has. They share the trace of any parent.
    pub processes: usize,
}

struct Emitter<'a, S> {
    process: &'a Process,
    plan: &'a Plan,
    devices: Devices,
    pipeline: Pipeline,
    /// For periodic samples alone, whose many snapshots should not repeat every other metric.
    sample_pipeline: Pipeline,
    sink: &'a mut S,
    start: Reading,
    state: State,
    /// The records that the sink has not heard of.
    emitted: u64,
}

/// Gives all the spans of `process` and its metrics over time to `sink`, and returns the last metrics.
pub fn emit<S: Sink>(
    mut process: Process,
    settings: &Settings,
    options: EmitOptions,
    sink: &mut S,
) -> Result<Snapshot, S::Error> {
    let EmitOptions { resource, start, processes } = options;
    let plan = &Plan::new(&mut process);
    let (process, devices) = (&process, Devices::new(&process));
    let end = process.extent().map_or(start.steady, |(_, end)| end);
    let [mut pipeline, sample_pipeline] = [(); 2].map(|()| {
        let (seed, identify) =
            ([(); 3].map(|()| fastrand::u64(..)), devices.identify(&resource, settings.gpu_service));
        let mut pipeline =
            Pipeline::new(settings, Config { process: resource.clone(), identify, seed, now: start });
        for (&name, description) in &process.descriptions {
            pipeline
                .accept(Record::Counter(CounterRecord::Defined { name, description: description.clone() }));
        }
        pipeline
    });
    pipeline.play_back(end, u32::try_from(processes).unwrap_or(u32::MAX));
    let state = State::default();
    let mut emitter =
        Emitter { process, plan, devices, pipeline, sample_pipeline, sink, start, state, emitted: 0 };

    // A delta is taken against the previous snapshot, so those of samples can't alternate with full ones.
    let has_series = process.samples.is_empty() || settings.export.temporality == Temporality::Cumulative;
    let interval =
        (settings.metric_interval.as_nanos() as u64).max((end - start.steady) / MAX_SNAPSHOTS).max(1);
    let peak = emitter.index_allocations();
    let (mut next_tick, mut next_snapshot) = (0, start.steady + interval);
    for &(time, event) in &plan.timeline {
        if has_series && time >= next_snapshot {
            let due = time - (time - next_snapshot) % interval;
            emitter.snapshot(due)?;
            next_snapshot = due + interval;
        }
        emitter.pipeline.set_time(emitter.reading(time));
        if time >= next_tick {
            emitter.pipeline.expire();
            next_tick = time + TICK;
        }
        emitter.event(event)?;
        emitter.send_if_due()?;
        if has_series && Some(event) == peak {
            emitter.snapshot(time)?;
        }
    }
    emitter.pipeline.set_time(emitter.reading(end + LAST_SNAPSHOT_DELAY));
    let last = emitter.pipeline.finish();
    emitter.send()?;
    Ok(last)
}

/// What a source counts of some work.
fn counted(work: Work, device: Device) -> Option<(CounterKey, u64)> {
    match work {
        Work::Kernel(kernel) => Some((CounterKey::Launches(kernel, device), 1)),
        Work::Copy { bytes, direction } => {
            bytes.map(|bytes| (CounterKey::CopiedBytes(direction, device), bytes))
        }
        Work::Fill { .. } => None,
    }
}

impl<S: Sink> Emitter<'_, S> {
    fn reading(&self, time: u64) -> Reading {
        let steady = time.max(self.start.steady);
        Reading { steady, unix: self.start.unix.saturating_add(steady - self.start.steady) }
    }

    fn send_if_due(&mut self) -> Result<(), S::Error> {
        let is_due = self.pipeline.ready() >= BATCH_SPANS || self.emitted >= BATCH_SPANS as u64;
        if is_due { self.send() } else { Ok(()) }
    }

    fn send(&mut self) -> Result<(), S::Error> {
        self.sink.advance(std::mem::take(&mut self.emitted));
        self.sink.spans(self.pipeline.take_spans())
    }

    fn snapshot(&mut self, time: u64) -> Result<(), S::Error> {
        self.pipeline.set_time(self.reading(time));
        let snapshot = self.pipeline.snapshot();
        self.send()?;
        self.sink.metrics(snapshot)
    }

    fn event(&mut self, event: Event) -> Result<(), S::Error> {
        match event {
            Event::Tree(root) => self.tree(root)?,
            Event::Push(place) => self.open_range(place)?,
            Event::Pop(place) => self.close_range(place),
            Event::Unnested(place) => {
                let head = &self.process.markers[place].head;
                if head.start < head.end {
                    // Nothing else may go under it.
                    self.open_range(place)?;
                    self.close_range(place);
                } else {
                    self.annotate(place, AnnotationKind::Mark);
                }
            }
            Event::Operation(place) => {
                // When it was launched is not known, so no range that is open now can claim it.
                let thread = self.process.operations[place].head.thread;
                self.operation_without_call(place, if self.process.markers.is_empty() { thread } else { 0 });
            }
            Event::Scratch(place) => self.scratch_through(place),
            Event::Allocation(place) => self.allocation(place),
            Event::Sample(place) => self.sample(place)?,
        }
        Ok(())
    }

    fn annotate(&mut self, place: usize, kind: AnnotationKind) {
        let Marker { head, text, .. } = &self.process.markers[place];
        let (id, text, thread, time) = (id(head), text.clone(), head.thread, head.start);
        let (export, opens_unit) = (Export::Forced, kind == AnnotationKind::Push);
        let annotation = Annotation { id, kind, text, thread, time, export, opens_unit };
        self.pipeline.accept(Record::Annotation(annotation));
        self.emitted += 1;
    }

    /// Opens a range, and plays the work that was launched directly within it.
    fn open_range(&mut self, place: usize) -> Result<(), S::Error> {
        self.annotate(place, AnnotationKind::Push);
        let head = &self.process.markers[place].head;
        self.plan.work.of(head).try_for_each(|operation| {
            self.operation_without_call(operation, head.thread);
            self.send_if_due()
        })
    }

    fn close_range(&mut self, place: usize) {
        let head = &self.process.markers[place].head;
        self.pipeline.accept(Record::Popped { thread: head.thread, id: id(head), time: head.end });
    }

    fn operation_without_call(&mut self, place: usize, thread: u32) {
        let operation = self.operation(place, None, thread);
        if self.process.operations[place].is_timed() {
            return self.pipeline.accept(Record::Operation(operation));
        }
        let skipped = (CounterKey::Skipped(operation.work.span_type()), 1);
        for (counted, amount) in counted(operation.work, operation.device).into_iter().chain([skipped]) {
            self.pipeline.accept(Record::Count(counted, amount));
        }
    }

    /// Plays the counters of some work, and gives its record.
    fn operation(&mut self, place: usize, call: Option<CorrelationId>, thread: u32) -> Operation {
        let recorded = &self.process.operations[place];
        let capture::Operation { head, work, queue, stream, geometry, .. } = *recorded;
        let device_of = |place: usize| self.devices.of(&self.process.operations[place]);
        let sibling = || self.plan.work.of(&head).take(8).find_map(device_of);
        let device = self.devices.of(recorded).or_else(sibling).unwrap_or(self.devices.fallback);
        let mut counted = None;
        if let (Work::Kernel(kernel), false) = (work, recorded.counters.is_empty()) {
            counted = NonZeroU64::new(place as u64 + 1).filter(|_| recorded.is_timed());
            let values = recorded.counters.clone();
            let record = CounterRecord::Kernel { dispatch: counted, kernel, device, values };
            self.pipeline.accept(Record::Counter(record));
        }
        self.emitted += 1;
        let (queue, details) =
            (queue.unwrap_or(Operation::NO_QUEUE), OperationDetails { geometry, stream, thread, counted });
        Operation { call, work, device, queue, start: head.start, end: head.end, details }
    }
}
