//! The thread that sends snapshots, each after the spans that came before it.

use std::sync::{Arc, PoisonError};
use std::time::{Duration, Instant};

use rocm_otel_config::Signal;
use rocm_otel_model::{Data, Metric, RecordCounts, Snapshot, SpanData};

use super::retry::unsupported_pause;
use super::route::Route;
use super::signal::Spec;
use super::{Destination, self_metrics};
use crate::delta::Baseline;
use crate::encode::{MetricRequests, TimedMetric};
use crate::labels;
use crate::start_times::StartTimes;
use crate::transport::{Transport, Verdict};

/// How long a snapshot waits for earlier spans that are slow, though not being retried.
const MAX_WAIT_FOR_SPANS: Duration = Duration::from_secs(2);
/// An endpoint does not get the last snapshot if it took an equal one this many nanoseconds before, or fewer.
const REPEAT_WINDOW_NS: u64 = 1_000_000_000;

pub(super) const SPEC: Spec = Spec {
    items: "data points",
    component: "metric_exporter",
    thread_name: "rocm-otel-stats",
    connections: 1,
    output_weight: 1,
    if_unsupported: Some("ROCM_OTEL_METRICS_EXPORTER=none stops sending them"),
};

pub(super) fn run<S: SpanData>(destination: &Destination<S>, route: &Route, transport: &mut dyn Transport) {
    let (starts, baseline) = (StartTimes::default(), destination.is_delta.then(Baseline::default));
    let mut sender = Sender { destination, route, transport, starts, baseline, unsupported_until: None };
    let mut delivered = None;
    while let Some(ready) = next(destination) {
        let is_closing = destination.lock().closing.is_some();
        let is_paused = !is_closing && sender.unsupported_until.is_some_and(|end| Instant::now() < end);
        // An exit flushes twice: before the application's own exit handlers, and after them.
        let is_repeat =
            is_closing && !destination.is_folder && delivered.is_some_and(|it| ready.repeats(&it));
        let is_delivered = is_repeat || !is_paused && sender.send(&ready);
        let number = ready.number;
        delivered = is_delivered.then_some(ready);
        let mut state = destination.lock();
        state.snapshots.settled = number;
        if is_delivered || state.takes_only_spans() {
            state.snapshots.delivered = number;
        }
        destination.progress.notify_all();
    }
}

/// A snapshot that has waited for its spans, and is sent next.
struct ReadySnapshot {
    number: u64,
    snapshot: Arc<Snapshot>,
    /// Whether every span that its exemplars lead to has been delivered.
    has_spans: bool,
    records: RecordCounts,
    self_metrics: Vec<Metric>,
}

impl ReadySnapshot {
    /// Whether it comes just after `earlier`, and would add nothing but the exporter's count of sending that.
    fn repeats(&self, earlier: &Self) -> bool {
        let (new, old) = (&self.snapshot, &earlier.snapshot);
        let mut sent = old.metrics.clone();
        sent.iter_mut().for_each(drop_exemplars);
        new.time_unix_ns.abs_diff(old.time_unix_ns) <= REPEAT_WINDOW_NS
            && (self.records, &new.resource, &new.metrics) == (earlier.records, &old.resource, &sent)
    }
}

fn next<S: SpanData>(destination: &Destination<S>) -> Option<ReadySnapshot> {
    let waited = destination
        .snapshot_posted
        .wait_while(destination.lock(), |state| state.snapshots.pending.is_none() && !state.is_closed);
    let mut state = waited.unwrap_or_else(PoisonError::into_inner);
    let (after_spans, since) =
        state.snapshots.pending.as_ref().map(|pending| (pending.spans.end, pending.since))?;
    state = destination.wait_until(state, since + MAX_WAIT_FOR_SPANS, |state| {
        let after_spans = state.snapshots.pending.as_ref().map_or(after_spans, |pending| pending.spans.end);
        state.queue.has_settled(after_spans)
            || state.signals[Signal::Traces].is_retrying
            || state.closing.is_some()
    });
    if let Some(closing) = state.closing {
        // The last snapshot has the final counts of both.
        for signal in [Signal::Traces, Signal::Profiles] {
            state = destination.wait_until(state, closing[signal], |state| state.has_settled_all(signal));
        }
        state.abandon_queues();
    }
    let pending = state.snapshots.pending.take().filter(|_| !state.is_closed)?;
    let records = state.records_with(pending.snapshot.record_counts);
    Some(ReadySnapshot {
        records,
        number: pending.number,
        has_spans: destination.routes[Signal::Traces].is_some()
            && !pending.has_overflowed
            && state.queue.has_delivered(&pending.spans),
        self_metrics: self_metrics::collect(destination, &state, &records),
        snapshot: pending.snapshot,
    })
}

