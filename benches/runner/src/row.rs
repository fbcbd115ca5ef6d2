//! A figure with its target, and tables of them.

use crate::statistics::Median;

/// What follows a number, and how many decimals the number has.
#[derive(Clone, Copy)]
pub struct Unit(pub &'static str, pub usize);

pub const RATIO: Unit = Unit("", 3);
pub const COUNT: Unit = Unit("", 0);
pub const PERCENT: Unit = Unit("%", 2);
pub const NANOSECONDS: Unit = Unit(" ns", 1);
pub const MICROSECONDS: Unit = Unit(" µs", 1);
pub const MEBIBYTES: Unit = Unit(" MiB", 1);

pub struct Row {
    /// The same on every release, so that their figures share a line.
    measure: String,
    unit: Unit,
    /// None if it was skipped.
    value: Option<f64>,
    interval: Option<(f64, f64)>,
    limit: Option<f64>,
    /// Whether the limit is a minimum.
    is_floor: bool,
    note: String,
}

impl Row {
    pub fn new(measure: impl Into<String>, value: f64, unit: Unit) -> Self {
        let measure = measure.into();
        Self {
            measure,
            unit,
            value: Some(value),
            interval: None,
            limit: None,
            is_floor: false,
            note: String::new(),
        }
    }

    pub fn median(measure: impl Into<String>, median: Median, unit: Unit) -> Self {
        Self { interval: Some(median.interval), ..Self::new(measure, median.value, unit) }
    }

    pub fn skipped(measure: impl Into<String>, reason: &str, unit: Unit) -> Self {
        Self { value: None, ..Self::new(measure, 0.0, unit).note(reason) }
    }

    pub fn at_most(self, limit: impl Into<Option<f64>>) -> Self {
        Self { limit: limit.into(), ..self }
    }

    pub fn at_least(self, limit: f64) -> Self {
        Self { limit: Some(limit), is_floor: true, ..self }
    }

    pub fn note(self, note: impl Into<String>) -> Self {
        Self { note: note.into(), ..self }
    }

    fn figure(&self) -> String {
        let Unit(unit, decimals) = self.unit;
        let Some(value) = self.value else { return "skipped".into() };
        let interval = self.interval.map(|(low, high)| format!(" ({low:.decimals$} to {high:.decimals$})"));
        format!("{value:.decimals$}{unit}{}", interval.unwrap_or_default())
    }

    fn target(&self) -> String {
        let side = if self.is_floor { "least" } else { "most" };
        self.limit.map(|limit| format!("at {side} {limit}{}", self.unit.0)).unwrap_or_default()
    }

    fn verdict(&self) -> &'static str {
        let Some((value, limit)) = self.value.zip(self.limit) else { return "" };
        let close = self.interval.is_some_and(|(low, high)| low <= limit && limit < high);
        match (if self.is_floor { value >= limit } else { value <= limit }, close) {
            (true, false) => "holds",
            (true, true) => "holds, within the noise",
            (false, true) => "MISSED, within the noise",
            (false, false) => "MISSED",
        }
    }
}

/// One release's rows, in aligned columns.
pub fn plain(rows: &[Row]) -> String {
    let cells = |row: &Row| [row.measure.replace('`', ""), row.figure(), row.target(), row.verdict().into()];
    let width = |column: usize| rows.iter().map(|row| cells(row)[column].chars().count()).max().unwrap_or(0);
    let line = |row: &Row| {
        let padded =
            cells(row).into_iter().enumerate().map(|(column, cell)| format!("{cell:0$}  ", width(column)));
        format!("{}{}", padded.collect::<String>(), row.note).trim_end().to_owned() + "\n"
    };
    rows.iter().map(line).collect()
}

/// A column for each release, under its heading. All have the same measures in the same order.
pub fn markdown(columns: &[(String, Vec<Row>)]) -> String {
    let Some((_, first)) = columns.first() else { return String::new() };
    let headings: String = columns.iter().map(|(heading, _)| format!(" {heading} |")).collect();
    let mut table = format!("| Measure | Target |{headings}\n|---|---|{}\n", "---|".repeat(columns.len()));
    for (index, row) in first.iter().enumerate() {
        table += &format!("| {} | {} |", row.measure, row.target());
        for own in columns.iter().map(|(_, rows)| &rows[index]) {
            let parts = [&own.figure(), own.verdict(), &own.note];
            let parts: Vec<_> = parts.into_iter().filter(|part| !part.is_empty()).collect();
            table += &format!(" {} |", parts.join("; "));
        }
        table += "\n";
    }
    table
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_figure_within_its_limit_holds() {
        let verdict =
            |value, interval| Row::median("", Median { value, interval }, RATIO).at_most(1.2).verdict();
        assert_eq!(verdict(1.1, (1.0, 1.2)), "holds");
        assert_eq!(verdict(1.1, (1.0, 1.3)), "holds, within the noise");
        assert_eq!(verdict(1.3, (1.1, 1.4)), "MISSED, within the noise");
        assert_eq!(verdict(1.3, (1.25, 1.4)), "MISSED");
        assert_eq!(verdict(f64::NAN, (f64::NAN, f64::NAN)), "MISSED");
        assert_eq!(Row::skipped("", "", RATIO).at_most(1.2).verdict(), "");
        assert_eq!(
            [1.1, 1.3].map(|value| Row::new("", value, RATIO).at_least(1.2).verdict()),
            ["MISSED", "holds"]
        );
    }
}
