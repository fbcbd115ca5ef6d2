//! One place that telemetry goes to, as the exporter sees it: bounded queues of spans and of profiles,
//! a slot for the latest snapshot, and the threads that empty them. No thread holds the lock during I/O.

mod delivery;
mod metrics;
mod profile_queue;
mod profiles;
mod queue;
mod retry;
mod route;
mod self_metrics;
mod signal;
mod state;
mod traces;

use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use rocm_otel_config::{ExportSettings, PerSignal, Signal, Temporality};
use rocm_otel_model::{Outcome, RecordCounts, Snapshot, SpanBatch, SpanData};
use rocm_otel_preload::{spawn_or_postpone, spawn_postponed};

pub(crate) use self::profile_queue::SizedProfile;
use self::route::{Route, Routes};
use self::signal::{sender, spec};
use self::state::{PendingSnapshot, State};
use crate::{DestinationStatus, Error, Options, SpanCounts};

/// A quarter of a shutdown's time is kept for the last snapshot, up to this much.
const MAX_LAST_SNAPSHOT_TIME: Duration = Duration::from_secs(2);

type Guard<'a, S> = MutexGuard<'a, State<S>>;

pub(crate) struct Destination<S> {
    pub is_folder: bool,
    capacity: usize,
    is_delta: bool,
    routes: PerSignal<Option<Route>>,
    state: Mutex<State<S>>,
    /// Wakes a thread that has no spans to send.
    spans_queued: Condvar,
    /// Wakes the thread that has no snapshot to send.
    snapshot_posted: Condvar,
    /// Wakes the thread that has no profile to send.
    profile_queued: Condvar,
    /// Wakes whoever waits for a delivery, a flush or the end.
    progress: Condvar,
}

/// What a flush waits for.
pub(crate) struct FlushMark {
    submitted: PerSignal<u64>,
    lost: PerSignal<u64>,
}

impl<S: SpanData> Destination<S> {
    /// Starts the endpoint and then the output folder, each if any signal goes there.
    pub fn start_all(settings: &ExportSettings, options: &Options) -> Result<Vec<Arc<Self>>, Error> {
        let both =
            [(route::to_endpoints(settings)?, false), (route::to_folder(settings, &options.file_stem), true)];
        let used = both.into_iter().filter(|(routes, _)| routes.values().any(Option::is_some));
        Ok(used.map(|(routes, is_folder)| Self::start(routes, is_folder, settings, options)).collect())
    }

    fn start(routes: Routes, is_folder: bool, settings: &ExportSettings, options: &Options) -> Arc<Self> {
        let mut state = State::default();
        let routes = routes.map(|signal, route| {
            let (route, transports) = route?;
            state.signals[signal].spare_transports = transports;
            Some(route)
        });
        let first_transports = PerSignal::from_fn(|signal| state.signals[signal].spare_transports.pop());
        let destination = Arc::new(Self {
            is_folder,
            capacity: settings.max_queue_size.unwrap_or(options.queue_capacity).max(1),
            // All our counters and histograms are synchronous, so `lowmemory` means `delta`.
            is_delta: settings.temporality != Temporality::Cumulative,
            routes,
            state: Mutex::new(state),
            spans_queued: Condvar::new(),
            snapshot_posted: Condvar::new(),
            profile_queued: Condvar::new(),
            progress: Condvar::new(),
        });
        let errors = first_transports.map(|signal, transport| {
            spawn_or_postpone(spec(signal).thread_name, sender(&destination, signal, transport?)).err()
        });
        if let Some(error) = errors.values().flatten().next() {
            tracing::warn!("cannot start a thread for export for now: {error}");
        }
        destination
    }

    /// `None` if it takes no spans.
    pub fn room(&self) -> Option<usize> {
        self.routes[Signal::Traces].as_ref().map(|_| self.room_in(&self.lock()))
    }

