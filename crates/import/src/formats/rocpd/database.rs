//! Opens an SQLite file without changing or locking it, and scans its tables by named columns.

use std::borrow::Cow;
use std::fs::{self, File};
use std::io::{self, Read};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use rusqlite::limits::Limit;
use rusqlite::types::ValueRef;
use rusqlite::{Connection, ErrorCode, OpenFlags};
use rustc_hash::FxHashMap;
use tempfile::TempDir;

use crate::content::Content;
use crate::error::{ParseError, Result, parse_error};
use crate::{limits, parse};

/// What a writer leaves beside a database that it has not closed.
const SIDE_FILES: [&str; 2] = ["-wal", "-journal"];
const HEADER_BYTES: usize = 100;

pub struct Database {
    connection: Connection,
    /// The names of its real tables. Views are never run.
    pub tables: Vec<String>,
    _copy: Option<TempDir>,
}

impl From<rusqlite::Error> for ParseError {
    fn from(error: rusqlite::Error) -> Self {
        match error.sqlite_error_code() {
            Some(ErrorCode::TooBig) => Self::too_large("a value"),
            _ => Self::new(format_args!("the database is corrupt ({error})")),
        }
    }
}

impl Database {
    /// Opens the file at `path`, or a copy of it if it is compressed, is a pipe or has a side file.
    pub fn open(Content { path, mut stream, is_plain, .. }: Content) -> Result<Self> {
        let has = |suffix: &&str| fs::metadata(beside(path, suffix)).is_ok_and(|metadata| metadata.len() > 0);
        let sides: Vec<_> = SIDE_FILES.into_iter().filter(has).collect();
        let (connection, copy) = if is_plain && sides.is_empty() {
            check_length(path)?;
            // Unless it is `immutable`, SQLite locks the file and may create others beside it.
            let absolute = std::path::absolute(path)?;
            let escaped: String =
                absolute.as_os_str().as_bytes().iter().map(|byte| format!("%{byte:02x}")).collect();
            let flags = OpenFlags::SQLITE_OPEN_READ_ONLY | OpenFlags::SQLITE_OPEN_URI;
            (Connection::open_with_flags(format!("file:{escaped}?immutable=1"), flags)?, None)
        } else {
            let folder = TempDir::new().map_err(|why| parse_error!("no temporary folder: {why}"))?;
            let copy = folder.path().join("capture.db");

            io::copy(&mut stream, &mut File::create(&copy)?)?;
            for suffix in &sides {
                io::copy(&mut File::open(beside(path, suffix))?, &mut File::create(beside(&copy, suffix))?)?;
            }
            if sides.is_empty() {
                check_length(&copy)?;
            }
            (Connection::open_with_flags(copy, OpenFlags::SQLITE_OPEN_READ_WRITE)?, Some(folder))
        };
        let tables = check(&connection)?;
        Ok(Self { connection, tables, _copy: copy })
    }
}

/// The tables of one suffix.
#[derive(Clone, Copy)]
pub struct Tables<'a> {
    pub database: &'a Database,
    pub suffix: &'a str,
}

pub type ById<T> = FxHashMap<u64, T>;

impl Tables<'_> {
    pub fn name(self, table: &str) -> String {
        format!("rocpd_{table}{}", self.suffix)
    }

    pub fn has(self, table: &str) -> bool {
        self.database.tables.contains(&self.name(table))
    }

    /// What `value` makes of each row of `table`, by its `id`.
    pub fn by_id<T>(
        self,
        table: &str,
        columns: &[&str],
        mut value: impl FnMut(&Row) -> Result<T>,
    ) -> Result<ById<T>> {
        let mut all = ById::default();
        self.scan(table, &[&["id"], columns].concat(), |row| {
            all.insert(row.number("id")?, value(row)?);
            Ok(())
        })?;
        Ok(all)
    }

    /// Calls `visit` for each row of `table`, if it exists. Columns whose names begin with `?` may be missing. Only
    /// these columns are read, so the stored environment never is.
    pub fn scan(
        self,
        table: &str,
        columns: &[&str],
        mut visit: impl FnMut(&Row) -> Result<()>,
    ) -> Result<()> {
        if !self.has(table) {
            return Ok(());
        }
        let (connection, table) = (&self.database.connection, self.name(table));
        let mut scan = || {
            let mut listing = connection.prepare("SELECT name FROM pragma_table_info(?1)")?;
            let present: Vec<String> =
                listing.query_map([&table], |row| row.get(0))?.collect::<Result<_, _>>()?;
            let select = |column: &&str| match column.trim_start_matches('?') {
                name if present.iter().any(|known| known == name) => Ok(format!("`{name}`")),
                name if name == *column => Err(parse_error!("the column {name} is missing")),
                _ => Ok("NULL".to_owned()),
            };
            let selected = columns.iter().map(select).collect::<Result<Vec<_>>>()?.join(", ");
            let query = format!("SELECT {selected} FROM `{}`", table.replace('`', "``"));
            let mut statement = connection.prepare(&query)?;
            let mut rows = statement.query([])?;
            for number in 1_u64.. {
                let locate = |error: ParseError| error.at(format_args!("row {number}"));
                let Some(row) = rows.next().map_err(|why| locate(why.into()))? else { break };
                visit(&Row { row, columns }).map_err(locate)?;
            }
            Ok(())
        };
        scan().map_err(|error: ParseError| error.at(format_args!("table {table}")))
    }
}

