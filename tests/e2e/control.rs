//! Control of a running process: by `rocm-otel ctl`, by the control file, and by the C API.

use std::fs;
use std::path::Path;
use std::process::Command;

use rocm_otel_harness::{Hip, Mode, Receiver, Run, Running, Transport, artifacts, available, on_each_hip};

use crate::command::{ctl, start, try_ctl};
use crate::workload::{
    Budgeted, WorkloadCommands, assert_no_orphans, assert_other_profiler_gets_calls, eventually,
    spans_of_three_launches, with_long_timeouts, workload,
};

on_each_hip!(
    status_shows_the_state_the_runtime_the_destination_and_the_record_counts,
    status_shows_why_nothing_is_delivered,
    a_detail_is_in_force_once_ctl_returns,
    a_capture_exports_everything_and_then_ends,
    a_process_that_starts_off_can_be_switched_on,
    bad_requests_get_a_clear_error_and_change_nothing,
    all_reaches_each_traced_process,
    the_control_channel_opens_no_network_port,
    the_control_file_commands_every_process_that_watches_it,
    a_process_applies_the_control_file_that_it_starts_with,
    set_detail_is_in_force_for_the_next_call,
    set_detail_works_before_hip_starts,
    set_detail_works_while_the_library_starts,
    flush_delivers_what_is_pending,
    switching_off_waits_for_pending_records_and_then_leaves_the_slot,
    switching_off_never_clears_another_profilers_slot,
    starting_off_leaves_another_profiler_alone,
);

/// What the first line of the status says after the process's name.
fn state(program: &Running) -> String {
    ctl(program, "status").lines().next().unwrap().split_once("): ").unwrap().1.to_owned()
}

/// Whether HIP still calls the bridge, which then counts the call whatever the detail.
fn is_in_slot(program: &mut Running) -> bool {
    let before = program.telemetry_after(&[]).total("rocm.api.calls", &[]);
    program.telemetry_after(&["query 1"]).total("rocm.api.calls", &[]) > before
}

fn rewrite(file: &Path, text: &str) {
    fs::write(file.with_extension("new"), text).unwrap();
    fs::rename(file.with_extension("new"), file).unwrap();
}

fn status_shows_the_state_the_runtime_the_destination_and_the_record_counts(hip: &Hip) {
    let receiver = Receiver::start();
    let run = workload(hip, &["units 2 10", "detail metrics", "units 3 10", "detail auto", "flush 60000"]);
    let mut program = start(run.export_to(&receiver, Transport::Grpc).env("OTEL_SERVICE_NAME", "shop"));
    let status = ctl(&program, "status");
    for wanted in [
        &format!("shop (pid {}): active, detail auto\n", program.pid()),
        &format!("runtime HIP {}", hip.version),
        "libamdhip64",
        "GPU 0 Virtual MI210 (gfx90a)",
        &format!("destination {}", receiver.endpoint()),
        "B a day\n",
        "type exported folded skipped lost\n",
        "kernel 20 0 30 0\n",
    ] {
        assert!(status.contains(wanted), "{wanted:?} is not in\n{status}");
    }
    assert!(!status.contains("projected 0 B"), "{status}");
    // The record counts are up to date even between two exports of metrics.
    program.execute(&["detail metrics", "units 1 10"]);
    eventually("the status counts them", || ctl(&program, "status").contains("kernel 20 0 40 0\n"));
    program.succeed();
}

fn status_shows_why_nothing_is_delivered(hip: &Hip) {
    let receiver = Receiver::start_in(Mode::Refuse);
    let program = start(workload(hip, &["units 1 3"]).export_to(&receiver, Transport::HttpProtobuf));
    eventually("the status has the error", || {
        let status = ctl(&program, "status");
        status.contains("last error") && status.contains("refused") && !status.contains("queued spans 0\n")
    });
}

fn a_detail_is_in_force_once_ctl_returns(hip: &Hip) {
    let mut program = start(workload(hip, &["sync"]));
    for (detail, answer, spans) in [
        ("metrics", "active, detail metrics", 0),
        ("all", "active, detail all", 3),
        ("off", "off", 0),
        ("auto", "active, detail auto", 3),
    ] {
        assert!(ctl(&program, &format!("detail {detail}")).ends_with(&format!("): {answer}\n")));
        assert_eq!(spans_of_three_launches(&mut program), spans, "{detail}");
    }
    let telemetry = program.succeed().telemetry();
    assert_eq!(telemetry.record_counts().total("lost"), 0);
    assert_no_orphans(&telemetry);
}