    pub fn wait_for_room(&self, timeout: Duration) -> Option<usize> {
        self.routes[Signal::Traces].as_ref()?;
        let waited = self.progress.wait_timeout_while(self.lock(), timeout, |state| self.room_in(state) == 0);
        Some(self.room_in(&waited.unwrap_or_else(PoisonError::into_inner).0))
    }

    /// Queues the whole batch, or counts it as lost.
    pub fn offer(&self, batch: &Arc<SpanBatch<S>>, counts: SpanCounts) {
        spawn_postponed();
        let mut state = self.lock();
        if self.routes[Signal::Traces].is_none() {
            counts.add_to(&mut state.records, Outcome::Skipped);
        } else if batch.len() <= self.room_in(&state) {
            state.queue.push(batch, counts);
            self.spans_queued.notify_one();
        } else {
            counts.add_to(&mut state.records, Outcome::Lost);
            state.dropped.add(Some("queue_full"), counts.total());
            state.snapshots.has_overflowed = true;
            let should_warn = state.should_warn("queue_full");
            drop(state);
            if should_warn {
                let (address, capacity) = (self.address(), self.capacity);
                tracing::warn!(
                    "the queue for {address} is full at {capacity} spans; new ones are lost until it drains"
                );
            }
        }
    }

    pub fn takes_profiles(&self) -> bool {
        self.routes[Signal::Profiles].is_some()
    }

    /// Queues the whole profile, or counts it as lost, if it takes profiles.
    pub fn offer_profile(&self, profile: &SizedProfile) {
        let Some(Route { address, .. }) = &self.routes[Signal::Profiles] else { return };
        spawn_postponed();
        let mut state = self.lock();
        if state.profiles.push(profile) {
            return self.profile_queued.notify_one();
        }
        state.count_samples(profile.samples(), Some("queue_full"));
        let should_warn = state.should_warn("profile_queue_full");
        drop(state);
        if should_warn {
            tracing::warn!("the queue of profiles for {address} is full; new ones are lost until it drains");
        }
    }

    /// Keeps the record counts of a snapshot that is not for this destination.
    pub fn set_pipeline_records(&self, records: RecordCounts) {
        self.lock().pipeline_records = records;
    }

    /// Makes `snapshot` the one to send. With a deadline it is the last, and the shutdown begins.
    pub fn post(&self, snapshot: &Arc<Snapshot>, deadline: Option<Instant>) {
        spawn_postponed();
        let now = Instant::now();
        let mut state = self.lock();
        state.pipeline_records = snapshot.record_counts;
        let (takes_metrics, pushed) = (self.routes[Signal::Metrics].is_some(), state.queue.pushed);
        let snapshots = &mut state.snapshots;
        let replaced = snapshots.pending.take();
        if takes_metrics {
            snapshots.posted += 1;
            snapshots.pending = Some(PendingSnapshot {
                snapshot: Arc::clone(snapshot),
                number: snapshots.posted,
                spans: std::mem::replace(&mut snapshots.spans_before, pushed)..pushed,
                has_overflowed: std::mem::take(&mut snapshots.has_overflowed),
                since: replaced.as_ref().map_or(now, |replaced| replaced.since),
            });
        }
        if let Some(deadline) = deadline {
            let kept = (deadline.saturating_duration_since(now) / 4).min(MAX_LAST_SNAPSHOT_TIME);
            state.closing = Some(PerSignal::from_fn(|signal| match signal {
                Signal::Traces | Signal::Profiles if takes_metrics => deadline - kept,
                Signal::Traces | Signal::Metrics | Signal::Profiles => deadline,
            }));
            state.flush_requests += 1;
        }
        drop(state);
        self.snapshot_posted.notify_all();
        self.progress.notify_all();
    }

    pub fn begin_flush(&self) -> FlushMark {
        let mut state = self.lock();
        state.flush_requests += 1;
        self.progress.notify_all();
        FlushMark { submitted: PerSignal::from_fn(|it| state.submitted(it)), lost: state.lost_at_last_flush }
    }

