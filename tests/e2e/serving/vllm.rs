//! `rocm-otel run -- vllm serve`.

use rocm_otel_harness::InferenceServer::{OlderVllm, Vllm};
use rocm_otel_harness::Run;
use rocm_otel_harness::serving::{Installation, with_real_runner};

use super::checks::Parent;
use super::traffic::SMALL_CACHE;
use super::{
    pip_installs_all_that_it_needs, responses_are_those_of_a_control, serve, traced, traced_and_reported,
    with,
};

const OWN_SPAN: Parent = Parent::Server("llm_request");
const RANGES: [&str; 5] = ["load model", "allocate KV cache", "warm up", "compile", "capture graphs"];

/// The only setting is vLLM's own flag, which takes an address without a scheme.
fn with_own_tracing(run: Run, endpoint: &str) -> Run {
    let address = endpoint.trim_start_matches("http://");
    run.launched(&[]).without_destination().args(["--otlp-traces-endpoint", address])
}

/// The engine is killed right after SIGTERM.
fn every_request_gets_its_gpu_time_on(vllm: &Installation) {
    let configure = |run, endpoint: &str| {
        traced_and_reported(run, endpoint).env("VLLM_WORKER_SHUTDOWN_TIMEOUT_SECONDS", "0")
    };
    let outcome = serve(vllm, configure, |traffic, _| {
        traffic.several_choices();
        traffic.everything();
    });
    outcome.check(Parent::Caller, 1, 1);
    outcome.check_start_up(&RANGES);
    outcome.check_report("out");
}

fn summaries_are_under_its_own_spans_on(vllm: &Installation) {
    let outcome = serve(vllm, with_own_tracing, |traffic, _| {
        traffic.several_choices();
        traffic.everything();
    });
    outcome.check(OWN_SPAN, 1, 1);
    outcome.check_report("rocm-otel-out");
    let spans = outcome.telemetry.named("llm_request");
    let sequences = outcome.traffic.sent.iter().filter(|sent| sent.is_sampled).map(|sent| sent.choices);
    assert_eq!(spans.len(), sequences.sum::<usize>());
    let having = |key| spans.iter().filter(|span| span.attributes.get(key).is_some()).count();
    // Eight streams and one queued request were aborted, and vLLM describes all others.
    assert_eq!(
        [having("gen_ai.response.finish_reasons"), having("gen_ai.latency.e2e")],
        [9, spans.len() - 9]
    );
}

#[test]
fn every_request_gets_its_gpu_time() {
    with(Vllm, every_request_gets_its_gpu_time_on);
}

#[test]
#[ignore = "run by `cargo xtask frameworks`"]
fn summaries_are_under_its_own_spans() {
    with(Vllm, summaries_are_under_its_own_spans_on);
}

#[test]
#[ignore = "run by `cargo xtask frameworks`"]
fn an_older_release_works_alike() {
    with(OlderVllm, |vllm| {
        every_request_gets_its_gpu_time_on(vllm);
        summaries_are_under_its_own_spans_on(vllm);
    });
}

#[test]
#[ignore = "run by `cargo xtask frameworks`"]
fn draft_tokens_count_as_decoding() {
    const DRAFTS: &str = r#"{"method": "ngram", "num_speculative_tokens": 1, "prompt_lookup_max": 2}"#;
    with(Vllm, |vllm| {
        let configure = |run, endpoint: &str| traced(run, endpoint).args(["--speculative-config", DRAFTS]);
        let outcome = serve(vllm, configure, |traffic, _| traffic.ordinary());
        outcome.check(Parent::Caller, 1, 1);
        assert!(outcome.has_drafts());
    });
}

#[test]
#[ignore = "run by `cargo xtask frameworks`"]
fn its_own_model_runner_works_alike() {
    with(Vllm, |vllm| {
        let configure = |run, endpoint: &str| with_real_runner(traced(run, endpoint));
        let outcome = serve(vllm, configure, |traffic, _| {
            traffic.several_choices();
            traffic.everything();
        });
        outcome.check(Parent::Caller, 1, 1);
        outcome.check_start_up(&["load model", "allocate KV cache", "warm up", "capture graphs"]);
    });
}

