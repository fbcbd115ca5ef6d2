//! The library installs no handler and takes no signal.

use std::collections::BTreeSet;
use std::fs;
use std::os::unix::process::ExitStatusExt;
use std::sync::Mutex;

use rocm_otel_harness::{Hip, Receiver, Transport, on_each_hip};

use super::threads::{field, threads};
use super::{assert_complete, compare_with_control, compare_with_control_driven, scenario};

on_each_hip!(
    a_handler_that_restores_and_raises_runs_once_and_the_signal_kills,
    a_group_shuts_down_without_waiting_for_a_child_that_ignores_the_signal,
    no_signal_gains_a_handler_and_the_librarys_threads_block_all,
    system_calls_that_signals_interrupt_lose_nothing,
);

fn a_handler_that_restores_and_raises_runs_once_and_the_signal_kills(hip: &Hip) {
    for signal in [libc::SIGINT, libc::SIGABRT] {
        let run = compare_with_control_driven(
            scenario(hip, "host_signals", "reraise").arg(signal.to_string()),
            |running, _| {
                running.expect_line("ready");
                if signal == libc::SIGINT {
                    running.signal(signal);
                }
            },
        );
        assert_eq!((run.status.signal(), &*run.stdout), (Some(signal), "handled\n"));
    }
}

fn a_group_shuts_down_without_waiting_for_a_child_that_ignores_the_signal(hip: &Hip) {
    for signal in [libc::SIGINT, libc::SIGTERM] {
        let run = compare_with_control_driven(
            scenario(hip, "host_signals", "child_ignores_signals"),
            |running, _| {
                running.expect_line("ready");
                running.signal_group(signal);
                // That child lives until the input is closed, after this.
                running.expect_line("the worker ended with 0");
            },
        );
        assert_complete(&run, &run.telemetry());
    }
}

fn no_signal_gains_a_handler_and_the_librarys_threads_block_all(hip: &Hip) {
    let (receiver, folder, dispositions) =
        (Receiver::start(), tempfile::tempdir().unwrap(), Mutex::new(BTreeSet::new()));
    let run = scenario(hip, "host_signals", "rest").export_to(&receiver, Transport::Grpc);
    let run = run
        .env("ROCM_OTEL_OUTPUT", folder.path())
        .env("ROCM_OTEL_CONTROL_FILE", folder.path().join("control"));
    compare_with_control_driven(run, |running, is_traced| {
        running.expect_line("resting");
        if is_traced {
            receiver.wait_until(|telemetry| !telemetry.of_type("kernel").is_empty());
        }
        let main = fs::read_to_string(format!("/proc/{}/status", running.pid())).unwrap();
        dispositions
            .lock()
            .unwrap()
            .insert(["SigCgt", "SigIgn", "SigBlk"].map(|key| field(&main, key).to_owned()));
        let own: Vec<_> =
            threads(running).into_iter().filter(|it| field(it, "Name").starts_with("rocm-otel")).collect();
        assert!(own.len() >= 5 || !is_traced);
        for thread in own {
            // Nobody can block SIGKILL and SIGSTOP, and glibc keeps two for itself.
            assert_eq!(field(&thread, "SigBlk"), "fffffffe7ffbfeff", "{thread}");
        }
    });
    assert_eq!(dispositions.lock().unwrap().len(), 1, "{dispositions:?}");
}

fn system_calls_that_signals_interrupt_lose_nothing(hip: &Hip) {
    let run = compare_with_control(scenario(hip, "host_signals", "interrupted"));
    assert_complete(&run, &run.telemetry());
}
