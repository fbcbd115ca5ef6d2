//! Summarises rocm-otel's output folders. `docs/report.md` is the reference.
//!
//! The files are read a line at a time into an `Aggregator`, which is reduced to a `Summary`. The summary is shown as
//! text, as JSON, or in an HTML page. An `Excerpt` keeps the spans that the page draws, and a `Profile` the stacks.

#![forbid(unsafe_code)]

mod aggregate;
mod breakdown;
pub mod convert;
mod domains;
mod findings;
mod html;
mod intervals;
mod last_launches;
mod profile;
mod ranks;
mod series;
mod strings;
mod summary;
mod terminal;
pub mod text;
mod totals;
mod usage;
mod work;

use std::fs;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, ensure};
use rocm_otel_import::{Search, otlp};
use rocm_otel_model::is_control;

use self::aggregate::Aggregator;
use self::html::Excerpt;
use self::profile::Profile;
use self::summary::Summary;
use self::text::Page;

/// The output files in `folders`, at any depth. One that several of them hold is listed once.
pub fn find_files(folders: &[PathBuf]) -> anyhow::Result<Vec<PathBuf>> {
    let input = rocm_otel_import::open(folders, Search::Contained);
    let is_ours = |path: &Path| otlp::is_output(path) || last_launches::is_file(path);
    for folder in folders {
        fs::read_dir(folder).with_context(|| format!("can't read {}", folder.display()))?;
        let own = input.paths(|path| path.starts_with(folder) && is_ours(path));
        ensure!(
            !own.is_empty(),
            "{} holds no traces-*.jsonl, metrics-*.jsonl or profiles-*.jsonl",
            folder.display()
        );
    }
    let mut files = input.paths(is_ours);
    files.sort();
    Ok(files)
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
        let (mut aggregator, mut excerpt) = (Aggregator::default(), Excerpt::new(max_spans));
        let mut stacks = profile::Reader::default();
        let mut errors = otlp::read(files, |path, line| {
            aggregator.add(path, line);
            stacks.add(path, line);
            if max_spans > 0 && from.is_none() {
                excerpt.add(line);
            }
        });
        let deaths = last_launches::read(files, &mut aggregator, &mut errors);
        let profile = stacks.finish();
        let summary = Summary::of(aggregator, &profile, deaths, &errors);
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

    /// The summary as indented JSON, with all characters that a terminal would act on escaped. JSON requires only some.
    pub fn to_json(&self) -> serde_json::Result<String> {
        let mut json = String::new();
        for c in serde_json::to_string_pretty(&self.summary)?.chars() {
            if c >= '\x7f' && is_control(c) {
                json += &format!("\\u{:04x}", u32::from(c));
            } else {
                json.push(c);
            }
        }
        Ok(json + "\n")
    }

    /// Writes the HTML page. This uses up the timeline's spans.
    pub fn write_html(&mut self, file: impl Write) -> io::Result<()> {
        html::write(&self.summary, &mut self.excerpt, &self.profile, file)
    }
}
