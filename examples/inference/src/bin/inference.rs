//! Resembles an inference server: a model on each of up to two GPUs, and a thread for each that serves
//! a few requests.

use std::collections::hash_map::{Entry, HashMap};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::Result;
use rocm_otel_examples::hip::Gpu;
use rocm_otel_examples::model::{Kernels, Model, VOCABULARY};

/// The tokens in each request's prompt. The GPUs take turns.
const PROMPTS: [usize; 12] = [96, 24, 480, 160, 48, 320, 256, 64, 400, 32, 128, 192];
const ANSWER_TOKENS: usize = 16;
const TIME_BETWEEN_REQUESTS: Duration = Duration::from_millis(30);

fn main() -> Result<()> {
    let mut gpus = Gpu::all()?;
    gpus.truncate(2);
    let architectures = gpus.iter().map(|gpu| gpu.architecture()).collect::<Result<Vec<_>>>()?;
    let mut compiled = HashMap::new();
    for architecture in &architectures {
        if let Entry::Vacant(entry) = compiled.entry(architecture) {
            println!("Compiling kernels for {architecture}");
            entry.insert(Kernels::compile(architecture)?);
        }
    }

    thread::scope(|scope| {
        let mut workers = Vec::new();
        for (index, &gpu) in gpus.iter().enumerate() {
            let kernels = &compiled[&architectures[index]];
            let prompts = PROMPTS.into_iter().skip(index).step_by(gpus.len());
            workers.push(scope.spawn(move || serve(gpu, kernels, prompts)));
        }
        workers.into_iter().try_for_each(|worker| worker.join().expect("a worker panicked"))
    })?;
    // HIP 7.2 can abort if the process exits while its completion thread still frees commands.
    thread::sleep(Duration::from_millis(100));
    Ok(())
}

fn serve(gpu: Gpu, kernels: &Kernels, prompts: impl Iterator<Item = usize>) -> Result<()> {
    let mut model = Model::load(gpu, kernels)?;
    let (started, mut requests, mut tokens) = (Instant::now(), 0, 0);
    for length in prompts {
        thread::sleep(TIME_BETWEEN_REQUESTS);
        let prompt: Vec<_> = (0..length).map(|index| (index * length % VOCABULARY) as u32).collect();
        tokens += model.generate(&prompt, ANSWER_TOKENS)?.len();
        requests += 1;
    }
    println!(
        "GPU {} answered {requests} requests with {tokens} tokens in {:.2?}",
        gpu.ordinal(),
        started.elapsed()
    );
    Ok(())
}
