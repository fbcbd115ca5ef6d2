//! A tree of files and links, described in memory and put on disk in one step.

use std::collections::BTreeMap;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::{Path, PathBuf};
use std::{fs, io};

#[derive(Hash)]
enum Leaf {
    File(String),
    Link(PathBuf),
    Folder,
}

#[derive(Default, Hash)]
pub struct Tree(BTreeMap<PathBuf, Leaf>);

impl Tree {
    pub fn file(&mut self, path: impl Into<PathBuf>, content: impl Into<String>) {
        self.0.insert(path.into(), Leaf::File(content.into()));
    }

    pub fn link(&mut self, path: impl Into<PathBuf>, target: impl Into<PathBuf>) {
        self.0.insert(path.into(), Leaf::Link(target.into()));
    }

    pub fn folder(&mut self, path: impl Into<PathBuf>) {
        self.0.insert(path.into(), Leaf::Folder);
    }

    /// The tree's folder under `parent`, written unless it is there. It is named after its
    /// contents, so that what another configuration or build left behind is never mistaken for it.
    pub fn publish(&self, parent: &Path) -> io::Result<PathBuf> {
        let mut hasher = DefaultHasher::new();
        self.hash(&mut hasher);
        let root = parent.join(format!("tree-{:016x}", hasher.finish()));
        if root.exists() {
            return Ok(root);
        }
        let draft = parent.join(format!("draft-{}-{}", std::process::id(), crate::clock::now_ns()));
        // Of processes that start together one renames first, and the others use its tree.
        let outcome = self.write(&draft).and_then(|()| fs::rename(&draft, &root));
        let _ = fs::remove_dir_all(&draft);
        match outcome {
            Err(error) if !root.exists() => Err(error),
            _ => Ok(root),
        }
    }

    fn write(&self, root: &Path) -> io::Result<()> {
        fs::create_dir(root)?;
        for (path, leaf) in &self.0 {
            let path = root.join(path);
            fs::create_dir_all(path.parent().unwrap_or(root))?;
            match leaf {
                Leaf::File(content) => fs::write(path, content)?,
                Leaf::Folder => fs::create_dir(path)?,
                Leaf::Link(target) => std::os::unix::fs::symlink(target, path)?,
            }
        }
        Ok(())
    }
}
