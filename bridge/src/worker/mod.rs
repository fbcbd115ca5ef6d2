//! The thread that takes records from the channel, feeds the pipeline, and hands its output to the exporter.

mod flush;
mod last_launches;
mod machine;
mod schedule;
mod slow_steps;
mod stacks;
mod status;
mod stream_flushes;

use std::sync::Arc;
use std::thread;
use std::time::Duration;

use crossbeam_channel::{Receiver, Sender};
use rocm_otel_config::{DEFAULT_QUEUE_SIZE, Detail};
use rocm_otel_control::Status;
use rocm_otel_export::{Exporter, Options};
use rocm_otel_last_launches::Ending;
use rocm_otel_model::names::attr;
use rocm_otel_model::{
    Attributes, CounterKey, Metric, Record, RecordCounts, SECOND, Snapshot, StepOccurrence, Value,
};
use rocm_otel_pipeline::{Config, HangCheck, Pipeline, Span};
use rocm_otel_stacks::OperatorSchedule;

use self::last_launches::FileThread;
pub use self::machine::read_environment;
use self::machine::{Environment, Machine};
use self::schedule::{Due, Schedule};
use self::stacks::SYMBOLS_TIMEOUT;
use self::status::Traffic;
use self::stream_flushes::StreamFlushes;
use crate::channel::Consumer;
use crate::context::misuse;
use crate::context::rank::Rank;
use crate::context::steps::STEPS;
use crate::domains::hip::{Collected, Hip};
use crate::os::{nanoseconds, per_thread};
use crate::recorder::loader;
use crate::sampling::{HoldBudget, Refill, StepRefill};
use crate::state::{Bridge, Cause, Job};
use crate::{os, sources};

const TICK: u64 = SECOND / 10;
/// Waking up is all that an idle process costs, so the worker ticks less often after a while without records.
const IDLE_TICK: u64 = 2 * TICK;
const IDLE_AFTER: u64 = SECOND;
/// After this long without records, the application's spans are assumed to have ended, unless it reports their ends.
const SPANS_END_AFTER: u64 = SECOND * 3 / 2;
/// A batch of this many spans goes at once, however short the wait has been.
const FULL_BATCH: usize = 8_192;
/// A stream is flushed when it has had pending records for this long.
const OVERDUE: u64 = SECOND * 3 / 20;

struct Worker {
    bridge: &'static Bridge,
    machine: Arc<Machine>,
    consumer: Consumer,
    pipeline: Pipeline,
    exporter: Exporter<Span>,
    last_launches: Option<FileThread>,
    refill: Refill,
    step_refill: StepRefill,
    holding: HoldBudget,
    /// Leads to the thread that tells other ranks of slow steps, once there has been one.
    peers: Option<Sender<StepOccurrence>>,
    rank: Option<Rank>,
    traffic: Traffic,
    /// The pipeline's record counts at the last snapshot.
    record_counts: RecordCounts,
    /// That snapshot's wall time.
    last_snapshot: u64,
    last_tick: u64,
    /// The last tick in which the channel had anything.
    last_activity: u64,
    stream_flushes: StreamFlushes,
    /// The last tick in which records went to another profiler.
    last_displaced: Option<u64>,
    next_spans: u64,
    next_profile: u64,
    operators: OperatorSchedule,
    schedule: Schedule,
    /// Whether anything has been recorded at all, and since the last snapshot.
    has_records: bool,
    has_new_data: bool,
    /// Whether the files have been given data that the endpoint has not.
    endpoint_is_behind: bool,
    /// Whether tracing was off when metrics were last due.
    was_off: bool,
    /// Whether the exit has already waited for GPU work in vain.
    has_waited_in_vain: bool,
    /// When the devices were last read during the exit, and the readings.
    exit_readings: Option<(u64, Vec<Metric>)>,
    /// When to conclude that the process has survived an expected `exec` or signal.
    survived_at: Option<u64>,
}

