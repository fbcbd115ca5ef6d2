//! What the command writes to a terminal. Names from files and processes are escaped on the way.

pub mod units;

use std::env;
use std::io::IsTerminal;

use comfy_table::{CellAlignment, ColumnConstraint, presets};
use rocm_otel_model::{NamedRecordCounts, Outcome, Printable, is_control};
use serde::Serialize;

const MAX_CELL_LEN: usize = 80;
const PARAGRAPH_WIDTH: usize = 108;
/// The parameters of ANSI escape sequences.
const BOLD: &str = "1";
const FAINT: &str = "2";

/// Text under construction: headings, tables and lines.
pub struct Page {
    text: String,
    styled: bool,
}

impl Page {
    /// An empty page, styled if `stream` will show that.
    pub fn for_stream(stream: &impl IsTerminal) -> Self {
        let declined = env::var_os("NO_COLOR").is_some_and(|value| !value.is_empty())
            || env::var_os("TERM").is_none_or(|term| term == "dumb");
        Self { text: String::new(), styled: stream.is_terminal() && !declined }
    }

    /// Starts a section.
    pub fn heading(&mut self, heading: &str) {
        self.gap();
        self.push("", BOLD, heading);
    }

    /// Adds an empty line, unless the page is empty.
    pub fn gap(&mut self) {
        if !self.text.is_empty() {
            self.text.push('\n');
        }
    }

    /// Adds a line that belongs to no section.
    pub fn plain(&mut self, line: &str) {
        self.push("", "", line);
    }

    /// Adds an indented line.
    pub fn line(&mut self, line: &str) {
        self.push("  ", "", line);
    }

    /// Adds an indented paragraph, broken into lines.
    pub fn paragraph(&mut self, paragraph: &str) {
        let mut line = String::from("-");
        for word in paragraph.split(' ') {
            if line.len() > 1 && line.chars().count() + word.chars().count() >= PARAGRAPH_WIDTH {
                self.line(&std::mem::replace(&mut line, " ".to_owned()));
            }
            line.extend([" ", word]);
        }
        self.line(&line);
    }

    /// Adds a faint line.
    pub fn note(&mut self, note: &str) {
        self.push("", FAINT, note);
    }

    /// Adds a table under its own heading, unless it has no rows.
    pub fn section(&mut self, heading: &str, table: &Table) {
        if !table.0.is_empty() {
            self.heading(heading);
            self.table(table);
        }
    }

    /// Adds a table, unless it has no rows.
    pub fn table(&mut self, table: &Table) {
        for (row, line) in table.0.lines().enumerate().filter(|_| !table.0.is_empty()) {
            self.push("  ", if row == 0 { FAINT } else { "" }, line.trim_end());
        }
    }

    /// The finished text.
    pub fn into_text(self) -> String {
        self.text
    }

    fn push(&mut self, indent: &str, style: &str, line: &str) {
        let line = Printable(line);
        self.text += &if self.styled && !style.is_empty() {
            format!("{indent}\x1b[{style}m{line}\x1b[0m\n")
        } else {
            format!("{indent}{line}\n")
        };
    }
}

/// Rows under a line of titles, without borders.
pub struct Table(comfy_table::Table);

impl Table {
    /// A title that starts with `>` makes its column right-aligned, as in a format string.
    pub fn new(titles: &[&str]) -> Self {
        let mut table = comfy_table::Table::new();
        table.load_style(presets::NOTHING).set_header(titles.iter().map(|it| it.trim_start_matches('>')));
        for (column, title) in table.column_iter_mut().zip(titles) {
            column.set_padding((0, 2)).set_constraint(ColumnConstraint::Hidden);
            if title.starts_with('>') {
                column.set_cell_alignment(CellAlignment::Right);
            }
        }
        Self(table)
    }

    /// Adds a row, which has a cell for each column. A column is hidden until one of its cells has text.
    pub fn row(&mut self, cells: impl IntoIterator<Item = String>) {
        let cells: Vec<_> = cells.into_iter().map(|cell| fit(&cell)).collect();
        for (column, _) in self.0.column_iter_mut().zip(&cells).filter(|(_, cell)| !cell.is_empty()) {
            column.remove_constraint();
        }
        self.0.add_row(cells);
    }
}

/// Escapes before measuring, since escapes take room.
fn fit(cell: &str) -> String {
    let cell = Printable(cell).to_string();
    match cell.char_indices().nth(MAX_CELL_LEN) {
        Some((end, _)) => format!("{}…", &cell[..end]),
        None => cell,
    }
}

/// Indented JSON, with all characters that a terminal would act on escaped. JSON requires only some.
pub(crate) fn json(value: &impl Serialize) -> serde_json::Result<String> {
    let mut json = String::new();
    for c in serde_json::to_string_pretty(value)?.chars() {
        if c >= '\x7f' && is_control(c) {
            json += &format!("\\u{:04x}", u32::from(c));
        } else {
            json.push(c);
        }
    }
    Ok(json + "\n")
}

/// The table of records by outcome, with a row for each type that has any.
pub fn record_counts(records: &NamedRecordCounts) -> Table {
    let outcomes = Outcome::ALL.map(Outcome::as_str);
    let titles = outcomes.map(|outcome| format!(">{outcome}"));
    let mut table = Table::new(&[&["type"][..], &titles.each_ref().map(String::as_str)].concat());
    for (span_type, counts) in records.0.iter().filter(|(_, counts)| counts.values().any(|&count| count > 0))
    {
        let counts =
            outcomes.map(|outcome| units::count(counts.get(outcome).map_or(0.0, |&count| count as f64)));
        table.row([span_type.clone()].into_iter().chain(counts));
    }
    table
}
