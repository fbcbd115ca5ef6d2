//! `rocm-otel report`. Files are read a line at a time into a `Tally`, which is boiled down to a
//! `Summary`, which is shown.

mod domains;
mod files;
mod findings;
mod intervals;
mod otlp;
mod ranks;
mod series;
mod summary;
mod tally;
mod terminal;
mod usage;
mod work;

use std::ffi::c_int;
use std::io::{self, Write};
use std::path::PathBuf;

use crate::text::{self, Page};
use crate::{FAILED, launch};
use summary::Summary;
use tally::Tally;

#[derive(clap::Args)]
pub struct Arguments {
    /// Folders that --output named, or that hold such folders
    #[arg(value_name = "DIR", default_value = launch::DEFAULT_OUTPUT)]
    folders: Vec<PathBuf>,
    /// Print the summary as JSON
    #[arg(long)]
    json: bool,
}

/// Prints the report of some folders. Damaged files are named, and fail the command after the report.
pub fn print(arguments: &Arguments) -> anyhow::Result<c_int> {
    let summary = summarise(&files::find(&arguments.folders)?);
    if arguments.json {
        text::print(text::json(&summary)?)?;
    } else {
        let mut page = Page::for_stream(&io::stdout());
        terminal::show(&summary, &mut page);
        text::print(page.into_text())?;
    }
    summary.errors.iter().for_each(text::say);
    Ok(if summary.errors.is_empty() { 0 } else { FAILED })
}

/// Prints the report of a run's files on stderr, since stdout is the command's.
pub fn print_after_run(files: &[PathBuf], folder: &str) {
    let (summary, mut page) = (summarise(files), Page::for_stream(&io::stderr()));
    terminal::show(&summary, &mut page);
    page.gap();
    page.note(&format!("The spans and metrics are in {folder}/."));
    let _ = write!(io::stderr(), "\n{}", page.into_text());
    summary.errors.iter().for_each(text::say);
}

fn summarise(files: &[PathBuf]) -> Summary {
    let mut tally = Tally::default();
    let damage = files::read(files, |path, line| tally.add(path, line));
    Summary::of(tally, &damage)
}
