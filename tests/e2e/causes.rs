//! Causes that are planted at random places and sizes. With `--nocapture`, the tests print the figures of the manual.

use std::collections::BTreeMap;
use std::fs;
use std::sync::{Mutex, MutexGuard, PoisonError};

use rocm_otel_harness::InferenceServer::Vllm;
use rocm_otel_harness::serving::Installation;
use rocm_otel_harness::{Finished, Hip, Rccl, Release, Run, Span, Telemetry, available, network};
use rocm_otel_runtimes::{Python, workspace};
use serde_json::json;

const IN_C: [&str; 8] =
    ["host", "copy", "allocation", "compilation", "kernel", "more_work", "queue", "throttling"];
const IN_PYTHON: [&str; 9] =
    ["gc", "host", "copy", "allocation", "compilation", "kernel", "more_work", "queue", "throttling"];
/// Of these steps, about 64 are slow.
const STEPS: usize = 800;
/// So many launches in a step fit the default overhead, and so many are three times too many.
const FEW: u32 = 4;
const MANY: u32 = 64;

/// One test's load would make another's steps slow.
fn alone() -> MutexGuard<'static, ()> {
    static MACHINE: Mutex<()> = Mutex::new(());
    MACHINE.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Gives a run of `planted.c` these causes, and divides each step into this many `launches`.
fn planting(run: Run, causes: &[&str], steps: usize, launches: u32) -> Run {
    run.kernel_time(1000, 97_656)
        .env("PLANTED_CAUSES", causes.join(","))
        .env("PLANTED_STEPS", steps.to_string())
        .env("PLANTED_LAUNCHES", launches.to_string())
}

fn in_c(hip: &Hip, causes: &[&str], steps: usize, launches: u32) -> Run {
    planting(hip.program("planted").run(), causes, steps, launches).traced()
}

/// A line of the program's journal.
#[derive(Debug)]
struct Step {
    time: u64,
    /// The nanoseconds that its kernels usually take, and those that were planted.
    usual: u64,
    excess: u64,
    cause: Option<String>,
}

impl Step {
    fn all(finished: &Finished) -> Vec<Self> {
        let parse = |line: &str| {
            let [time, usual, excess, cause] = line.split(' ').collect::<Vec<_>>()[..] else {
                panic!("{line}")
            };
            let cause = (cause != "none").then(|| cause.to_owned());
            let [usual, excess] = [usual, excess].map(|it| 1_000_000 * it.parse::<u64>().unwrap());
            Self { time: time.parse().unwrap(), usual, excess, cause }
        };
        fs::read_to_string(finished.work_dir().join("planted")).unwrap().lines().map(parse).collect()
    }

    /// Its span among these.
    fn span<'a>(&self, spans: &[&'a Span]) -> Option<&'a Span> {
        let host_part =
            |span: &Span| span.start..span.start + (1e9 * span.float("rocm.step.host_time")) as u64;
        spans.iter().copied().find(|span| host_part(span).contains(&self.time))
    }
}

fn slow_steps(telemetry: &Telemetry) -> Vec<&Span> {
    telemetry.of_type("step").into_iter().filter(|span| span.get("rocm.slow.cause").is_some()).collect()
}

/// How long most of these steps took by the program's own clock, which on a busy machine is more than their kernels.
fn usual_duration(steps: &[Step]) -> u64 {
    let mut durations: Vec<_> =
        steps.windows(2).rev().take(48).map(|pair| pair[1].time - pair[0].time).collect();
    durations.sort_unstable();
    durations[durations.len() * 3 / 4]
}

/// Checks the planted steps that are at least three times as slow as those before them. `spans` are the slow ones.
#[track_caller]
fn assert_explained(what: &str, finished: &Finished, spans: &[&Span]) {
    let (mut tallies, mut wrong) = (BTreeMap::<String, (u32, u32)>::new(), Vec::new());
    let steps = Step::all(finished);
    for (index, step) in steps.iter().enumerate() {
        let is_slow = |_: &&String| step.usual + step.excess >= 3 * usual_duration(&steps[..index]);
        let Some(cause) = step.cause.as_ref().filter(is_slow) else { continue };
        let span = step.span(spans);
        let is_right = span.is_some_and(|span| span.is("rocm.slow.cause", cause));
        let (right, all) = tallies.entry(cause.clone()).or_default();
        (*right, *all) = (*right + u32::from(is_right), *all + 1);
        wrong.extend((!is_right).then(|| format!("{cause}: {:?}", span.map(|it| &it.attributes))));
    }
    let (right, all) = tallies.values().fold((0, 0), |sum, it| (sum.0 + it.0, sum.1 + it.1));
    println!("{what}: {right} of {all} have the right cause: {tallies:?}");
    assert!(all >= 30 && 100 * right >= 95 * all, "{what}: {tallies:?}\n{}", wrong.join("\n"));
    assert!(tallies.values().all(|(right, all)| 2 * right > *all), "{what}: {tallies:?}");
}

