//! OTLP/JSON on one line: ids in hex, enumerations as numbers, 64-bit integers as strings.

use super::buffer::Buffer;
use super::writer::{Field, Writer};

pub(super) struct Json;

#[inline(always)]
fn separate(out: &mut Buffer) {
    if !matches!(out.written().last(), Some(b'{' | b'[')) {
        out.push(b',');
    }
}

#[inline(always)]
fn key(out: &mut Buffer, field: Field) -> &mut Buffer {
    separate(out);
    quoted(out, field.1);
    out.push(b':');
    out
}

/// For text that needs no escapes.
#[inline(always)]
fn quoted(out: &mut Buffer, text: &str) {
    out.push(b'"');
    out.extend_from_slice(text.as_bytes());
    out.push(b'"');
}

#[inline(always)]
fn string(out: &mut Buffer, text: &str) {
    // Without an early exit the search is vectorised, and nearly no text needs an escape.
    if text.bytes().fold(false, |needs, byte| needs | (byte < b' ') | (byte == b'"') | (byte == b'\\')) {
        // Writing to a vector cannot fail.
        drop(serde_json::to_writer(out, text));
    } else {
        quoted(out, text);
    }
}

fn integer32(out: &mut Buffer, number: impl itoa::Integer) {
    out.extend_from_slice(itoa::Buffer::new().format(number).as_bytes());
}

fn integer64(out: &mut Buffer, number: impl itoa::Integer) {
    quoted(out, itoa::Buffer::new().format(number));
}

fn float(out: &mut Buffer, number: f64) {
    match number {
        f64::INFINITY => quoted(out, "Infinity"),
        f64::NEG_INFINITY => quoted(out, "-Infinity"),
        _ if number.is_nan() => quoted(out, "NaN"),
        // Writing to a vector cannot fail.
        _ => drop(serde_json::to_writer(out, &number)),
    }
}

fn array<T: Copy>(out: &mut Buffer, field: Field, items: &[T], write: impl Fn(&mut Buffer, T)) {
    Json::list(out, field, |out| {
        for &item in items {
            separate(out);
            write(out, item);
        }
    });
}

impl Writer for Json {
    #[inline]
    fn root(out: &mut Buffer, body: impl FnOnce(&mut Buffer)) {
        out.push(b'{');
        body(out);
        out.push(b'}');
    }

    #[inline]
    fn message(out: &mut Buffer, field: Field, body: impl FnOnce(&mut Buffer)) {
        Self::root(key(out, field), body);
    }

    #[inline(always)]
    fn list(out: &mut Buffer, field: Field, items: impl FnOnce(&mut Buffer)) {
        key(out, field).push(b'[');
        items(out);
        out.push(b']');
    }

    #[inline]
    fn item<const WIDTH: usize>(out: &mut Buffer, _: Field, body: impl FnOnce(&mut Buffer)) {
        separate(out);
        Self::root(out, body);
    }

    fn string_item(out: &mut Buffer, _: Field, text: &str) {
        separate(out);
        string(out, text);
    }

    fn items(out: &mut Buffer, items: &[u8]) {
        // In an empty buffer, the first item got a comma too.
        if let Some(items) = items.strip_prefix(b",") {
            separate(out);
            out.extend_from_slice(items);
        }
    }

    #[inline(always)]
    fn string(out: &mut Buffer, field: Field, text: &str) {
        string(key(out, field), text);
    }

    fn id<const N: usize>(out: &mut Buffer, field: Field, id: [u8; N]) {
        let digit = |nibble: u8| if nibble < 10 { b'0' + nibble } else { b'a' + nibble - 10 };
        key(out, field).push(b'"');
        out.extend_from_slice(id.map(|byte| [digit(byte >> 4), digit(byte & 15)]).as_flattened());
        out.push(b'"');
    }

    fn bool(out: &mut Buffer, field: Field, flag: bool) {
        key(out, field).extend_from_slice(if flag { b"true" } else { b"false" });
    }

    fn uint32(out: &mut Buffer, field: Field, number: u32) {
        integer32(key(out, field), number);
    }

    fn sint32(out: &mut Buffer, field: Field, number: i32) {
        integer32(key(out, field), number);
    }

    fn fixed32(out: &mut Buffer, field: Field, number: u32) {
        integer32(key(out, field), number);
    }

    fn int64(out: &mut Buffer, field: Field, number: i64) {
        integer64(key(out, field), number);
    }

    fn fixed64(out: &mut Buffer, field: Field, number: u64) {
        integer64(key(out, field), number);
    }

    fn sfixed64(out: &mut Buffer, field: Field, number: i64) {
        integer64(key(out, field), number);
    }

    fn double(out: &mut Buffer, field: Field, number: f64) {
        float(key(out, field), number);
    }

    fn uint32s(out: &mut Buffer, field: Field, numbers: &[u32]) {
        array(out, field, numbers, integer32);
    }

    fn uint64s(out: &mut Buffer, field: Field, numbers: &[u64]) {
        array(out, field, numbers, integer64);
    }

    fn fixed64s(out: &mut Buffer, field: Field, numbers: &[u64]) {
        array(out, field, numbers, integer64);
    }

    fn doubles(out: &mut Buffer, field: Field, numbers: &[f64]) {
        array(out, field, numbers, float);
    }
}
