//! The time and memory of `rocm-otel report` on the generated files of a large job, and the pace of its page.

use std::fs::{self, File};
use std::mem::MaybeUninit;
use std::path::Path;
use std::process::Command;
use std::time::Instant;

use anyhow::{Result, ensure};
use rocm_otel_browser::Browser;
use rocm_otel_harness::artifacts;
use rocm_otel_runtimes::{tool, workspace};

use crate::bench::Bench;
use crate::ranks::Job;
use crate::row::{MEBIBYTES, Row, Unit};

pub fn measure(bench: &Bench) -> Result<Vec<Row>> {
    let (command, job) =
        (artifacts::command(), Job { ranks: bench.size(1_024, 64), collectives: 1_000, straggler: 37 });
    let folder = tempfile::tempdir_in(workspace::target_dir())?;
    let (input, output) = (folder.path().join("job"), folder.path().join("report.txt"));
    job.write(&input)?;
    let note = format!("{} ranks, {:.2} GB of files", job.ranks, size(&input)? as f64 / 1e9);

    let started = Instant::now();
    let usage = run(Command::new(command).arg("report").arg(&input).stdout(File::create(&output)?))?;
    let seconds = started.elapsed().as_secs_f64();
    let report = fs::read_to_string(output)?;
    ensure!(report.contains("Rank 37 (pid 4037 on node4) is a straggler"), "the report is wrong:\n{report}");

    let cpu: f64 =
        [usage.ru_utime, usage.ru_stime].iter().map(|it| it.tv_sec as f64 + it.tv_usec as f64 / 1e6).sum();
    let measure = |what| format!("Report of 1,000 collectives on each rank: {what}");
    Ok(vec![
        Row::new(measure("time"), seconds, Unit(" s", 1))
            .at_most(30.0)
            .note(format!("{cpu:.1} s of CPU; {note}")),
        Row::new(measure("peak memory"), usage.ru_maxrss as f64 / 1024.0, MEBIBYTES).at_most(1024.0),
    ])
}

/// Zooms from the whole run to a ten-thousandth of it and back, a step for each frame. Reading a pixel makes the
/// browser finish the drawing. Returns the milliseconds of each frame.
const ZOOMING: &str = "await (async () => {
    const times = [];
    for (let frame = 0; frame < 200; frame++) {
        const interval = view.duration / 10 ** (4 - Math.abs(frame - 100) / 25);
        await new Promise(requestAnimationFrame);
        const began = performance.now();
        [view.from, view.to] = [(view.duration - interval) / 2, (view.duration + interval) / 2];
        for (const part of [timeline, (await app).overview]) {
            part.draw();
            part.painter.context.getImageData(0, 0, 1, 1);
        }
        times.push(performance.now() - began);
    }
    return times.sort((a, b) => a - b);
})()";

/// The page of four ranks, all of whose spans are in sight at once.
pub fn timeline(_: &Bench) -> Result<Vec<Row>> {
    let folder = tempfile::tempdir_in(workspace::target_dir())?;
    Job { ranks: 4, collectives: 16_667, straggler: 1 }.write(folder.path())?;
    tool::capture(Command::new(artifacts::command()).arg("report").arg(folder.path()))?;
    let (page, mut browser) = (folder.path().join("report.html"), Browser::start()?);
    let started = Instant::now();
    browser.open(&page);
    let opened = started.elapsed().as_secs_f64();
    ensure!(browser.evaluate("view.spans.count") == 200_004, "the page lacks spans");

    let measure = |what: &str| format!("Timeline of 200,000 spans: {what}");
    let size = format!("{:.1} MB", size(&page)? as f64 / 1e6);
    let mut rows = vec![Row::new(measure("opening"), opened, Unit(" s", 1)).note(size)];
    for (what, keys) in [("a frame", ""), ("a frame, with a search", "/launch")] {
        browser.type_text(keys);
        let times = browser.evaluate(ZOOMING);
        let [median, high] = [100, 190].map(|place| times[place].as_f64().unwrap_or(f64::NAN));
        let note = format!("95% within {high:.1} ms");
        rows.push(Row::new(measure(what), median, Unit(" ms", 1)).at_most(16.7).note(note));
    }
    Ok(rows)
}

/// Runs a command to success, and returns what it used.
fn run(command: &mut Command) -> Result<libc::rusage> {
    let pid = command.spawn()?.id() as libc::pid_t;
    let (mut status, mut usage) = (0, MaybeUninit::uninit());
    // SAFETY: both pointers are to locals of the right types.
    let waited = unsafe { libc::wait4(pid, &mut status, 0, usage.as_mut_ptr()) };
    ensure!(waited == pid && status == 0, "{command:?} failed");
    // SAFETY: a successful wait has filled it.
    Ok(unsafe { usage.assume_init() })
}

fn size(path: &Path) -> Result<u64> {
    if path.is_file() {
        return Ok(path.metadata()?.len());
    }
    fs::read_dir(path)?.map(|entry| size(&entry?.path())).sum()
}