fn a_capture_exports_everything_and_then_ends(hip: &Hip) {
    for (detail, resting) in [("auto", "active, detail auto"), ("off", "off")] {
        let mut program = start(workload(hip, &[]).detail(detail).budget(0, 0));
        assert!(ctl(&program, "capture 10m").contains("capturing for"));
        assert_eq!(spans_of_three_launches(&mut program), 3, "{detail}");
        // Choosing a detail ends that capture, so that a short one can be seen to end by itself.
        ctl(&program, &format!("detail {detail}"));
        ctl(&program, "capture 50ms");
        eventually("the capture ends", || state(&program) == resting);
        assert_eq!(spans_of_three_launches(&mut program), 0, "{detail}");
        eventually("the slot is as before", || is_in_slot(&mut program) == (detail == "auto"));
        assert_no_orphans(&program.succeed().telemetry());
    }
}

fn a_process_that_starts_off_can_be_switched_on(hip: &Hip) {
    let mut program = start(workload(hip, &["graph 1 4", "mixed 100", "replay 5"]).detail("off"));
    assert_eq!(state(&program), "off");
    let status = ctl(&program, "status");
    assert!(status.contains("libamdhip64") && !status.contains("HIP ,"), "{status}");
    let telemetry = program.telemetry_after(&[]);
    assert!(telemetry.spans.is_empty() && telemetry.points.is_empty(), "{telemetry:?}");
    ctl(&program, "detail auto");
    // The stream and the graph were created while tracing was off.
    let telemetry = program.telemetry_after(&["mixed 10", "replay 2"]);
    assert_eq!((telemetry.of_type("kernel").len(), telemetry.total("rocm.kernel.launches", &[])), (20, 20.0));
    assert_no_orphans(&program.succeed().telemetry());
}

fn bad_requests_get_a_clear_error_and_change_nothing(hip: &Hip) {
    let mut program = start(workload(hip, &[]).detail("metrics"));
    let mut untraced = hip.program("workload").run().arg("start").spawn();
    untraced.ask("calls");
    let gone = Run::new("true").without_gpu().succeed().pid;
    for (pid, request, code, cause) in [
        (program.pid(), "detail everything", 2, "\"everything\""),
        (program.pid(), "capture soon", 2, "\"soon\""),
        (program.pid(), "capture 5", 2, "\"5\""),
        (program.pid(), "capture 0s", 2, "\"0s\""),
        (untraced.pid(), "detail all", 1, "is not traced"),
        (gone, "detail all", 1, "does not exist"),
    ] {
        let finished = try_ctl(pid, request);
        assert_eq!((finished.status.code(), finished.stdout.as_str()), (Some(code), ""), "{request}");
        assert!(finished.stderr.contains(cause), "{request}: {}", finished.stderr);
    }
    for detail in ["everything", "null"] {
        assert_eq!(program.ask(&format!("detail {detail}")), i64::from(libc::EINVAL));
    }
    assert_eq!(state(&program), "active, detail metrics");
    assert_eq!(spans_of_three_launches(&mut program), 0);
}

