//! The device's clock: the host's boot time, in ticks of a 100 MHz counter.

pub const NS_PER_TICK: u64 = 10;

/// `CLOCK_BOOTTIME` in nanoseconds, on a whole tick.
pub fn now_ns() -> u64 {
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: `time` is a valid place for the result.
    unsafe { libc::clock_gettime(libc::CLOCK_BOOTTIME, &mut time) };
    time.tv_sec as u64 * 1_000_000_000 + time.tv_nsec as u64 / NS_PER_TICK * NS_PER_TICK
}
