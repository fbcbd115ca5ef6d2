//! The records that HIP keeps until a stream is waited on arrive anyway, and the program can't tell.

use rocm_otel_harness::{Hip, Run, Running, on_each_hip};

use super::oracle::{assert_launches_match, own_kernels};
use super::scenario;

const STREAMS: [&str; 4] = ["created", "blocking", "null", "per_thread"];

on_each_hip!(
    a_program_that_waits_only_on_events_gets_its_kernels_while_it_runs_and_at_exit,
    a_program_that_never_waits_gets_its_kernels_while_it_runs_and_at_exit,
    a_stream_that_is_always_busy_and_ends_in_an_event_gives_up_its_kernels,
    a_finished_stream_never_looks_busy,
    an_unread_error_is_still_there_after_prompting,
    prompting_neither_spoils_nor_joins_a_capture,
    streams_can_be_destroyed_while_they_are_prompted,
);

fn on(hip: &Hip, name: &str, stream: &str) -> Run {
    println!("on the {stream} stream");
    scenario(hip, "held_back", name).arg(stream)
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
    own_kernels(&run.ledger()).len()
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

fn a_stream_that_is_always_busy_and_ends_in_an_event_gives_up_its_kernels(hip: &Hip) {
    for stream in STREAMS {
        // At this pace, HIP would take minutes to fill a batch and retire it unasked.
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

fn an_unread_error_is_still_there_after_prompting(hip: &Hip) {
    assert_eq!(rest(on(hip, "unread_error", "created")), 20);
}

fn prompting_neither_spoils_nor_joins_a_capture(hip: &Hip) {
    assert_eq!(finish(on(hip, "capturing", "blocking").spawn()), 15);
}

fn streams_can_be_destroyed_while_they_are_prompted(hip: &Hip) {
    assert_eq!(finish(scenario(hip, "held_back", "destroying").spawn()), 900);
}
