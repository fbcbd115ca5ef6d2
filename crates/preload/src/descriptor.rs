//! Descriptors in a table that belongs to the host, which may close any number and use it again.

use std::fs::File;
use std::io::{self, Read};
use std::mem::{ManuallyDrop, MaybeUninit};
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd, RawFd};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;
use std::sync::{Mutex, PoisonError};

/// Where descriptors are kept. A host gets the lowest free number for whatever it opens, so one that closes
/// ours between a check and the next call does not get that number straight back.
const HIGH_NUMBER: RawFd = 512;
const FIRST_ORDINARY_NUMBER: RawFd = 3;

/// Tells an open file or socket from any other that may get its number.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct FileId(pub u64);

impl FileId {
    fn of(number: RawFd) -> Option<Self> {
        let mut stat = MaybeUninit::uninit();
        // SAFETY: `fstat` takes any number, and the pointer is to room for a whole `stat`, which is read only
        // once it is filled.
        let stat = unsafe { (libc::fstat(number, stat.as_mut_ptr()) == 0).then(|| stat.assume_init()) }?;
        Some(Self(stat.st_dev.rotate_left(40) ^ stat.st_ino))
    }

    /// Whether the descriptor `number` still refers to it. Async-signal-safe.
    pub fn is_at(self, number: RawFd) -> bool {
        Self::of(number) == Some(self)
    }
}

/// A file or socket that is used, and closed, only while its number still refers to it.
#[derive(Debug)]
pub struct Descriptor<T: AsRawFd> {
    inner: ManuallyDrop<T>,
    file_id: FileId,
}

fn closed_by_host() -> io::Error {
    io::Error::new(io::ErrorKind::NotConnected, "the application closed the descriptor")
}

/// Whether an error comes from the host's closing a descriptor.
pub fn is_closed_by_host(error: &io::Error) -> bool {
    error.kind() == io::ErrorKind::NotConnected || error.raw_os_error() == Some(libc::EBADF)
}

/// Whether an error comes from a lack of descriptors or memory, which may pass.
pub fn is_shortage(error: &io::Error) -> bool {
    matches!(error.raw_os_error(), Some(libc::EMFILE | libc::ENFILE | libc::ENOMEM | libc::ENOBUFS))
}

impl<T: AsRawFd + From<OwnedFd>> Descriptor<T> {
    /// Moves what `create` opens, which must be close-on-exec, to a number that the host is unlikely to use.
    pub fn open(create: impl FnOnce() -> io::Result<T>) -> io::Result<Self> {
        let _placeholders = StdioPlaceholders::hold();
        let first = Self::adopt(create()?)?;
        let number = first.inner.as_raw_fd();
        // Under a low `ulimit -n` there is no high number.
        for lowest in [HIGH_NUMBER, FIRST_ORDINARY_NUMBER].into_iter().filter(|&lowest| number < lowest) {
            // SAFETY: `fcntl` takes any number, and this command touches no memory.
            let copy = unsafe { libc::fcntl(number, libc::F_DUPFD_CLOEXEC, lowest) };
            if copy >= 0 {
                // SAFETY: the copy is new, so nothing else owns it.
                let copy = Self::adopt(T::from(unsafe { OwnedFd::from_raw_fd(copy) }))?;
                return if copy.file_id == first.file_id { Ok(copy) } else { Err(closed_by_host()) };
            }
        }
        if number < FIRST_ORDINARY_NUMBER { Err(io::Error::last_os_error()) } else { Ok(first) }
    }
}

impl<T: AsRawFd> Descriptor<T> {
    fn adopt(inner: T) -> io::Result<Self> {
        let inner = ManuallyDrop::new(inner);
        Ok(Self { file_id: FileId::of(inner.as_raw_fd()).ok_or_else(closed_by_host)?, inner })
    }

    /// Its number, and the file that the number must refer to.
    pub fn parts(&self) -> (RawFd, FileId) {
        (self.inner.as_raw_fd(), self.file_id)
    }

    /// The file or socket, unless its number has been closed or given to something else.
    pub fn own(&self) -> io::Result<&T> {
        if self.file_id.is_at(self.inner.as_raw_fd()) { Ok(&self.inner) } else { Err(closed_by_host()) }
    }
}

impl<T: AsRawFd> Drop for Descriptor<T> {
    fn drop(&mut self) {
        if self.own().is_ok() {
            // SAFETY: the number is ours to close, and `inner` is never dropped or used again. Its own
            // `drop` would abort a debug build if the host closed the number first.
            unsafe { libc::close(self.inner.as_raw_fd()) };
        }
    }
}

/// Reads the first `limit` bytes of a file. It does not wait for a pipe, or adopt a terminal.
pub fn read_file(path: impl AsRef<Path>, limit: u64) -> io::Result<Vec<u8>> {
    let flags = libc::O_NONBLOCK | libc::O_NOCTTY;
    let file = Descriptor::open(|| File::options().read(true).custom_flags(flags).open(path))?;
    // A sysfs table read in pieces could come from two instants, so the first read has room for all of it.
    let mut bytes = Vec::with_capacity(8192);
    file.own()?.take(limit).read_to_end(&mut bytes)?;
    Ok(bytes)
}

/// Puts placeholders on those of the numbers 0 to 2 that the host has closed, while something is being opened.
/// Otherwise a stray `printf` could land in a file of spans, or get SIGPIPE from a socket. Reading or
/// writing a placeholder fails just as it does on a closed number.
///
/// Every open on the library's threads needs one, even that of a file which is only read: while it had such a
/// number, another thread would take that for the host's, leave it unfilled, and get it a moment later.
pub struct StdioPlaceholders(());

/// How many threads rely on the placeholders, and the placeholders.
static PLACEHOLDERS: Mutex<(usize, Vec<Descriptor<File>>)> = Mutex::new((0, Vec::new()));

impl StdioPlaceholders {
    /// The placeholders stay until the last of these guards is dropped.
    pub fn hold() -> Self {
        let (users, placeholders) = &mut *PLACEHOLDERS.lock().unwrap_or_else(PoisonError::into_inner);
        *users += 1;
        for _ in (0..FIRST_ORDINARY_NUMBER).filter(|&number| FileId::of(number).is_none()) {
            let placeholder = File::options().read(true).custom_flags(libc::O_PATH).open("/");
            placeholders.extend(placeholder.and_then(Descriptor::adopt));
        }
        Self(())
    }
}

impl Drop for StdioPlaceholders {
    fn drop(&mut self) {
        let (users, placeholders) = &mut *PLACEHOLDERS.lock().unwrap_or_else(PoisonError::into_inner);
        *users -= 1;
        if *users == 0 {
            placeholders.clear();
        }
    }
}
