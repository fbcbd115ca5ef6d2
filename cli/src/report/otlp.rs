//! The parts of OTLP's JSON that the report reads. Text borrows from the line where it can.

use std::borrow::Cow;
use std::fmt;

use serde::Deserialize;
use serde::de::{self, Deserializer, Unexpected, Visitor};

/// Declares messages whose fields may all be absent, as in protobuf.
macro_rules! messages {
    ($($(#[$doc:meta])* $name:ident { $($(#[$option:meta])* $field:ident: $type:ty,)* })*) => {$(
        $(#[$doc])*
        #[derive(Default, Deserialize)]
        #[serde(default, rename_all = "camelCase", bound(deserialize = "'de: 'a"), expecting = "an object")]
        pub struct $name<'a> { $($(#[$option])* pub $field: $type,)* }
    )*};
}

messages! {
    /// A `TracesData` or a `MetricsData`.
    Line {
        resource_spans: Vec<ResourceSpans<'a>>,
        resource_metrics: Vec<ResourceMetrics<'a>>,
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
        #[serde(borrow)]
        name: Cow<'a, str>,
        start_time_unix_nano: Integer,
        end_time_unix_nano: Integer,
        attributes: Attributes<'a>,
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
        sum: Option<Points<'a>>,
        histogram: Option<Points<'a>>,
        exponential_histogram: Option<Points<'a>>,
    }
    Points {
        data_points: Vec<Point<'a>>,
        aggregation_temporality: u8,
    }
    /// A point of a sum or of either kind of histogram.
    Point {
        attributes: Attributes<'a>,
        start_time_unix_nano: Integer,
        time_unix_nano: Integer,
        as_int: Option<Integer>,
        as_double: Option<Double>,
        count: Integer,
        sum: Option<Double>,
    }
    KeyValue {
        #[serde(borrow)]
        key: Cow<'a, str>,
        value: AnyValue<'a>,
    }
    AnyValue {
        string_value: Option<Text<'a>>,
        int_value: Option<Integer>,
        bool_value: Option<bool>,
    }
}

impl Points<'_> {
    pub fn are_deltas(&self) -> bool {
        self.aggregation_temporality == 1
    }
}

impl Point<'_> {
    /// A sum's value, or a histogram's sum.
    pub fn value(&self) -> f64 {
        let double = self.as_double.as_ref().or(self.sum.as_ref()).map(|double| double.0);
        double.or(self.as_int.map(|integer| integer.0 as f64)).unwrap_or(0.0).max(0.0)
    }
}

#[derive(Deserialize)]
pub struct Text<'a>(#[serde(borrow)] Cow<'a, str>);

#[derive(Default, Deserialize)]
pub struct Attributes<'a>(#[serde(borrow)] Vec<KeyValue<'a>>);

impl Attributes<'_> {
    /// A string, integer or boolean as text; empty if there is none.
    pub fn text(&self, key: &str) -> Cow<'_, str> {
        self.get(key).map(AnyValue::text).unwrap_or_default()
    }

    pub fn integer(&self, key: &str) -> Option<u64> {
        self.get(key)?.int_value.map(|integer| integer.0)
    }

    pub fn iter(&self) -> impl Iterator<Item = (&str, Cow<'_, str>)> {
        self.0.iter().map(|pair| (&*pair.key, pair.value.text()))
    }

    fn get(&self, key: &str) -> Option<&AnyValue<'_>> {
        self.0.iter().find(|pair| pair.key == key).map(|pair| &pair.value)
    }
}

impl AnyValue<'_> {
    fn text(&self) -> Cow<'_, str> {
        match self {
            Self { string_value: Some(text), .. } => Cow::Borrowed(&text.0),
            Self { int_value: Some(integer), .. } => integer.0.to_string().into(),
            Self { bool_value: Some(boolean), .. } => boolean.to_string().into(),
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

/// A number, quoted or not. `"NaN"` and the infinities read as 0.
pub struct Double(f64);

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
        Ok(Self(if value.is_finite() { value } else { 0.0 }))
    }
}
