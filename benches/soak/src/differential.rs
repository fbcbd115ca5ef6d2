//! The differential test, for as long as is asked, or on one script.

use std::path::PathBuf;
use std::time::{Duration, Instant, UNIX_EPOCH};

use anyhow::{Context, Result, anyhow, bail};
use rocm_otel_harness::Hip;
use rocm_otel_harness::differential::{
    DETAILS, Fault, Finding, Script, Summary, Trial, generate, keep, shrink,
};

const DEFAULT_MINUTES: u64 = 10;

/// The words that `USAGE` lists.
#[derive(Default, PartialEq)]
pub struct Options {
    seed: Option<u64>,
    programs: Option<u64>,
    minutes: Option<u64>,
    details: Option<Vec<&'static str>>,
    timeout: Option<u64>,
    script: Option<PathBuf>,
    shrink: bool,
    tries: Option<u64>,
}

impl Options {
    /// None unless the word is one of these options, with a value that suits it.
    pub fn take(&mut self, word: &str) -> Option<()> {
        match word.split_once('=').unwrap_or((word, "")) {
            ("seed", value) => self.seed = Some(value.parse().ok()?),
            ("programs", value) => self.programs = Some(value.parse().ok()?),
            ("minutes", value) => self.minutes = Some(value.parse().ok()?),
            ("timeout", value) => self.timeout = Some(value.parse().ok()?),
            ("tries", value) => self.tries = Some(value.parse().ok()?),
            ("detail", "none") => self.details = Some(Vec::new()),
            ("detail", value) => {
                self.details.get_or_insert_default().push(DETAILS.into_iter().find(|it| *it == value)?)
            }
            ("script", value) => self.script = Some(value.into()),
            ("shrink", "") => self.shrink = true,
            _ => return None,
        }
        Some(())
    }

    /// Says whether nothing was found.
    pub fn run(&self, hip: &Hip) -> Result<bool> {
        let mut trial = Trial::new(hip);
        trial.details = self.details.clone().unwrap_or(trial.details);
        trial.timeout = self.timeout.map_or(trial.timeout, Duration::from_secs);
        match (&self.script, self.seed) {
            (Some(file), _) => {
                let text = std::fs::read_to_string(file)
                    .with_context(|| format!("{} can't be read", file.display()))?;
                let script = text.parse().map_err(|error| anyhow!("{}: {error}", file.display()))?;
                Ok(self.run_one(trial, script, &file.file_stem().unwrap_or_default().to_string_lossy()))
            }
            (None, Some(seed)) if self.shrink || self.tries.is_some() => {
                Ok(self.run_one(trial, generate(seed, hip), &seed.to_string()))
            }
            (None, None) if self.shrink || self.tries.is_some() => {
                bail!("shrink and tries need seed=N or script=FILE")
            }
            _ => self.run_many(&trial),
        }
    }

    fn run_many(&self, trial: &Trial) -> Result<bool> {
        let (programs, minutes) = match (self.seed, self.programs, self.minutes) {
            (Some(_), None, None) => (1, u64::MAX),
            (None, None, None) => (u64::MAX, DEFAULT_MINUTES),
            (_, programs, minutes) => (programs.unwrap_or(u64::MAX), minutes.unwrap_or(u64::MAX)),
        };
        let first = self.seed.unwrap_or(UNIX_EPOCH.elapsed()?.as_millis() as u64);
        println!("{}, from seed {first}", trial.hip.runtime.description);
        let (began, mut summary) = (Instant::now(), Summary::default());
        while summary.programs < programs && began.elapsed().as_secs() / 60 < minutes {
            summary.run(trial, first.wrapping_add(summary.programs));
        }
        println!("HIP {}, in {} s: {summary}", trial.hip.version, began.elapsed().as_secs());
        Ok(summary.findings.is_empty())
    }

    /// The findings of the first try that has any.
    fn findings(&self, trial: &Trial, script: &Script) -> Vec<Finding> {
        let mut tries = (0..self.tries.unwrap_or(1)).map(|_| trial.run(script).findings);
        tries.find(|findings| !findings.is_empty()).unwrap_or_default()
    }

    fn run_one(&self, mut trial: Trial, script: Script, name: &str) -> bool {
        let findings = self.findings(&trial, &script);
        findings.iter().for_each(|finding| println!("HIP {}, {finding}", trial.hip.version));
        let Some(first) = findings.first() else {
            println!("HIP {}: nothing was found", trial.hip.version);
            return true;
        };
        if self.shrink {
            trial.details = first.detail.into_iter().collect();
            let (name, mut last) = (format!("{name}-shrunk"), first.clone());
            let shrunk = shrink(script, |script| {
                let findings = self.findings(&trial, script);
                // A script whose control fails does not show a fault of the tracer's.
                let of_control = findings.iter().any(|finding| finding.fault == Fault::Control);
                let same = findings.into_iter().find(|finding| finding.fault == first.fault);
                let same = same.filter(|finding| of_control == (finding.fault == Fault::Control));
                same.map(|finding| (last = finding, keep(script, trial.hip, &name))).is_some()
            });
            println!("{shrunk}{last}\nThe script is in {}", keep(&shrunk, trial.hip, &name).display());
        }
        false
    }
}
