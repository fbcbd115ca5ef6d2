//! All that a destination's threads and its callers share, behind one lock.

use std::ops::Range;
use std::sync::Arc;
use std::time::Instant;

use derive_where::derive_where;
use rocm_otel_config::{PerSignal, Signal};
use rocm_otel_model::{Outcome, RecordCounts, Snapshot};

use super::profile_queue::ProfileQueue;
use super::queue::Queue;
use super::retry::requested_pause;
use super::self_metrics::{CountsByCause, ExportStats};
use crate::SpanCounts;
use crate::transport::{Transport, Verdict};

/// A snapshot that waits to be sent.
pub(super) struct PendingSnapshot {
    pub snapshot: Arc<Snapshot>,
    /// Its place among all snapshots, from 1.
    pub number: u64,
    /// The positions of the spans queued since the previous snapshot, which its exemplars lead to.
    pub spans: Range<u64>,
    /// Whether any span of that period was dropped because the queue was full.
    pub has_overflowed: bool,
    /// When it, or the earliest that it replaced, was posted.
    pub since: Instant,
}

/// How far the snapshots have come, each by its number.
#[derive(Default)]
pub(super) struct Snapshots {
    pub pending: Option<PendingSnapshot>,
    pub posted: u64,
    /// The last that was delivered or given up.
    pub settled: u64,
    /// The last that arrived whole, or that the receiver has no use for.
    pub delivered: u64,
    /// How many spans had been queued when the last was posted.
    pub spans_before: u64,
    /// Whether any span has found the queue full since then.
    pub has_overflowed: bool,
}

/// How sending one signal is going.
#[derive(Default)]
pub(super) struct SignalState {
    /// Whether any request has ever been taken.
    pub has_delivered: bool,
    /// How many requests in a row were answered as if the receiver had no such service.
    pub unsupported: u32,
    /// Whether the latest attempt failed.
    pub is_failing: bool,
    /// Whether that failure can be retried.
    pub is_retrying: bool,
    /// How many attempts in a row have had such a failure.
    pub failures: u32,
    /// The end of a pause that the receiver asked for.
    pub paused_until: Option<Instant>,
    pub stats: ExportStats,
    /// Transports that have no thread yet.
    pub spare_transports: Vec<Box<dyn Transport>>,
}

impl SignalState {
    /// Returns whether the attempt before this one had failed.
    pub fn record_success(&mut self) -> bool {
        (self.is_retrying, self.failures, self.unsupported, self.has_delivered) = (false, 0, 0, true);
        std::mem::take(&mut self.is_failing)
    }

    pub fn record_failure(&mut self, verdict: Verdict) {
        self.unsupported =
            if verdict == Verdict::Unsupported { self.unsupported.saturating_add(1) } else { 0 };
        self.is_retrying = verdict.is_retryable();
        self.failures = if self.is_retrying { self.failures.saturating_add(1) } else { 0 };
        self.paused_until =
            self.paused_until.max(requested_pause(verdict).map(|pause| Instant::now() + pause));
    }
}

#[derive_where(Default)]
pub(super) struct State<S> {
    pub queue: Queue<S>,
    /// What became of the spans given to this destination.
    pub records: RecordCounts,
    /// The latest snapshot's record counts.
    pub pipeline_records: RecordCounts,
    /// Spans that never reached a thread, by the reason.
    pub dropped: CountsByCause,
    pub lost_at_last_flush: PerSignal<u64>,
    pub idle_senders: usize,
    /// Whether no more spans will be sent or counted as delivered.
    pub has_abandoned_spans: bool,
    pub snapshots: Snapshots,
    pub profiles: ProfileQueue,
    pub signals: PerSignal<SignalState>,
    pub bytes_sent: u64,
    pub last_error: Option<String>,
    /// The causes that have had a warning.
    pub warned: Vec<String>,
    /// Counts flushes and the shutdown, each of which cuts every back-off short.
    pub flush_requests: u64,
    /// Each signal's deadline, once the shutdown has begun.
    pub closing: Option<PerSignal<Instant>>,
    pub is_closed: bool,
}

impl<S> State<S> {
    /// How many spans, snapshots or samples have been handed over for sending.
    pub fn submitted(&self, signal: Signal) -> u64 {
        match signal {
            Signal::Traces => self.queue.pushed,
            Signal::Metrics => self.snapshots.posted,
            Signal::Profiles => self.profiles.pushed,
        }
    }

