//! What the two wire forms of OTLP have in common, so that each message is described once.

use super::buffer::Buffer;

/// A field's protobuf number and its JSON key.
#[derive(Clone, Copy)]
pub(super) struct Field(pub u8, pub &'static str);

pub(super) const KEY: Field = Field(1, "key");
pub(super) const VALUE: Field = Field(2, "value");
pub(super) const STRING: Field = Field(1, "stringValue");
pub(super) const BOOL: Field = Field(2, "boolValue");
pub(super) const INT: Field = Field(3, "intValue");
pub(super) const DOUBLE: Field = Field(4, "doubleValue");

/// An `AnyValue` that is not an array.
#[derive(Clone, Copy)]
pub(super) enum Scalar<'a> {
    Str(&'a str),
    Bool(bool),
    Int(i64),
    Float(f64),
}

impl Scalar<'_> {
    #[inline(always)]
    pub fn write<W: Writer + ?Sized>(self, out: &mut Buffer) {
        match self {
            Self::Str(text) => W::string(out, STRING, text),
            Self::Bool(flag) => W::bool(out, BOOL, flag),
            Self::Int(number) => W::int64(out, INT, number),
            Self::Float(number) => W::double(out, DOUBLE, number),
        }
    }
}

/// Adds a `KeyValue` to the list `field`.
#[inline(always)]
pub(super) fn pair<W: Writer + ?Sized>(
    out: &mut Buffer,
    field: Field,
    key: &str,
    value: impl FnOnce(&mut Buffer),
) {
    W::item::<1>(out, field, |out| {
        W::string(out, KEY, key);
        W::message(out, VALUE, value);
    });
}

/// Appends the fields of a message to a buffer. It keeps no state of its own, so cutting the
/// buffer back to an earlier length undoes whatever was written since.
pub(super) trait Writer {
    /// Writes the outermost message.
    fn root(out: &mut Buffer, body: impl FnOnce(&mut Buffer));
    /// Writes a field that is a message.
    fn message(out: &mut Buffer, field: Field, body: impl FnOnce(&mut Buffer));
    /// Writes a repeated field of messages, each of which `items` adds with [`Writer::item`].
    fn list(out: &mut Buffer, field: Field, items: impl FnOnce(&mut Buffer));
    /// Writes one message of a list. `WIDTH` is how many bytes its length most likely takes.
    fn item<const WIDTH: usize>(out: &mut Buffer, field: Field, body: impl FnOnce(&mut Buffer));
    /// Writes one text of a list.
    fn string_item(out: &mut Buffer, field: Field, text: &str);
    /// Adds to a list the items that were written to a buffer of their own.
    fn items(out: &mut Buffer, items: &[u8]);
    /// Adds an attribute to the list `field`. Most of a span's bytes are these.
    #[inline(never)]
    fn attribute(out: &mut Buffer, field: Field, key: &str, value: Scalar<'_>) {
        pair::<Self>(out, field, key, |out| value.write::<Self>(out));
    }

    fn string(out: &mut Buffer, field: Field, text: &str);
    /// A trace id or a span id.
    fn id<const N: usize>(out: &mut Buffer, field: Field, id: [u8; N]);
    fn bool(out: &mut Buffer, field: Field, flag: bool);
    /// Also an enumeration.
    fn uint32(out: &mut Buffer, field: Field, number: u32);
    fn sint32(out: &mut Buffer, field: Field, number: i32);
    fn fixed32(out: &mut Buffer, field: Field, number: u32);
    fn int64(out: &mut Buffer, field: Field, number: i64);
    fn fixed64(out: &mut Buffer, field: Field, number: u64);
    fn sfixed64(out: &mut Buffer, field: Field, number: i64);
    fn double(out: &mut Buffer, field: Field, number: f64);
    fn uint32s(out: &mut Buffer, field: Field, numbers: &[u32]);
    fn uint64s(out: &mut Buffer, field: Field, numbers: &[u64]);
    fn fixed64s(out: &mut Buffer, field: Field, numbers: &[u64]);
    fn doubles(out: &mut Buffer, field: Field, numbers: &[f64]);
}
