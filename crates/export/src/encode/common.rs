//! The messages that the signals share: attributes, the resource and the scope.

use std::sync::Arc;

use rocm_otel_model::{Attributes, Value};

use super::buffer::Buffer;
use super::writer::{Field, Scalar, Writer, pair};

/// The first `limit` characters of `text`.
#[inline(always)]
fn cut(text: &str, limit: usize) -> &str {
    #[cold]
    fn cut_long(text: &str, limit: usize) -> &str {
        text.char_indices().nth(limit).and_then(|(end, _)| text.get(..end)).unwrap_or(text)
    }
    if text.len() <= limit { text } else { cut_long(text, limit) }
}

/// Adds one attribute to the list `field`, with its texts cut to `length` characters.
#[inline(always)]
pub(super) fn attribute<W: Writer>(
    out: &mut Buffer,
    field: Field,
    key: &str,
    value: Value<'_>,
    length: usize,
) {
    match value {
        Value::Str(text) => W::attribute(out, field, key, Scalar::Str(cut(text, length))),
        Value::Bool(flag) => W::attribute(out, field, key, Scalar::Bool(flag)),
        Value::Int(number) => W::attribute(out, field, key, Scalar::Int(number)),
        Value::Float(number) => W::attribute(out, field, key, Scalar::Float(number)),
        Value::Strs(texts) => array_attribute::<W>(out, field, key, texts, length),
    }
}

#[cold]
fn array_attribute<W: Writer>(out: &mut Buffer, field: Field, key: &str, texts: &[Arc<str>], length: usize) {
    pair::<W>(out, field, key, |out| any_value::<W>(out, Value::Strs(texts), length));
}

/// Writes the fields of an `AnyValue`, with its texts cut to `length` characters.
pub(super) fn any_value<W: Writer>(out: &mut Buffer, value: Value<'_>, length: usize) {
    const VALUES: Field = Field(1, "values");
    match value {
        Value::Str(text) => Scalar::Str(cut(text, length)).write::<W>(out),
        Value::Bool(flag) => Scalar::Bool(flag).write::<W>(out),
        Value::Int(number) => Scalar::Int(number).write::<W>(out),
        Value::Float(number) => Scalar::Float(number).write::<W>(out),
        Value::Strs(texts) => W::message(out, Field(5, "arrayValue"), |out| {
            W::list(out, VALUES, |out| {
                for text in texts {
                    W::item::<1>(out, VALUES, |out| Scalar::Str(cut(text, length)).write::<W>(out));
                }
            });
        }),
    }
}

/// Writes the attributes of a resource or a data point, which the specification exempts from limits.
pub(super) fn all_attributes<W: Writer>(out: &mut Buffer, number: u8, attributes: &Attributes) {
    let field = Field(number, "attributes");
    W::list(out, field, |out| {
        attributes.iter().for_each(|(key, value)| attribute::<W>(out, field, key, value, usize::MAX));
    });
}

/// A signal's keys for the three nested lists of a request: resources, scopes and items.
pub(super) struct Envelope {
    pub resources: Field,
    pub scopes: Field,
    pub items: Field,
}

impl Envelope {
    /// Adds one resource, whose spans, metrics or profiles `items` writes, to the list of resources.
    pub fn resource<W: Writer>(
        &self,
        out: &mut Buffer,
        resource: &Attributes,
        items: impl FnOnce(&mut Buffer),
    ) {
        W::item::<3>(out, self.resources, |out| {
            W::message(out, Field(1, "resource"), |out| all_attributes::<W>(out, 1, resource));
            W::list(out, self.scopes, |out| {
                W::item::<3>(out, self.scopes, |out| {
                    W::message(out, Field(1, "scope"), |out| {
                        W::string(out, Field(1, "name"), "rocm-otel");
                        W::string(out, Field(2, "version"), env!("CARGO_PKG_VERSION"));
                    });
                    W::list(out, self.items, items);
                });
            });
        });
    }
}
