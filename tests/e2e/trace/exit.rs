//! What is pending at exit is exported or counted as lost, and never holds the process for ever.

use rocm_otel_harness::{Hip, Mode, Receiver, Transport, on_each_hip};

use super::checks::assert_launches_match;
use super::{fully_traced, scenario};

on_each_hip!(
    work_in_exit_handlers_is_exported,
    a_receiver_that_takes_nothing_does_not_hold_the_exit_and_the_loss_is_logged,
    a_receiver_that_comes_back_gets_everything,
    kernels_that_are_unfinished_at_exit_are_counted_as_lost,
);

fn work_in_exit_handlers_is_exported(hip: &Hip) {
    let run = scenario(hip, "lifetime_scenarios", "exit_handlers").succeed();
    let telemetry = run.telemetry();
    assert_eq!(telemetry.named("hipLaunchKernel").len(), 3);
    assert_launches_match(&telemetry, &run.ledger());
    assert!(telemetry.orphans().is_empty());
}

fn a_receiver_that_takes_nothing_does_not_hold_the_exit_and_the_loss_is_logged(hip: &Hip) {
    for (mode, transport) in [
        (Mode::Refuse, Transport::Grpc),
        (Mode::Silent, Transport::Grpc),
        (Mode::Silent, Transport::HttpProtobuf),
        (Mode::Unavailable, Transport::HttpProtobuf),
    ] {
        let receiver = Receiver::start_in(mode);
        // Requests have no time limit, so only the exit's own deadline can end this run.
        let run = scenario(hip, "call_scenarios", "every_kind").export_to(&receiver, transport);
        let run = run.env("OTEL_EXPORTER_OTLP_TIMEOUT", "0").env("ROCM_OTEL_EXIT_TIMEOUT", "").succeed();
        assert!(run.messages().iter().any(|line| line.contains("lost")), "{mode:?}: {}", run.stderr);
    }
}

fn a_receiver_that_comes_back_gets_everything(hip: &Hip) {
    let receiver = Receiver::start_in(Mode::Unavailable);
    let mut running =
        scenario(hip, "call_scenarios", "on_request").export_to(&receiver, Transport::Grpc).spawn();
    running.send_line("launch");
    receiver.wait_for_requests(1);
    receiver.set_mode(Mode::Accept);
    let run = running.succeed();
    assert_launches_match(&receiver.telemetry(), &run.ledger());
}

fn kernels_that_are_unfinished_at_exit_are_counted_as_lost(hip: &Hip) {
    // HIP 7.2 exits without waiting for the kernels, so there each takes a quarter of an hour. HIP 6.3's
    // destructors wait for them, traced or not, so there each takes two seconds, and may still be exported.
    let waits = hip.is_before(7, 0);
    let run = fully_traced(hip.program("unfinished_work").run());
    let run = run.kernel_time(1_000, if waits { 2_000 } else { 1_000_000 });
    let telemetry = run.env("ROCM_OTEL_EXIT_TIMEOUT", "6s").succeed().telemetry();
    let [exported, lost] =
        ["exported", "lost"].map(|outcome| telemetry.record_counts().get("kernel", outcome));
    assert_eq!(telemetry.named("hipModuleLaunchKernel").len(), 4);
    assert_eq!((exported, exported + lost), (telemetry.of_type("kernel").len() as u64, 4));
    assert!(waits || lost == 3, "{lost} were lost");
}
