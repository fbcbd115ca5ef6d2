//! Random spans and metrics, encoded in both forms, against messages built with opentelemetry-proto.

use std::sync::Arc;

use fastrand::Rng;
use opentelemetry_proto::tonic::common::v1::{
    AnyValue, ArrayValue, InstrumentationScope, KeyValue, any_value,
};
use opentelemetry_proto::tonic::metrics::v1 as wire;
use opentelemetry_proto::tonic::trace::v1::{Span, Status, TracesData, span};
use prost::Message;
use rocm_otel_export::encode::{Format, Limits, MetricRequests, SpanRequests, TimedMetric};
use rocm_otel_model::*;

use crate::support::*;

const UNLIMITED: usize = usize::MAX;

fn several<T>(random: &mut Rng, max: usize, mut make: impl FnMut(&mut Rng) -> T) -> Vec<T> {
    (0..random.usize(..=max)).map(|_| make(random)).collect()
}

/// Its length reaches each width of a length prefix.
fn text(random: &mut Rng) -> String {
    let max = match random.u8(..) {
        0 => 12_000,
        1..50 => 100,
        _ => 8,
    };
    let alphabet = ['a', '{', '[', '"', '\\', '\n', '\u{1}', 'é', '核', '🚀'];
    several(random, max, |random| random.choice(alphabet).unwrap()).into_iter().collect()
}

fn number(random: &mut Rng) -> u64 {
    random.u64(..) >> random.u32(..64)
}

fn float(random: &mut Rng) -> f64 {
    (random.f64() - 0.5) * 10_f64.powi(random.i32(-30..30))
}

fn attributes(random: &mut Rng) -> Attributes {
    (0..random.usize(..6)).fold(Attributes::default(), |attributes, _| {
        let value = match random.u8(..5) {
            0 => text(random).into(),
            1 => (number(random) as i64).wrapping_mul(random.i64(-1..=1)).into(),
            2 => float(random).into(),
            3 => random.bool().into(),
            _ => OwnedValue::Strs(several(random, 3, |random| text(random).into()).into()),
        };
        attributes.with(text(random), value)
    })
}

fn trace_id(random: &mut Rng) -> TraceId {
    TraceId(random.u128(1..).to_be_bytes())
}

fn random_span(random: &mut Rng) -> TestSpan {
    TestSpan {
        id: random.u64(1..),
        trace_id: trace_id(random).0,
        parent: random.bool().then(|| random.u64(1..)),
        trace_state: text(random),
        name: text(random),
        times: number(random)..number(random),
        error: random.bool().then(|| text(random)),
        attributes: attributes(random),
        links: several(random, 2, |random| Link {
            trace_id: trace_id(random),
            span_id: span_id(random.u64(1..)),
            attributes: attributes(random),
        }),
        events: several(random, 2, |random| Event {
            name: text(random),
            time_unix_ns: number(random),
            attributes: attributes(random),
        }),
    }
}

fn random_limits(random: &mut Rng) -> Limits {
    let mut limit =
        |range: std::ops::Range<usize>| if random.bool() { random.usize(range) } else { UNLIMITED };
    Limits {
        request_bytes: limit(1..6000),
        request_spans: limit(1..8),
        span: rocm_otel_config::Limits {
            attribute_count: limit(0..5),
            attribute_value_length: Some(limit(0..12)).filter(|&length| length != UNLIMITED),
            event_count: limit(0..2),
            link_count: limit(0..2),
        },
    }
}

fn pairs(attributes: &Attributes, count: usize, length: usize) -> Vec<KeyValue> {
    use any_value::Value::*;
    let string = |text: &str| StringValue(text.chars().take(length).collect());
    let any = |value| AnyValue { value: Some(value) };
    let pair = |(key, value): (&str, Value<'_>)| {
        let value = match value {
            Value::Str(text) => string(text),
            Value::Int(number) => IntValue(number),
            Value::Float(number) => DoubleValue(number),
            Value::Bool(flag) => BoolValue(flag),
            Value::Strs(texts) => {
                ArrayValue(self::ArrayValue { values: texts.iter().map(|text| any(string(text))).collect() })
            }
        };
        KeyValue { key: key.to_owned(), value: Some(any(value)), ..KeyValue::default() }
    };
    attributes.iter().take(count).map(pair).collect()
}

fn all_pairs(attributes: &Attributes) -> Vec<KeyValue> {
    pairs(attributes, UNLIMITED, UNLIMITED)
}

