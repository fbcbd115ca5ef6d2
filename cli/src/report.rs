//! `rocm-otel report`, and the report that ends `rocm-otel run`.

use std::ffi::c_int;
use std::fs::File;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::process;
use std::time::Duration;

use anyhow::{Context, ensure};
use rocm_otel_config::parse_duration;
use rocm_otel_report::Report;
use rocm_otel_report::text::Page;

use crate::input::Input;
use crate::{FAILED, console, launch};

const DEFAULT_SPANS: u32 = 500_000;
/// A browser can't read much more from one element.
const MAX_SPANS: i64 = 5_000_000;

#[derive(clap::Args)]
pub struct Arguments {
    /// Folders that --output named or that hold such folders, or captures that `import` can read
    #[arg(value_name = "PATH", default_value = launch::DEFAULT_OUTPUT)]
    paths: Vec<PathBuf>,
    /// Print the summary as JSON, and write no timeline unless --html names one
    #[arg(long)]
    json: bool,
    /// Where to write the timeline [default: report.html in the first PATH, or here if that is a capture or a file]
    #[arg(long, value_name = "FILE")]
    html: Option<PathBuf>,
    /// Begin the timeline this long after the first record, such as 90s
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    from: Option<Duration>,
    /// End the timeline after this many spans
    #[arg(long, value_name = "N", default_value_t = DEFAULT_SPANS, value_parser = clap::value_parser!(u32).range(1..=MAX_SPANS))]
    max_spans: u32,
}

/// Prints the report of some folders. Damaged files are listed after it, and make the command fail.
pub fn print(arguments: &Arguments) -> anyhow::Result<c_int> {
    let input = Input::open(&arguments.paths)?;
    if let Some(page) = &arguments.html {
        ensure!(!input.has(page), "{} is one of the files to summarise", page.display());
    }
    let wants_page = arguments.html.is_some() || !arguments.json;
    let max_spans = if wants_page { arguments.max_spans as usize } else { 0 };
    let mut report = Report::read(&input.files, arguments.from, max_spans);
    let first = &arguments.paths[0];
    let folder = if first.is_dir() && !input.captures.contains(first) { first } else { Path::new(".") };
    let path = arguments.html.clone().unwrap_or_else(|| folder.join("report.html"));
    let written = match &arguments.html {
        Some(path) => File::create(path).and_then(|file| report.write_html(file)),
        None if wants_page => replace_page(&mut report, &path),
        None => Ok(()),
    };
    if arguments.json {
        console::print(report.to_json()?)?;
    } else {
        let mut page = Page::for_stream(&io::stdout());
        report.show(&mut page);
        if written.is_ok() {
            page.gap();
            page.plain(&format!("The timeline is in {}.", path.display()));
        }
        console::print(page.into_text())?;
    }
    report.errors().iter().for_each(console::eprint);
    match written {
        // A read-only folder can still be summarised, so this is only a warning.
        Err(why) if arguments.html.is_none() => {
            console::eprint(format!("can't write {}: {why}; --html names another place", path.display()));
        }
        written => written.with_context(|| format!("can't write {}", path.display()))?,
    }
    Ok(if report.errors().is_empty() { 0 } else { FAILED })
}

/// Prints the report of a run's files on stderr, since stdout is the command's.
pub fn print_after_run(files: &[PathBuf], folder: &str) {
    let mut report = Report::read(files, None, DEFAULT_SPANS as usize);
    let mut page = Page::for_stream(&io::stderr());
    report.show(&mut page);
    page.gap();
    page.note(&format!("The spans, metrics and profiles are in {folder}/."));
    // Concurrent runs share the folder.
    let path = Path::new(folder).join(format!("report-{}.html", process::id()));
    page.plain(&match replace_page(&mut report, &path) {
        Ok(()) => format!("The timeline is in {}.", path.display()),
        Err(why) => format!("The timeline can't be written to {}: {why}.", path.display()),
    });
    let _ = write!(io::stderr(), "\n{}", page.into_text());
    report.errors().iter().for_each(console::eprint);
}

/// Writes the page atomically, readable only by its owner. A symbolic link at `path` is replaced, not followed.
fn replace_page(report: &mut Report, path: &Path) -> io::Result<()> {
    // Only the error's kind is kept, since its message names the temporary file.
    let mut file =
        tempfile::NamedTempFile::new_in(path.parent().unwrap_or(path)).map_err(|why| why.kind())?;
    report.write_html(file.as_file_mut())?;
    file.persist(path)?;
    Ok(())
}
