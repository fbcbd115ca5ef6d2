//! An amount of a trace, in spans and in bytes on the wire.

use std::ops::Add;

use rocm_otel_model::Value;

/// No span takes more than this on the wire, apart from its names, its counters and its trace state.
pub(crate) const SPAN_BYTES: u32 = 520;
pub(crate) const LINK_BYTES: u32 = 40;
/// What a span's ids, times, flags and status take.
pub(crate) const HEAD_BYTES: u32 = 96;

/// The most that an attribute takes, unless it is a list.
pub(crate) fn attribute_bytes(key: &str, value: Value) -> usize {
    key.len() + if let Value::Str(text) = value { 12 + text.len() } else { 17 }
}

#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Size {
    pub(crate) spans: u32,
    pub(crate) bytes: u32,
}

impl Size {
    pub(crate) fn one(bytes: u32) -> Self {
        Self { spans: 1, bytes }
    }

    pub(crate) fn times(self, count: u32) -> Self {
        Self { spans: self.spans.saturating_mul(count), bytes: self.bytes.saturating_mul(count) }
    }

    /// Splits off `wanted`, or as much of it as there is.
    pub(crate) fn take(&mut self, wanted: Self) -> Self {
        let taken = self.min(wanted);
        *self = self.less(taken);
        taken
    }

    pub(crate) fn part(self, parts: u32) -> Self {
        Self { spans: self.spans / parts, bytes: self.bytes / parts }
    }

    pub(crate) fn fits(self, room: Self) -> bool {
        self.spans <= room.spans && self.bytes <= room.bytes
    }

    pub(crate) fn less(self, other: Self) -> Self {
        Self { spans: self.spans.saturating_sub(other.spans), bytes: self.bytes.saturating_sub(other.bytes) }
    }

    pub(crate) fn min(self, other: Self) -> Self {
        Self { spans: self.spans.min(other.spans), bytes: self.bytes.min(other.bytes) }
    }
}

impl Add for Size {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self { spans: self.spans.saturating_add(other.spans), bytes: self.bytes.saturating_add(other.bytes) }
    }
}
