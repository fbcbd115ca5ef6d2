//! The output folder. The library creates it when it has something to write, so a command that
//! never uses HIP leaves none behind.

use std::hash::{BuildHasher, RandomState};
use std::path::{Path, PathBuf};
use std::{fs, io, process};

use anyhow::Context;

/// Where `run` writes when no destination is named.
pub const DEFAULT_OUTPUT: &str = "rocm-otel-out";

/// Tries a write in `folder`, or in the nearest folder above it that exists, and leaves no trace.
pub fn check(folder: &Path) -> io::Result<()> {
    let missing =
        |path: &&Path| path.symlink_metadata().is_err_and(|why| why.kind() == io::ErrorKind::NotFound);
    let nearest = folder.ancestors().find(|path| !missing(path)).unwrap_or(folder);
    if !nearest.metadata()?.is_dir() {
        return Err(io::ErrorKind::NotADirectory.into());
    }
    // Only the error's kind is kept, since its message names the temporary file.
    tempfile::tempfile_in(nearest).map(drop).map_err(|why| match why.kind() {
        io::ErrorKind::NotFound => io::Error::other(format!("{} takes no new files", nearest.display())),
        kind => kind.into(),
    })
}

/// A subfolder for the files of one run while it lasts. It keeps them apart from those of earlier runs and of
/// concurrent ones, such as other ranks under `mpirun`.
pub struct RunFolder(PathBuf);

impl RunFolder {
    pub fn within(output: &Path) -> Self {
        let pid = process::id();
        Self(output.join(format!("running-{pid}-{:08x}", RandomState::new().hash_one(pid) as u32)))
    }

    pub fn path(&self) -> &Path {
        &self.0
    }

    /// Moves the run's files up into the output folder, and lists them. One that can't be moved,
    /// or whose name is taken, stays where it is; `report` finds it there too.
    pub fn collect(self) -> anyhow::Result<Vec<PathBuf>> {
        let entries = match fs::read_dir(&self.0).and_then(Iterator::collect::<io::Result<Vec<_>>>) {
            Err(why) if why.kind() == io::ErrorKind::NotFound => return Ok(Vec::new()),
            entries => entries.with_context(|| format!("can't read {}", self.0.display()))?,
        };
        let move_up = |entry: fs::DirEntry| {
            let (inside, above) = (entry.path(), self.0.with_file_name(entry.file_name()));
            if !above.exists() && fs::rename(&inside, &above).is_ok() { above } else { inside }
        };
        let files = entries.into_iter().map(move_up).collect();
        // These remove only empty folders.
        for folder in self.0.ancestors().take(2) {
            let _ = fs::remove_dir(folder);
        }
        Ok(files)
    }
}
