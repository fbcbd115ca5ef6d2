//! Hands one process's telemetry to the exporter no faster than it goes out.

use std::time::{Duration, Instant};

use indicatif::ProgressBar;
use rocm_otel_config::ExportSettings;
use rocm_otel_export::{DestinationStatus, Exporter, Options};
use rocm_otel_import::Sink;
use rocm_otel_model::{Outcome, Snapshot, SpanBatch};
use rocm_otel_pipeline::Span;

/// Enough for every connection to have a request in flight and another waiting.
const QUEUE_SPANS: usize = 16_384;

/// A destination has taken nothing for as long as the user would wait.
pub struct Stalled;

pub struct Delivery<'a> {
    exporter: Exporter<Span>,
    timeout: Duration,
    bar: &'a ProgressBar,
    has_lost_metrics: bool,
}

/// What became of one process.
pub struct Delivered {
    pub destinations: Vec<DestinationStatus>,
    pub has_stalled: bool,
    pub has_lost_metrics: bool,
}

impl<'a> Delivery<'a> {
    pub fn start(
        settings: &ExportSettings,
        file_stem: String,
        timeout: Duration,
        bar: &'a ProgressBar,
    ) -> anyhow::Result<Self> {
        let exporter = Exporter::start(settings, Options { file_stem, queue_capacity: QUEUE_SPANS })?;
        Ok(Self { exporter, timeout, bar, has_lost_metrics: false })
    }

    /// Waits for all that has been given, for as long as it keeps going out. Says whether all of it arrived.
    fn flush(&self) -> Result<bool, Stalled> {
        let progress = || -> Vec<_> {
            self.exporter.status().destinations.iter().map(|it| (it.bytes_sent, it.queued_spans)).collect()
        };
        loop {
            let (before, deadline) = (progress(), Instant::now() + self.timeout);
            let is_delivered = self.exporter.flush(deadline);
            if is_delivered || Instant::now() < deadline {
                return Ok(is_delivered);
            } else if progress() == before {
                return Err(Stalled);
            }
        }
    }

    /// Sends the `last` metrics, unless playing has stalled. What is left is counted as lost.
    pub fn finish(mut self, last: Result<Snapshot, Stalled>) -> Delivered {
        let has_stalled = last.and_then(|last| self.metrics(last)).is_err();
        let handle = self.exporter.handle();
        drop(self.exporter);
        Delivered {
            destinations: handle.status().destinations,
            has_stalled,
            has_lost_metrics: self.has_lost_metrics,
        }
    }
}

impl Sink for Delivery<'_> {
    type Error = Stalled;

    fn spans(&mut self, batch: SpanBatch<Span>) -> Result<(), Stalled> {
        self.exporter.spans_waiting(batch, self.timeout).then_some(()).ok_or(Stalled)
    }

    fn metrics(&mut self, snapshot: Snapshot) -> Result<(), Stalled> {
        // The spans go first, so that the snapshot's account has them, and its exemplars lead somewhere.
        self.flush()?;
        self.exporter.metrics(snapshot);
        self.has_lost_metrics |= !self.flush()?;
        Ok(())
    }

    fn advance(&mut self, records: u64) {
        self.bar.inc(records);
    }
}

/// What one destination has had of all the processes.
pub struct Total {
    pub address: String,
    pub exported: u64,
    pub lost: u64,
    pub takes_metrics: bool,
    pub last_error: Option<String>,
}

impl Delivered {
    pub fn add_to(&self, totals: &mut Vec<Total>) {
        for (place, status) in self.destinations.iter().enumerate() {
            if place == totals.len() {
                totals.push(Total {
                    address: status.address.clone(),
                    exported: 0,
                    lost: 0,
                    takes_metrics: true,
                    last_error: None,
                });
            }
            let total = &mut totals[place];
            total.exported += status.account.total(Outcome::Exported);
            total.lost += status.account.total(Outcome::Lost);
            total.takes_metrics &= status.takes_metrics;
            total.last_error = status.last_error.clone().or(total.last_error.take());
        }
    }
}