pub fn run(bridge: &'static Bridge, environment: Environment, consumer: Consumer, jobs: &Receiver<Job>) {
    let mut worker = match Worker::new(bridge, environment, consumer) {
        Ok(worker) => worker,
        Err(error) => return bridge.disable(error.to_string()),
    };
    worker.start_stacks();
    let max_tick = bridge.settings.schedule_delay.min(bridge.settings.metric_interval);
    loop {
        for job in jobs.try_iter() {
            // A reply fails if its receiver has timed out.
            match job {
                Job::Status(reply) => _ = reply.try_send(worker.status()),
                Job::Dump(length, reply) => {
                    worker.tick(OVERDUE);
                    _ = reply.try_send(worker.pipeline.dump(length));
                }
                Job::PeerWasSlow(step, done) => {
                    worker.pipeline.peer_was_slow(step);
                    _ = done.try_send(());
                }
                Job::Flush { deadline, exiting, done } => worker.flush(deadline, exiting, done),
                Job::Finish { deadline, done } => {
                    worker.finish(Ending::Orderly, deadline);
                    _ = done.try_send(());
                    return;
                }
            }
        }
        if let Some(request) = bridge.exit.pending_request() {
            let (cause, deadline) = (request.cause(), request.deadline());
            let is_gpu_idle = worker.prepare_for_end(cause, deadline);
            match cause {
                Cause::Exit => return worker.finish(Ending::Orderly, deadline),
                Cause::Failure => return worker.finish(Ending::Abrupt, deadline),
                Cause::Exec => worker.export_all(Ending::Orderly, deadline),
                Cause::Signal if is_gpu_idle => worker.export_all(Ending::TerminatedIdle, deadline),
                Cause::Signal => worker.export_all(Ending::Terminated, deadline),
            }
            bridge.exit.complete(request);
        }
        let is_idle = worker.last_tick - worker.last_activity >= IDLE_AFTER && !worker.pipeline.is_awaiting();
        thread::park_timeout(Duration::from_nanos(if is_idle { IDLE_TICK } else { TICK }).min(max_tick));
        worker.tick(OVERDUE);
    }
}

impl Worker {
    fn new(
        bridge: &'static Bridge,
        environment: Environment,
        consumer: Consumer,
    ) -> Result<Self, rocm_otel_export::Error> {
        let (settings, now) = (&bridge.settings, os::reading());
        let machine = Machine::new(settings, environment);
        let file_stem = match machine.process.get(attr::SERVICE_INSTANCE_ID) {
            Some(Value::Str(instance)) => format!("{}-{instance}", std::process::id()),
            _ => std::process::id().to_string(),
        };
        let config = Config {
            process: Arc::clone(&machine.process),
            identify: machine.identify(),
            seed: os::random(),
            now,
        };
        let mut pipeline = Pipeline::new(settings, config);
        pipeline.use_devices(machine.find_throttled());
        pipeline.keep_all_slow(settings.detail == Detail::Tail);
        Ok(Self {
            bridge,
            consumer,
            last_launches: FileThread::start(bridge, &file_stem, &machine.process),
            pipeline,
            exporter: Exporter::start(
                &settings.export,
                Options { file_stem, queue_capacity: DEFAULT_QUEUE_SIZE },
            )?,
            machine,
            refill: Refill::new(settings.span_budget, settings.span_burst),
            step_refill: StepRefill::new(settings.span_budget, settings.span_burst),
            holding: HoldBudget::new(settings.overhead),
            peers: None,
            rank: None,
            traffic: Traffic::new(now.steady),
            record_counts: RecordCounts::default(),
            last_snapshot: 0,
            last_tick: now.steady,
            last_activity: now.steady,
            stream_flushes: StreamFlushes::new(now.steady),
            last_displaced: None,
            next_spans: now.steady + nanoseconds(settings.schedule_delay),
            next_profile: now.steady + nanoseconds(settings.metric_interval),
            operators: OperatorSchedule::new(settings.overhead / 2.0),
            schedule: Schedule::new(settings, now.steady),
            has_records: false,
            has_new_data: false,
            endpoint_is_behind: false,
            was_off: settings.detail == Detail::Off,
            has_waited_in_vain: false,
            exit_readings: None,
            survived_at: None,
        })
    }

