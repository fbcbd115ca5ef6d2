//! Metrics' data points, and the record counts in `rocm.otel.records`.

use std::collections::BTreeMap;
use std::sync::Arc;

use opentelemetry_proto::tonic::metrics::v1::{self as otlp, exemplar, metric::Data, number_data_point};

use crate::Attributes;
use crate::span::{span_id, trace_id};

/// The `unique_id` of the first virtual GPU.
const FIRST_GPU_ID: u64 = 0x5eed_0000_0000_0001;

/// One data point. It dereferences to its attributes.
#[derive(Clone, Debug)]
pub struct Point {
    /// The metric's name.
    pub name: String,
    /// The metric's unit.
    pub unit: String,
    /// Whether it covers only the time since the previous point.
    pub delta: bool,
    /// Whether it belongs to a monotonic sum.
    pub monotonic: bool,
    /// The start of what it covers, in nanoseconds since the Unix epoch.
    pub start: u64,
    /// When it was taken.
    pub time: u64,
    /// What it measured.
    pub value: PointValue,
    /// Its exemplars.
    pub exemplars: Vec<Exemplar>,
    /// Its attributes.
    pub attributes: Attributes,
    /// Its resource's attributes.
    pub resource: Arc<Attributes>,
}

/// The value of a [`Point`].
#[derive(Clone, Debug, PartialEq)]
#[allow(missing_docs)]
pub enum PointValue {
    Int(i64),
    Float(f64),
    Histogram(Histogram),
}

/// An explicit or exponential histogram.
#[derive(Clone, Debug, PartialEq)]
#[allow(missing_docs)]
pub struct Histogram {
    pub count: u64,
    pub sum: Option<f64>,
    pub min: Option<f64>,
    pub max: Option<f64>,
    /// Each bucket's upper bound and count. An exponential histogram's first bucket is that of zero.
    pub buckets: Vec<(f64, u64)>,
    /// An exponential histogram's scale.
    pub scale: Option<i32>,
}

/// A measurement with the span that it came from.
#[derive(Clone, Copy, Debug, PartialEq)]
#[allow(missing_docs)]
pub struct Exemplar {
    pub trace_id: u128,
    pub span_id: u64,
    pub value: f64,
}

impl Point {
    /// The value of a sum or gauge, or a histogram's sum.
    pub fn number(&self) -> f64 {
        match &self.value {
            PointValue::Int(number) => *number as f64,
            PointValue::Float(number) => *number,
            PointValue::Histogram(histogram) => histogram.sum.expect("the histogram has no sum"),
        }
    }

    /// The number of the virtual GPU that its `hw.id` names.
    pub fn gpu(&self) -> Option<u32> {
        let id = self.get("hw.id").and_then(|_| self.text("hw.id").strip_prefix("GPU-"))?;
        u32::try_from(u64::from_str_radix(id, 16).ok()?.checked_sub(FIRST_GPU_ID)?).ok()
    }

    /// The value of a histogram.
    #[track_caller]
    pub fn histogram(&self) -> &Histogram {
        let PointValue::Histogram(histogram) = &self.value else { panic!("not a histogram: {self:?}") };
        histogram
    }

