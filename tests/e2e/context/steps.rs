//! Steps: what they cover, which of them are exported, and the requests that they serve.

use std::collections::BTreeSet;

use rocm_otel_harness::requests::{self, NONE};
use rocm_otel_harness::{Hip, Release, Run, Telemetry, on_each_hip};

use super::repairs;

on_each_hip!(
    a_step_covers_every_thread_without_a_context_of_its_own,
    processes_choose_the_same_steps_and_all_steps_are_measured,
    a_request_that_2000_steps_served_has_a_span_for_each_phase,
    a_served_requests_gpu_time_is_its_share_of_the_ledgers,
    requests_past_a_steps_limit_are_counted,
);

fn scenario(hip: &Hip, name: &str) -> Run {
    hip.program("steps").run().arg(name).traced()
}

/// For each kernel, its expected parent and its actual one: 1000 + a step's number, a request, or `NONE`.
pub fn places(telemetry: &Telemetry) -> Vec<u64> {
    let mut places = Vec::new();
    for kernel in telemetry.of_type("kernel") {
        let (meant, top) = (requests::of_kernel(kernel), telemetry.top(kernel));
        let found = match (top.span_type(), top.parent_id) {
            ("step", None) => 1000 + top.int("rocm.step.number") as u64,
            ("activity", None) => NONE,
            _ => (top.trace_id >> 64) as u64,
        };
        assert_eq!(found, meant, "a kernel is under {top:?}");
        places.push(found);
    }
    places.sort_unstable();
    places
}

fn measured_steps(telemetry: &Telemetry, name: &str) -> u64 {
    let points = telemetry.latest("rocm.step.duration");
    points.iter().filter(|point| point.is("rocm.step.name", name)).map(|point| point.histogram().count).sum()
}

fn a_step_covers_every_thread_without_a_context_of_its_own(hip: &Hip) {
    let telemetry = scenario(hip, "threads").succeed().telemetry();
    assert_eq!(places(&telemetry), [NONE, 1, 1, 1, 2, 1000, 1000, 1000, 1001, 1001, 1001, 1002, 1002, 1002]);
    let steps = telemetry.named("train");
    assert_eq!(steps.iter().map(|step| step.trace_id).collect::<BTreeSet<_>>().len(), 3);
    for step in &steps {
        assert_eq!((step.int("rocm.summary.kernels"), &step.links[..]), (3, &[requests::ids(2)][..]));
    }
    assert_eq!(measured_steps(&telemetry, "train"), 3);
}

fn processes_choose_the_same_steps_and_all_steps_are_measured(hip: &Hip) {
    // A slow call would be exported as an outlier, from any step.
    let run =
        |load| scenario(hip, load).env("ROCM_OTEL_STEP_RATIO", "0.1").env("ROCM_OTEL_SLOW_THRESHOLD", "1h");
    let running = ["light", "heavy"].map(|load| run(load).spawn());
    let [light, heavy] = running.map(|process| process.succeed().telemetry());
    let chosen = places(&light);
    assert!(chosen.starts_with(&Vec::from_iter(1000..1016)), "{chosen:?}");
    assert!((16 + 10..16 + 60).contains(&chosen.len()), "{chosen:?}");
    assert_eq!(places(&heavy), chosen.iter().flat_map(|&step| [step; 8]).collect::<Vec<_>>());
    assert_eq!([&light, &heavy].map(|telemetry| measured_steps(telemetry, "step")), [300, 300]);
}

fn a_request_that_2000_steps_served_has_a_span_for_each_phase(hip: &Hip) {
    let telemetry = scenario(hip, "serving").kernel_time(50_000, 0).succeed().telemetry();
    assert_eq!([1, 2, 3].map(|request| requests::trace(&telemetry, request).len()), [2, 1, 0]);
    let [prefill, decode, unphased] = [(1, "gpu prefill"), (1, "gpu decode"), (2, "gpu steps")]
        .map(|(request, name)| requests::child(&telemetry, request, name));
    assert_eq!([prefill, decode, unphased].map(|span| span.int("rocm.summary.steps")), [1, 1999, 2000]);
    assert_eq!(decode.text("rocm.step.phase"), "decode");
    assert!(decode.float("rocm.summary.step_time") >= 0.5);

    let [prefill_time, decode_time, heavy_time] =
        [prefill, decode, unphased].map(|span| span.float("rocm.summary.gpu_time"));
    assert!((heavy_time / (prefill_time + decode_time) - 3.0).abs() < 0.01, "the requests weigh 1 and 3");
    assert!(decode_time < 0.5 / 8.0, "the host's sleep is not GPU time, but there is {decode_time} s");

    let slowest: Vec<_> =
        decode.links.iter().map(|link| telemetry.span(link.1).expect("a dead link")).collect();
    assert_eq!(slowest.len(), 3);
    assert!(slowest.iter().any(|step| step.duration() >= 500_000_000), "{slowest:?}");
    for step in telemetry.of_type("step") {
        assert_eq!(step.int("rocm.step.requests"), 3);
        assert!(step.links.starts_with(&[requests::ids(1), requests::ids(2)]), "{step:?}");
    }
    assert!(telemetry.of_type("step").len() < 200);
    assert_eq!(measured_steps(&telemetry, "batch"), 2000);
}

fn a_served_requests_gpu_time_is_its_share_of_the_ledgers(hip: &Hip) {
    // A busy machine stops the virtual GPU for milliseconds, and its timestamps show that. These kernels outweigh it.
    let finished = scenario(hip, "serving").kernel_time(500_000, 0).succeed();
    let (telemetry, kernels) = (finished.telemetry(), finished.ledger().kernels);
    let served = kernels.iter().filter(|kernel| requests::of_grid(kernel.size).is_some());
    // This request has 3 of the total weight of 8.
    let share = served.map(|kernel| kernel.duration()).sum::<u64>() as f64 / 1e9 * 3.0 / 8.0;
    let summary = requests::child(&telemetry, 2, "gpu steps");
    assert!(
        (0.75..1.25).contains(&(summary.float("rocm.summary.gpu_time") / share)),
        "{share} s against {summary:?}"
    );
}

fn requests_past_a_steps_limit_are_counted(hip: &Hip) {
    let telemetry = scenario(hip, "crowded").succeed().telemetry();
    assert_eq!(places(&telemetry), [NONE, 1000]);
    assert_eq!(telemetry.named("gpu steps").len(), 1024);
    assert!(repairs(&telemetry) > 0.0);
}

#[test]
fn requests_past_a_steps_phases_have_none_and_are_counted() {
    Hip::test(Release::Conda, |hip| {
        let telemetry = scenario(hip, "many_phases").succeed().telemetry();
        let counted = telemetry.total("rocm.otel.repairs", &[("rocm.otel.repair", "request_overflow")]);
        assert_eq!((telemetry.named("gpu steps").len(), counted), (200 - 16, 200.0 - 16.0));
    });
}

#[test]
fn twenty_thousand_open_requests_have_one_whole_summary_each() {
    Hip::test(Release::Conda, |hip| {
        let telemetry = scenario(hip, "many_open").succeed().telemetry();
        let summaries = telemetry.named("gpu summary");
        assert!(summaries.len() >= 1_000 && summaries.iter().all(|it| it.int("rocm.summary.kernels") == 2));
        assert_eq!(summaries.len() as u64 + telemetry.record_counts().get("summary", "skipped"), 20_000);
    });
}