    /// One pass over everything. Returns how many records there were.
    fn tick(&mut self, overdue: u64) -> usize {
        sources::tick();
        Hip::get().inspect(|hip| hip.collect_replays());
        os::align_clocks();
        let reading = os::reading();
        let (now, settings) = (reading.steady, &self.bridge.settings);
        self.pipeline.set_time(reading);
        self.pipeline.set_displaced(sources::pause_reason().is_some());
        if sources::pause_reason().is_some() || self.bridge.sampler.level.current() == Detail::Off {
            self.pipeline.note_pause();
        }
        self.follow_rank();
        self.collect_steps();
        let folded = self.pipeline.folded();
        let full_batch = settings.export.full_batch(FULL_BATCH);
        let records = self.consumer.drain(&mut |record| {
            self.pipeline.accept(record);
            (self.has_new_data, self.last_activity) = (true, now);
            if self.pipeline.ready() >= full_batch {
                self.bridge.stacks.wait_for_symbols(Duration::from_nanos(SYMBOLS_TIMEOUT));
                self.exporter.spans(self.pipeline.take_spans());
            }
        });
        // Read in every tick, so that a new series is known to have begun after the previous tick.
        self.read_counts();
        self.bridge.sampler.folded(self.pipeline.folded() - folded);
        if now - self.last_activity >= SPANS_END_AFTER
            && STEPS.current().is_none()
            && self.consumer.have_all_left_scopes()
        {
            self.pipeline.note_idle();
        }
        self.pipeline.expire();
        if records > 0 {
            self.stream_flushes.note_records(now);
        }
        let elapsed = now.saturating_sub(std::mem::replace(&mut self.last_tick, now));
        self.bridge.sampler.advance(&mut self.refill, now, elapsed, self.consumer.take_offered());
        self.step_refill.advance(&self.bridge.sampler.steps, elapsed, self.pipeline.take_step_spans());
        self.operators.advance(self.bridge.sampler.level.current(), elapsed);
        self.follow_slow_steps(elapsed);
        self.check_hangs();
        self.stream_flushes.tick(&mut self.pipeline, self.bridge.sampler.level.current(), now, overdue);
        loader::refresh();
        if self.last_activity == now {
            self.note_kernels();
        }
        if self.survived_at.take_if(|time| now >= *time).is_some() {
            self.bridge.channel.last_launches().inspect(|file| file.set_ending(Ending::Abrupt));
        }
        if now >= self.next_spans {
            self.next_spans = now + nanoseconds(settings.schedule_delay).saturating_sub(TICK / 2);
            self.export_spans();
        }
        if now >= self.next_profile {
            self.export_profile(false);
        }
        if let Some(due) = self.schedule.due(now, self.has_new_data) {
            self.export_metrics(due);
        }
        self.traffic.sample(now, || self.exporter.status().destinations);
        records
    }

    /// Gives the pipeline the GPU's times for steps.
    fn collect_steps(&mut self) {
        let Collected { intervals, running } = Hip::get().map(Hip::collect_steps).unwrap_or_default();
        intervals.into_iter().for_each(|interval| self.pipeline.accept(Record::StepInterval(interval)));
        self.pipeline.set_running_steps(running);
    }

    /// Puts the rank that the application has given on the resources, if it is new.
    fn follow_rank(&mut self) {
        if let Some(rank) = Rank::given().filter(|rank| self.rank != Some(*rank)) {
            let mut attributes = Attributes::default();
            self.rank.insert(rank).describe(&mut attributes);
            self.pipeline.amend_resources(attributes);
        }
    }

