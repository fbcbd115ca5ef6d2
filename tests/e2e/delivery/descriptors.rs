//! The exporter's sockets and files, in a host that closes descriptors or dies of SIGPIPE and SIGXFSZ.

use rocm_otel_harness::{Hip, Mode, Receiver, Run, Signal, Telemetry, Transport, on_each_hip};

use crate::trace::checks::assert_launches_match;
use crate::workload::{eventually, with_long_timeouts};

on_each_hip!(
    descriptors_that_the_host_takes_over_are_left_alone,
    closed_standard_streams_stay_closed,
    broken_connections_and_files_over_the_limit_raise_no_signal,
);

fn scenario(hip: &Hip, name: &str) -> Run {
    with_long_timeouts(hip.program("descriptor_scenarios").run().arg(name))
        .detail("all")
        .kernel_time(1_000, 1_000)
}

fn descriptors_that_the_host_takes_over_are_left_alone(hip: &Hip) {
    let mut control = scenario(hip, "takes_over").spawn();
    control.expect_line("ready");
    control.send_commands(&["launch", "take"]);
    assert_eq!(control.succeed().stdout, "0\n");

    for transport in [Transport::Grpc, Transport::HttpProtobuf] {
        let receiver = Receiver::start();
        // With no time limit, only noticing the loss of its socket can end a wait.
        let run = scenario(hip, "takes_over").traced().export_to(&receiver, transport);
        let run = run.env("OTEL_METRIC_EXPORT_INTERVAL", "1000");
        let mut program = run.env("OTEL_EXPORTER_OTLP_TIMEOUT", "0").spawn();
        program.expect_line("ready");
        program.send_commands(&["launch", "flush", "take", "launch", "flush"]);
        receiver.set_mode(Mode::Silent);
        program.send_commands(&["launch"]);
        eventually("both signals wait for an answer", || {
            let waits = |signal| receiver.requests().iter().any(|it| it.signal == signal && !it.accepted);
            waits(Signal::Traces) && waits(Signal::Metrics)
        });
        receiver.set_mode(Mode::Accept);
        program.send_commands(&["take"]);
        let finished = program.succeed();
        assert!(finished.stdout.trim().parse::<u32>().unwrap() >= 4, "{}", finished.stdout);
        assert_launches_match(&receiver.telemetry(), &finished.ledger());
    }
}

fn closed_standard_streams_stay_closed(hip: &Hip) {
    scenario(hip, "without_standard_streams").succeed();
    let (receiver, folder) = (Receiver::start(), tempfile::tempdir().unwrap());
    let run =
        scenario(hip, "without_standard_streams").traced().export_to(&receiver, Transport::HttpProtobuf);
    let finished = run.env("ROCM_OTEL_OUTPUT", folder.path()).env("OTEL_METRIC_EXPORT_INTERVAL", "3600000");
    let ledger = finished.succeed().ledger();
    assert_launches_match(&receiver.telemetry(), &ledger);
    assert_launches_match(&Telemetry::read_folder(folder.path()), &ledger);
}

fn broken_connections_and_files_over_the_limit_raise_no_signal(hip: &Hip) {
    let (receiver, folder) = (Receiver::start(), tempfile::tempdir().unwrap());
    // The ledger is a file too.
    let run = scenario(hip, "under_limits").env("VGPU_LEDGER", "").env("ROCM_OTEL_OUTPUT", folder.path());
    let mut program = run.traced().export_to(&receiver, Transport::Grpc).spawn();
    program.expect_line("ready");
    for mode in [Mode::Refuse, Mode::Accept, Mode::HangUp, Mode::Refuse, Mode::Accept] {
        receiver.set_mode(mode);
        program.send_commands(&["launch"]);
    }
    let finished = program.succeed();
    assert_eq!(super::messages_with(&finished, "File too large").len(), 1, "{}", finished.stderr);
    assert!(!Telemetry::read_folder(folder.path()).spans.is_empty());
    let last = receiver.requests().into_iter().rfind(|request| request.signal == Signal::Metrics).unwrap();
    assert_eq!(last.telemetry().record_counts().get("kernel", "exported"), 101);
}
