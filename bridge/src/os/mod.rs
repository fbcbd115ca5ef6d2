//! The few things that the bridge asks of the operating system.

pub mod environ;
pub mod fork;
pub mod guard;
pub mod log;
pub mod memory;
pub mod per_thread;
pub mod signals;
pub mod sync;

use std::ffi::{CStr, c_char};
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;
use std::{io, thread};

use rocm_otel_model::SECOND;
use rocm_otel_pipeline::ClockReading;
pub use rocm_otel_preload::{sleep, spawn_postponed, uncancellable};

#[inline]
fn clock(id: libc::clockid_t) -> u64 {
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: the pointer is valid. On failure the time stays zero.
    unsafe { libc::clock_gettime(id, &mut time) };
    (time.tv_sec as u64).wrapping_mul(SECOND).wrapping_add(time.tv_nsec as u64)
}

/// The clock that ROCm stamps GPU work with. Reading it is no system call.
#[inline]
pub fn now() -> u64 {
    clock(libc::CLOCK_BOOTTIME)
}

/// The time spent suspended, by which the coarse clock is behind.
static SUSPENDED: AtomicU64 = AtomicU64::new(0);

/// [`now`] as of the kernel's last tick, a few milliseconds ago at most, for a fraction of the cost.
#[inline]
pub fn coarse_now() -> u64 {
    clock(libc::CLOCK_MONOTONIC_COARSE) + SUSPENDED.load(Relaxed)
}

/// Keeps [`coarse_now`] in line with [`now`].
pub fn align_clocks() {
    // In this order, a preemption can only make it too small.
    let boot = now();
    SUSPENDED.fetch_max(boot.saturating_sub(clock(libc::CLOCK_MONOTONIC)), Relaxed);
}

/// Reads both clocks at one instant. It takes the best of three tries, since the thread can be preempted in between.
pub fn reading() -> ClockReading {
    let attempt = |_| {
        let (before, unix, after) = (now(), clock(libc::CLOCK_REALTIME), now());
        (after.saturating_sub(before), ClockReading { steady: before.midpoint(after), unix })
    };
    let [first, second, third] = std::array::from_fn(attempt);
    [second, third].into_iter().fold(first, |best, next| if next.0 < best.0 { next } else { best }).1
}

/// Converts a duration to the unit of [`now`], saturating.
pub fn nanoseconds(duration: Duration) -> u64 {
    u64::try_from(duration.as_nanos()).unwrap_or(u64::MAX)
}

pub fn thread_id() -> u32 {
    // SAFETY: it has no preconditions. glibc's own wrapper is too new for some hosts.
    unsafe { libc::syscall(libc::SYS_gettid) as u32 }
}

/// Random numbers from the kernel, which are independent of the application's generators.
pub fn random<const N: usize>() -> [u64; N] {
    let mut words = [0u64; N];
    // SAFETY: the buffer is as large as stated. In glibc's own wrapper, a thread could be cancelled.
    unsafe {
        libc::syscall(libc::SYS_getrandom, words.as_mut_ptr(), size_of_val(&words), libc::GRND_NONBLOCK)
    };
    // Where a sandbox refuses the call, these still tell processes apart.
    let salt = clock(libc::CLOCK_REALTIME) ^ u64::from(thread_id()) << 40 ^ words.as_ptr() as u64;
    let mut fallback = fastrand::Rng::with_seed(salt);
    words.map(|word| word ^ fallback.u64(..))
}

/// Starts a thread that receives none of the application's signals, and whose panic disables the bridge.
pub fn spawn(name: &str, body: impl FnOnce() + Send + 'static) -> io::Result<thread::Thread> {
    rocm_otel_preload::spawn(name, || crate::os::guard::contain((), body))
}

/// The same for a thread that is still useful if it starts late. If the process is out of threads or memory, a
/// later [`spawn_postponed`] starts it.
pub fn spawn_or_postpone(name: &'static str, body: impl FnOnce() + Send + 'static) {
    if let Err(error) = rocm_otel_preload::spawn_or_postpone(name, || crate::os::guard::contain((), body)) {
        tracing::warn!("can't start the thread {name} for now: {error}");
    }
}

/// The bytes of a C string.
///
/// # Safety
/// `text` must be null, or a C string that outlives the result.
pub unsafe fn bytes<'a>(text: *const c_char) -> Option<&'a [u8]> {
    // SAFETY: guaranteed by the caller.
    (!text.is_null()).then(|| unsafe { CStr::from_ptr(text) }.to_bytes())
}