    /// Looks for hangs, and exports any change in this same tick.
    fn check_hangs(&mut self) {
        let is_on = Bridge::recording().is_some();
        let (now, is_displaced) = (self.last_tick, sources::pause_reason().is_some());
        self.bridge.channel.last_launches().inspect(|file| file.set_paused(!is_on || is_displaced));
        self.last_displaced = is_displaced.then_some(now).or(self.last_displaced);
        // Work whose record went to another profiler would seem never to end.
        let has_all_records =
            |timeout: &u64| is_on && self.last_displaced.is_none_or(|last| now - last > *timeout);
        let timeout = self.bridge.settings.hang_timeout.map(nanoseconds).filter(has_all_records);
        let HangCheck { possibly_hung, has_changed } = self.pipeline.check_hangs(timeout);
        self.stream_flushes.suspect(possibly_hung);
        if has_changed {
            self.has_new_data = true;
            self.export_metrics(Due::Everywhere);
        }
    }

    /// Writes the total of kernels to the last-launches file. Threads don't count some there, such as those of graphs.
    fn note_kernels(&mut self) {
        if let Some(file) = self.bridge.channel.last_launches() {
            file.set_kernels(self.pipeline.launched());
        }
    }

    fn export_spans(&mut self) {
        if self.pipeline.ready() > 0 {
            self.wait_for_symbols(SYMBOLS_TIMEOUT);
            self.exporter.spans(self.pipeline.take_spans());
        }
    }

    fn read_counts(&mut self) {
        let mut take = |record| {
            self.pipeline.accept(record);
            self.has_new_data = true;
        };
        self.consumer.read_counts(&mut take);
        let failures =
            Some(per_thread::take_failures()).filter(|it| *it > 0 && Bridge::recording().is_some());
        misuse::take().chain(failures.map(|count| Record::Count(CounterKey::Dropped, count))).for_each(take);
        self.has_records |= self.has_new_data;
    }

    fn export_metrics(&mut self, due: Due) {
        self.schedule.exported(os::now());
        self.read_counts();
        let is_off = Bridge::recording().is_none();
        // Nothing is exported while tracing is off, so the totals and the device metrics go out as it is switched off.
        let just_switched_off = !std::mem::replace(&mut self.was_off, is_off) && is_off && self.has_records;
        let due = if just_switched_off { Due::Everywhere } else { due };
        let has_new_data =
            self.has_new_data || just_switched_off || (self.endpoint_is_behind && due == Due::Everywhere);
        if due == Due::Nowhere {
            if !is_off {
                self.machine.monitor().acquire_leases();
            }
        } else if has_new_data || (self.has_records && !is_off) {
            (self.has_new_data, self.endpoint_is_behind) = (false, due == Due::Files);
            self.export_spans();
            let mut snapshot = match due {
                Due::Files => self.pipeline.snapshot_for_files(),
                _ => self.pipeline.snapshot(),
            };
            self.finish_snapshot(&mut snapshot, None);
            self.record_counts = snapshot.record_counts;
            self.exporter.metrics(snapshot);
        }
        if is_off {
            self.machine.monitor().release_leases();
        }
    }

    /// Adds the device `readings`, or else new ones, and gives the snapshot a millisecond of its own. Prometheus has
    /// no finer timestamps, and refuses a whole request that has a second value for one.
    fn finish_snapshot(&mut self, snapshot: &mut Snapshot, readings: Option<Vec<Metric>>) {
        let readings = readings.unwrap_or_else(|| self.machine.monitor().collect());
        self.exit_readings = self.bridge.exit.has_begun().then(|| (os::now(), readings.clone()));
        snapshot.extend(readings);
        let earliest = self.last_snapshot + SECOND / 1000;
        // If the wall clock was set back by more than a second, its time is used as it is.
        if (earliest.saturating_sub(SECOND)..earliest).contains(&snapshot.time_unix_ns) {
            snapshot.time_unix_ns = earliest;
        }
        self.last_snapshot = snapshot.time_unix_ns;
    }

    fn status(&mut self) -> Status {
        self.read_counts();
        let record_counts = (self.pipeline.record_counts(), self.record_counts);
        let destinations = self.exporter.status().destinations;
        let status = status::describe(&self.machine, destinations, record_counts, &self.traffic, os::now());
        Status { hangs: self.pipeline.hangs().into_iter().map(status::hang).collect(), ..status }
    }
}
