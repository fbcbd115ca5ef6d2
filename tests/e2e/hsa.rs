//! Scratch memory and HSA calls, through the tools interface of the real ROCr.

use std::time::Duration;

use rocm_otel_harness::{Hip, Ledger, Operation, Run, Span, Telemetry, on_each_hip};

/// The virtual GPU's scratch slots: 32 waves of 64 work-items on each of 104 compute units.
const SCRATCH_SLOTS: u64 = 104 * 32 * 64;
/// What the bridge's clock and the harness's reading of it may differ by.
const SLACK_NS: u64 = 1_000_000;

on_each_hip!(
    the_virtual_gpu_asks_for_scratch_when_a_kernel_needs_more_than_its_queue_has,
    each_change_of_scratch_is_a_span_under_the_launch_that_caused_it,
    scratch_usage_is_exact_when_no_span_is_exported,
    hsa_calls_are_traced_only_on_request_and_then_under_their_hip_calls,
    hsa_calls_are_counted_exactly_and_exported_with_their_hip_calls_under_sampling,
    a_program_without_hip_has_its_hsa_calls_and_scratch_traced,
    hip_that_is_opened_after_rocr_has_started_is_traced_to_its_exit,
    a_late_completion_thread_does_not_deadlock_replays_that_are_queued_ahead,
);

fn scenario(hip: &Hip, name: &str) -> Run {
    hip.program("hsa_scenarios").run().arg(name).env("VGPU_SCRATCH", "1")
}

fn is_hsa(span: &Span) -> bool {
    span.name.starts_with("hsa_")
}

fn scratch(telemetry: &Telemetry, name: &str) -> Vec<Span> {
    let mut spans: Vec<Span> = telemetry.named(name).into_iter().cloned().collect();
    spans.sort_by_key(|span| span.start);
    spans
}

/// ROCr rounds each work-item's share up to 16 bytes.
fn bytes_for(request: &Operation) -> u64 {
    request.size.next_multiple_of(16) * SCRATCH_SLOTS
}

/// How many frees are reported for the two blocks that `spills` outgrows. ROCr 6.3 reports neither.
fn replaced_blocks_reported(hip: &Hip) -> usize {
    if hip.is_before(7, 0) { 0 } else { 2 }
}

fn the_virtual_gpu_asks_for_scratch_when_a_kernel_needs_more_than_its_queue_has(hip: &Hip) {
    let ledger = scenario(hip, "spills").succeed().ledger();
    let next_kernel = |request: &Operation| ledger.kernels.iter().find(|kernel| kernel.begin >= request.end);
    let served: Vec<_> =
        ledger.scratch.iter().map(|request| next_kernel(request).unwrap().size / 64).collect();
    assert_eq!(served, [1001, 1003, 1005, 1006, 1007]);
}

fn each_change_of_scratch_is_a_span_under_the_launch_that_caused_it(hip: &Hip) {
    let run =
        scenario(hip, "spills").gpus(2).env("HSA_TOOLS_LIB", hip.plugin("other_hsa_tool")).traced().succeed();
    assert_eq!(run.stdout.matches("allocated").count(), 5, "another tool keeps its events");
    let (telemetry, requests, boot) = (run.telemetry(), run.ledger().scratch, Ledger::boot_time());
    let describe = |span: &Span| {
        let launch = telemetry.parent(span).unwrap();
        assert_eq!((&*launch.name, span.gpu()), ("hipModuleLaunchKernel", Some(1)));
        let children = telemetry.children(launch);
        let kernel = children.iter().find(|child| child.span_type() == "kernel").unwrap();
        let once = span.attributes.get("rocm.scratch.use_once").is_some();
        (kernel.int("rocm.kernel.grid_size") / 64, once)
    };
    let (allocations, frees) = (scratch(&telemetry, "scratch allocate"), scratch(&telemetry, "scratch free"));
    let reported: Vec<_> = allocations.iter().map(describe).collect();
    assert_eq!(reported, [(1001, false), (1003, false), (1005, true), (1006, true), (1007, false)]);
    for (span, request) in allocations.iter().zip(&requests) {
        assert!((boot + request.begin - SLACK_NS..boot + request.end + SLACK_NS).contains(&span.start));
        if !describe(span).1 {
            assert_eq!(span.int("rocm.scratch.bytes") as u64, bytes_for(request));
        }
    }
    let (once, kept): (Vec<_>, Vec<_>) = frees.iter().take(4).map(describe).partition(|(_, once)| *once);
    assert_eq!(once, [(1005, true), (1006, true)]);
    assert_eq!(kept, [(1003, false), (1005, false)][..replaced_blocks_reported(hip)]);
    assert!(telemetry.spans.iter().all(|span| !is_hsa(span)) && run.messages().is_empty());
}

