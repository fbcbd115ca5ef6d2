//! The packages of a release: a tarball, a `.deb` and a wheel, for glibc 2.28 and later.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};

use crate::workspace::{self, cargo};
use crate::{conda, python, tool};

const VERSION: &str = env!("CARGO_PKG_VERSION");
/// That of RHEL 8.
const GLIBC: &str = "2.28";
const LIBRARIES: [&str; 2] = ["librocm_otel.so", "librocm_otel_sdk.so"];
const COMPLETIONS: [(&str, &str); 3] = [
    ("bash", "share/bash-completion/completions/rocm-otel"),
    ("zsh", "share/zsh/vendor-completions/_rocm-otel"),
    ("fish", "share/fish/vendor_completions.d/rocm-otel.fish"),
];

/// The files of the packages.
#[derive(Clone, Debug)]
pub struct Packages {
    /// Has one folder, with `bin`, `include`, `lib` and `share`.
    pub tarball: PathBuf,
    /// Has the same under `/usr`.
    pub deb: PathBuf,
    /// Has the Python package, the command and its libraries.
    pub wheel: PathBuf,
    /// The folder of the oldest glibc that they run on, with its loader.
    pub oldest_glibc: PathBuf,
    /// The folder of a `libgcc_s` that runs on it. The command needs one, and the libraries don't.
    pub libgcc: PathBuf,
}

impl Packages {
    /// Builds the command and the libraries that go into them, and returns those files.
    pub fn binaries() -> Result<Vec<PathBuf>> {
        let folder = compile(&toolchain()?)?;
        Ok(LIBRARIES.iter().chain(&["rocm-otel"]).map(|name| folder.join(name)).collect())
    }

    /// Builds them into `target/dist`.
    pub fn build() -> Result<Self> {
        let toolchain = toolchain()?;
        let binaries = compile(&toolchain)?;
        let (folder, name) =
            (workspace::target_dir().join("dist"), format!("rocm-otel-{VERSION}-x86_64-linux"));
        let staging = folder.join("staging");
        if folder.exists() {
            fs::remove_dir_all(&folder)?;
        }
        lay_out(&binaries, &staging.join(&name))?;

        let tarball = folder.join(format!("{name}.tar.gz"));
        let mut tar = tool::require("tar", "tar")?;
        tar.args(["--owner=0", "--group=0", "--mode=u+w,go-w,a+rX", "--sort=name", "-czf"]).arg(&tarball);
        tool::capture(tar.arg("-C").arg(&staging).arg(&name))?;
        let deb = folder.join(format!("rocm-otel_{VERSION}_amd64.deb"));
        pack_deb(&staging.join(&name), &staging.join("deb"), &deb)?;
        let platform = format!("manylinux_{}_x86_64", GLIBC.replace('.', "_"));
        python::build_wheel(&binaries, &platform, &staging.join("python"), &folder)?;
        fs::remove_dir_all(staging)?;

        let wheel = folder.join(format!("rocm_otel-{VERSION}-cp39-abi3-{platform}.whl"));
        Ok(Self {
            tarball,
            deb,
            wheel,
            libgcc: toolchain.join("lib"),
            oldest_glibc: toolchain.join("x86_64-conda-linux-gnu/sysroot/lib64"),
        })
    }
}

/// A C compiler that links against that glibc. The machine's own unwinder may need a later one.
fn toolchain() -> Result<PathBuf> {
    conda::install(
        "dist-toolchain",
        &["gcc_impl_linux-64=14", &format!("sysroot_linux-64={GLIBC}")],
        |prefix| {
            // It would have every result look for libraries in its own folder.
            let gcc = prefix.join("bin/x86_64-conda-linux-gnu-gcc");
            let specs = PathBuf::from(tool::capture(Command::new(gcc).arg("-print-file-name=specs"))?.trim());
            if let Ok(text) = fs::read_to_string(&specs) {
                // The file is a hard link into conda's own cache.
                fs::remove_file(&specs)?;
                fs::write(&specs, text.replace(&format!("-rpath {}/lib", prefix.display()), ""))?;
            }
            Ok(())
        },
    )
}

