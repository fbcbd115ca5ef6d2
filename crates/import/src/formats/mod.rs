//! The file formats of captures. To add one, write a module with a `FORMAT` and list it in [`FORMATS`].

mod archive;
pub mod csv;
mod json;
mod rocpd;

use crate::capture::Process;
use crate::content::{Content, PEEKED_BYTES};
use crate::error::{FileKind, ParseError, Result};

/// A file is read by the first format that recognises it. A run that was saved in several formats is also taken
/// from the first: only JSON has the statuses of calls, and CSV lacks their arguments too.
const FORMATS: &[Format] = &[json::FORMAT, rocpd::FORMAT, archive::FORMAT, csv::FORMAT];

pub struct Format {
    /// Whether a file that starts with these bytes is in this format. Names of files are not consulted.
    recognises: fn(&[u8]) -> bool,
    read: fn(Content) -> Result<Parsed>,
}

/// What one file holds.
pub enum Parsed {
    Processes(Vec<Process>),
    /// One kind of record, to be joined with the other tables in its folder.
    Table(csv::Table),
}

/// Reads a file. Also returns the index of its format in [`FORMATS`].
pub fn read(content: Content) -> Result<(usize, Parsed)> {
    if content.start.trim_ascii().is_empty() && content.start.len() < PEEKED_BYTES {
        return Err(ParseError::new("the file is empty").of_kind(FileKind::Unknown));
    }
    let index = FORMATS.iter().position(|format| (format.recognises)(&content.start));
    let index = index.ok_or_else(|| unknown().at("byte 0"))?;
    Ok((index, (FORMATS[index].read)(content)?))
}

fn unknown() -> ParseError {
    ParseError::new("unknown format: this is not rocprofv3's JSON, rocpd or CSV, nor rocprof's CSV")
        .of_kind(FileKind::Unknown)
}
