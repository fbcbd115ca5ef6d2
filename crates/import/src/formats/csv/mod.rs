//! The CSV of rocprofv3, `rocpd convert` and rocprof, also after a spreadsheet has saved it. Each file holds one kind
//! of record, which is known from its header.

mod assemble;
mod header;
mod numbers;
mod records;
mod rows;

use std::io::{BufRead, BufReader, Read};

pub use self::assemble::assemble;
use self::header::{Column, Header, Layout};
use self::records::{Parts, Reader, Row};
use self::rows::{Cell, Lines, Shape};
use super::{Format, Parsed};
use crate::error::{ParseError, Result, parse_error};
use crate::limits;

pub const FORMAT: Format = Format {
    // Any text, since titles may come before the header.
    recognises: |start| !start.iter().take(32).any(|byte| *byte == 0),
    read: |content| read(content.stream).map(Parsed::Table),
};

/// How many lines of titles may come before the header.
const MAX_TITLES: u64 = 100;
/// No header is longer, even with every counter in it.
const HEADER_BYTES: usize = 1 << 20;

/// The records of one file.
pub struct Table {
    parts: Parts,
    /// Whether the file holds its whole run, as in rocprof's layout.
    is_whole_run: bool,
    pub note: Option<String>,
}

fn read(text: impl Read) -> Result<Table> {
    let mut lines = Lines::new(BufReader::with_capacity(64 << 10, text));
    let header = find_header(&mut lines)?;
    let first = lines.number + 1;
    let (mut reader, mut line, mut cells) = (Reader::new(&header), Vec::new(), Vec::new());
    loop {
        let number = lines.number + 1;
        let locate = |error: ParseError| error.at(format_args!("line {number}"));
        if !next_row(&mut lines, &header, &mut line, &mut cells).map_err(locate)? {
            break;
        }
        let row = Row { header: &header, line: &line, cells: &cells };
        if !row.is_padding() {
            reader.add(&row, lines.is_terminated).map_err(locate)?;
        }
    }
    let place = format!("lines {first} to {}, column {}", lines.number, Column::Start.name());
    let note = reader.rounding.check().map_err(|error| error.at(place))?;
    Ok(Table { parts: reader.parts, is_whole_run: header.layout == Layout::Rocprof, note })
}

fn find_header(lines: &mut Lines<impl BufRead>) -> Result<Header> {
    let mut line = Vec::new();
    while lines.number <= MAX_TITLES {
        let place = format!("line {}", lines.number + 1);
        line.clear();
        match lines.append(&mut line) {
            Ok(true) if line.len() <= HEADER_BYTES => {}
            Err(error) if line.len() <= HEADER_BYTES => return Err(error.at(place)),
            _ => break,
        }
        if let Some(header) = Header::of(&line).map_err(|error| error.at(place))? {
            return Ok(header);
        }
    }
    Err(super::unknown().at("no header from line 1 on"))
}

/// Reads a row into `line` and `cells`. Returns false at the end of the file.
fn next_row(
    lines: &mut Lines<impl BufRead>,
    header: &Header,
    line: &mut Vec<u8>,
    cells: &mut Vec<Cell>,
) -> Result<bool> {
    line.clear();
    if !lines.append(line)? {
        return Ok(false);
    }
    let (width, delimiter) = (header.titles.len(), header.delimiter);
    for _ in 0..limits::ROW_LINES {
        if let Some(at) = memchr::memchr(0, line) {
            return Err(parse_error!("the file is corrupt: byte {} of the row is zero", at + 1));
        }
        let shape = rows::split(line, delimiter, cells);
        let fits = cells.len() >= width && cells[width..].iter().all(Cell::is_empty);
        if shape == Shape::Valid && (fits || cells.iter().all(Cell::is_empty)) {
            return Ok(true);
        }
        let count = cells.len();
        // A stray quote suggests unescaped text. Without one, a row with the wrong number of cells is damaged.
        let is_odd =
            shape != Shape::Valid || count > width && cells.iter().any(|cell| cell.text(line).ends_with('"'));
        let free = header.free_text().filter(|_| is_odd);
        if free.is_some_and(|free| rows::split_around(line, delimiter, (free, width), cells)) {
            return Ok(true);
        }
        if shape == Shape::Valid && (lines.is_terminated || count > width) {
            return Err(parse_error!("the row has {count} cells, and the header has {width}"));
        }
        let is_in_text = header.free_text() == Some(count) || shape == Shape::UnclosedQuote;
        if lines.is_terminated && !is_in_text {
            return Err(parse_error!("cell {} has a stray quote", count + 1));
        }
        line.push(b'\n');
        if !lines.append(line)? {
            return Err(truncated());
        }
    }
    Err(parse_error!("a quote is not closed within the limit of {} lines", limits::ROW_LINES))
}

fn truncated() -> ParseError {
    ParseError::new("the file is truncated: it ends inside this row")
}
