//! The library's own threads, and its waits on the host's.

use std::cell::Cell;
use std::ffi::c_int;
use std::mem::MaybeUninit;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;
use std::{io, ptr, thread};

/// Stated, or `RUST_MIN_STACK` in the host's environment would choose it.
const STACK_BYTES: usize = 2 << 20;
const PTHREAD_CANCEL_DISABLE: c_int = 1;

unsafe extern "C" {
    fn pthread_setcancelstate(state: c_int, before: *mut c_int) -> c_int;
}

thread_local! {
    static IS_OWN: Cell<bool> = const { Cell::new(false) };
}

/// A thread's name, and its body until it has begun.
type PostponedThread = (&'static str, Arc<Mutex<Option<Box<dyn FnOnce() + Send>>>>);

static POSTPONED: Mutex<Vec<PostponedThread>> = Mutex::new(Vec::new());

/// Whether the calling thread was started here, so that the host does not notice if it waits.
pub fn is_own_thread() -> bool {
    IS_OWN.get()
}

/// Starts a thread that nobody joins, and that takes none of the host's signals. That also turns the
/// `SIGPIPE` and `SIGXFSZ` of its own writes into errors. Linux shows 15 bytes of `name`.
pub fn spawn(name: &str, body: impl FnOnce() + Send + 'static) -> io::Result<thread::Thread> {
    let (mut all, mut before) = (MaybeUninit::uninit(), MaybeUninit::uninit());
    // SAFETY: each set is written before it is read. A new thread inherits the mask, which leaves no
    // moment at which it could take a signal.
    unsafe {
        libc::sigfillset(all.as_mut_ptr());
        libc::pthread_sigmask(libc::SIG_SETMASK, all.as_ptr(), before.as_mut_ptr());
    }
    let body = || {
        IS_OWN.set(true);
        body();
    };
    let spawned = thread::Builder::new().name(name.to_owned()).stack_size(STACK_BYTES).spawn(body);
    // SAFETY: `before` was filled in above.
    unsafe { libc::pthread_sigmask(libc::SIG_SETMASK, before.as_ptr(), ptr::null_mut()) };
    Ok(spawned?.thread().clone())
}

/// As [`spawn`], but a thread that can't be started now is left to [`spawn_postponed`]. The error says why.
pub fn spawn_or_postpone(name: &'static str, body: impl FnOnce() + Send + 'static) -> io::Result<()> {
    let thread: PostponedThread = (name, Arc::new(Mutex::new(Some(Box::new(body)))));
    try_spawn(&thread).inspect_err(|_| POSTPONED.lock().unwrap_or_else(PoisonError::into_inner).push(thread))
}

/// Tries again to start the postponed threads, unless another thread is already trying.
pub fn spawn_postponed() {
    if let Ok(mut threads) = POSTPONED.try_lock() {
        threads.retain(|thread| try_spawn(thread).is_err());
    }
}

fn try_spawn((name, body): &PostponedThread) -> io::Result<()> {
    let body = Arc::clone(body);
    let run = move || {
        let body = body.lock().unwrap_or_else(PoisonError::into_inner).take();
        body.into_iter().for_each(|body| body());
    };
    spawn(name, run).map(drop)
}

/// Runs `body`, which may sleep or use files, on a thread of the host's. A `pthread_cancel` that is pending
/// stays so: acting on it here would unwind through Rust, which aborts the process.
pub fn uncancellable<T>(body: impl FnOnce() -> T) -> T {
    struct Restore(c_int);
    impl Drop for Restore {
        fn drop(&mut self) {
            // SAFETY: it is the state that the same function gave, and the pointer is valid.
            unsafe { pthread_setcancelstate(self.0, &mut 0) };
        }
    }
    let mut before = Restore(0);
    // SAFETY: the pointer is valid.
    unsafe { pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &mut before.0) };
    body()
}

/// Sleeps on a thread that may be the host's.
pub fn sleep(length: Duration) {
    uncancellable(|| thread::sleep(length));
}
