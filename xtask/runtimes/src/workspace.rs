//! This checkout: its folders, its release binaries, and the variables between `cargo xtask` and the tests.

use std::env;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Result, ensure};

use crate::tool;

/// Names a folder of binaries for the tests to use as they are, in place of building `target/release`.
pub const ARTIFACTS_VARIABLE: &str = "ROCM_OTEL_TEST_ARTIFACTS";
/// Names a file that gains a line, `test<TAB>reason`, for each skipped test.
pub const SKIPS_VARIABLE: &str = "ROCM_OTEL_TEST_SKIPS";
/// The captures are not the project's to hand out, so a clone can't be asked to have them.
const NO_CAPTURES: &str = "there is no ../shared/captures beside the checkout";

/// Packages that are built together. Always the same groups, since cargo unifies features over a build and
/// would otherwise compile shared dependencies again.
#[derive(Clone, Copy, Debug)]
pub enum Binaries {
    /// `rocm-otel` and its libraries.
    Product,
    /// `libvirtual_gpu.so`.
    VirtualGpu,
    /// The example programs.
    Examples,
}

impl Binaries {
    /// Builds them in the release profile, and returns their folder.
    pub fn build(self) -> Result<PathBuf> {
        let packages: &[&str] = match self {
            Self::Product => &["rocm-otel", "rocm-otel-bridge", "rocm-otel-rocprofiler-tool"],
            Self::VirtualGpu => &["rocm-otel-virtual-gpu"],
            Self::Examples => &["rocm-otel-examples"],
        };
        let mut build = cargo();
        // The library ends up beside the command, which then needs no copy inside it.
        build.env("ROCM_OTEL_EMBED", "");
        build.args(["build", "--release", "--target-dir"]).arg(target_dir());
        tool::run(build.args(packages.iter().flat_map(|package| ["--package", package])))?;
        Ok(target_dir().join("release"))
    }
}

/// The top of the checkout.
pub fn root() -> &'static Path {
    let manifest_dir = Path::new(env!("CARGO_MANIFEST_DIR"));
    manifest_dir.ancestors().nth(2).unwrap_or(manifest_dir)
}

/// A file or folder of `../shared/captures`: recordings from real GPUs, which are kept beside the checkout.
pub fn capture(name: &str) -> Result<PathBuf> {
    let folder = root().join("../shared/captures");
    ensure!(folder.exists(), NO_CAPTURES);
    let path = folder.join(name);
    ensure!(path.exists(), "../shared/captures/{name} is absent");
    Ok(path)
}

/// Cargo's target folder: the one that the running program was built into.
pub fn target_dir() -> PathBuf {
    let program = env::current_exe().unwrap_or_default();
    let marked =
        |folder: &&Path| ["CACHEDIR.TAG", ".rustc_info.json"].iter().any(|tag| folder.join(tag).exists());
    program.ancestors().find(marked).map_or_else(|| root().join("target"), Path::to_owned)
}

/// Cargo, at the top of the checkout.
pub fn cargo() -> Command {
    let mut cargo = Command::new(env::var_os("CARGO").unwrap_or_else(|| "cargo".into()));
    cargo.current_dir(root());
    // These describe the running package. Some build scripts watch them, and would run again.
    for (name, _) in env::vars_os() {
        if ["CARGO_PKG_", "CARGO_MANIFEST_"].iter().any(|prefix| name.to_string_lossy().starts_with(prefix)) {
            cargo.env_remove(name);
        }
    }
    cargo
}

/// Whether a test that is skipped for `reason` counts as a failure.
pub fn skip_fails(reason: &str) -> bool {
    env::var_os("CI").is_some_and(|value| value == "true") && reason != NO_CAPTURES
}
