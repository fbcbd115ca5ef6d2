//! What was running when a process died, from its file of last launches.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};

use rocm_otel_harness::{Finished, Hip, Run, Running, on_each_hip};
use serde_json::{Value, json};

use super::{compare_with_control_driven, scenario, traced};
use crate::command::report;
use crate::workload::eventually;

on_each_hip!(
    the_report_names_the_kernel_that_faulted_though_nothing_was_sampled,
    a_launch_that_faults_before_it_returns_is_named_too,
    a_fault_that_the_program_learns_of_by_polling_is_reported,
    a_process_that_runs_or_has_exited_is_not_reported_as_dead,
);

fn files(folder: &Path) -> Vec<PathBuf> {
    let paths = fs::read_dir(folder).into_iter().flatten().map(|entry| entry.unwrap().path());
    paths.filter(|path| path.extension().is_some_and(|it| it == "bin")).collect()
}

fn deaths(folder: &Path) -> Value {
    report(folder)["deaths"].take()
}

fn await_file(running: &Running) {
    let has_begun = |path: &PathBuf| fs::read(path).unwrap().starts_with(b"ROCMLAST");
    eventually("the file is there", || files(&running.output_dir()).iter().any(has_begun));
    // The worker has run a tick since the file was created.
    running.wait_until(|telemetry| !telemetry.points.is_empty());
}

/// The kernel that faults is queued behind one that stalls.
fn faulting(hip: &Hip) -> Run {
    faulting_in(hip, "memory_fault")
}

fn faulting_in(hip: &Hip, name: &str) -> Run {
    let run = scenario(hip, "host_signals", name).env("VGPU_FAULT_GRID", (3001 * 64).to_string());
    // Timed work that is queued behind the fault never finishes.
    run.env("ROCM_OTEL_EXIT_TIMEOUT", "4s").detail("metrics").env("OTEL_METRIC_EXPORT_INTERVAL", "200")
}

fn start(running: &mut Running, is_traced: bool) {
    running.expect_line("started");
    is_traced.then(|| await_file(running));
    running.send_line("");
}

/// HIP 6.3 aborts at a fault. HIP 7.2 returns an error, at which the program exits.
#[track_caller]
fn has_aborted(hip: &Hip, run: &Finished) -> bool {
    let aborts = hip.is_before(7, 0);
    let expected = if aborts { "Memory access fault by GPU" } else { "returned 700" };
    assert!(run.stderr.contains(expected), "{}", run.stderr);
    assert_eq!(run.status.signal(), aborts.then_some(libc::SIGABRT));
    aborts
}

fn last(thread: &Value, count: usize) -> Value {
    let launches = thread["launches"].as_array().unwrap();
    launches[launches.len() - count..].iter().map(|it| json!([it["name"], it["finished"]])).collect()
}

fn the_report_names_the_kernel_that_faulted_though_nothing_was_sampled(hip: &Hip) {
    let run = compare_with_control_driven(faulting(hip).stall(2001), |running, is_traced| {
        start(running, is_traced);
        running.expect_line("launched");
        // HIP spins as it waits. The fields are the thread's state and its CPU time in ticks.
        let stat = || fs::read_to_string(format!("/proc/{0}/task/{0}/stat", running.pid())).unwrap();
        let field = |place| stat().split(' ').nth(place).unwrap().to_owned();
        let ticks = || [13, 14].map(|place| field(place).parse::<u64>().unwrap()).iter().sum::<u64>();
        let before = ticks();
        eventually("it waits", || field(2) == "S" || ticks() >= before + 3);
        running.release();
    });
    let aborts = has_aborted(hip, &run);
    assert_eq!(files(&run.output_dir())[0].metadata().unwrap().permissions().mode() & 0o077, 0);

    let death = &deaths(&run.output_dir())[0];
    let [main, other] = [0, 1].map(|place| &death["threads"][place]);
    assert_eq!((&death["pid"], &main["thread"]), (&json!(run.pid), &json!(run.pid)));
    assert_eq!(
        (&main["call"], &death["gpu_fault"]),
        (&json!(aborts.then_some("hipStreamSynchronize")), &json!(!aborts))
    );
    assert_eq!(last(main, 3), json!([["gemm", true], ["softmax", false], ["flash_attention_fwd", false]]));
    assert_eq!((last(other, 1), &other["call"]), (json!([["scale", true]]), &Value::Null));
    let report = Run::rocm_otel().arg("report").arg(run.output_dir()).succeed().stdout;
    let words = report.split_whitespace().collect::<Vec<_>>().join(" ");
    assert!(words.contains("had not yet waited for: softmax, flash_attention_fwd."), "{report}");
    assert!(words.contains("0 1 flash_attention_fwd not waited for"), "{report}");
}

fn a_launch_that_faults_before_it_returns_is_named_too(hip: &Hip) {
    let first = |kind| faulting_in(hip, "first_launch_faults").arg(kind);
    for (run, call) in [
        (faulting(hip), "hipLaunchKernel"),
        (first("stub"), "hipLaunchKernel"),
        (first("function"), "hipModuleLaunchKernel"),
    ] {
        let mut running = traced(run).env("AMD_SERIALIZE_KERNEL", "3").spawn();
        start(&mut running, true);
        let run = running.finish();
        assert_eq!(run.stdout, "");
        let thread = &deaths(&run.output_dir())[0]["threads"][0];
        assert_eq!(
            (&thread["call"], last(thread, 1)),
            (&json!(has_aborted(hip, &run).then_some(call)), json!([["flash_attention_fwd", false]]))
        );
    }
}

fn a_fault_that_the_program_learns_of_by_polling_is_reported(hip: &Hip) {
    let mut running = traced(faulting_in(hip, "polled_fault")).spawn();
    start(&mut running, true);
    let run = running.finish();
    let death = &deaths(&run.output_dir())[0];
    assert_eq!(death["gpu_fault"], !has_aborted(hip, &run));
    assert_eq!(last(&death["threads"][0], 1), json!([["flash_attention_fwd", false]]));
}

fn a_process_that_runs_or_has_exited_is_not_reported_as_dead(hip: &Hip) {
    let run = traced(scenario(hip, "host_signals", "memory_fault")).env("OTEL_METRIC_EXPORT_INTERVAL", "200");
    let mut running = run.stall(2001).spawn();
    start(&mut running, true);
    running.expect_line("launched");
    // If the file is only a periodic copy, the report can't tell a live process from a dead one.
    let so_far = deaths(&running.output_dir());
    assert!(so_far.as_array().unwrap().iter().all(|death| death["certain"] == false), "{so_far}");
    running.release();
    let run = running.succeed();
    assert_eq!((files(&run.output_dir()), deaths(&run.output_dir())), (Vec::new(), json!([])));
}
