//! A request's summary and its synchronisations' links, compared with the ledger.

use rocm_otel_harness::{Hip, Ledger, Span, Telemetry, on_each_hip, requests};

on_each_hip!(
    the_breakdown_matches_the_ledger,
    overlapping_streams_are_counted_once,
    a_synchronisation_links_to_the_work_that_it_waited_for,
    a_call_that_blocks_is_a_wait_whatever_its_name,
);

/// The error of converting between the device's clock and the host's, in seconds. It leaves no margin for
/// scheduling delays.
const TOLERANCE: f64 = 0.001;

struct Outcome {
    telemetry: Telemetry,
    ledger: Ledger,
}

impl Outcome {
    fn of(hip: &Hip, scenario: &str) -> Self {
        let run = hip.program("why_slow").run().arg(scenario).kernel_time(0, 312_500);
        let finished = run.env("ROCM_OTEL_KERNEL_CATEGORIES", "collective=softmax").traced().succeed();
        Self { telemetry: finished.telemetry(), ledger: finished.ledger() }
    }

    /// When the device began and ended the kernel of this many workgroups, on the spans' clock.
    fn ran(&self, blocks: u64) -> (u64, u64) {
        let kernel = self.ledger.kernels.iter().find(|kernel| kernel.size == blocks * 64).unwrap();
        let boot = Ledger::boot_time();
        (boot + kernel.begin, boot + kernel.end)
    }

    fn kernel(&self, blocks: u64) -> &Span {
        let has_grid = |span: &&Span| span.int("rocm.kernel.grid_size") as u64 == blocks * 64;
        self.telemetry.of_type("kernel").into_iter().find(has_grid).unwrap()
    }

    fn launch(&self, blocks: u64) -> &Span {
        self.telemetry.parent(self.kernel(blocks)).unwrap()
    }
}

fn seconds((from, to): (u64, u64)) -> f64 {
    to.saturating_sub(from) as f64 / 1e9
}

#[track_caller]
fn assert_time(summary: &Span, part: &str, least: f64, most: f64) {
    let time = summary.float(&format!("rocm.summary.{part}_time"));
    assert!(
        (least - TOLERANCE..=most + TOLERANCE).contains(&time),
        "{part}: {least} to {most} in {summary:?}"
    );
}

#[track_caller]
fn assert_parts_add_up(summary: &Span) {
    let parts = ["kernel", "collective", "copy", "queue", "idle"];
    let total: f64 = parts.iter().map(|part| summary.float(&format!("rocm.summary.{part}_time"))).sum();
    assert!((total - seconds((summary.start, summary.end))).abs() < 1e-6, "{summary:?}");
}

fn the_breakdown_matches_the_ledger(hip: &Hip) {
    let outcome = Outcome::of(hip, "queued");
    let summary = requests::child(&outcome.telemetry, 2, "gpu summary");
    let counts =
        ["calls", "kernels", "copies", "copy_bytes"].map(|name| summary.int(&format!("rocm.summary.{name}")));
    assert_eq!(counts, [7, 3, 1, 8 << 20]);
    assert_parts_add_up(summary);

    let kernels = seconds(outcome.ran(2001)) + seconds(outcome.ran(501));
    assert!((kernels - 0.05).abs() < TOLERANCE, "the device took {kernels} s");
    assert_time(summary, "kernel", kernels, kernels);
    assert_time(summary, "collective", seconds(outcome.ran(1001)), seconds(outcome.ran(1001)));

    let trace = requests::trace(&outcome.telemetry, 2);
    let copy = trace.iter().find(|span| span.span_type() == "copy").unwrap();
    let copying =
        outcome.ledger.copies.iter().filter(|copy| copy.size >= 1 << 20).map(|copy| copy.duration());
    assert_time(summary, "copy", seconds((0, copying.sum())), seconds((copy.start, copy.end)));

    // It waited for all that was left of the other request's kernel, and only while it had work queued.
    let behind = seconds((outcome.launch(2001).end, outcome.ran(15001).1));
    let pending = seconds((outcome.launch(2001).start, outcome.ran(2001).0))
        + seconds((outcome.launch(501).start, outcome.ran(501).0))
        + seconds((outcome.ran(501).1, outcome.ran(1001).0))
        + seconds((outcome.telemetry.parent(copy).unwrap().start, copy.start));
    assert_time(summary, "queue", behind, pending);
    assert_time(summary, "idle", seconds((outcome.ran(2001).1, outcome.launch(501).start)), f64::INFINITY);

    let waits = trace.iter().filter(|span| span.name == "hipStreamSynchronize").map(|span| span.duration());
    let waited = seconds((0, waits.sum()));
    assert_time(summary, "wait", waited, waited);

    let shown = |name| summary.get(&format!("rocm.summary.{name}")).unwrap().to_string();
    assert_eq!(shown("top_kernels"), "[gemm, softmax, flash_attention_fwd]");
    assert_eq!(shown("top_categories"), "[gemm, collective, attention]");
    assert_eq!([shown("top_kernel"), shown("top_category")], ["gemm", "gemm"]);
}

