//! The same program gives the same telemetry from either source, and it agrees with the device's ledger.

use std::collections::BTreeSet;

use rocm_otel_harness::{Finished, Sdk, Span, Telemetry, on_each_sdk};

use super::{FROM_SDK, launched, scenario};
use crate::trace::checks::{
    assert_launches_match, assert_record_counts_match, assert_sequence_matches, is_the_programs, parent,
};
use crate::traceparent::under_parent;
use crate::workload::{Budgeted, KERNELS, all_executed, assert_close, executed, seconds, series};

/// These differ from run to run, so only their presence is compared.
const VARYING: [&str; 5] =
    ["thread.id", "rocm.correlation_id", "rocm.queue.delay", "rocm.event.id", "rocm.graph.id"];

on_each_sdk!(calls_kernels_and_copies_are_the_same);
on_each_sdk!(oldest and newest:
    each_transfer_is_one_span_however_hip_does_it,
    failures_are_the_same_and_the_program_sees_them_as_before,
    graphs_are_the_same,
    each_gpu_has_the_same_resource,
    counts_are_exact_and_time_is_estimated_from_a_sample,
    launches_from_many_threads_get_their_kernels_or_count_them_lost,
    launches_into_a_full_queue_all_get_their_kernels,
);

/// The tree, with every attribute and each GPU's resource.
fn describe(telemetry: &Telemetry) -> String {
    let varies = |key: &str| VARYING.contains(&key);
    let keys: BTreeSet<_> = telemetry.spans.iter().flat_map(|span| span.iter().map(|(key, _)| key)).collect();
    // HIP numbers its own queues, and the SDK ROCr's.
    let shown: Vec<_> = keys.iter().copied().filter(|key| !varies(key) && *key != "rocm.queue.id").collect();
    let details = |span: &Span| {
        let present = span.iter().map(|(key, _)| key).filter(|key| varies(key) && *key != "rocm.queue.delay");
        let gpu =
            ["hw.id", "hw.model", "rocm.gpu.pci_address", "service.name"].map(|key| span.resource.get(key));
        format!("{} {:?} {} links {gpu:?}\n", span.name, present.collect::<Vec<_>>(), span.links.len())
    };
    let details: BTreeSet<_> =
        telemetry.spans.iter().filter(|span| is_the_programs(span)).map(details).collect();
    telemetry.tree().attributes(&shown).only(is_the_programs).to_string() + &String::from_iter(details)
}

/// Runs a scenario with each source, compares everything that should be equal, and returns the SDK's run.
#[track_caller]
fn compare(sdk: &Sdk, program: &str, name: &str, gpus: u32) -> (Finished, Telemetry) {
    let [(by_hip, expected), (by_sdk, found)] = ["hip", "sdk"].map(|source| {
        let run = scenario(sdk, program, name, &["--source", source, "--detail", "all"]);
        let run = under_parent(run.gpus(gpus), true).succeed();
        let telemetry = run.telemetry();
        (run, telemetry)
    });
    let (found_text, expected_text) = (describe(&found), describe(&expected));
    let first = found_text.lines().zip(expected_text.lines()).find(|(found, expected)| found != expected);
    assert!(
        found_text == expected_text,
        "{first:#?}\nfrom the SDK:\n{found_text}\nfrom HIP:\n{expected_text}"
    );
    assert_eq!(by_sdk.stdout, by_hip.stdout);
    assert_eq!(by_sdk.messages(), [""; 0]);
    for metric in [
        "rocm.kernel.launches",
        "rocm.graph.launches",
        "rocm.copy.io",
        "rocm.api.errors",
        "rocm.memory.usage",
    ] {
        assert_eq!(found.total(metric, &[]), expected.total(metric, &[]), "{metric}");
    }
    (by_sdk, found)
}

fn calls_kernels_and_copies_are_the_same(sdk: &Sdk) {
    let (run, telemetry) = compare(sdk, "call_scenarios", "every_kind", 1);
    assert_launches_match(&telemetry, &run.ledger());
    assert!(telemetry.of_type("kernel").iter().all(|kernel| kernel.get("rocm.queue.id").is_some()));
}

fn each_transfer_is_one_span_however_hip_does_it(sdk: &Sdk) {
    let (run, telemetry) = compare(sdk, "call_scenarios", "transfers", 2);
    assert_eq!(telemetry.of_type("copy").len() + telemetry.of_type("fill").len(), run.stdout.lines().count());
    assert_record_counts_match(&telemetry);
}

