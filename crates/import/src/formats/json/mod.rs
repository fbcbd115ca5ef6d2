//! rocprofv3's JSON. Records refer to names by number, and the tables of names may come after them. So the numbers are
//! resolved when the process's object ends.

/// Reads an object from a [`Scanner`]. Each arm reads the value of its key, and other values are skipped.
macro_rules! read_object {
    ($json:ident, $($key:pat $(if $guard:expr)? => $read:expr,)*) => {{
        $json.object()?;
        while let Some(key) = $json.key()? {
            match key {
                $($key $(if $guard)? => $read,)*
                _ => $json.skip()?,
            }
        }
    }};
}

mod records;
mod scanner;
mod tables;

use std::io::Read;

use self::records::Records;
pub use self::scanner::Scanner;
use self::tables::Tables;
pub use self::tables::agent;
use super::{Format, Parsed};
use crate::capture::Process;
use crate::error::{FileKind, ParseError, Result};
use crate::parse;

pub const FORMAT: Format = Format {
    recognises: |start| start.trim_ascii_start().starts_with(b"{"),
    read: |content| read(content.stream).map(Parsed::Processes),
};

const ROOT: &str = "rocprofiler-sdk-tool";

fn read(stream: impl Read) -> Result<Vec<Process>> {
    let json = &mut Scanner::new(stream, 128 << 10);
    let (mut processes, mut is_capture) = (Vec::new(), false);
    // Several captures may have been concatenated.
    let mut read_all = || {
        while !json.is_done()? {
            json.member(ROOT, |json| {
                is_capture = true;
                json.each(|json| process(json).map(|process| processes.push(process)))
            })?;
            if !is_capture {
                break;
            }
        }
        Ok::<_, ParseError>(())
    };
    match (read_all(), is_capture) {
        (Ok(()), true) => Ok(processes),
        (Ok(()), false) => {
            let cause = format!("unknown format: this JSON has no \"{ROOT}\", so it is not rocprofv3's");
            Err(ParseError::new(cause).at("at the top level").of_kind(FileKind::Foreign))
        }
        (Err(error), true) => Err(error),
        (Err(error), false) => Err(error.of_kind(FileKind::Unknown)),
    }
}

fn process(json: &mut Scanner) -> Result<Process> {
    let (mut process, mut tables, mut records) = (Process::default(), Tables::default(), Records::default());
    json.object()?;
    while let Some(key) = json.key()? {
        let section = String::from_utf8_lossy(&key[..key.len().min(48)]).into_owned();
        match section.as_str() {
            "metadata" => metadata(json, &mut process),
            "agents" => {
                json.each(|json| agent(json)?.add_to(&mut process.agents).map_err(|it| json.locate(it)))
            }
            "counters" => json.each(|json| tables.counter(json)),
            "strings" => tables.strings(json),
            "kernel_symbols" => json.each(|json| tables.kernel_symbol(json)),
            "buffer_records" | "callback_records" => records.arrays(json, &section, &mut process),
            _ => json.skip(),
        }
        .map_err(|error| error.at(format_args!("in {section}")))?;
    }
    records::resolve(records, &tables, &mut process)?;
    Ok(process)
}

/// The command line and the configuration are skipped unread.
fn metadata(json: &mut Scanner, process: &mut Process) -> Result<()> {
    read_object! { json,
        b"pid" => process.pid = Some(parse::to_u32(json.integer()?)),
        b"node" => read_object! { json,
            b"hostname" => process.host.name = json.text()?.into_owned(),
            b"machine_id" => process.host.machine_id = json.text()?.into_owned(),
        },
    }
    Ok(())
}

/// `{"handle": 7}`, or the number alone, or an address as text.
#[inline]
fn handle(json: &mut Scanner) -> Result<u64> {
    if json.is_at_text()? {
        let number = parse::number(&json.text()?);
        return number.ok_or_else(|| json.locate(ParseError::new("expected a number in this string")));
    } else if !json.is_at_object()? {
        return json.integer();
    }
    let mut handle = 0;
    read_object!(json, b"handle" => handle = json.integer()?,);
    Ok(handle)
}
