//! Python for the tests and linters: a cached virtual environment, and this checkout's package.

use std::fs;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};

use crate::{cache, conda, tool, workspace};

const REQUIREMENTS: &str = "python/requirements-dev.txt";
/// The folders of the modules and `packages` in `pyproject.toml`.
const PACKAGES: [&str; 3] = ["python/src", "python/src/rocm_otel", "python/src/rocm_otel/integrations"];
/// Has Python read the `.pth` files beside it, as it does those of an environment's own packages.
const SITE_CUSTOMIZE: &str = "import os, site\nsite.addsitedir(os.path.dirname(__file__))\n";
/// Tells `setup.py` where the command and its libraries are.
const BINARIES_VARIABLE: &str = "ROCM_OTEL_BINARIES";

/// An interpreter, and where it finds `rocm_otel`.
#[derive(Clone, Debug)]
pub struct Python {
    prefix: PathBuf,
    /// The value for `PYTHONPATH`. Checkouts share the environment, so the package is not inside it.
    pub path: PathBuf,
}

impl Python {
    /// The machine's `python3` with the pinned packages, and `python/` as pip installs it.
    pub fn provide() -> Result<Self> {
        let prefix = environment("python", REQUIREMENTS)?;
        Ok(Self { path: install_package(&prefix)?, prefix })
    }

    /// conda-forge's CPU build of PyTorch, which takes about 1 GB, and the package as [`Python::provide`] has it.
    pub fn with_pytorch() -> Result<Self> {
        let packages =
            ["pytorch=2.13.0=cpu_generic*", "python=3.12", "numpy", "opentelemetry-sdk", "cloudpickle"];
        Ok(Self { prefix: conda::install("pytorch", &packages, |_| Ok(()))?, path: Self::provide()?.path })
    }

    /// The file of conda-forge's interpreter of a `version` such as `3.13`, or `3.13t` for a free-threaded one.
    pub fn interpreter(version: &str) -> Result<PathBuf> {
        let python = format!("python={}", version.trim_end_matches('t'));
        let packages =
            [python.as_str(), if version.ends_with('t') { "python-freethreading" } else { "python" }];
        Ok(conda::install(&format!("cpython-{version}"), &packages, |_| Ok(()))?.join("bin/python"))
    }

    /// The file of `python`, or of a program that a package brought.
    pub fn tool(&self, name: &str) -> PathBuf {
        self.prefix.join("bin").join(name)
    }
}

/// A virtual environment of the machine's `python3`, with the packages that a file of the checkout pins.
pub(crate) fn environment(name: &str, requirements: &str) -> Result<PathBuf> {
    let python = || tool::require("python3", "python3-venv");
    let describe = "import sys; print(sys.version_info >= (3, 11), sys.base_prefix, sys.version)";
    let interpreter = tool::capture(python()?.args(["-c", describe]))?;
    ensure!(interpreter.starts_with("True"), "the packages in {requirements} need Python 3.11 or later");
    environment_of(python()?.args(["-m", "venv"]), interpreter, name, requirements)
}

/// The same, made by the command `venv`. `base` describes its interpreter.
pub(crate) fn environment_of(
    venv: &mut Command,
    base: String,
    name: &str,
    requirements: &str,
) -> Result<PathBuf> {
    let requirements = workspace::root().join(requirements);
    let recipe = base + &fs::read_to_string(&requirements)?;
    // Named after its recipe, so that a checkout with other pins doesn't clear it while it is in use.
    let mut hasher = DefaultHasher::new();
    recipe.hash(&mut hasher);
    cache::entry(&format!("{name}-{:016x}", hasher.finish()), &recipe, |folder| {
        eprintln!("Fetching Python packages into {}", folder.display());
        tool::capture(venv.arg(folder))?;
        tool::capture(pip_install(folder).arg("--requirement").arg(&requirements)).map(drop)
    })
}

/// What setuptools needs of the checkout, relative to its top.
fn sources() -> Result<Vec<PathBuf>> {
    let mut files =
        Vec::from(["pyproject.toml", "setup.py", "LICENSE-APACHE", "LICENSE-MIT"].map(PathBuf::from));
    for package in PACKAGES {
        for file in fs::read_dir(workspace::root().join(package))? {
            files.push(Path::new(package).join(file?.file_name()));
        }
    }
    files.retain(|file| workspace::root().join(file).is_file());
    files.sort();
    Ok(files)
}

/// setuptools builds where the sources are, so it is given a copy.
fn copy_sources(folder: &Path) -> Result<()> {
    PACKAGES.iter().try_for_each(|package| fs::create_dir_all(folder.join(package)))?;
    for file in sources()? {
        fs::copy(workspace::root().join(&file), folder.join(file))?;
    }
    Ok(())
}

fn install_package(prefix: &Path) -> Result<PathBuf> {
    let mut hasher = DefaultHasher::new();
    for file in sources()? {
        let content = fs::read(workspace::root().join(&file));
        (&file, content.with_context(|| format!("can't read {}", file.display()))?).hash(&mut hasher);
    }
    let recipe = format!("{} {:016x}", prefix.display(), hasher.finish());
    let entry = cache::entry_in(&workspace::target_dir(), "python-package", &recipe, |folder| {
        let (copy, mut pip) = (folder.join("source"), pip_install(prefix));
        copy_sources(&copy)?;
        pip.args(["--no-index", "--no-build-isolation", "--target"]).arg(folder.join("site")).arg(copy);
        tool::capture(pip.env(BINARIES_VARIABLE, ""))?;
        Ok(fs::write(folder.join("site/sitecustomize.py"), SITE_CUSTOMIZE)?)
    })?;
    Ok(entry.join("site"))
}

/// Does what `pip install .` does in the environment `prefix`, with `binaries` that are built already. It fails if the
/// environment lacks a dependency.
pub(crate) fn install_checkout(prefix: &Path, binaries: &Path) -> Result<()> {
    let (copy, mut pip) = (prefix.join("source"), Command::new(prefix.join("bin/python")));
    copy_sources(&copy)?;
    pip.args(["-m", "pip", "install", "--quiet", "--no-index", "--no-build-isolation", "."]);
    tool::capture(pip.current_dir(copy).env(BINARIES_VARIABLE, binaries).env("LDSHARED", "cc -shared"))
        .map(drop)
}

/// Makes a wheel with `binaries` in `output`, by way of the folder `scratch`.
pub(crate) fn build_wheel(binaries: &Path, platform: &str, scratch: &Path, output: &Path) -> Result<()> {
    copy_sources(scratch)?;
    let mut pip = Command::new(environment("python", REQUIREMENTS)?.join("bin/python"));
    pip.args(["-m", "pip", "wheel", "--quiet", "--no-deps", "--no-index", "--no-build-isolation"]);
    pip.arg(format!("--config-settings=--build-option=--plat-name={platform}"));
    // The interpreter's own flags may name folders of this machine.
    pip.env(BINARIES_VARIABLE, binaries).env("LDSHARED", "cc -shared");
    tool::capture(pip.arg("--wheel-dir").arg(output).arg(scratch)).map(drop)
}

fn pip_install(prefix: &Path) -> Command {
    let mut pip = Command::new(prefix.join("bin/python"));
    pip.args(["-m", "pip", "install", "--quiet", "--no-deps", "--no-compile", "--disable-pip-version-check"]);
    pip
}
