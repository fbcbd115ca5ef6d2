//! What every part needs: a release of HIP, programs built for it, and runs that export to loopback.

use std::collections::HashMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result};
use rocm_otel_harness::{Hip, Mode, Receiver, Run};
use rocm_otel_runtimes::{Release, tool, workspace};

use crate::Options;

pub struct Bench<'a> {
    pub hip: Hip,
    pub options: &'a Options,
    folder: PathBuf,
}

impl<'a> Bench<'a> {
    pub fn new(release: Release, options: &'a Options) -> Result<Self> {
        let hip = Hip::new(release.provide()?);
        let folder = workspace::target_dir().join("bench").join(hip.version.to_string());
        fs::create_dir_all(&folder)?;
        Ok(Self { hip, options, folder })
    }

    /// The first value, or under `--quick` the second.
    pub fn size<T>(&self, full: T, quick: T) -> T {
        self.options.size(full, quick)
    }

    /// Builds `benches/programs/NAME.c`, linked to HIP.
    pub fn program(&self, name: &str) -> Result<PathBuf> {
        self.link_to_hip(name, &[])
    }

    /// The same as a shared library.
    pub fn library(&self, name: &str) -> Result<PathBuf> {
        self.link_to_hip(name, &["-shared", "-fPIC"])
    }

    fn link_to_hip(&self, name: &str, flags: &[&str]) -> Result<PathBuf> {
        let mut flags: Vec<_> = flags.iter().map(|flag| flag.to_string()).collect();
        flags.push(format!("-DKERNELS_FILE={:?}", self.hip.kernels()));
        flags.push(format!("-DHIP_MAJOR={}", self.hip.version.major));
        self.compile(&format!("benches/programs/{name}.c"), &flags, &self.hip.library())
    }

    /// Builds the code object of `benches/programs/NAME.hip`, unless it is up to date.
    pub fn kernels(&self, name: &str) -> Result<PathBuf> {
        let source = workspace::root().join(format!("benches/programs/{name}.hip"));
        let output = self.folder.join(format!("{name}.hsaco"));
        let changed = |file: &Path| fs::metadata(file).and_then(|it| it.modified()).ok();
        if changed(&output) > changed(&source) {
            return Ok(output);
        }
        let hiprtc = self.hip.runtime.library("hiprtc").context("the runtime has no libhiprtc")?;
        let compiler = self.compile("tests/programs/compile_kernels.c", &[], &hiprtc)?;
        tool::capture(
            Command::new(compiler).arg(source).arg(&output).env_clear().env("AMD_COMGR_CACHE", "0"),
        )?;
        Ok(output)
    }

    fn compile(&self, source: &str, flags: &[String], library: &Path) -> Result<PathBuf> {
        let output = self.folder.join(Path::new(source).file_stem().context("a source has no name")?);
        let mut cc = tool::require("cc", "gcc")?;
        cc.current_dir(workspace::root()).args(flags);
        cc.args(["-O2", "-g", "-Wall", "-Werror", "-D_GNU_SOURCE", "-Itests/programs", source]).arg(library);
        tool::capture(
            cc.args(self.hip.runtime.link_arguments()).args(["-ldl", "-lm", "-pthread", "-o"]).arg(&output),
        )?;
        Ok(output)
    }
}

/// Builds a package in the release profile, and returns its `file`.
pub fn build(package: &str, file: &str) -> Result<PathBuf> {
    let mut cargo = workspace::cargo();
    cargo.args(["build", "--quiet", "--release", "--package", package, "--target-dir"]);
    tool::run(cargo.arg(workspace::target_dir()))?;
    Ok(workspace::target_dir().join("release").join(file))
}

/// The CPU time so far of those threads of a process whose ids and names are `wanted`.
pub fn cpu_seconds(pid: u32, wanted: impl Fn(u32, &str) -> bool) -> Result<f64> {
    let mut nanoseconds = 0;
    for task in fs::read_dir(format!("/proc/{pid}/task"))? {
        let (task, id) = task.map(|task| (task.path(), task.file_name()))?;
        // A thread may end meanwhile.
        let read = |file| fs::read_to_string(task.join(file));
        let (Ok(name), Ok(statistics)) = (read("comm"), read("schedstat")) else { continue };
        if wanted(id.to_string_lossy().parse()?, &name) {
            nanoseconds += statistics.split(' ').next().unwrap_or_default().parse::<u64>()?;
        }
    }
    Ok(nanoseconds as f64 / 1e9)
}

/// Whether a thread with this name is one of the bridge's.
pub fn is_bridges(name: &str) -> bool {
    name.starts_with("rocm-otel")
}

/// A receiver that discards spans. Its metrics tell what the bridge did.
pub struct Sink(pub Receiver);

impl Sink {
    pub fn start() -> Self {
        Self(Receiver::start_in(Mode::DiscardSpans))
    }

    /// A run that exports here if it is traced. It keeps no ledger, whose writing would slow the device.
    pub fn run(&self, program: &Path) -> Run {
        self.run_with_ledger(program).env("VGPU_LEDGER", "")
    }

    pub fn run_with_ledger(&self, program: &Path) -> Run {
        Run::new(program)
            .env("OTEL_EXPORTER_OTLP_ENDPOINT", self.0.endpoint())
            .timeout(Duration::from_secs(900))
    }
}

/// The `name number` lines of a program's output.
pub struct Counts(HashMap<String, f64>);

impl Counts {
    pub fn read(output: &str) -> Self {
        let pairs = output.lines().filter_map(|line| line.split_once(' '));
        Self(pairs.filter_map(|(name, number)| Some((name.to_owned(), number.parse().ok()?))).collect())
    }

    pub fn get(&self, name: &str) -> Result<f64> {
        self.0.get(name).copied().with_context(|| format!("the program printed no {name}"))
    }
}

/// The numbers on each `round` line of a program's output.
pub fn rounds(output: &str) -> Result<Vec<Vec<f64>>> {
    let rounds = output.lines().filter_map(|line| line.strip_prefix("round "));
    Ok(rounds.map(|line| line.split(' ').map(str::parse).collect()).collect::<Result<_, _>>()?)
}

/// Why a program could not measure, if its output says so.
pub fn skip_reason(output: &str) -> Option<&str> {
    output.strip_prefix("skip: ").map(str::trim)
}
