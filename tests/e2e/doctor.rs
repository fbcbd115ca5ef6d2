//! `rocm-otel doctor`, on the real runtimes over the virtual GPU.

use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::Path;

use rocm_otel_harness::{
    Finished, Hip, Mode, Rccl, Receiver, Release, Run, Transport, available, on_each_hip,
};
use rocm_otel_runtimes::Python;

on_each_hip!(it_names_the_hip_of_a_command_and_the_self_test_traces_every_gpu_through_it);

pub fn doctor() -> Run {
    Run::rocm_otel().arg("doctor")
}

/// The finding that has `text`, with its advice.
#[track_caller]
pub fn finding(run: &Finished, text: &str) -> String {
    let mut lines = run.stdout.lines().skip_while(|line| !line.contains(text));
    let first = lines.next().unwrap_or_else(|| panic!("no {text:?} in:\n{}{}", run.stdout, run.stderr));
    let advice = lines.take_while(|line| line.starts_with("     "));
    [first].into_iter().chain(advice).flat_map(str::split_whitespace).collect::<Vec<_>>().join(" ")
}

fn script(folder: &Path, text: &str) -> std::path::PathBuf {
    let path = folder.join("script");
    fs::write(&path, text).unwrap();
    fs::set_permissions(&path, fs::Permissions::from_mode(0o755)).unwrap();
    path
}

fn it_names_the_hip_of_a_command_and_the_self_test_traces_every_gpu_through_it(hip: &Hip) {
    let (receiver, program) = (Receiver::start(), hip.program("device_scenarios").path);
    let run =
        doctor().args(["--self-test", "--"]).arg(program).arg("every_launch").gpus(2).kernel_time(7_000, 0);
    let run = run.export_to(&receiver, Transport::Grpc).env("OTEL_TRACES_SAMPLER", "always_off").succeed();

    let named = finding(&run, "sees 2 GPUs");
    assert!(named.starts_with(&format!("ok HIP {}", hip.version)), "{named}");
    assert!(named.contains(hip.runtime.libraries.to_str().unwrap()) && named.contains("linked"), "{named}");
    assert_eq!(finding(&run, "GPU 1:"), "ok GPU 1: Virtual MI210 (gfx90a, 0000:42:00.0)");
    assert!(finding(&run, "The source is").starts_with("ok The source is hip, because"));
    let query = if hip.is_before(7, 0) { "hipPeekAtLastError" } else { "hipExtGetLastError" };
    assert_eq!(
        finding(&run, "The layout"),
        format!(
            "ok The layout of its tracer callback is measured: enter at 1536, exit at 1544, status from {query}"
        )
    );
    for (device, address) in ["0000:41:00.0", "0000:42:00.0"].iter().enumerate() {
        let tested = finding(&run, &format!("Device {device}"));
        assert!(
            tested.starts_with("ok") && tested.contains(address) && tested.contains("7.0, 7.0, 7.0 µs"),
            "{tested}"
        );
    }

    let ran = run.ledger().kernels.into_iter().filter(|kernel| kernel.size > 6000 && kernel.size % 512 != 0);
    let ran: Vec<_> = ran.map(|kernel| (kernel.gpu, kernel.size / 64)).collect();
    assert_eq!(
        ran,
        [(0, 101), (0, 102), (0, 103), (1, 101), (1, 102), (1, 103)],
        "the command itself is not run"
    );
    let sent: Vec<_> = receiver.requests().iter().map(|request| request.body.len()).collect();
    assert_eq!(
        sent,
        [0, 0],
        "the endpoint gets an empty request for each signal, and nothing of the self-test"
    );
    assert_eq!(fs::read_dir(run.work_dir()).unwrap().count(), 0);
}

#[test]
fn the_self_test_fails_when_the_library_traces_nothing() {
    Hip::test(Release::Conda, |hip| {
        let folder = tempfile::tempdir_in(rocm_otel_runtimes::workspace::target_dir()).unwrap();
        let command = folder.path().join("rocm-otel");
        let original = rocm_otel_harness::artifacts::command();
        fs::hard_link(&original, &command).or_else(|_| fs::copy(&original, &command).map(drop)).unwrap();
        symlink(hip.plugin("other_hsa_tool"), folder.path().join("librocm_otel.so")).unwrap();
        let run =
            Run::new(command).args(["doctor", "--self-test"]).env("ROCM_PATH", &hip.runtime.root).finish();
        assert!(finding(&run, "sees 1 GPU").contains("the machine's"));
        assert!(finding(&run, "0 spans came of the workload's 5 calls").starts_with("PROBLEM"));
        assert_eq!(run.status.code(), Some(1));
    });
}

#[test]
fn without_a_gpu_it_says_so_and_the_self_test_is_not_tried() {
    Hip::test(Release::Conda, |hip| {
        let run = doctor().arg("--self-test").gpus(0).env("ROCM_PATH", &hip.runtime.root).finish();
        assert!(finding(&run, "shows no GPU").contains("/dev/dri"));
        assert!(finding(&run, "sees no GPU").starts_with("PROBLEM HIP 6.3"));
        assert!(finding(&run, "It needs good settings").starts_with("PROBLEM"));
        assert!(finding(&run, "None is configured").starts_with("note"));
        assert_eq!(run.status.code(), Some(1));
    });
}

