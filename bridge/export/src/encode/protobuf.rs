//! The binary form of OTLP, written in one pass: a message's length is filled in after its body.

use super::writer::{Field, KEY, Scalar, VALUE, Writer};

const VARINT: u8 = 0;
const FIXED64: u8 = 1;
const DELIMITED: u8 = 2;
const FIXED32: u8 = 5;

pub(super) struct Protobuf;

#[inline(always)]
fn varint(out: &mut Vec<u8>, mut number: u64) {
    while number >= 0x80 {
        out.push(number as u8 | 0x80);
        number >>= 7;
    }
    out.push(number as u8);
}

#[inline(always)]
fn varint_width(number: u64) -> usize {
    (number | 1).ilog2() as usize / 7 + 1
}

/// The bytes of a delimited field with a number below 16 and `length` bytes of content.
#[inline(always)]
fn delimited_width(length: usize) -> usize {
    length + if length < 0x80 { 2 } else { 1 + varint_width(length as u64) }
}

#[inline(always)]
fn tag(out: &mut Vec<u8>, field: Field, wire_type: u8) {
    varint(out, u64::from(field.0) << 3 | u64::from(wire_type));
}

#[inline(always)]
fn delimited<const WIDTH: usize>(out: &mut Vec<u8>, field: Field, body: impl FnOnce(&mut Vec<u8>)) {
    tag(out, field, DELIMITED);
    let at = out.len();
    out.extend_from_slice(&[0; WIDTH]);
    body(out);
    let length = out.len() - at - WIDTH;
    match (out.get_mut(at..at + WIDTH), length) {
        (Some([only]), ..0x80) => *only = length as u8,
        (Some([low, high]), 0x80..0x4000) => (*low, *high) = (length as u8 | 0x80, (length >> 7) as u8),
        _ => fit_length(out, at, WIDTH),
    }
}

/// Moves the body that follows the `reserved` bytes at `at`, so that its length fits exactly.
#[inline(never)]
fn fit_length(out: &mut Vec<u8>, at: usize, reserved: usize) {
    let body = at + reserved..out.len();
    let length = body.len();
    let width = varint_width(length as u64);
    out.resize(body.end.max(at + width + length), 0);
    out.copy_within(body, at + width);
    out.truncate(at + width + length);
    for (index, byte) in out.iter_mut().skip(at).take(width).enumerate() {
        *byte = (length >> (7 * index)) as u8 & 0x7f | if index + 1 < width { 0x80 } else { 0 };
    }
}

#[inline(always)]
fn header(out: &mut Vec<u8>, field: Field, length: usize) {
    if field.0 < 16 && length < 0x80 {
        out.extend_from_slice(&[field.0 << 3 | DELIMITED, length as u8]);
    } else {
        tag(out, field, DELIMITED);
        varint(out, length as u64);
    }
}

#[inline(always)]
fn bytes(out: &mut Vec<u8>, field: Field, bytes: &[u8]) {
    header(out, field, bytes.len());
    out.extend_from_slice(bytes);
}

/// An attribute whose lengths may take several bytes each.
#[inline(never)]
fn long_attribute(out: &mut Vec<u8>, number: u8, key: &str, value: Scalar<'_>, value_bytes: usize) {
    header(out, Field(number, ""), delimited_width(key.len()) + delimited_width(value_bytes));
    Protobuf::string(out, KEY, key);
    header(out, VALUE, value_bytes);
    value.write::<Protobuf>(out);
}

impl Writer for Protobuf {
    fn root(out: &mut Vec<u8>, body: impl FnOnce(&mut Vec<u8>)) {
        body(out);
    }

    #[inline(always)]
    fn message(out: &mut Vec<u8>, field: Field, body: impl FnOnce(&mut Vec<u8>)) {
        delimited::<1>(out, field, body);
    }

    #[inline(always)]
    fn list(out: &mut Vec<u8>, _: Field, items: impl FnOnce(&mut Vec<u8>)) {
        items(out);
    }

    #[inline(always)]
    fn item<const WIDTH: usize>(out: &mut Vec<u8>, field: Field, body: impl FnOnce(&mut Vec<u8>)) {
        delimited::<WIDTH>(out, field, body);
    }

    /// Its lengths are worked out beforehand, which for a constant key the compiler mostly does.
    #[inline(always)]
    fn attribute(out: &mut Vec<u8>, field: Field, key: &str, value: Scalar<'_>) {
        let value_bytes = match value {
            Scalar::Str(text) => delimited_width(text.len()),
            Scalar::Bool(_) => 2,
            Scalar::Int(number) => 1 + varint_width(number as u64),
            Scalar::Float(_) => 9,
        };
        if field.0 >= 16 || key.len() + value_bytes >= 0x80 - 4 {
            return long_attribute(out, field.0, key, value, value_bytes);
        }
        let [item, key_tag, value_tag] = [field, KEY, VALUE].map(|field| field.0 << 3 | DELIMITED);
        out.extend_from_slice(&[item, (4 + key.len() + value_bytes) as u8, key_tag, key.len() as u8]);
        out.extend_from_slice(key.as_bytes());
        out.extend_from_slice(&[value_tag, value_bytes as u8]);
        value.write::<Self>(out);
    }

    #[inline(always)]
    fn string(out: &mut Vec<u8>, field: Field, text: &str) {
        bytes(out, field, text.as_bytes());
    }

    #[inline(always)]
    fn id<const N: usize>(out: &mut Vec<u8>, field: Field, id: [u8; N]) {
        bytes(out, field, &id);
    }

    #[inline(always)]
    fn bool(out: &mut Vec<u8>, field: Field, flag: bool) {
        Self::int64(out, field, flag.into());
    }

    #[inline(always)]
    fn uint32(out: &mut Vec<u8>, field: Field, number: u32) {
        Self::int64(out, field, number.into());
    }

    fn sint32(out: &mut Vec<u8>, field: Field, number: i32) {
        Self::uint32(out, field, (number << 1 ^ number >> 31) as u32);
    }

    #[inline(always)]
    fn fixed32(out: &mut Vec<u8>, field: Field, number: u32) {
        tag(out, field, FIXED32);
        out.extend_from_slice(&number.to_le_bytes());
    }

    #[inline(always)]
    fn int64(out: &mut Vec<u8>, field: Field, number: i64) {
        tag(out, field, VARINT);
        varint(out, number as u64);
    }

    #[inline(always)]
    fn fixed64(out: &mut Vec<u8>, field: Field, number: u64) {
        tag(out, field, FIXED64);
        out.extend_from_slice(&number.to_le_bytes());
    }

    fn sfixed64(out: &mut Vec<u8>, field: Field, number: i64) {
        Self::fixed64(out, field, number as u64);
    }

    #[inline(always)]
    fn double(out: &mut Vec<u8>, field: Field, number: f64) {
        Self::fixed64(out, field, number.to_bits());
    }

    fn uint64s(out: &mut Vec<u8>, field: Field, numbers: &[u64]) {
        delimited::<1>(out, field, |out| numbers.iter().for_each(|&number| varint(out, number)));
    }

    fn fixed64s(out: &mut Vec<u8>, field: Field, numbers: &[u64]) {
        delimited::<2>(out, field, |out| out.extend(numbers.iter().flat_map(|number| number.to_le_bytes())));
    }

    fn doubles(out: &mut Vec<u8>, field: Field, numbers: &[f64]) {
        delimited::<2>(out, field, |out| out.extend(numbers.iter().flat_map(|number| number.to_le_bytes())));
    }
}