fn beside(path: &Path, suffix: &str) -> PathBuf {
    let mut name = path.as_os_str().to_owned();
    name.push(suffix);
    name.into()
}

/// Reports a truncated file as such. SQLite would only call it malformed.
fn check_length(path: &Path) -> Result<()> {
    let (mut file, mut header) = (File::open(path)?, [0; HEADER_BYTES]);
    let length = file.metadata()?.len();
    let due = file.read_exact(&mut header).map_or(HEADER_BYTES as u64, |()| {
        let page = match u16::from_be_bytes([header[16], header[17]]) {
            1 => 1 << 16,
            bytes => u64::from(bytes),
        };
        page * u64::from(u32::from_be_bytes([header[28], header[29], header[30], header[31]]))
    });
    if length < due {
        return Err(parse_error!("the file is truncated: it should have {due} bytes")
            .at(format_args!("byte {length}")));
    }
    Ok(())
}

/// Checks the structure of the whole file, and lists its tables.
fn check(connection: &Connection) -> Result<Vec<String>> {
    let list = || {
        connection.execute_batch("PRAGMA trusted_schema = OFF; PRAGMA ignore_check_constraints = ON")?;
        let mut listing =
            connection.prepare("SELECT name FROM sqlite_master WHERE type = 'table' AND rootpage > 0")?;
        listing.query_map([], |row| row.get(0))?.collect::<Result<Vec<String>, _>>()
    };
    let tables = list().map_err(|why| ParseError::from(why).at("in the header or the schema"))?;
    connection.set_limit(Limit::SQLITE_LIMIT_LENGTH, limits::FIELD_BYTES as i32)?;
    let verdict: Result<String, _> = connection.query_row("PRAGMA quick_check(1)", [], |row| row.get(0));
    match verdict.map_err(|why| ParseError::from(why).at("in the check of its pages"))?.lines().last() {
        Some("ok") => Ok(tables),
        finding => Err(ParseError::new("the database is corrupt").at(finding.unwrap_or_default())),
    }
}

pub struct Row<'a> {
    row: &'a rusqlite::Row<'a>,
    columns: &'a [&'a str],
}

impl Row<'_> {
    fn value(&self, name: &str) -> ValueRef<'_> {
        let index = self.columns.iter().position(|column| column.strip_prefix('?').unwrap_or(column) == name);
        index.and_then(|index| self.row.get_ref(index).ok()).unwrap_or(ValueRef::Null)
    }

    /// An integer, unless the value is null. Ids and addresses use the sign bit, or overflow into floats.
    pub fn optional(&self, name: &str) -> Result<Option<u64>> {
        match self.value(name) {
            ValueRef::Null => Ok(None),
            ValueRef::Integer(number) => Ok(Some(number as u64)),
            ValueRef::Real(number) => Ok(Some(number as u64)),
            ValueRef::Text(_) | ValueRef::Blob(_) => Err(parse_error!("its {name} is not a number")),
        }
    }

    /// An integer, or 0 for null.
    pub fn number(&self, name: &str) -> Result<u64> {
        Ok(self.optional(name)?.unwrap_or(0))
    }

    pub fn optional_u32(&self, name: &str) -> Result<Option<u32>> {
        Ok(self.optional(name)?.map(parse::to_u32))
    }

    pub fn time(&self, name: &str) -> Result<u64> {
        parse::timestamp(self.number(name)?)
    }

    pub fn float(&self, name: &str) -> f64 {
        match self.value(name) {
            ValueRef::Integer(number) => number as f64,
            ValueRef::Real(number) => number,
            _ => f64::NAN,
        }
    }

    /// Empty if the value is null.
    pub fn text(&self, name: &str) -> Cow<'_, str> {
        match self.value(name) {
            ValueRef::Null => "".into(),
            ValueRef::Integer(number) => number.to_string().into(),
            ValueRef::Real(number) => number.to_string().into(),
            ValueRef::Text(bytes) | ValueRef::Blob(bytes) => String::from_utf8_lossy(bytes),
        }
    }
}
