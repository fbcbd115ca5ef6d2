//! What the exporter reports about itself.

use rocm_otel_model::RecordCounts;

/// The exporter's state at one instant.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Status {
    /// The endpoint, if there is one, and then the output folder, if there is one.
    pub destinations: Vec<DestinationStatus>,
}

/// The state of one destination.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct DestinationStatus {
    /// The folder, or the URL of the first signal that is sent, without credentials and query.
    pub address: String,
    /// The latest snapshot's record counts, plus what became of the spans given to this destination.
    pub record_counts: RecordCounts,
    /// Spans that wait or are in flight, and so are not counted yet.
    pub queued_spans: u64,
    /// The size of the delivered requests, after compression.
    pub bytes_sent: u64,
    /// The latest failure, even if deliveries have succeeded since.
    pub last_error: Option<String>,
    /// Whether the latest attempt to deliver any signal failed.
    pub is_failing: bool,
    /// Whether metrics are meant for it, and it has a service for them as far as is known.
    pub takes_metrics: bool,
    /// Whether the latest spans, snapshot and profiles have been delivered.
    pub is_up_to_date: bool,
}
