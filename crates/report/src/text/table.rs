//! Columns that line up.

use comfy_table::{CellAlignment, ColumnConstraint, presets};
use rocm_otel_model::Printable;

const MAX_CELL_LEN: usize = 80;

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

    pub(super) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// The titles, then the rows.
    pub(super) fn lines(&self) -> impl Iterator<Item = String> {
        self.0.lines().map(|line| line.trim_end().to_owned())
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
