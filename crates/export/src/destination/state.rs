//! All that a destination's threads and its callers share, behind one lock.

use std::ops::Range;
use std::sync::Arc;
use std::time::Instant;

use rocm_otel_model::{Outcome, RecordCounts, Snapshot};

use super::queue::Queue;
use super::self_metrics::{Tally, Traffic};
use crate::SpanCounts;
use crate::transport::{Signal, Transport};

/// A snapshot that waits to be sent.
pub(super) struct Posted {
    pub snapshot: Arc<Snapshot>,
    /// Its place among all snapshots, from 1.
    pub number: u64,
    /// The positions of the spans queued since the previous snapshot, which its exemplars lead to.
    pub spans: Range<u64>,
    /// Whether others found the queue full.
    pub has_overflowed: bool,
    /// When it, or the earliest that it replaced, was posted.
    pub since: Instant,
}

/// The deadlines of a shutdown.
#[derive(Clone, Copy)]
pub(super) struct Closing {
    pub spans: Instant,
    pub metrics: Instant,
}

/// How sending one signal is going.
#[derive(Default)]
pub(super) struct Link {
    /// Whether any request has ever been taken.
    pub has_delivered: bool,
    /// How many requests in a row were answered as if the receiver had no such service.
    pub unsupported: u32,
    /// Whether the latest attempt failed.
    pub is_failing: bool,
    /// Whether it failed in a way that calls for another.
    pub is_retrying: bool,
    /// How many attempts in a row did.
    pub failures: u32,
    /// The end of a pause that the receiver asked for.
    pub paused_until: Option<Instant>,
    pub traffic: Traffic,
}

pub(super) struct State<S> {
    pub queue: Queue<S>,
    /// What became of the spans given to this destination.
    pub account: RecordCounts,
    /// The latest snapshot's account.
    pub upstream: RecordCounts,
    /// Spans that never reached a thread, by the reason.
    pub dropped: Tally,
    pub pushed_at_last_snapshot: u64,
    pub has_overflowed_since_snapshot: bool,
    pub lost_at_last_flush: u64,
    /// Transports for spans that have no thread yet.
    pub spare: Vec<Box<dyn Transport>>,
    pub idle_senders: usize,
    /// Whether no more spans will be sent or counted as delivered.
    pub has_abandoned_spans: bool,

    pub posted: Option<Posted>,
    pub snapshots_posted: u64,
    /// The number of the last snapshot that was tried to the end.
    pub snapshot_settled: u64,
    /// The number of the last snapshot that arrived whole, or that the receiver has no use for.
    pub snapshot_delivered: u64,

    pub traces: Link,
    pub metrics: Link,
    pub bytes_sent: u64,
    pub last_error: Option<String>,
    /// The causes that the user has been told of.
    pub warned: Vec<String>,
    /// Raised to cut every back-off short.
    pub hurries: u64,
    pub closing: Option<Closing>,
    pub is_closed: bool,
}

impl<S> State<S> {
    pub fn new(spare: Vec<Box<dyn Transport>>) -> Self {
        Self {
            queue: Queue::new(),
            account: RecordCounts::default(),
            upstream: RecordCounts::default(),
            dropped: Tally::default(),
            pushed_at_last_snapshot: 0,
            has_overflowed_since_snapshot: false,
            lost_at_last_flush: 0,
            spare,
            idle_senders: 0,
            has_abandoned_spans: false,
            posted: None,
            snapshots_posted: 0,
            snapshot_settled: 0,
            snapshot_delivered: 0,
            traces: Link::default(),
            metrics: Link::default(),
            bytes_sent: 0,
            last_error: None,
            warned: Vec::new(),
            hurries: 0,
            closing: None,
            is_closed: false,
        }
    }

    pub fn link(&mut self, signal: Signal) -> &mut Link {
        match signal {
            Signal::Traces => &mut self.traces,
            Signal::Metrics => &mut self.metrics,
        }
    }

    /// Whether the receiver has never taken metrics, and says that it has no service for them.
    pub fn lacks_metrics(&self) -> bool {
        !self.metrics.has_delivered && self.metrics.unsupported > 0
    }

    /// Whether it is a back end for traces, such as Jaeger. Metrics are no loss to that.
    pub fn takes_only_spans(&self) -> bool {
        self.lacks_metrics() && self.traces.has_delivered
    }

    pub fn lost(&self) -> u64 {
        self.account.total(Outcome::Lost)
    }

    /// Books spans that were in flight: as exported, or as lost for `cause`.
    pub fn settle(&mut self, counts: SpanCounts, cause: Option<&str>) {
        if !self.has_abandoned_spans {
            self.queue.unsettled -= counts;
            counts.book(&mut self.account, if cause.is_some() { Outcome::Lost } else { Outcome::Exported });
            self.traces.traffic.items.add(cause, counts.total());
        }
    }

    /// Counts every unsettled span as lost, those in flight for `cause`.
    pub fn abandon_spans(&mut self, cause: &str) {
        self.dropped.add(Some("already_shutdown"), self.queue.waiting());
        self.traces.traffic.items.add(Some(cause), self.queue.in_flight());
        self.queue.abandon().book(&mut self.account, Outcome::Lost);
        self.has_abandoned_spans = true;
    }

    /// Whether `cause` is new to the user.
    pub fn is_news(&mut self, cause: &str) -> bool {
        let is_news = !self.warned.iter().any(|known| known == cause);
        if is_news {
            self.warned.push(cause.to_owned());
        }
        is_news
    }
}
