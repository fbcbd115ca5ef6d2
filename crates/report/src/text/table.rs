//! Columns that line up.

use rocm_otel_config::Printable;
use unicode_width::UnicodeWidthStr;

const MAX_CELL_LEN: usize = 80;

/// The side of its column that a cell keeps to.
#[derive(Clone, Copy)]
pub enum Align {
    Left,
    Right,
}

/// Rows under a line of titles.
pub struct Table {
    alignment: Vec<Align>,
    /// The titles, then the rows.
    cells: Vec<Vec<String>>,
}

impl Table {
    pub fn new<'a>(columns: impl IntoIterator<Item = (&'a str, Align)>) -> Self {
        let (titles, alignment) = columns.into_iter().map(|(title, align)| (title.to_owned(), align)).unzip();
        Self { alignment, cells: vec![titles] }
    }

    /// Adds a row, which has a cell for each column.
    pub fn row(&mut self, cells: impl IntoIterator<Item = String>) {
        self.cells.push(cells.into_iter().map(|cell| fit(&cell)).collect());
    }

    pub fn is_empty(&self) -> bool {
        self.cells.len() == 1
    }

    /// The titles, then the rows. A column with nothing in it is left out.
    pub fn lines(&self) -> Vec<String> {
        let mut lines = vec![String::new(); self.cells.len()];
        for (column, align) in self.alignment.iter().enumerate() {
            let cells = || self.cells.iter().map(|row| &row[column]);
            if cells().skip(1).all(String::is_empty) {
                continue;
            }
            let width = cells().map(|cell| cell.width()).max().unwrap_or(0);
            for (line, cell) in lines.iter_mut().zip(cells()) {
                let padding = " ".repeat(width - cell.width());
                line.extend(match align {
                    Align::Left => [cell, &*padding, "  "],
                    Align::Right => [&*padding, cell, "  "],
                });
            }
        }
        lines.iter().map(|line| line.trim_end().to_owned()).collect()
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
