//! The CPU time that a worker of vLLM or SGLang takes for a step. One worker runs traced and untraced in turns, as
//! `tests/programs/serving/alternation.py` has it do.

use std::io::{BufRead, BufReader, Write};
use std::os::unix::net::UnixStream;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Error, Result, anyhow, ensure};
use rocm_otel_harness::serving::{Installation, Server, with_real_runner};
use rocm_otel_harness::{InferenceServer, Release, Run, network};
use rocm_otel_runtimes::tool;
use serde_json::json;
use tempfile::TempDir;

use crate::Options;
use crate::bench::{Bench, Sink, cpu_seconds, is_bridges};
use crate::row::{MICROSECONDS, RATIO, Row};
use crate::statistics::Median;

pub const VLLM: &str = "vllm";
pub const VLLM_STAND_IN: &str = "vllm-stand-in";
pub const SGLANG: &str = "sglang";

const BATCH_SIZES: [u32; 2] = [16, 256];
/// The steps of one batch of requests.
const STEPS: u32 = 1_100;
/// The pairs of turns in a round. They have over 100 traced steps, so the median round has one that is sampled.
const PAIRS: usize = 8;
/// A request's arrival and end are spread over this many steps.
const TOKENS: f64 = 256.0;
/// So many requests of one token show what an arrival and an end cost.
const SHORT_REQUESTS: u32 = 64;
/// A worker learns of its last requests' ends after their responses have gone out.
const SETTLING: Duration = Duration::from_millis(20);
const TARGET: f64 = 1.02;

pub fn vllm(options: &Options) -> Result<Vec<Row>> {
    measure(options, InferenceServer::Vllm, VLLM, "vLLM", with_real_runner)
}

pub fn vllm_stand_in(options: &Options) -> Result<Vec<Row>> {
    measure(options, InferenceServer::Vllm, VLLM_STAND_IN, "vLLM without its model runner", |run| run)
}

pub fn sglang(options: &Options) -> Result<Vec<Row>> {
    measure(options, InferenceServer::Sglang, SGLANG, "SGLang", |run| run.arg("--sleep-on-idle"))
}

fn measure(
    options: &Options,
    server: InferenceServer,
    part: &str,
    title: &str,
    configure: fn(Run) -> Run,
) -> Result<Vec<Row>> {
    let bench = Bench::new(Release::Conda, options)?;
    let installation = Installation::provide(server, &bench.hip).map_err(Error::msg)?;
    if let Some(mut command) = network::restart_in_own()? {
        // That process prints the rows.
        command
            .arg(part)
            .args(options.quick.then_some("--quick"))
            .args(options.markdown.then_some("--markdown"));
        return tool::run(&mut command).map(|()| Vec::new());
    }

    let (sink, folder, switch) = (Sink::start(), TempDir::new()?, bench.library("switch")?);
    let socket = folder.path().join("worker");
    let server = installation.start(8000, BATCH_SIZES[1], |run| {
        let run = configure(run).env("SERVING_BENCHMARK", &socket).env("SERVING_SWITCH", switch);
        let run = run.env("VGPU_LEDGER", "").kernel_time(10, 0);
        run.launched(&[]).env("OTEL_EXPORTER_OTLP_ENDPOINT", sink.0.endpoint())
    });
    let mut worker = Worker { server, commands: BufReader::new(UnixStream::connect(socket)?) };
    // This also spends the first spans of `auto`.
    worker.complete(BATCH_SIZES[1], STEPS);

    let requests = (0..options.size(200, 40)).map(|turn| worker.requests(turn % 2 == 0));
    let requests = requests.collect::<Result<Vec<_>>>()?;
    let untraced = Median::of(requests.iter().map(|[untraced, _]| *untraced));
    let added = Median::of(requests.iter().map(|[untraced, traced]| traced - untraced));
    let mut rows = vec![
        Row::median(format!("{title}: a request's arrival and end, untraced"), untraced, MICROSECONDS),
        Row::median(format!("{title}: added to that"), added, MICROSECONDS),
    ];
    for size in BATCH_SIZES {
        let (end, mut rounds) = (Instant::now() + Duration::from_secs(options.size(150, 10)), Vec::new());
        while Instant::now() < end {
            rounds.extend(worker.steps(size)?);
        }
        let share = |of_a_request: f64| of_a_request * f64::from(size) / TOKENS;
        let time = Median::of(rounds.iter().map(|round| round.untraced + share(untraced.value)));
        let extra = |added: f64, round: &Round| round.traced - round.untraced + share(added);
        let ratio = |added: f64, others: f64| {
            let of =
                |it: &Round| (extra(added, it) + others * it.library) / (it.untraced + share(untraced.value));
            Median::of(rounds.iter().map(|round| 1.0 + of(round)))
        };
        // The interval allows for that of the requests too.
        let whole = |others: f64| Median {
            value: ratio(added.value, others).value,
            interval: (
                ratio(added.interval.0, others).interval.0,
                ratio(added.interval.1, others).interval.1,
            ),
        };
        let title = format!("{title}, a step of {size} requests");
        rows.extend([
            Row::median(format!("{title}: the worker's thread, untraced"), time, MICROSECONDS),
            Row::median(
                format!("{title}: added, without arrivals and ends"),
                Median::of(rounds.iter().map(|round| extra(0.0, round))),
                MICROSECONDS,
            ),
            Row::median(format!("{title}: traced over untraced"), whole(0.0), RATIO).at_most(TARGET),
            Row::median(format!("{title}: the same with the library's threads"), whole(1.0), RATIO),
        ]);
    }
    worker.check_turns(&sink)?;
    Ok(rows)
}

