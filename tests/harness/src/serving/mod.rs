//! The real vLLM and SGLang, with the model of `tests/programs/serving`. Start them only in a namespace from
//! [`crate::network`].

mod client;
mod journal;

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};
use std::{env, fs, thread};

pub use client::{Client, Response};
pub use journal::{Batch, Part};
use rocm_otel_runtimes::{InferenceServer, Python, workspace};
use serde_json::{Map, json};
use tempfile::TempDir;

use crate::{Finished, Hip, Run, Running, artifacts};

/// What every completion repeats.
pub const OUTPUT: &str = "confidential-output ";
/// What SGLang is told to ask of those who pause it.
pub const ADMIN_KEY: &str = "test";
/// A step takes 0.1 ms for each token, and 5 ms more.
const ITEM_PS: u64 = 97_656;
const TIMEOUT: Duration = Duration::from_secs(1200);

/// A release of a server, with all that it needs.
#[derive(Clone, Debug)]
pub struct Installation {
    /// Which it is.
    pub server: InferenceServer,
    programs: PathBuf,
    /// The words before Python's arguments.
    python: Vec<OsString>,
    /// Where our package is, unless it is in the server's environment.
    package: Option<PathBuf>,
    hip: PathBuf,
    kernels: PathBuf,
}

impl Installation {
    /// Downloads what is not in the cache.
    pub fn provide(server: InferenceServer, hip: &Hip) -> Result<Self, String> {
        let provided = server.provide().and_then(|programs| Ok((programs, Python::provide()?.path)));
        let (programs, package) = provided.map_err(|error| format!("{error:#}"))?;
        let (python, package) = (vec![programs.join("python").into()], Some(package));
        Ok(Self { server, programs, python, package, hip: hip.library(), kernels: hip.kernels() })
    }

    /// The same in a new environment in `folder`, into which pip installs this checkout. The `rocm-otel` that pip has
    /// put there starts the server.
    pub fn with_checkout_installed(&self, folder: &Path) -> Self {
        let programs = self.server.install_checkout(folder, artifacts::command().parent().unwrap()).unwrap();
        let python = [programs.join("rocm-otel"), "run".into(), "--".into(), programs.join("python")];
        Self { python: python.map(OsString::from).into(), package: None, ..self.clone() }
    }

    /// Starts it on `port` and waits until it serves. It runs at most `batch_size` requests at a time, and 1,024
    /// tokens of prefill in a step. `configure` adds arguments, and chooses how it is traced.
    pub fn start(&self, port: u16, batch_size: u32, configure: impl FnOnce(Run) -> Run) -> Server {
        let folder = TempDir::with_prefix("rocm-otel-model-").unwrap();
        write_model(folder.path());
        let plugins = workspace::root().join("tests/programs/serving");
        let mut path = Vec::from_iter(self.package.iter().chain([&plugins]).cloned());
        let run = if self.server.is_vllm() {
            self.vllm(folder.path(), batch_size)
        } else {
            path.push(plugins.join("sglang_stubs"));
            self.sglang(folder.path(), batch_size)
        };
        let run = run
            .args(["--host", "127.0.0.1", "--port", &port.to_string(), "--served-model-name", "model"])
            .env("PYTHONPATH", env::join_paths(path).unwrap())
            .env("SERVING_HIP", &self.hip)
            .env("SERVING_KERNELS", &self.kernels)
            .env("SERVING_JOURNAL", folder.path().join("journal"))
            .env("HF_HUB_OFFLINE", "1")
            .env("GLOO_SOCKET_IFNAME", "lo")
            .env("OMP_NUM_THREADS", "1")
            .gpus(4)
            .kernel_time(1000, ITEM_PS)
            .timeout(TIMEOUT);
        let server = Server { running: configure(run).spawn(), client: Client { port }, folder };
        server.wait_until_healthy();
        server
    }

