//! Builds programs from the Go modules that `xtask/runtimes/go` pins, into the cache.

use std::fs;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};

use crate::{cache, conda, tool, workspace};

/// The least release of Go that the modules accept.
const GO_MINOR: u32 = 26;

/// A server that takes what rocm-otel exports.
#[derive(Clone, Copy, Debug)]
pub enum Backend {
    /// Jaeger 2, without its web pages.
    Jaeger,
    /// The OpenTelemetry Collector, with the components that `go/collector/main.go` lists.
    Collector,
    /// Prometheus 3, without its web pages and service discovery.
    Prometheus,
}

impl Backend {
    /// Every back end.
    pub const ALL: [Self; 3] = [Self::Jaeger, Self::Collector, Self::Prometheus];

    /// The name of its executable, and of the folder of its module.
    pub const fn name(self) -> &'static str {
        match self {
            Self::Jaeger => "jaeger",
            Self::Collector => "collector",
            Self::Prometheus => "prometheus",
        }
    }

    /// The folder of its `go.mod`.
    pub fn module(self) -> PathBuf {
        module(self.name())
    }

    /// Returns its executable, building that unless it is in the cache.
    pub fn provide(self) -> Result<PathBuf> {
        // Most of the code is clients of clouds and databases, which never run here, and compile faster
        // unoptimised. The Collector's own code is optimised, since its CPU time is measured.
        let (package, tags, unoptimised): (_, _, &[_]) = match self {
            Self::Jaeger => ("github.com/jaegertracing/jaeger/cmd/jaeger", "", &["github.com"]),
            Self::Collector => (".", "", &["k8s.io", "github.com/aws"]),
            Self::Prometheus => (
                "github.com/prometheus/prometheus/cmd/prometheus",
                "remove_all_sd",
                &["k8s.io", "github.com"],
            ),
        };
        build(self.name(), package, tags, unoptimised)
    }
}

fn module(name: &str) -> PathBuf {
    workspace::root().join("xtask/runtimes/go").join(name)
}

/// Returns the executable of a `package` of the module `name`, building that unless it is in the cache.
pub(crate) fn build(name: &str, package: &str, tags: &str, unoptimised: &[&str]) -> Result<PathBuf> {
    let flags =
        ["-mod=readonly", "-trimpath", "-buildvcs=false", "-ldflags=-s -w", "-gcflags=all=-dwarf=false"];
    let mut arguments = flags.map(String::from).to_vec();
    arguments.extend(unoptimised.iter().map(|path| format!("-gcflags={path}/...=-dwarf=false -N -l")));
    arguments.extend([format!("-tags={tags}"), package.into()]);
    let files = fs::read_dir(module(name))?.map(|file| Ok(file?.path()));
    let mut files = files.collect::<Result<Vec<_>>>()?;
    files.sort();
    let mut hasher = DefaultHasher::new();
    arguments.hash(&mut hasher);
    for file in files {
        fs::read(&file).with_context(|| format!("can't read {}", file.display()))?.hash(&mut hasher);
    }
    // Named after its recipe, so that a checkout with other pins doesn't clear it while it is in use.
    let recipe = format!("{name}-{:016x}", hasher.finish());
    let folder = cache::entry(&recipe, &recipe, |folder| {
        let mut go = go(&compiler()?);
        eprintln!("Building {name} into {}, which may take a few minutes", folder.display());
        go.current_dir(module(name)).args(["build", "-o"]).arg(folder.join(name)).args(&arguments);
        // The compiler trades memory for time.
        tool::capture(go.env("GOGC", "400")).map(drop)
    })?;
    Ok(folder.join(name))
}

/// The machine's Go if that is new enough, or else conda-forge's.
fn compiler() -> Result<PathBuf> {
    let is_new_enough = |path: &PathBuf| {
        let version = tool::capture(go(path).args(["env", "GOVERSION"])).unwrap_or_default();
        minor_version(&version).is_some_and(|minor| minor >= GO_MINOR)
    };
    if let Some(installed) = tool::find("go").filter(is_new_enough) {
        return Ok(installed);
    }
    let prefix = conda::install("go", &[&format!("go-nocgo=1.{GO_MINOR}")], |_| Ok(()))
        .with_context(|| format!("Go 1.{GO_MINOR} or later is not on PATH"))?;
    Ok(prefix.join("bin/go"))
}

fn go(compiler: &Path) -> Command {
    let mut go = Command::new(compiler);
    go.envs([("CGO_ENABLED", "0"), ("GOWORK", "off"), ("GOTOOLCHAIN", "local")]).env_remove("GOROOT");
    go
}

fn minor_version(version: &str) -> Option<u32> {
    version.strip_prefix("go1.")?.split(|letter: char| !letter.is_ascii_digit()).next()?.parse().ok()
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_version_of_go_is_read_whatever_follows_it() {
        let versions = ["go1.26.3\n", "go1.9", "go1.27rc1\n", "devel", ""];
        assert_eq!(versions.map(super::minor_version), [Some(26), Some(9), Some(27), None, None]);
    }
}