/// Microseconds for a step.
struct Round {
    untraced: f64,
    traced: f64,
    /// Of the library's own threads.
    library: f64,
}

struct Worker {
    server: Server,
    commands: BufReader<UnixStream>,
}

impl Worker {
    fn ask_for_list(&mut self, command: &str) -> Result<Vec<f64>> {
        writeln!(self.commands.get_mut(), "{command}")?;
        let mut answer = String::new();
        ensure!(self.commands.read_line(&mut answer)? > 0, "the worker did not answer {command:?}");
        Ok(answer.split_whitespace().map(str::parse).collect::<Result<_, _>>()?)
    }

    fn ask<const N: usize>(&mut self, command: &str) -> Result<[f64; N]> {
        let numbers = self.ask_for_list(command)?;
        numbers.try_into().map_err(|numbers| anyhow!("the worker answered {command:?} with {numbers:?}"))
    }

    /// Each prompt is a request of its own to the scheduler, and a trace of its own.
    fn complete(&self, requests: u32, tokens: u32) {
        let prompts: Vec<_> = (0..requests).map(|number| format!("{number:04}")).collect();
        let body = json!({ "model": "model", "prompt": prompts, "max_tokens": tokens, "temperature": 0 });
        self.server.client.post("/v1/completions", &[], &body).body();
        thread::sleep(SETTLING);
    }

    /// The untraced and the traced microseconds for a request, with its share of the steps of its prefill.
    fn requests(&mut self, is_traced_first: bool) -> Result<[f64; 2]> {
        let mut spent = [0.0; 2];
        for is_traced in [is_traced_first, !is_traced_first] {
            let [] = self.ask(&format!("switch {is_traced}"))?;
            let [_, _, start] = self.ask("status")?;
            self.complete(SHORT_REQUESTS, 1);
            let [_, _, end] = self.ask("status")?;
            spent[usize::from(is_traced)] = (end - start) / 1e3 / f64::from(SHORT_REQUESTS);
        }
        let [] = self.ask("switch true")?;
        Ok(spent)
    }

    fn steps(&mut self, size: u32) -> Result<Vec<Round>> {
        let library = |pid: f64| cpu_seconds(pid as u32, |_, name| is_bridges(name));
        let [pid, first_step, _] = self.ask("status")?;
        let start = library(pid)?;
        let [] = self.ask(&format!("alternate {size}"))?;
        self.complete(size, STEPS);
        let pairs = self.ask_for_list("pairs")?;
        ensure!(pairs.len() >= 2 * PAIRS, "the batch was full for too few steps");
        let [_, last_step, _] = self.ask("status")?;
        let library = (library(pid)? - start) * 1e6 / (last_step - first_step);
        let round = |pairs: &[f64]| {
            let [untraced, traced] =
                [0, 1].map(|at| pairs[at..].iter().step_by(2).sum::<f64>() / 1e3 / PAIRS as f64);
            Round { untraced, traced, library }
        };
        Ok(pairs.chunks_exact(2 * PAIRS).map(round).collect())
    }

    /// Stops the server. The library must have seen all the traced steps and their calls, and none of the others.
    fn check_turns(mut self, sink: &Sink) -> Result<()> {
        let [_, traced, _] = self.ask("status")?;
        drop(self.server.stop());
        let telemetry = sink.0.telemetry();
        let steps: u64 = telemetry.latest("rocm.step.duration").iter().map(|it| it.histogram().count).sum();
        let replays = telemetry.total("rocm.api.calls", &[("rocm.api.name", "hipGraphLaunch")]);
        // The start-up is a step too.
        ensure!(
            steps as f64 == traced + 1.0 && replays == traced,
            "the library saw {steps} steps and {replays} replays, but {traced} were traced"
        );
        Ok(())
    }
}
