//! HIP keeps records pending until their stream is waited on. Stream flushes deliver them anyway, without any
//! effect that the program can see.

use rocm_otel_harness::{Hip, Run, Running, on_each_hip};

use super::checks::{assert_launches_match, program_kernels};
use super::scenario;

const STREAMS: [&str; 4] = ["created", "blocking", "null", "per_thread"];

on_each_hip!(
    a_program_that_waits_only_on_events_gets_its_kernels_while_it_runs_and_at_exit,
    a_program_that_never_waits_gets_its_kernels_while_it_runs_and_at_exit,
    a_stream_that_is_always_busy_and_ends_in_an_event_has_its_kernels_exported,
    a_finished_stream_never_looks_busy,
    an_unread_error_is_still_there_after_a_stream_flush,
    a_stream_flush_neither_invalidates_nor_joins_a_capture,
    streams_can_be_destroyed_while_they_are_flushed,
);

fn on(hip: &Hip, name: &str, stream: &str) -> Run {
    println!("on the {stream} stream");
    scenario(hip, "pending_records", name).arg(stream)
}

fn wait_for_kernels(running: &Running, count: usize) {
    running.wait_until(|telemetry| telemetry.of_type("kernel").len() >= count);
}

/// Lets the program end, and returns how many kernels it ran, all of which must have been exported.
#[track_caller]
fn finish(running: Running) -> usize {
    let run = running.succeed();
    assert_eq!(run.messages(), [""; 0]);
    assert_launches_match(&run.telemetry(), &run.ledger());
    program_kernels(&run.ledger()).len()
}

fn rest(run: Run) -> usize {
    let mut running = run.spawn();
    running.expect_line("resting");
    wait_for_kernels(&running, 20);
    finish(running)
}

fn a_program_that_waits_only_on_events_gets_its_kernels_while_it_runs_and_at_exit(hip: &Hip) {
    for stream in STREAMS {
        assert_eq!(rest(on(hip, "events_only", stream)), 40);
    }
    assert_eq!(rest(on(hip, "events_only", "created").detail("auto")), 40);
}

fn a_program_that_never_waits_gets_its_kernels_while_it_runs_and_at_exit(hip: &Hip) {
    for stream in STREAMS {
        assert_eq!(rest(on(hip, "idle", stream)), 40);
    }
}

fn a_stream_that_is_always_busy_and_ends_in_an_event_has_its_kernels_exported(hip: &Hip) {
    for stream in STREAMS {
        // At this rate, HIP would take minutes to fill a batch and deliver it without a stream flush.
        let running = on(hip, "always_busy", stream).kernel_time(200_000_000, 0).spawn();
        wait_for_kernels(&running, 2);
        finish(running);
    }
}

fn a_finished_stream_never_looks_busy(hip: &Hip) {
    for stream in STREAMS {
        let running = on(hip, "polling", stream).detail("auto").spawn();
        wait_for_kernels(&running, 40);
        finish(running);
    }
}

fn an_unread_error_is_still_there_after_a_stream_flush(hip: &Hip) {
    assert_eq!(rest(on(hip, "unread_error", "created")), 20);
}

fn a_stream_flush_neither_invalidates_nor_joins_a_capture(hip: &Hip) {
    assert_eq!(finish(on(hip, "capturing", "blocking").spawn()), 15);
}

fn streams_can_be_destroyed_while_they_are_flushed(hip: &Hip) {
    assert_eq!(finish(scenario(hip, "pending_records", "destroying").spawn()), 900);
}