    /// Whether the first `count` of those are all delivered or given up.
    pub fn has_settled(&self, signal: Signal, count: u64) -> bool {
        match signal {
            Signal::Traces => self.queue.has_settled(count),
            Signal::Metrics => self.snapshots.settled >= count,
            Signal::Profiles => self.profiles.settled >= count,
        }
    }

    pub fn has_settled_all(&self, signal: Signal) -> bool {
        self.has_settled(signal, self.submitted(signal))
    }

    /// A snapshot's record counts, plus those of this destination.
    pub fn records_with(&self, mut records: RecordCounts) -> RecordCounts {
        records += &self.records;
        records
    }

    /// Whether the receiver has never taken `signal`, and says that it has no service for it.
    pub fn lacks(&self, signal: Signal) -> bool {
        !self.signals[signal].has_delivered && self.signals[signal].unsupported > 0
    }

    /// Whether it is a back end for traces, such as Jaeger. Metrics are no loss to that.
    pub fn takes_only_spans(&self) -> bool {
        self.lacks(Signal::Metrics) && self.signals[Signal::Traces].has_delivered
    }

    /// How many spans or samples are lost for good. Totals never are, since the next snapshot has them.
    pub fn lost(&self, signal: Signal) -> u64 {
        match signal {
            Signal::Traces => self.records.total(Outcome::Lost),
            Signal::Metrics => 0,
            Signal::Profiles => self.profiles.lost,
        }
    }

    /// Counts spans that were in flight: as exported, or as lost for `cause`.
    pub fn settle(&mut self, counts: SpanCounts, cause: Option<&str>) {
        if !self.has_abandoned_spans {
            self.queue.unsettled -= counts;
            counts.add_to(&mut self.records, if cause.is_some() { Outcome::Lost } else { Outcome::Exported });
            self.signals[Signal::Traces].stats.items.add(cause, counts.total());
        }
    }

    /// Counts every unsettled span as lost, those in flight for `cause`.
    pub fn abandon_spans(&mut self, cause: &str) {
        self.dropped.add(Some("already_shutdown"), self.queue.waiting());
        self.signals[Signal::Traces].stats.items.add(Some(cause), self.queue.in_flight());
        self.queue.abandon().add_to(&mut self.records, Outcome::Lost);
        self.has_abandoned_spans = true;
    }

    /// Counts samples that were in flight: as exported, or as lost for `cause`.
    pub fn settle_samples(&mut self, samples: u64, cause: Option<&str>) {
        if !self.profiles.is_abandoned {
            self.profiles.settled += samples;
            self.count_samples(samples, cause);
        }
    }

    /// Counts samples as exported, or as lost for `cause`.
    pub fn count_samples(&mut self, samples: u64, cause: Option<&str>) {
        self.profiles.lost += cause.map_or(0, |_| samples);
        self.signals[Signal::Profiles].stats.items.add(cause, samples);
    }

    /// Gives up the rest of the profile in flight, for which the receiver has no service. The user has been
    /// told, so this shows only in the metrics, and fails no flush.
    pub fn settle_unwanted_profile(&mut self, cause: &str) {
        self.signals[Signal::Profiles].stats.items.add(Some(cause), self.profiles.in_flight());
        self.profiles.settled = self.profiles.taken;
    }

    /// Counts every unsettled sample as lost, those in flight for `cause`.
    pub fn abandon_profiles(&mut self, cause: &str) {
        self.count_samples(self.profiles.waiting(), Some("already_shutdown"));
        self.count_samples(self.profiles.in_flight(), Some(cause));
        self.profiles.abandon();
    }

    /// Gives up all that is queued or in flight, when a shutdown has no more time for it.
    pub fn abandon_queues(&mut self) {
        self.abandon_spans("timeout");
        self.abandon_profiles("timeout");
    }

    /// True only the first time that it is asked about `cause`.
    pub fn should_warn(&mut self, cause: &str) -> bool {
        let should_warn = !self.warned.iter().any(|known| known == cause);
        if should_warn {
            self.warned.push(cause.to_owned());
        }
        should_warn
    }
}
