//! The parent of GPU work: `TRACEPARENT` or an `activity` root, in traces of bounded size with unique ids.

use std::collections::BTreeSet;

use rocm_otel_harness::{Hip, on_each_hip};

use super::checks::{assert_launches_match, largest_trace};
use super::{fully_traced, scenario};
use crate::traceparent::{PARENT, TRACE, under_parent};

on_each_hip!(
    traceparent_and_tracestate_give_the_parent,
    an_unsampled_parent_exports_no_span_and_still_counts,
    without_a_parent_activity_roots_cover_the_work,
    a_full_trace_continues_in_one_that_links_to_it,
    forked_workers_share_no_id_despite_the_same_random_state,
    a_child_forked_after_hip_started_repeats_nothing,
);

fn traceparent_and_tracestate_give_the_parent(hip: &Hip) {
    for detail in ["all", "auto"] {
        let run = under_parent(scenario(hip, "call_scenarios", "every_kind"), true)
            .env("TRACESTATE", "acme=1,other=b");
        let run = run.detail(detail).succeed();
        let telemetry = run.telemetry();
        assert_launches_match(&telemetry, &run.ledger());
        for span in &telemetry.spans {
            assert_eq!((span.trace_id, telemetry.top(span).parent_id), (TRACE, Some(PARENT)), "{span:?}");
            assert_eq!((&*span.trace_state, span.flags & 1), ("acme=1,other=b", 1), "{span:?}");
        }
    }
}

fn an_unsampled_parent_exports_no_span_and_still_counts(hip: &Hip) {
    let telemetry = under_parent(scenario(hip, "call_scenarios", "every_kind"), false)
        .detail("auto")
        .succeed()
        .telemetry();
    assert!(telemetry.spans.is_empty(), "{}", telemetry.tree());
    assert_eq!(telemetry.total("rocm.kernel.launches", &[]), 5.0);
    assert_eq!(telemetry.record_counts().get("kernel", "skipped"), 5);
}

fn without_a_parent_activity_roots_cover_the_work(hip: &Hip) {
    let mut running = scenario(hip, "call_scenarios", "on_request").spawn();
    running.send_line("launch");
    // An idle thread's root is exported while the program lives.
    running.wait_until(|seen| seen.of_type("kernel").len() == 1 && seen.orphans().is_empty());
    running.send_line("launch");
    let telemetry = running.succeed().telemetry();
    for span in &telemetry.spans {
        let root = telemetry.top(span);
        assert_eq!((&*root.name, root.span_type(), root.parent_id), ("gpu activity", "activity", None));
        assert!(root.start <= span.start && span.end <= root.end, "{root:?} does not cover {span:?}");
    }
    let roots = telemetry.of_type("activity");
    assert!(roots.len() >= 2 && roots[0].links.is_empty());
    assert!(roots.windows(2).all(|pair| pair[1].links == [(pair[0].trace_id, pair[0].id)]), "{roots:?}");
}

fn a_full_trace_continues_in_one_that_links_to_it(hip: &Hip) {
    let run = fully_traced(hip.program("launch_burst").run().args(["1", "6000"])).kernel_time(1_000, 10);
    let run = under_parent(run, true).succeed();
    let telemetry = run.telemetry();
    assert_launches_match(&telemetry, &run.ledger());
    assert!((2_500..=5_000).contains(&largest_trace(&telemetry)));
    let thread = telemetry.named("hipLaunchKernel")[0].int("thread.id");
    let mut roots = telemetry.of_type("activity");
    roots.retain(|root| root.int("thread.id") == thread);
    assert!(roots.len() >= 2);
    let mut previous = (TRACE, PARENT);
    for root in roots {
        assert_eq!(root.links, [previous]);
        previous = (root.trace_id, root.id);
    }
}

/// Reading the telemetry fails if a span id comes twice.
fn forked_workers_share_no_id_despite_the_same_random_state(hip: &Hip) {
    let run = scenario(hip, "lifetime_scenarios", "forked_workers").succeed();
    let telemetry = run.telemetry();
    assert_launches_match(&telemetry, &run.ledger());
    let kernels = telemetry.of_type("kernel");
    let traces: BTreeSet<_> = kernels.iter().map(|kernel| kernel.trace_id).collect();
    let instances: BTreeSet<_> = kernels.iter().map(|it| it.resource.text("service.instance.id")).collect();
    assert_eq!((traces.len(), instances.len()), (4, 4));
}

fn a_child_forked_after_hip_started_repeats_nothing(hip: &Hip) {
    let run = scenario(hip, "lifetime_scenarios", "forked_late").succeed();
    assert_launches_match(&run.telemetry(), &run.ledger());
    assert_eq!(run.messages(), [""; 0]);
}