fn all_reaches_each_traced_process(hip: &Hip) {
    // In namespaces of its own, `--all` can reach no process but the test's.
    const UNSHARE: [&str; 7] =
        ["--user", "--map-root-user", "--net", "--pid", "--fork", "--kill-child", "--mount-proc"];
    const SCRIPT: &str = r#"
        mkfifo a b c
        for name in a b; do OTEL_SERVICE_NAME=$name LD_PRELOAD="$BRIDGE $GPU" "$0" start <$name >$name.out & done
        LD_PRELOAD=$GPU "$0" start <c >c.out &
        exec 3>a 4>b 5>c
        until [ "$("$COMMAND" ctl --all status 2>&1 | grep -c ': off')" = 2 ]; do sleep 0.1; done
        "$COMMAND" ctl --all detail all
        for input in 3 4 5; do echo 'units 1 3' >&$input; done
        exec 3>&- 4>&- 5>&-
        wait"#;
    let works =
        Command::new("unshare").args(UNSHARE).arg("true").output().is_ok_and(|run| run.status.success());
    let Some(()) = available(works.then_some(()).ok_or("unshare can't make namespaces here")) else { return };
    let folder = tempfile::tempdir().unwrap();
    let finished = with_long_timeouts(Run::new("unshare").args(UNSHARE).args(["sh", "-c", SCRIPT]))
        .arg(hip.program("workload").path)
        .env("COMMAND", artifacts::command())
        .env("BRIDGE", artifacts::bridge())
        .env("GPU", artifacts::virtual_gpu())
        .env("LD_PRELOAD", "")
        .env("ROCM_OTEL_OUTPUT", folder.path())
        .detail("off")
        .succeed();
    assert_eq!(finished.stdout.matches("active, detail all").count(), 2, "{}", finished.stdout);
    let telemetry = rocm_otel_harness::Telemetry::read_folder(folder.path());
    let mut services: Vec<_> =
        telemetry.of_type("kernel").iter().map(|span| span.resource.text("service.name")).collect();
    services.sort_unstable();
    assert_eq!(services, [["a-gpu"; 3], ["b-gpu"; 3]].concat());
}

fn the_control_channel_opens_no_network_port(hip: &Hip) {
    let program = start(workload(hip, &[]));
    let process = Path::new("/proc").join(program.pid().to_string());
    let links =
        fs::read_dir(process.join("fd")).unwrap().filter_map(|file| fs::read_link(file.ok()?.path()).ok());
    let inodes: Vec<String> =
        links.filter_map(|link| Some(link.to_str()?.strip_prefix("socket:[")?.replace(']', ""))).collect();
    assert!(!inodes.is_empty());
    let in_table = |table: &str| {
        let table = fs::read_to_string(process.join("net").join(table)).unwrap_or_default();
        let rows = table
            .lines()
            .filter(|row| row.split_whitespace().any(|word| inodes.iter().any(|inode| inode == word)));
        rows.map(str::to_owned).collect::<Vec<_>>()
    };
    assert!(in_table("unix").iter().any(|row| row.contains("@rocm-otel/")));
    assert_eq!(["tcp", "tcp6", "udp", "udp6"].map(in_table).concat(), [""; 0]);
}

fn the_control_file_commands_every_process_that_watches_it(hip: &Hip) {
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("control");
    let run = workload(hip, &["sync"]).env("ROCM_OTEL_CONTROL_FILE", &file);
    let mut programs = [start(run.clone()), start(run)];
    for (text, wanted, spans) in [
        ("detail metrics\n", "active, detail metrics", 0),
        ("detail off\ncapture 10m # why\n", "active, detail off, capturing for", 3),
        ("", "active, detail auto", 3),
        ("detail off\n", "off", 0),
    ] {
        rewrite(&file, text);
        for program in &mut programs {
            eventually(wanted, || state(program).starts_with(wanted));
            assert_eq!(spans_of_three_launches(program), spans, "{text}");
        }
    }
    rewrite(&file, "detail all\ncapture soon\n");
    for program in programs {
        let stderr = format!("/proc/{}/fd/2", program.pid());
        eventually("it complains", || fs::read_to_string(&stderr).unwrap().contains("line 2"));
        assert_eq!(state(&program), "off");
        let finished = program.succeed();
        assert!(
            matches!(finished.messages()[..], [message] if message.contains("\"soon\"")),
            "{}",
            finished.stderr
        );
    }
}

fn a_process_applies_the_control_file_that_it_starts_with(hip: &Hip) {
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("control");
    rewrite(&file, "detail metrics\ncapture 10m\n");
    let mut program = start(workload(hip, &[]).env("ROCM_OTEL_CONTROL_FILE", &file));
    eventually("it has the file's detail, without its old capture", || {
        state(&program) == "active, detail metrics"
    });
    assert_eq!(spans_of_three_launches(&mut program), 0);
    fs::remove_file(&file).unwrap();
    eventually("it is back at its own detail", || state(&program) == "active, detail auto");
}

