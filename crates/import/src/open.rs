//! Opens the files and folders that the user named, whether they hold captures or rocm-otel's own output.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use itertools::Itertools;
use walkdir::{DirEntry, WalkDir};

use crate::error::ParseError;
use crate::read::{self, Capture};

/// Which entries of a folder are searched.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Search {
    /// Those that are not hidden, following links to other folders.
    Visible,
    /// All of them, without following links to other folders.
    Contained,
}

/// The files under some paths. None has been read yet.
#[derive(Default)]
pub struct Input {
    files: Vec<InputFile>,
    errors: Vec<String>,
}

/// Lists the files among `paths`, and those at any depth of the folders among them.
pub fn open(paths: &[PathBuf], search: Search) -> Input {
    let mut input = Input::default();
    for path in paths {
        match fs::metadata(path) {
            Ok(_) => input.add(path, search),
            Err(why) => input.errors.push(ParseError::from(why).in_file(path)),
        }
    }
    input
}

impl Input {
    /// Reads the captures among the files. `progress` is given the bytes just read, and the size of all files.
    pub fn read_captures(self, progress: &dyn Fn(u64, u64)) -> Capture {
        let files = self.select(|_| true);
        let total = files.iter().map(|file| file.bytes).sum();
        let mut capture = read::read(&files, &|bytes| progress(bytes, total));
        capture.errors.splice(..0, self.errors);
        capture
    }

    /// The paths that are `wanted`, for a reader such as [`otlp::read`](crate::otlp::read).
    pub fn paths(&self, wanted: impl Fn(&Path) -> bool) -> Vec<PathBuf> {
        self.select(wanted).iter().map(|file| file.path.clone()).collect()
    }

    /// A file that several paths lead to is given once.
    fn select(&self, wanted: impl Fn(&Path) -> bool) -> Vec<&InputFile> {
        // A pipe has no canonical path.
        let inode = |path| fs::metadata(path).map(|it| (it.dev(), it.ino())).ok();
        let files = self.files.iter().filter(|file| wanted(&file.path));
        files.unique_by(|file| file.path.canonicalize().map_err(|_| inode(&file.path))).collect()
    }

    fn add(&mut self, root: &Path, search: Search) {
        let entries = WalkDir::new(root).follow_links(search == Search::Visible).sort_by_file_name();
        let is_hidden = |it: &DirEntry| it.depth() > 0 && it.file_name().as_encoded_bytes().starts_with(b".");
        for entry in entries.into_iter().filter_entry(|it| search == Search::Contained || !is_hidden(it)) {
            // Unless links are followed, `DirEntry::metadata` describes the link and not its target.
            match entry.and_then(|it| Ok((fs::metadata(it.path()).or_else(|_| it.metadata())?, it))) {
                // A pipe is read only if it is named, since opening one may block for ever.
                Ok((metadata, entry)) if metadata.is_file() || entry.depth() == 0 && !metadata.is_dir() => {
                    let (bytes, is_named) = (metadata.len(), entry.depth() == 0);
                    self.files.push(InputFile { path: entry.into_path(), bytes, is_named });
                }
                Ok(_) => {}
                Err(why) => {
                    let file =
                        InputFile { path: why.path().unwrap_or(root).into(), bytes: 0, is_named: false };
                    // A broken or circular link is an error only if it is named like a capture.
                    let matters = !file.path.is_symlink() || file.is_named_like_a_capture();
                    let why = why.into_io_error().filter(|_| matters);
                    self.errors.extend(why.map(|why| ParseError::from(why).in_file(&file.path)));
                }
            }
        }
    }
}

/// A file that may be a capture.
pub struct InputFile {
    pub path: PathBuf,
    pub bytes: u64,
    /// Whether the user named it, rather than a folder that holds it.
    pub is_named: bool,
}

impl InputFile {
    /// Its name in lower case, without `.gz`.
    pub fn name(&self) -> String {
        let name = self.path.file_name().unwrap_or_default().to_string_lossy().to_lowercase();
        name.strip_suffix(".gz").unwrap_or(&name).to_owned()
    }

    pub fn folder(&self) -> &Path {
        self.path.parent().unwrap_or(Path::new(""))
    }

    /// Whether it has a name that profilers use. If so, unrecognised content is an error.
    pub fn is_named_like_a_capture(&self) -> bool {
        let name = self.name();
        let endings =
            ["results.json", "results.db", "_trace.csv", "counter_collection.csv", "agent_info.csv"];
        endings.iter().any(|ending| name.ends_with(ending))
            || name.starts_with("rocpd") && name.ends_with(".db")
    }

    /// The host of a CSV file, if its path is like rocprofv3's default, `HOST/PID_KIND.csv`.
    pub fn host(&self) -> Option<&str> {
        let (name, folder) = (self.name(), self.folder().file_name()?.to_str()?);
        let has_pid = name.split_once('_').is_some_and(|(pid, _)| pid.parse::<u32>().is_ok());
        let is_part_of_run = ["pmc_", "pass_", "rank"].iter().any(|word| folder.starts_with(word));
        (has_pid && name.ends_with(".csv") && !is_part_of_run).then_some(folder)
    }

    /// The number in the last `rank3`, `rank_3` or `rank-3` of its path. No format records the rank.
    pub fn rank(&self) -> Option<u32> {
        let path = self.path.to_string_lossy().to_lowercase();
        path.rmatch_indices("rank").find_map(|(at, word)| {
            let rest = &path[at + word.len()..];
            let rest = rest.strip_prefix(['_', '-', '.']).unwrap_or(rest);
            let digits = &rest[..rest.find(|c: char| !c.is_ascii_digit()).unwrap_or(rest.len())];
            digits.parse().ok().filter(|_| !path[..at].ends_with(char::is_alphabetic))
        })
    }
}
