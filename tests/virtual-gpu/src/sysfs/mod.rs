//! The device's part of `/sys`, served from a tree of the same shape in the state folder.

mod topology;
mod tree;

use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use crate::{Errno, settings, state_dir};
use tree::Tree;

/// Whether the device serves `path`. Creates nothing.
pub fn serves(path: &Path) -> bool {
    ["/sys/class/kfd", "/sys/devices/virtual/kfd"].iter().any(|root| path.starts_with(root))
}

/// The file that stands for a served path.
pub fn locate(path: &Path) -> Result<PathBuf, Errno> {
    let mut place = root()?.as_os_str().to_owned();
    place.push(path);
    Ok(place.into())
}

/// The path that the program knows a located one by.
pub fn disguise(place: &Path) -> PathBuf {
    match root().map(|root| place.strip_prefix(root)) {
        Ok(Ok(path)) => Path::new("/").join(path),
        _ => place.into(),
    }
}

/// The folder that stands for `/`. The first call writes it, or says why it can't.
fn root() -> Result<&'static Path, Errno> {
    static ROOT: OnceLock<Option<PathBuf>> = OnceLock::new();
    let publish = || {
        let (machine, dir) = (settings::get()?.machine, state_dir::get()?);
        let mut tree = Tree::default();
        topology::add(&mut tree, machine);
        tree.publish(dir).map_err(|e| crate::complain(format_args!("VGPU_STATE_DIR {dir:?}: {e}"))).ok()
    };
    ROOT.get_or_init(publish).as_deref().ok_or(libc::ENOENT)
}
