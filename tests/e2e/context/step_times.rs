//! Steps' times on the GPU, when the host does not wait for them and few of their kernels are timed.

use rocm_otel_harness::{
    Finished, Hip, Operation, Release, Run, Sdk, Span, Value, on_each_hip, on_each_sdk, requests,
};

use crate::command::report;

on_each_hip!(
    each_overlapped_step_has_the_ledgers_time,
    each_step_of_graph_replays_has_the_ledgers_time,
    a_wait_on_another_stream_or_thread_is_not_a_steps_time,
    the_hosts_time_before_and_after_a_steps_work_is_not_its_gpu_time,
    steps_are_measured_on_streams_that_are_destroyed_in_them,
    steps_are_measured_when_the_queue_is_full,
    a_step_lasts_until_its_last_copy_ends,
    prefills_show_as_the_contention_of_the_requests_that_they_delay,
    a_server_that_is_killed_is_reported_only_if_its_gpu_was_busy,
);
on_each_sdk!(oldest and newest: a_step_lasts_until_its_last_kernel_ends);

const PREFILL: usize = 30;
/// The work-items of a workgroup, which takes 1 µs.
const BLOCK: u64 = 64;

fn scenario(hip: &Hip, name: &str) -> Run {
    hip.program("step_times").run().arg(name).kernel_time(0, 1_000_000 / BLOCK)
}

/// As in a program that launches too much for all its kernels to be timed.
fn untimed(hip: &Hip, name: &str) -> Run {
    scenario(hip, name).env("ROCM_OTEL_OVERHEAD", "0%")
}

fn length(step: usize) -> u64 {
    if step == PREFILL { 50_001 } else { 1_001 + 50 * (step as u64 * 7 % 40) }
}

/// The seconds from the first kernel's start to the last one's end.
fn extent(kernels: &[Operation]) -> f64 {
    (kernels.last().unwrap().end - kernels[0].begin) as f64 / 1e9
}

fn of_length(finished: &Finished, length: u64) -> Vec<Operation> {
    finished.ledger().kernels.into_iter().filter(|kernel| kernel.size == length * BLOCK).collect()
}

fn by_length(finished: &Finished) -> Vec<f64> {
    (0..40).map(|step| extent(&of_length(finished, length(step)))).collect()
}

fn seconds(span: &Span) -> f64 {
    span.duration() as f64 / 1e9
}

#[track_caller]
fn assert_near(measured: f64, truth: f64, tolerance: f64) {
    assert!((measured / truth - 1.0).abs() <= tolerance, "{measured} s where the ledger has {truth} s");
}

/// Checks the summary of the request that each step served alone. A busy machine may keep the program or the virtual
/// GPU from running in the middle of a step, which makes that step an estimate or its marker late, so a few may miss.
#[track_caller]
fn assert_steps_match(finished: &Finished, truths: &[f64]) {
    assert_steps_lie_between(finished, truths, truths);
}

#[track_caller]
fn assert_steps_lie_between(finished: &Finished, truths: &[f64], longest: &[f64]) {
    let telemetry = finished.telemetry();
    let mut missed = Vec::new();
    for ((truth, longest), request) in truths.iter().zip(longest).zip(1..) {
        let summary = requests::child(&telemetry, request, "gpu decode");
        let time = summary.float("rocm.summary.gpu_time");
        let is_measured = summary.get("rocm.summary.estimated") == Some(&Value::Bool(false));
        missed.extend((!(0.98 * truth..=1.02 * longest).contains(&time) || !is_measured).then_some((
            request,
            time,
            truth,
            is_measured,
        )));
        let step = telemetry.span(summary.links[0].1).unwrap();
        assert_eq!(step.float("rocm.step.gpu_time"), time);
        assert!(step.end == summary.end && seconds(summary) >= 0.98 * truth, "{truth} s in {summary:?}");
    }
    println!("{} of {} steps missed: {missed:?}", missed.len(), truths.len());
    assert!(missed.len() <= truths.len() / 4);
    let shares: f64 = telemetry.named("gpu decode").iter().map(|it| it.float("rocm.summary.gpu_time")).sum();
    assert_near(telemetry.total("rocm.step.gpu.time", &[]), shares, 1e-9);
    assert_eq!((telemetry.record_counts().total("lost"), super::repairs(&telemetry)), (0, 0.0));
}