fn scratch_usage_is_exact_when_no_span_is_exported(hip: &Hip) {
    let run = scenario(hip, "spills").traced().detail("metrics").env("OTEL_METRIC_EXPORT_INTERVAL", "50");
    let mut program = run.spawn();
    program.expect_line("holding");
    let held = bytes_for(program.ledger().scratch.last().unwrap());
    let telemetry = program.wait_until(|telemetry| {
        telemetry.total("rocm.otel.records", &[("rocm.span.type", "scratch")])
            == (7 + replaced_blocks_reported(hip)) as f64
            && telemetry.total("rocm.scratch.usage", &[]) == held as f64
    });
    assert!(telemetry.spans.is_empty());
    program.succeed();
}

fn hsa_calls_are_traced_only_on_request_and_then_under_their_hip_calls(hip: &Hip) {
    let launches = || scenario(hip, "launches").arg("10");
    let plain = launches().launched(&["--detail", "all"]).succeed().telemetry();
    assert!(!plain.spans.iter().any(is_hsa));

    let telemetry = launches().launched(&["--detail", "all", "--hsa-calls"]).succeed().telemetry();
    let inner = |outer: &Span, name: &str| -> Vec<&Span> {
        telemetry.children(outer).into_iter().filter(|span| span.name == name).collect()
    };
    let mut mallocs = telemetry.named("hipMalloc");
    mallocs.sort_by_key(|span| span.start);
    let [allocation] = inner(mallocs[0], "hsa_amd_memory_pool_allocate")[..] else {
        panic!("{}", telemetry.tree())
    };
    assert!(mallocs[0].start <= allocation.start && allocation.end <= mallocs[0].end);
    assert_eq!(allocation.text("rocm.api.domain"), "hsa");

    assert_eq!(telemetry.named("hipLaunchKernel").len(), 10);
    for launch in telemetry.named("hipLaunchKernel") {
        assert!(!inner(launch, "hsa_signal_store_screlease").is_empty(), "a launch rings the doorbell");
        assert_eq!(inner(launch, "gemm").len(), 1);
    }
    assert!(telemetry.orphans().is_empty());
    let hip_calls =
        |telemetry: &Telemetry| telemetry.of_type("api").iter().filter(|span| !is_hsa(span)).count();
    assert_eq!(hip_calls(&telemetry), hip_calls(&plain));
}

