//! `rocm-otel report`. Files are read a line at a time into a `Tally`, which is boiled down to a
//! `Summary`, which is shown.

mod files;
mod intervals;
mod otlp;
mod summary;
mod tally;
mod terminal;

use std::ffi::c_int;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use anyhow::ensure;

use crate::FAILED;
use crate::text::{self, Page};
use files::Damage;
use summary::Summary;
use tally::Tally;

/// Prints the report of a folder. Damaged files are named, and fail the command after the report.
pub fn print(folder: &Path) -> anyhow::Result<c_int> {
    let files = files::find(folder)?;
    ensure!(!files.is_empty(), "{} holds no traces-*.jsonl or metrics-*.jsonl", folder.display());
    let (page, damage) = compose(&files, Page::for_stream(&io::stdout()));
    text::print(page.into_text())?;
    damage.faults().for_each(text::say);
    Ok(if damage.faults().next().is_some() { FAILED } else { 0 })
}

/// Prints the report of a run's files on stderr, since stdout is the command's.
pub fn print_after_run(files: &[PathBuf], folder: &str) {
    let (mut page, damage) = compose(files, Page::for_stream(&io::stderr()));
    page.gap();
    page.note(&format!("The spans and metrics are in {folder}/."));
    let _ = write!(io::stderr(), "\n{}", page.into_text());
    damage.faults().for_each(text::say);
}

fn compose(files: &[PathBuf], mut page: Page) -> (Page, Damage) {
    let mut tally = Tally::default();
    let damage = files::read(files, |line| tally.add(line));
    terminal::show(&Summary::of(tally), &damage.torn, &mut page);
    (page, damage)
}
