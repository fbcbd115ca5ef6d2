//! Reads output files a line at a time, and continues past lines that are damaged.

use std::collections::BTreeSet;
use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};
use std::path::{Path, PathBuf};

use itertools::Itertools;

use super::Line;

/// How the names of each signal's files begin, in the order in which the signals are read.
const PREFIXES: [&str; 3] = ["metrics-", "profiles-", "traces-"];
const MAX_LINE_LEN: usize = 256 << 20;
const MAX_MESSAGES: usize = 10;

/// What could not be read.
#[derive(Default)]
pub struct ReadErrors {
    /// Files whose last line is incomplete, as when their process was killed or still runs.
    pub truncated: Vec<PathBuf>,
    /// Files with any other error.
    pub corrupt: BTreeSet<PathBuf>,
    messages: Vec<String>,
    omitted: usize,
}

impl ReadErrors {
    /// A message for each of the first errors, and one for the rest.
    pub fn messages(&self) -> impl Iterator<Item = String> {
        let rest =
            (self.omitted > 0).then(|| format!("{} more lines or files could not be read", self.omitted));
        self.messages.iter().cloned().chain(rest)
    }

    fn add(&mut self, path: &Path, message: String) {
        self.corrupt.insert(path.to_owned());
        self.add_message(message);
    }

    /// Reports an error without marking any file as corrupt.
    pub fn add_message(&mut self, message: String) {
        if self.messages.len() < MAX_MESSAGES {
            self.messages.push(message);
        } else {
            self.omitted += 1;
        }
    }
}

/// The path without its signal and rotation number, which is the same for all files of one process.
pub fn common_stem(path: &Path) -> PathBuf {
    let name = path.file_stem().unwrap_or_default().to_string_lossy();
    let name = name.split_once('-').map_or(&*name, |(_signal, rest)| rest);
    let unrotated = name.rsplit_once('.').filter(|(_, number)| number.parse::<u64>().is_ok());
    path.with_file_name(unrotated.map_or(name, |(name, _)| name))
}

/// Whether it is a file of spans, metrics or profiles.
pub fn is_output(path: &Path) -> bool {
    signal(path).is_some() && path.is_file()
}

/// The index in [`PREFIXES`] of what a file with this name holds.
fn signal(path: &Path) -> Option<usize> {
    let name = path.file_name()?.to_string_lossy();
    PREFIXES.iter().position(|prefix| name.starts_with(prefix) && name.ends_with(".jsonl"))
}

/// Calls `visit` for each good line of each output file among `paths`.
///
/// All profiles come before any span, and a process's files of one signal follow each other.
pub fn read(paths: &[PathBuf], mut visit: impl FnMut(&Path, &Line)) -> ReadErrors {
    let mut errors = ReadErrors::default();
    for path in paths.iter().filter(|path| is_output(path)).sorted_by_key(|path| (signal(path), *path)) {
        if let Err(why) = read_file(path, &mut visit, &mut errors) {
            errors.add(path, format!("{}: {why}", path.display()));
        }
    }
    errors
}

fn read_file(path: &Path, visit: &mut impl FnMut(&Path, &Line), errors: &mut ReadErrors) -> io::Result<()> {
    let mut file = BufReader::with_capacity(1 << 16, File::open(path)?);
    let mut bytes = Vec::new();
    for number in 1u64.. {
        bytes.clear();
        let length = file.by_ref().take(MAX_LINE_LEN as u64).read_until(b'\n', &mut bytes)?;
        let ended = bytes.ends_with(b"\n");
        if length == MAX_LINE_LEN && !ended {
            return Err(io::Error::other(format!("line {number} is longer than {} MiB", MAX_LINE_LEN >> 20)));
        }
        let json = bytes.trim_ascii_end();
        match serde_json::from_slice::<Line>(json) {
            Ok(line) => match line.check_indices() {
                Ok(()) => visit(path, &line),
                Err(why) => errors.add(path, format!("{}:{number}: {why}", path.display())),
            },
            Err(_) if json.is_empty() => {}
            Err(_) if !ended && json.starts_with(b"{") => errors.truncated.push(path.to_owned()),
            Err(why) => {
                errors.add(path, format!("{}:{number}:{}: {}", path.display(), why.column(), cause(&why)))
            }
        }
        // Stop here, since anything that a running process appends would begin in mid-line.
        if !ended {
            break;
        }
    }
    Ok(())
}

/// The parser's message, shortened and without its position, which is relative to the line.
fn cause(why: &serde_json::Error) -> String {
    let message = why.to_string();
    let message = message.rsplit_once(" at line ").map_or(&*message, |(message, _)| message);
    format!("not OTLP JSON: {message:.200}")
}
