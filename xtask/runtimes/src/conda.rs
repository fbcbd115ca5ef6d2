//! Installs packages of conda-forge into the cache, through whichever conda client the machine has.

use std::env;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};

use crate::{cache, tool};

/// Returns a prefix that holds `packages`. `verify` checks it before it counts as complete.
pub fn install(name: &str, packages: &[&str], verify: impl FnOnce(&Path) -> Result<()>) -> Result<PathBuf> {
    let entry = cache::entry(name, &packages.join(" "), |folder| {
        let client = client().context("there is no conda client: install micromamba, mamba or conda")?;
        eprintln!("Fetching {} from conda-forge into {}", packages[0], folder.display());
        let prefix = folder.join("prefix");
        tool::capture(
            Command::new(client)
                .args(["create", "--yes", "--quiet", "--override-channels", "--channel", "conda-forge"])
                .arg("--prefix")
                .arg(&prefix)
                .args(packages)
                .env("CONDA_PKGS_DIRS", folder.join("packages")),
        )?;
        verify(&prefix)
    })?;
    Ok(entry.join("prefix"))
}

/// A client that a shell's hook set up is a shell function, and only a variable names its file.
fn client() -> Option<PathBuf> {
    let hooked = ["MAMBA_EXE", "CONDA_EXE"].into_iter().filter_map(env::var_os).map(PathBuf::from);
    ["micromamba", "mamba", "conda"]
        .into_iter()
        .filter_map(tool::find)
        .chain(hooked)
        .find(|path| path.is_file())
}
