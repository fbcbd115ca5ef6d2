//! rocpd, the SQLite format of rocprofv3 and rocprofiler-systems, in schema 3.
//!
//! Each writer's tables share a suffix, and ids are valid only among those tables. Views vary by writer, so only base
//! tables are read. They are joined here and not in SQL, which keeps the time linear in the rows.

mod database;
mod lookups;
mod records;

use self::database::{Database, Tables};
use self::lookups::Lookups;
use super::{Format, Parsed};
use crate::capture::Process;
use crate::content::Content;
use crate::error::{FileKind, ParseError, Result, parse_error, quoted};

pub const FORMAT: Format = Format {
    // A file that is cut off within the signature is reported as a truncated database.
    recognises: |start| start.starts_with(SIGNATURE) || start.len() > 6 && SIGNATURE.starts_with(start),
    read: |content| read(content).map(Parsed::Processes),
};

const SIGNATURE: &[u8] = b"SQLite format 3\0";
const SCHEMA: u32 = 3;

fn check_schema(tables: Tables) -> Result<()> {
    let mut version = String::new();
    tables.scan("metadata", &["tag", "value"], |row| {
        if row.text("tag") == "schema_version" {
            version = row.text("value").into_owned();
        }
        Ok(())
    })?;
    let cause = match version.trim().split('.').next().and_then(|major| major.parse::<u32>().ok()) {
        Some(SCHEMA) => match ["string", "event"].into_iter().find(|table| !tables.has(table)) {
            Some(table) => format!("the table {} is missing", tables.name(table)),
            None => return Ok(()),
        },
        Some(major) if major > SCHEMA => format!(
            "the rocpd schema version {} is newer than this rocm-otel reads, which is {SCHEMA}; upgrade it, or \
             have `rocpd convert` write CSV",
            quoted(&version)
        ),
        _ => {
            format!("the rocpd schema version {} is unknown; rocm-otel reads {SCHEMA}", quoted(&version))
        }
    };
    Err(ParseError::new(cause).at(format_args!("table {}", tables.name("metadata"))))
}

fn read(content: Content) -> Result<Vec<Process>> {
    let database = &Database::open(content)?;
    let suffixes = database.tables.iter().filter_map(|table| table.strip_prefix("rocpd_metadata"));
    let mut all: Vec<_> = suffixes.map(|suffix| Tables { database, suffix }).collect();
    if all.is_empty() || all.iter().any(|tables| tables.has("op")) {
        let what =
            if all.is_empty() { "has no rocpd tables" } else { "is rocmProfileData's, not rocprofv3's" };
        let error = parse_error!("unknown format: this SQLite database {what}");
        return Err(error.at("in the schema").of_kind(FileKind::Foreign));
    }
    // A merged database may have a table of metadata of its own.
    if all.iter().any(|tables| tables.has("string")) {
        all.retain(|tables| !tables.suffix.is_empty() || tables.has("string"));
    }
    let mut processes = Vec::new();
    for tables in all {
        check_schema(tables)?;
        processes.extend(records::read(tables, &Lookups::read(tables)?)?);
    }
    Ok(processes)
}
