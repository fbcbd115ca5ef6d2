//! When a process ends without running its exit handlers, nothing is lost, or the report says how much.

use std::fs;
use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::time::Duration;

use rocm_otel_harness::{
    Finished, Hip, Mode, Receiver, Release, Run, Running, Telemetry, Transport, on_each_hip, requests,
};
use rocm_otel_runtimes::workspace;
use serde_json::{Value, json};

use super::{assert_complete, compare_with_control, scenario, traced};
use crate::command::report;
use crate::python::python;
use crate::trace::checks::program_kernels;
use crate::workload::eventually;

on_each_hip!(an_exit_an_exec_and_a_kill_each_export_everything);

/// For what does not depend on the release.
fn on_one_hip(body: impl FnOnce(&Hip)) {
    Hip::test(Release::Conda, body);
}

#[track_caller]
fn assert_all_counted(run: &Finished, telemetry: &Telemetry) {
    let kernels = program_kernels(&run.ledger()).len() as u64;
    let counted = telemetry.total("rocm.kernel.launches", &[]) as u64;
    let exported = telemetry.record_counts().get("kernel", "exported");
    assert_eq!([counted, exported, telemetry.of_type("kernel").len() as u64], [kernels; 3], "{}", run.stderr);
    assert_eq!(run.messages(), [""; 0]);
}

/// Runs it with an endpoint and a folder, and checks that both get everything. Returns the run, its telemetry
/// and its report.
#[track_caller]
fn export_to_endpoint_and_folder(run: Run) -> (Finished, Telemetry, Value) {
    let (receiver, folder) = (Receiver::start(), tempfile::tempdir().unwrap());
    let run = run.export_to(&receiver, Transport::Grpc).env("ROCM_OTEL_OUTPUT", folder.path()).finish();
    assert_all_counted(&run, &Telemetry::read_folder(folder.path()));
    assert_all_counted(&run, &receiver.telemetry());
    let report = report(folder.path());
    assert!(report["processes"].as_array().unwrap().iter().all(|it| it["cut_off"] == false), "{report}");
    (run, receiver.telemetry(), report)
}

fn assert_exports_everything(hip: &Hip, way: &str, status: i32, stdout: &str) {
    let (run, telemetry, report) =
        export_to_endpoint_and_folder(traced(scenario(hip, "host_endings", "ends").arg(way)));
    assert_eq!((run.status.into_raw(), &*run.stdout), (status, stdout), "{way}");
    assert_eq!(requests::child(&telemetry, 1, "gpu summary").int("rocm.summary.kernels"), 20, "{way}");
    assert_eq!(telemetry.only("step").int("rocm.summary.kernels"), 20, "{way}");
    assert_eq!(telemetry.of_type("range").len(), 1, "{way}");
    // An `_exit` with a failure status may be the end of a crash.
    assert!(report["deaths"] == json!([]) || way == "_Exit", "{way}: {report}");
}

fn an_exit_an_exec_and_a_kill_each_export_everything(hip: &Hip) {
    assert_exports_everything(hip, "_exit", 0, "");
    assert_exports_everything(hip, "execle", 0, "a b c d e f given\n");
    assert_exports_everything(hip, "kill", libc::SIGKILL, "");
}

#[test]
fn each_variant_of_exit_exec_and_kill_exports_everything() {
    on_one_hip(|hip| {
        for (way, status) in [("_Exit", 3 << 8), ("quick_exit", 4 << 8), ("killpg", libc::SIGTERM)] {
            assert_exports_everything(hip, way, status, "");
        }
        assert_exports_everything(hip, "raise", libc::SIGINT, "");
        for way in ["execve", "execvpe", "fexecve", "execveat"] {
            assert_exports_everything(hip, way, 0, "a b c d e f given\n");
        }
        for way in ["execv", "execvp", "execl", "execlp"] {
            assert_exports_everything(hip, way, 0, "a b c d e f inherited\n");
        }
    });
}

#[test]
fn a_childs_end_a_failed_exec_and_a_handled_signal_leave_tracing_as_it_was() {
    on_one_hip(|hip| {
        let run = compare_with_control(scenario(hip, "host_endings", "keeps_running"));
        let telemetry = run.telemetry();
        assert_complete(&run, &telemetry);
        assert_all_counted(&run, &telemetry);
        assert_eq!(telemetry.of_type("step").len(), 1);
    });
}

#[test]
fn a_process_that_takes_its_signals_by_sigwait_is_traced_to_its_exit() {
    on_one_hip(|hip| {
        let run = compare_with_control(scenario(hip, "host_endings", "waits_for_signals"));
        let telemetry = run.telemetry();
        assert_complete(&run, &telemetry);
        assert_eq!(requests::child(&telemetry, 1, "gpu summary").int("rocm.summary.kernels"), 2);
    });
}

