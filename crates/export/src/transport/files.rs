//! JSON-lines files: one request a line, rotated under a cap.
//!
//! A file is opened for each line, since the host may close a descriptor that is kept and reuse
//! its number.

use std::collections::VecDeque;
use std::fs::{self, DirBuilder, File};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use rocm_otel_config::Signal;
use rocm_otel_preload::{Descriptor, is_closed_by_host, is_shortage};

use super::{Failure, Receipt, Transport, Verdict};

/// How many files share a signal's part of the cap.
const FILES: u64 = 8;
/// Enough for the brackets and the line break that follow a request's last span.
const CLOSING_BYTES: usize = 64;

/// How often a line is tried while the host closes its file.
const MAX_ATTEMPTS: usize = 3;

fn file_size_limit() -> u64 {
    let mut limit = libc::rlimit { rlim_cur: libc::RLIM_INFINITY, rlim_max: libc::RLIM_INFINITY };
    // SAFETY: the pointer is to a valid `rlimit`, which a failure leaves as it is.
    unsafe { libc::getrlimit(libc::RLIMIT_FSIZE, &mut limit) };
    limit.rlim_cur
}

/// The files of one signal, which together stay within `cap` bytes.
pub(crate) struct FileSet {
    pub folder: PathBuf,
    name: String,
    cap: u64,
    file_cap: u64,
    /// Earlier files with their sizes, oldest first.
    rotated: VecDeque<(PathBuf, u64)>,
    rotations: u64,
    /// Whether the current file ends in part of a line, which must then remain its last.
    ends_mid_line: bool,
}

impl FileSet {
    pub fn new(folder: &Path, stem: &str, signal: Signal, cap: u64) -> Self {
        let plain = |c: char| if c.is_ascii_alphanumeric() || "-_.".contains(c) { c } else { '_' };
        let name = format!("{}-{}", signal.name(), stem.chars().take(200).map(plain).collect::<String>());
        // The host may change its directory later.
        let folder = std::path::absolute(folder).unwrap_or_else(|_| folder.to_owned());
        let file_cap = (cap / FILES).min(file_size_limit());
        Self { folder, name, cap, file_cap, rotated: VecDeque::new(), rotations: 0, ends_mid_line: false }
    }

    /// The largest request that fits in one file.
    pub fn request_bytes(&self) -> usize {
        usize::try_from(self.file_cap).unwrap_or(usize::MAX).saturating_sub(CLOSING_BYTES)
    }

    fn current(&self) -> PathBuf {
        self.folder.join(format!("{}.jsonl", self.name))
    }

    fn open(&self) -> io::Result<(Descriptor<File>, u64)> {
        let mut options = File::options();
        options.append(true).create(true).mode(0o600).custom_flags(libc::O_NOFOLLOW);
        let path = self.current();
        let open = || Descriptor::open(|| options.open(&path));
        let file = open().or_else(|error| {
            if error.kind() != ErrorKind::NotFound {
                return Err(error);
            }
            DirBuilder::new().recursive(true).mode(0o700).create(&self.folder)?;
            open()
        })?;
        let size = file.own()?.metadata()?.len();
        Ok((file, size))
    }

    fn rotate(&mut self, size: u64) -> io::Result<()> {
        let path = self.folder.join(format!("{}.{:06}.jsonl", self.name, self.rotations + 1));
        fs::rename(self.current(), &path)?;
        self.rotations += 1;
        self.rotated.push_back((path, size));
        self.ends_mid_line = false;
        Ok(())
    }

    /// Deletes the oldest files until the current one may grow to `size`. Says whether any went.
    fn make_room(&mut self, size: u64) -> io::Result<bool> {
        let mut total = size + self.rotated.iter().map(|(_, size)| size).sum::<u64>();
        let before = self.rotated.len();
        while let Some((oldest, size)) = self.rotated.front().filter(|_| total > self.cap) {
            match fs::remove_file(oldest) {
                Err(error) if error.kind() != ErrorKind::NotFound => return Err(error),
                _ => total -= size,
            }
            self.rotated.pop_front();
        }
        Ok(self.rotated.len() < before)
    }

    /// Says whether older lines had to go.
    fn append(&mut self, line: &[u8]) -> io::Result<bool> {
        let length = line.len() as u64;
        if length > self.cap {
            return Err(io::Error::new(ErrorKind::FileTooLarge, "one line is over ROCM_OTEL_OUTPUT_LIMIT"));
        }
        let (mut file, mut size) = self.open()?;
        if size > 0 && (self.ends_mid_line || size + length > self.file_cap.min(file_size_limit())) {
            self.rotate(size)?;
            (file, size) = self.open()?;
        }
        let deleted = self.make_room(size + length)?;
        let mut rest = line;
        while !rest.is_empty() {
            match file.own().and_then(|mut file| file.write(rest)) {
                Ok(written @ 1..) => rest = &rest[written..],
                Err(error) if error.kind() == ErrorKind::Interrupted => {}
                failed => {
                    let is_begun = rest.len() < line.len();
                    self.ends_mid_line = is_begun && file.own().and_then(|file| file.set_len(size)).is_err();
                    return Err(failed.err().unwrap_or_else(|| ErrorKind::WriteZero.into()));
                }
            }
        }
        Ok(deleted)
    }
}

impl Transport for FileSet {
    fn send(&mut self, request: &[u8]) -> Result<Receipt, Failure> {
        let line = [request, b"\n"].concat();
        let mut result = self.append(&line);
        for _ in 1..MAX_ATTEMPTS {
            if result.as_ref().is_err_and(is_closed_by_host) {
                result = self.append(&line);
            }
        }
        let deleted = result.map_err(|error| {
            let name = error.kind().to_string().replace(' ', "_");
            let verdict = if is_shortage(&error) { Verdict::Unreachable } else { Verdict::Rejected };
            Failure::new(verdict, name, error)
        })?;
        let notice = deleted
            .then(|| "the oldest files are being deleted to stay within ROCM_OTEL_OUTPUT_LIMIT".to_owned());
        Ok(Receipt { bytes: line.len(), rejected: 0, notice })
    }
}
