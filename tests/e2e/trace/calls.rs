//! Calls by name, with their arguments, their status and the work that they queue.

use rocm_otel_harness::{Hip, Receiver, Span, Transport, on_each_hip};

use super::checks::{assert_launches_match, assert_record_counts_match, is_the_programs, parent};
use super::scenario;
use crate::traceparent::under_parent;

on_each_hip!(
    each_transport_carries_the_same_tree,
    each_copy_and_fill_is_under_its_call_with_its_bytes_and_direction,
    a_copy_of_pinned_memory_has_its_direction_when_the_call_names_none,
    a_call_that_hip_makes_is_under_the_one_that_made_it,
    a_failed_call_has_its_error_and_the_program_sees_the_same,
    a_call_that_a_capture_rejects_is_an_error_though_hip_sets_no_last_error,
);

fn each_transport_carries_the_same_tree(hip: &Hip) {
    let shown = [
        "rocm.stream.id",
        "rocm.memory.bytes",
        "rocm.memory.type",
        "rocm.copy.bytes",
        "rocm.fill.bytes",
        "rocm.kernel.grid_size",
        "rocm.kernel.workgroup_size",
        "rocm.kernel.category",
    ];
    for transport in Transport::ALL.map(Some).into_iter().chain([None]) {
        let receiver = Receiver::start();
        let run = under_parent(scenario(hip, "call_scenarios", "every_kind"), true);
        let run = transport.into_iter().fold(run, |run, it| run.export_to(&receiver, it)).succeed();
        let telemetry = if transport.is_some() { receiver.telemetry() } else { run.telemetry() };
        assert_launches_match(&telemetry, &run.ledger());
        assert!(telemetry.of_type("api").iter().all(|call| call.int("thread.id") == i64::from(run.pid)));
        let tree = telemetry.tree().attributes(&shown).only(is_the_programs).to_string();
        insta::allow_duplicates! {
            insta::assert_snapshot!("every_kind", tree.replace(" (parent not exported)", ""));
        }
    }
}

fn each_copy_and_fill_is_under_its_call_with_its_bytes_and_direction(hip: &Hip) {
    assert_transfers_are_as_printed(hip, "transfers");
}

fn a_copy_of_pinned_memory_has_its_direction_when_the_call_names_none(hip: &Hip) {
    assert_transfers_are_as_printed(hip, "pinned_by_default");
}

/// Their lengths are not compared: one copy may be several operations of the device, or a kernel.
fn assert_transfers_are_as_printed(hip: &Hip, name: &str) {
    let run = scenario(hip, "call_scenarios", name).gpus(2).succeed();
    let telemetry = run.telemetry();
    let mut calls = telemetry.of_type("api");
    calls.retain(|call| call.name.starts_with("hipMemcpy") || call.name.starts_with("hipMemset"));
    let describe = |call: &&Span| {
        let work = telemetry.children(call).into_iter().map(|work| {
            assert_eq!(work.gpu(), Some(0), "{work:?}");
            let bytes = work.get(&format!("rocm.{}.bytes", work.span_type()));
            format!("{} of {}", work.name, bytes.map_or("no size".into(), ToString::to_string))
        });
        format!("{}: {}", call.name, work.collect::<Vec<_>>().join(" and "))
    };
    let (found, issued): (Vec<_>, Vec<_>) =
        (calls.iter().map(describe).collect(), run.stdout.lines().collect());
    assert_eq!(found.len(), issued.len());
    let wrong: Vec<_> =
        found.iter().zip(&issued).enumerate().filter(|(_, (found, issued))| found != *issued).collect();
    assert!(wrong.is_empty(), "found, and issued: {wrong:#?}");
    assert_eq!(telemetry.of_type("copy").len() + telemetry.of_type("fill").len(), issued.len());
    assert!(telemetry.of_type("kernel").is_empty(), "HIP's own kernels were exported: {telemetry:?}");
    for direction in ["host_to_device", "device_to_host", "device_to_device"] {
        let sizes = issued.iter().filter_map(|line| line.split_once(&format!("{direction} of ")));
        let bytes: f64 = sizes.map(|(_, size)| size.parse::<f64>().unwrap()).sum();
        assert_eq!(
            telemetry.total("rocm.copy.io", &[("rocm.copy.direction", direction)]),
            bytes,
            "{direction}"
        );
    }
    assert_record_counts_match(&telemetry);
}

