//! The tables of GPU time by operator and by line.

use itertools::Itertools;

use super::{mark, split_top};
use crate::breakdown::{Breakdown, Line, Part};
use crate::text::{Page, Table, units};

const MAX_ROWS: usize = 10;
/// A longer path loses its start, so that its file and its line show.
const MAX_PATH_LEN: usize = 60;

pub fn show(Breakdown { operators, lines, .. }: &Breakdown, page: &mut Page) {
    let operators = table("operator", operators, |it| [it.name.clone().unwrap_or_default(), String::new()]);
    page.section("GPU time by operator", &operators);
    let lines = table("line", lines, |it| [place(it), it.function.clone().unwrap_or_default()]);
    page.section("GPU time by line", &lines);
}

/// The table has no rows if no work has a `subject`. Otherwise its last row is the work that has none.
fn table<T: Default + PartialEq>(subject: &str, parts: &[Part<T>], names: fn(&T) -> [String; 2]) -> Table {
    let mut table = Table::new(&[subject, "function", ">calls", ">gpu time", ">share", ""]);
    let mut row = |names: [String; 2], parts: &[&Part<T>]| {
        let sum = |figure: fn(&Part<T>) -> f64| parts.iter().map(|part| figure(part)).sum::<f64>();
        let share = sum(|it| it.share);
        let figures = [
            units::count(sum(|it| it.calls as f64)),
            units::seconds(sum(|it| it.gpu_seconds)),
            units::percent(share),
        ];
        if let Some(part) = parts.first() {
            let figures = figures.map(|figure| mark(part.estimated, figure));
            table.row(names.into_iter().chain(figures).chain([units::bar(share)]));
        }
    };
    let (known, unknown): (Vec<_>, Vec<_>) = parts.iter().partition(|part| part.is_known());
    let (top, rest) = split_top(&known, MAX_ROWS);
    top.iter().for_each(|part| row(names(&part.key), &[part]));
    row([format!("({} more)", units::count(rest.len() as f64)), String::new()], rest);
    if !known.is_empty() {
        row([format!("(no {subject})"), String::new()], &unknown);
    }
    table
}

fn place(Line { file, line, .. }: &Line) -> String {
    let Some(file) = file else { return "-".to_owned() };
    let cut = file.char_indices().nth_back(MAX_PATH_LEN);
    let file = cut.map_or_else(|| file.clone(), |(start, _)| format!("…{}", &file[start..]));
    [file].into_iter().chain(line.map(|line| line.to_string())).join(":")
}
