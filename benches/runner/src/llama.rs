//! The CPU time that llama.cpp takes for each token, traced and not, in processes that take turns.

use std::path::Path;

use anyhow::{Result, ensure};
use rocm_otel_harness::{Runtime, llama};

use crate::Options;
use crate::bench::{Sink, cpu_seconds, is_bridges};
use crate::row::{MICROSECONDS, RATIO, Row};
use crate::statistics::Median;

const TOKENS: u32 = 128;
/// The repetitions that spend the first spans of `auto`, and those that are measured.
const WARM_UP: u32 = 4;
const MEASURED: u32 = 16;
const DETAILS: [Option<&str>; 3] = [None, Some("auto"), Some("all")];

pub fn measure(options: &Options) -> Result<Vec<Row>> {
    let (runtime, model) = (Runtime::llama_cpp()?, llama::model());
    let (mut random, mut rounds) = (fastrand::Rng::with_seed(1), Vec::new());
    for _ in 0..options.size(11, 3) {
        let (mut order, mut round) = ([0, 1, 2], [[0.0; 2]; 3]);
        random.shuffle(&mut order);
        for which in order {
            round[which] = for_a_token(&runtime, model.path(), DETAILS[which])?;
        }
        rounds.push(round);
    }
    let mut rows = Vec::new();
    for (which, detail) in DETAILS.into_iter().enumerate() {
        let title =
            format!("llama.cpp's token, {}", detail.map_or("untraced".into(), |it| format!("`{it}`")));
        let time = |thread: usize| Median::of(rounds.iter().map(|round| round[which][thread]));
        rows.push(Row::median(format!("{title}: its main thread"), time(0), MICROSECONDS));
        if detail.is_some() {
            let ratio = Median::of(rounds.iter().map(|round| round[which][0] / round[0][0]));
            rows.push(Row::median(format!("{title}: the same over untraced"), ratio, RATIO));
            rows.push(Row::median(format!("{title}: the bridge's threads"), time(1), MICROSECONDS));
        }
    }
    Ok(rows)
}

/// The microseconds of the main thread and of the bridge's.
fn for_a_token(runtime: &Runtime, model: &Path, detail: Option<&str>) -> Result<[f64; 2]> {
    let sink = Sink::start();
    // It tells its progress on standard error. The last repetition keeps it alive for the last reading.
    let wrapper = ["/bin/sh", "-c", r#"exec "$@" 2>&1"#, "sh"];
    let run = llama::bench(&wrapper, runtime, model, TOKENS, WARM_UP + MEASURED + 1).arg("--progress");
    let run = run.env("VGPU_LEDGER", "").env("OTEL_EXPORTER_OTLP_ENDPOINT", sink.0.endpoint());
    let mut running = match detail {
        Some(detail) => run.traced().detail(detail).spawn(),
        None => run.spawn(),
    };
    let pid = running.pid();
    let mut after = |repetitions: u32| -> Result<[f64; 2]> {
        while !running.read_line().contains(&format!("generation run {}/", repetitions + 1)) {}
        Ok([cpu_seconds(pid, |id, _| id == pid)?, cpu_seconds(pid, |_, name| is_bridges(name))?])
    };
    let (first, last) = (after(WARM_UP)?, after(WARM_UP + MEASURED)?);
    running.succeed();
    let replays = sink.0.telemetry().total("rocm.graph.launches", &[]);
    ensure!(
        detail.is_none() || replays > f64::from(TOKENS * MEASURED),
        "the bridge saw only {replays} replays"
    );
    Ok([0, 1].map(|thread| (last[thread] - first[thread]) * 1e6 / f64::from(TOKENS * MEASURED)))
}