#[test]
fn it_gives_the_version_of_a_commands_rccl() {
    Rccl::test(|rccl| {
        let program = rccl.hip.program_with("rccl_scenarios", &[rccl.library().display().to_string()]);
        let run = doctor().arg(program.path).succeed();
        assert!(finding(&run, "RCCL 2").starts_with("ok RCCL 2.27.7"));
        assert!(run.stdout.ends_with("Found no problems and no warnings.\n"), "{}", run.stdout);
    });
}

#[test]
fn a_python_script_gets_the_hip_of_its_packages_and_a_broken_one_is_a_problem() {
    let Some(python) = available(Python::provide()) else { return };
    let site = tempfile::tempdir().unwrap();
    let libraries = site.path().join("_rocm_sdk_core/lib");
    fs::create_dir_all(&libraries).unwrap();
    fs::write(libraries.join("libamdhip64.so.9.1.5"), "not a library").unwrap();
    let script = script(
        site.path(),
        &format!("#!/usr/bin/env {}\nopen('ran', 'w')\n", python.tool("python").display()),
    );
    let run = doctor()
        .arg(script)
        .env("PYTHONPATH", site.path())
        .env("ROCPROFILER_REGISTER_LIBRARY", "/absent")
        .finish();
    assert!(finding(&run, "HIP does not start").contains("which a Python package brings"));
    assert!(finding(&run, "rocprofiler-sdk can't be used").contains("/absent"));
    assert_eq!(run.status.code(), Some(1));
    assert!(!run.work_dir().join("ran").exists());
}

#[test]
fn bad_settings_an_absent_command_and_another_profiler_each_get_advice() {
    let run = doctor()
        .args(["--detail", "most", "absent-\x1b[2J"])
        .env("HSA_TOOLS_LIB", "libroctracer_tool.so")
        .finish();
    assert!(finding(&run, "--detail").starts_with("PROBLEM"));
    assert!(finding(&run, "was not found, or").starts_with("PROBLEM absent-\\u{1b}[2J"));
    assert!(finding(&run, "roctracer, which HSA_TOOLS_LIB loads").contains("--source sdk"));
    assert_eq!(run.status.code(), Some(1));
}

fn endpoint_finding(receiver: &Receiver, transport: Transport, signal: &str) -> String {
    finding(&doctor().export_to(receiver, transport).finish(), &format!(" {signal} over "))
}

#[test]
fn an_endpoint_is_tried_over_its_protocol_and_the_other_is_suggested_if_that_is_the_one() {
    let both = Receiver::start();
    for transport in Transport::ALL {
        assert!(endpoint_finding(&both, transport, "spans").starts_with("ok"), "{transport:?}");
    }
    let advice = endpoint_finding(&Receiver::start_in(Mode::OnlyGrpc), Transport::HttpProtobuf, "spans");
    assert!(advice.starts_with("PROBLEM") && advice.contains("--protocol grpc"), "{advice}");
    let advice = endpoint_finding(&Receiver::start_in(Mode::OnlyHttp), Transport::Grpc, "spans");
    assert!(advice.starts_with("PROBLEM") && advice.contains("--protocol http/protobuf"), "{advice}");
}

#[test]
fn each_way_for_an_endpoint_to_fail_has_its_own_advice() {
    for transport in [Transport::Grpc, Transport::HttpProtobuf] {
        for (mode, signal, level, advice) in [
            (Mode::Refuse, "spans", "PROBLEM", "Check the host, the port"),
            (Mode::Unavailable, "spans", "warning", "retries"),
            (Mode::NoMetrics, "metrics", "warning", "METRICS_EXPORTER=none"),
        ] {
            let found = endpoint_finding(&Receiver::start_in(mode), transport, signal);
            assert!(found.starts_with(level) && found.contains(advice), "{transport:?}: {found}");
        }
    }
    let receiver = Receiver::start();
    let run = doctor().args(["--endpoint", &receiver.endpoint().replace("http:", "https:")]).finish();
    assert!(finding(&run, " spans over ").contains("use http://"));
    assert!(receiver.requests().is_empty(), "what is meant for TLS is never tried in the clear");
}

#[test]
fn credentials_reach_the_receiver_and_never_the_output() {
    let receiver = Receiver::start_in(Mode::Unauthorized);
    let url = receiver.endpoint().replace("://", "://user:secret1@") + "/?key=secret2";
    for (endpoint, headers) in
        [(&*url, "x-key=secret3"), ("http://user:secret1@[bad", "secret4,x=secret5\u{7}")]
    {
        let run = doctor().args(["--endpoint", endpoint]).env("OTEL_EXPORTER_OTLP_HEADERS", headers).finish();
        let said = format!("{}{}", run.stdout, run.stderr);
        // The second is the base64 of the user and password.
        assert!(!said.contains("secret") && !said.contains("dXNlcjpz"), "{said}");
        if endpoint == url {
            let refusal = finding(&run, " spans over ");
            assert!(refusal.contains(r#""x-key": "***""#) && refusal.contains("OTLP_HEADERS"), "{refusal}");
        }
    }
}
