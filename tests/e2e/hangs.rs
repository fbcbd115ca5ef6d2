//! Waits that outlast the hang timeout are reported while they last, whether or not their work is sampled.

use rocm_otel_harness::{Hip, Receiver, Run, Span, Telemetry, Transport, on_each_hip, requests};

use crate::command::ctl;
use crate::workload::Budgeted;

on_each_hip!(
    a_synchronisation_is_reported_under_its_request_until_it_ends,
    a_wait_that_names_no_stream_is_reported_with_the_stream_that_is_stuck,
    work_that_is_polled_and_makes_no_progress_is_reported,
    work_that_moves_or_that_nobody_waits_for_is_no_hang,
    a_stream_that_was_destroyed_while_busy_is_no_hang,
);

/// Nothing is exported of the work that hangs, and metrics are due only once an hour.
fn scenario(hip: &Hip, name: &str) -> Run {
    let run = hip.program("hangs").run().arg(name).stall(2001);
    run.budget(0, 0).env("OTEL_METRIC_EXPORT_INTERVAL", "3600000")
}

pub fn is_hung(telemetry: &Telemetry) -> bool {
    !telemetry.of_type("hang").is_empty()
        && telemetry.latest("rocm.hang.duration").iter().any(|it| it.number() > 0.0)
}

#[track_caller]
fn assert_names_the_stalled_stream(hang: &Span, name: &str, cause: &str) {
    assert_eq!((hang.name.as_str(), hang.text("rocm.hang.cause")), (name, cause));
    assert!(hang.error.is_some() && hang.duration() >= 2_000_000_000, "{hang:?}");
    assert_eq!(hang.int("rocm.stream.id"), 1);
    assert_eq!(hang.texts("rocm.hang.last_kernels")[4..], ["softmax", "gemm", "gemm", "softmax"]);
}

fn a_synchronisation_is_reported_under_its_request_until_it_ends(hip: &Hip) {
    let receiver = Receiver::start();
    let program = scenario(hip, "stream_synchronize")
        .traced()
        .env("ROCM_OTEL_HANG_TIMEOUT", "2s")
        .export_to(&receiver, Transport::Grpc)
        .spawn();
    let telemetry =
        receiver.wait_until(|telemetry| is_hung(telemetry) && telemetry.of_type("hang").len() > 1);
    let hangs = telemetry.of_type("hang");
    for hang in &hangs {
        assert_names_the_stalled_stream(hang, "waiting for hipStreamSynchronize", "synchronization");
        assert_eq!((hang.trace_id, hang.parent_id.unwrap()), requests::ids(1));
        assert_eq!(hang.int("rocm.hang.id"), 1);
    }
    assert!(hangs[1].duration() >= 2 * hangs[0].duration() - 1_000_000, "it is repeated as its age doubles");
    let status = ctl(&program, "status");
    assert!(status.contains("HANG waiting for hipStreamSynchronize on stream 1 of device 0"), "{status}");
    assert!(status.contains("gemm, gemm, softmax\n"), "{status}");

    program.release();
    program.succeed();
    let telemetry = receiver.telemetry();
    let [gauge] = telemetry.latest("rocm.hang.duration")[..] else { panic!("{telemetry:?}") };
    assert_eq!((gauge.number(), gauge.int("rocm.stream.id")), (0.0, 1));
    assert_eq!(telemetry.record_counts().get("hang", "exported"), telemetry.of_type("hang").len() as u64);
}

/// The first hang span of a scenario.
fn first_hang(run: Run) -> Span {
    let program = run.launched(&["--hang-timeout", "2s"]).spawn();
    program.wait_until(is_hung);
    program.release();
    let telemetry = program.succeed().telemetry();
    assert!(telemetry.orphans().is_empty());
    assert!(
        telemetry.of_type("hang").iter().all(|hang| hang.int("rocm.hang.id") == 1),
        "one wait is one hang"
    );
    telemetry.of_type("hang")[0].clone()
}

fn a_wait_that_names_no_stream_is_reported_with_the_stream_that_is_stuck(hip: &Hip) {
    let hang = first_hang(scenario(hip, "device_synchronize").detail("metrics"));
    assert_names_the_stalled_stream(&hang, "waiting for hipDeviceSynchronize", "synchronization");
}

fn work_that_is_polled_and_makes_no_progress_is_reported(hip: &Hip) {
    for name in ["event_query", "stream_query"] {
        assert_names_the_stalled_stream(&first_hang(scenario(hip, name)), "waiting for gpu", "no_progress");
    }
}

fn work_that_moves_or_that_nobody_waits_for_is_no_hang(hip: &Hip) {
    // Each kernel of the busy stream takes 32 ms.
    let telemetry = scenario(hip, "healthy")
        .kernel_time(1000, 500)
        .launched(&["--hang-timeout", "2s"])
        .succeed()
        .telemetry();
    assert!(telemetry.total("rocm.kernel.launches", &[]) > 10.0);
    assert!(telemetry.of_type("hang").is_empty(), "{:?}", telemetry.of_type("hang"));
}

fn a_stream_that_was_destroyed_while_busy_is_no_hang(hip: &Hip) {
    let telemetry = scenario(hip, "destroyed").launched(&["--hang-timeout", "3s"]).succeed().telemetry();
    assert!(telemetry.total("rocm.kernel.launches", &[]) > 10.0);
    // On a slow machine, the wait before the stream is destroyed can itself count as a hang.
    assert!(telemetry.latest("rocm.hang.duration").iter().all(|gauge| gauge.number() == 0.0));
}
