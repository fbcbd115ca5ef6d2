//! Finds rocprofiler-sdk, and checks that it loads.

use std::env;
use std::ffi::c_int;
use std::path::{Path, PathBuf};
use std::process::Command;

use rocm_otel_compat::REGISTER_LIBRARY;
use rocprofiler_sys::{FILE_NAMES, Sdk};
use serde::{Deserialize, Serialize};

use crate::child;

/// The hidden subcommand that tries a library.
pub const PROBE: &str = "probe-sdk";

/// An SDK that loads, and whose version is known.
#[derive(Serialize, Deserialize)]
pub struct Installed {
    /// Where the loader found it.
    pub path: PathBuf,
    pub version: String,
}

/// Where ROCm may be: the installation that the user names, the loader's path, and the usual place.
pub fn folders() -> Vec<PathBuf> {
    let named =
        env::var_os("ROCM_PATH").filter(|path| !path.is_empty()).map(|path| Path::new(&path).join("lib"));
    let searched = env::var_os("LD_LIBRARY_PATH").unwrap_or_default();
    let searched = env::split_paths(&searched).filter(|folder| !folder.as_os_str().is_empty());
    let usual = ["/opt/rocm/lib", "/usr/lib64", "/usr/lib/x86_64-linux-gnu", "/usr/lib"].map(PathBuf::from);
    named.into_iter().chain(searched).chain(usual).collect()
}

/// The file that the user has named in the environment.
pub fn named() -> Option<PathBuf> {
    env::var_os(REGISTER_LIBRARY).filter(|path| !path.is_empty()).map(PathBuf::from)
}

/// The SDK's file, which may not load: the one that the user named, or else the first in `folders`.
pub fn file(folders: impl IntoIterator<Item = PathBuf>) -> Option<PathBuf> {
    let mut files = folders.into_iter().flat_map(|folder| FILE_NAMES.map(|name| folder.join(name)));
    named().or_else(|| files.find(|path| path.is_file()))
}

/// Loads the SDK in a child, since one that is broken may crash.
pub fn try_out(file: &Path) -> Result<Installed, String> {
    let output = env::current_exe()
        .map_err(|why| why.to_string())
        .and_then(|this| child::run(Command::new(this).args([PROBE, "--"]).arg(file)))
        .map_err(|why| format!("can't try {}: {why}", file.display()))?;
    match output.answer::<Installed>() {
        Some(Err(why)) => Err(why),
        Some(Ok(Installed { path, version })) if output.status.success() => {
            Ok(Installed { path: std::path::absolute(&path).unwrap_or(path), version })
        }
        _ => Err(format!("{} crashes as it is loaded ({})", file.display(), output.status)),
    }
}

/// The child's side of [`try_out`].
pub fn answer_probe(library: &Path) -> anyhow::Result<c_int> {
    // SAFETY: this process is there to run the library's constructors, and to crash if they do.
    let loaded = unsafe { Sdk::load(library) }.map_err(|why| why.to_string());
    child::answer(loaded.and_then(|sdk| {
        let path = sdk.path().to_str().ok_or("its path is not UTF-8")?;
        Ok(Installed { path: path.into(), version: sdk.version().to_string() })
    }))
}
