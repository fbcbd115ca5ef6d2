//! The download cache: folders outside the checkout, each either complete or treated as absent.

use std::fs::{self, File};
use std::os::fd::AsRawFd;
use std::path::{self, Path, PathBuf};
use std::{env, io};

use anyhow::{Context, Result};

/// Written last. A conda prefix has its own path built in, so it can't be filled elsewhere and renamed.
const RECIPE_FILE: &str = ".recipe";

/// Returns the cache's folder `name`, after calling `fill` on it unless `recipe` has already completed there.
pub fn entry(name: &str, recipe: &str, fill: impl FnOnce(&Path) -> Result<()>) -> Result<PathBuf> {
    entry_in(&root()?, name, recipe, fill)
}

fn root() -> Result<PathBuf> {
    let variable = |name| env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from);
    let root = variable("ROCM_OTEL_CACHE_DIR")
        .or_else(|| Some(variable("XDG_CACHE_HOME")?.join("rocm-otel")))
        .or_else(|| Some(variable("HOME")?.join(".cache/rocm-otel")))
        .context("there is no folder for downloads: set ROCM_OTEL_CACHE_DIR")?;
    Ok(path::absolute(root)?)
}

/// The same in another `root`.
pub fn entry_in(
    root: &Path,
    name: &str,
    recipe: &str,
    fill: impl FnOnce(&Path) -> Result<()>,
) -> Result<PathBuf> {
    let folder = root.join(name);
    let complete = || fs::read_to_string(folder.join(RECIPE_FILE)).is_ok_and(|done| done == recipe);
    if complete() {
        return Ok(folder);
    }
    let _lock = fs::create_dir_all(root)
        .and_then(|()| lock(&root.join(format!("{name}.lock"))))
        .with_context(|| format!("can't write to {}; ROCM_OTEL_CACHE_DIR moves it", root.display()))?;
    if complete() {
        return Ok(folder);
    }
    if folder.exists() {
        fs::remove_dir_all(&folder).with_context(|| format!("can't clear {}", folder.display()))?;
    }
    fs::create_dir(&folder)?;
    let filled = fill(&folder).and_then(|()| Ok(fs::write(folder.join(RECIPE_FILE), recipe)?));
    if filled.is_err() {
        // Only to free the space: without its recipe file, the next attempt clears it anyway.
        let _ = fs::remove_dir_all(&folder);
    }
    filled.map(|()| folder)
}

/// Waits for an exclusive lock, which lasts until the file is closed.
fn lock(path: &Path) -> io::Result<File> {
    let file = File::create(path)?;
    // SAFETY: `file` keeps the descriptor open.
    match unsafe { libc::flock(file.as_raw_fd(), libc::LOCK_EX) } {
        0 => Ok(file),
        _ => Err(io::Error::last_os_error()),
    }
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicU32, Ordering};
    use std::thread;
    use std::time::Duration;

    use super::*;

    #[test]
    fn concurrent_users_fill_an_entry_once_and_all_see_it_whole() {
        let root = tempfile::tempdir().unwrap();
        let fills = AtomicU32::new(0);
        let fill = |folder: &Path| {
            fills.fetch_add(1, Ordering::Relaxed);
            thread::sleep(Duration::from_millis(20));
            Ok(fs::write(folder.join("last"), "")?)
        };
        thread::scope(|scope| {
            for _ in 0..4 {
                scope.spawn(|| assert!(entry_in(root.path(), "a", "1", fill).unwrap().join("last").exists()));
            }
        });
        assert_eq!(fills.into_inner(), 1);
    }

    #[test]
    fn an_interrupted_or_outdated_entry_is_filled_afresh() {
        let root = tempfile::tempdir().unwrap();
        fs::create_dir_all(root.path().join("a/partial")).unwrap();
        let folder =
            entry_in(root.path(), "a", "1", |folder| Ok(fs::write(folder.join("old"), "")?)).unwrap();
        assert!(!folder.join("partial").exists() && folder.join("old").exists());
        entry_in(root.path(), "a", "2", |_| Ok(())).unwrap();
        assert!(!folder.join("old").exists());
    }

    #[test]
    fn a_failed_entry_is_absent() {
        let root = tempfile::tempdir().unwrap();
        assert!(entry_in(root.path(), "a", "1", |_| anyhow::bail!("no network")).is_err());
        assert!(!root.path().join("a").exists());
    }
}