#[test]
fn an_exit_in_a_handler_keeps_its_status_and_its_deadline_whatever_is_stuck() {
    on_one_hip(|hip| {
        let receiver = Receiver::start_in(Mode::Silent);
        let run =
            scenario(hip, "host_endings", "ends_in_a_handler").traced().timeout(Duration::from_secs(40));
        let runs = [run.clone(), run.clone(), run.export_to(&receiver, Transport::Grpc)].map(Run::spawn);
        for run in runs.map(Running::finish) {
            assert_eq!(run.status.code(), Some(4), "{}", run.stderr);
        }
    });
}

#[test]
fn the_workers_of_a_pool_export_everything_whether_they_are_joined_or_terminated() {
    on_one_hip(|hip| {
        let Some(python) = python() else { return };
        let run = Run::command_line(hip.runtime.command_line(&python.tool("python"), &[]));
        let run = traced(
            run.arg(workspace::root().join("tests/programs/pool.py")).arg(hip.plugin("registering_library")),
        );
        for run in [run.clone().arg("join"), run.arg("terminate").launched(&[])] {
            let (run, telemetry, report) = export_to_endpoint_and_folder(run);
            assert!(run.status.success(), "{}", run.stderr);
            assert_eq!((telemetry.of_type("kernel").len(), &report["deaths"]), (40, &json!([])));
        }
    });
}

fn server(run: Run) -> Running {
    let mut server = run.spawn();
    server.expect_line("ready");
    server
}

fn await_file(folder: &Path) {
    let has_begun = |entry: fs::DirEntry| fs::read(entry.path()).unwrap().starts_with(b"ROCMLAST");
    eventually("the file is there", || fs::read_dir(folder).into_iter().flatten().flatten().any(has_begun));
}

/// The kernels that the report shows, and those that it says are missing.
fn shown_and_missing(folder: &Path) -> (u64, u64) {
    let report = report(folder);
    let kernels = report["domains"].as_array().unwrap().iter().find(|it| it["domain"] == "kernel");
    let missing = report["processes"][0]["missing_kernels"].as_u64().unwrap();
    assert!(missing == 0 || report["processes"][0]["cut_off"] == true, "{report}");
    (kernels.map_or(0, |it| it["calls"].as_u64().unwrap()), missing)
}

#[test]
fn the_launcher_lets_its_command_export_before_it_passes_a_signal_on() {
    on_one_hip(|hip| {
        let mut server =
            server(traced(scenario(hip, "host_endings", "serves")).launched(&[]).without_destination());
        server.send_commands(&["20"]);
        server.signal(libc::SIGTERM);
        // Closing its input would end it too.
        let stat = format!("/proc/{}/stat", server.pid());
        eventually("it has ended", || fs::read_to_string(&stat).unwrap().contains(") Z "));
        let run = server.finish();
        assert_eq!(run.status.signal(), Some(libc::SIGTERM));
        let telemetry = run.telemetry_in("rocm-otel-out");
        assert_eq!(
            (telemetry.total("rocm.kernel.launches", &[]), telemetry.named("gpu summary").len()),
            (100.0, 20)
        );
    });
}

#[test]
fn an_idle_server_exports_its_summaries_and_the_report_counts_what_an_unannounced_kill_loses() {
    on_one_hip(|hip| {
        let mut server = server(scenario(hip, "host_endings", "serves").traced());
        await_file(&server.output_dir());
        server.send_commands(&["20"]);
        let seen = server.wait_until(|seen| seen.named("gpu summary").len() == 20);
        assert!(seen.named("gpu summary").iter().all(|it| it.int("rocm.summary.kernels") == 5));
        server.send_commands(&["7"]);
        server.signal(libc::SIGKILL);
        let run = server.finish();
        let (shown, missing) = shown_and_missing(&run.output_dir());
        // A file that is only a periodic copy lags behind its process.
        if report(&run.output_dir())["deaths"][0]["certain"] == true {
            assert_eq!(shown + missing, 135);
        }
        assert!(shown >= 100);
    });
}

#[test]
fn the_report_counts_what_a_disk_that_stays_full_loses() {
    on_one_hip(|hip| {
        for before in [0, 20] {
            let folder = tempfile::tempdir().unwrap();
            let (full, run) = (folder.path().join("full"), traced(scenario(hip, "host_endings", "serves")));
            let mut server = server(run.preload(hip.plugin("full_disk")).env("FULL_DISK", &full));
            await_file(&server.output_dir());
            if before > 0 {
                server.send_commands(&[&before.to_string()]);
                server.wait_until(|seen| {
                    seen.of_type("kernel").len() == 100 && seen.total("rocm.kernel.launches", &[]) == 100.0
                });
            }
            fs::write(&full, "").unwrap();
            server.send_commands(&["180"]);
            let run = server.succeed();
            assert_eq!(shown_and_missing(&run.output_dir()), (5 * before, 900));
            assert_eq!(report(&run.output_dir())["deaths"], json!([]));
            let text = Run::rocm_otel().without_gpu().arg("report").arg(run.output_dir()).succeed().stdout;
            assert!(
                text.split_whitespace().collect::<Vec<_>>().join(" ").contains("end early: at least 900 of"),
                "{text}"
            );
        }
    });
}
