//! Resembles an inference server: a model on each of up to two GPUs, which serve a few requests in common steps. One
//! step is slow, so that the report has something to explain.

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
/// In this step, the server blocks on something other than the GPU, as it might on a lock or a full disk.
const SLOW_STEP: u64 = 41;
const STALL: Duration = Duration::from_secs(1);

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

    let load = |(&gpu, architecture)| Model::load(gpu, &compiled[architecture]);
    serve(gpus.iter().zip(&architectures).map(load).collect::<Result<_>>()?)?;
    // HIP 7.2 can abort if the process exits while its completion thread still frees commands.
    thread::sleep(Duration::from_millis(100));
    Ok(())
}

/// Each step gives every model's request one more token.
fn serve(mut models: Vec<Model>) -> Result<()> {
    let (started, mut number, mut tokens) = (Instant::now(), 0, Vec::new());
    for lengths in PROMPTS.chunks(models.len()) {
        thread::sleep(TIME_BETWEEN_REQUESTS);
        let batch = &mut models[..lengths.len()];
        for is_first in (0..ANSWER_TOKENS).map(|token| token == 0) {
            let _step = rocm_otel_api::step(if is_first { "prefill" } else { "decode" }, number);
            if number == SLOW_STEP {
                thread::sleep(STALL);
            }
            for (model, &length) in batch.iter_mut().zip(lengths) {
                if is_first { model.prefill(&prompt(length)) } else { model.decode() }?;
            }
            for model in &*batch {
                tokens.push(model.token()?);
            }
            number += 1;
        }
    }
    let (requests, tokens, time) = (PROMPTS.len(), tokens.len(), started.elapsed());
    println!("Answered {requests} requests with {tokens} tokens, in {number} steps and {time:.2?}");
    Ok(())
}

fn prompt(length: usize) -> Vec<u32> {
    (0..length).map(|index| (index * length % VOCABULARY) as u32).collect()
}
