//! One place that telemetry goes to, as the exporter sees it: a bounded queue of spans, a slot for
//! the latest snapshot, and the threads that empty them. No thread holds the lock during I/O.

mod delivery;
mod metrics;
mod plan;
mod queue;
mod retry;
mod self_metrics;
mod state;
mod traces;

use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use rocm_otel_model::{Outcome, RecordCounts, Snapshot, SpanBatch, SpanData};
use rocm_otel_preload::{spawn_or_postpone, spawn_postponed};

pub(crate) use self::plan::Plan;
use self::plan::Route;
use self::state::{Closing, Posted, State};
use crate::{DestinationStatus, SpanCounts};

/// The most of a shutdown's time that is kept for the last snapshot; otherwise a quarter is.
const LAST_SNAPSHOT_TIME: Duration = Duration::from_secs(2);

type Guard<'a, S> = MutexGuard<'a, State<S>>;

pub(crate) struct Destination<S> {
    pub is_folder: bool,
    capacity: usize,
    traces: Option<Route>,
    metrics: Option<Route>,
    state: Mutex<State<S>>,
    /// Wakes a thread that has no spans to send.
    work: Condvar,
    /// Wakes the thread that has no snapshot to send.
    posted: Condvar,
    /// Wakes whoever waits for a delivery, a flush or the end.
    progress: Condvar,
}

/// What a flush waits for.
pub(crate) struct FlushMark {
    spans: u64,
    snapshot: u64,
    lost: u64,
}

impl<S: SpanData> Destination<S> {
    pub fn start(plan: Plan) -> Arc<Self> {
        let (traces, span_transports) = plan.traces.unzip();
        let (metrics, metric_transports) = plan.metrics.unzip();
        let destination = Arc::new(Self {
            is_folder: plan.is_folder,
            capacity: plan.capacity,
            traces,
            metrics,
            state: Mutex::new(State::new(span_transports.unwrap_or_default())),
            work: Condvar::new(),
            posted: Condvar::new(),
            progress: Condvar::new(),
        });
        let first = destination.lock().spare.pop();
        let only = metric_transports.and_then(|mut transports| transports.pop());
        let started = [
            first.map(|it| spawn_or_postpone(traces::NAME, traces::body(&destination, it))),
            only.map(|it| spawn_or_postpone(metrics::NAME, metrics::body(&destination, it, plan.is_delta))),
        ];
        if let Some(error) = started.into_iter().flatten().find_map(Result::err) {
            tracing::warn!("cannot start a thread for export for now: {error}");
        }
        destination
    }

    /// `None` if it takes no spans.
    pub fn room(&self) -> Option<usize> {
        self.traces.as_ref().map(|_| self.room_in(&self.lock()))
    }

    pub fn wait_for_room(&self, timeout: Duration) -> Option<usize> {
        self.traces.as_ref()?;
        let waited = self.progress.wait_timeout_while(self.lock(), timeout, |state| self.room_in(state) == 0);
        Some(self.room_in(&waited.unwrap_or_else(PoisonError::into_inner).0))
    }

    /// Queues the whole batch, or counts it as lost.
    pub fn offer(&self, batch: &Arc<SpanBatch<S>>, counts: SpanCounts) {
        spawn_postponed();
        let mut state = self.lock();
        if self.traces.is_none() {
            counts.book(&mut state.account, Outcome::Skipped);
        } else if batch.len() <= self.room_in(&state) {
            state.queue.push(batch, counts);
            self.work.notify_one();
        } else {
            counts.book(&mut state.account, Outcome::Lost);
            state.dropped.add(Some("queue_full"), counts.total());
            state.has_overflowed_since_snapshot = true;
            let is_news = state.is_news("queue_full");
            drop(state);
            if is_news {
                let (address, capacity) = (self.address(), self.capacity);
                tracing::warn!(
                    "the queue for {address} is full at {capacity} spans; new ones are lost until it drains"
                );
            }
        }
    }

