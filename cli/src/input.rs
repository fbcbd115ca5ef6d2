//! The paths that `report`, `diff` and `convert` read: output folders, their files, and captures.

use std::fs;
use std::path::{Path, PathBuf};
use std::slice;

use anyhow::Context;
use rocm_otel_import::Search;
use tempfile::TempDir;

use crate::import;

/// Output files. Those that were made from captures last as long as this does.
pub struct Input {
    pub files: Vec<PathBuf>,
    /// The paths that held no output files.
    pub captures: Vec<PathBuf>,
    _imported: Option<TempDir>,
}

impl Input {
    /// A folder that holds output files is not searched for captures. A file that several paths hold is listed once.
    pub fn open(paths: &[PathBuf]) -> anyhow::Result<Self> {
        for path in paths {
            let readable =
                if path.is_dir() { fs::read_dir(path).map(drop) } else { fs::metadata(path).map(drop) };
            readable.with_context(|| format!("can't read {}", path.display()))?;
        }
        let (mut outputs, captures): (Vec<_>, Vec<_>) =
            paths.iter().cloned().partition(|path| !output_files(slice::from_ref(path)).is_empty());
        let imported = match captures.first() {
            Some(first) => Some(import::into_temporary_folder(&captures).with_context(|| no_output(first))?),
            None => None,
        };
        outputs.extend(imported.as_ref().map(|folder| folder.path().to_owned()));
        Ok(Self { files: output_files(&outputs), captures, _imported: imported })
    }

    /// Whether writing to `path` would destroy some of it.
    pub fn has(&self, path: &Path) -> bool {
        let target = path.canonicalize().ok();
        target.is_some() && self.files.iter().chain(&self.captures).any(|it| it.canonicalize().ok() == target)
    }
}

fn no_output(path: &Path) -> String {
    format!(
        "{} holds no traces-*.jsonl, metrics-*.jsonl or profiles-*.jsonl, and can't be imported",
        path.display()
    )
}

fn output_files(paths: &[PathBuf]) -> Vec<PathBuf> {
    let mut files = rocm_otel_import::open(paths, Search::Contained).paths(rocm_otel_report::is_input);
    files.sort();
    files
}
