//! Finds the command's libraries, at paths that `LD_PRELOAD` can hold.

use std::env;
use std::ffi::{OsStr, OsString};
use std::fs::{self, DirBuilder};
use std::hash::{DefaultHasher, Hasher};
use std::io::Write;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};

use anyhow::{Context, bail, ensure};
use nix::sys::statvfs::{FsFlags, statvfs};
use nix::unistd::geteuid;
use tempfile::NamedTempFile;

/// A library's name, and the copy that is embedded in the command. The copy is empty in builds that embed none.
#[derive(Clone, Copy)]
pub struct Library {
    name: &'static str,
    embedded: &'static [u8],
}

pub const BRIDGE: Library = Library {
    name: "librocm_otel.so",
    embedded: include_bytes!(concat!(env!("OUT_DIR"), "/librocm_otel.so")),
};
/// What rocprofiler-sdk loads.
pub const SDK_TOOL: Library = Library {
    name: "librocm_otel_sdk.so",
    embedded: include_bytes!(concat!(env!("OUT_DIR"), "/librocm_otel_sdk.so")),
};

/// Finds the library beside the executable or where packages install it, or else unpacks the embedded copy.
pub fn locate(Library { name, embedded }: Library) -> anyhow::Result<PathBuf> {
    let exe = env::current_exe().unwrap_or_default();
    let packaged = exe.ancestors().nth(2).map(|prefix| prefix.join("lib/rocm-otel").join(name));
    // A command with an embedded library ignores the packaged one, which may be of another release.
    let packaged = packaged.filter(|_| embedded.is_empty());
    match exe.parent().map(|folder| folder.join(name)).into_iter().chain(packaged).find(|it| it.is_file()) {
        Some(path) if can_preload(&path) => Ok(path),
        Some(path) => {
            cache(name, &fs::read(&path).with_context(|| format!("can't read {}", path.display()))?)
        }
        None if embedded.is_empty() => {
            bail!("{name} is not beside this command, and this build carries no copy; `cargo build` makes it")
        }
        None => cache(name, embedded),
    }
}

/// Puts our library last in the user's list, removing any other copy of it. Sanitizers must come first.
pub fn append(list: &OsStr, separators: &[u8], ours: &Path) -> OsString {
    let is_theirs = |entry: &&[u8]| {
        Path::new(OsStr::from_bytes(entry)).file_name().is_some_and(|name| Some(name) != ours.file_name())
    };
    let theirs = list.as_bytes().split(|byte| separators.contains(byte)).filter(is_theirs);
    OsString::from_vec(theirs.chain([ours.as_os_str().as_bytes()]).collect::<Vec<_>>().join(&b':'))
}

/// The loader splits at spaces and colons and expands `$LIB` and the like, with no way to escape.
fn can_preload(path: &Path) -> bool {
    !path.as_os_str().as_bytes().iter().any(|byte| b" :$".contains(byte))
}

/// Writes `content` into the first usable cache folder.
fn cache(name: &str, content: &[u8]) -> anyhow::Result<PathBuf> {
    let absolute = |name| env::var_os(name).map(PathBuf::from).filter(|path| path.is_absolute());
    let own = absolute("XDG_CACHE_HOME").or_else(|| Some(absolute("HOME")?.join(".cache")));
    let shared = absolute("TMPDIR").into_iter().chain([PathBuf::from("/tmp")]);
    let shared = shared.map(|folder| folder.join(format!("rocm-otel-{}", geteuid())));
    let mut failures = Vec::new();
    for folder in own.map(|folder| folder.join("rocm-otel")).into_iter().chain(shared) {
        match unpack(name, content, &folder) {
            Ok(path) => return Ok(path),
            Err(why) => failures.push(format!("{}: {why:#}", folder.display())),
        }
    }
    bail!("found no folder for {name}, so set XDG_CACHE_HOME to one ({})", failures.join("; "))
}

fn unpack(name: &str, content: &[u8], cache: &Path) -> anyhow::Result<PathBuf> {
    ensure!(can_preload(cache), "LD_PRELOAD can't hold a space, a colon or a dollar sign");
    make_private(cache)?;
    ensure!(!statvfs(cache)?.flags().contains(FsFlags::ST_NOEXEC), "it is mounted noexec");
    // The hash only keeps versions apart. An existing file is trusted only if its content is equal.
    let mut hasher = DefaultHasher::new();
    hasher.write(content);
    let folder = cache.join(format!("{:016x}", hasher.finish()));
    make_private(&folder)?;
    let path = folder.join(name);
    if !fs::read(&path).is_ok_and(|found| found == content) {
        let mut file = NamedTempFile::new_in(&folder)?;
        file.write_all(content)?;
        file.persist(&path)?;
    }
    Ok(path)
}

/// Creates a folder and checks its permissions, since whoever can write to it can run code in the user's programs.
fn make_private(folder: &Path) -> anyhow::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(folder)?;
    let found = folder.symlink_metadata()?;
    let private = found.is_dir() && found.uid() == geteuid().as_raw() && found.mode() & 0o022 == 0;
    ensure!(private, "it is not a folder that only this user can write to");
    Ok(())
}
