//! The folder that the processes of one virtual machine share.

use std::fs::{self, DirBuilder};
use std::io;
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use crate::machine::Machine;
use crate::settings;

/// The folder's canonical path. The first call creates it, or says why it can't.
pub fn get() -> Option<&'static Path> {
    static DIR: OnceLock<Option<PathBuf>> = OnceLock::new();
    let prepare = || {
        let settings = settings::get()?;
        // SAFETY: `geteuid` has no preconditions.
        let user = unsafe { libc::geteuid() };
        let Machine { devices, partitions } = settings.machine;
        let (path, owner) = match &settings.state_dir {
            Some(path) => (path.clone(), None),
            // Not under TMPDIR, in which the processes of one machine may differ.
            None => (format!("/tmp/vgpu-{user}-{devices}x{partitions}").into(), Some(user)),
        };
        create(&path, owner).map_err(|error| print_error(&path, error)).ok()
    };
    DIR.get_or_init(prepare).as_deref()
}

pub fn print_error(dir: &Path, error: io::Error) {
    crate::print_error(format_args!("VGPU_STATE_DIR {dir:?} can't be used: {error}"));
}

fn create(path: &Path, owner: Option<u32>) -> io::Result<PathBuf> {
    DirBuilder::new().recursive(true).mode(0o700).create(path)?;
    if let Some(owner) = owner
        && fs::symlink_metadata(path)?.uid() != owner
    {
        return Err(io::Error::other("it belongs to another user"));
    }
    fs::canonicalize(path)
}
