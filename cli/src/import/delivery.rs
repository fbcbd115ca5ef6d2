//! Sends the telemetry of a capture, giving it to the exporter no faster than the destinations take it.

use std::time::{Duration, Instant};

use anyhow::bail;
use indicatif::ProgressBar;
use rocm_otel_config::Settings;
use rocm_otel_export::{DestinationStatus, Exporter, Options};
use rocm_otel_import::{Process, Schedule, Sink};
use rocm_otel_model::names::attr;
use rocm_otel_model::{Snapshot, SpanBatch, Value};
use rocm_otel_pipeline::Span;

/// Enough for every connection to have a request in flight and another waiting.
const QUEUE_SPANS: usize = 16_384;

/// What was delivered of all the processes.
#[derive(Default)]
pub struct Delivery {
    /// For each destination, with its record counts summed over the processes.
    pub totals: Vec<DestinationStatus>,
    /// A destination took nothing for the whole timeout, so the rest was not sent.
    pub has_stalled: bool,
    pub has_lost_metrics: bool,
}

/// Sends each process through an exporter of its own.
pub fn send(
    processes: Vec<Process>,
    schedule: &Schedule,
    settings: &Settings,
    timeout: Duration,
    bar: &ProgressBar,
) -> anyhow::Result<Delivery> {
    let (count, mut delivery) = (processes.len(), Delivery::default());
    for (process, &start) in processes.into_iter().zip(&schedule.starts) {
        let resource = process.resource(settings);
        let Some(Value::Str(id)) = resource.get(attr::SERVICE_INSTANCE_ID) else { bail!("no instance id") };
        let file_stem = format!("import-{}-{id:.8}", process.pid.unwrap_or(0));
        let exporter = Exporter::start(&settings.export, Options { file_stem, queue_capacity: QUEUE_SPANS })?;
        let handle = exporter.handle();
        let mut sink =
            BlockingSink { exporter, timeout, bar, has_lost_metrics: &mut delivery.has_lost_metrics };
        let last = rocm_otel_import::emit(process, settings, resource, start, count, &mut sink);
        delivery.has_stalled = last.and_then(|last| sink.metrics(last)).is_err();
        // This counts what is still queued as lost.
        drop(sink);
        for (index, status) in handle.status().destinations.into_iter().enumerate() {
            let Some(total) = delivery.totals.get_mut(index) else {
                delivery.totals.push(status);
                continue;
            };
            total.record_counts += &status.record_counts;
            total.takes_metrics &= status.takes_metrics;
            total.last_error = status.last_error.or(total.last_error.take());
        }
        if delivery.has_stalled {
            break;
        }
    }
    Ok(delivery)
}

struct Stalled;

struct BlockingSink<'a> {
    exporter: Exporter<Span>,
    timeout: Duration,
    bar: &'a ProgressBar,
    has_lost_metrics: &'a mut bool,
}

impl BlockingSink<'_> {
    /// Waits until the queues are empty, for as long as they make progress. Returns whether everything arrived.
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
}

impl Sink for BlockingSink<'_> {
    type Error = Stalled;

    fn spans(&mut self, batch: SpanBatch<Span>) -> Result<(), Stalled> {
        self.exporter.spans_waiting(batch, self.timeout).then_some(()).ok_or(Stalled)
    }

    fn metrics(&mut self, snapshot: Snapshot) -> Result<(), Stalled> {
        // The spans go first, so that the snapshot's record counts include them and its exemplars refer to sent spans.
        self.flush()?;
        self.exporter.metrics(snapshot);
        *self.has_lost_metrics |= !self.flush()?;
        Ok(())
    }

    fn advance(&mut self, records: u64) {
        self.bar.inc(records);
    }
}