    pub(crate) fn decode(metric: otlp::Metric, resource: &Arc<Attributes>) -> Vec<Self> {
        // The three kinds of point have these fields in common, but no trait.
        macro_rules! points {
            ($points:expr, $temporality:expr, $monotonic:expr, $value:expr) => {
                $points
                    .into_iter()
                    .map(|point| Self {
                        name: metric.name.clone(),
                        unit: metric.unit.clone(),
                        delta: $temporality == otlp::AggregationTemporality::Delta as i32,
                        monotonic: $monotonic,
                        start: point.start_time_unix_nano,
                        time: point.time_unix_nano,
                        value: $value(&point),
                        exemplars: point.exemplars.iter().map(decode_exemplar).collect(),
                        attributes: Attributes::decode(point.attributes),
                        resource: Arc::clone(resource),
                    })
                    .collect()
            };
        }
        match metric.data {
            Some(Data::Gauge(data)) => points!(data.data_points, 0, false, number),
            Some(Data::Sum(data)) => {
                points!(data.data_points, data.aggregation_temporality, data.is_monotonic, number)
            }
            Some(Data::Histogram(data)) => {
                points!(data.data_points, data.aggregation_temporality, false, explicit)
            }
            Some(Data::ExponentialHistogram(data)) => {
                points!(data.data_points, data.aggregation_temporality, false, exponential)
            }
            // Malformed JSON inside a metric also decodes to no data.
            Some(Data::Summary(_)) | None => panic!("{} has no data that the harness can read", metric.name),
        }
    }
}

impl std::ops::Deref for Point {
    type Target = Attributes;

    fn deref(&self) -> &Attributes {
        &self.attributes
    }
}

fn number(point: &otlp::NumberDataPoint) -> PointValue {
    match point.value.expect("a data point has no value") {
        number_data_point::Value::AsInt(number) => PointValue::Int(number),
        number_data_point::Value::AsDouble(number) => PointValue::Float(number),
    }
}

fn explicit(point: &otlp::HistogramDataPoint) -> PointValue {
    let &otlp::HistogramDataPoint { count, sum, min, max, .. } = point;
    let bounds = point.explicit_bounds.iter().copied().chain([f64::INFINITY]);
    let buckets = bounds.zip(point.bucket_counts.iter().copied()).collect();
    PointValue::Histogram(Histogram { count, sum, min, max, buckets, scale: None })
}

fn exponential(point: &otlp::ExponentialHistogramDataPoint) -> PointValue {
    let &otlp::ExponentialHistogramDataPoint { count, sum, min, max, scale, .. } = point;
    let bound = |index: i32| (f64::from(index + 1) / f64::from(scale).exp2()).exp2();
    let mut buckets = vec![(point.zero_threshold, point.zero_count)];
    if let Some(positive) = &point.positive {
        buckets.extend((positive.offset..).map(bound).zip(positive.bucket_counts.iter().copied()));
    }
    PointValue::Histogram(Histogram { count, sum, min, max, buckets, scale: Some(scale) })
}

fn decode_exemplar(exemplar: &otlp::Exemplar) -> Exemplar {
    let value = match exemplar.value.expect("an exemplar has no value") {
        exemplar::Value::AsInt(number) => number as f64,
        exemplar::Value::AsDouble(number) => number,
    };
    Exemplar { trace_id: trace_id(&exemplar.trace_id), span_id: span_id(&exemplar.span_id), value }
}

/// `rocm.otel.records`, summed over processes, by span type and outcome.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct RecordCounts(pub BTreeMap<(String, String), u64>);

impl RecordCounts {
    /// The count for one span type and outcome: `get("kernel", "exported")`.
    pub fn get(&self, span_type: &str, outcome: &str) -> u64 {
        self.0.get(&(span_type.to_owned(), known(outcome).to_owned())).copied().unwrap_or(0)
    }

    /// How many of one span type were exported, folded, skipped and lost.
    pub fn outcomes(&self, span_type: &str) -> [u64; 4] {
        OUTCOMES.map(|outcome| self.get(span_type, outcome))
    }

    /// The count for one outcome, over all span types.
    pub fn total(&self, outcome: &str) -> u64 {
        let outcome = known(outcome);
        self.0.iter().filter(|((_, own), _)| own == outcome).map(|(_, count)| count).sum()
    }
}

const OUTCOMES: [&str; 4] = ["exported", "folded", "skipped", "lost"];

/// A misspelt outcome would count as zero, and pass.
fn known(outcome: &str) -> &str {
    assert!(OUTCOMES.contains(&outcome), "{outcome} is no outcome");
    outcome
}
