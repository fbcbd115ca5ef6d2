//! Metric requests. A metric with many series may be spread over several.

use std::ops::Range;

use rocm_otel_model::{Attributes, Buckets, Data, Exemplar, Histogram, Metric, Number, Point};

use super::buffer::Buffer;
use super::common::{Envelope, all_attributes};
use super::json::Json;
use super::protobuf::Protobuf;
use super::writer::{Field, Writer};
use super::{Format, Limits};

const METRICS: Envelope = Envelope {
    resources: Field(1, "resourceMetrics"),
    scopes: Field(2, "scopeMetrics"),
    items: Field(2, "metrics"),
};
const POINTS: Field = Field(1, "dataPoints");
const DELTA: u32 = 1;
const CUMULATIVE: u32 = 2;

/// A metric, with the periods that its points cover.
#[derive(Clone, Debug)]
pub struct TimedMetric {
    /// The metric.
    pub metric: Metric,
    /// When each point's period began, if the points are deltas.
    pub delta_starts: Option<Vec<u64>>,
}

/// Turns metrics into as many requests as the limits call for.
pub struct MetricRequests<'a> {
    resource: &'a Attributes,
    period: Range<u64>,
    /// What is left to encode, but for the first `written` points of the first metric.
    metrics: &'a [TimedMetric],
    written: usize,
    format: Format,
    limits: Limits,
}

impl<'a> MetricRequests<'a> {
    /// `period` runs from the start of the counting to the snapshot, in Unix nanoseconds.
    pub fn new(
        resource: &'a Attributes,
        period: Range<u64>,
        metrics: &'a [TimedMetric],
        format: Format,
        limits: Limits,
    ) -> Self {
        Self { resource, period, metrics, written: 0, format, limits }
    }

    /// Replaces the contents of `out` by the next request, and says how many points it holds.
    /// Points keep their order.
    pub fn next_into(&mut self, out: &mut Vec<u8>) -> Option<usize> {
        let held = match self.format {
            Format::Protobuf => Buffer::fill(out, |out| self.request::<Protobuf>(out)),
            Format::Json => Buffer::fill(out, |out| self.request::<Json>(out)),
        };
        (held > 0).then_some(held)
    }

    fn request<W: Writer>(&mut self, out: &mut Buffer) -> usize {
        let mut held = 0;
        W::root(out, |out| {
            W::list(out, METRICS.resources, |out| {
                METRICS.resource::<W>(out, self.resource, |out| {
                    while let Some((next, rest)) = self.metrics.split_first() {
                        let (mark, before) = (out.len(), held);
                        let mut whole = false;
                        W::item::<2>(out, METRICS.items, |out| {
                            whole = self.metric::<W>(out, next, &mut held)
                        });
                        if held == before {
                            out.truncate(mark);
                        }
                        if !whole {
                            break;
                        }
                        (self.metrics, self.written) = (rest, 0);
                    }
                });
            });
        });
        held
    }

    /// Whether all of the metric's remaining points fitted.
    fn metric<W: Writer>(&mut self, out: &mut Buffer, timed: &TimedMetric, held: &mut usize) -> bool {
        let Metric { name, description, unit, data } = &timed.metric;
        W::string(out, Field(1, "name"), name);
        W::string(out, Field(2, "description"), description);
        W::string(out, Field(3, "unit"), unit);
        let field = match data {
            Data::Gauge(_) => Field(5, "gauge"),
            Data::Counter(_) | Data::UpDownCounter(_) => Field(7, "sum"),
            Data::Histogram(points) => match points.first().map(|point| &point.value.buckets) {
                Some(Buckets::Exponential { .. }) => Field(10, "exponentialHistogram"),
                _ => Field(9, "histogram"),
            },
        };
        let is_delta = timed.delta_starts.is_some();
        let mut whole = false;
        W::message(out, field, |out| {
            W::list(out, POINTS, |out| {
                whole = match data {
                    Data::Counter(points) | Data::UpDownCounter(points) | Data::Gauge(points) => {
                        self.points::<W, _>(out, timed, points, held, number::<W>)
                    }
                    Data::Histogram(points) => self.points::<W, _>(out, timed, points, held, |out, point| {
                        histogram::<W>(out, point, is_delta)
                    }),
                };
            });
            if !matches!(data, Data::Gauge(_)) {
                W::uint32(out, Field(2, "aggregationTemporality"), if is_delta { DELTA } else { CUMULATIVE });
            }
            if matches!(data, Data::Counter(_)) {
                W::bool(out, Field(3, "isMonotonic"), true);
            }
        });
        whole
    }

