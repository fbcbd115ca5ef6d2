//! `rocm-otel import`. All files are read first, so that a damaged one stops the import before anything is sent.

mod delivery;
mod flags;
mod progress;
mod summary;

use std::ffi::c_int;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};
use std::{fs, io};

use anyhow::{Context, bail, ensure};
use indicatif::ProgressBar;
use rocm_otel_config::{Settings, Signal, var};
use rocm_otel_import::{Anchor, Capture, Schedule, Search};
use rocm_otel_report::text::Page;
use tempfile::TempDir;

pub use self::flags::Flags;
use crate::{FAILED, console};

/// How many damaged files are named.
const MAX_ERRORS: usize = 20;

/// Imports what `flags` name. It succeeds only if every file was read and everything was delivered.
pub fn run(flags: &Flags, settings: &Settings) -> anyhow::Result<c_int> {
    let bar = progress::start();
    let outcome = import(flags, settings, &bar);
    bar.finish_and_clear();
    outcome
}

fn import(flags: &Flags, settings: &Settings, bar: &ProgressBar) -> anyhow::Result<c_int> {
    let capture = read(&flags.paths, bar)?;
    if !capture.errors.is_empty() && (capture.processes.is_empty() || !flags.keep_going) {
        if !capture.processes.is_empty() {
            bar.suspend(|| console::eprint("nothing was imported; --keep-going imports the sound files"));
        }
        return Ok(FAILED);
    }
    let (schedule, anchor) = schedule(&capture, flags.start_time)?;
    let mut page = Page::for_stream(&io::stdout());
    summary::describe_capture(&mut page, &capture);
    summary::describe_schedule(&mut page, &schedule, anchor);

    let had_output = settings.export.output.as_deref().is_some_and(holds_telemetry);
    let records = capture.counts().records();
    progress::phase(bar, "Sending", records, "{human_pos} of {human_len} records");
    let delivery = delivery::send(capture.processes, &schedule, settings, flags.timeout, bar)?;
    let failures = summary::delivery_failures(&delivery, (bar.position(), records), flags.timeout);
    bar.finish_and_clear();
    let has_metrics = settings.export.enabled[Signal::Metrics] && failures.is_empty();
    summary::describe_delivery(&mut page, &delivery, has_metrics);
    if let Some(folder) = settings.export.output.as_ref().filter(|_| failures.is_empty()) {
        let earlier = if had_output { ", added to what the folder held before" } else { "" };
        page.note(&format!("`rocm-otel report {}` shows them{earlier}.", folder.display()));
    }
    console::print(page.into_text())?;
    failures.iter().for_each(console::eprint);
    Ok(if failures.is_empty() && capture.errors.is_empty() { 0 } else { FAILED })
}

/// Imports captures into a new folder, for a command that reads output files. The environment's settings are ignored.
pub fn into_temporary_folder(paths: &[PathBuf]) -> anyhow::Result<TempDir> {
    const TIMEOUT: Duration = Duration::from_secs(30);
    let bar = ProgressBar::hidden();
    let capture = read(paths, &bar)?;
    ensure!(
        capture.errors.is_empty(),
        "the capture is damaged; `import --keep-going` imports its sound files"
    );
    let folder = tempfile::tempdir().context("can't make a temporary folder for the capture's spans")?;
    let (settings, _) = Settings::read(|name| (name == var::OUTPUT).then(|| folder.path().into()));
    let (settings, (schedule, _)) = (flags::keeping_everything(settings), schedule(&capture, None)?);
    let records = capture.counts().records();
    let delivery = delivery::send(capture.processes, &schedule, &settings, TIMEOUT, &bar)?;
    let failures = summary::delivery_failures(&delivery, (bar.position(), records), TIMEOUT);
    ensure!(failures.is_empty(), failures.join("; "));
    Ok(folder)
}

/// Places the capture in time. Without a `start_time`, it ends now.
fn schedule(capture: &Capture, start_time: Option<u64>) -> anyhow::Result<(Schedule, Anchor)> {
    let now = SystemTime::now().duration_since(SystemTime::UNIX_EPOCH).context("the clock is before 1970")?;
    let anchor = start_time.map_or(Anchor::End(now.as_nanos() as u64), Anchor::Start);
    let schedule = Schedule::new(&capture.processes, anchor).context(
        "the capture's timestamps span more time than there has been since 1970, so some are corrupt",
    )?;
    Ok((schedule, anchor))
}

fn holds_telemetry(folder: &Path) -> bool {
    let mut entries = fs::read_dir(folder).into_iter().flatten().flatten();
    entries.any(|entry| rocm_otel_import::otlp::is_output(&entry.path()))
}

/// Prints the errors of damaged files. It fails if there is neither such a file nor a record.
fn read(paths: &[PathBuf], bar: &ProgressBar) -> anyhow::Result<Capture> {
    progress::phase(bar, "Reading", 0, "{bytes} of {total_bytes}");
    let capture = rocm_otel_import::open(paths, Search::Visible).read_captures(&|bytes, total| {
        bar.set_length(total);
        bar.inc(bytes);
    });
    let errors = &capture.errors;
    bar.suspend(|| {
        errors.iter().take(MAX_ERRORS).for_each(console::eprint);
        if errors.len() > MAX_ERRORS {
            console::eprint(format_args!("{} files can't be read in all", errors.len()));
        }
    });
    if errors.is_empty() && capture.processes.is_empty() {
        let paths: Vec<_> = paths.iter().take(MAX_ERRORS).map(|path| path.to_string_lossy()).collect();
        let cause =
            if capture.files > 0 { "the capture has no records to import" } else { "no capture was found" };
        let skipped = summary::describe_skipped(&capture);
        let sentences = [vec![cause.to_owned()], capture.notes, Vec::from_iter(skipped)].concat();
        bail!("{}: {}", paths.join(", "), sentences.join(". "));
    }
    Ok(capture)
}