fn each_overlapped_step_has_the_ledgers_time(hip: &Hip) {
    let (control, finished) =
        (scenario(hip, "launches").succeed(), scenario(hip, "launches").traced().succeed());
    assert_eq!(finished.ledger().kernels.len(), control.ledger().kernels.len());
    let (truths, telemetry) = (by_length(&finished), finished.telemetry());
    assert_steps_match(&finished, &truths);

    let [prefill, next] =
        [1, 2].map(|later| requests::child(&telemetry, PREFILL as u64 + later, "gpu decode"));
    let step = telemetry.span(prefill.links[0].1).unwrap();
    assert!(seconds(step) > 0.2 && step.float("rocm.step.host_time") < 0.1, "{step:?}");
    assert_eq!([step.int("rocm.step.prefill_tokens"), step.int("rocm.step.decode_tokens")], [0, 1]);
    assert!(next.start >= prefill.end, "the next step's wait behind it is not that step's time");
    assert!(telemetry.of_type("kernel").len() <= 4, "the steps must not be sampled");
}

fn each_step_of_graph_replays_has_the_ledgers_time(hip: &Hip) {
    let finished = untimed(hip, "replays").traced().succeed();
    let kernels = of_length(&finished, 501);
    let (mut rest, mut truths, mut longest) = (&kernels[4 * 400..], Vec::new(), Vec::new());
    for step in 0..40 {
        let (own, later) = rest.split_at(4 * (length(step) / 250) as usize);
        truths.push(extent(own));
        // After a replay, HIP 6 holds its queue until a callback has run on the host, which is part of the replay.
        let held = later.first().filter(|_| hip.is_before(7, 0)).map(|next| next.begin - own[0].begin);
        longest.push(held.map_or(extent(own), |nanoseconds| nanoseconds as f64 / 1e9));
        rest = later;
    }
    assert_steps_lie_between(&finished, &truths, &longest);
}

fn a_wait_on_another_stream_or_thread_is_not_a_steps_time(hip: &Hip) {
    for name in ["side_stream", "waiting_thread"] {
        let finished = untimed(hip, name).traced().succeed();
        assert_steps_match(&finished, &by_length(&finished));
    }
}

fn the_hosts_time_before_and_after_a_steps_work_is_not_its_gpu_time(hip: &Hip) {
    for name in ["waiting", "pausing"] {
        let finished = untimed(hip, name).traced().succeed();
        assert_steps_match(&finished, &by_length(&finished));
    }
}

fn steps_are_measured_on_streams_that_are_destroyed_in_them(hip: &Hip) {
    let finished = scenario(hip, "short_lived_streams").traced().succeed();
    assert_steps_match(&finished, &by_length(&finished));
}

fn steps_are_measured_when_the_queue_is_full(hip: &Hip) {
    let finished = scenario(hip, "full_queue").traced().succeed();
    let truths = Vec::from_iter((0..8).map(|step| extent(&of_length(&finished, 21 + 2 * step))));
    assert_steps_match(&finished, &truths);
}

fn a_step_lasts_until_its_last_copy_ends(hip: &Hip) {
    let finished = scenario(hip, "final_copy").traced().succeed();
    let (telemetry, ledger) = (finished.telemetry(), finished.ledger());
    let end = ledger.copies.iter().chain(&ledger.kernels).map(|it| it.end).max().unwrap();
    let truth = (end - of_length(&finished, length(0))[0].begin) as f64 / 1e9;
    let summary = requests::child(&telemetry, 1, "gpu decode");
    assert!(seconds(summary) >= 0.98 * truth, "{truth} s in {summary:?}");
}