fn expected_span(span: &TestSpan, Limits { span: limits, .. }: &Limits) -> Span {
    let kept = |attributes| {
        pairs(attributes, limits.attribute_count, limits.attribute_value_length.unwrap_or(UNLIMITED))
    };
    let dropped = |attributes: &Attributes| attributes.iter().skip(limits.attribute_count).count() as u32;
    let events = span.events.iter().take(limits.event_count).map(|event| span::Event {
        time_unix_nano: event.time_unix_ns,
        name: event.name.clone(),
        attributes: kept(&event.attributes),
        dropped_attributes_count: dropped(&event.attributes),
    });
    let links = span.links.iter().take(limits.link_count).map(|link| span::Link {
        trace_id: link.trace_id.0.into(),
        span_id: link.span_id.0.get().to_be_bytes().into(),
        attributes: kept(&link.attributes),
        dropped_attributes_count: dropped(&link.attributes),
        ..span::Link::default()
    });
    Span {
        trace_id: span.trace_id.into(),
        span_id: span.id.to_be_bytes().into(),
        trace_state: span.trace_state.clone(),
        parent_span_id: span.parent.map(|id| id.to_be_bytes().into()).unwrap_or_default(),
        flags: 1,
        name: span.name.clone(),
        kind: span::SpanKind::Internal.into(),
        start_time_unix_nano: span.times.start,
        end_time_unix_nano: span.times.end,
        attributes: kept(&span.attributes),
        dropped_attributes_count: dropped(&span.attributes),
        events: events.collect(),
        dropped_events_count: span.events.len().saturating_sub(limits.event_count) as u32,
        links: links.collect(),
        dropped_links_count: span.links.len().saturating_sub(limits.link_count) as u32,
        status: span.error.clone().map(|message| Status { message, code: 2 }),
    }
}

fn decode<T: Message + Default + serde::de::DeserializeOwned>(format: Format, bytes: &[u8]) -> T {
    match format {
        Format::Protobuf => T::decode(bytes).unwrap(),
        Format::Json => {
            assert!(!bytes.contains(&b'\n'));
            from_json(bytes)
        }
    }
}

fn scope() -> Option<InstrumentationScope> {
    Some(InstrumentationScope {
        name: "rocm-otel".into(),
        version: env!("CARGO_PKG_VERSION").into(),
        ..Default::default()
    })
}

fn cases() -> impl Iterator<Item = (u64, Format)> {
    (0..100).flat_map(|seed| [(seed, Format::Protobuf), (seed, Format::Json)])
}

#[test]
fn spans_decode_to_what_was_given_within_the_limits() {
    for (seed, format) in cases() {
        let random = &mut Rng::with_seed(seed);
        let limits = random_limits(random);
        let resources = [0, 1, 2].map(|n: u32| Arc::new(attributes(random).with("n", n)));
        let runs = several(random, 6, |random| {
            (random.choice(&resources).unwrap(), several(random, 6, random_span))
        });

        let mut decoded = Vec::new();
        let mut requests =
            SpanRequests::new(runs.iter().map(|(resource, spans)| (*resource, &spans[..])), format, limits);
        let mut bytes = Vec::new();
        while let Some(counts) = requests.next_into(&mut bytes) {
            let (before, mut seen) = (decoded.len(), Vec::new());
            for group in decode::<TracesData>(format, &bytes).resource_spans {
                let resource = group.resource.unwrap().attributes;
                let [only] = &group.scope_spans[..] else { panic!("seed {seed}") };
                assert!(
                    only.scope == scope() && !only.spans.is_empty() && !seen.contains(&resource),
                    "seed {seed}"
                );
                decoded.extend(only.spans.iter().map(|span| (resource.clone(), span.clone())));
                seen.push(resource);
            }
            let held = decoded.len() - before;
            assert!(held as u64 == counts.total() && held <= limits.request_spans, "seed {seed}");
            assert!(held == 1 || bytes.len() <= limits.request_bytes.saturating_add(16), "seed {seed}");
        }
        let spans = runs.iter().flat_map(|(resource, spans)| spans.iter().map(move |span| (resource, span)));
        let mut expected: Vec<_> =
            spans.map(|(resource, span)| (all_pairs(resource), expected_span(span, &limits))).collect();
        for list in [&mut expected, &mut decoded] {
            list.sort_by_key(|(_, span)| span.span_id.clone());
        }
        assert_eq!(decoded, expected, "seed {seed}, {format:?}");
    }
}

