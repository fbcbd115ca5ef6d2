//! `rocm-otel run -- python -m sglang.launch_server`.

use rocm_otel_harness::InferenceServer::{OlderSglang, Sglang};
use rocm_otel_harness::Run;
use rocm_otel_harness::serving::Installation;

use super::checks::Parent;
use super::traffic::SMALL_CACHE;
use super::{
    pip_installs_all_that_it_needs, responses_are_those_of_a_control, serve, traced, traced_and_reported,
    with,
};

const OWN_SPAN: Parent = Parent::Server("Req ");
const RANGES: [&str; 3] = ["load model", "allocate KV cache", "capture graphs"];

/// The only settings are SGLang's own flags.
fn with_own_tracing(run: Run, endpoint: &str) -> Run {
    let address = endpoint.trim_start_matches("http://");
    run.launched(&[]).without_destination().args(["--enable-trace", "--otlp-traces-endpoint", address])
}

fn every_request_gets_its_gpu_time_on(sglang: &Installation) {
    let outcome = serve(sglang, traced_and_reported, |traffic, _| {
        traffic.several_choices();
        traffic.everything();
    });
    outcome.check(Parent::Caller, 1, 1);
    outcome.check_start_up(&RANGES);
    outcome.check_report("out");
}

/// Here a step may have both prefills and decodes.
fn summaries_are_under_its_own_spans_on(sglang: &Installation) {
    let configure = |run, endpoint: &str| with_own_tracing(run, endpoint).arg("--enable-mixed-chunk");
    let outcome = serve(sglang, configure, |traffic, _| {
        traffic.several_choices();
        traffic.everything();
    });
    outcome.check(OWN_SPAN, 1, 1);
    outcome.check_report("rocm-otel-out");
    assert!(
        outcome.batches.iter().any(|batch| batch.parts.iter().any(|it| it.phase != batch.parts[0].phase))
    );
}

#[test]
#[ignore = "run by `cargo xtask frameworks`"]
fn every_request_gets_its_gpu_time() {
    with(Sglang, every_request_gets_its_gpu_time_on);
}

#[test]
#[ignore = "run by `cargo xtask frameworks`"]
fn summaries_are_under_its_own_spans() {
    with(Sglang, summaries_are_under_its_own_spans_on);
}

#[test]
#[ignore = "run by `cargo xtask frameworks`"]
fn an_older_release_works_alike() {
    with(OlderSglang, |sglang| {
        every_request_gets_its_gpu_time_on(sglang);
        summaries_are_under_its_own_spans_on(sglang);
    });
}

#[test]
#[ignore = "run by `cargo xtask frameworks`"]
fn draft_tokens_count_as_decoding() {
    const DRAFTS: &str = "--speculative-algorithm NGRAM --speculative-num-draft-tokens 4 \
        --speculative-ngram-max-bfs-breadth 1";
    with(Sglang, |sglang| {
        let configure = |run, endpoint: &str| traced(run, endpoint).args(DRAFTS.split_whitespace());
        let outcome = serve(sglang, configure, |traffic, _| traffic.ordinary());
        outcome.check(Parent::Caller, 1, 1);
        assert!(outcome.has_drafts());
    });
}

#[test]
#[ignore = "run by `cargo xtask frameworks`"]
fn a_full_cache_preempts_requests() {
    with(Sglang, |sglang| {
        // Otherwise it admits only the requests that are likely to fit.
        let flags = ["--max-total-tokens", &SMALL_CACHE.to_string(), "--schedule-conservativeness", "0.1"];
        let configure = |run, endpoint: &str| traced(run, endpoint).args(flags);
        let outcome = serve(sglang, configure, |traffic, _| traffic.outgrow_the_cache());
        outcome.check(Parent::Caller, 1, 1);
        assert!(outcome.traffic.sent.iter().any(|sent| outcome.restarts(sent) > 0));
    });
}

#[test]
#[ignore = "run by `cargo xtask frameworks`"]
fn pip_install_is_the_whole_set_up() {
    with(Sglang, pip_installs_all_that_it_needs);
}

fn has_two_ranks(flag: &str, per_replica: usize) {
    with(Sglang, |sglang| {
        let configure = |run, endpoint: &str| traced_and_reported(run, endpoint).args([flag, "2"]);
        let outcome = serve(sglang, configure, |traffic, _| traffic.ordinary());
        outcome.check(Parent::Caller, 2, per_replica);
        outcome.check_start_up(&RANGES);
        outcome.check_report("out");
    });
}

#[test]
#[ignore = "run by `cargo xtask frameworks`"]
fn tensor_parallel_ranks_each_have_their_summaries() {
    has_two_ranks("--tp-size", 2);
}

#[test]
#[ignore = "run by `cargo xtask frameworks`"]
fn pipeline_stages_each_have_their_summaries() {
    has_two_ranks("--pp-size", 2);
}

#[test]
#[ignore = "run by `cargo xtask frameworks`"]
fn data_parallel_replicas_have_distinct_ranks() {
    has_two_ranks("--dp-size", 1);
}

#[test]
#[ignore = "run by `cargo xtask frameworks`"]
fn the_rust_front_end_costs_only_the_callers_trace() {
    with(Sglang, |sglang| {
        let configure = |run, endpoint: &str| traced(run, endpoint).env("SGLANG_RUST_SERVER", "1");
        let outcome = serve(sglang, configure, |traffic, _| traffic.ordinary());
        outcome.check(Parent::Root, 1, 1);
        assert!(outcome.messages()[0].contains("no trace headers"));
    });
}

#[test]
#[ignore = "run by `cargo xtask frameworks`"]
fn responses_do_not_depend_on_tracing() {
    with(Sglang, responses_are_those_of_a_control);
}
