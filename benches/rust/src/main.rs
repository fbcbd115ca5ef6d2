//! Prints samples of the nanoseconds that entering and leaving a context take, with HIP started.

use std::hint::black_box;

use anyhow::{Result, ensure};
use rocm_otel_api::Context;
use rocm_otel_examples::hip::{Gpu, Stream};

const SAMPLES: u64 = 101;
const PAIRS: u64 = 50_000;

fn main() -> Result<()> {
    ensure!(rocm_otel_api::is_present(), "the bridge is not loaded");
    Stream::new(Gpu::all()?[0])?.synchronize()?;
    for sample in 0..SAMPLES {
        let begin = thread_ns();
        for id in sample * PAIRS + 1..=(sample + 1) * PAIRS {
            drop(black_box(Context::new(id.into(), id, true)).enter());
        }
        println!("{:.2}", (thread_ns() - begin) / PAIRS as f64);
    }
    Ok(())
}

fn thread_ns() -> f64 {
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: `time` is writable.
    unsafe { libc::clock_gettime(libc::CLOCK_THREAD_CPUTIME_ID, &mut time) };
    time.tv_sec as f64 * 1e9 + time.tv_nsec as f64
}
