//! Runs a script untraced and under each detail, and compares the runs.

use std::fmt;
use std::os::unix::process::ExitStatusExt;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::Path;
use std::time::Duration;

use super::counts::Counts;
use super::{Script, bytes, kernel_times, record_counts};
use crate::{Finished, Hip, Run, Telemetry};

/// Every value of `--detail`.
pub const DETAILS: [&str; 4] = ["auto", "all", "metrics", "off"];

/// The time limit for a run whose own watchdog fails to end it.
const TIMEOUT: Duration = Duration::from_secs(900);

/// A kind of finding.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Fault {
    /// The untraced program failed, or two runs of it differed. That says nothing of the tracer.
    Control,
    /// The traced program ended by a signal or with an error.
    Crash,
    /// It did not end.
    Hang,
    /// Its statuses or other results were not the control's.
    Output,
    /// The device ran other kernels for it than for the control.
    Work,
    /// What it exported can't be read.
    Export,
    /// `rocm.kernel.launches` is not the ledger's.
    Launches,
    /// The kernel spans are not the ledger's.
    Spans,
    /// A kernel's times are not the ledger's.
    Times,
    /// The record counts do not balance.
    RecordCounts,
    /// `rocm.copy.io` is not what the program copied, or is on the wrong GPU.
    Copies,
    /// `rocm.memory.usage` is not what the program holds.
    Memory,
}

impl fmt::Display for Fault {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str(match self {
            Self::Control => "a failed or erratic control",
            Self::Crash => "a crash",
            Self::Hang => "a hang",
            Self::Output => "other output than the control's",
            Self::Work => "other kernels than the control's",
            Self::Export => "an unreadable export",
            Self::Launches => "a wrong rocm.kernel.launches",
            Self::Spans => "wrong kernel spans",
            Self::Times => "wrong kernel times",
            Self::RecordCounts => "record counts that do not balance",
            Self::Copies => "a wrong rocm.copy.io",
            Self::Memory => "a wrong rocm.memory.usage",
        })
    }
}

/// Something that went wrong in one run.
#[derive(Clone, Debug)]
pub struct Finding {
    /// The run's `--detail`, or none for the control.
    pub detail: Option<&'static str>,
    /// Its kind.
    pub fault: Fault,
    /// What was seen.
    pub evidence: String,
}

impl fmt::Display for Finding {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "{}: {}: {}", self.detail.unwrap_or("untraced"), self.fault, self.evidence)
    }
}

/// The result of running one script.
#[derive(Debug, Default)]
pub struct Outcome {
    /// At most one for each run.
    pub findings: Vec<Finding>,
    /// How many kernels the control ran.
    pub kernels: u64,
    /// Whether `auto` left some kernels' spans out.
    pub sampled: bool,
}

/// Runs scripts and compares their runs.
#[derive(Clone)]
pub struct Runner<'a> {
    /// The release.
    pub hip: &'a Hip,
    /// The details to trace with.
    pub details: Vec<&'static str>,
    /// A run counts as hung when no line has ended for so long. A busy machine only makes its lines slow.
    pub timeout: Duration,
    /// Injects a fault into the traced runs, to test the differential test itself.
    pub tamper: &'a dyn Fn(Run) -> Run,
}

/// What the application can see of a run that ended well.
struct Behaviour {
    run: Finished,
    executed: Counts,
}

type Checked<T> = Result<T, (Fault, String)>;

impl<'a> Runner<'a> {
    /// Under every detail, with default settings.
    pub fn new(hip: &'a Hip) -> Self {
        Self { hip, details: DETAILS.into(), timeout: Duration::from_secs(30), tamper: &|run| run }
    }

