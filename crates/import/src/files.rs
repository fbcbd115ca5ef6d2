//! Finds the files under the paths that the user gave.

use std::collections::HashSet;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use walkdir::WalkDir;

use crate::error::{Error, Fault};

/// A file that may be a capture.
#[derive(Clone, Debug)]
pub struct Source {
    pub(crate) path: PathBuf,
    pub(crate) bytes: u64,
    /// Whether the user named it, rather than a folder that holds it.
    pub(crate) is_named: bool,
}

impl Source {
    /// Its size.
    pub fn bytes(&self) -> u64 {
        self.bytes
    }

    /// Its name in lower case, without `.gz`.
    pub(crate) fn name(&self) -> String {
        let name = self.path.file_name().unwrap_or_default().to_string_lossy().to_lowercase();
        name.strip_suffix(".gz").unwrap_or(&name).to_owned()
    }

    pub(crate) fn folder(&self) -> &Path {
        self.path.parent().unwrap_or(Path::new(""))
    }

    /// Whether a profiler would have named it so, in which case unknown content is damage.
    pub(crate) fn is_named_like_a_capture(&self) -> bool {
        let name = self.name();
        let endings =
            ["results.json", "results.db", "_trace.csv", "counter_collection.csv", "agent_info.csv"];
        endings.iter().any(|ending| name.ends_with(ending))
            || name.starts_with("rocpd") && name.ends_with(".db")
    }

    /// The host of a CSV file, if its path is like rocprofv3's default, `HOST/PID_KIND.csv`.
    pub(crate) fn host(&self) -> Option<&str> {
        let (name, folder) = (self.name(), self.folder().file_name()?.to_str()?);
        let has_pid = name.split_once('_').is_some_and(|(pid, _)| pid.parse::<u32>().is_ok());
        let is_part_of_run = ["pmc_", "pass_", "rank"].iter().any(|word| folder.starts_with(word));
        (has_pid && name.ends_with(".csv") && !is_part_of_run).then_some(folder)
    }

    /// The number in the last `rank3`, `rank_3` or `rank-3` of its path. No format records the rank.
    pub(crate) fn rank(&self) -> Option<u32> {
        let path = self.path.to_string_lossy().to_lowercase();
        path.rmatch_indices("rank").find_map(|(at, word)| {
            let rest = &path[at + word.len()..];
            let rest = rest.strip_prefix(['_', '-', '.']).unwrap_or(rest);
            let digits = &rest[..rest.find(|c: char| !c.is_ascii_digit()).unwrap_or(rest.len())];
            digits.parse().ok().filter(|_| !path[..at].ends_with(char::is_alphabetic))
        })
    }
}

/// Lists each file once: those named, and those at any depth of the folders named, except hidden ones.
pub fn find(paths: &[PathBuf]) -> (Vec<Source>, Vec<Error>) {
    let (mut sources, mut errors, mut seen) = (Vec::new(), Vec::new(), HashSet::new());
    for path in paths {
        if let Err(why) = fs::metadata(path) {
            errors.push(Fault::from(why).in_file(path));
            continue;
        }
        let entries = WalkDir::new(path).follow_links(true).sort_by_file_name().into_iter();
        let is_shown = |entry: &walkdir::DirEntry| {
            entry.depth() == 0 || !entry.file_name().as_encoded_bytes().starts_with(b".")
        };
        for entry in entries.filter_entry(is_shown) {
            match entry.and_then(|entry| Ok((entry.metadata()?, entry))) {
                // A pipe is read only if it is named, since opening one may wait for ever.
                Ok((facts, entry)) if facts.is_file() || entry.depth() == 0 && !facts.is_dir() => {
                    let (bytes, is_named) = (facts.len(), entry.depth() == 0);
                    let place = fs::canonicalize(entry.path()).map_err(|_| (facts.dev(), facts.ino()));
                    if seen.insert(place) {
                        sources.push(Source { path: entry.into_path(), bytes, is_named });
                    }
                }
                Ok(_) => {}
                Err(why) => {
                    let source =
                        Source { path: why.path().unwrap_or(path).to_owned(), bytes: 0, is_named: false };
                    // A link that leads nowhere, or in a circle, hides no capture unless its name says so.
                    let matters = !source.path.is_symlink() || source.is_named_like_a_capture();
                    if let Some(why) = why.into_io_error().filter(|_| matters) {
                        errors.push(Fault::from(why).in_file(&source.path));
                    }
                }
            }
        }
    }
    (sources, errors)
}
