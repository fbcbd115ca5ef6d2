//! The thread that takes records off the bus, feeds the pipeline, and hands its output to the exporter.

mod last_launches;
mod machine;
mod status;

use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use crossbeam_channel::{Receiver, Sender};
use rocm_otel_control::Status;
use rocm_otel_export::{Exporter, Options};
use rocm_otel_pipeline::{Config, Pipeline, SECOND, Span, Stream, Watch};
use rocm_otel_settings::Detail;
use rocm_otel_telemetry::names::attr;
use rocm_otel_telemetry::{Account, Snapshot, Value};

use self::last_launches::Keeper;
pub use self::machine::Environment;
use self::machine::Machine;
use self::status::Traffic;
use crate::bridge::Bridge;
use crate::bus::Collector;
use crate::context::misuse;
use crate::loader;
use crate::os::{self, nanoseconds};
use crate::sampling::Refill;
use crate::sources::hip::{Hip, Round, Slot};
use crate::sources::sdk;

const TICK: u64 = SECOND / 10;
/// The tick while somebody waits for a flush.
const HURRIED_TICK: u64 = SECOND / 500;
/// A batch of this many spans goes at once, however short the wait has been.
const FULL_BATCH: usize = 8_192;
/// Twenty minutes of the default budget, in about 40 MiB.
const QUEUE_CAPACITY: usize = 1 << 18;
/// A stream is prompted when it has owed records for this long.
const OVERDUE: u64 = SECOND * 3 / 20;
const HURRIED_OVERDUE: u64 = SECOND / 200;
/// How long switching off waits for the records in flight.
const OFF_PATIENCE: u64 = 10 * SECOND;
/// How long the exit's last step waits for them, now that HIP can't be prompted.
const LAST_PATIENCE: u64 = SECOND / 10;

/// What other threads ask of the worker.
pub enum Job {
    Status(Sender<Status>),
    /// Export all that has been recorded, and say whether it was all delivered.
    Flush {
        deadline: u64,
        exiting: bool,
        done: Sender<bool>,
    },
    /// Say whether the timed replays of a graph have all their records by a deadline.
    AwaitGraph {
        handle: u64,
        deadline: u64,
        done: Sender<bool>,
    },
    /// Export the rest, count what can't be, and end.
    Finish {
        deadline: u64,
        done: Sender<()>,
    },
}

struct Worker {
    bridge: &'static Bridge,
    machine: Arc<Machine>,
    collector: Collector,
    pipeline: Pipeline,
    exporter: Exporter<Span>,
    last_launches: Option<Keeper>,
    refill: Refill,
    traffic: Traffic,
    /// The pipeline's account at the last snapshot.
    account: Account,
    /// That snapshot's wall time.
    last_snapshot: u64,
    last_turn: u64,
    last_record: u64,
    last_round: u64,
    /// The streams to ask about in the next round.
    suspects: Vec<Stream>,
    next_spans: u64,
    next_metrics: u64,
    /// When metrics go out ahead of their interval, if there is new work.
    next_news: u64,
    /// Whether anything has been recorded at all, and since the last snapshot.
    has_records: bool,
    has_news: bool,
    off_since: Option<u64>,
    /// Whether the exit has already waited for GPU work in vain.
    gave_up_waiting: bool,
}

pub fn run(bridge: &'static Bridge, environment: Environment, collector: Collector, jobs: &Receiver<Job>) {
    let mut worker = match Worker::new(bridge, environment, collector) {
        Ok(worker) => worker,
        Err(error) => return bridge.give_up(error.to_string()),
    };
    let tick =
        Duration::from_nanos(TICK).min(bridge.settings.schedule_delay).min(bridge.settings.metric_interval);
    loop {
        for job in jobs.try_iter() {
            // Nobody may be waiting any more.
            match job {
                Job::Status(reply) => _ = reply.try_send(worker.status()),
                Job::Flush { deadline, exiting, done } => worker.flush(deadline, exiting, done),
                Job::AwaitGraph { handle, deadline, done } => {
                    _ = done.try_send(worker.hurry(deadline, |pipeline| pipeline.is_awaiting_graph(handle)));
                }
                Job::Finish { deadline, done } => {
                    worker.finish(deadline);
                    _ = done.try_send(());
                    return;
                }
            }
        }
        thread::park_timeout(tick);
        worker.turn(OVERDUE);
    }
}

/// Whether calls and records now go to another profiler.
fn has_lost_slot() -> bool {
    Hip::found().is_some_and(|hip| hip.slot() == Slot::Taken)
}

