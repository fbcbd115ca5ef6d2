//! Gets the copies of its libraries that the command embeds, since `cargo install` installs
//! nothing but executables.
//!
//! `ROCM_OTEL_EMBED` names `librocm_otel.so`, or is empty for none. Without it, a release build makes the
//! libraries with a cargo of its own: stable cargo has no way to hand one package another's `cdylib`.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

const LIBRARY: &str = "librocm_otel.so";
/// It is taken from beside the other, if it is there.
const SDK_TOOL: &str = "librocm_otel_sdk.so";

fn main() {
    println!("cargo::rerun-if-env-changed=ROCM_OTEL_EMBED");
    println!("cargo::rerun-if-env-changed=CLIPPY_ARGS");
    let out = PathBuf::from(from_cargo("OUT_DIR"));
    let package = PathBuf::from(from_cargo("CARGO_MANIFEST_DIR"));
    let workspace = package.parent().expect("the package is in a workspace");
    let library = match env::var_os("ROCM_OTEL_EMBED") {
        Some(path) if path.is_empty() => None,
        Some(path) => Some(workspace.join(path)).inspect(|path| watch(path)),
        None if from_cargo("PROFILE") == "release" && env::var_os("CLIPPY_ARGS").is_none() => {
            Some(build_bridge(workspace, &out.join("bridge")))
        }
        None => None,
    };
    let tool = library.as_ref().map(|path| path.with_file_name(SDK_TOOL)).filter(|path| path.exists());
    tool.iter().filter(|path| !path.starts_with(&out)).for_each(|path| watch(path));
    for (name, file) in [(LIBRARY, library), (SDK_TOOL, tool)] {
        let content =
            file.map(|path| fs::read(&path).unwrap_or_else(|why| panic!("{}: {why}", path.display())));
        fs::write(out.join(name), content.unwrap_or_default()).expect("OUT_DIR is writable");
    }
}

fn build_bridge(workspace: &Path, folder: &Path) -> PathBuf {
    let target = from_cargo("TARGET");
    let status = Command::new(from_cargo("CARGO"))
        .args(["build", "--release", "--locked", "--lib", "--target", &target])
        .args(["--package", "rocm-otel-bridge", "--package", "rocm-otel-rocprofiler-tool"])
        .current_dir(workspace)
        // The outer cargo holds the lock on its own folders.
        .env("CARGO_TARGET_DIR", folder)
        .env("CARGO_BUILD_BUILD_DIR", folder)
        .env_remove("CARGO_BUILD_DEP_INFO_BASEDIR")
        .status()
        .expect("cargo starts");
    assert!(status.success(), "{LIBRARY} did not build");
    let library = folder.join(target).join("release").join(LIBRARY);
    for built in [&library, &library.with_file_name(SDK_TOOL)] {
        inputs(built, workspace, folder).iter().for_each(|path| watch(path));
    }
    library
}

/// The sources that cargo lists in the library's Makefile rule, and the manifests above them.
fn inputs(library: &Path, workspace: &Path, generated: &Path) -> BTreeSet<PathBuf> {
    let rule = fs::read_to_string(library.with_extension("d")).expect("cargo lists the library's sources");
    let rule = rule.replace("\\ ", "\0");
    let sources = rule.split_whitespace().skip(1).map(|path| PathBuf::from(path.replace('\0', " ")));
    let mut inputs = BTreeSet::from([workspace.join("Cargo.lock")]);
    for source in sources.filter(|source| !source.starts_with(generated)) {
        let folders = source.ancestors().take_while(|folder| folder.starts_with(workspace));
        inputs.extend(folders.map(|folder| folder.join("Cargo.toml")).filter(|manifest| manifest.exists()));
        inputs.insert(source);
    }
    inputs
}

fn watch(path: &Path) {
    println!("cargo::rerun-if-changed={}", path.display());
}

fn from_cargo(name: &str) -> String {
    env::var(name).unwrap_or_else(|why| panic!("{name}: {why}"))
}