struct Sender<'a, S> {
    destination: &'a Destination<S>,
    route: &'a Route,
    transport: &'a mut dyn Transport,
    starts: StartTimes,
    baseline: Option<Baseline>,
    unsupported_until: Option<Instant>,
}

impl<S: SpanData> Sender<'_, S> {
    /// Whether the receiver got it all.
    fn send(&mut self, ready: &ReadySnapshot) -> bool {
        let Snapshot { resource, start_unix_ns, time_unix_ns, metrics, .. } = &*ready.snapshot;
        let mut metrics: Vec<Metric> = metrics.iter().chain(&ready.self_metrics).cloned().collect();
        if !ready.has_spans {
            metrics.iter_mut().for_each(drop_exemplars);
        }
        if !self.destination.is_folder {
            metrics.iter_mut().for_each(labels::shorten);
        }
        self.starts.fill(&mut metrics, *start_unix_ns..*time_unix_ns);
        let (metrics, sent_totals) = match &mut self.baseline {
            Some(baseline) => baseline.deltas(metrics, *start_unix_ns, *time_unix_ns),
            None => (
                metrics.into_iter().map(|metric| TimedMetric { metric, delta_starts: None }).collect(),
                Vec::new(),
            ),
        };
        let Route { format, limits, .. } = *self.route;
        let mut requests =
            MetricRequests::new(resource, *start_unix_ns..*time_unix_ns, &metrics, format, limits);
        let mut sent_totals = sent_totals.into_iter();
        let (mut request, mut is_whole, mut has_rejections) = (Vec::new(), true, false);
        while let Some(points) = requests.next_into(&mut request) {
            let sent_totals: Vec<_> = sent_totals.by_ref().take(points).flatten().collect();
            let result = self.destination.deliver(self.route, self.transport, &request);
            let points = points as u64;
            match result {
                Ok(receipt) => {
                    let rejected = receipt.rejected.min(points);
                    self.count(Some("rejected"), rejected);
                    self.count(None, points - rejected);
                    has_rejections |= rejected > 0;
                    if let Some(baseline) = &mut self.baseline {
                        sent_totals.into_iter().for_each(|sent_total| baseline.advance(sent_total));
                    }
                }
                Err(failure) => {
                    self.count(Some(&failure.cause), points);
                    match failure.verdict {
                        Verdict::Unsupported if self.pause() => return false,
                        Verdict::Rejected | Verdict::Unsupported => is_whole = false,
                        Verdict::Unreachable | Verdict::Retry(_) => return false,
                    }
                }
            }
        }
        if let Some(baseline) = self.baseline.as_mut().filter(|_| is_whole) {
            baseline.complete(*time_unix_ns);
        }
        is_whole && !has_rejections
    }

    /// Backs off from a receiver that keeps saying that it has no service for metrics, and returns whether it does.
    /// One that has taken metrics before is not paused: it may be a proxy whose back end is being replaced.
    fn pause(&mut self) -> bool {
        let state = self.destination.lock();
        let pause = unsupported_pause(state.signals[Signal::Metrics].unsupported);
        self.unsupported_until =
            pause.filter(|_| state.lacks(Signal::Metrics)).map(|pause| Instant::now() + pause);
        self.unsupported_until.is_some()
    }

    fn count(&self, cause: Option<&str>, points: u64) {
        self.destination.lock().signals[Signal::Metrics].stats.items.add(cause, points);
    }
}

fn drop_exemplars(metric: &mut Metric) {
    if let Data::Histogram(points) = &mut metric.data {
        points.iter_mut().for_each(|point| point.value.exemplars.clear());
    }
}
