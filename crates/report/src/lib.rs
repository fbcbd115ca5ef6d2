//! Summarises rocm-otel's output folders. `docs/report.md` is the reference.
//!
//! The files are read a line at a time into an `Aggregator`, which is reduced to a `Summary`. The summary is shown as
//! text, as JSON, or in an HTML page. An `Excerpt` keeps the spans that the page draws, and a `Profile` the stacks.
//! Each process's spans are also held as a `Recording` while its files are read, to find slow steps and idle time.

#![forbid(unsafe_code)]

mod aggregate;
mod breakdown;
pub mod convert;
pub mod diff;
mod domains;
mod findings;
mod html;
mod idle;
mod intervals;
mod last_launches;
mod profile;
mod ranks;
mod recording;
mod series;
mod slowest;
mod strings;
mod summary;
mod terminal;
pub mod text;
mod totals;
mod usage;
mod work;

use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::time::Duration;

use rocm_otel_import::otlp::{self, Line};

use self::aggregate::Aggregator;
use self::diff::Samples;
use self::html::Excerpt;
use self::profile::Profile;
use self::summary::Summary;
use self::text::Page;

/// Whether the report reads this file.
pub fn is_input(path: &Path) -> bool {
    otlp::is_output(path) || last_launches::is_file(path)
}

/// Reads `files` once, and also shows each line to `visit`.
fn summarise(
    files: &[PathBuf],
    mut aggregator: Aggregator,
    mut visit: impl FnMut(&Line),
) -> (Summary, Profile, Option<Samples>) {
    let mut stacks = profile::Reader::default();
    let mut errors = otlp::read(files, |path, line| {
        aggregator.add(path, line);
        stacks.add(path, line);
        visit(line);
    });
    aggregator.analyse_recordings();
    let deaths = last_launches::read(files, &mut aggregator, &mut errors);
    let (profile, samples) = (stacks.finish(), aggregator.samples.take());
    (Summary::of(aggregator, &profile, deaths, &errors), profile, samples)
}

/// The figures of some output files, the spans for their timeline, and the stacks for their flame graph.
pub struct Report {
    summary: Summary,
    excerpt: Excerpt,
    profile: Profile,
}

impl Report {
    /// Reads `files`. The timeline begins `from` after the first record, and has no spans if `max_spans` is 0.
    pub fn read(files: &[PathBuf], from: Option<Duration>, max_spans: usize) -> Self {
        let mut excerpt = Excerpt::new(max_spans);
        let (summary, profile, _) = summarise(files, Aggregator::default(), |line| {
            if max_spans > 0 && from.is_none() {
                excerpt.add(line);
            }
        });
        // The time of the first record is known only now, so this takes a second pass.
        if let Some(from) = from.filter(|_| max_spans > 0) {
            excerpt.from = summary.extent.0.saturating_add(from.as_nanos() as u64);
            otlp::read(files, |_, line| excerpt.add(line));
        }
        Self { summary, excerpt, profile }
    }

    /// A message for each file or line that could not be read.
    pub fn errors(&self) -> &[String] {
        &self.summary.errors
    }

    /// Adds the summary's tables and findings to `page`.
    pub fn show(&self, page: &mut Page) {
        terminal::show(&self.summary, page);
    }

    /// The summary as indented JSON that is safe to print.
    pub fn to_json(&self) -> serde_json::Result<String> {
        text::json(&self.summary)
    }

    /// Writes the HTML page. This uses up the timeline's spans.
    pub fn write_html(&mut self, file: impl Write) -> io::Result<()> {
        html::write(&self.summary, &mut self.excerpt, &self.profile, file)
    }
}
