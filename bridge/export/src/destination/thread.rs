//! Starts threads that take no signals.

use std::io;
use std::mem::MaybeUninit;

/// Starts a thread that nobody joins. `name` has 15 bytes at most, which is all that Linux shows.
pub(super) fn spawn(name: &str, body: impl FnOnce() + Send + 'static) -> io::Result<()> {
    let thread = std::thread::Builder::new().name(name.to_owned()).spawn(|| {
        block_signals();
        body();
    });
    thread.map(drop)
}

/// Besides leaving the host's signals to the host, this turns SIGXFSZ, which a write past
/// `RLIMIT_FSIZE` sends to the writing thread, into an error from that write.
fn block_signals() {
    let mut all = MaybeUninit::uninit();
    // SAFETY: `sigfillset` initialises the set before it is read, and the old mask is not asked for.
    unsafe {
        libc::sigfillset(all.as_mut_ptr());
        libc::pthread_sigmask(libc::SIG_BLOCK, all.as_ptr(), std::ptr::null_mut());
    }
}
