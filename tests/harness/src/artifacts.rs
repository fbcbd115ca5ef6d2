//! The release binaries under test, built on first use unless `ROCM_OTEL_TEST_ARTIFACTS` names their folder.

use std::env;
use std::path::PathBuf;
use std::sync::OnceLock;

use rocm_otel_runtimes::workspace::{self, ARTIFACTS_VARIABLE, Binaries};

/// `librocm_otel.so`.
pub fn bridge() -> PathBuf {
    file(Binaries::Product, "librocm_otel.so")
}

/// The `rocm-otel` command.
pub fn command() -> PathBuf {
    file(Binaries::Product, "rocm-otel")
}

/// `libvirtual_gpu.so`.
pub fn virtual_gpu() -> PathBuf {
    file(Binaries::VirtualGpu, "libvirtual_gpu.so")
}

/// A program of `examples/`.
pub fn example(name: &str) -> PathBuf {
    file(Binaries::Examples, name)
}

fn file(binaries: Binaries, name: &str) -> PathBuf {
    static BUILT: [OnceLock<Result<PathBuf, String>>; 3] = [const { OnceLock::new() }; 3];
    let folder = BUILT[binaries as usize].get_or_init(|| match env::var_os(ARTIFACTS_VARIABLE) {
        Some(folder) => Ok(workspace::root().join(folder)),
        None => binaries.build().map_err(|error| format!("{error:#}")),
    });
    let path = folder.as_ref().unwrap_or_else(|error| panic!("{error}")).join(name);
    assert!(path.exists(), "{} does not exist", path.display());
    path
}
