//! Metrics at one instant. They are always cumulative here; the exporter derives deltas.

use std::borrow::Cow;
use std::sync::Arc;

use crate::{Attributes, Histogram, RecordCounts, Resource, SpanId, TraceId};

/// Every metric of a process at one instant.
#[derive(Clone, Debug)]
pub struct Snapshot {
    /// The process.
    pub resource: Resource,
    /// When the counting began.
    pub start_unix_ns: u64,
    /// When the snapshot was taken.
    pub time_unix_ns: u64,
    /// The metrics, each name once.
    pub metrics: Vec<Metric>,
    /// What an endpoint gets.
    pub for_endpoint: ForEndpoint,
    /// The records that never reached the exporter. It adds its own, and sends `rocm.otel.records`.
    pub record_counts: RecordCounts,
}

impl Snapshot {
    /// Adds metrics for every destination that gets the snapshot.
    pub fn extend(&mut self, metrics: Vec<Metric>) {
        if let ForEndpoint::Instead(own) = &mut self.for_endpoint {
            own.extend_from_slice(&metrics);
        }
        self.metrics.extend(metrics);
    }
}

/// A back end charges for series and for points, so an endpoint gets fewer of both than files do.
#[derive(Clone, Debug)]
pub enum ForEndpoint {
    /// The snapshot's metrics.
    Same,
    /// These in their place.
    Instead(Vec<Metric>),
    /// Nothing, since its interval has not passed.
    Nothing,
}

/// One metric with all its series.
#[derive(Clone, Debug, PartialEq)]
#[allow(missing_docs)]
pub struct Metric {
    pub name: Cow<'static, str>,
    pub description: Cow<'static, str>,
    pub unit: Cow<'static, str>,
    pub data: Data,
}

impl Metric {
    /// A metric whose texts are constants.
    pub fn new(name: &'static str, unit: &'static str, description: &'static str, data: Data) -> Self {
        Self { name: name.into(), description: description.into(), unit: unit.into(), data }
    }
}

/// A metric's series, by the kind of instrument.
#[derive(Clone, Debug, PartialEq)]
pub enum Data {
    /// A total that only grows.
    Counter(Vec<Point<Number>>),
    /// A total that rises and falls.
    UpDownCounter(Vec<Point<Number>>),
    /// A reading.
    Gauge(Vec<Point<Number>>),
    /// A distribution. All of a metric's points have the same kind of buckets.
    Histogram(Vec<Point<Histogram>>),
}

impl Data {
    /// Whether there is no series.
    pub fn is_empty(&self) -> bool {
        match self {
            Self::Counter(points) | Self::UpDownCounter(points) | Self::Gauge(points) => points.is_empty(),
            Self::Histogram(points) => points.is_empty(),
        }
    }
}

/// The value of one series.
#[derive(Clone, Debug, PartialEq)]
pub struct Point<T> {
    /// What tells the series from the metric's others.
    pub attributes: Arc<Attributes>,
    /// A moment just before the series' first measurement. Where that is not known, the exporter takes the
    /// last snapshot that lacked the series.
    pub start_unix_ns: Option<u64>,
    /// The value.
    pub value: T,
}

impl<T> Point<T> {
    /// A point of a series whose start is not known.
    pub fn new(attributes: impl Into<Arc<Attributes>>, value: T) -> Self {
        Self { attributes: attributes.into(), start_unix_ns: None, value }
    }
}

/// A count or a measurement.
#[derive(Clone, Copy, Debug, PartialEq)]
#[allow(missing_docs)]
pub enum Number {
    Int(i64),
    Float(f64),
}

impl From<u64> for Number {
    /// OTLP's integers are signed, so this saturates.
    fn from(count: u64) -> Self {
        Self::Int(count.try_into().unwrap_or(i64::MAX))
    }
}

/// A measurement that leads to its span.
#[derive(Clone, Copy, Debug, PartialEq)]
#[allow(missing_docs)]
pub struct Exemplar {
    pub value: f64,
    pub time_unix_ns: u64,
    pub trace_id: TraceId,
    pub span_id: SpanId,
}
