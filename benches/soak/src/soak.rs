//! The run itself: rounds of the same outages, with a reading of the process after each.

use std::fs::File;
use std::io::{BufRead, BufReader};
use std::path::Path;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use rocm_otel_harness::{Footprint, Hip, Mode, Receiver, Running, Transport};

use crate::arrivals::Arrivals;

const ROUNDS: u64 = 6;
/// Each of a round's five phases launches this many kernels under the default settings.
const PHASE_KERNELS: u64 = 1_000_000;
/// Longer than a request's timeout and the longest back-off.
const MIN_OUTAGE: Duration = Duration::from_secs(12);
/// Under `all`, these give more spans than the queue holds.
const FLOOD_KERNELS: u64 = 200_000;
/// `workload.c` launches larger grids than this, and HIP's own kernels have smaller ones.
const OWN_GRID: u64 = 64_000;

/// What a round left behind.
pub struct Round {
    /// The process with its queue full.
    pub flooded: Footprint,
    /// The process once it had delivered everything again.
    pub recovered: Footprint,
    pub lost_by_default: u64,
    pub lost_in_flood: u64,
}

pub struct Outcome {
    pub rounds: Vec<Round>,
    pub arrivals: Arrivals,
    /// By the device's ledger.
    pub executed: u64,
    /// By the program's own count.
    pub calls: u64,
    pub messages: Vec<String>,
}

struct Soak {
    program: Running,
    receiver: Receiver,
    arrivals: Arrivals,
}

impl Soak {
    fn ask(&mut self, command: &str) -> String {
        self.program.send_line(command);
        self.program.read_line()
    }

    fn command(&mut self, command: &str) -> Result<()> {
        let answer = self.ask(command);
        ensure!(answer == "0", "`{command}` gave {answer}");
        Ok(())
    }

    fn phase(&mut self, mode: Mode) -> Result<()> {
        self.receiver.set_mode(mode);
        let began = Instant::now();
        self.command(&format!("mixed {PHASE_KERNELS}"))?;
        if mode != Mode::Accept {
            thread::sleep(MIN_OUTAGE.saturating_sub(began.elapsed()));
        }
        Ok(())
    }

    /// Restarts the receiver, and waits until the exporter has caught up by itself. Returns the spans lost so far.
    fn recover(&mut self) -> Result<u64> {
        self.receiver.set_mode(Mode::Accept);
        let began = Instant::now();
        let now = std::time::UNIX_EPOCH.elapsed()?.as_nanos() as u64;
        loop {
            self.arrivals.collect(&self.receiver);
            let metrics = &self.arrivals.metrics;
            let is_fresh = metrics.points.last().is_some_and(|point| point.time > now);
            if is_fresh && metrics.total("otel.sdk.processor.span.queue.size", &[]) == 0.0 {
                return Ok(self.arrivals.record_counts().total("lost"));
            }
            ensure!(began.elapsed() < Duration::from_secs(300), "the exporter did not recover");
            thread::sleep(Duration::from_millis(200));
        }
    }

    fn round(&mut self, lost_before: u64) -> Result<Round> {
        for mode in [Mode::Accept, Mode::Refuse, Mode::Accept, Mode::Silent, Mode::Unavailable] {
            self.phase(mode)?;
        }
        let lost = self.recover()?;
        self.receiver.set_mode(Mode::Refuse);
        for command in ["detail all", &format!("mixed {FLOOD_KERNELS}"), "detail auto"] {
            self.command(command)?;
        }
        // The flush times out, and by then the spans are queued or lost.
        self.ask("flush 3000");
        let flooded = self.program.footprint();
        let lost_in_flood = self.recover()? - lost;
        Ok(Round {
            flooded,
            recovered: self.program.footprint(),
            lost_by_default: lost - lost_before,
            lost_in_flood,
        })
    }
}

pub fn run(hip: &Hip, transport: Transport) -> Result<Outcome> {
    let (receiver, ledger) = (Receiver::start(), tempfile::NamedTempFile::new()?);
    let run = hip.program("workload").run().arg("start").traced().export_to(&receiver, transport);
    let run = run.kernel_time(100, 0).env("VGPU_LEDGER", ledger.path()).timeout(Duration::from_secs(7_200));
    // Recovery is detected from the metrics, which by default are a minute apart.
    let run = run.env("OTEL_METRIC_EXPORT_INTERVAL", "1250");
    let mut soak = Soak { program: run.spawn(), receiver, arrivals: Arrivals::default() };
    let (began, mut rounds, mut lost) = (Instant::now(), Vec::new(), 0);
    println!(
        "round  seconds  MiB flooded  MiB recovered  threads  descriptors  lost by default  lost in flood"
    );
    for number in 1..=ROUNDS {
        let round = soak.round(lost)?;
        let Round { flooded, recovered, lost_by_default, lost_in_flood } = &round;
        lost += lost_by_default + lost_in_flood;
        println!(
            "{number:5}  {:7}  {:11.1}  {:13.1}  {:7}  {:11}  {lost_by_default:15}  {lost_in_flood:13}",
            began.elapsed().as_secs(),
            flooded.mebibytes,
            recovered.mebibytes,
            recovered.threads,
            recovered.descriptors,
        );
        rounds.push(round);
    }
    let Soak { program, receiver, mut arrivals } = soak;
    let finished = program.succeed();
    arrivals.collect(&receiver);
    Ok(Outcome {
        rounds,
        arrivals,
        executed: count_kernels(ledger.path())?,
        calls: finished.stdout.trim().parse()?,
        messages: finished.messages().into_iter().map(str::to_owned).collect(),
    })
}

/// The ledger is too long to hold in memory. Its lines are `pid kind gpu queue begin end size`.
fn count_kernels(ledger: &Path) -> Result<u64> {
    let (mut lines, mut line, mut kernels) = (BufReader::new(File::open(ledger)?), String::new(), 0);
    while lines.read_line(&mut line)? > 0 {
        let size: u64 = line.trim_end().rsplit(' ').next().unwrap_or_default().parse()?;
        kernels += u64::from(size > OWN_GRID && line.split(' ').nth(1) == Some("kernel"));
        line.clear();
    }
    Ok(kernels)
}
