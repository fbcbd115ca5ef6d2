//! `rocm-otel diff`.

use std::ffi::c_int;
use std::fs::File;
use std::path::PathBuf;
use std::{io, slice};

use anyhow::{Context, ensure};
use rocm_otel_report::diff::{Diff, Side};
use rocm_otel_report::text::Page;

use crate::input::Input;
use crate::{FAILED, REFUSED, console};

#[derive(clap::Args)]
pub struct Arguments {
    /// The output folder or the capture to compare with
    before: PathBuf,
    /// The output folder or the capture of the changed program
    after: PathBuf,
    /// Print the comparison as JSON
    #[arg(long)]
    json: bool,
    /// Also write the comparison as a page
    #[arg(long, value_name = "FILE")]
    html: Option<PathBuf>,
    /// Exit with status 1 if GPU time has grown by more than this, and by more than the noise
    #[arg(long, value_name = "PERCENT", value_parser = parse_percent)]
    fail_over: Option<f64>,
}

fn parse_percent(text: &str) -> Result<f64, &'static str> {
    let percent = text.strip_suffix('%').unwrap_or(text).parse::<f64>().ok();
    percent.filter(|it| it.is_finite() && *it >= 0.0).ok_or("expected a percentage of 0 or more, such as 5")
}

/// As with diff(1), status 1 means a difference, and 2 means trouble.
pub fn run(arguments: &Arguments) -> anyhow::Result<c_int> {
    let read = |path: &PathBuf| {
        let input = Input::open(slice::from_ref(path))?;
        if let Some(page) = &arguments.html {
            ensure!(!input.has(page), "{} is one of the files to compare", page.display());
        }
        Side::read(path.display().to_string(), &input.files)
    };
    let diff = Diff::of(read(&arguments.before)?, read(&arguments.after)?);
    if arguments.json {
        console::print(diff.to_json()?)?;
    } else {
        let mut page = Page::for_stream(&io::stdout());
        diff.show(&mut page);
        console::print(page.into_text())?;
    }
    if let Some(path) = &arguments.html {
        let written = File::create(path).and_then(|file| diff.write_html(file));
        written.with_context(|| format!("can't write {}", path.display()))?;
    }
    if diff.errors().inspect(|it| console::eprint(it)).count() > 0 {
        return Ok(REFUSED);
    }
    let exceeded = arguments.fail_over.filter(|percent| diff.has_grown_by(*percent));
    Ok(exceeded.map_or(0, |percent| {
        console::eprint(format_args!("GPU time has grown by more than {percent}%"));
        FAILED
    }))
}