    /// Notes the account of a snapshot that is not for this destination.
    pub fn note(&self, account: RecordCounts) {
        self.lock().upstream = account;
    }

    /// Makes `snapshot` the one to send. With a deadline it is the last, and the shutdown begins.
    pub fn post(&self, snapshot: &Arc<Snapshot>, deadline: Option<Instant>) {
        spawn_postponed();
        let now = Instant::now();
        let mut state = self.lock();
        state.upstream = snapshot.account;
        let replaced = state.posted.take();
        if self.metrics.is_some() {
            state.snapshots_posted += 1;
            state.posted = Some(Posted {
                snapshot: Arc::clone(snapshot),
                number: state.snapshots_posted,
                spans: state.pushed_at_last_snapshot..state.queue.pushed,
                has_overflowed: std::mem::take(&mut state.has_overflowed_since_snapshot),
                since: replaced.as_ref().map_or(now, |replaced| replaced.since),
            });
            state.pushed_at_last_snapshot = state.queue.pushed;
        }
        if let Some(deadline) = deadline {
            let kept = (deadline.saturating_duration_since(now) / 4).min(LAST_SNAPSHOT_TIME);
            let spans = if self.metrics.is_some() { deadline - kept } else { deadline };
            state.closing = Some(Closing { spans, metrics: deadline });
            state.hurries += 1;
        }
        drop(state);
        self.posted.notify_all();
        self.progress.notify_all();
    }

    pub fn begin_flush(&self) -> FlushMark {
        let mut state = self.lock();
        state.hurries += 1;
        self.progress.notify_all();
        FlushMark {
            spans: state.queue.pushed,
            snapshot: state.snapshots_posted,
            lost: state.lost_at_last_flush,
        }
    }

    pub fn finish_flush(&self, mark: FlushMark, deadline: Instant) -> bool {
        let mut state = self.wait_until(self.lock(), deadline, |state| {
            state.is_closed || state.queue.has_settled(mark.spans) && state.snapshot_settled >= mark.snapshot
        });
        state.lost_at_last_flush = state.lost();
        state.queue.has_settled(mark.spans)
            && state.snapshot_delivered >= mark.snapshot
            && state.lost() == mark.lost
    }

    /// Waits for the shutdown that [`Destination::post`] began, and describes any loss.
    pub fn finish(&self, deadline: Instant) -> Option<String> {
        drop(self.wait_until(self.lock(), deadline, |state| {
            state.queue.has_settled(state.queue.pushed) && state.snapshot_settled == state.snapshots_posted
        }));
        self.close();
        let state = self.lock();
        let spans = format!("{} span{}", state.lost(), if state.lost() == 1 { "" } else { "s" });
        let what = match (state.lost() > 0, state.snapshot_delivered < state.snapshots_posted) {
            (false, false) => return None,
            (true, false) => spans,
            (true, true) => format!("{spans} and the last metrics"),
            (false, true) => "the last metrics".to_owned(),
        };
        let address =
            self.metrics.as_ref().filter(|_| state.lost() == 0).map_or(self.address(), |it| &it.address);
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
        state.abandon_spans("timeout");
        state.is_closed = true;
        for waiters in [&self.work, &self.posted, &self.progress] {
            waiters.notify_all();
        }
    }

    pub fn status(&self) -> DestinationStatus {
        let state = self.lock();
        let mut account = state.upstream;
        account += &state.account;
        DestinationStatus {
            address: self.address().to_owned(),
            account,
            queued_spans: state.queue.unsettled.total(),
            bytes_sent: state.bytes_sent,
            last_error: state.last_error.clone(),
            is_failing: state.traces.is_failing || state.metrics.is_failing,
            takes_metrics: self.metrics.is_some() && !state.lacks_metrics(),
            is_up_to_date: state.queue.unsettled.total() == 0
                && !state.traces.is_failing
                && state.snapshot_delivered >= state.snapshots_posted,
        }
    }

    fn address(&self) -> &str {
        self.traces.as_ref().or(self.metrics.as_ref()).map_or("", |route| &route.address)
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
