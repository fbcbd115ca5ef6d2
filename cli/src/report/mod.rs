//! `rocm-otel report`. Files are read a line at a time into a `Tally`, which is boiled down to a
//! `Summary`, which is shown. An `Excerpt` keeps the spans that the page draws.

mod domains;
mod files;
mod findings;
mod html;
mod intervals;
mod last_launches;

mod ranks;
mod series;
mod statistics;
mod summary;
mod tally;
mod terminal;
mod totals;
mod usage;
mod work;

use std::ffi::c_int;
use std::fs::File;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::process;
use std::time::Duration;

use anyhow::Context;
use rocm_otel_config::parse_duration;

use crate::text::{self, Page};
use crate::{FAILED, launch};
pub use files::is_output;
use html::Excerpt;
use summary::Summary;
use tally::Tally;

const DEFAULT_SPANS: u32 = 500_000;
/// A browser can't read much more from one element.
const MAX_SPANS: i64 = 5_000_000;

#[derive(clap::Args)]
pub struct Arguments {
    /// Folders that --output named, or that hold such folders
    #[arg(value_name = "DIR", default_value = launch::DEFAULT_OUTPUT)]
    folders: Vec<PathBuf>,
    /// Print the summary as JSON, and write no timeline unless --html names one
    #[arg(long)]
    json: bool,
    /// Where to write the timeline [default: report.html in the first DIR]
    #[arg(long, value_name = "FILE")]
    html: Option<PathBuf>,
    /// Begin the timeline this long after the first record, such as 90s
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    from: Option<Duration>,
    /// End the timeline after this many spans
    #[arg(long, value_name = "N", default_value_t = DEFAULT_SPANS, value_parser = clap::value_parser!(u32).range(1..=MAX_SPANS))]
    max_spans: u32,
}

/// Prints the report of some folders. Damaged files are named, and fail the command after the report.
pub fn print(arguments: &Arguments) -> anyhow::Result<c_int> {
    let files = files::find(&arguments.folders)?;
    let wants_page = arguments.html.is_some() || !arguments.json;
    let limit = arguments.max_spans as usize;
    let (summary, excerpt) = match arguments.from {
        // Which spans it means is known only once all have been read.
        Some(from) if wants_page => {
            let summary = summarise(&files, None);
            let mut excerpt = Excerpt::new(summary.extent.0.saturating_add(from.as_nanos() as u64), limit);
            files::read(&files, |_, line| excerpt.add(line));
            (summary, excerpt)
        }
        _ => {
            let mut excerpt = Excerpt::new(0, limit);
            (summarise(&files, wants_page.then_some(&mut excerpt)), excerpt)
        }
    };

    let path = arguments.html.clone().unwrap_or_else(|| arguments.folders[0].join("report.html"));
    let written = match &arguments.html {
        Some(path) => File::create(path).and_then(|file| html::write(&summary, excerpt, file)),
        None if wants_page => replace_page(&summary, excerpt, &path),
        None => Ok(()),
    };
    if arguments.json {
        text::print(text::json(&summary)?)?;
    } else {
        let mut page = Page::for_stream(&io::stdout());
        terminal::show(&summary, &mut page);
        if written.is_ok() {
            page.gap();
            page.plain(&format!("The timeline is in {}.", path.display()));
        }
        text::print(page.into_text())?;
    }
    summary.errors.iter().for_each(text::say);
    match written {
        // The summary of a folder that can only be read is still what was asked for.
        Err(why) if arguments.html.is_none() => {
            text::say(format_args!("can't write {}: {why}; --html names another place", path.display()));
        }
        written => written.with_context(|| format!("can't write {}", path.display()))?,
    }
    Ok(if summary.errors.is_empty() { 0 } else { FAILED })
}

/// Prints the report of a run's files on stderr, since stdout is the command's.
pub fn print_after_run(files: &[PathBuf], folder: &str) {
    let mut excerpt = Excerpt::new(0, DEFAULT_SPANS as usize);
    let summary = summarise(files, Some(&mut excerpt));
    let mut page = Page::for_stream(&io::stderr());
    terminal::show(&summary, &mut page);
    page.gap();
    page.note(&format!("The spans and metrics are in {folder}/."));
    // Runs side by side share the folder.
    let path = Path::new(folder).join(format!("report-{}.html", process::id()));
    page.plain(&match replace_page(&summary, excerpt, &path) {
        Ok(()) => format!("The timeline is in {}.", path.display()),
        Err(why) => format!("The timeline can't be written to {}: {why}.", path.display()),
    });
    let _ = write!(io::stderr(), "\n{}", page.into_text());
    summary.errors.iter().for_each(text::say);
}

fn summarise(files: &[PathBuf], mut excerpt: Option<&mut Excerpt>) -> Summary {
    let mut tally = Tally::default();
    let mut damage = files::read(files, |path, line| {
        tally.add(path, line);
        excerpt.iter_mut().for_each(|excerpt| excerpt.add(line));
    });
    let deaths = last_launches::read(files, &mut tally, &mut damage);
    Summary::of(tally, deaths, &damage)
}

/// Writes the page whole or not at all, as private as the files that it is made of. A link that
/// came with the folder is replaced, not followed.
fn replace_page(summary: &Summary, excerpt: Excerpt, path: &Path) -> io::Result<()> {
    // The kind alone, since the full error names the temporary file.
    let mut file =
        tempfile::NamedTempFile::new_in(path.parent().unwrap_or(path)).map_err(|why| why.kind())?;
    html::write(summary, excerpt, file.as_file_mut())?;
    file.persist(path)?;
    Ok(())
}
