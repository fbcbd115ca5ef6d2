//! Contexts, ranges, links and providers through `rocm_otel.h`, and what it does with bad input.

use rocm_otel_harness::requests::{self, NONE};
use rocm_otel_harness::{Hip, Run, on_each_hip};

use super::{event_names, paths, repairs, run_and_check};

on_each_hip!(
    work_goes_under_its_own_threads_innermost_context,
    ranges_nest_within_their_request_and_hold_marks,
    a_provider_is_asked_unless_a_context_is_pushed,
    a_summary_waits_for_the_end_of_its_span_and_not_for_a_pop,
    an_unsampled_request_has_no_spans_and_is_in_the_metrics,
    a_sampling_threshold_reaches_the_gpu_spans,
    links_go_onto_the_summary_up_to_a_limit,
    bad_input_is_refused_and_misparents_nothing,
    nesting_past_the_limits_is_counted_and_unwinds_in_step,
    a_thread_that_ends_inside_a_context_leaves_it_to_no_other,
);

fn scenario(hip: &Hip, name: &str) -> Run {
    hip.program("context").run().arg(name)
}

fn work_goes_under_its_own_threads_innermost_context(hip: &Hip) {
    let (telemetry, kernels) = run_and_check(scenario(hip, "nested"));
    assert_eq!(kernels, [NONE, NONE, 1, 1, 2, 2, 3]);
    for (request, kernels) in [(1, 2), (2, 2), (3, 1)] {
        assert_eq!(requests::child(&telemetry, request, "gpu summary").int("rocm.summary.kernels"), kernels);
    }
}

fn ranges_nest_within_their_request_and_hold_marks(hip: &Hip) {
    let (telemetry, _) = run_and_check(scenario(hip, "ranges"));
    assert_eq!(paths(&telemetry, 1), ["layer > attention > hipLaunchKernel", "layer > hipLaunchKernel"]);
    assert_eq!(paths(&telemetry, 2), ["hipLaunchKernel"]);
    assert_eq!(event_names(telemetry.only("attention")), ["cache miss"]);
    let alone = requests::child(&telemetry, 1, "alone");
    assert_eq!((alone.span_type(), alone.duration(), event_names(alone)), ("range", 0, vec!["alone"]));
}

fn a_provider_is_asked_unless_a_context_is_pushed(hip: &Hip) {
    assert_eq!(run_and_check(scenario(hip, "providers")).1, [NONE, NONE, NONE, 1, 2, 3]);
}

fn a_summary_waits_for_the_end_of_its_span_and_not_for_a_pop(hip: &Hip) {
    let mut running = scenario(hip, "one_ended").traced().spawn();
    running.expect_line("flushed");
    requests::child(&running.telemetry(), 1, "gpu summary");
    let finished = running.succeed();
    // On a very busy machine, request 2's summary may be exported on its timeout, before the request ends.
    if finished.elapsed.as_secs() < 10 {
        assert_eq!(requests::child(&finished.telemetry(), 2, "gpu summary").int("rocm.summary.kernels"), 2);
    }
}

fn an_unsampled_request_has_no_spans_and_is_in_the_metrics(hip: &Hip) {
    // Every call counts as slow here, but outliers must not be exported from an unsampled request.
    let run = scenario(hip, "unsampled").env("ROCM_OTEL_SLOW_THRESHOLD", "1ns");
    let telemetry = run.traced().succeed().telemetry();
    assert!(requests::trace(&telemetry, 1).is_empty(), "{}", telemetry.tree());
    assert!(telemetry.named("softmax").is_empty() && telemetry.named("unseen").is_empty());
    assert_eq!(paths(&telemetry, 2), ["hipLaunchKernel"]);
    assert_eq!(telemetry.total("rocm.kernel.launches", &[]), 11.0);
    assert!(telemetry.total("rocm.kernel.time", &[("rocm.kernel.short_name", "softmax")]) > 0.0);
    assert_eq!(telemetry.record_counts().get("kernel", "skipped"), 10);
}

fn a_sampling_threshold_reaches_the_gpu_spans(hip: &Hip) {
    let (telemetry, kernels) = run_and_check(scenario(hip, "thresholds"));
    assert_eq!(kernels, [1, 2, 3]);
    for (request, wanted) in [(1, Some("ot=th:c;rv:0123456789abcd")), (2, Some("ot=th:08")), (3, None)] {
        for span in requests::trace(&telemetry, request) {
            assert_eq!(
                span.trace_state.split(',').find(|member| member.starts_with("ot=")),
                wanted,
                "{span:?}"
            );
        }
    }
}

fn links_go_onto_the_summary_up_to_a_limit(hip: &Hip) {
    let (telemetry, _) = run_and_check(scenario(hip, "links"));
    for (request, count) in [(1, 2), (2, 128), (3, 0)] {
        let wanted: Vec<_> = (100..100 + count).map(requests::ids).collect();
        assert_eq!(requests::child(&telemetry, request, "gpu summary").links, wanted);
    }
    assert!(repairs(&telemetry) > 0.0);
}

fn bad_input_is_refused_and_misparents_nothing(hip: &Hip) {
    let (telemetry, kernels) = run_and_check(scenario(hip, "bad_input"));
    assert_eq!(kernels, [NONE, NONE, 1, 2]);
    assert!(telemetry.of_type("range").is_empty() && telemetry.of_type("step").is_empty());
}

fn nesting_past_the_limits_is_counted_and_unwinds_in_step(hip: &Hip) {
    let (telemetry, kernels) = run_and_check(scenario(hip, "too_deep"));
    assert_eq!(kernels.len(), 104);
    assert_eq!(paths(&telemetry, 200), ["deep > ".repeat(64) + "hipLaunchKernel", "hipLaunchKernel".into()]);
    assert_eq!(
        repairs(&telemetry),
        f64::from((100 - 32) + (200 - 64) + 2),
        "the pushes too deep, and two pops too many"
    );
}

fn a_thread_that_ends_inside_a_context_leaves_it_to_no_other(hip: &Hip) {
    let (telemetry, kernels) = run_and_check(scenario(hip, "thread_ends_inside"));
    assert_eq!(kernels, [NONE, 1]);
    assert_eq!(paths(&telemetry, 1), ["left open > hipLaunchKernel"]);
}