fn overlapping_streams_are_counted_once(hip: &Hip) {
    let outcome = Outcome::of(hip, "overlapping");
    let summary = requests::child(&outcome.telemetry, 1, "gpu summary");
    assert_parts_add_up(summary);
    let (one, other) = (outcome.ran(10001), outcome.ran(10003));
    let both = seconds((one.0.max(other.0), one.1.min(other.1)));
    let busy = seconds(one) + seconds(other) - both;
    let reported = summary.float("rocm.summary.kernel_time") + summary.float("rocm.summary.collective_time");
    assert!((reported - busy).abs() < TOLERANCE, "{busy} s, {both} s of them shared, against {summary:?}");
}

fn a_synchronisation_links_to_the_work_that_it_waited_for(hip: &Hip) {
    let outcome = Outcome::of(hip, "waits");
    let cases: [(_, _, &[u64]); 3] = [
        (1, "hipStreamSynchronize", &[5001]),
        (2, "hipEventSynchronize", &[5005]),
        (3, "hipDeviceSynchronize", &[10009, 10011]),
    ];
    for (request, call, awaited) in cases {
        let call = requests::child(&outcome.telemetry, request, call);
        let awaited: Vec<_> = awaited.iter().map(|&blocks| outcome.kernel(blocks)).collect();
        // On a busy machine, a kernel may be over before the call begins. It then needs no link.
        for kernel in awaited.iter().filter(|kernel| seconds((call.start, kernel.end)) > TOLERANCE) {
            assert!(call.links.contains(&(kernel.trace_id, kernel.id)), "{call:?} has no link to {kernel:?}");
        }
        for link in &call.links {
            let is_awaited = awaited.iter().any(|kernel| (kernel.trace_id, kernel.id) == *link);
            assert!(is_awaited, "{} links to {:?}", call.name, outcome.telemetry.span(link.1));
        }
    }
}

fn a_call_that_blocks_is_a_wait_whatever_its_name(hip: &Hip) {
    let outcome = Outcome::of(hip, "blocked");
    let summary = |request| requests::child(&outcome.telemetry, request, "gpu summary");
    let calls =
        ["hipMemcpyAsync", "hipMemcpy", "hipMemcpyAsync", "hipMemset", "hipFree", "hipHostUnregister"];
    for (request, name) in (1..).zip(calls) {
        let call = requests::child(&outcome.telemetry, request, name);
        let behind = seconds((call.start, outcome.ran(3001 + 2 * request).1));
        assert_time(summary(request), "wait", behind, seconds((call.start, call.end)));
        if request <= 2 {
            assert_time(summary(request), "queue", behind, f64::INFINITY);
        }
    }
    assert_eq!(summary(7).float("rocm.summary.wait_time"), 0.0);
}
