//! `rocm-otel import` as a process, with receivers that are slow, absent or fussy. The readers have tests of
//! their own, in `import/`.

use std::fs;
use std::path::Path;
use std::time::{SystemTime, UNIX_EPOCH};

use rocm_otel_harness::{Finished, Mode, Receiver, Run, Telemetry, Transport, artifacts};
use tempfile::TempDir;

const SECRET: &str = "hunter2";
const SECOND: u64 = 1_000_000_000;

/// A capture of `launches` calls with their kernels, which lasts 10 µs for each.
pub fn capture(launches: u64) -> TempDir {
    let folder = tempfile::Builder::new().prefix(SECRET).tempdir().unwrap();
    let mut calls =
        "Domain,Function,Process_Id,Thread_Id,Correlation_Id,Start_Timestamp,End_Timestamp\n".to_owned();
    let mut kernels =
        "Agent_Id,Queue_Id,Kernel_Name,Correlation_Id,Start_Timestamp,End_Timestamp\n".to_owned();
    for id in 1..=launches {
        let start = 7 * SECOND + id * 10_000 + 1;
        calls += &format!("HIP_RUNTIME_API,hipLaunchKernel,77,77,{id},{start},{}\n", start + 1_000);
        kernels += &format!("Agent 2,1,\"scale(float*, int)\",{id},{},{}\n", start + 3_000, start + 10_000);
    }
    fs::write(folder.path().join("77_hip_api_trace.csv"), calls).unwrap();
    fs::write(folder.path().join("77_kernel_trace.csv"), kernels).unwrap();
    folder
}

fn import(path: impl AsRef<Path>) -> Run {
    Run::rocm_otel().without_gpu().arg("import").arg(path.as_ref())
}

/// What a run with no destination has written.
fn written(run: Run) -> Telemetry {
    run.succeed().telemetry_in("rocm-otel-out")
}

fn now() -> u64 {
    SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_nanos() as u64
}

#[track_caller]
fn assert_fails(run: &Finished, code: i32, words: &[&str]) {
    assert_eq!(run.status.code(), Some(code), "{}", run.stderr);
    assert!(words.iter().all(|word| run.stderr.contains(word)), "{}", run.stderr);
}

#[test]
fn a_capture_arrives_by_every_transport_and_ends_at_the_time_of_import() {
    let capture = capture(3);
    for transport in Transport::ALL {
        let (receiver, before) = (Receiver::start(), now());
        let run = import(&capture).export_to(&receiver, transport).env("TOKEN", SECRET).succeed();
        let telemetry = receiver.telemetry();
        let kernels = telemetry.of_type("kernel");
        assert!(
            kernels.len() == 3
                && kernels.iter().all(|it| telemetry.parent(it).unwrap().name == "hipLaunchKernel")
        );
        assert!((before..now()).contains(&kernels.iter().map(|kernel| kernel.end).max().unwrap()));
        assert_eq!(
            (telemetry.total("rocm.kernel.launches", &[]), telemetry.record_counts().total("exported")),
            (3.0, 7)
        );
        assert!(
            run.stdout.contains("no wall clock") && run.stdout.contains("Delivered 7 spans"),
            "{}",
            run.stdout
        );
        assert_eq!(run.stderr, "");
        let holds_secret = |body: &[u8]| body.windows(SECRET.len()).any(|window| window == SECRET.as_bytes());
        assert!(!receiver.requests().iter().any(|request| holds_secret(&request.body)));
    }
}

#[test]
fn flags_place_a_capture_in_time_and_in_a_trace() {
    let (capture, parent) = (capture(1), "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01");
    let flags =
        ["--start-time", "2026-01-31T10:30:00+01:00", "--traceparent", parent, "--service-name", "train"];
    let telemetry = written(import(&capture).args(flags));
    let (call, kernel) = (telemetry.only("hipLaunchKernel"), telemetry.only("scale"));
    assert_eq!((call.start, kernel.end - call.start), (1_769_851_800 * SECOND, 10_000));
    assert_eq!(
        (kernel.trace_id, call.parent_id),
        (0x0af7_6519_16cd_43dd_8448_eb21_1c80_319c, Some(0xb7ad_6b71_6920_3331))
    );
    assert_eq!([call, kernel].map(|span| span.resource.text("service.name")), ["train", "train-gpu"]);
    assert_fails(&import(&capture).args(["--traceparent", "00-1"]).finish(), 2, &["--traceparent"]);
    assert_fails(
        &import(&capture).args(["--start-time", "noon"]).finish(),
        2,
        &["--start-time", "2026-01-31T09:30:00Z"],
    );
}

