//! The time and memory of `rocm-otel report`, on the generated files of a large job.

use std::fs::{self, File};
use std::mem::MaybeUninit;
use std::path::Path;
use std::process::Command;
use std::time::Instant;

use anyhow::{Result, ensure};
use rocm_otel_runtimes::workspace;
use rocm_otel_tests::artifacts;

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
