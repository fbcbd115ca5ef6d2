//! Writes the bridge's messages to stderr, a line at a time.

use std::ffi::c_int;
use std::fmt::{self, Write as _};
use std::mem::MaybeUninit;
use std::ptr;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use rocm_otel_config::LogLevel;
use tracing::field::Field;
use tracing::level_filters::LevelFilter;
use tracing::span::{Attributes, Id, Record};
use tracing::{Event, Metadata, Subscriber};

use crate::os;

/// A pipe that has any room takes a line of up to 4,096 bytes without waiting.
const MAX_TEXT_LEN: usize = 4_000;

/// Routes the `tracing` events of this library's own copy of that crate; a Rust host's are not affected.
pub fn install(level: LogLevel) {
    let max_level = match level {
        LogLevel::Off => LevelFilter::OFF,
        LogLevel::Error => LevelFilter::ERROR,
        LogLevel::Warn => LevelFilter::WARN,
        LogLevel::Info => LevelFilter::INFO,
        LogLevel::Debug => LevelFilter::DEBUG,
    };
    // It fails only if it has been done before.
    let _ = tracing::subscriber::set_global_default(Stderr(max_level));
}

struct Stderr(LevelFilter);

impl Subscriber for Stderr {
    fn enabled(&self, metadata: &Metadata<'_>) -> bool {
        metadata.is_event() && *metadata.level() <= self.0 && metadata.target().starts_with("rocm_otel")
    }

    fn max_level_hint(&self) -> Option<LevelFilter> {
        Some(self.0)
    }

    fn event(&self, event: &Event<'_>) {
        let mut text = String::new();
        event.record(&mut |field: &Field, value: &dyn fmt::Debug| {
            let _ = match field.name() {
                "message" => write!(text, "{value:?}"),
                name => write!(text, " {name}={value:?}"),
            };
        });
        let mut text = text.replace(rocm_otel_model::is_control, " ");
        while text.len() > MAX_TEXT_LEN {
            text.pop();
        }
        let line = format!("rocm-otel[{}]: {text}\n", std::process::id());
        os::uncancellable(|| write_to_stderr(line.as_bytes()));
    }

    fn new_span(&self, _: &Attributes<'_>) -> Id {
        Id::from_u64(1)
    }

    fn record(&self, _: &Id, _: &Record<'_>) {}
    fn record_follows_from(&self, _: &Id, _: &Id) {}
    fn enter(&self, _: &Id) {}
    fn exit(&self, _: &Id) {}
}

/// Whether the process began with stderr closed, in which case descriptor 2 goes to the first file that it opens.
static BEGAN_CLOSED: AtomicBool = AtomicBool::new(false);

/// The flags of descriptor 2, or -1.
fn stderr_flags() -> c_int {
    // SAFETY: it takes any number, and no pointer.
    unsafe { libc::fcntl(libc::STDERR_FILENO, libc::F_GETFD) }
}

/// Call it before the application can have opened a file.
pub fn note_stderr() {
    BEGAN_CLOSED.store(stderr_flags() < 0, Relaxed);
}

/// Writes `line`, unless that would block or go into one of the host's files. It suppresses the signal that a
/// closed pipe, a file size limit or a terminal would send the host.
fn write_to_stderr(line: &[u8]) {
    // A standard stream never has `FD_CLOEXEC`, so a descriptor with that flag is some other file.
    if BEGAN_CLOSED.load(Relaxed) || stderr_flags() != 0 {
        return;
    }
    let mut stderr = libc::pollfd { fd: libc::STDERR_FILENO, events: libc::POLLOUT, revents: 0 };
    let mut before = MaybeUninit::uninit();
    // SAFETY: every pointer is valid, and `before` is written before it is read.
    unsafe {
        if libc::poll(&mut stderr, 1, 0) != 1 || stderr.revents != libc::POLLOUT {
            return;
        }
        let held = set_of(&[libc::SIGPIPE, libc::SIGXFSZ, libc::SIGTTOU]);
        libc::pthread_sigmask(libc::SIG_BLOCK, &held, before.as_mut_ptr());
        let failed = libc::write(stderr.fd, line.as_ptr().cast(), line.len()) < 0;
        let raised: &[c_int] = match *libc::__errno_location() {
            libc::EPIPE if failed => &[libc::SIGPIPE],
            libc::EFBIG if failed => &[libc::SIGXFSZ],
            _ => &[],
        };
        libc::sigtimedwait(&set_of(raised), ptr::null_mut(), &libc::timespec { tv_sec: 0, tv_nsec: 0 });
        libc::pthread_sigmask(libc::SIG_SETMASK, before.as_ptr(), ptr::null_mut());
    }
}

fn set_of(signals: &[c_int]) -> libc::sigset_t {
    let mut set = MaybeUninit::uninit();
    // SAFETY: `sigemptyset` fills the set in.
    unsafe {
        libc::sigemptyset(set.as_mut_ptr());
        signals.iter().for_each(|signal| _ = libc::sigaddset(set.as_mut_ptr(), *signal));
        set.assume_init()
    }
}
