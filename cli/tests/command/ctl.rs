//! `ctl`, against a stand-in for a traced process: the real listener with a synthetic status.

use std::fs::{self, File};
use std::io::Write;
use std::process::Command;
use std::time::Duration;
use std::{env, process, thread};

use rocm_otel_control::{Destination, Gpu, Listener, Request, Runtime, Status};
use rocm_otel_model::{Outcome, RecordCounts, SpanType};

use crate::Sandbox;

const SERVE_AS: &str = "SERVE_AS";

/// Serves until no request has come for a minute.
fn serve(mut listener: Listener, service_name: String) {
    let mut record_counts = RecordCounts::default();
    record_counts[(SpanType::Kernel, Outcome::Skipped)] = 1_234;
    let mut status = Status {
        service_name,
        runtime: Some(Runtime { version: "7.2".into(), path: "/opt/libamdhip64.so".into() }),
        gpus: vec![Gpu { index: 3, id: "gpu3".into(), model: "MI300X".into(), arch: "gfx942".into() }],
        destinations: vec![Destination {
            address: "http://127.0.0.1:1".into(),
            records: (&record_counts).into(),
            queued_spans: 5,
            last_error: Some("503 \x1b[2J".into()),
            bytes_per_day: 3 << 30,
        }],
        ..Status::default()
    };
    while listener.wait(Duration::from_secs(60)) {
        listener.serve(|request| {
            match request {
                Request::Status | Request::Ending(_) | Request::SlowStep(_) => {}
                Request::Dump(_) => status.dumped_spans = 42,
                Request::Detail(detail) => status.detail = detail,
                Request::Capture(length) => status.capture_left = Some(length),
            }
            Ok(status.clone())
        });
    }
}

#[test]
fn requests_change_the_process_and_bad_ones_change_nothing() {
    let listener = Listener::bind().unwrap();
    thread::spawn(|| serve(listener, "chat".into()));
    let (sandbox, pid) = (Sandbox::new(), process::id());
    let ctl = |words| sandbox.shell(&format!("rocm-otel ctl {pid} {words}"));
    assert_eq!(ctl("detail metrics").success(), format!("chat (pid {pid}): active, detail metrics\n"));
    assert!(ctl("capture 5s").success().ends_with(", capturing for 5.00 s\n"));
    assert!(ctl("dump 10s").success().ends_with("; exporting 42 held spans\n"));
    ctl("dump all").failure(2, "\"all\" is not a duration");
    ctl("detail most").failure(2, "\"most\" is not one of auto, tail, all, metrics, off");
    ctl("capture 9").failure(2, "\"9\" is not a duration with a unit");
    ctl("").failure(2, "say what to ask for");
    let expected = format!(
        r"chat (pid {pid}): active, detail metrics, capturing for 5.00 s
  runtime      HIP 7.2, /opt/libamdhip64.so
  GPU 3        MI300X (gfx942), gpu3

  destination  http://127.0.0.1:1
  projected    3.00 GiB a day
  queued spans 5
  last error   503 \u{{1b}}[2J
  type    exported  folded  skipped  lost
  kernel         0       0    1,234     0
"
    );
    assert_eq!(ctl("status").success(), expected);
}

#[test]
fn a_process_that_is_gone_or_not_traced_is_named() {
    let sandbox = Sandbox::new();
    sandbox.shell("rocm-otel ctl 99999999 status").failure(1, "process 99999999 does not exist");
    sandbox.shell("rocm-otel ctl $$ status").failure(1, "is not traced");
    sandbox.shell("rocm-otel ctl status").failure(2, "\"status\" is not a process id");
}

/// Runs `script` as root in namespaces of its own, where `--all` can reach nothing else and all ends
/// with the script. There `start NAME PREFIX…` runs the current test again as a traced process.
fn isolated(script: &str) -> Option<String> {
    const UNSHARE: [&str; 4] = ["--net", "--pid", "--fork", "--mount-proc"];
    if let Ok(name) = env::var(SERVE_AS) {
        let listener = Listener::bind().unwrap();
        // Its `/proc` is the script's, and so is this pid.
        eprintln!("{}", fs::read_link("/proc/self").unwrap().display());
        serve(listener, name);
        return None;
    }
    let test = thread::current().name().unwrap().to_owned();
    if !Command::new("unshare").args(UNSHARE).arg("true").output().is_ok_and(|output| output.status.success())
    {
        skip(&test, "making namespaces needs root");
        return None;
    }
    let sandbox = Sandbox::new();
    let script = format!(
        r#"mkfifo ready
        start() {{ name=$1; shift; {SERVE_AS}=$name "$@" "$TEST" --nocapture --exact {test} >/dev/null 2>ready & read $name <ready; }}
        {script}"#
    );
    let mut command = sandbox.command("unshare");
    command.args(UNSHARE).args(["sh", "-c", &script]).env("TEST", env::current_exe().unwrap());
    Some(crate::finish(&mut command).success())
}

/// Records a skip where `cargo xtask test` looks for them.
fn skip(test: &str, reason: &str) {
    assert!(env::var("CI").as_deref() != Ok("true"), "CI=true allows no skip: {reason}");
    let path = env::var_os("ROCM_OTEL_TEST_SKIPS").unwrap_or("/dev/stderr".into());
    let mut skips = File::options().create(true).append(true).open(path).unwrap();
    skips.write_all(format!("{test}\t{reason}\n").as_bytes()).unwrap();
}

#[test]
fn containers_are_told_apart_though_each_process_has_pid_1() {
    let script = r#"
        rocm-otel ctl --all status 2>&1
        start a unshare --pid --fork; start b unshare --pid --fork; start c unshare --pid --fork --net
        rocm-otel ctl $b detail all | sed "s/$b/B/"
        rocm-otel ctl --all capture 1s | sed "s/pid $a)/A)/; s/pid $b)/B)/; s/pid $c)/C)/""#;
    let Some(said) = isolated(script) else { return };
    let expected = "rocm-otel: no traced process was found
b (pid B): active, detail all
a (A): active, detail auto, capturing for 1.00 s
b (B): active, detail all, capturing for 1.00 s
c (C): active, detail auto, capturing for 1.00 s
";
    assert_eq!(said, expected);
}

#[test]
fn only_a_processs_own_user_or_root_may_control_it() {
    // The capability lets these users run programs from a build folder that only root may enter.
    let script = r#"
        as="setpriv --inh-caps +dac_override --ambient-caps +dac_override --reuid"
        start own $as 1001
        { $as 1002 rocm-otel ctl $own detail off; $as 1002 rocm-otel ctl --all detail off
          $as 1001 rocm-otel ctl $own capture 1s; rocm-otel ctl $own detail all; } 2>&1 | sed "s/ $own/ N/""#;
    let Some(said) = isolated(script) else { return };
    let expected = "rocm-otel: process N refused: only its own user or root may control it
rocm-otel: no traced process was found
own (pid N): active, detail auto, capturing for 1.00 s
own (pid N): active, detail all, capturing for 1.00 s
";
    assert_eq!(said, expected);
}