    pub fn finish_flush(&self, mark: FlushMark, deadline: Instant) -> bool {
        let mut state = self.wait_until(self.lock(), deadline, |state| {
            state.is_closed || mark.submitted.iter().all(|(signal, &count)| state.has_settled(signal, count))
        });
        state.lost_at_last_flush = PerSignal::from_fn(|signal| state.lost(signal));
        mark.submitted.into_iter().all(|(signal, count)| match signal {
            Signal::Traces | Signal::Profiles => {
                state.has_settled(signal, count) && state.lost(signal) == mark.lost[signal]
            }
            Signal::Metrics => state.snapshots.delivered >= count,
        })
    }

    /// Waits for the shutdown that [`Destination::post`] began, and describes any loss.
    pub fn finish(&self, deadline: Instant) -> Option<String> {
        let is_done = |state: &State<S>| Signal::all().all(|signal| state.has_settled_all(signal));
        drop(self.wait_until(self.lock(), deadline, is_done));
        self.close();
        let state = self.lock();
        let snapshots = &state.snapshots;
        let counted =
            |lost, noun| (lost > 0).then(|| format!("{lost} {noun}{}", if lost == 1 { "" } else { "s" }));
        let loss = |signal| match signal {
            Signal::Traces => counted(state.lost(signal), "span"),
            Signal::Metrics => {
                (snapshots.delivered < snapshots.posted).then(|| "the last metrics".to_owned())
            }
            Signal::Profiles => counted(state.lost(signal), "profile sample"),
        };
        let address = &self.routes.values().flatten().find(|route| loss(route.signal).is_some())?.address;
        let what = Signal::all().filter_map(loss).collect::<Vec<_>>().join(" and ");
        Some(match &state.last_error {
            // A warning has already named the folder and the cause.
            Some(_) if self.is_folder => format!("lost {what} on the way to the output folder"),
            Some(error) => format!("lost {what} on the way to {address} ({error})"),
            None => format!("lost {what} on the way to {address}, which did not keep up"),
        })
    }

    /// Counts what is left as lost, and lets the threads end. None is waited for.
    pub fn close(&self) {
        let mut state = self.lock();
        state.abandon_queues();
        state.is_closed = true;
        for waiters in [&self.spans_queued, &self.snapshot_posted, &self.profile_queued, &self.progress] {
            waiters.notify_all();
        }
    }

    pub fn status(&self) -> DestinationStatus {
        let state = self.lock();
        DestinationStatus {
            address: self.address().to_owned(),
            record_counts: state.records_with(state.pipeline_records),
            queued_spans: state.queue.unsettled.total(),
            bytes_sent: state.bytes_sent,
            last_error: state.last_error.clone(),
            is_failing: state.signals.values().any(|it| it.is_failing),
            takes_metrics: self.routes[Signal::Metrics].is_some() && !state.lacks(Signal::Metrics),
            is_up_to_date: Signal::all().all(|signal| match signal {
                Signal::Traces => state.queue.unsettled.total() == 0 && !state.signals[signal].is_failing,
                Signal::Metrics => state.snapshots.delivered >= state.snapshots.posted,
                Signal::Profiles => state.has_settled_all(signal) && !state.signals[signal].is_failing,
            }),
        }
    }

    fn address(&self) -> &str {
        self.routes.values().flatten().next().map_or("", |route| &route.address)
    }

    fn room_in(&self, state: &State<S>) -> usize {
        self.capacity.saturating_sub(state.queue.unsettled.total() as usize)
    }

    fn lock(&self) -> Guard<'_, S> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Waits for `is_done`, until `deadline` at the latest.
    fn wait_until<'a>(
        &self,
        state: Guard<'a, S>,
        deadline: Instant,
        is_done: impl Fn(&State<S>) -> bool,
    ) -> Guard<'a, S> {
        let time = deadline.saturating_duration_since(Instant::now());
        let waited = self.progress.wait_timeout_while(state, time, |state| !is_done(state));
        waited.unwrap_or_else(PoisonError::into_inner).0
    }
}
