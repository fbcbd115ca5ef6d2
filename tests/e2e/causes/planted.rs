//! Causes that are planted at random places and sizes. With `--nocapture`, the tests print the figures of the manual.

use std::collections::BTreeMap;

use rocm_otel_harness::InferenceServer::Vllm;
use rocm_otel_harness::{Finished, Hip, Rccl, Release, Run, Span};
use serde_json::json;

use super::{Step, in_c, planting, slow_steps};
use crate::{python, serving};

const IN_C: [&str; 8] =
    ["host", "copy", "allocation", "compilation", "kernel", "more_work", "queue", "throttling"];
const IN_PYTHON: [&str; 9] =
    ["gc", "host", "copy", "allocation", "compilation", "kernel", "more_work", "queue", "throttling"];
/// Of these steps, about 64 are slow.
const STEPS: usize = 800;
/// So many launches in a step fit the default overhead, and so many are three times too many.
const FEW: u32 = 4;
const MANY: u32 = 64;

/// Each of the planted steps is at least three times as slow as usual. `spans` are the slow ones.
#[track_caller]
fn assert_explained(what: &str, finished: &Finished, spans: &[&Span]) {
    let (mut tallies, mut wrong) = (BTreeMap::<String, (u32, u32)>::new(), Vec::new());
    for step in Step::all(finished) {
        let Some(cause) = &step.cause else { continue };
        let span = step.span(spans);
        let is_right = span.is_some_and(|span| span.is("rocm.slow.cause", cause));
        let (right, all) = tallies.entry(cause.clone()).or_default();
        (*right, *all) = (*right + u32::from(is_right), *all + 1);
        wrong.extend((!is_right).then(|| format!("{cause}: {:?}", span.map(|it| &it.attributes))));
    }
    let (right, all) = tallies.values().fold((0, 0), |sum, it| (sum.0 + it.0, sum.1 + it.1));
    println!("{what}: {right} of {all} have the right cause: {tallies:?}");
    assert!(all >= 40 && 100 * right >= 95 * all, "{what}: {tallies:?}\n{}", wrong.join("\n"));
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
    Hip::test(Release::Conda, |hip| explains("C, timed", in_c(hip, &IN_C, STEPS, FEW)));
}

#[test]
fn in_c_with_too_many_launches_to_time() {
    Hip::test(Release::Conda, |hip| explains("C, sampled", in_c(hip, &IN_C, STEPS, MANY)));
}

#[test]
fn in_python_under_tail() {
    let Some(interpreter) = python::python() else { return };
    Hip::test(Release::Conda, |hip| {
        let run = python::run(interpreter, python::on_hip(interpreter, hip, "tests/programs/planted.py"));
        let run = planting(run, &IN_PYTHON, STEPS, MANY).env("PLANTED_LIBRARY", hip.plugin("planted"));
        explains("Python, tail", run.launched(&["--detail", "tail"]));
    });
}

#[test]
fn in_vllm() {
    Hip::test(Release::Conda, |hip| {
        serving::with(Vllm, |vllm| {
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
    Rccl::test(|rccl| {
        let finished = planting(rccl.opened("planted"), &["collective"], 600, FEW).traced().succeed();
        let telemetry = finished.telemetry();
        let (waiting, late): (Vec<_>, Vec<_>) =
            slow_steps(&telemetry).into_iter().partition(|span| span.resource.int("rocm.rank") == 0);
        assert_explained("RCCL", &finished, &waiting);
        let on_host = late.iter().filter(|span| span.is("rocm.slow.cause", "host")).count();
        assert!(on_host >= 40, "{late:#?}");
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
    Hip::test(Release::Conda, |hip| assert_few_are_flagged("steady", in_c(hip, &[], 2000, MANY)));
}

#[test]
fn a_large_batch_is_not_slow_beside_a_small_one() {
    Hip::test(Release::Conda, |hip| {
        assert_few_are_flagged("varying", in_c(hip, &[], 1100, FEW).env("PLANTED_SIZES", "8"));
    });
}