    fn vllm(&self, model: &Path, batch_size: u32) -> Run {
        Run::command_line(&self.python)
            .arg(self.programs.join("vllm"))
            .arg("serve")
            .arg(model)
            .args(["--enforce-eager", "--max-num-batched-tokens", "1024"])
            .args(["--max-num-seqs", &batch_size.to_string()])
            .env("SERVING_WORKER", "vllm_model.SimulatedWorker")
            // A failed test shows that stream.
            .env("VLLM_LOGGING_STREAM", "ext://sys.stderr")
            .env("VLLM_NO_USAGE_STATS", "1")
            .env("VLLM_HOST_IP", "127.0.0.1")
            // It has the endpoint that preempts requests.
            .env("VLLM_SERVER_DEV_MODE", "1")
            // This is its default on ROCm.
            .env("VLLM_WORKER_SHUTDOWN_TIMEOUT_SECONDS", "15")
    }

    fn sglang(&self, model: &Path, batch_size: u32) -> Run {
        const ON_THE_CPU: &str = "--device cpu --load-format dummy --dtype float32 --attention-backend torch_native \
            --grammar-backend none --disable-decode-cuda-graph --disable-prefill-cuda-graph";
        Run::command_line(&self.python)
            .args(["-m", "sglang.launch_server", "--model-path"])
            .arg(model)
            .args(ON_THE_CPU.split_whitespace())
            .args(["--chunked-prefill-size", "1024", "--max-running-requests", &batch_size.to_string()])
            .args(["--max-total-tokens", &(16_384 * batch_size.min(64)).to_string()])
            .args(["--admin-api-key", ADMIN_KEY])
            .env("SGLANG_HOST_IP", "127.0.0.1")
            .env("SGLANG_USE_CPU_ENGINE", "1")
            // Otherwise it wants a NUMA node for each rank. Without its kernels, it binds no thread.
            .env("SGLANG_CPU_OMP_THREADS_BIND", "0|0")
    }
}

/// Has the newest vLLM use its own model runner, and not the tests' stand-in for it.
pub fn with_real_runner(vllm: Run) -> Run {
    vllm.env("SERVING_WORKER", "vllm_real_runner.Worker").args(["--load-format", "dummy"])
}

/// A tiny Llama without weights, whose tokens are the characters of Latin-1.
fn write_model(folder: &Path) {
    let vocabulary: Map<_, _> = (0..=255).map(|byte| (char::from(byte).into(), byte.into())).collect();
    let config = json!({
        "architectures": ["LlamaForCausalLM"], "model_type": "llama", "torch_dtype": "float32",
        "hidden_size": 64, "intermediate_size": 64, "num_hidden_layers": 2, "num_attention_heads": 2,
        "num_key_value_heads": 2, "vocab_size": 256, "max_position_embeddings": 16_384, "eos_token_id": 2,
    });
    let tokenizer = json!({
        "version": "1.0", "added_tokens": [], "decoder": { "type": "Fuse" },
        "model": { "type": "BPE", "vocab": vocabulary, "merges": [] },
    });
    let chat = json!({
        "tokenizer_class": "PreTrainedTokenizerFast", "eos_token": "\u{2}",
        "chat_template": "{% for message in messages %}{{ message.content }}{% endfor %}",
    });
    for (name, content) in [("config", config), ("tokenizer", tokenizer), ("tokenizer_config", chat)] {
        fs::write(folder.join(format!("{name}.json")), content.to_string()).unwrap();
    }
}

/// A server that is ready for requests.
#[derive(Debug)]
pub struct Server {
    /// Its first process.
    pub running: Running,
    /// Sends it requests.
    pub client: Client,
    folder: TempDir,
}

impl Server {
    fn wait_until_healthy(&self) {
        let started = Instant::now();
        while !self.client.is_healthy() {
            let status = fs::read_to_string(format!("/proc/{}/stat", self.running.pid())).unwrap();
            assert!(!status.contains(") Z "), "the server ended as it started");
            assert!(started.elapsed() < TIMEOUT, "the server does not start");
            thread::sleep(Duration::from_millis(250));
        }
    }

    /// Sends it SIGTERM, and returns the steps that its model ran.
    pub fn stop(self) -> (Finished, Vec<Batch>) {
        self.running.signal(libc::SIGTERM);
        let journal = self.folder.path().join("journal");
        let finished = self.running.finish();
        let batches = journal::read(&journal, &finished.ledger());
        (finished, batches)
    }
}