fn compile(toolchain: &Path) -> Result<PathBuf> {
    const TARGET: &str = "x86_64-unknown-linux-gnu";
    let (folder, gcc) =
        (workspace::target_dir().join("portable"), toolchain.join("bin/x86_64-conda-linux-gnu-gcc"));
    let mut build = cargo();
    build.args(["build", "--release", "--locked", "--target", TARGET, "--target-dir"]).arg(&folder);
    build
        .env("CARGO_TARGET_X86_64_UNKNOWN_LINUX_GNU_LINKER", &gcc)
        .env("CC", &gcc)
        .env("ROCM_OTEL_EMBED", "");
    tool::run(&mut build)?;
    Ok(folder.join(TARGET).join("release"))
}

fn place(tree: &Path, path: &str) -> Result<PathBuf> {
    let path = tree.join(path);
    fs::create_dir_all(path.parent().context("it has no folder")?)?;
    Ok(path)
}

/// Copies a file, or a folder with all that it holds.
fn copy_to(from: &Path, to: &Path) -> Result<()> {
    if from.is_dir() {
        let mut names = fs::read_dir(from)?.map(|entry| entry.map(|entry| entry.file_name()));
        return names.try_for_each(|name| name.map(|name| copy_to(&from.join(&name), &to.join(&name)))?);
    }
    fs::create_dir_all(to.parent().context("it has no folder")?)?;
    fs::copy(from, to).map(drop).with_context(|| format!("can't copy {}", from.display()))
}

fn lay_out(binaries: &Path, tree: &Path) -> Result<()> {
    let copy = |from: &Path, folder: &str| {
        copy_to(from, &tree.join(folder).join(from.file_name().unwrap_or_default()))
    };
    copy(&binaries.join("rocm-otel"), "bin")?;
    LIBRARIES.iter().try_for_each(|name| copy(&binaries.join(name), "lib/rocm-otel"))?;
    // Under `/usr`, this is where the loader finds `LD_PRELOAD=librocm_otel.so`.
    symlink("rocm-otel/librocm_otel.so", tree.join("lib/librocm_otel.so"))?;
    copy_to(&workspace::root().join("api/c"), &tree.join("include"))?;
    for name in ["docs", "README.md", "LICENSE-APACHE", "LICENSE-MIT"] {
        copy(&workspace::root().join(name), "share/doc/rocm-otel")?;
    }
    for (shell, path) in COMPLETIONS {
        let script = tool::capture(Command::new(binaries.join("rocm-otel")).args(["completions", shell]))?;
        fs::write(place(tree, path)?, script)?;
    }
    Ok(())
}

/// This moves `tree` into `root`.
fn pack_deb(tree: &Path, root: &Path, deb: &Path) -> Result<()> {
    let control = format!(
        "Package: rocm-otel\nVersion: {VERSION}\nArchitecture: amd64\nSection: devel\nPriority: optional\n\
         Maintainer: The rocm-otel project\nDepends: libc6 (>= {GLIBC}), libgcc-s1 | libgcc1\n\
         Description: OpenTelemetry traces and metrics for AMD GPUs\n \
         Shows a program's HIP and RCCL calls, kernels and copies in Jaeger, Tempo and Prometheus.\n"
    );
    fs::write(place(root, "DEBIAN/control")?, control)?;
    fs::rename(tree, root.join("usr"))?;
    tool::capture(tool::require("chmod", "coreutils")?.args(["-R", "u+w,go-w,a+rX"]).arg(root))?;
    // RHEL 8's contemporaries can't unpack zstd.
    let flags = ["--root-owner-group", "-Zgzip", "--build"];
    tool::capture(tool::require("dpkg-deb", "dpkg")?.args(flags).arg(root).arg(deb)).map(drop)
}
