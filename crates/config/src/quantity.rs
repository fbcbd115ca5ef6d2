//! Numbers, durations and sizes, each with a bound that keeps later arithmetic from overflowing.

use std::ops::RangeInclusive;
use std::time::Duration;

use bytesize::ByteSize;
use humantime::DurationError;

use crate::Invalid;

/// No duration in the settings is longer.
pub const MAX_DURATION: Duration = Duration::from_secs(24 * 60 * 60);

const MAX_SIZE: u64 = 1 << 50;

/// Reads a number and its unit, such as `500ms`, `1.5s` or `2m`, up to [`MAX_DURATION`].
pub fn parse_duration(text: &str) -> Result<Duration, Invalid> {
    // humantime also adds up several terms, and panics on some sums that overflow.
    let unit = text.trim_start_matches(|c: char| c.is_ascii_digit() || c == '.');
    let cause = match (!unit.contains(char::is_numeric)).then(|| humantime::parse_duration(text)) {
        Some(Ok(duration)) if duration <= MAX_DURATION => return Ok(duration),
        Some(Ok(_)) => "is longer than 24h",
        Some(Err(DurationError::NumberOverflow)) => "is longer than 24h, or has too fine a fraction",
        _ => "is not a duration with a unit, such as 500ms, 5s or 2m",
    };
    Err(Invalid::value(text, cause))
}

pub(crate) fn size(text: &str) -> Result<u64, Invalid> {
    match text.parse() {
        Ok(ByteSize(bytes @ 1..=MAX_SIZE)) => Ok(bytes),
        Ok(_) => Err(Invalid::value(text, "is not between 1 byte and 1024TiB")),
        Err(_) => Err(Invalid::value(text, "is not a size, such as 500MB or 2GiB")),
    }
}

/// Digits alone. The result saturates.
fn whole_number(text: &str) -> Option<u64> {
    (!text.is_empty() && text.bytes().all(|b| b.is_ascii_digit())).then(|| text.parse().unwrap_or(u64::MAX))
}

pub(crate) fn count(text: &str, range: RangeInclusive<u32>) -> Result<u32, Invalid> {
    whole_number(text).and_then(|n| u32::try_from(n).ok()).filter(|n| range.contains(n)).ok_or_else(|| {
        Invalid::value(text, format_args!("is not a whole number from {} to {}", range.start(), range.end()))
    })
}

/// A standard limit. The specification sets no upper bound, so a huge one is cut and not refused.
pub(crate) fn limit(text: &str, min: u64) -> Result<usize, Invalid> {
    whole_number(text)
        .filter(|n| *n >= min)
        .map(|n| n.min(i32::MAX as u64) as usize)
        .ok_or_else(|| Invalid::value(text, format_args!("is not a whole number of at least {min}")))
}

/// A standard duration, cut to [`MAX_DURATION`].
pub(crate) fn milliseconds(text: &str) -> Result<Duration, Invalid> {
    whole_number(text)
        .map(|n| Duration::from_millis(n).min(MAX_DURATION))
        .ok_or_else(|| Invalid::value(text, "is not a whole number of milliseconds"))
}

pub(crate) fn ratio(text: &str) -> Result<f64, Invalid> {
    let ratio = text.parse().ok().filter(|ratio| (0.0..=1.0).contains(ratio));
    ratio.ok_or_else(|| Invalid::value(text, "is not a number from 0 to 1"))
}

/// A share with its sign, since a bare 1 could mean 1% or everything.
pub(crate) fn percentage(text: &str) -> Result<f64, Invalid> {
    let percent = text.strip_suffix('%').and_then(|number| number.trim_end().parse::<f64>().ok());
    let share = percent.map(|percent| percent / 100.0).filter(|share| (0.0..=1.0).contains(share));
    share.ok_or_else(|| Invalid::value(text, "is not a percentage from 0% to 100%, such as 1%"))
}

pub(crate) fn boolean(text: &str) -> Result<bool, Invalid> {
    text.to_ascii_lowercase().parse().map_err(|_| Invalid::value(text, "is neither true nor false"))
}