#[test]
fn attributes_decode_at_every_length_around_that_of_one_length_byte() {
    let (random, resource) = (&mut Rng::with_seed(0), Arc::default());
    for key in (0..40).chain(110..130).map(|length| "k".repeat(length)) {
        let texts = (0..140).map(|length| OwnedValue::from("v".repeat(length)));
        let others = [0_i64.into(), i64::MAX.into(), i64::MIN.into(), f64::MAX.into(), true.into()];
        for value in texts.chain::<[OwnedValue; 5]>(others) {
            let span = [TestSpan {
                attributes: Attributes::default().with(key.clone(), value),
                ..random_span(random)
            }];
            let mut bytes = Vec::new();
            SpanRequests::new([(&resource, &span[..])], Format::Protobuf, Limits::default())
                .next_into(&mut bytes);
            let decoded = TracesData::decode(&bytes[..]).unwrap();
            assert_eq!(
                decoded.resource_spans[0].scope_spans[0].spans,
                [expected_span(&span[0], &Limits::default())]
            );
        }
    }
}

fn random_metric(random: &mut Rng) -> Metric {
    let kind = random.u8(..5);
    let numbers = |random: &mut Rng| {
        several(random, 5, |random| Point {
            attributes: attributes(random).into(),
            start_unix_ns: random.bool().then(|| random.u64(3..=8)),
            value: if random.bool() { Number::Int(random.i64(..)) } else { Number::Float(float(random)) },
        })
    };
    let histogram = |random: &mut Rng| Point {
        attributes: attributes(random).into(),
        start_unix_ns: random.bool().then(|| random.u64(3..=8)),
        value: Histogram {
            count: number(random) | 1,
            sum: float(random),
            min: float(random),
            max: float(random),
            buckets: match kind {
                3 => Buckets::Explicit {
                    bounds: &[1e-6, 0.5],
                    counts: vec![number(random), 0, number(random)],
                },
                _ => Buckets::Exponential {
                    scale: random.i32(-10..=20),
                    zero_count: number(random),
                    offset: random.i32(..),
                    counts: several(random, 160, number),
                },
            },
            exemplars: several(random, 2, |random| Exemplar {
                value: float(random),
                time_unix_ns: number(random),
                trace_id: trace_id(random),
                span_id: span_id(random.u64(1..)),
            }),
        },
    };
    let data = match kind {
        0 => Data::Counter(numbers(random)),
        1 => Data::UpDownCounter(numbers(random)),
        2 => Data::Gauge(numbers(random)),
        _ => Data::Histogram(several(random, 5, histogram)),
    };
    Metric { name: text(random).into(), description: text(random).into(), unit: text(random).into(), data }
}

fn expected_number(point: &Point<Number>) -> Vec<wire::NumberDataPoint> {
    use wire::number_data_point::Value::*;
    vec![wire::NumberDataPoint {
        attributes: all_pairs(&point.attributes),
        start_time_unix_nano: point.start_unix_ns.unwrap_or(3),
        time_unix_nano: 8,
        value: Some(match point.value {
            Number::Int(number) => AsInt(number),
            Number::Float(number) => AsDouble(number),
        }),
        ..Default::default()
    }]
}

fn expected_histogram(Point { attributes, start_unix_ns, value }: &Point<Histogram>) -> wire::metric::Data {
    let exemplar = |exemplar: &Exemplar| wire::Exemplar {
        filtered_attributes: vec![],
        time_unix_nano: exemplar.time_unix_ns,
        span_id: exemplar.span_id.0.get().to_be_bytes().into(),
        trace_id: exemplar.trace_id.0.into(),
        value: Some(wire::exemplar::Value::AsDouble(exemplar.value)),
    };
    macro_rules! point {
        ($kind:ident { $($fields:tt)* }) => {
            vec![wire::$kind {
                attributes: all_pairs(attributes),
                start_time_unix_nano: start_unix_ns.unwrap_or(3),
                time_unix_nano: 8,
                count: value.count,
                sum: Some(value.sum),
                min: Some(value.min),
                max: Some(value.max),
                exemplars: value.exemplars.iter().map(exemplar).collect(),
                $($fields)*,
                ..Default::default()
            }]
        };
    }
    match value.buckets.clone() {
        Buckets::Explicit { bounds, counts } => wire::metric::Data::Histogram(wire::Histogram {
            data_points: point!(HistogramDataPoint { bucket_counts: counts, explicit_bounds: bounds.into() }),
            aggregation_temporality: 2,
        }),
        Buckets::Exponential { scale, zero_count, offset, counts } => {
            let positive =
                Some(wire::exponential_histogram_data_point::Buckets { offset, bucket_counts: counts });
            wire::metric::Data::ExponentialHistogram(wire::ExponentialHistogram {
                data_points: point!(ExponentialHistogramDataPoint { scale, zero_count, positive }),
                aggregation_temporality: 2,
            })
        }
    }
}