fn instant(deadline: u64) -> Instant {
    Instant::now() + Duration::from_nanos(deadline.saturating_sub(os::now()))
}

impl Worker {
    fn new(
        bridge: &'static Bridge,
        environment: Environment,
        collector: Collector,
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
        Ok(Self {
            bridge,
            collector,
            last_launches: Keeper::start(bridge, &file_stem, &machine.process),
            pipeline: Pipeline::new(settings, config),
            exporter: Exporter::start(
                &settings.export,
                Options { file_stem, queue_capacity: QUEUE_CAPACITY },
            )?,
            machine,
            refill: Refill::new(settings.span_budget, settings.span_burst),
            traffic: Traffic::new(now.steady),
            account: Account::default(),
            last_snapshot: 0,
            last_turn: now.steady,
            last_record: now.steady,
            last_round: 0,
            suspects: Vec::new(),
            next_spans: now.steady + nanoseconds(settings.schedule_delay),
            next_metrics: now.steady + nanoseconds(settings.metric_interval),
            next_news: now.steady + nanoseconds(settings.busy_metric_interval),
            has_records: false,
            has_news: false,
            off_since: None,
            gave_up_waiting: false,
        })
    }

    /// One pass over everything. Returns how many records there were.
    fn turn(&mut self, overdue: u64) -> usize {
        sdk::turn();
        os::align_clocks();
        let reading = os::reading();
        let (now, settings) = (reading.steady, &self.bridge.settings);
        self.pipeline.set_time(reading);
        let folded = self.pipeline.folded();
        let records = self.collector.drain(&mut |record| {
            self.pipeline.accept(record);
            self.has_news = true;
            if self.pipeline.ready() >= FULL_BATCH {
                self.exporter.spans(self.pipeline.take_spans());
            }
        });
        self.bridge.sampler.folded(self.pipeline.folded() - folded);
        self.pipeline.expire();
        if records > 0 {
            self.last_record = now;
        }
        let elapsed = now.saturating_sub(std::mem::replace(&mut self.last_turn, now));
        self.bridge.sampler.advance(&mut self.refill, now, elapsed, self.collector.take_offered());
        self.watch();
        self.prompt(now, overdue);
        loader::refresh();
        if now >= self.next_spans {
            self.next_spans = now + nanoseconds(settings.schedule_delay).saturating_sub(TICK / 2);
            self.export_spans();
        }
        if now >= self.next_metrics {
            self.next_metrics = (self.next_metrics + nanoseconds(settings.metric_interval)).max(now);
            self.export_metrics();
        } else if now >= self.next_news && settings.busy_metric_interval < settings.metric_interval {
            self.next_news = now + nanoseconds(settings.busy_metric_interval);
            self.read_counts();
            if self.has_news {
                self.export_metrics();
            }
        }
        self.traffic.sample(now, || self.exporter.status().destinations);
        records
    }

    /// Looks for hangs, and has what it finds exported in this very turn.
    fn watch(&mut self) {
        let is_on = self.bridge.is_running() && self.bridge.sampler.level.current() != Detail::Off;
        self.bridge.bus.last_launches().inspect(|file| file.set_paused(!is_on || has_lost_slot()));
        let Watch { suspects, news } =
            self.pipeline.watch(self.bridge.settings.hang_timeout.filter(|_| is_on).map(nanoseconds));
        self.suspects.retain(|stream| !suspects.contains(stream));
        self.suspects.extend(suspects);
        if news {
            self.has_news = true;
            self.export_metrics();
        }
    }

    fn prompt(&mut self, now: u64, overdue: u64) {
        let is_off = self.bridge.sampler.level.current() == Detail::Off;
        self.off_since = is_off.then(|| self.off_since.unwrap_or(now));
        let Some(hip) = Hip::get().filter(|hip| hip.slot() == Slot::Held) else { return };
        let mut debts = self.pipeline.debts();
        debts.retain(|debt| now.saturating_sub(debt.since) >= overdue);
        // Calls that began before the switch need a moment to end.
        let settled =
            |since: u64| now - since >= if self.pipeline.is_awaiting() { OFF_PATIENCE } else { TICK };
        let leave = self.off_since.is_some_and(settled) && hip.may_leave_slot();
        // Without debts, an occasional round lets the prompter see that the slot is still the bridge's.
        let interval =
            if leave || !debts.is_empty() || !self.suspects.is_empty() { overdue / 2 } else { 2 * SECOND };
        if now - self.last_round >= interval {
            self.last_round = now;
            let suspects = std::mem::take(&mut self.suspects);
            hip.prompt(Round { debts, suspects, quiet: now - self.last_record >= overdue, leave });
        }
    }

