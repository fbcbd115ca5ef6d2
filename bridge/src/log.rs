//! Writes the bridge's messages to stderr, a line at a time.

use std::fmt::{self, Write as _};
use std::mem::MaybeUninit;
use std::ptr;

use rocm_otel_settings::LogLevel;
use tracing::field::Field;
use tracing::level_filters::LevelFilter;
use tracing::span::{Attributes, Id, Record};
use tracing::{Event, Metadata, Subscriber};

/// Routes the `tracing` events of this library's own copy of that crate; a Rust host's are not affected.
pub fn install(level: LogLevel) {
    let most = match level {
        LogLevel::Off => LevelFilter::OFF,
        LogLevel::Error => LevelFilter::ERROR,
        LogLevel::Warn => LevelFilter::WARN,
        LogLevel::Info => LevelFilter::INFO,
        LogLevel::Debug => LevelFilter::DEBUG,
    };
    // It fails only if it has been done before.
    let _ = tracing::subscriber::set_global_default(Stderr(most));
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
        let text = text.replace(char::is_control, " ");
        write_to_stderr(format!("rocm-otel[{}]: {text}\n", std::process::id()).as_bytes());
    }

    fn new_span(&self, _: &Attributes<'_>) -> Id {
        Id::from_u64(1)
    }

    fn record(&self, _: &Id, _: &Record<'_>) {}
    fn record_follows_from(&self, _: &Id, _: &Id) {}
    fn enter(&self, _: &Id) {}
    fn exit(&self, _: &Id) {}
}

/// Writes unless that would block, and without the `SIGPIPE` that a closed pipe would send the host.
fn write_to_stderr(line: &[u8]) {
    let mut stderr = libc::pollfd { fd: libc::STDERR_FILENO, events: libc::POLLOUT, revents: 0 };
    let (mut pipe, mut before) = (MaybeUninit::uninit(), MaybeUninit::uninit());
    // SAFETY: every pointer is valid, and each set is written before it is read.
    unsafe {
        if libc::poll(&mut stderr, 1, 0) != 1 || stderr.revents != libc::POLLOUT {
            return;
        }
        libc::sigemptyset(pipe.as_mut_ptr());
        libc::sigaddset(pipe.as_mut_ptr(), libc::SIGPIPE);
        libc::pthread_sigmask(libc::SIG_BLOCK, pipe.as_ptr(), before.as_mut_ptr());
        if libc::write(stderr.fd, line.as_ptr().cast(), line.len()) < 0
            && *libc::__errno_location() == libc::EPIPE
        {
            libc::sigtimedwait(pipe.as_ptr(), ptr::null_mut(), &libc::timespec { tv_sec: 0, tv_nsec: 0 });
        }
        libc::pthread_sigmask(libc::SIG_SETMASK, before.as_ptr(), ptr::null_mut());
    }
}