/// A copy of the metric for each of its points.
fn expected_points(metric: &Metric) -> Vec<wire::Metric> {
    use wire::metric::Data::{Gauge, Sum};
    let sum = |point, is_monotonic| {
        Sum(wire::Sum { data_points: expected_number(point), aggregation_temporality: 2, is_monotonic })
    };
    let data: Vec<_> = match &metric.data {
        Data::Counter(points) => points.iter().map(|point| sum(point, true)).collect(),
        Data::UpDownCounter(points) => points.iter().map(|point| sum(point, false)).collect(),
        Data::Gauge(points) => {
            points.iter().map(|point| Gauge(wire::Gauge { data_points: expected_number(point) })).collect()
        }
        Data::Histogram(points) => points.iter().map(expected_histogram).collect(),
    };
    let with = |data| wire::Metric {
        name: metric.name.to_string(),
        description: metric.description.to_string(),
        unit: metric.unit.to_string(),
        metadata: vec![],
        data: Some(data),
    };
    data.into_iter().map(with).collect()
}

/// A copy of a decoded metric for each of its points.
fn decoded_points(metric: &wire::Metric) -> Vec<wire::Metric> {
    macro_rules! spread {
        ($($kind:ident),*) => {
            match metric.data.as_ref().unwrap() {
                $(wire::metric::Data::$kind(all) => all.data_points.iter().map(|point| {
                    let mut one = all.clone();
                    one.data_points = vec![point.clone()];
                    wire::Metric { data: Some(wire::metric::Data::$kind(one)), ..metric.clone() }
                }).collect(),)*
            }
        };
    }
    spread!(Sum, Gauge, Histogram, ExponentialHistogram, Summary)
}

#[test]
fn metrics_decode_to_what_was_given_within_the_limits() {
    for (seed, format) in cases() {
        let random = &mut Rng::with_seed(seed);
        let (limits, resource) = (random_limits(random), attributes(random));
        let metrics =
            several(random, 6, |random| TimedMetric { metric: random_metric(random), delta_starts: None });

        let (mut decoded, mut bytes) = (Vec::new(), Vec::new());
        let mut requests = MetricRequests::new(&resource, 3..8, &metrics, format, limits);
        while let Some(held) = requests.next_into(&mut bytes) {
            let group = decode::<wire::MetricsData>(format, &bytes).resource_metrics.remove(0);
            assert_eq!(
                (group.resource.unwrap().attributes, &group.scope_metrics[0].scope),
                (all_pairs(&resource), &scope())
            );
            let before = decoded.len();
            decoded.extend(group.scope_metrics[0].metrics.iter().flat_map(decoded_points));
            assert_eq!(decoded.len() - before, held, "seed {seed}, {format:?}");
            assert!(held == 1 || bytes.len() <= limits.request_bytes.saturating_add(64), "seed {seed}");
        }
        let expected: Vec<_> = metrics.iter().flat_map(|timed| expected_points(&timed.metric)).collect();
        assert_eq!(decoded, expected, "seed {seed}, {format:?}");
    }
}

#[test]
fn json_spells_numbers_as_the_protobuf_mapping_does() {
    let values =
        [f64::NAN, f64::INFINITY, f64::NEG_INFINITY].map(Number::Float).into_iter().chain([Number::Int(-7)]);
    let metrics =
        [TimedMetric { metric: metric("m", Data::Gauge(values.map(point).collect())), delta_starts: None }];
    let mut bytes = Vec::new();
    MetricRequests::new(&resource(), 3..8, &metrics, Format::Json, Limits::default()).next_into(&mut bytes);
    let json = String::from_utf8(bytes).unwrap();
    for part in [
        r#""asDouble":"NaN""#,
        r#":"Infinity""#,
        r#":"-Infinity""#,
        r#""asInt":"-7""#,
        r#""timeUnixNano":"8""#,
    ] {
        assert!(json.contains(part), "{json}");
    }
}
