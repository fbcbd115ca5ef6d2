//! Bounded reads of the kernel's small files. They go through `open` with a whole path, which is what
//! a virtual GPU redirects.

use std::path::Path;
use std::time::{Duration, Instant};
use std::{fs, io};

use rocm_otel_preload::{StdioPlaceholders, is_shortage, read_file};

/// Far more than a sysfs attribute holds, and enough for a container's mount table.
const MAX_FILE_BYTES: u64 = 256 * 1024;
const MAX_FOLDER_ENTRIES: usize = 4096;
/// How long [`retried`] waits for descriptors or memory, and how often it tries.
const RETRY_TIMEOUT: Duration = Duration::from_secs(60);
const RETRY_INTERVAL: Duration = Duration::from_millis(100);

pub fn bytes(path: &Path) -> io::Result<Vec<u8>> {
    read_file(path, MAX_FILE_BYTES)
}

/// The file's text without the space around it, unless that is nothing.
pub fn text(path: &Path) -> Option<String> {
    trimmed(&bytes(path).ok()?)
}

/// The same, but waits out a shortage of descriptors. It is for files that are read only once.
pub fn text_retried(path: &Path) -> Option<String> {
    trimmed(&retried(|| bytes(path)).ok()?)
}

fn trimmed(bytes: &[u8]) -> Option<String> {
    Some(String::from_utf8_lossy(bytes).trim().to_owned()).filter(|text| !text.is_empty())
}

/// The names in a folder, sorted.
pub fn names(folder: &Path) -> io::Result<Vec<String>> {
    let _placeholders = StdioPlaceholders::hold();
    let entries = fs::read_dir(folder)?.take(MAX_FOLDER_ENTRIES).flatten();
    let mut names: Vec<_> = entries.filter_map(|entry| entry.file_name().into_string().ok()).collect();
    names.sort();
    Ok(names)
}

/// Repeats `read` while the process is out of descriptors or memory.
pub fn retried<T>(read: impl Fn() -> io::Result<T>) -> io::Result<T> {
    let began = Instant::now();
    loop {
        let result = read();
        if !result.as_ref().is_err_and(is_shortage) || began.elapsed() > RETRY_TIMEOUT {
            return result;
        }
        rocm_otel_preload::sleep(RETRY_INTERVAL);
    }
}

/// The number after `key` in lines such as `simd_count 416` or `ue: 0`.
pub fn field(text: &str, key: &str) -> Option<u64> {
    text.lines().find_map(|line| line.strip_prefix(key)?.strip_prefix([' ', ':'])?.trim().parse().ok())
}

/// `text` as an attribute's value: short, and without control characters.
pub fn label(text: &str) -> String {
    text.chars()
        .take(256)
        .map(|c| if rocm_otel_model::is_control(c) { char::REPLACEMENT_CHARACTER } else { c })
        .collect()
}
