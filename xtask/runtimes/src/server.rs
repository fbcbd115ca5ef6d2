//! vLLM and SGLang from PyPI, each in an environment of its own over one CPU build of PyTorch.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};

use crate::{conda, python, tool};

/// PyPI's PyTorch loads only with 5 GB of CUDA libraries.
const PYTORCH: [&str; 3] = ["pytorch=2.13.0=cpu_generic*", "python=3.12", "torchvision=0.28.0=cpu*"];
const NEW_ENVIRONMENT: [&str; 4] = ["-m", "venv", "--system-site-packages", "--without-pip"];

/// A release of a server, whose packages `tests/programs/serving/requirements` pins.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum InferenceServer {
    /// The newest vLLM.
    Vllm,
    /// The oldest vLLM that is supported.
    OlderVllm,
    /// The newest SGLang.
    Sglang,
    /// The oldest SGLang that is supported.
    OlderSglang,
}

impl InferenceServer {
    /// Every release.
    pub const ALL: [Self; 4] = [Self::Vllm, Self::OlderVllm, Self::Sglang, Self::OlderSglang];

    /// Whether it is a release of vLLM.
    pub const fn is_vllm(self) -> bool {
        matches!(self, Self::Vllm | Self::OlderVllm)
    }

    /// Returns the folder of its programs, downloading the packages unless they are in the cache.
    pub fn provide(self) -> Result<PathBuf> {
        let name = match self {
            Self::Vllm => "vllm",
            Self::OlderVllm => "vllm-older",
            Self::Sglang => "sglang",
            Self::OlderSglang => "sglang-older",
        };
        let provide = || {
            let base = conda::install("pytorch-with-vision", &PYTORCH, |_| Ok(()))?;
            let mut venv = Command::new(base.join("bin/python"));
            venv.args(NEW_ENVIRONMENT);
            let requirements = format!("tests/programs/serving/requirements/{name}.txt");
            python::environment_of(&mut venv, PYTORCH.join(" "), name, &requirements)
        };
        Ok(provide().with_context(|| format!("{name} can't be had"))?.join("bin"))
    }

    /// Makes an environment in `folder` that has the server's packages, and installs this checkout in it with pip.
    /// Returns the folder of its programs.
    pub fn install_checkout(self, folder: &Path, binaries: &Path) -> Result<PathBuf> {
        const PACKAGES: &str = "lib/python3.12/site-packages";
        let (cached, programs) = (self.provide()?, folder.join("bin"));
        tool::capture(Command::new(cached.join("python")).args(NEW_ENVIRONMENT).arg(folder))?;
        let packages = cached.with_file_name(PACKAGES);
        fs::write(folder.join(PACKAGES).join("server.pth"), packages.as_os_str().as_encoded_bytes())?;
        python::install_checkout(folder, binaries)?;
        Ok(programs)
    }
}
