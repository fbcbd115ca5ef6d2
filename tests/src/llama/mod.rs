//! Runs of llama.cpp's own benchmark on a small model.

mod gguf;

use std::path::Path;

use tempfile::NamedTempFile;

pub use self::gguf::LAYERS;
use crate::{Run, Runtime};

/// A file with the model.
pub fn model() -> NamedTempFile {
    let model = NamedTempFile::with_suffix(".gguf").unwrap();
    gguf::write(model.path());
    model
}

/// A run of `llama-bench`, which generates so many `tokens` in each of its `repetitions`. The words of `wrapper`
/// go before it.
pub fn bench(wrapper: &[&str], llama: &Runtime, model: &Path, tokens: u32, repetitions: u32) -> Run {
    Run::command_line(wrapper)
        .args(llama.command_line(&llama.root.join("usr/bin/llama-bench"), &[llama.libraries.join("llama")]))
        .args(["-p", "0", "-n", &tokens.to_string(), "-r", &repetitions.to_string(), "-t", "1", "-m"])
        .arg(model)
        // It looks for its back ends there, after the folder that they would be installed in.
        .current_dir(llama.libraries.join("ggml/backends0"))
}
