//! Attribute values, and the resources that are made of them.

use std::borrow::Cow;
use std::sync::Arc;

/// An attribute's value, borrowed for as long as it takes to encode it.
#[derive(Clone, Copy, Debug, PartialEq)]
#[allow(missing_docs)]
pub enum Value<'a> {
    Str(&'a str),
    Int(i64),
    Float(f64),
    Bool(bool),
    Strs(&'a [Arc<str>]),
}

/// An attribute's value, stored.
#[derive(Clone, Debug, PartialEq)]
#[allow(missing_docs)]
pub enum OwnedValue {
    Str(Arc<str>),
    Int(i64),
    Float(f64),
    Bool(bool),
    Strs(Arc<[Arc<str>]>),
}

impl OwnedValue {
    /// Borrows the value.
    pub fn as_value(&self) -> Value<'_> {
        match self {
            Self::Str(text) => Value::Str(text),
            Self::Int(number) => Value::Int(*number),
            Self::Float(number) => Value::Float(*number),
            Self::Bool(flag) => Value::Bool(*flag),
            Self::Strs(texts) => Value::Strs(texts),
        }
    }
}

macro_rules! value_from {
    ($($source:ty => $variant:ident),*) => {$(
        impl From<$source> for OwnedValue {
            fn from(value: $source) -> Self {
                Self::$variant(value.into())
            }
        }
    )*};
}
value_from!(&str => Str, String => Str, Arc<str> => Str, i64 => Int, u32 => Int, f64 => Float, bool => Bool);

impl From<u64> for OwnedValue {
    /// OTLP's integers are signed, so this saturates.
    fn from(number: u64) -> Self {
        Self::Int(number.try_into().unwrap_or(i64::MAX))
    }
}

/// Keys with their values. No key appears twice.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Attributes(Vec<(Cow<'static, str>, OwnedValue)>);

impl Attributes {
    /// Sets `key`, in place of any value that it had.
    pub fn set(&mut self, key: impl Into<Cow<'static, str>>, value: impl Into<OwnedValue>) {
        let (key, value) = (key.into(), value.into());
        match self.0.iter_mut().find(|(known, _)| *known == key) {
            Some((_, old)) => *old = value,
            None => self.0.push((key, value)),
        }
    }

    /// Sets `key` if there is a value.
    pub fn set_some(&mut self, key: &'static str, value: Option<impl Into<OwnedValue>>) {
        value.into_iter().for_each(|value| self.set(key, value));
    }

    /// [`Attributes::set`], for building in one expression.
    #[must_use]
    pub fn with(mut self, key: impl Into<Cow<'static, str>>, value: impl Into<OwnedValue>) -> Self {
        self.set(key, value);
        self
    }

    /// These, with each of `others` set.
    #[must_use]
    pub fn amended(self, others: &Self) -> Self {
        others.0.iter().cloned().fold(self, |all, (key, value)| all.with(key, value))
    }

    /// The value of `key`.
    pub fn get(&self, key: &str) -> Option<Value<'_>> {
        self.iter().find_map(|(known, value)| (known == key).then_some(value))
    }

    /// The pairs, in the order in which their keys were first set.
    pub fn iter(&self) -> impl Iterator<Item = (&str, Value<'_>)> {
        self.0.iter().map(|(key, value)| (&**key, value.as_value()))
    }
}

/// What produced some telemetry: the process, or one of its GPUs.
pub type Resource = Arc<Attributes>;
