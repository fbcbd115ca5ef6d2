//! Attributes of spans, data points and resources.

use std::fmt;

use opentelemetry_proto::tonic::common::v1::{AnyValue, KeyValue, any_value};

/// An attribute's value.
#[derive(Clone, Debug, PartialEq)]
#[allow(missing_docs)]
pub enum Value {
    Text(String),
    Bool(bool),
    Int(i64),
    Float(f64),
    Array(Vec<Value>),
}

impl Value {
    fn decode(value: Option<AnyValue>) -> Self {
        match value.and_then(|value| value.value) {
            Some(any_value::Value::StringValue(text)) => Self::Text(text),
            Some(any_value::Value::BoolValue(flag)) => Self::Bool(flag),
            Some(any_value::Value::IntValue(number)) => Self::Int(number),
            Some(any_value::Value::DoubleValue(number)) => Self::Float(number),
            Some(any_value::Value::ArrayValue(array)) => {
                Self::Array(array.values.into_iter().map(Some).map(Self::decode).collect())
            }
            other => panic!("an attribute has a value that back ends don't take: {other:?}"),
        }
    }
}

impl fmt::Display for Value {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Text(text) => text.fmt(out),
            Self::Bool(flag) => flag.fmt(out),
            Self::Int(number) => number.fmt(out),
            Self::Float(number) => number.fmt(out),
            Self::Array(items) => {
                write!(out, "[{}]", items.iter().map(Self::to_string).collect::<Vec<_>>().join(", "))
            }
        }
    }
}

/// Attributes, sorted by key. The typed accessors fail the test if the key is absent or has another type.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Attributes(Vec<(String, Value)>);

impl Attributes {
    pub(crate) fn decode(pairs: Vec<KeyValue>) -> Self {
        let mut pairs: Vec<_> = pairs.into_iter().map(|pair| (pair.key, Value::decode(pair.value))).collect();
        pairs.sort_unstable_by(|a, b| a.0.cmp(&b.0));
        assert!(pairs.windows(2).all(|pair| pair[0].0 != pair[1].0), "a key is repeated in {pairs:?}");
        Self(pairs)
    }

    /// The value of `key`, if there is one.
    pub fn get(&self, key: &str) -> Option<&Value> {
        self.iter().find_map(|(own, value)| (own == key).then_some(value))
    }

    /// Whether `key` has the string `text`.
    pub fn is(&self, key: &str, text: &str) -> bool {
        matches!(self.get(key), Some(Value::Text(own)) if own == text)
    }

    /// Every key with its value.
    pub fn iter(&self) -> impl Iterator<Item = (&str, &Value)> {
        self.0.iter().map(|(key, value)| (key.as_str(), value))
    }

    /// A string.
    #[track_caller]
    pub fn text(&self, key: &str) -> &str {
        let Some(Value::Text(text)) = self.get(key) else { panic!("no string {key} in {self:?}") };
        text
    }

    /// An integer.
    #[track_caller]
    pub fn int(&self, key: &str) -> i64 {
        let Some(&Value::Int(number)) = self.get(key) else { panic!("no integer {key} in {self:?}") };
        number
    }

    /// A floating-point number.
    #[track_caller]
    pub fn float(&self, key: &str) -> f64 {
        let Some(&Value::Float(number)) = self.get(key) else { panic!("no float {key} in {self:?}") };
        number
    }

    /// An array, with each item as text.
    #[track_caller]
    pub fn texts(&self, key: &str) -> Vec<String> {
        let Some(Value::Array(items)) = self.get(key) else { panic!("no array {key} in {self:?}") };
        items.iter().map(Value::to_string).collect()
    }
}
