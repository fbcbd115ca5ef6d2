//! Reads rocm-otel's own output: files with one OTLP JSON message on each line.
//!
//! Only the fields that the report and the self-test use are declared. Strings borrow from the line where they can.

#![allow(missing_docs, reason = "the types mirror the messages of OTLP")]

use std::borrow::Cow;
use std::fmt;

use itertools::Itertools;
use serde::Deserialize;
use serde::de::{self, Deserializer, Unexpected, Visitor};

pub use self::files::{ReadErrors, common_stem, is_output, read};
use self::profiles::{Dictionary, ResourceProfiles};

/// Declares messages whose fields may all be absent, as in protobuf.
macro_rules! messages {
    ($($(#[$doc:meta])* $name:ident { $($(#[$option:meta])* $field:ident: $type:ty,)* })*) => {$(
        $(#[$doc])*
        #[derive(Default, Deserialize)]
        #[serde(default, rename_all = "camelCase", bound(deserialize = "'de: 'a"), expecting = "an object")]
        pub struct $name<'a> { $($(#[$option])* pub $field: $type,)* }
    )*};
}

mod files;
pub mod profiles;

messages! {
    /// A `TracesData`, a `MetricsData` or a `ProfilesData`.
    Line {
        resource_spans: Vec<ResourceSpans<'a>>,
        resource_metrics: Vec<ResourceMetrics<'a>>,
        resource_profiles: Vec<ResourceProfiles<'a>>,
        dictionary: Dictionary<'a>,
    }
    Resource {
        attributes: Attributes<'a>,
    }
    ResourceSpans {
        resource: Resource<'a>,
        scope_spans: Vec<ScopeSpans<'a>>,
    }
    ScopeSpans {
        spans: Vec<Span<'a>>,
    }
    Span {
        trace_id: Text<'a>,
        span_id: Text<'a>,
        parent_span_id: Text<'a>,
        #[serde(borrow)]
        name: Cow<'a, str>,
        start_time_unix_nano: Integer,
        end_time_unix_nano: Integer,
        attributes: Attributes<'a>,
        links: Vec<Link<'a>>,
        status: Status<'a>,
    }
    Link {
        trace_id: Text<'a>,
        span_id: Text<'a>,
    }
    Status {
        code: u8,
        message: Text<'a>,
    }
    ResourceMetrics {
        resource: Resource<'a>,
        scope_metrics: Vec<ScopeMetrics<'a>>,
    }
    ScopeMetrics {
        metrics: Vec<Metric<'a>>,
    }
    Metric {
        #[serde(borrow)]
        name: Cow<'a, str>,
        gauge: Option<Points<'a>>,
        sum: Option<Points<'a>>,
        histogram: Option<Points<'a>>,
        exponential_histogram: Option<Points<'a>>,
    }
    Points {
        data_points: Vec<Point<'a>>,
        aggregation_temporality: u8,
    }
    /// A point of a gauge, of a sum or of either kind of histogram.
    Point {
        attributes: Attributes<'a>,
        start_time_unix_nano: Integer,
        time_unix_nano: Integer,
        as_int: Option<Integer>,
        as_double: Option<Double>,
        count: Integer,
        sum: Option<Double>,
        min: Option<Double>,
        max: Option<Double>,
    }
    KeyValue {
        #[serde(borrow)]
        key: Cow<'a, str>,
        value: AnyValue<'a>,
    }
    AnyValue {
        string_value: Option<Text<'a>>,
        /// Only in the dictionary of profiles.
        string_value_strindex: Option<usize>,
        int_value: Option<Integer>,
        double_value: Option<Double>,
        bool_value: Option<bool>,
        array_value: Option<Box<ArrayValue<'a>>>,
    }
    ArrayValue {
        values: Vec<AnyValue<'a>>,
    }
}

impl ResourceSpans<'_> {
    pub fn spans(&self) -> impl Iterator<Item = &Span<'_>> {
        self.scope_spans.iter().flat_map(|scope| &scope.spans)
    }
}

impl ResourceMetrics<'_> {
    pub fn metrics(&self) -> impl Iterator<Item = &Metric<'_>> {
        self.scope_metrics.iter().flat_map(|scope| &scope.metrics)
    }
}

impl Span<'_> {
    /// Its start and its end, which is not before the start.
    pub fn times(&self) -> (u64, u64) {
        let start = self.start_time_unix_nano.0;
        (start, self.end_time_unix_nano.0.max(start))
    }
}