fn hsa_calls_are_counted_exactly_and_exported_with_their_hip_calls_under_sampling(hip: &Hip) {
    const LAUNCHES: usize = 20_000;
    let run = scenario(hip, "launches").arg(LAUNCHES.to_string()).traced().env("ROCM_OTEL_HSA_CALLS", "true");
    let telemetry = run.env("ROCM_OTEL_SPAN_BURST", "2000").succeed().telemetry();
    let doorbells = telemetry.total("rocm.api.calls", &[("rocm.api.name", "hsa_signal_store_screlease")]);
    assert!(doorbells >= LAUNCHES as f64, "{doorbells}");

    let launches = telemetry.named("hipLaunchKernel");
    assert!((1..LAUNCHES / 2).contains(&launches.len()), "{}", launches.len());
    for launch in launches.iter().filter(|launch| launch.attributes.get("rocm.sampling.reason").is_none()) {
        assert!(telemetry.children(launch).iter().any(|span| span.name == "hsa_signal_store_screlease"));
    }
    assert!(telemetry.orphans().is_empty() && telemetry.named("hsa_signal_load_relaxed").is_empty());
    let recorded = telemetry.total("rocm.otel.records", &[("rocm.span.type", "api")]);
    assert_eq!(recorded, telemetry.total("rocm.api.calls", &[]));
}

fn a_program_without_hip_has_its_hsa_calls_and_scratch_traced(hip: &Hip) {
    let program = || hip.hsa_program("hsa_only.cpp").run().env("VGPU_SCRATCH", "1").traced();
    let sessions = if hip.is_before(6, 4) { 2 } else { 1 };
    let run = program().detail("all").env("ROCM_OTEL_HSA_CALLS", "true").succeed();
    let telemetry = run.telemetry();
    let mut calls = telemetry.of_type("api");
    calls.sort_by_key(|span| span.start);
    let describe = |span: &&Span| {
        let parent = &telemetry.parent(span).unwrap().name;
        let indent = if parent == "gpu activity" { "" } else { "  " };
        let error = span.attributes.get("error.type").map(|_| format!(" {}", span.text("error.type")));
        format!("{indent}{}{}", span.name, error.unwrap_or_default())
    };
    // The iteration that an exception ended has no span, and no later call is nested under it.
    let session = [
        "hsa_iterate_agents",
        "  hsa_agent_get_info",
        "  hsa_agent_get_info",
        "hsa_queue_create HSA_STATUS_ERROR_INVALID_ARGUMENT",
        "hsa_queue_create",
        "hsa_signal_create",
        "hsa_queue_add_write_index_relaxed",
        "hsa_signal_store_screlease",
        "hsa_signal_wait_scacquire",
        "hsa_queue_destroy",
        "hsa_shut_down",
    ];
    assert_eq!(calls.iter().map(describe).collect::<Vec<_>>(), session.repeat(sessions));
    assert_eq!(telemetry.total("rocm.api.errors", &[]), sessions as f64);
    assert!(run.messages().is_empty(), "{:?}", run.messages());

    let telemetry = program().succeed().telemetry();
    let allocations = scratch(&telemetry, "scratch allocate");
    let reported: Vec<_> =
        allocations.iter().map(|span| (span.int("rocm.scratch.bytes") as u64, span.gpu())).collect();
    assert_eq!(reported, [(128 * SCRATCH_SLOTS, Some(0))].repeat(sessions));
    assert_eq!(telemetry.latest("rocm.scratch.usage")[0].number(), 0.0);
    assert!(telemetry.of_type("api").is_empty());
}

fn hip_that_is_opened_after_rocr_has_started_is_traced_to_its_exit(hip: &Hip) {
    let telemetry = hip
        .hsa_program("hip_after_hsa")
        .run()
        .traced()
        .env("ROCM_OTEL_HSA_CALLS", "true")
        .succeed()
        .telemetry();
    assert_eq!(telemetry.parent(telemetry.only("gemm")).unwrap().name, "hipModuleLaunchKernel");
}

fn a_late_completion_thread_does_not_deadlock_replays_that_are_queued_ahead(hip: &Hip) {
    let run = scenario(hip, "replays_ahead").preload(hip.plugin("slow_completion")).traced().detail("all");
    let telemetry = run.timeout(Duration::from_secs(60)).succeed().telemetry();
    assert_eq!(
        telemetry
            .total("rocm.otel.records", &[("rocm.span.type", "kernel"), ("rocm.otel.outcome", "exported")]),
        500.0
    );
}
