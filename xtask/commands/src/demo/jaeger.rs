//! `cargo xtask demo --jaeger`: traces the Python service and its client into a local Jaeger.

use std::env;
use std::io::{self, BufRead, BufReader};
use std::process::{Child, Command, Stdio};

use anyhow::{Context, Result, ensure};
use rocm_otel_backends::{Jaeger, eventually};
use rocm_otel_runtimes::workspace::{self, Binaries};
use rocm_otel_runtimes::{Python, tool};

/// The sizes of the requests, which come one after another. The first also pays for HIP's start.
const SIZES: [&str; 3] = ["64", "1024", "4096"];

pub fn run() -> Result<()> {
    let (hip, python) = (super::find_hip()?, Python::provide()?);
    let rocm_otel = Binaries::Product.build()?.join("rocm-otel");
    let folder = super::fresh_folder()?;
    let jaeger = Jaeger::start()?;
    let pages = jaeger.pages()?;

    let example = |mut command: Command, script: &str, service: &str| {
        // The user's own settings would send the data elsewhere.
        for (name, _) in env::vars_os() {
            if ["OTEL_", "ROCM_OTEL_", "TRACEPARENT"].iter().any(|it| name.to_string_lossy().starts_with(it))
            {
                command.env_remove(name);
            }
        }
        command.arg(workspace::root().join("examples/python").join(script));
        command.env("PYTHONPATH", &python.path).env("PYTHONPYCACHEPREFIX", folder.join("pycache"));
        command.env("OTEL_EXPORTER_OTLP_ENDPOINT", jaeger.http.url()).env("no_proxy", "127.0.0.1");
        command.env("OTEL_SERVICE_NAME", service).env("OTEL_METRICS_EXPORTER", "none");
        command
    };
    let mut launcher = Command::new(rocm_otel);
    launcher.args(["run", "--"]).args(hip.command_line(&python.tool("python"), &[]));
    let mut traced = example(launcher, "service.py", "inference");
    super::choose_gpus(&mut traced, &hip, &folder)?;
    // Its kernels have few work-items, and would otherwise be too short to see.
    traced.env("VGPU_ITEM_PS", "40000");
    let mut service = Service(traced.args(["--port", "0"]).stdout(Stdio::piped()).spawn()?);
    let url = service.url()?;

    let mut traces = Vec::new();
    for size in SIZES {
        let mut client = example(Command::new(python.tool("python")), "client.py", "client");
        let printed = tool::capture(client.args([&url, size]))?;
        let id = printed.split_whitespace().nth(1).context("the client printed no trace id")?;
        traces.push((size, u128::from_str_radix(id, 16)?));
    }
    service.stop()?;

    for (size, trace) in traces {
        let spans = eventually(|| pages.trace(trace))?;
        ensure!(spans.iter().any(|span| span.service == "inference-gpu"), "a trace has no GPU work");
        println!("A request of size {size:>4}, in {} spans: {}", spans.len(), pages.url(trace));
    }
    println!("\nJaeger takes more traces at {}. Press Enter to stop it.", jaeger.http.url());
    io::stdin().read_line(&mut String::new())?;
    Ok(())
}

/// The example service, which is killed if it is dropped while it runs.
struct Service(Child);

impl Service {
    fn url(&mut self) -> Result<String> {
        let first_line = BufReader::new(self.0.stdout.take().context("no output")?).lines().next();
        Ok(first_line.context("the service did not start")??)
    }

    /// Has it export what it holds, and end.
    fn stop(mut self) -> Result<()> {
        // SAFETY: kill touches no memory, and the id is the child's until it is reaped.
        unsafe { libc::kill(self.0.id() as i32, libc::SIGTERM) };
        let status = self.0.wait()?;
        ensure!(status.success(), "the service failed ({status})");
        Ok(())
    }
}

impl Drop for Service {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}
