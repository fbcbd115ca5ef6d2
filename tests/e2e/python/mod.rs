//! The Python package and the Python examples, on the built library.

mod batching;
mod package;
mod service;

use std::ffi::OsString;
use std::sync::OnceLock;

use rocm_otel_harness::{Finished, Hip, Receiver, Run, Running, Span, Telemetry, Transport, available};
use rocm_otel_runtimes::{Python, workspace};

pub fn python() -> Option<&'static Python> {
    static PROVIDED: OnceLock<Result<Python, String>> = OnceLock::new();
    available(
        PROVIDED.get_or_init(|| Python::provide().map_err(|error| format!("Python: {error:#}"))).as_ref(),
    )
}

fn run(python: &Python, words: impl IntoIterator<Item = OsString>) -> Run {
    Run::command_line(words)
        .env("PYTHONPATH", &python.path)
        .env("PYTHONPYCACHEPREFIX", workspace::target_dir().join("pycache"))
        .env("OTEL_EXPORTER_OTLP_TIMEOUT", "120000")
        .env("ROCM_OTEL_EXIT_TIMEOUT", "2m")
        .timeout(std::time::Duration::from_secs(300))
}

/// The command line that runs a script of this checkout on a release of HIP.
fn on_hip(python: &Python, hip: &Hip, script: &str) -> Vec<OsString> {
    let mut words = hip.runtime.command_line(&python.tool("python"), &[]);
    words.push(workspace::root().join(script).into());
    words
}

/// One of the example servers, traced, with a receiver for it and its clients.
struct Server {
    python: &'static Python,
    receiver: Receiver,
    running: Running,
    url: String,
}

impl Server {
    fn start(python: &'static Python, server: Run) -> Self {
        let receiver = Receiver::start();
        let server = server.args(["--port", "0"]).env("OTEL_SERVICE_NAME", "server").traced();
        let mut running = server.export_to(&receiver, Transport::HttpProtobuf).spawn();
        let url = running.read_line();
        Self { python, receiver, running, url }
    }

    /// Sends the requests at once from the example client, and returns their trace ids in the same order.
    fn ask(&self, sampler: &str, sizes: &[u64]) -> Vec<u128> {
        let words = [self.python.tool("python"), workspace::root().join("examples/python/client.py")];
        let client = run(self.python, words.map(OsString::from)).without_gpu().arg(&self.url);
        let client = client.args(sizes.iter().map(u64::to_string)).env("OTEL_TRACES_SAMPLER", sampler);
        let printed = client.export_to(&self.receiver, Transport::HttpProtobuf).succeed().stdout;
        let trace_of = |size| printed.lines().find_map(|line| line.strip_prefix(&format!("{size} ")));
        sizes.iter().map(|size| u128::from_str_radix(trace_of(size).unwrap(), 16).unwrap()).collect()
    }

    fn stop(self) -> (Finished, Telemetry) {
        self.running.signal(libc::SIGTERM);
        let finished = self.running.succeed();
        assert!(!finished.stderr.contains("Traceback"), "{}", finished.stderr);
        (finished, self.receiver.telemetry())
    }
}

/// The names from a span up to its root.
fn ancestry<'a>(telemetry: &'a Telemetry, span: &'a Span) -> Vec<&'a str> {
    [span].into_iter().chain(telemetry.ancestors(span)).map(|span| &*span.name).collect()
}

/// A kernel's workgroups, of which the examples' have 64 work-items.
fn blocks(kernel: &Span) -> u64 {
    kernel.int("rocm.kernel.grid_size") as u64 / 64
}
