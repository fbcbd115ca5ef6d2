//! What the bridge costs the rest of the process under `auto`, read from `/proc`: its threads and its memory.

use std::fs;
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use rocm_otel_harness::{Run, Running};

use crate::bench::{Bench, Sink, cpu_seconds, is_bridges};
use crate::row::{MEBIBYTES, Row, Unit};

/// More launches a second than a thread can make.
const FLAT_OUT: u32 = 1_000_000_000;
/// How much memory may grow between the two readings and still count as level.
const LEVEL_MEBIBYTES: f64 = 2.0;

/// A running `load.c`.
struct Load(Running);

impl Load {
    fn start(run: Run) -> Self {
        let mut running = run.spawn();
        running.expect_line("ready");
        Self(running)
    }

    /// Returns the number of launches.
    fn command(&mut self, line: &str) -> Result<f64> {
        self.0.send_line(line);
        Ok(self.0.read_line().parse()?)
    }

    /// The CPU time of the bridge's threads so far.
    fn bridge_seconds(&self) -> Result<f64> {
        let seconds = cpu_seconds(self.0.pid(), |_, name| is_bridges(name))?;
        ensure!(seconds > 0.0, "no thread named rocm-otel has run");
        Ok(seconds)
    }

    fn resident_mebibytes(&self) -> Result<f64> {
        let memory = fs::read_to_string(format!("/proc/{}/smaps_rollup", self.0.pid()))?;
        let resident =
            memory.lines().find_map(|line| line.strip_prefix("Rss:")).context("/proc has no Rss")?;
        Ok(resident.trim_end_matches("kB").trim().parse::<f64>()? / 1024.0)
    }
}

pub fn threads(bench: &Bench) -> Result<Vec<Row>> {
    let sink = Sink::start();
    // With a burst of five seconds' budget, even the lowest rate is in its steady state at once.
    let mut load =
        Load::start(sink.run(&bench.program("load")?).traced().env("ROCM_OTEL_SPAN_BURST", "1000"));
    // A window of the metrics' interval holds one export of them.
    let (settling, window) = bench.size((1.0, 10.0), (0.5, 1.5));
    let mut rows = Vec::new();
    // The budget lags behind a change of rate. Rising rates make that err towards more spans.
    for (rate, title, limit) in [
        (1_000, "1,000 launches a second", 2.0),
        (30_000, "30,000 launches a second", 2.0),
        (FLAT_OUT, "flat out", 2.0),
        (0, "idle", 0.1),
    ] {
        load.command(&format!("pace {rate} {settling}"))?;
        let (before, began) = (load.bridge_seconds()?, Instant::now());
        let launches = load.command(&format!("pace {rate} {window}"))?;
        let (spent, elapsed) = (load.bridge_seconds()? - before, began.elapsed().as_secs_f64());
        let row =
            Row::new(format!("Bridge's threads, of a core: {title}"), 100.0 * spent / elapsed, Unit("%", 3));
        let note = (rate > 0).then(|| format!("{:.0} a second", launches / elapsed));
        rows.push(row.at_most(limit).note(note.unwrap_or_default()));
    }
    load.0.succeed();
    Ok(rows)
}

pub fn memory(bench: &Bench) -> Result<Vec<Row>> {
    let (sink, program) = (Sink::start(), bench.program("load")?);
    let [(first, first_title), (second, second_title)] = bench.size(
        [(1_000_000, "1 million"), (10_000_000, "10 million")],
        [(100_000, "100,000"), (500_000, "500,000")],
    );
    let readings = |run| -> Result<[f64; 2]> {
        let mut load = Load::start(run);
        let mut after =
            |count| load.command(&format!("count {count}")).and_then(|_| load.resident_mebibytes());
        let readings = [after(first)?, after(second - first)?];
        load.0.succeed();
        Ok(readings)
    };
    let (untraced, traced) = (readings(sink.run(&program))?, readings(sink.run(&program).traced())?);
    let over = |reading: usize| traced[reading] - untraced[reading];
    let row = |reading, title| {
        let row =
            Row::new(format!("Resident memory over untraced: {title} launches"), over(reading), MEBIBYTES);
        row.at_most(32.0).note(format!("untraced {:.0} MiB", untraced[reading]))
    };
    let growth = Row::new("Resident memory over untraced: growth between them", over(1) - over(0), MEBIBYTES);
    Ok(vec![row(0, first_title), row(1, second_title), growth.at_most(LEVEL_MEBIBYTES)])
}