    fn points<W: Writer, T>(
        &mut self,
        out: &mut Buffer,
        timed: &TimedMetric,
        points: &[Point<T>],
        held: &mut usize,
        write: impl Fn(&mut Buffer, &Point<T>),
    ) -> bool {
        while let Some(point) = points.get(self.written) {
            let mark = out.len();
            let start = timed.delta_starts.as_ref().and_then(|starts| starts.get(self.written).copied());
            // The wall clock may have been set back since.
            let start = start.or(point.start_unix_ns).unwrap_or(self.period.start).min(self.period.end);
            W::item::<1>(out, POINTS, |out| {
                W::fixed64(out, Field(2, "startTimeUnixNano"), start);
                W::fixed64(out, Field(3, "timeUnixNano"), self.period.end);
                write(out, point);
            });
            if *held > 0 && out.len() > self.limits.request_bytes {
                out.truncate(mark);
                return false;
            }
            *held += 1;
            self.written += 1;
        }
        true
    }
}

fn number<W: Writer>(out: &mut Buffer, point: &Point<Number>) {
    match point.value {
        Number::Float(value) => W::double(out, Field(4, "asDouble"), value),
        Number::Int(value) => W::sfixed64(out, Field(6, "asInt"), value),
    }
    all_attributes::<W>(out, 7, &point.attributes);
}

fn histogram<W: Writer>(out: &mut Buffer, point: &Point<Histogram>, is_delta: bool) {
    let value = &point.value;
    W::fixed64(out, Field(4, "count"), value.count);
    W::double(out, Field(5, "sum"), value.sum);
    // The two kinds of point number their other fields differently.
    let (attributes_number, exemplars_number, min_number) = match &value.buckets {
        Buckets::Explicit { bounds, counts } => {
            W::fixed64s(out, Field(6, "bucketCounts"), counts);
            W::doubles(out, Field(7, "explicitBounds"), bounds);
            (9, 8, 11)
        }
        Buckets::Exponential { scale, zero_count, offset, counts } => {
            W::sint32(out, Field(6, "scale"), *scale);
            W::fixed64(out, Field(7, "zeroCount"), *zero_count);
            W::message(out, Field(8, "positive"), |out| {
                W::sint32(out, Field(1, "offset"), *offset);
                W::uint64s(out, Field(2, "bucketCounts"), counts);
            });
            (1, 11, 12)
        }
    };
    all_attributes::<W>(out, attributes_number, &point.attributes);
    exemplars::<W>(out, Field(exemplars_number, "exemplars"), &value.exemplars);
    // The extremes since the start say nothing about one period.
    if !is_delta && value.count > 0 {
        W::double(out, Field(min_number, "min"), value.min);
        W::double(out, Field(min_number + 1, "max"), value.max);
    }
}

fn exemplars<W: Writer>(out: &mut Buffer, field: Field, exemplars: &[Exemplar]) {
    W::list(out, field, |out| {
        for exemplar in exemplars {
            W::item::<1>(out, field, |out| {
                W::fixed64(out, Field(2, "timeUnixNano"), exemplar.time_unix_ns);
                W::double(out, Field(3, "asDouble"), exemplar.value);
                W::id(out, Field(4, "spanId"), exemplar.span_id.0.get().to_be_bytes());
                W::id(out, Field(5, "traceId"), exemplar.trace_id.0);
            });
        }
    });
}
