//! Files that a test plants to replace, add to or hide a device's own.

use std::fs;
use std::path::{Path, PathBuf};

use super::tree::Tree;
use crate::Errno;
use crate::machine::Device;

/// One device's folder of overrides, which need not exist.
///
/// In its methods, `name` is a path from the device's folder, and `own` is the tree's file for it.
pub struct Overrides(PathBuf);

impl Overrides {
    pub fn new(state_dir: &Path, device: Device) -> Self {
        Self(state_dir.join(format!("override/{}", device.0)))
    }

    /// What is served in place of `name`, if anything is. Fails if it is hidden.
    pub fn find(&self, name: &Path, own: &Path) -> Result<Option<PathBuf>, Errno> {
        if name.ancestors().any(|name| self.hides(name)) {
            return Err(libc::ENOENT);
        }
        let planted = self.0.join(name);
        Ok((planted.is_file() || (planted.is_dir() && !own.exists())).then_some(planted))
    }

    /// The entries of the folder `name`, if any override affects them.
    pub fn merge(&self, name: &Path, own: &Path) -> Option<Tree> {
        let planted = fs::read_dir(self.0.join(name)).ok()?;
        let mut merged = Tree::default();
        for entry in fs::read_dir(own).into_iter().flatten().chain(planted).flatten() {
            let entry_name = entry.file_name();
            match entry.file_type() {
                _ if self.hides(&name.join(&entry_name)) => {}
                Ok(kind) if kind.is_dir() => merged.folder(entry_name),
                Ok(kind) if kind.is_symlink() => merged.link(entry_name, entry.path()),
                _ => merged.file(entry_name, ""),
            }
        }
        Some(merged)
    }

    fn hides(&self, name: &Path) -> bool {
        fs::metadata(self.0.join(name)).is_ok_and(|file| file.is_file() && file.len() == 0)
    }
}
