//! What the receiver has accepted, reduced as it comes to what the checks need.

use std::collections::HashSet;

use rocm_otel_harness::{Receiver, RecordCounts, Signal, Telemetry};

#[derive(Default)]
pub struct Arrivals {
    ids: HashSet<u64>,
    /// Distinct spans of kernels.
    pub kernels: u64,
    /// Spans that came again, since the receiver stopped between taking a request and answering it.
    pub repeats: u64,
    /// The latest request of metrics, which here is a whole snapshot.
    pub metrics: Telemetry,
}

impl Arrivals {
    pub fn collect(&mut self, receiver: &Receiver) {
        for request in receiver.take_requests().iter().filter(|request| request.accepted) {
            let telemetry = request.telemetry();
            for span in &telemetry.spans {
                match self.ids.insert(span.id) {
                    true => self.kernels += u64::from(span.span_type() == "kernel"),
                    false => self.repeats += 1,
                }
            }
            if request.signal == Signal::Metrics && !telemetry.points.is_empty() {
                self.metrics = telemetry;
            }
        }
    }

    /// Distinct spans.
    pub fn spans(&self) -> u64 {
        self.ids.len() as u64
    }

    pub fn record_counts(&self) -> RecordCounts {
        self.metrics.record_counts()
    }
}