#[test]
fn nothing_in_the_environment_makes_it_drop_records() {
    let capture = capture(3_000);
    let run = import(&capture).detail("off").env("OTEL_TRACES_SAMPLER", "always_off");
    let telemetry =
        written(run.env("ROCM_OTEL_OUTPUT_LIMIT", "1MiB").env("ROCM_OTEL_BSP_MAX_QUEUE_SIZE", "64"));
    assert_eq!((telemetry.of_type("kernel").len(), telemetry.orphans().len()), (3_000, 0));
}

#[test]
fn it_waits_out_a_receiver_with_more_spans_than_its_queue_holds() {
    let (capture, receiver) = (capture(2_000), Receiver::start_in(Mode::Unavailable));
    let run = import(&capture).args(["--patience", "10m"]).env("ROCM_OTEL_BSP_MAX_QUEUE_SIZE", "256");
    let running = run.export_to(&receiver, Transport::HttpProtobuf).spawn();
    receiver.wait_for_requests(3);
    receiver.set_mode(Mode::Accept);
    running.succeed();
    let telemetry = receiver.telemetry();
    assert_eq!((telemetry.of_type("kernel").len(), telemetry.of_type("api").len()), (2_000, 2_000));
    assert_eq!(telemetry.record_counts().total("lost"), 0);
}

#[test]
fn it_fails_if_spans_or_metrics_are_not_delivered() {
    let capture = capture(3);
    for mode in [Mode::Refuse, Mode::Silent, Mode::Unavailable] {
        let receiver = Receiver::start_in(mode);
        let run =
            || import(&capture).args(["--patience", "300ms"]).export_to(&receiver, Transport::HttpProtobuf);
        assert_fails(&run().finish(), 1, &["7 spans were not delivered", &receiver.endpoint(), "--patience"]);
        assert_fails(&run().env("OTEL_TRACES_EXPORTER", "none").finish(), 1, &["metrics were not delivered"]);
    }
    let receiver = Receiver::start();
    let astray = format!("{}/nowhere", receiver.endpoint());
    let run = import(&capture)
        .export_to(&receiver, Transport::HttpProtobuf)
        .env("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT", astray);
    assert_fails(&run.finish(), 1, &["7 spans were not delivered", "404"]);
}

#[test]
fn a_damaged_file_stops_the_import_before_anything_is_sent() {
    let (capture, receiver) = (capture(3), Receiver::start());
    fs::write(capture.path().join("78_results.json"), "{\"rocprofiler-sdk-tool\":[{").unwrap();
    let run = || import(&capture).export_to(&receiver, Transport::Grpc);
    assert_fails(&run().finish(), 1, &["78_results.json: byte 26", "truncated", "--keep-going"]);
    assert!(receiver.requests().is_empty());
    assert_fails(&run().arg("--keep-going").finish(), 1, &["78_results.json"]);
    assert_eq!(receiver.telemetry().of_type("kernel").len(), 3);
    assert_fails(&import("absent").finish(), 1, &["absent: No such file"]);
    let empty = TempDir::new().unwrap();
    assert_fails(&import(&empty).finish(), 1, &["no capture was found"]);
}

#[test]
fn without_a_destination_it_writes_what_report_reads() {
    let capture = capture(3);
    let run = import(&capture).succeed();
    let folder = run.work_dir().join("rocm-otel-out");
    let report = Run::rocm_otel().without_gpu().arg("report").arg(&folder).succeed();
    assert!(report.stdout.contains("scale") && report.stdout.contains("21.0 µs"), "{}", report.stdout);
    let again = import(&capture).arg("--output").arg(&folder).succeed();
    assert_eq!([&run, &again].map(|it| it.stdout.contains("held before")), [false, true], "{}", again.stdout);
}

#[test]
fn a_terminal_gets_a_progress_bar() {
    let capture = capture(3);
    let on_terminal = "import pty, sys; sys.exit(pty.spawn(sys.argv[1:]))";
    let run = Run::new("python3").without_gpu().args(["-c", on_terminal]).arg(artifacts::command());
    let shown = run.arg("import").arg(capture.path()).env("TERM", "xterm").succeed().stdout;
    assert!(
        shown.contains("Reading") && shown.contains('░') && shown.contains("Delivered 7 spans"),
        "{shown}"
    );
}