#[track_caller]
fn explains(what: &str, run: Run) {
    let finished = run.succeed();
    assert_eq!(finished.messages(), [""; 0]);
    assert_explained(what, &finished, &slow_steps(&finished.telemetry()));
}

#[test]
fn in_c_with_all_work_timed() {
    let _alone = alone();
    Hip::test(Release::Conda, |hip| explains("C, timed", in_c(hip, &IN_C, STEPS, FEW)));
}

#[test]
fn in_c_with_too_many_launches_to_time() {
    let _alone = alone();
    Hip::test(Release::Conda, |hip| explains("C, sampled", in_c(hip, &IN_C, STEPS, MANY)));
}

#[test]
fn in_python_under_tail() {
    let _alone = alone();
    let Some(python) = available(Python::provide()) else { return };
    Hip::test(Release::Conda, |hip| {
        let run = Run::command_line(hip.runtime.command_line(&python.tool("python"), &[]))
            .arg(workspace::root().join("tests/programs/planted.py"))
            .env("PYTHONPATH", &python.path)
            .env("PYTHONDONTWRITEBYTECODE", "1");
        let run = planting(run, &IN_PYTHON, STEPS, MANY).env("PLANTED_LIBRARY", hip.plugin("planted"));
        explains("Python, tail", run.launched(&["--detail", "tail"]));
    });
}

#[test]
fn in_vllm() {
    let _alone = alone();
    Hip::test(Release::Conda, |hip| {
        let Some(vllm) = available(Installation::provide(Vllm, hip)) else { return };
        network::test_in_own(|| {
            let server = vllm.start(8000, 4, |run| {
                let run = planting(run, &IN_PYTHON, 0, MANY).env("PLANTED_LIBRARY", hip.plugin("planted"));
                run.launched(&[])
            });
            let request =
                json!({ "model": "model", "prompt": "text", "max_tokens": STEPS, "temperature": 0 });
            server.client.post("/v1/completions", &[], &request).body();
            server.running.signal(libc::SIGTERM);
            let finished = server.running.finish();
            assert_explained("vLLM", &finished, &slow_steps(&finished.telemetry()));
        });
    });
}

#[test]
fn a_late_rank_is_slow_on_the_host_and_the_other_in_its_collective() {
    let _alone = alone();
    Rccl::test(|rccl| {
        let finished = planting(rccl.opened("planted"), &["collective"], 520, FEW).traced().succeed();
        let telemetry = finished.telemetry();
        let (waiting, late): (Vec<_>, Vec<_>) =
            slow_steps(&telemetry).into_iter().partition(|span| span.resource.int("rocm.rank") == 0);
        assert_explained("RCCL", &finished, &waiting);
        let on_host = late.iter().filter(|span| span.is("rocm.slow.cause", "host")).count();
        assert!(on_host >= 30, "{late:#?}");
    });
}

/// A busy machine makes some steps slow indeed, which the program's own clock shows.
fn assert_few_are_flagged(what: &str, run: Run) {
    let finished = run.succeed();
    let (steps, telemetry) = (Step::all(&finished), finished.telemetry());
    let (spans, flagged) = (slow_steps(&telemetry), telemetry.total("rocm.slow.count", &[]));
    let is_delayed = |pair: &&[Step]| pair[1].time - pair[0].time >= 2 * pair[0].usual;
    let delayed = steps.windows(2).filter(is_delayed).filter(|pair| pair[0].span(&spans).is_some()).count();
    println!("{what}: {flagged} of {} are flagged, of which {delayed} took twice their time", steps.len());
    assert!(1000 * (flagged as usize - delayed) < steps.len(), "{what}: {spans:#?}");
}

#[test]
fn a_steady_run_has_no_slow_steps() {
    let _alone = alone();
    Hip::test(Release::Conda, |hip| assert_few_are_flagged("steady", in_c(hip, &[], 2100, MANY)));
}

#[test]
fn a_large_batch_is_not_slow_beside_a_small_one() {
    let _alone = alone();
    Hip::test(Release::Conda, |hip| {
        assert_few_are_flagged("varying", in_c(hip, &[], 1100, FEW).env("PLANTED_SIZES", "6"));
    });
}