fn a_full_cache_preempts_requests_on(vllm: &Installation, runner: fn(Run) -> Run) {
    let (blocks, length) = ((SMALL_CACHE / 64).to_string(), (SMALL_CACHE / 2).to_string());
    let flags = ["--block-size", "64", "--num-gpu-blocks-override", &blocks, "--max-model-len", &length];
    let mut counted = 0.0;
    let outcome = serve(
        vllm,
        |run, endpoint| runner(traced(run, endpoint)).args(flags),
        |traffic, _| {
            traffic.outgrow_the_cache();
            counted = traffic.vllm_metric("num_preemptions_total");
        },
    );
    outcome.check(Parent::Caller, 1, 1);
    assert!(counted > 0.0);
    assert_eq!(outcome.telemetry.total("rocm.request.preemptions", &[]), counted);
}

#[test]
#[ignore = "run by `cargo xtask frameworks`"]
fn a_full_cache_preempts_requests() {
    with(Vllm, |vllm| a_full_cache_preempts_requests_on(vllm, with_real_runner));
}

#[test]
#[ignore = "run by `cargo xtask frameworks`"]
fn a_full_cache_preempts_requests_in_an_older_release() {
    with(OlderVllm, |vllm| a_full_cache_preempts_requests_on(vllm, |run| run));
}

#[test]
#[ignore = "run by `cargo xtask frameworks`"]
fn pip_install_is_the_whole_set_up() {
    with(Vllm, pip_installs_all_that_it_needs);
}

/// With `instrument()`, forked workers begin inside vLLM's start-up spans.
#[test]
#[ignore = "run by `cargo xtask frameworks`"]
fn forked_tensor_and_pipeline_ranks_each_have_their_summaries() {
    with(Vllm, |vllm| {
        let configure = |run, endpoint: &str| {
            with_own_tracing(run, endpoint)
                .args(["--tensor-parallel-size", "2", "--pipeline-parallel-size", "2"])
                .env("VLLM_WORKER_MULTIPROC_METHOD", "fork")
                .env("SERVING_INSTRUMENT", "1")
        };
        let outcome = serve(vllm, configure, |traffic, _| traffic.ordinary());
        outcome.check(OWN_SPAN, 4, 4);
        let telemetry = &outcome.telemetry;
        let loading = telemetry.only("Overall Loading");
        let ours = telemetry.spans.iter().filter(|span| !span.span_type().is_empty());
        assert!(ours.filter(|span| span.trace_id == loading.trace_id).all(|span| span.start < loading.end));
    });
}

/// Each replica has an API server of its own, which is started beside the engines.
#[test]
#[ignore = "run by `cargo xtask frameworks`"]
fn data_parallel_replicas_have_distinct_ranks() {
    with(Vllm, |vllm| {
        let configure =
            |run, endpoint: &str| with_own_tracing(run, endpoint).args(["--data-parallel-size", "2"]);
        let outcome = serve(vllm, configure, |traffic, (_, receiver)| {
            traffic.ordinary();
            // vLLM kills such API servers at once, with the spans that its own SDK has not yet sent.
            let sampled = traffic.sent.iter().filter(|sent| sent.is_sampled).count();
            receiver.wait_until(|telemetry| telemetry.named("llm_request").len() == sampled);
        });
        outcome.check(OWN_SPAN, 2, 1);
        outcome.check_start_up(&RANGES);
        outcome.check_report("rocm-otel-out");
    });
}

#[test]
#[ignore = "run by `cargo xtask frameworks`"]
fn the_rust_front_end_costs_only_the_callers_trace() {
    with(Vllm, |vllm| {
        let configure = |run, endpoint: &str| traced(run, endpoint).env("VLLM_USE_RUST_FRONTEND", "1");
        let outcome = serve(vllm, configure, |traffic, _| traffic.ordinary());
        outcome.check(Parent::Root, 1, 1);
        assert!(outcome.messages()[0].contains("no trace headers"));
    });
}

#[test]
#[ignore = "run by `cargo xtask frameworks`"]
fn responses_do_not_depend_on_tracing() {
    with(Vllm, responses_are_those_of_a_control);
}
