//! The binary form of OTLP, written in one pass: a message's length is filled in after its body.

use super::buffer::{Buffer, Window};
use super::writer::{BOOL, DOUBLE, Field, INT, KEY, STRING, Scalar, VALUE, Writer};

const VARINT: u8 = 0;
const FIXED64: u8 = 1;
const DELIMITED: u8 = 2;
const FIXED32: u8 = 5;

/// With its tags, its lengths and a number, such a key fits a window of 48 bytes.
const SHORT_KEY: usize = 31;

pub(super) struct Protobuf;

impl<const N: usize> Window<'_, N> {
    /// Up to 10 bytes.
    #[inline(always)]
    fn varint(&mut self, mut number: u64) {
        while number >= 0x80 {
            self.put(&[number as u8 | 0x80]);
            number >>= 7;
        }
        self.put(&[number as u8]);
    }

    /// Up to 2 bytes.
    #[inline(always)]
    fn tag(&mut self, field: Field, wire_type: u8) {
        self.varint(u64::from(field.0) << 3 | u64::from(wire_type));
    }
}

#[inline(always)]
fn varint_width(number: u64) -> usize {
    (number | 1).ilog2() as usize / 7 + 1
}

/// The bytes of a delimited field with a number below 16 and `length` bytes of content.
#[inline(always)]
fn delimited_width(length: usize) -> usize {
    1 + varint_width(length as u64) + length
}

#[inline(always)]
fn delimited<const WIDTH: usize>(out: &mut Buffer, field: Field, body: impl FnOnce(&mut Buffer)) {
    out.window::<8>(|window| {
        window.tag(field, DELIMITED);
        window.put(&[0; WIDTH]);
    });
    let at = out.len() - WIDTH;
    body(out);
    let length = out.len() - at - WIDTH;
    match (out.written().get_mut(at..at + WIDTH), length) {
        (Some([only]), ..0x80) => *only = length as u8,
        (Some([low, high]), 0x80..0x4000) => (*low, *high) = (length as u8 | 0x80, (length >> 7) as u8),
        _ => fit_length(out, at, WIDTH),
    }
}

/// Moves the body that follows the `reserved` bytes at `at`, so that its length fits exactly.
#[inline(never)]
fn fit_length(out: &mut Buffer, at: usize, reserved: usize) {
    let body = at + reserved..out.len();
    let length = body.len();
    let width = varint_width(length as u64);
    (reserved..width).for_each(|_| out.push(0));
    out.written().copy_within(body, at + width);
    out.truncate(at + width + length);
    for (index, byte) in out.written().iter_mut().skip(at).take(width).enumerate() {
        *byte = (length >> (7 * index)) as u8 & 0x7f | if index + 1 < width { 0x80 } else { 0 };
    }
}

#[inline(always)]
fn header(out: &mut Buffer, field: Field, length: usize) {
    out.window::<16>(|window| {
        window.tag(field, DELIMITED);
        window.varint(length as u64);
    });
}

#[inline(always)]
fn fixed<const N: usize>(out: &mut Buffer, field: Field, wire_type: u8, bytes: [u8; N]) {
    out.window::<16>(|window| {
        window.tag(field, wire_type);
        window.put(&bytes);
    });
}

fn varints(out: &mut Buffer, field: Field, numbers: &[impl Copy + Into<u64>]) {
    delimited::<1>(out, field, |out| {
        numbers.iter().for_each(|&number| out.window::<16>(|window| window.varint(number.into())))
    });
}

/// An attribute whose lengths may take several bytes each.
#[inline(never)]
fn long_attribute(out: &mut Buffer, number: u8, key: &str, value: Scalar<'_>) {
    let value_bytes = match value {
        Scalar::Str(text) => delimited_width(text.len()),
        Scalar::Bool(_) => 2,
        Scalar::Int(number) => 1 + varint_width(number as u64),
        Scalar::Float(_) => 9,
    };
    header(out, Field(number, ""), delimited_width(key.len()) + delimited_width(value_bytes));
    Protobuf::string(out, KEY, key);
    header(out, VALUE, value_bytes);
    value.write::<Protobuf>(out);
}

impl Writer for Protobuf {
    fn root(out: &mut Buffer, body: impl FnOnce(&mut Buffer)) {
        body(out);
    }

    #[inline(always)]
    fn message(out: &mut Buffer, field: Field, body: impl FnOnce(&mut Buffer)) {
        delimited::<1>(out, field, body);
    }

    #[inline(always)]
    fn list(out: &mut Buffer, _: Field, items: impl FnOnce(&mut Buffer)) {
        items(out);
    }

