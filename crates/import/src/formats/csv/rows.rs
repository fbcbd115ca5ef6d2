//! Splits text into lines, and lines into cells.
//!
//! The `csv` crate will not do: rocprofv3 puts the application's text between quotes without escaping those
//! within it, and such a row can only be read from both of its ends.

use std::borrow::Cow;
use std::io::{BufRead, ErrorKind};
use std::ops::Range;

use crate::error::{ParseError, Result};
use crate::limits;

/// Lines that end in LF, CRLF or CR.
pub struct Lines<R> {
    stream: R,
    /// The number of the last line that was read.
    pub number: u64,
    /// Whether that line had a line break.
    pub is_terminated: bool,
    is_after_return: bool,
}

impl<R: BufRead> Lines<R> {
    pub fn new(stream: R) -> Self {
        Self { stream, number: 0, is_terminated: true, is_after_return: false }
    }

    /// Appends the next line to `line`. Returns false at the end of the file.
    pub fn append(&mut self, line: &mut Vec<u8>) -> Result<bool> {
        let before = line.len();
        loop {
            let bytes = match self.stream.fill_buf() {
                Err(why) if why.kind() == ErrorKind::Interrupted => continue,
                bytes => bytes?,
            };
            if std::mem::take(&mut self.is_after_return) && bytes.starts_with(b"\n") {
                self.stream.consume(1);
                continue;
            }
            let end = memchr::memchr2(b'\n', b'\r', bytes);
            let (length, is_over) = (end.unwrap_or(bytes.len()), bytes.is_empty());
            line.extend_from_slice(&bytes[..length]);
            self.is_after_return = bytes.get(length) == Some(&b'\r');
            self.stream.consume(length + usize::from(end.is_some()));
            if line.len() > limits::FIELD_BYTES {
                return Err(ParseError::too_large("the row"));
            } else if is_over && line.len() == before {
                return Ok(false);
            } else if is_over || end.is_some() {
                (self.number, self.is_terminated) = (self.number + 1, !is_over);
                return Ok(true);
            }
        }
    }
}

/// Where a cell's content lies in its line.
#[derive(Clone)]
pub struct Cell {
    range: Range<usize>,
    /// Whether two quotes in it stand for one.
    is_escaped: bool,
}

impl Cell {
    pub fn is_empty(&self) -> bool {
        self.range.is_empty()
    }

    pub fn text<'a>(&self, line: &'a [u8]) -> Cow<'a, str> {
        let text = String::from_utf8_lossy(&line[self.range.clone()]);
        if self.is_escaped { text.replace("\"\"", "\"").into() } else { text }
    }
}

/// How a line fits RFC 4180.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Shape {
    Valid,
    /// It ends inside quotes.
    UnclosedQuote,
    /// Something follows a closing quote.
    StrayQuote,
}

/// Fills `cells` with those of `line`, up to the first error. Spaces around cells are dropped.
pub fn split(line: &[u8], delimiter: u8, cells: &mut Vec<Cell>) -> Shape {
    let skip_spaces = |from: usize| from + line[from..].iter().take_while(|byte| **byte == b' ').count();
    cells.clear();
    let mut at = 0;
    while at <= line.len() && cells.len() <= limits::COLUMNS {
        at = skip_spaces(at);
        if line.get(at) != Some(&b'"') {
            let length = line[at..].iter().position(|byte| *byte == delimiter).unwrap_or(line.len() - at);
            cells.push(Cell {
                range: at..at + line[at..at + length].trim_ascii_end().len(),
                is_escaped: false,
            });
            at += length + 1;
            continue;
        }
        let (start, mut is_escaped) = (at + 1, false);
        at = start;
        let end = loop {
            let Some(found) = memchr::memchr(b'"', &line[at..]) else { return Shape::UnclosedQuote };
            at += found + 1;
            if line.get(at) != Some(&b'"') {
                break at - 1;
            }
            (at, is_escaped) = (at + 1, true);
        };
        at = skip_spaces(at);
        if line.get(at).is_some_and(|byte| *byte != delimiter) {
            return Shape::StrayQuote;
        }
        cells.push(Cell { range: start..end, is_escaped });
        at += 1;
    }
    Shape::Valid
}

/// Splits a row of `width` cells in which the one at `free` is quoted and may hold anything, and no other holds a
/// delimiter. Returns whether the line is such a row.
pub fn split_around(
    line: &[u8],
    delimiter: u8,
    (free, width): (usize, usize),
    cells: &mut Vec<Cell>,
) -> bool {
    let marks = || memchr::memchr_iter(delimiter, line);
    let mut bounds: Vec<_> = marks().rev().take(width - 1 - free).collect();
    bounds.extend(marks().take(free).collect::<Vec<_>>().into_iter().rev());
    bounds.reverse();
    if bounds.len() + 1 != width || !bounds.is_sorted_by(|left, right| left < right) {
        return false;
    }
    let starts = [0].into_iter().chain(bounds.iter().map(|bound| bound + 1));
    let cell = |(index, (start, end)): (usize, (usize, usize))| {
        let range = match &line[start..end] {
            [b'"', .., b'"'] => start + 1..end - 1,
            _ if index == free => return None,
            _ => start..end,
        };
        let is_valid =
            index == free || line[range.clone()] == *b"\"\"" || !line[range.clone()].contains(&b'"');
        is_valid.then_some(Cell { range, is_escaped: false })
    };
    let found: Option<Vec<_>> =
        starts.zip(bounds.iter().copied().chain([line.len()])).enumerate().map(cell).collect();
    found.map(|found| *cells = found).is_some()
}
