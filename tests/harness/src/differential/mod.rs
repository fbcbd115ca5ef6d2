//! The differential test: random programs must behave under the tracer as they do without it, and its counts must
//! equal the ledger's. `docs/contributing/testing.md` describes it.

mod bytes;
mod counts;
mod exclusions;
mod generate;
mod kernel_times;
mod record_counts;
mod runner;
mod script;
mod shrink;

use std::fmt;
use std::path::PathBuf;

pub use bytes::{Copied, memory_usage};
pub use generate::generate;
use rocm_otel_runtimes::workspace;
pub use runner::{DETAILS, Fault, Finding, Outcome, Runner};
pub use script::{Op, Script};
pub use shrink::shrink;

use crate::Hip;

/// Writes a script to a file that outlasts the test, and returns that.
pub fn keep(script: &Script, hip: &Hip, name: &str) -> PathBuf {
    let folder = workspace::target_dir().join("differential");
    let path = folder.join(format!("{}-{name}.txt", hip.version));
    std::fs::create_dir_all(&folder).and_then(|()| std::fs::write(&path, script.to_string())).unwrap();
    path
}

/// What a number of seeds' programs found.
#[derive(Debug, Default)]
pub struct Summary {
    /// How many programs ran.
    pub programs: u64,
    /// How many of them outlasted the first burst of spans, so that `auto` sampled their work.
    pub sampled: u64,
    /// The kernels of one run of each, by the ledger.
    pub kernels: u64,
    /// Each finding with its program's seed.
    pub findings: Vec<(u64, Finding)>,
}

impl Summary {
    /// Runs the program of a seed. For each finding it prints the seed, and the command that repeats it.
    pub fn run(&mut self, runner: &Runner, seed: u64) {
        let (hip, script) = (runner.hip, generate(seed, runner.hip));
        let Outcome { findings, kernels, sampled } = runner.run(&script);
        self.programs += 1;
        self.sampled += u64::from(sampled);
        self.kernels += kernels;
        for finding in findings {
            let detail = finding.detail.map(|detail| format!(" --detail={detail}")).unwrap_or_default();
            println!("HIP {}, seed {seed}, {finding}", hip.version);
            println!("  The script is in {}", keep(&script, hip, &seed.to_string()).display());
            println!("  To repeat it: cargo xtask soak differential {} --seed={seed}{detail}", hip.version);
            self.findings.push((seed, finding));
        }
    }
}

impl fmt::Display for Summary {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let Self { programs, sampled, kernels, findings } = self;
        write!(
            out,
            "{programs} programs with {kernels} kernels ran, {sampled} of them past the first burst"
        )?;
        let mut seeds = std::collections::BTreeMap::<_, std::collections::BTreeSet<_>>::new();
        for (seed, finding) in findings {
            seeds.entry(finding.fault).or_default().insert(seed);
        }
        if seeds.is_empty() {
            return write!(out, ", and found nothing");
        }
        seeds.iter().try_for_each(|(fault, seeds)| {
            write!(out, "\n  {fault} in {}, with the seeds {seeds:?}", seeds.len())
        })
    }
}
