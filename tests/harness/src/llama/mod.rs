//! Runs of llama.cpp's benchmark and its server on a small model.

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

/// A run of `llama-bench`, which generates this many `tokens` in each of its `repetitions`. `wrapper` is put
/// before it on the command line.
pub fn bench(wrapper: &[&str], llama: &Runtime, model: &Path, tokens: u32, repetitions: u32) -> Run {
    let (tokens, repetitions) = (tokens.to_string(), repetitions.to_string());
    tool(wrapper, llama, "llama-bench", model).args(["-p", "0", "-n", &tokens, "-r", &repetitions])
}

/// A run of `llama-server` on a free port of loopback, which it names in `log`. It fetches nothing.
pub fn server(llama: &Runtime, model: &Path, log: &Path) -> Run {
    tool(&[], llama, "llama-server", model)
        .args(["-ngl", "99", "-c", "512", "-np", "1", "--offline", "--host", "127.0.0.1", "--port", "0"])
        .arg("--log-file")
        .arg(log)
}

fn tool(wrapper: &[&str], llama: &Runtime, name: &str, model: &Path) -> Run {
    Run::command_line(wrapper)
        .args(llama.command_line(&llama.root.join("usr/bin").join(name), &[llama.libraries.join("llama")]))
        .args(["-t", "1", "-m"])
        .arg(model)
        // It looks for its back ends there, after the folder that they would be installed in.
        .current_dir(llama.libraries.join("ggml/backends0"))
}
