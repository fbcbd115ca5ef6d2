//! The worker's part of the answer to `rocm-otel ctl status`.

use std::collections::VecDeque;

use rocm_otel_control::{Destination, Gpu, Hang, Status};
use rocm_otel_export::DestinationStatus;
use rocm_otel_model::names::attr;
use rocm_otel_model::{Outcome, RecordCounts, SECOND, SpanType, Value};

use super::machine::Machine;

const SAMPLE_INTERVAL: u64 = 10 * SECOND;
const SAMPLES: usize = 30;
const DAY: u128 = 86_400 * SECOND as u128;

/// Samples of the bytes sent to each destination, over the last five minutes.
pub struct Traffic(VecDeque<(u64, Vec<u64>)>);

impl Traffic {
    pub fn new(now: u64) -> Self {
        Self([(now, Vec::new())].into())
    }

    pub fn sample(&mut self, now: u64, destinations: impl FnOnce() -> Vec<DestinationStatus>) {
        if self.0.back().is_some_and(|(time, _)| now - time >= SAMPLE_INTERVAL) {
            self.0
                .push_back((now, destinations().iter().map(|destination| destination.bytes_sent).collect()));
            self.0.drain(..self.0.len().saturating_sub(SAMPLES));
        }
    }

    fn per_day(&self, now: u64, index: usize, sent: u64) -> u64 {
        let Some((then, before)) = self.0.front() else { return 0 };
        let bytes = sent.saturating_sub(before.get(index).copied().unwrap_or(0));
        u64::try_from(u128::from(bytes) * DAY / u128::from((now - then).max(SECOND))).unwrap_or(u64::MAX)
    }
}

/// The exporter knows the pipeline's `record_counts` only as of the last snapshot, which is `at_last_snapshot`.
pub fn describe(
    machine: &Machine,
    destinations: Vec<DestinationStatus>,
    (record_counts, at_last_snapshot): (RecordCounts, RecordCounts),
    traffic: &Traffic,
    now: u64,
) -> Status {
    let destination = |(index, mut status): (usize, DestinationStatus)| {
        for line in
            SpanType::ALL.into_iter().flat_map(|span_type| Outcome::ALL.map(|outcome| (span_type, outcome)))
        {
            status.record_counts[line] += record_counts[line].saturating_sub(at_last_snapshot[line]);
        }
        Destination {
            address: status.address,
            records: (&status.record_counts).into(),
            queued_spans: status.queued_spans,
            last_error: status.last_error,
            bytes_per_day: traffic.per_day(now, index, status.bytes_sent),
        }
    };
    let gpu = |gpu: rocm_otel_host::Gpu| Gpu {
        index: gpu.index.unwrap_or(0),
        id: gpu.hw_id,
        model: gpu.model,
        arch: gpu.arch.unwrap_or_default(),
    };
    Status {
        service_name: match machine.process.get(attr::SERVICE_NAME) {
            Some(Value::Str(name)) => name.to_owned(),
            _ => String::new(),
        },
        gpus: machine.visible_gpus().map(gpu).collect(),
        destinations: destinations.into_iter().enumerate().map(destination).collect(),
        ..Status::default()
    }
}

pub fn hang(hang: rocm_otel_pipeline::Hang) -> Hang {
    Hang {
        awaited: hang.awaited.to_owned(),
        cause: hang.cause.as_str().to_owned(),
        seconds: hang.seconds,
        device: hang.stream.map(|stream| stream.device.into()),
        stream: hang.stream.map(|stream| stream.id),
        sequence: hang.sequence,
        last_kernels: hang.last_kernels,
        communicators: hang.communicators,
    }
}
