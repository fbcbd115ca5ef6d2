//! Numbers as people read them.

use itertools::Itertools;

/// `1,234,567`.
pub fn count(count: f64) -> String {
    let digits = format!("{:.0}", count.abs());
    digits.as_bytes().rchunks(3).rev().map(String::from_utf8_lossy).join(",")
}

/// `0-3, 7, 9 and 120 more`: a few runs of numbers that come in any order.
pub fn numbers(numbers: &[u32]) -> String {
    const MAX_RUNS: usize = 6;
    let numbers = numbers.iter().copied().sorted().collect_vec();
    let runs: Vec<_> = numbers.chunk_by(|a, b| b - a == 1).take(MAX_RUNS).collect();
    let spell = |run: &&[u32]| match run {
        [first, .., last] => format!("{first}-{last}"),
        _ => run[0].to_string(),
    };
    let list = runs.iter().map(spell).join(", ");
    match numbers.len() - runs.iter().map(|run| run.len()).sum::<usize>() {
        0 => list,
        rest => format!("{list} and {} more", count(rest as f64)),
    }
}

/// `12.3 ms`.
pub fn seconds(seconds: f64) -> String {
    scaled(seconds * 1e9, "ns", &[(1e3, "µs"), (1e3, "ms"), (1e3, "s"), (60.0, "min"), (60.0, "h")])
}

/// `1.50 MiB`.
pub fn bytes(bytes: f64) -> String {
    scaled(bytes, "B", &[(1024.0, "KiB"), (1024.0, "MiB"), (1024.0, "GiB"), (1024.0, "TiB")])
}

/// `42.0%`, for a share from 0 to 1.
pub fn percent(share: f64) -> String {
    format!("{:.1}%", share * 100.0)
}

/// A bar of ten cells, for a share from 0 to 1.
pub fn bar(share: f64) -> String {
    let eighths = (share.clamp(0.0, 1.0) * 80.0).round() as usize;
    "█".repeat(eighths / 8) + ["", "▏", "▎", "▍", "▌", "▋", "▊", "▉"][eighths % 8]
}

/// Three significant digits, in the first unit that keeps the number under 1,000.
fn scaled(mut value: f64, smallest: &str, larger: &[(f64, &str)]) -> String {
    let mut unit = smallest;
    for (factor, name) in larger {
        if value < 999.5 {
            break;
        }
        (value, unit) = (value / factor, name);
    }
    let decimals = if unit == smallest { 0 } else { usize::from(value < 99.95) + usize::from(value < 9.995) };
    format!("{value:.decimals$} {unit}")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rounding_never_yields_a_fourth_digit() {
        assert_eq!([999.4e-6, 999.6e-6, 9.996, 99.96].map(seconds), ["999 µs", "1.00 ms", "10.0 s", "100 s"]);
        assert_eq!([0.0, 1000.0, 1536.0].map(bytes), ["0 B", "0.98 KiB", "1.50 KiB"]);
    }

    #[test]
    fn counts_are_grouped_in_threes() {
        assert_eq!([0.0, 999.0, 1e3, 12_345_678.0].map(count), ["0", "999", "1,000", "12,345,678"]);
    }
}