    fn export_spans(&mut self) {
        if self.pipeline.ready() > 0 {
            self.exporter.spans(self.pipeline.take_spans());
        }
    }

    fn read_counts(&mut self) {
        let mut take = |record| {
            self.pipeline.accept(record);
            self.has_news = true;
        };
        self.collector.read_counts(&mut take);
        misuse::take().for_each(take);
        self.has_records |= self.has_news;
    }

    fn export_metrics(&mut self) {
        self.next_news = os::now() + nanoseconds(self.bridge.settings.busy_metric_interval);
        self.read_counts();
        let resting = !self.bridge.is_running() || self.bridge.sampler.level.current() == Detail::Off;
        if std::mem::take(&mut self.has_news) || (self.has_records && !resting) {
            self.export_spans();
            let mut snapshot = self.pipeline.snapshot();
            self.complete(&mut snapshot);
            self.account = snapshot.account;
            self.exporter.metrics(snapshot);
        }
        if resting {
            self.machine.resign();
        }
    }

    /// Adds the devices' readings, and gives it a millisecond of its own: Prometheus knows no finer times,
    /// and refuses a whole request that has a second value for one.
    fn complete(&mut self, snapshot: &mut Snapshot) {
        snapshot.metrics.extend(self.machine.device_metrics());
        let earliest = self.last_snapshot + SECOND / 1000;
        // A wall clock that was set far back is followed.
        if (earliest.saturating_sub(SECOND)..earliest).contains(&snapshot.time_unix_ns) {
            snapshot.time_unix_ns = earliest;
        }
        self.last_snapshot = snapshot.time_unix_ns;
    }

    fn status(&mut self) -> Status {
        self.read_counts();
        let accounts = (self.pipeline.account(), self.account);
        let destinations = self.exporter.status().destinations;
        let status = status::describe(&self.machine, destinations, accounts, &self.traffic, os::now());
        Status { hangs: self.pipeline.hangs().into_iter().map(status::hang).collect(), ..status }
    }

    /// Hurries until the calls made so far have all their GPU work, or until `deadline`. Says which.
    fn await_work(&mut self, deadline: u64) -> bool {
        let start = os::now();
        self.hurry(deadline, |pipeline| pipeline.is_awaiting_before(start) && !has_lost_slot())
    }

    /// Takes quick turns while the pipeline `awaits` something, until `deadline`. Says whether it came.
    fn hurry(&mut self, deadline: u64, awaits: impl Fn(&Pipeline) -> bool) -> bool {
        let start = os::now();
        loop {
            let records = self.turn(HURRIED_OVERDUE);
            // A replay may have more records than could be foreseen, so it takes a lull to be sure.
            let lull = records == 0 || os::now() - start >= 2 * HURRIED_TICK;
            let done = lull && !awaits(&self.pipeline);
            if done || os::now() >= deadline {
                return done;
            }
            thread::sleep(Duration::from_nanos(HURRIED_TICK));
        }
    }

    fn flush(&mut self, deadline: u64, exiting: bool, done: Sender<bool>) {
        sdk::before_export(deadline - deadline.saturating_sub(os::now()) * 3 / 4, exiting);
        // Delivery needs its part of the time, whatever the GPU is still doing.
        let complete = self.await_work(deadline - deadline.saturating_sub(os::now()) * 2 / 5);
        self.gave_up_waiting = exiting && !complete;
        self.pipeline.flush(exiting);
        self.export_spans();
        self.export_metrics();
        // The worker must not wait for the network, or the rings would fill meanwhile.
        let (exporter, deadline) = (self.exporter.handle(), instant(deadline));
        let _ = os::spawn("rocm-otel-flush", move || _ = done.try_send(exporter.flush(deadline) && complete));
    }

    fn finish(mut self, deadline: u64) {
        self.last_launches.iter_mut().for_each(Keeper::begin_removal);
        let patience =
            if self.gave_up_waiting { 0 } else { LAST_PATIENCE.min(deadline.saturating_sub(os::now()) / 4) };
        self.await_work(os::now() + patience);
        self.read_counts();
        if self.has_records {
            let mut snapshot = self.pipeline.finish();
            self.complete(&mut snapshot);
            self.export_spans();
            self.exporter.shutdown(snapshot, instant(deadline));
        }
        // All has been said, so the exit need not warn if the rest is late.
        self.bridge.end();
        self.last_launches.into_iter().for_each(|keeper| keeper.await_removal(instant(deadline)));
    }
}
