//! Prints samples of the nanoseconds that entering and leaving a context take, with HIP started.

use std::hint::black_box;

use anyhow::{Result, ensure};
use cpu_time::ThreadTime;
use rocm_otel_api::Context;
use rocm_otel_examples::hip::{Gpu, Stream};

const SAMPLES: u64 = 101;
const PAIRS: u64 = 50_000;

fn main() -> Result<()> {
    ensure!(rocm_otel_api::is_present(), "the bridge is not loaded");
    Stream::new(Gpu::all()?[0])?.synchronize()?;
    for sample in 0..SAMPLES {
        let begin = ThreadTime::now();
        for id in sample * PAIRS + 1..=(sample + 1) * PAIRS {
            drop(black_box(Context::new(id.into(), id, true)).enter());
        }
        println!("{:.2}", begin.elapsed().as_nanos() as f64 / PAIRS as f64);
    }
    Ok(())
}