fn a_call_that_hip_makes_is_under_the_one_that_made_it(hip: &Hip) {
    // Once a pool's heap is full, HIP 7.2 asks itself how much memory is free.
    let run = scenario(hip, "call_scenarios", "nested").succeed();
    let telemetry = run.telemetry();
    assert_launches_match(&telemetry, &run.ledger());
    let inner = telemetry.named("hipMemGetInfo");
    assert_eq!(inner.is_empty(), hip.is_before(7, 0), "{}", telemetry.tree());
    for call in inner {
        let outer = parent(&telemetry, call);
        assert!(outer.name.starts_with("hipMalloc") && call.end <= outer.end, "{}", telemetry.tree());
    }
    let failed = telemetry.only("hipMallocAsync").error.is_some();
    assert_eq!(failed, run.stdout != "0\n", "the inner call's status was taken for the outer one's");
    assert_eq!(parent(&telemetry, telemetry.only("hipLaunchKernel")).span_type(), "activity");
}

fn a_failed_call_has_its_error_and_the_program_sees_the_same(hip: &Hip) {
    let untraced = hip.program("call_scenarios").run().arg("failures").succeed();
    for detail in ["all", "auto"] {
        let run = scenario(hip, "call_scenarios", "failures").detail(detail).succeed();
        assert_eq!(run.stdout, untraced.stdout, "under {detail}");
        let telemetry = run.telemetry();
        assert_launches_match(&telemetry, &run.ledger());
        let failed = telemetry.spans.iter().filter(|span| span.error.is_some());
        let failed: Vec<_> = failed.map(|call| (&*call.name, call.text("error.type"))).collect();
        let bad_launch =
            if hip.is_before(7, 0) { "hipErrorInvalidValue" } else { "hipErrorInvalidConfiguration" };
        let expected = [
            ("hipSetDevice", "hipErrorInvalidDevice"),
            ("hipMalloc", "hipErrorOutOfMemory"),
            ("hipLaunchKernel", bad_launch),
            ("hipMemcpy", "hipErrorInvalidValue"),
            ("hipMalloc", "hipErrorInvalidValue"),
            ("hipMalloc", "hipErrorInvalidValue"),
        ];
        assert_eq!(failed, expected, "under {detail}");
        assert_eq!(telemetry.total("rocm.api.errors", &[]), failed.len() as f64);
        assert_eq!(telemetry.total("rocm.kernel.launches", &[]), 1.0);
    }
}

fn a_call_that_a_capture_rejects_is_an_error_though_hip_sets_no_last_error(hip: &Hip) {
    for state in ["empty", "with_nodes", "invalid", "failed"] {
        let control = hip.program("capture_rejections").run().arg(state).succeed();
        let run = scenario(hip, "capture_rejections", state).succeed();
        assert_eq!(run.stdout, control.stdout, "{state}");
        let telemetry = run.telemetry();
        let mut failed: Vec<_> = telemetry.spans.iter().filter(|span| span.error.is_some()).collect();
        failed.sort_by_key(|call| call.start);
        let found: Vec<_> = failed.iter().map(|call| (&*call.name, call.text("error.type"))).collect();
        let lines = run.stdout.lines().filter(|line| !line.starts_with('#'));
        let wanted: Vec<_> = lines.map(|line| line.split_once(' ').unwrap()).collect();
        // HIP does not say why a valid capture has rejected a call's arguments.
        let agree = |(found, wanted): (&(&str, &str), &(&str, &str))| {
            found == wanted || (*found == (wanted.0, "hipErrorUnknown") && !wanted.1.contains("Capture"))
        };
        assert!(
            found.len() == wanted.len() && found.iter().zip(&wanted).all(agree),
            "{state}: {found:?} for {wanted:?}"
        );
        assert_eq!(telemetry.total("rocm.api.errors", &[]), wanted.len() as f64, "{state}");
        // Only once the capture is over do the two blocking copies succeed.
        assert_eq!(
            telemetry.total("rocm.copy.io", &[]),
            if state == "failed" { 2_000.0 } else { 0.0 },
            "{state}"
        );
    }
}
