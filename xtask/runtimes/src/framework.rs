//! Frameworks from PyPI, each in an environment of its own, so that a test fetches only what it runs.

use std::path::PathBuf;

use anyhow::{Context, Result};

use crate::python;

/// A framework whose packages `tests/programs/frameworks/requirements` pins.
#[derive(Clone, Copy, Debug)]
#[allow(missing_docs)]
pub enum Framework {
    Tinygrad,
    Triton,
    CuPy,
    Jax,
    /// JAX without its plugin for ROCm.
    JaxOnCpu,
}

impl Framework {
    /// Those that need no more of ROCm than HIP, and run with the other tests.
    pub const SMALL: [Self; 2] = [Self::Tinygrad, Self::Triton];
    /// Those that only `cargo xtask frameworks` runs.
    pub const LARGE: [Self; 3] = [Self::CuPy, Self::Jax, Self::JaxOnCpu];

    /// The name of its requirements.
    pub const fn name(self) -> &'static str {
        match self {
            Self::Tinygrad => "tinygrad",
            Self::Triton => "triton",
            Self::CuPy => "cupy",
            Self::Jax => "jax",
            Self::JaxOnCpu => "jax-cpu",
        }
    }

    /// Returns a `python` that has it, downloading the packages unless they are in the cache.
    pub fn provide(self) -> Result<PathBuf> {
        let name = self.name();
        let prefix = python::environment(name, &format!("tests/programs/frameworks/requirements/{name}.txt"));
        Ok(prefix.with_context(|| format!("{name} can't be had"))?.join("bin/python"))
    }
}