impl Metric<'_> {
    /// Each point, and whether it is a delta.
    pub fn points(&self) -> impl Iterator<Item = (&Point<'_>, bool)> {
        let kinds = [&self.gauge, &self.sum, &self.histogram, &self.exponential_histogram];
        kinds.into_iter().flatten().flat_map(|points| {
            points.data_points.iter().map(|point| (point, points.aggregation_temporality == 1))
        })
    }
}

impl Point<'_> {
    /// A sum's value, or a histogram's sum.
    pub fn value(&self) -> f64 {
        let double = self.as_double.or(self.sum).map(|double| double.0);
        double.or(self.as_int.map(|integer| integer.0 as f64)).unwrap_or(0.0).max(0.0)
    }
}

#[derive(Default, Deserialize)]
pub struct Text<'a>(#[serde(borrow)] pub Cow<'a, str>);

impl Text<'_> {
    /// The span id that it spells, or 0 if it spells none.
    pub fn span_id(&self) -> u64 {
        u64::from_str_radix(&self.0, 16).unwrap_or(0)
    }
}

#[derive(Default, Deserialize)]
pub struct Attributes<'a>(#[serde(borrow)] Vec<KeyValue<'a>>);

impl Attributes<'_> {
    /// Any value as text; empty if there is none.
    pub fn text(&self, key: &str) -> Cow<'_, str> {
        self.get(key).map(AnyValue::text).unwrap_or_default()
    }

    pub fn integer(&self, key: &str) -> Option<u64> {
        self.get(key)?.int_value.map(|integer| integer.0)
    }

    pub fn number(&self, key: &str) -> Option<f64> {
        self.get(key)?.number()
    }

    /// The members of an array.
    pub fn texts(&self, key: &str) -> Vec<String> {
        let array = self.get(key).and_then(|value| value.array_value.as_ref());
        array.iter().flat_map(|array| &array.values).map(|value| value.text().into_owned()).collect()
    }

    pub fn iter(&self) -> impl Iterator<Item = (&str, &AnyValue<'_>)> {
        self.0.iter().map(|pair| (&*pair.key, &pair.value))
    }

    fn get(&self, key: &str) -> Option<&AnyValue<'_>> {
        self.0.iter().find(|pair| pair.key == key).map(|pair| &pair.value)
    }
}

impl AnyValue<'_> {
    pub fn number(&self) -> Option<f64> {
        self.double_value.map(|double| double.0).or(self.int_value.map(|integer| integer.0 as f64))
    }

    pub fn text(&self) -> Cow<'_, str> {
        match self {
            Self { string_value: Some(text), .. } => Cow::Borrowed(&text.0),
            Self { int_value: Some(integer), .. } => integer.0.to_string().into(),
            Self { bool_value: Some(boolean), .. } => boolean.to_string().into(),
            Self { double_value: Some(double), .. } => double.0.to_string().into(),
            Self { array_value: Some(array), .. } => array.values.iter().map(Self::text).join(", ").into(),
            _ => Cow::default(),
        }
    }
}

/// A 64-bit integer, quoted or not. Nothing that is reported can be negative, so that reads as 0.
#[derive(Clone, Copy, Default)]
pub struct Integer(pub u64);

impl<'de> Deserialize<'de> for Integer {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(Self(0))
    }
}

impl Visitor<'_> for Integer {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("an integer")
    }

    fn visit_u64<E>(self, value: u64) -> Result<Self, E> {
        Ok(Self(value))
    }

    fn visit_i64<E>(self, value: i64) -> Result<Self, E> {
        Ok(Self(value.try_into().unwrap_or(0)))
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<Self, E> {
        let value = text.parse().or_else(|_| text.parse::<i64>().map(|_| 0));
        value.map(Self).map_err(|_| E::invalid_value(Unexpected::Str(text), &self))
    }
}

/// A number, quoted or not. `"NaN"`, infinities, and values whose sum could overflow read as 0.
#[derive(Clone, Copy)]
pub struct Double(pub f64);

impl<'de> Deserialize<'de> for Double {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        #[derive(Deserialize)]
        #[serde(untagged, expecting = "expected a number")]
        enum Form {
            Bare(f64),
            Quoted(String),
        }
        let value = match Form::deserialize(deserializer)? {
            Form::Bare(value) => value,
            Form::Quoted(text) => text.parse().map_err(de::Error::custom)?,
        };
        Ok(Self(if value.abs() < 1e100 { value } else { 0.0 }))
    }
}
