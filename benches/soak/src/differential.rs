//! The differential test, for as long as is asked, or on one script.

use std::path::PathBuf;
use std::time::{Duration, Instant, UNIX_EPOCH};

use anyhow::{Context, Result, anyhow, bail};
use clap::builder::PossibleValuesParser;
use rocm_otel_harness::Hip;
use rocm_otel_harness::differential::{
    DETAILS, Fault, Finding, Runner, Script, Summary, generate, keep, shrink,
};

const DEFAULT_MINUTES: u64 = 10;

#[derive(clap::Args, Default, PartialEq)]
#[command(next_help_heading = "For differential")]
pub struct Options {
    /// Run this seed's program, or begin with it where a length is given
    #[arg(long, value_name = "N")]
    seed: Option<u64>,
    /// Run this many programs on each release
    #[arg(long, value_name = "N")]
    programs: Option<u64>,
    /// Run for this long on each release. The default is 10
    #[arg(long, value_name = "N")]
    minutes: Option<u64>,
    /// Trace only under this detail; it may be repeated. With none, compare two untraced runs
    #[arg(long, value_parser = PossibleValuesParser::new(DETAILS.into_iter().chain(["none"])))]
    detail: Vec<String>,
    /// Seconds without progress after which a run counts as hung. The default is 30
    #[arg(long, value_name = "N")]
    timeout: Option<u64>,
    /// Run this script
    #[arg(long, value_name = "FILE")]
    script: Option<PathBuf>,
    /// Make the failing script of --seed or --script as small as can be
    #[arg(long)]
    shrink: bool,
    /// Run it up to this many times to see it fail. The default is 1
    #[arg(long, value_name = "N")]
    tries: Option<u64>,
}

impl Options {
    /// Returns whether nothing was found.
    pub fn run(&self, hip: &Hip) -> Result<bool> {
        let mut runner = Runner::new(hip);
        if !self.detail.is_empty() {
            runner.details =
                DETAILS.into_iter().filter(|it| self.detail.iter().any(|own| own == it)).collect();
        }
        runner.timeout = self.timeout.map_or(runner.timeout, Duration::from_secs);
        match (&self.script, self.seed) {
            (Some(file), _) => {
                let text = std::fs::read_to_string(file)
                    .with_context(|| format!("{} can't be read", file.display()))?;
                let script = text.parse().map_err(|error| anyhow!("{}: {error}", file.display()))?;
                Ok(self.run_one(runner, script, &file.file_stem().unwrap_or_default().to_string_lossy()))
            }
            (None, Some(seed)) if self.shrink || self.tries.is_some() => {
                Ok(self.run_one(runner, generate(seed, hip), &seed.to_string()))
            }
            (None, None) if self.shrink || self.tries.is_some() => {
                bail!("--shrink and --tries need --seed or --script")
            }
            _ => self.run_many(&runner),
        }
    }

    fn run_many(&self, runner: &Runner) -> Result<bool> {
        let (programs, minutes) = match (self.seed, self.programs, self.minutes) {
            (Some(_), None, None) => (1, u64::MAX),
            (None, None, None) => (u64::MAX, DEFAULT_MINUTES),
            (_, programs, minutes) => (programs.unwrap_or(u64::MAX), minutes.unwrap_or(u64::MAX)),
        };
        let first = self.seed.unwrap_or(UNIX_EPOCH.elapsed()?.as_millis() as u64);
        println!("{}, from seed {first}", runner.hip.runtime.description);
        let (began, mut summary) = (Instant::now(), Summary::default());
        while summary.programs < programs && began.elapsed().as_secs() / 60 < minutes {
            summary.run(runner, first.wrapping_add(summary.programs));
        }
        println!("HIP {}, in {} s: {summary}", runner.hip.version, began.elapsed().as_secs());
        Ok(summary.findings.is_empty())
    }

    /// The findings of the first try that has any.
    fn findings(&self, runner: &Runner, script: &Script) -> Vec<Finding> {
        let mut tries = (0..self.tries.unwrap_or(1)).map(|_| runner.run(script).findings);
        tries.find(|findings| !findings.is_empty()).unwrap_or_default()
    }

    fn run_one(&self, mut runner: Runner, script: Script, name: &str) -> bool {
        let findings = self.findings(&runner, &script);
        findings.iter().for_each(|finding| println!("HIP {}, {finding}", runner.hip.version));
        let Some(first) = findings.first() else {
            println!("HIP {}: nothing was found", runner.hip.version);
            return true;
        };
        if self.shrink {
            runner.details = first.detail.into_iter().collect();
            let (name, mut last) = (format!("{name}-shrunk"), first.clone());
            let shrunk = shrink(script, |script| {
                let findings = self.findings(&runner, script);
                // A script whose control fails does not show a fault of the tracer's.
                let of_control = findings.iter().any(|finding| finding.fault == Fault::Control);
                let same = findings.into_iter().find(|finding| finding.fault == first.fault);
                let same = same.filter(|finding| of_control == (finding.fault == Fault::Control));
                same.map(|finding| (last = finding, keep(script, runner.hip, &name))).is_some()
            });
            println!("{shrunk}{last}\nThe script is in {}", keep(&shrunk, runner.hip, &name).display());
        }
        false
    }
}
