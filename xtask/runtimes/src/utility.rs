//! Programs from conda-forge that check the deployment files, or show a trace.

use std::path::PathBuf;

use anyhow::{Result, ensure};

use crate::conda;

/// A pinned program.
#[derive(Clone, Copy, Debug)]
pub enum Utility {
    /// Docker Compose, which reads a Compose file without an engine.
    Compose,
    /// Kustomize.
    Kustomize,
    /// Jaeger 1's query service, which has the web pages that Jaeger's Go module lacks.
    JaegerQuery,
}

impl Utility {
    /// Returns its executable, downloading that unless it is in the cache.
    pub fn provide(self) -> Result<PathBuf> {
        let (name, version) = match self {
            Self::Compose => ("docker-compose", "5.5.1"),
            Self::Kustomize => ("kustomize", "5.8.1"),
            Self::JaegerQuery => ("jaeger-query", "1.31.0"),
        };
        let prefix =
            conda::install(&format!("{name}-{version}"), &[&format!("{name}={version}")], |prefix| {
                ensure!(prefix.join("bin").join(name).exists(), "conda installed no {name}");
                Ok(())
            })?;
        Ok(prefix.join("bin").join(name))
    }
}
