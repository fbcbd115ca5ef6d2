//! The CPU time that a worker of vLLM or SGLang takes for a step, in a traced and an untraced server that take turns.

use std::fs;

use anyhow::{Context, Error, Result, ensure};
use rocm_otel_harness::serving::{Installation, Server};
use rocm_otel_harness::{Hip, InferenceServer, Release, Run, network};
use rocm_otel_runtimes::tool;
use serde_json::json;

use crate::Options;
use crate::bench::{Sink, cpu_seconds};
use crate::row::{MICROSECONDS, RATIO, Row};
use crate::statistics::Median;

pub const VLLM: &str = "vllm";
pub const SGLANG: &str = "sglang";

const BATCH_SIZES: [u32; 2] = [16, 256];
const TOKENS: u32 = 256;
const TARGET: f64 = 1.02;

pub fn vllm(options: &Options) -> Result<Vec<Row>> {
    measure(options, InferenceServer::Vllm, VLLM, "vLLM")
}

pub fn sglang(options: &Options) -> Result<Vec<Row>> {
    measure(options, InferenceServer::Sglang, SGLANG, "SGLang")
}

fn measure(options: &Options, server: InferenceServer, part: &str, title: &str) -> Result<Vec<Row>> {
    let hip = Hip::new(Release::Conda.provide()?);
    let installation = Installation::provide(server, &hip).map_err(Error::msg)?;
    if let Some(mut command) = network::restart_in_own()? {
        // That process prints the rows.
        command
            .arg(part)
            .args(options.quick.then_some("--quick"))
            .args(options.markdown.then_some("--markdown"));
        return tool::run(&mut command).map(|()| Vec::new());
    }

    // For each size of batch, rounds of the untraced and the traced microseconds.
    let mut rounds = BATCH_SIZES.map(|_| Vec::new());
    // Two processes can differ by chance for as long as they live, so the servers are started several times.
    for start in 0..options.size(4, 1) {
        let sink = Sink::start();
        let servers = [false, true].map(|is_traced| {
            let port = 8000 + 1000 * (2 * start + u16::from(is_traced));
            installation.start(port, BATCH_SIZES[1], |run| configure(run, server, is_traced.then_some(&sink)))
        });
        // This also spends the first spans of `auto`.
        servers.iter().for_each(|server| complete(server, BATCH_SIZES[1]));
        for (size, rounds) in BATCH_SIZES.into_iter().zip(&mut rounds) {
            for turn in 0..options.size(8, 5) {
                let mut round = [[0.0; 2]; 2];
                for which in [turn % 2, 1 - turn % 2] {
                    round[which] = for_a_step(&servers[which], size)?;
                }
                rounds.push(round);
            }
        }
        drop(servers.map(|server| server.stop()));
        let telemetry = sink.0.telemetry();
        let steps: u64 = telemetry.latest("rocm.step.duration").iter().map(|it| it.histogram().count).sum();
        ensure!(steps > u64::from(10 * TOKENS), "the bridge saw only {steps} steps");
    }

    let mut rows = Vec::new();
    for (size, rounds) in BATCH_SIZES.into_iter().zip(rounds) {
        let title = format!("{title}'s step of {size} requests");
        let median = |of: &dyn Fn(&[[f64; 2]; 2]) -> f64| Median::of(rounds.iter().map(of));
        let ratio = |threads: usize| median(&|round| round[1][threads] / round[0][threads]);
        rows.extend([
            Row::median(
                format!("{title}: the worker's thread, untraced"),
                median(&|it| it[0][0]),
                MICROSECONDS,
            ),
            Row::median(format!("{title}: traced over untraced"), ratio(0), RATIO).at_most(TARGET),
            Row::median(format!("{title}: the same with the process's other threads"), ratio(1), RATIO),
        ]);
    }
    Ok(rows)
}

/// The GPU is so fast that the worker does not wait for it.
fn configure(run: Run, server: InferenceServer, sink: Option<&Sink>) -> Run {
    let run = run.env("SERVING_BENCHMARK", "1").env("VGPU_LEDGER", "").kernel_time(10, 0);
    let run = run.args((!server.is_vllm()).then_some("--sleep-on-idle"));
    match sink {
        Some(sink) => run.launched(&[]).env("OTEL_EXPORTER_OTLP_ENDPOINT", sink.0.endpoint()),
        None => run,
    }
}

/// Each prompt is a request of its own to the scheduler, and a trace of its own.
fn complete(server: &Server, requests: u32) {
    let prompts: Vec<_> = (0..requests).map(|number| format!("{number:04}")).collect();
    let body = json!({ "model": "model", "prompt": prompts, "max_tokens": TOKENS, "temperature": 0 });
    server.client.post("/v1/completions", &[], &body).body();
}

/// The microseconds of the worker's main thread, and of all its threads but the virtual GPU's. They include the
/// scheduler's, and a share of each request's arrival and end.
fn for_a_step(server: &Server, requests: u32) -> Result<[f64; 2]> {
    let read = || -> Result<(usize, [f64; 2])> {
        let journal = fs::read_to_string(server.journal())?;
        let pid = journal.lines().next().context("there has been no step")?.parse()?;
        let seconds =
            [cpu_seconds(pid, |id, _| id == pid)?, cpu_seconds(pid, |_, name| !name.starts_with("vgpu"))?];
        Ok((journal.lines().count(), seconds))
    };
    let first = read()?;
    complete(server, requests);
    let last = read()?;
    Ok([0, 1].map(|threads| (last.1[threads] - first.1[threads]) * 1e6 / (last.0 - first.0) as f64))
}