fn prefills_show_as_the_contention_of_the_requests_that_they_delay(hip: &Hip) {
    let finished = scenario(hip, "contention").traced().succeed();
    let telemetry = finished.telemetry();
    let [old, alone, mixed] = [(1, "gpu decode"), (2, "gpu prefill"), (3, "gpu prefill")]
        .map(|(request, name)| requests::child(&telemetry, request, name));
    let (long, shared) = (extent(&of_length(&finished, 50_001)), extent(&of_length(&finished, 27_001)));
    assert_near(alone.float("rocm.summary.gpu_time"), long, 0.05);
    assert_near(mixed.float("rocm.summary.gpu_time"), shared * 250.0 / 251.0, 0.05);
    assert_near(old.float("rocm.summary.contention_time"), long + shared - 0.008, 0.05);
    assert_eq!([alone, mixed].map(|it| it.float("rocm.summary.contention_time")), [0.0; 2]);
    assert_eq!([old, alone].map(|it| it.int("rocm.summary.preemptions")), [1, 0]);
    assert!(old.float("rocm.summary.step_time") + 0.95 * long <= seconds(old), "{old:?}");

    let (root, queue) = (telemetry.only("gpu request"), requests::child(&telemetry, 2, "gpu queue"));
    assert_eq!(((root.trace_id, root.id), root.parent_id), (requests::ids(2), None));
    assert_eq!([root.start, queue.end, root.end], [queue.start, alone.start, alone.end]);
    assert!(seconds(queue) >= 20.0 * 0.008 * 0.98, "{queue:?}");
    assert!(seconds(requests::child(&telemetry, 4, "gpu queue")) > seconds(queue));
    assert_eq!(requests::trace(&telemetry, 4).len(), 1);

    let total = |name, phase| telemetry.total(name, &[("rocm.step.phase", phase)]);
    assert_eq!([total("rocm.step.tokens", "prefill"), total("rocm.step.tokens", "decode")], [750.0, 39.0]);
    assert_eq!(total("rocm.request.contention.time", "decode"), old.float("rocm.summary.contention_time"));
    assert_eq!(total("rocm.request.preemptions", "decode"), 1.0);
    let ranks = ["rocm.rank", "rocm.local_rank", "rocm.world_size"].map(|key| old.resource.int(key));
    assert_eq!(ranks, [3, 1, 4]);
}

fn a_server_that_is_killed_is_reported_only_if_its_gpu_was_busy(hip: &Hip) {
    let deaths = |run: Run| report(&run.traced().finish().output_dir())["deaths"].as_array().unwrap().len();
    assert_eq!([deaths(scenario(hip, "killed")), deaths(scenario(hip, "killed").arg("busy"))], [0, 1]);
}

fn a_step_lasts_until_its_last_kernel_ends(sdk: &Sdk) {
    let finished = sdk.launch(scenario(sdk.hip, "launches"), &["--source", "sdk"]).succeed();
    let (truths, telemetry) = (by_length(&finished), finished.telemetry());
    let prefill = requests::child(&telemetry, 1 + PREFILL as u64, "gpu decode");
    assert_near(seconds(prefill), truths[PREFILL], 0.1);
    assert_near(prefill.float("rocm.summary.gpu_time"), truths[PREFILL], 0.1);
}

#[test]
fn a_step_past_its_limit_of_timestamps_is_an_estimate_that_leaves_out_the_idle_time() {
    Hip::test(Release::Conda, |hip| {
        let finished = untimed(hip, "many_waits").traced().succeed();
        let (telemetry, kernels) = (finished.telemetry(), of_length(&finished, 501));
        let summary = requests::child(&telemetry, 1, "gpu decode");
        assert_eq!(summary.get("rocm.summary.estimated"), Some(&Value::Bool(true)));
        let busy = kernels.iter().map(Operation::duration).sum::<u64>() as f64 / 1e9;
        assert_near(summary.float("rocm.summary.gpu_time"), busy, 0.3);
        assert!(extent(&kernels) > 2.0 * busy);
    });
}

#[test]
fn a_step_that_is_slow_only_on_the_gpu_is_exported() {
    Hip::test(Release::Conda, |hip| {
        let telemetry = scenario(hip, "slow_on_gpu").traced().succeed().telemetry();
        let is_it = |step: &&Span| step.int("rocm.step.number") == PREFILL as i64;
        let step = telemetry.of_type("step").into_iter().find(is_it).expect("it was not exported");
        assert_eq!(step.text("rocm.sampling.reason"), "slow");
        assert!(telemetry.of_type("step").len() < 16 + 8);
    });
}

#[test]
fn a_process_that_gets_its_rank_late_stays_one_process_in_the_report() {
    Hip::test(Release::Conda, |hip| {
        let finished = scenario(hip, "late_rank").traced().succeed();
        let telemetry = finished.telemetry();
        let ranks = telemetry.of_type("kernel").into_iter().map(|kernel| kernel.resource.get("rocm.rank"));
        assert_eq!(Vec::from_iter(ranks), [None, Some(&Value::Int(1))]);
        let report = report(&finished.output_dir());
        let processes = report["processes"].as_array().unwrap();
        assert!(matches!(&processes[..], [process] if process["rank"] == 1), "{processes:?}");
    });
}
