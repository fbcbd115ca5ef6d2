//! The library has no signal handler, so when a signal ends the process, only what has already been exported
//! survives.

use std::os::unix::process::ExitStatusExt;
use std::time::{Duration, SystemTime};
use std::{fs, thread};

use rocm_otel_harness::{Hip, Ledger, Receiver, Run, Running, Telemetry, Transport, on_each_hip};

use crate::workload::{WorkloadCommands, all_executed};

on_each_hip!(
    sigterm_loses_at_most_two_seconds_of_spans_and_metrics,
    after_sigkill_the_report_reads_all_but_a_torn_line,
);

fn with_defaults(hip: &Hip) -> Run {
    hip.program("workload").run().arg("start")
}

fn caught_signals(program: &Running) -> u64 {
    let status = fs::read_to_string(format!("/proc/{}/status", program.pid())).unwrap();
    let mask = status.lines().find_map(|line| line.strip_prefix("SigCgt:")).unwrap();
    // Signals from 32 on are glibc's, for its threads.
    u64::from_str_radix(mask.trim(), 16).unwrap() & 0x7fff_ffff
}

/// Whether all the work that was two seconds old at the signal is in the spans and in the metrics. The
/// program never waits for its kernels, so their records stay pending in HIP until a stream flush.
fn keeps_all_but_two_seconds(hip: &Hip, transport: Option<Transport>, handlers: u64) -> bool {
    let (receiver, folder) = (Receiver::start(), tempfile::tempdir().unwrap());
    let run = with_defaults(hip).traced().env("ROCM_OTEL_OUTPUT", folder.path());
    let mut program = transport.into_iter().fold(run, |run, it| run.export_to(&receiver, it)).spawn();
    for _ in 0..45 {
        program.execute(&["launch 0 2"]);
        thread::sleep(Duration::from_millis(100));
    }
    assert_eq!(caught_signals(&program), handlers);
    let signalled = SystemTime::UNIX_EPOCH.elapsed().unwrap().as_nanos() as u64 - Ledger::boot_time();
    program.signal(libc::SIGTERM);
    let finished = program.finish();
    assert_eq!(finished.status.signal(), Some(libc::SIGTERM));

    let ledger = finished.ledger();
    let due = all_executed(&ledger).iter().filter(|kernel| kernel.end + 2_000_000_000 <= signalled).count();
    // An endpoint's metrics are a minute apart.
    let telemetry = Telemetry::read_folder_so_far(folder.path());
    let spans =
        transport.map_or(telemetry.of_type("kernel").len(), |_| receiver.telemetry().of_type("kernel").len());
    let timed = telemetry.latest("rocm.kernel.duration").iter().map(|it| it.histogram().count).sum::<u64>();
    let kept = [spans, telemetry.total("rocm.kernel.launches", &[]) as usize, timed as usize];
    eprintln!("{transport:?}: of {due} kernels that were due, spans, counts and times hold {kept:?}");
    due > 0 && kept.iter().all(|&count| count >= due)
}

fn sigterm_loses_at_most_two_seconds_of_spans_and_metrics(hip: &Hip) {
    let mut control = with_defaults(hip).spawn();
    control.execute(&["launch 0 2"]);
    let handlers = caught_signals(&control);
    control.signal(libc::SIGTERM);
    assert_eq!(control.finish().status.signal(), Some(libc::SIGTERM));
    thread::scope(|scope| {
        for transport in [None, Some(Transport::Grpc), Some(Transport::HttpProtobuf)] {
            // A starved machine can make one run late. An interval that is too long makes them all late.
            scope.spawn(move || assert!((0..3).any(|_| keeps_all_but_two_seconds(hip, transport, handlers))));
        }
    });
}

fn after_sigkill_the_report_reads_all_but_a_torn_line(hip: &Hip) {
    let mut program = with_defaults(hip).traced().arg("launch 2 37").spawn();
    program.wait_until(|seen| {
        seen.of_type("kernel").len() == 37 && seen.total("rocm.kernel.launches", &[]) == 37.0
    });
    program.execute(&["launch 0 1"]);
    program.signal(libc::SIGKILL);
    let finished = program.finish();
    // A kill rarely interrupts a write, so the test appends to each file the partial line that this would
    // leave.
    for file in fs::read_dir(finished.output_dir()).unwrap().map(|file| file.unwrap().path()) {
        let lines = fs::read(&file).unwrap();
        if file.extension().is_some_and(|end| end == "jsonl") && lines.ends_with(b"\n") {
            fs::write(file, [&lines, &lines[..200]].concat()).unwrap();
        }
    }
    let report = Run::rocm_otel().without_gpu().arg("report").arg(finished.output_dir()).succeed().stdout;
    let has_row =
        report.lines().any(|line| line.contains("gemm") && line.split_whitespace().any(|it| it == "37"));
    assert!(has_row && report.contains("incomplete"), "{report}");
}
