//! Parses numbers as the profiler and spreadsheets write them, and detects timestamps that a spreadsheet rounded.

use std::borrow::Cow;

use crate::error::{Result, parse_error, quoted};
use crate::parse;

/// How many digits of a number a spreadsheet keeps.
const KEPT_DIGITS: u32 = 15;
const ADVICE: &str = "use the profiler's own file, or load its columns into the spreadsheet as text";

/// Rewrites `text` with a decimal point and no thousands separators.
///
/// A single comma is a decimal comma, unless commas delimit the file. A single point is a decimal point, except in an
/// integer in a file that commas don't delimit, where it separates thousands.
fn normal(text: &str, delimiter: u8, is_integer: bool) -> Cow<'_, str> {
    if text.bytes().all(|byte| byte.is_ascii_digit()) {
        return text.into();
    }
    let text = text.trim_start_matches(['\'', '=']).trim_matches('"');
    let groups = |mark: char| {
        let whole = text.split(if mark == '.' { ',' } else { '.' }).next().unwrap_or_default();
        let mut parts = whole.trim_start_matches('-').split(mark);
        let leads =
            parts.next().is_some_and(|first| (1..=3).contains(&first.len()) && !first.starts_with('0'));
        leads
            && whole.contains(mark)
            && parts.all(|part| part.len() == 3 && part.bytes().all(|byte| byte.is_ascii_digit()))
    };
    let is_plain = |mark, other| text.matches(mark).count() > 1 || text.contains(other);
    let thousands = match () {
        () if groups(',') && (is_plain(',', '.') || delimiter == b',' || is_integer) => ',',
        () if groups('.')
            && (is_plain('.', ',') || is_integer && (delimiter != b',' || !text.ends_with(".000"))) =>
        {
            '.'
        }
        () => ' ',
    };
    text.replace([thousands, ' ', '\'', '’', '\u{a0}', '\u{202f}'], "").replace(',', ".").into()
}

pub fn integer(text: &str, delimiter: u8) -> Result<u64> {
    if let Some(number) = parse::number(text) {
        return Ok(number);
    }
    let normal = normal(text, delimiter, true);
    let (mantissa, exponent) = normal.split_once(['e', 'E']).unwrap_or((&normal, "0"));
    let (integer, fraction) = mantissa.split_once('.').unwrap_or((mantissa, ""));
    let is_digits =
        !integer.is_empty() && integer.bytes().chain(fraction.bytes()).all(|byte| byte.is_ascii_digit());
    let no_number = || parse_error!("{} is not a whole number", quoted(text));
    let exponent: usize = exponent.parse().ok().filter(|_| is_digits).ok_or_else(no_number)?;
    match fraction.split_at_checked(exponent) {
        Some((rest, zeros)) if zeros.bytes().all(|byte| byte == b'0') => {
            format!("{integer}{rest}").parse().map_err(|_| no_number())
        }
        Some(_) => Err(no_number()),
        None => Err(parse_error!(
            "{} was rounded to scientific notation, as a spreadsheet does when it saves, and its digits are lost; {ADVICE}",
            quoted(text)
        )),
    }
}

pub fn float(text: &str, delimiter: u8) -> Result<f64> {
    let number = text.parse().or_else(|_| normal(text, delimiter, false).parse());
    number.map_err(|_| parse_error!("{} is not a number", quoted(text)))
}

/// Detects rounding from all of a file's timestamps, since no single one shows it.
#[derive(Default)]
pub struct Rounding {
    /// The records, not counting repeats, and how many of them have no length.
    records: u64,
    instants: u64,
    last: (u64, u64),
    /// The most significant digits of any timestamp, and the fewest digits.
    most_significant: u32,
    fewest_digits: Option<u32>,
}

impl Rounding {
    pub fn observe(&mut self, start: u64, end: u64, may_be_instant: bool) {
        self.instants += u64::from(start == end && start != 0 && !may_be_instant);
        self.records += u64::from(std::mem::replace(&mut self.last, (start, end)) != (start, end));
        for time in [start, end].into_iter().filter(|time| *time != 0) {
            let digits = time.ilog10() + 1;
            let zeros = (1..digits).take_while(|&power| time % 10_u64.pow(power) == 0).count() as u32;
            self.most_significant = self.most_significant.max(digits - zeros);
            self.fewest_digits = Some(self.fewest_digits.map_or(digits, |fewest| fewest.min(digits)));
        }
    }

    /// Fails if the times are of no use, and returns a note if they may be a little off.
    pub fn check(&self) -> Result<Option<String>> {
        let (kept, digits) = (self.most_significant, self.fewest_digits.unwrap_or(0));
        let lost = digits.saturating_sub(kept);
        if lost >= 4 && digits >= 10 && 2 * self.instants >= self.records.max(1) {
            return Err(parse_error!(
                "the timestamps were rounded to {kept} digits, as a spreadsheet does, so records have lost their lengths; {ADVICE}"
            ));
        }
        // Two timestamps both end in 0 by chance once in a hundred files, and some clocks tick in tens.
        let is_suspect = kept == KEPT_DIGITS && lost > 0 && self.records >= 2
            || lost >= 3 && digits >= 12 && kept >= 5 && self.records >= 2;
        Ok(is_suspect.then(|| {
            format!(
                "every timestamp has only zeros after {kept} digits. If a spreadsheet rounded them, times are off by up to {} ns",
                10_u64.pow(lost)
            )
        }))
    }
}
