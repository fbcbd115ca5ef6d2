//! Receivers that are dead, down for a while, or take no metrics.

use std::thread;
use std::time::{Duration, Instant};

use rocm_otel_harness::{Hip, Mode, Receiver, Running, Signal, Transport, on_each_hip};

use super::{assert_kernels_balance, messages_with};
use crate::command::{ctl, start};
use crate::workload::{WorkloadCommands, all_executed, assert_no_orphans, eventually, workload};

on_each_hip!(
    a_dead_receiver_holds_up_no_thread_and_one_message_states_the_loss,
    thirty_seconds_of_outage_lose_nothing,
    a_longer_outage_loses_spans_and_no_count_and_ends_unaided,
    memory_levels_off_behind_a_stopped_receiver,
    a_receiver_without_metrics_gets_one_warning,
);

/// Requests have no time limit here, so a thread that waited for one would never end.
fn a_dead_receiver_holds_up_no_thread_and_one_message_states_the_loss(hip: &Hip) {
    const WORK: [&str; 3] = ["threads 4 200", "flush 100", "mixed 200"];
    let control = hip.program("workload").run().args(["start", WORK[0], WORK[2]]).succeed();
    for (mode, transport) in [
        (Mode::Refuse, Transport::HttpProtobuf),
        (Mode::Silent, Transport::Grpc),
        (Mode::Unavailable, Transport::HttpJson),
        (Mode::HangUp, Transport::Grpc),
    ] {
        let receiver = Receiver::start_in(mode);
        let run = workload(hip, &WORK[..1]).export_to(&receiver, transport);
        let mut program =
            run.env("OTEL_EXPORTER_OTLP_TIMEOUT", "0").env("ROCM_OTEL_EXIT_TIMEOUT", "").spawn();
        assert_eq!([WORK[1], WORK[2]].map(|command| program.ask(command)), [libc::ETIMEDOUT.into(), 0]);
        let finished = program.succeed();
        assert_eq!(finished.stdout, control.stdout);
        assert_eq!(all_executed(&finished.ledger()).len(), all_executed(&control.ledger()).len());
        assert_eq!(messages_with(&finished, "lost").len(), 1, "{mode:?}: {}", finished.stderr);
        assert!(finished.messages().len() <= 2, "{mode:?}: {}", finished.stderr);
    }
}

/// Each kind of outage has its own process, and they run concurrently.
fn thirty_seconds_of_outage_lose_nothing(hip: &Hip) {
    thread::scope(|scope| {
        for (mode, transport) in [
            (Mode::Refuse, Transport::Grpc),
            (Mode::Silent, Transport::HttpProtobuf),
            (Mode::Unavailable, Transport::HttpJson),
            (Mode::HangUp, Transport::HttpProtobuf),
        ] {
            scope.spawn(move || check_thirty_second_outage(hip, mode, transport));
        }
    });
}

fn check_thirty_second_outage(hip: &Hip, mode: Mode, transport: Transport) {
    let receiver = Receiver::start();
    let run = workload(hip, &["mixed 10"]).export_to(&receiver, transport);
    let mut program = run.timeout(Duration::from_secs(300)).spawn();
    program.execute(&["flush 60000"]);
    receiver.set_mode(mode);
    let began = Instant::now();
    // This produces three times the span budget, and so also uses much of the initial burst.
    while began.elapsed() < Duration::from_secs(31) {
        program.execute(&["mixed 150"]);
        thread::sleep(Duration::from_millis(500));
    }
    receiver.set_mode(Mode::Accept);
    let kernels = all_executed(&program.ledger()).len();
    receiver.wait_until(|seen| seen.of_type("kernel").len() == kernels);

    let (finished, telemetry) = (program.succeed(), receiver.telemetry());
    assert_kernels_balance(&telemetry, &finished);
    assert_no_orphans(&telemetry);
    assert_eq!(telemetry.total("rocm.kernel.launches", &[]), kernels as f64);
    assert_eq!(telemetry.record_counts().total("lost"), 0, "{mode:?}");
    assert_eq!(messages_with(&finished, "still trying"), finished.messages(), "{mode:?}");
    assert!((1..=2).contains(&finished.messages().len()), "{mode:?}: {}", finished.stderr);
}

