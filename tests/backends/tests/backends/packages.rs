//! Each way to install, outside the checkout, gets a real HIP program's kernels into Jaeger.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::OnceLock;

use anyhow::Result;
use rocm_otel_backends::Jaeger;
use rocm_otel_harness::{Hip, Run, available};
use rocm_otel_runtimes::{Backend, Packages, Python, tool, workspace};
use tempfile::TempDir;

use crate::support::{assert_jaeger_has, with_hip};

fn with_packages(body: impl FnOnce(&Hip, &Packages, &Path) -> Result<()>) {
    static BUILT: OnceLock<Result<Packages, String>> = OnceLock::new();
    let built = BUILT.get_or_init(|| Packages::build().map_err(|error| format!("the packages: {error:#}")));
    if let Some(packages) = available(built.as_ref()) {
        with_hip(&[Backend::Jaeger], |hip| body(hip, packages, TempDir::new()?.path()));
    }
}

/// Runs the README's command.
fn assert_traces(hip: &Hip, command: &Path) -> Result<()> {
    let jaeger = Jaeger::start()?;
    let run = Run::new(command).args(["run", "--endpoint", &jaeger.http.url(), "--output", "out", "--"]);
    let run = run.arg(hip.program("host_processes").path).args(["one_kernel", "1001"]);
    let run = run.env("ROCM_OTEL_EXIT_TIMEOUT", "2m").succeed();
    let stored = assert_jaeger_has(&jaeger, &run.telemetry_in("out"));
    assert_eq!(stored.iter().filter(|span| span.name == "gemm").count(), 1);
    jaeger.server.stop()
}

#[track_caller]
fn assert_is_portable(file: &Path) -> Result<()> {
    let listing = tool::capture(Command::new("readelf").args(["--dynamic", "--version-info"]).arg(file))?;
    let minors =
        listing.split("Name: GLIBC_2.").skip(1).filter_map(|it| it.split(['.', ' ']).next()?.parse().ok());
    assert!(
        minors.max().is_none_or(|minor: u32| minor <= 28) && !listing.contains("PATH)"),
        "{file:?}: {listing}"
    );
    Ok(())
}

#[test]
fn the_tarball_traces_on_the_oldest_glibc_and_completes_commands() {
    with_packages(|hip, packages, folder| {
        tool::capture(Command::new("tar").arg("-xf").arg(&packages.tarball).arg("-C").arg(folder))?;
        let tree = fs::read_dir(folder)?.next().unwrap()?.path();
        for file in ["bin/rocm-otel", "lib/rocm-otel/librocm_otel.so", "lib/rocm-otel/librocm_otel_sdk.so"] {
            assert_is_portable(&tree.join(file))?;
        }
        assert_traces(hip, &tree.join("bin/rocm-otel"))?;

        // The virtual GPU is built for this machine, so the old glibc gets the command and the library alone.
        let glibc = &packages.oldest_glibc;
        let old = Run::new(glibc.join("ld-linux-x86-64.so.2")).without_gpu().arg("--library-path");
        let old = old.arg(std::env::join_paths([glibc, &packages.libgcc])?);
        let old = old.preload(tree.join("lib/librocm_otel.so")).env("LD_BIND_NOW", "1");
        let version = old.arg(tree.join("bin/rocm-otel")).arg("--version").succeed();
        assert_eq!((version.stdout.split(' ').next(), &*version.stderr), (Some("rocm-otel"), ""));

        let script = r#". "$0"; COMP_WORDS=(rocm-otel run --end) COMP_CWORD=2
            $(complete -p rocm-otel | grep -o '_rocm[^ ]*') rocm-otel --end run; echo "${COMPREPLY[@]}""#;
        let completions = tree.join("share/bash-completion/completions/rocm-otel");
        assert_eq!(
            tool::capture(Command::new("bash").args(["-c", script]).arg(completions))?,
            "--endpoint\n"
        );
        Ok(())
    });
}

#[test]
fn the_deb_installs_and_traces() {
    with_packages(|hip, packages, folder| {
        let database = folder.join("var/lib/dpkg");
        fs::create_dir_all(database.join("updates"))?;
        fs::write(database.join("status"), "")?;
        // That root has no libc6 of its own.
        let mut dpkg = Command::new("dpkg");
        dpkg.args(["--force-not-root", "--force-depends", "--force-bad-path", "--log=/dev/null", "--root"])
            .arg(folder);
        tool::capture(dpkg.arg("--install").arg(&packages.deb))?;
        assert!(folder.join("usr/include/rocm_otel.h").is_file());
        assert_traces(hip, &folder.join("usr/bin/rocm-otel"))
    });
}

/// Has pip install `source` into a new environment, and traces with that. Gives the package's C extension.
fn assert_pip_installs(
    hip: &Hip,
    folder: &Path,
    install: impl FnOnce(&mut Command) -> &mut Command,
) -> Result<PathBuf> {
    let (python, pinned) = (folder.join("bin/python"), Python::provide()?.tool("python"));
    tool::capture(Command::new(&pinned).args(["-m", "venv"]).arg(folder))?;
    tool::capture(install(Command::new(&python).args([
        "-m",
        "pip",
        "install",
        "--disable-pip-version-check",
    ])))?;
    let script = "import rocm_otel, rocm_otel._native as n; print(rocm_otel.available(), n.__file__)";
    let run = Run::new(folder.join("bin/rocm-otel")).args(["run", "--output", "out", "--"]).arg(python);
    let printed = run.args(["-c", script]).succeed().stdout;
    assert_traces(hip, &folder.join("bin/rocm-otel"))?;
    Ok(printed.trim().strip_prefix("True ").unwrap().into())
}

#[test]
fn the_wheel_has_the_command_the_library_and_the_python_package() {
    with_packages(|hip, packages, folder| {
        assert_is_portable(&assert_pip_installs(hip, folder, |pip| pip.arg(&packages.wheel))?)
    });
}

fn git_url() -> String {
    format!("file://{}", workspace::root().display())
}

#[test]
#[ignore = "compiles the last commit anew"]
fn pip_installs_from_git() {
    with_hip(&[Backend::Jaeger], |hip| {
        // What is compiled on the spot is for this machine, and need not be portable.
        assert_pip_installs(hip, TempDir::new()?.path(), |pip| pip.arg(format!("git+{}", git_url())))
            .map(drop)
    });
}

#[test]
#[ignore = "compiles the last commit anew"]
fn cargo_installs_from_git() {
    with_hip(&[Backend::Jaeger], |hip| {
        let (folder, mut cargo) = (TempDir::new()?, workspace::cargo());
        cargo.args(["install", "--locked", "--git", &git_url(), "rocm-otel", "--root"]).arg(folder.path());
        tool::capture(cargo.current_dir(folder.path()).env_remove("ROCM_OTEL_EMBED"))?;
        assert_traces(hip, &folder.path().join("bin/rocm-otel"))
    });
}