    /// Runs a script untraced, and then under each detail.
    pub fn run(&self, script: &Script) -> Outcome {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, script.to_string()).unwrap();
        let untraced = self.untraced(script, file.path());
        let of_control = |(fault, evidence)| Finding {
            detail: None,
            fault: Fault::Control,
            evidence: format!("{fault}: {evidence}"),
        };
        let control = match observe(untraced.clone()) {
            Ok(control) => control,
            Err(failure) => return Outcome { findings: vec![of_control(failure)], ..Outcome::default() },
        };
        let mut outcome = Outcome { kernels: control.executed.total(), ..Outcome::default() };
        for &detail in &self.details {
            let run = (self.tamper)(untraced.clone().launched(&["--detail", detail]));
            let checked = observe(run).and_then(|traced| {
                traced.compare(&control)?;
                let telemetry = traced.telemetry()?;
                outcome.sampled |= detail == "auto" && Counts::of_spans(&telemetry).total() < outcome.kernels;
                traced.check_export(&telemetry, detail)?;
                traced.check_bytes(&telemetry, detail)
            });
            if let Err((fault, evidence)) = checked {
                outcome.findings.push(Finding { detail: Some(detail), fault, evidence });
            }
        }
        // The findings stand, and this tells that they may be HIP's own.
        if self.details.is_empty() || outcome.findings.iter().any(|finding| finding.fault <= Fault::Work) {
            outcome
                .findings
                .extend(observe(untraced).and_then(|again| again.compare(&control)).err().map(of_control));
        }
        outcome
    }

    fn untraced(&self, script: &Script, file: &Path) -> Run {
        let run = self.hip.program("differential").run().arg(file).arg(self.timeout.as_secs().to_string());
        let run = run.timeout(TIMEOUT);
        run.gpus(script.machine("gpus").unwrap_or(1) as u32)
            .kernel_time(script.machine("kernel_ns").unwrap_or(1000), 0)
    }
}

fn observe(run: Run) -> Checked<Behaviour> {
    let run = run.spawn().finish_in_time().map_err(|stderr| (Fault::Hang, last_lines(&stderr)))?;
    if run.status.signal() == Some(libc::SIGALRM) {
        return Err((Fault::Hang, last_lines(&run.stderr)));
    }
    if !run.status.success() {
        return Err((Fault::Crash, format!("{}. {}", run.status, last_lines(&run.stderr))));
    }
    Ok(Behaviour { executed: Counts::of_ledger(&run.ledger()), run })
}

fn last_lines(stderr: &str) -> String {
    let lines: Vec<_> = stderr.lines().collect();
    format!("Its stderr ends with {:?}", &lines[lines.len().saturating_sub(3)..])
}

fn expect(fault: Fault, difference: Option<String>) -> Checked<()> {
    difference.map_or(Ok(()), |evidence| Err((fault, evidence)))
}

impl Behaviour {
    fn compare(&self, control: &Self) -> Checked<()> {
        let [got, wanted] = [self, control].map(|it| it.run.stdout.lines().chain(["the end"]));
        let first = got.zip(wanted).find(|(got, wanted)| got != wanted);
        expect(Fault::Output, first.map(|(got, wanted)| format!("{got:?} for {wanted:?}")))?;
        expect(Fault::Work, self.executed.difference(&control.executed))
    }

    /// A run that has nothing to export makes no folder.
    fn telemetry(&self) -> Checked<Telemetry> {
        let read =
            || if self.run.output_dir().exists() { self.run.telemetry() } else { Telemetry::default() };
        catch_unwind(AssertUnwindSafe(read)).map_err(|_| (Fault::Export, "see the panic above".into()))
    }

    fn check_bytes(&self, telemetry: &Telemetry, detail: &str) -> Checked<()> {
        if detail != "off" {
            expect(Fault::Copies, bytes::check_copies(&self.run.stdout, telemetry))?;
            expect(Fault::Memory, bytes::check_memory(&self.run.stdout, telemetry))?;
        }
        if detail == "all" {
            expect(Fault::Copies, bytes::check_gpus(&self.run.stdout, telemetry, &self.run.ledger()))?;
        }
        Ok(())
    }

    /// Compares what was exported with this run's own ledger.
    fn check_export(&self, telemetry: &Telemetry, detail: &str) -> Checked<()> {
        let nothing = Counts::default();
        let (launches, spans) = match detail {
            "auto" => (&self.executed, None),
            "all" => (&self.executed, Some(&self.executed)),
            "metrics" => (&self.executed, Some(&nothing)),
            _ => (&nothing, Some(&nothing)),
        };
        let explained = |difference: Option<String>| {
            difference.map(|text| format!("{text}. {}", last_lines(&self.run.stderr)))
        };
        expect(Fault::Launches, explained(Counts::of_metrics(telemetry).difference(launches)))?;
        expect(
            Fault::Spans,
            explained(spans.and_then(|spans| Counts::of_spans(telemetry).difference(spans))),
        )?;
        expect(Fault::Times, kernel_times::difference(telemetry, &self.run.ledger(), detail))?;
        expect(
            Fault::RecordCounts,
            (detail != "off").then(|| record_counts::imbalance(telemetry, launches.total())).flatten(),
        )
    }
}