fn a_longer_outage_loses_spans_and_no_count_and_ends_unaided(hip: &Hip) {
    for temporality in ["cumulative", "delta"] {
        let receiver = Receiver::start();
        let run = workload(hip, &["mixed 100", "flush 60000"]).export_to(&receiver, Transport::Grpc);
        // A short queue overflows quickly, where the default one would last twenty minutes.
        let run = run.env("ROCM_OTEL_BSP_MAX_QUEUE_SIZE", "1000");
        let mut program = start(run.env("OTEL_EXPORTER_OTLP_METRICS_TEMPORALITY_PREFERENCE", temporality));
        receiver.set_mode(Mode::Refuse);
        for _ in 0..3 {
            program.execute(&["mixed 1000"]);
            assert_ne!(program.ask("flush 200"), 0);
        }
        eventually("the status shows the loss", || {
            let status = ctl(&program, "status");
            let lost = status.lines().find_map(|line| line.strip_prefix("kernel 100 0 0 "));
            lost.is_some_and(|lost| lost.replace(',', "").parse::<u64>().unwrap() >= 2_000)
        });
        receiver.set_mode(Mode::Accept);
        let recovered = receiver
            .wait_until(|seen| seen.total("rocm.kernel.launches", &[]) == 3100.0 && seen.spans.len() > 1200);
        program.execute(&["mixed 100"]);

        let (finished, telemetry) = (program.succeed(), receiver.telemetry());
        assert_kernels_balance(&telemetry, &finished);
        assert!(telemetry.record_counts().get("kernel", "lost") >= 2_000);
        assert!(telemetry.of_type("kernel").len() >= recovered.of_type("kernel").len() + 100);
        assert_eq!(messages_with(&finished, "is full").len(), 1, "{}", finished.stderr);
    }
}

fn memory_levels_off_behind_a_stopped_receiver(hip: &Hip) {
    /// The memory limit in `docs/export.md`, measured above the control's use.
    const MAX_MEBIBYTES: f64 = 160.0;
    const ROUND: u64 = 10_000;
    let receiver = Receiver::start();
    let quick = |run: rocm_otel_harness::Run| {
        run.kernel_time(100, 0).env("VGPU_LEDGER", "").timeout(Duration::from_secs(1800)).spawn()
    };
    let mut control = quick(hip.program("workload").run().arg("start"));
    control.execute(&[&format!("mixed {ROUND}")]);
    let untraced = control.footprint();
    control.succeed();

    let mut program = quick(workload(hip, &[]).export_to(&receiver, Transport::HttpProtobuf));
    let mut launched = 0;
    // The flushes let the worker catch up, so that the load on the machine does not decide how far rings grow.
    let mut footprint_after = |program: &mut Running, kernels: u64| {
        for _ in 0..kernels / ROUND {
            program.execute(&[&format!("mixed {ROUND}")]);
            program.ask("flush 20");
        }
        launched += kernels;
        program.footprint()
    };
    let healthy = [200_000, 1_000_000].map(|kernels| footprint_after(&mut program, kernels));
    program.execute(&["flush 60000", "detail all"]);
    receiver.set_mode(Mode::Refuse);
    let stopped = [300_000, 500_000].map(|kernels| footprint_after(&mut program, kernels));
    eprintln!("untraced {untraced:?}, healthy {healthy:?}, stopped {stopped:?}");
    for [before, after] in [healthy, stopped] {
        assert!(after.mebibytes < before.mebibytes + 16.0, "{before:?} grew to {after:?}");
        assert!(after.mebibytes < untraced.mebibytes + MAX_MEBIBYTES, "{after:?} against {untraced:?}");
    }

    receiver.take_requests();
    receiver.set_mode(Mode::DiscardSpans);
    program.succeed();
    let telemetry = receiver.telemetry();
    let outcomes = telemetry.record_counts().outcomes("kernel");
    assert_eq!(outcomes.iter().sum::<u64>(), launched, "{outcomes:?}");
    assert!(outcomes[3] > 500_000, "{outcomes:?}");
    assert_eq!(telemetry.total("rocm.kernel.launches", &[]), launched as f64);
}

fn a_receiver_without_metrics_gets_one_warning(hip: &Hip) {
    for transport in [Transport::Grpc, Transport::HttpProtobuf] {
        let receiver = Receiver::start_in(Mode::NoMetrics);
        let work = ["mixed 10", "flush 60000"].repeat(10);
        let run = workload(hip, &work).export_to(&receiver, transport);
        let finished = run.env("OTEL_METRIC_EXPORT_INTERVAL", "20").succeed();
        assert!(
            matches!(finished.messages()[..], [only] if only.contains("takes no metrics")),
            "{finished:?}"
        );
        assert_eq!(receiver.telemetry().of_type("kernel").len(), 100);
        let requests = receiver.requests();
        // Two requests, plus those at exit, plus one for each back-off that expired on a loaded machine.
        let tries = requests.iter().filter(|request| request.signal == Signal::Metrics).count();
        assert!((3..8).contains(&tries), "{tries}");
    }
}