    #[inline(always)]
    fn item<const WIDTH: usize>(out: &mut Buffer, field: Field, body: impl FnOnce(&mut Buffer)) {
        delimited::<WIDTH>(out, field, body);
    }

    fn string_item(out: &mut Buffer, field: Field, text: &str) {
        Self::string(out, field, text);
    }

    fn items(out: &mut Buffer, items: &[u8]) {
        out.extend_from_slice(items);
    }

    /// For a constant key, this comes down to a few stores.
    #[inline(always)]
    fn attribute(out: &mut Buffer, field: Field, key: &str, value: Scalar<'_>) {
        let text = if let Scalar::Str(text) = value { text } else { "" };
        if field.0 >= 16 || key.len() > SHORT_KEY || key.len() + text.len() >= 0x80 - 6 {
            return long_attribute(out, field.0, key, value);
        }
        out.window::<48>(
            #[inline(always)]
            |window| {
                let [item, key_tag, value_tag] = [field, KEY, VALUE].map(|field| field.0 << 3 | DELIMITED);
                window.put(&[item, 0, key_tag, key.len() as u8]);
                window.put(key.as_bytes());
                window.put(&[value_tag, 0]);
                let value_start = window.used();
                match value {
                    Scalar::Str(_) => window.put(&[STRING.0 << 3 | DELIMITED, text.len() as u8]),
                    Scalar::Bool(flag) => window.put(&[BOOL.0 << 3 | VARINT, flag.into()]),
                    Scalar::Int(number) => {
                        window.tag(INT, VARINT);
                        window.varint(number as u64);
                    }
                    Scalar::Float(number) => {
                        window.tag(DOUBLE, FIXED64);
                        window.put(&number.to_le_bytes());
                    }
                }
                let end = window.used() + text.len();
                window.set(1, (end - 2) as u8);
                window.set(value_start - 1, (end - value_start) as u8);
            },
        );
        if !text.is_empty() {
            out.extend_from_slice(text.as_bytes());
        }
    }

    #[inline(always)]
    fn string(out: &mut Buffer, field: Field, text: &str) {
        header(out, field, text.len());
        out.extend_from_slice(text.as_bytes());
    }

    #[inline(always)]
    fn id<const N: usize>(out: &mut Buffer, field: Field, id: [u8; N]) {
        const { assert!(N <= 16) };
        out.window::<20>(|window| {
            window.tag(field, DELIMITED);
            window.put(&[N as u8]);
            window.put(&id);
        });
    }

    #[inline(always)]
    fn bool(out: &mut Buffer, field: Field, flag: bool) {
        Self::int64(out, field, flag.into());
    }

    #[inline(always)]
    fn uint32(out: &mut Buffer, field: Field, number: u32) {
        Self::int64(out, field, number.into());
    }

    fn sint32(out: &mut Buffer, field: Field, number: i32) {
        Self::uint32(out, field, (number << 1 ^ number >> 31) as u32);
    }

    #[inline(always)]
    fn fixed32(out: &mut Buffer, field: Field, number: u32) {
        fixed(out, field, FIXED32, number.to_le_bytes());
    }

    #[inline(always)]
    fn int64(out: &mut Buffer, field: Field, number: i64) {
        out.window::<16>(|window| {
            window.tag(field, VARINT);
            window.varint(number as u64);
        });
    }

    #[inline(always)]
    fn fixed64(out: &mut Buffer, field: Field, number: u64) {
        fixed(out, field, FIXED64, number.to_le_bytes());
    }

    fn sfixed64(out: &mut Buffer, field: Field, number: i64) {
        Self::fixed64(out, field, number as u64);
    }

    #[inline(always)]
    fn double(out: &mut Buffer, field: Field, number: f64) {
        Self::fixed64(out, field, number.to_bits());
    }

    fn uint32s(out: &mut Buffer, field: Field, numbers: &[u32]) {
        varints(out, field, numbers);
    }

    fn uint64s(out: &mut Buffer, field: Field, numbers: &[u64]) {
        varints(out, field, numbers);
    }

    fn fixed64s(out: &mut Buffer, field: Field, numbers: &[u64]) {
        delimited::<2>(out, field, |out| {
            numbers.iter().for_each(|number| out.extend_from_slice(&number.to_le_bytes()))
        });
    }

    fn doubles(out: &mut Buffer, field: Field, numbers: &[f64]) {
        delimited::<2>(out, field, |out| {
            numbers.iter().for_each(|number| out.extend_from_slice(&number.to_le_bytes()))
        });
    }
}
