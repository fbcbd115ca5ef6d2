//! The real `pprof`, which checks the profiles that `rocm-otel convert` writes.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};

use crate::{go, tool};

/// The program, built from the Go module that `xtask/runtimes/go/pprof` pins.
pub struct Pprof(PathBuf);

impl Pprof {
    /// Builds it unless it is in the cache.
    pub fn provide() -> Result<Self> {
        go::build("pprof", "github.com/google/pprof", "", &["github.com"]).map(Self)
    }

    /// What it prints for a profile, given flags such as `-raw` or `-tags`.
    pub fn run(&self, profile: &Path, flags: &[&str]) -> Result<String> {
        tool::capture(Command::new(&self.0).arg("-symbolize=none").args(flags).arg(profile))
    }

    /// The flat and the cumulative value of each entry of `-top`, by its name. Times are in nanoseconds.
    ///
    /// `flags` may choose other entries or values, as `-lines` and `-sample_index=samples` do.
    pub fn top(&self, profile: &Path, flags: &[&str]) -> Result<BTreeMap<String, (u64, u64)>> {
        let table = self.run(profile, &[&["-top", "-unit=ns", "-nodefraction=0"], flags].concat())?;
        let rows = table.lines().skip_while(|line| !line.trim_start().starts_with("flat")).skip(1);
        let entry = |row: &str| {
            let cells: Vec<_> = row.split_whitespace().collect();
            let value = |index: usize| cells.get(index)?.trim_end_matches("ns").parse().ok();
            Some((cells.get(5..)?.join(" "), (value(0)?, value(3)?)))
        };
        rows.map(|row| entry(row).with_context(|| format!("pprof printed an unfamiliar row: {row}")))
            .collect()
    }
}
