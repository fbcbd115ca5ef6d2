//! The watched control file, which commands every process that reads it.

use std::path::{Path, PathBuf};
use std::{fs, io};

use rocm_otel_config::{Invalid, Problem};

use crate::Request;

const MAX_SIZE: u64 = 16 << 10;

/// A file of `detail LEVEL` and `capture DURATION` lines, with `#` comments.
#[derive(Debug)]
pub struct ControlFile {
    path: PathBuf,
    /// What the last poll found. A missing file counts as empty.
    seen: Result<String, Invalid>,
    /// The content whose captures have already been started; `None` until the file has been read.
    applied: Option<String>,
}

impl ControlFile {
    /// Reads nothing yet. The first poll ignores captures as left from before the start, so call it soon.
    pub fn new(path: impl Into<PathBuf>) -> Self {
        Self { path: path.into(), seen: Ok(String::new()), applied: None }
    }

    /// Reads the file, and says what it asks for if its content has changed.
    ///
    /// The requests are at most one `Detail`, then at most one `Capture`. **No `Detail` means the
    /// configured detail**, so a missing or emptied file gives an empty list. A capture comes only
    /// when its line is new, and never from the first reading. After a problem nothing should change.
    pub fn poll(&mut self) -> Option<Result<Vec<Request>, Problem>> {
        // Times and inodes would miss changes: a ConfigMap swaps links, and NFS caches attributes.
        let content = read(&self.path).map_err(|why| Invalid::new(why.to_string()));
        if let (None, Ok(text)) = (&self.applied, &content) {
            self.applied = Some(text.clone());
        }
        if content == self.seen {
            return None;
        }
        self.seen.clone_from(&content);
        let requests = content.and_then(|text| {
            let requests = parse(&text, self.applied.as_deref().unwrap_or_default())?;
            self.applied = Some(text);
            Ok(requests)
        });
        Some(requests.map_err(|why| Problem::new(self.path.to_string_lossy(), why)))
    }
}

fn read(path: &Path) -> io::Result<String> {
    match fs::metadata(path) {
        Ok(metadata) if metadata.is_file() => {}
        Ok(_) => return Err(io::Error::other("it is not a regular file")),
        Err(why) if why.kind() == io::ErrorKind::NotFound => return Ok(String::new()),
        Err(why) => return Err(why),
    }
    let bytes = rocm_otel_preload::read_file(path, MAX_SIZE + 1)?;
    if bytes.len() as u64 > MAX_SIZE {
        return Err(io::Error::other(format!("it is larger than {} KiB", MAX_SIZE >> 10)));
    }
    Ok(encoding_rs::UTF_8.decode_with_bom_removal(&bytes).0.into_owned())
}

fn parse(text: &str, applied: &str) -> Result<Vec<Request>, Invalid> {
    let (mut detail, mut capture) = (None, None);
    for (line, number) in text.lines().map(str::trim).zip(1usize..) {
        let words = line.split_once('#').map_or(line, |(words, _)| words).trim_end();
        if words.is_empty() {
            continue;
        }
        match words.parse().map_err(|why| Invalid::new(format!("line {number}: {why}")))? {
            Request::Status | Request::Dump(_) | Request::SlowStep(_) | Request::Ending(_) => {
                return Err(Invalid::new(format!("line {number}: a file can't ask for status or a dump")));
            }
            request @ Request::Detail(_) => detail = Some(request),
            Request::Capture(_) if applied.lines().any(|old| old.trim() == line) => {}
            request @ Request::Capture(_) => capture = Some(request),
        }
    }
    Ok(detail.into_iter().chain(capture).collect())
}