fn failures_are_the_same_and_the_program_sees_them_as_before(sdk: &Sdk) {
    let (run, telemetry) = compare(sdk, "call_scenarios", "failures", 1);
    assert_eq!(telemetry.spans.iter().filter(|span| span.error.is_some()).count(), 6);
    assert_eq!(run.stdout, sdk.hip.program("call_scenarios").run().arg("failures").succeed().stdout);
}

fn graphs_are_the_same(sdk: &Sdk) {
    for name in ["alternating", "updated"] {
        let (run, telemetry) = compare(sdk, "graph_scenarios", name, 1);
        assert_sequence_matches(&telemetry, &run.ledger());
    }
}

fn each_gpu_has_the_same_resource(sdk: &Sdk) {
    let (run, telemetry) = compare(sdk, "call_scenarios", "each_gpu", 3);
    assert_launches_match(&telemetry, &run.ledger());
}

fn counts_are_exact_and_time_is_estimated_from_a_sample(sdk: &Sdk) {
    let commands = ["mixed 6000", "record 4 0", "replay 50", "misfire 3", "copy 1 4096 600", "sync"];
    let run = launched(sdk, FROM_SDK, &commands).budget(0, 0).kernel_time(1_000, 10).succeed();
    let (telemetry, ledger) = (run.telemetry(), run.ledger());
    for (kernel, name) in KERNELS.iter().enumerate() {
        let launches = series(&telemetry, "rocm.kernel.launches", kernel).map_or(0.0, |point| point.number());
        assert_eq!(launches, executed(&ledger, kernel).len() as f64, "{name}");
    }
    assert_close(telemetry.total("rocm.kernel.time", &[]), seconds(&all_executed(&ledger)), 0.1);
    assert_eq!(telemetry.total("rocm.copy.io", &[]), 4096.0 * 600.0);
    let record_counts = telemetry.record_counts();
    let recorded = |span_type| {
        ["exported", "skipped"].map(|outcome| record_counts.get(span_type, outcome)).iter().sum::<u64>()
    };
    assert_eq!(
        [recorded("kernel"), recorded("copy")],
        [all_executed(&ledger).len() as u64, 600],
        "{record_counts:?}"
    );
    assert_eq!(record_counts.total("lost"), 0);
}

/// Their streams share queues, and those that are not timed stop the context that the others need.
fn launches_from_many_threads_get_their_kernels_or_count_them_lost(sdk: &Sdk) {
    let run = launched(sdk, FROM_SDK, &["threads 6 600"]).budget(200, 1_500).env("GPU_MAX_HW_QUEUES", "2");
    // When threads race with kernels of the same name and grid, about one launch in a hundred is left
    // unmatched. No launch may get a wrong kernel.
    assert_launches_have_their_kernels(&run.succeed(), 0.1);
}

/// ROCr then submits a kernel during a later launch, or from a thread of its own.
fn launches_into_a_full_queue_all_get_their_kernels(sdk: &Sdk) {
    let run = launched(sdk, FROM_SDK, &["mixed 600", "sync"]).env("ROC_AQL_QUEUE_SIZE", "64");
    assert_launches_have_their_kernels(&run.kernel_time(500_000, 0).succeed(), 0.0);
}

#[track_caller]
fn assert_launches_have_their_kernels(run: &Finished, may_lose: f64) {
    let telemetry = run.telemetry();
    assert_eq!(telemetry.total("rocm.kernel.launches", &[]), all_executed(&run.ledger()).len() as f64);
    let (kernels, launches) = (telemetry.of_type("kernel"), telemetry.named("hipLaunchKernel"));
    let (record_counts, lost) = (telemetry.record_counts(), launches.len() - kernels.len());
    assert!(launches.len() >= 600 && lost as f64 <= may_lose * launches.len() as f64, "{record_counts:?}");
    assert_eq!(record_counts.total("lost"), lost as u64);
    for kernel in kernels {
        assert_eq!(parent(&telemetry, kernel).text("rocm.kernel.short_name"), kernel.name);
    }
}

#[test]
fn a_large_graph_does_not_overflow_rocr_7_2() {
    Sdk::test("1", |sdk| {
        let run = launched(sdk, FROM_SDK, &["record 1000 0", "replay 20"]).budget(0, 0).succeed();
        assert_eq!(run.telemetry().total("rocm.kernel.launches", &[]), 20_000.0);
        let exposed = launched(sdk, FROM_SDK, &[]).env("DEBUG_HIP_GRAPH_SEGMENT_SCHEDULING", "1").succeed();
        assert!(
            matches!(exposed.messages()[..], [it] if it.contains("crashes ROCm 7.2")),
            "{}",
            exposed.stderr
        );
    });
}
