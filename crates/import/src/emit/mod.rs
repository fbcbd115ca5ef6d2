//! Turns a process into spans and metrics, by giving its records to the pipeline in order of time, unsampled.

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
use rocm_otel_pipeline::{ClockReading, Config, Pipeline, Span};

use self::calls::State;
use self::devices::Devices;
use self::plan::{Event, Plan, id};
use crate::capture::{self, Marker, Process};

/// How much of the capture's time passes between two ticks of the pipeline, as in the bridge.
const TICK: u64 = SECOND / 10;
const BATCH_SPANS: usize = 2_048;
/// The interval of metrics is stretched so that a long capture has no more snapshots than this.
const MAX_SNAPSHOTS: u64 = 1_000;
/// Some back ends keep one value for each millisecond, so the last snapshot is this much later than any other.
const LAST_SNAPSHOT_DELAY: u64 = SECOND / 1_000;

/// Receives the spans and metrics of a process. Its methods may block.
pub trait Sink {
    /// Why it can't take more.
    type Error;

    /// Takes spans.
    fn spans(&mut self, batch: SpanBatch<Span>) -> Result<(), Self::Error>;

    /// Takes the metrics of one instant. Every snapshot must be delivered, not only the latest.
    fn metrics(&mut self, snapshot: Snapshot) -> Result<(), Self::Error>;

    /// Reports progress: this many more records have been emitted.
    fn advance(&mut self, records: u64);
}

struct Emitter<'a, S> {
    process: &'a Process,
    plan: &'a Plan,
    devices: Devices,
    pipeline: Pipeline,
    /// A second pipeline for periodic samples, so that their many snapshots don't repeat every other metric.
    sample_pipeline: Pipeline,
    sink: &'a mut S,
    start: ClockReading,
    state: State,
    /// The number of records since the last call of [`Sink::advance`].
    emitted: u64,
}

/// Gives all the spans of `process` and its metrics over time to `sink`, and returns the last metrics.
///
/// `resource` is from [`Process::resource`], and `start` from [`Schedule`](crate::Schedule). All `processes` of the
/// capture share the trace of any parent.
pub fn emit<S: Sink>(
    mut process: Process,
    settings: &Settings,
    resource: Resource,
    start: ClockReading,
    processes: usize,
    sink: &mut S,
) -> Result<Snapshot, S::Error> {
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

    // A delta is relative to the previous snapshot, so snapshots of samples can't alternate with full ones.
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

/// The counter that an operation adds to, and the amount.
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
    fn reading(&self, time: u64) -> ClockReading {
        let steady = time.max(self.start.steady);
        ClockReading { steady, unix: self.start.unix.saturating_add(steady - self.start.steady) }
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
            Event::Push(index) => self.open_range(index)?,
            Event::Pop(index) => self.close_range(index),
            Event::Unnested(index) => {
                let head = &self.process.markers[index].head;
                if head.start < head.end {
                    // It is closed at once, so that no other record becomes its child.
                    self.open_range(index)?;
                    self.close_range(index);
                } else {
                    self.annotate(index, AnnotationKind::Mark);
                }
            }
            Event::Operation(index) => {
                // Its launch time is unknown, so it is given no thread if a range on that thread could become its
                // parent.
                let thread = self.process.operations[index].head.thread;
                self.operation_without_call(index, if self.process.markers.is_empty() { thread } else { 0 });
            }
            Event::Scratch(index) => self.scratch_through(index),
            Event::Allocation(index) => self.allocation(index),
            Event::Sample(index) => self.sample(index)?,
        }
        Ok(())
    }

    fn annotate(&mut self, index: usize, kind: AnnotationKind) {
        let Marker { head, text, .. } = &self.process.markers[index];
        let (id, text, thread, time) = (id(head), text.clone(), head.thread, head.start);
        let (export, opens_unit) = (Export::Forced, kind == AnnotationKind::Push);
        let annotation = Annotation { id, kind, text, thread, time, export, opens_unit };
        self.pipeline.accept(Record::Annotation(annotation));
        self.emitted += 1;
    }

    /// Opens a range, and emits the work that was launched directly within it.
    fn open_range(&mut self, index: usize) -> Result<(), S::Error> {
        self.annotate(index, AnnotationKind::Push);
        let head = &self.process.markers[index].head;
        self.plan.work.of(head).try_for_each(|operation| {
            self.operation_without_call(operation, head.thread);
            self.send_if_due()
        })
    }

    fn close_range(&mut self, index: usize) {
        let head = &self.process.markers[index].head;
        self.pipeline.accept(Record::Popped { thread: head.thread, id: id(head), time: head.end });
    }

    fn operation_without_call(&mut self, index: usize, thread: u32) {
        let operation = self.operation(index, None, thread);
        if self.process.operations[index].is_timed() {
            return self.pipeline.accept(Record::Operation(operation));
        }
        let skipped = (CounterKey::Skipped(operation.work.span_type()), 1);
        for (counted, amount) in counted(operation.work, operation.device).into_iter().chain([skipped]) {
            self.pipeline.accept(Record::Count(counted, amount));
        }
    }

    /// Emits an operation's hardware counters, and returns its record.
    fn operation(&mut self, index: usize, call: Option<CorrelationId>, thread: u32) -> Operation {
        let recorded = &self.process.operations[index];
        let capture::Operation { head, work, queue, stream, geometry, .. } = *recorded;
        let device_of = |index: usize| self.devices.of(&self.process.operations[index]);
        let sibling = || self.plan.work.of(&head).take(8).find_map(device_of);
        let device = self.devices.of(recorded).or_else(sibling).unwrap_or(self.devices.fallback);
        let mut counted = None;
        if let (Work::Kernel(kernel), false) = (work, recorded.counters.is_empty()) {
            counted = NonZeroU64::new(index as u64 + 1).filter(|_| recorded.is_timed());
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
