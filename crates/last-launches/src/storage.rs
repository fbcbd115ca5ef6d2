//! Where the words are: in a mapping of the file, or in memory that is copied to it.

use std::fs::{self, DirBuilder, File};
use std::io;
use std::mem::MaybeUninit;
use std::os::fd::AsRawFd;
use std::os::unix::fs::{DirBuilderExt, FileExt, OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering::Acquire};

use rocm_otel_preload::Descriptor;

use crate::format::WORDS;

const PREFIX: &str = "last-launches-";
const SUFFIX: &str = ".bin";
const BYTES: usize = WORDS * 8;
/// On others, a store to a mapping can wait for a server, or raise `SIGBUS` when the disk is full.
const SAFE_TO_MAP: [i64; 5] = [
    libc::EXT4_SUPER_MAGIC,
    libc::XFS_SUPER_MAGIC,
    libc::F2FS_SUPER_MAGIC,
    libc::TMPFS_MAGIC,
    libc::OVERLAYFS_SUPER_MAGIC,
];

/// Whether a file of this name is one of these.
pub fn is_file_name(name: &str) -> bool {
    name.starts_with(PREFIX) && name.ends_with(SUFFIX)
}

/// How the file is kept up to date.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum WriteMode {
    /// By mapping it, where the file system allows that without risk to the process.
    MappedIfSafe,
    /// By [`crate::LastLaunches::copy_out`].
    Copied,
}

pub(crate) struct Storage {
    pub path: PathBuf,
    /// Never freed, since threads may write to it until the process ends.
    pub words: &'static [AtomicU64],
    pub is_mapped: bool,
}

fn checked(result: libc::c_int) -> io::Result<()> {
    if result == 0 { Ok(()) } else { Err(io::Error::last_os_error()) }
}

fn is_safe_to_map(file: &File) -> bool {
    let mut system = MaybeUninit::uninit();
    // SAFETY: the pointer is to room for a whole `statfs`, which is read only once it is filled.
    unsafe {
        libc::fstatfs(file.as_raw_fd(), system.as_mut_ptr()) == 0
            && SAFE_TO_MAP.contains(&system.assume_init().f_type)
    }
}

fn map(file: &File) -> io::Result<&'static [AtomicU64]> {
    let (number, access) = (file.as_raw_fd(), libc::PROT_READ | libc::PROT_WRITE);
    // With its blocks allotted, a full disk can't fail a store. Without the right to write, only root can
    // cut it short. The mapping holds the lock, which tells readers that the process lives.
    // SAFETY: these take any number, and no pointer.
    unsafe {
        checked(libc::fallocate(number, 0, 0, BYTES as i64))?;
        checked(libc::flock(number, libc::LOCK_EX | libc::LOCK_NB))?;
    }
    file.set_permissions(fs::Permissions::from_mode(0o400))?;
    // SAFETY: the kernel chooses the place, which is aligned, as large as the slice, and never unmapped. A
    // forked child, in which nothing is recorded, does not inherit it.
    unsafe {
        let start = libc::mmap(std::ptr::null_mut(), BYTES, access, libc::MAP_SHARED, number, 0);
        checked((start == libc::MAP_FAILED).into())?;
        libc::madvise(start, BYTES, libc::MADV_DONTFORK);
        Ok(std::slice::from_raw_parts(start.cast(), WORDS))
    }
}

impl Storage {
    pub fn create(folder: &Path, id: &str, mode: WriteMode) -> io::Result<Self> {
        let plain = |c: char| if c.is_ascii_alphanumeric() || "-_.".contains(c) { c } else { '_' };
        let id: String = id.chars().take(200).map(plain).collect();
        let path = folder.join(format!("{PREFIX}{id}{SUFFIX}"));
        DirBuilder::new().recursive(true).mode(0o700).create(folder)?;
        // That of an earlier process with the same id may still be mapped, so it is not written over.
        let _ = fs::remove_file(&path);
        let file = Descriptor::open(|| {
            File::options().read(true).write(true).create_new(true).mode(0o600).open(&path)
        })?;
        let is_mapped = mode == WriteMode::MappedIfSafe && is_safe_to_map(file.own()?);
        let words = match is_mapped {
            true => map(file.own()?).inspect_err(|_| _ = fs::remove_file(&path))?,
            false => Vec::leak((0..WORDS).map(|_| AtomicU64::new(0)).collect()),
        };
        Ok(Self { path, words, is_mapped })
    }

    /// Writes the first `count` words to the file, unless they are those that were `written` last.
    pub fn copy_out(&self, count: usize, written: &mut Vec<u8>) -> io::Result<()> {
        let bytes: Vec<_> =
            self.words.iter().take(count).flat_map(|it| it.load(Acquire).to_le_bytes()).collect();
        if bytes != *written {
            let file = Descriptor::open(|| {
                File::options().write(true).custom_flags(libc::O_NOFOLLOW).open(&self.path)
            })?;
            file.own()?.write_all_at(&bytes, 0)?;
            *written = bytes;
        }
        Ok(())
    }
}

/// Whether the process that mapped `file` still runs.
pub(crate) fn is_held(file: &File) -> bool {
    // SAFETY: it takes any number, and no pointer.
    checked(unsafe { libc::flock(file.as_raw_fd(), libc::LOCK_SH | libc::LOCK_NB) })
        .is_err_and(|why| why.kind() == io::ErrorKind::WouldBlock)
}