fn set_detail_is_in_force_for_the_next_call(hip: &Hip) {
    let commands = ["off", "all", "metrics", "all", "off", "auto"].map(|detail| format!("detail {detail}"));
    let run = commands
        .iter()
        .fold(workload(hip, &[]).detail("off"), |run, command| run.args([command, "units 1 2"]));
    let telemetry = run.succeed().telemetry();
    let units: Vec<_> =
        telemetry.of_type("kernel").iter().map(|span| span.int("rocm.kernel.grid_size") / 64).collect();
    assert_eq!(units, [2, 2, 4, 4, 6, 6]);
    assert_no_orphans(&telemetry);
}

fn set_detail_works_while_the_library_starts(hip: &Hip) {
    for (first, wanted, spans) in [("auto", "metrics", 0), ("off", "all", 1)] {
        let run = hip.program("detail_during_start").run().arg(wanted).traced().detail(first).succeed();
        let telemetry = run.telemetry();
        assert_eq!(
            (telemetry.total("rocm.kernel.launches", &[]), telemetry.of_type("kernel").len()),
            (1.0, spans),
            "{wanted}"
        );
    }
}

fn set_detail_works_before_hip_starts(hip: &Hip) {
    let run = with_long_timeouts(hip.program("workload").run()).args([
        "flush 1000",
        "detail all",
        "start",
        "units 1 3",
    ]);
    assert_eq!(run.traced().detail("off").succeed().telemetry().of_type("kernel").len(), 3);
}

fn flush_delivers_what_is_pending(hip: &Hip) {
    let receiver = Receiver::start();
    let run =
        workload(hip, &[]).export_to(&receiver, Transport::Grpc).env("OTEL_BSP_SCHEDULE_DELAY", "3600000");
    let mut program = run.env("OTEL_METRIC_EXPORT_INTERVAL", "3600000").spawn();
    // The program never waits for these kernels.
    program.execute(&["launch 0 25", "flush 60000"]);
    let telemetry = receiver.telemetry();
    assert_eq!((telemetry.of_type("kernel").len(), telemetry.total("rocm.kernel.launches", &[])), (25, 25.0));
    assert_no_orphans(&telemetry);
    program.succeed();
}

fn switching_off_waits_for_pending_records_and_then_leaves_the_slot(hip: &Hip) {
    // The first kernel takes a second, and the program waits for none.
    let run = workload(hip, &["long 16000000", "launch 0 20", "detail off"]).kernel_time(1_000, 1_000);
    let mut program = start(run);
    program.wait_until(|telemetry| telemetry.of_type("kernel").len() == 21);
    eventually("it has left the slot", || !is_in_slot(&mut program));
    assert_eq!(spans_of_three_launches(&mut program), 0);
    program.execute(&["detail auto"]);
    assert_eq!(spans_of_three_launches(&mut program), 3);
    let telemetry = program.succeed().telemetry();
    assert_eq!(telemetry.record_counts().total("lost"), 0);
    assert_no_orphans(&telemetry);
}

fn switching_off_never_clears_another_profilers_slot(hip: &Hip) {
    let mut program = start(workload(hip, &["units 1 3", "flush 60000", "other_profiler", "detail off"]));
    eventually("it has noticed", || state(&program).starts_with("stepped aside: another profiler"));
    assert_other_profiler_gets_calls(&mut program);
    ctl(&program, "detail off");
    program.execute(&["flush 60000"]);
    assert_other_profiler_gets_calls(&mut program);
    // Only an explicit request takes the slot back.
    ctl(&program, "detail auto");
    assert_eq!(spans_of_three_launches(&mut program), 3);
    let finished = program.succeed();
    assert!(
        matches!(finished.messages()[..], [message] if message.contains("another profiler")),
        "{}",
        finished.stderr
    );
}

fn starting_off_leaves_another_profiler_alone(hip: &Hip) {
    let mut program = start(
        with_long_timeouts(hip.program("workload").run())
            .args(["other_profiler", "start"])
            .traced()
            .detail("off"),
    );
    ctl(&program, "detail off");
    program.execute(&["flush 60000"]);
    assert_other_profiler_gets_calls(&mut program);
    program.succeed();
}
