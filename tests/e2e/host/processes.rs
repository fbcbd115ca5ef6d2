//! Forks, workers, `exec`, and the ways out of a process.

use std::collections::BTreeSet;
use std::fs;
use std::os::unix::fs::PermissionsExt;

use rocm_otel_harness::{Hip, Receiver, Run, Telemetry, Transport, artifacts, on_each_hip};
use rocm_otel_runtimes::workspace;

use super::{assert_complete, compare_with_control, compare_with_control_driven, scenario, traced};
use crate::python::python;
use crate::trace::checks::program_kernels;

on_each_hip!(
    children_of_a_busy_parent_neither_block_nor_resend_its_data,
    each_program_that_it_starts_or_becomes_is_traced_by_itself,
    workers_export_while_they_run_each_under_an_identity_of_its_own,
    five_hundred_starts_and_exits_with_forks_all_end_well,
    a_burst_just_before_the_exit_is_all_exported_and_counted,
    the_exit_may_come_from_any_thread_or_from_a_signal_handler,
);

fn children_of_a_busy_parent_neither_block_nor_resend_its_data(hip: &Hip) {
    let receiver = Receiver::start();
    let run = scenario(hip, "host_processes", "forks").preload(hip.plugin("slow_walks")).detail("all");
    let run = run.export_to(&receiver, Transport::Grpc).env("OTEL_BSP_SCHEDULE_DELAY", "10");
    let run = compare_with_control(run.env("OTEL_METRIC_EXPORT_INTERVAL", "50"));
    assert_eq!(run.stdout.matches(", 0 badly").count(), 3, "{}", run.stdout);
    assert_complete(&run, &receiver.telemetry());
}

fn each_program_that_it_starts_or_becomes_is_traced_by_itself(hip: &Hip) {
    let run = compare_with_control(scenario(hip, "host_processes", "spawns"));
    let telemetry = run.telemetry();
    assert_complete(&run, &telemetry);
    assert_eq!(instances(&telemetry).len(), 4);
}

fn instances(telemetry: &Telemetry) -> BTreeSet<&str> {
    telemetry.of_type("kernel").iter().map(|it| it.resource.text("service.instance.id")).collect()
}

fn workers_export_while_they_run_each_under_an_identity_of_its_own(hip: &Hip) {
    let Some(python) = python() else { return };
    // A worker that is spawned has to start as its parent did, on this release's loader.
    let (words, folder) =
        (hip.runtime.command_line(&python.tool("python"), &[]), tempfile::tempdir().unwrap());
    let quoted: Vec<_> = words.iter().map(|word| format!("'{}'", word.display())).collect();
    let interpreter = folder.path().join("python");
    fs::write(folder.path().join("script"), format!("#!/bin/sh\nexec {} \"$@\"\n", quoted.join(" ")))
        .unwrap();
    // A file that this process has written may still be open in a child that another test is starting.
    Run::new("cp").without_gpu().arg(folder.path().join("script")).arg(&interpreter).succeed();
    fs::set_permissions(&interpreter, fs::Permissions::from_mode(0o700)).unwrap();

    for method in ["fork", "spawn", "forkserver"] {
        let run = Run::command_line(&words).arg(workspace::root().join("tests/programs/workers.py"));
        let run = run.arg(hip.plugin("registering_library")).arg(method).env("WORKERS_PYTHON", &interpreter);
        let has_all =
            |it: &Telemetry| it.of_type("kernel").len() == 8 && it.total("rocm.kernel.launches", &[]) == 8.0;
        let run = compare_with_control_driven(
            run.env("OTEL_METRIC_EXPORT_INTERVAL", "300"),
            |running, is_traced| {
                running.expect_line("working");
                if is_traced {
                    running.wait_until(has_all);
                }
            },
        );
        let telemetry = Telemetry::read_folder_so_far(&run.output_dir());
        assert_complete(&run, &telemetry);
        assert_eq!((instances(&telemetry).len(), telemetry.latest("rocm.kernel.launches").len()), (8, 8));
        let names =
            fs::read_dir(run.output_dir()).unwrap().map(|it| it.unwrap().file_name().into_string().unwrap());
        assert_eq!(names.filter(|name| name.starts_with("traces-")).count(), 8, "{method}");
    }
}

/// Two in five have a second tool beside the library, which is loaded before or after it.
fn five_hundred_starts_and_exits_with_forks_all_end_well(hip: &Hip) {
    let (receiver, tool, mut kernels) = (Receiver::start(), hip.plugin("other_finaliser"), 0);
    for number in 0..500 {
        let run = scenario(hip, "host_processes", "cycle").arg(number.to_string());
        let run = if number % 3 == 0 { run } else { run.export_to(&receiver, Transport::Grpc) };
        let (control, run) = match number % 25 / 5 {
            0 => (run.clone().preload(&tool), traced(run.preload(&tool))),
            1 => {
                let after = run.clone().preload(artifacts::bridge()).preload(&tool);
                (
                    run.preload(&tool),
                    after.export_to(&receiver, Transport::Grpc).env("ROCM_OTEL_EXIT_TIMEOUT", "60s"),
                )
            }
            _ => (run.clone(), traced(run)),
        };
        let run = run.finish();
        let stdout = if number % 25 < 10 { "finalised\n" } else { "" };
        if !run.status.success() || run.stdout != stdout {
            let control = control.finish();
            assert_eq!(
                (run.status, &run.stdout),
                (control.status, &control.stdout),
                "{number}: {}",
                run.stderr
            );
            continue;
        }
        assert_eq!(run.messages(), [""; 0], "{number}");
        kernels += program_kernels(&run.ledger()).len();
        kernels -= Telemetry::read_folder_so_far(&run.output_dir()).of_type("kernel").len();
    }
    assert!(kernels > 300);
    assert_eq!(receiver.telemetry().of_type("kernel").len(), kernels);
}

fn a_burst_just_before_the_exit_is_all_exported_and_counted(hip: &Hip) {
    for arguments in [&[][..], &["without waiting"]] {
        // HIP 7.2 now and then aborts in its destructors after a burst, also untraced. The library's first
        // step of the exit comes before those, so the status is not compared.
        let run = traced(scenario(hip, "host_processes", "burst").args(arguments)).detail("all").finish();
        let telemetry = run.telemetry();
        let [exported, lost] =
            ["exported", "lost"].map(|outcome| telemetry.record_counts().get("kernel", outcome));
        assert_eq!(
            (telemetry.of_type("kernel").len(), exported, lost),
            (10_000, 10_000, 0),
            "{}",
            run.stderr
        );
        assert!(run.status.success() || !hip.is_before(7, 0), "{}", run.stderr);
    }
}

fn the_exit_may_come_from_any_thread_or_from_a_signal_handler(hip: &Hip) {
    for (name, status, kernels) in [("exit_from_a_thread", 3, 2), ("exit_from_a_handler", 4, 1)] {
        let run = compare_with_control(scenario(hip, "host_processes", name));
        // HIP 6.3's destructors crash on any thread but the first, also in the control.
        assert!(run.status.code() == Some(status) || (name == "exit_from_a_thread" && hip.is_before(7, 0)));
        assert_eq!(run.telemetry().of_type("kernel").len(), kernels);
    }
}
