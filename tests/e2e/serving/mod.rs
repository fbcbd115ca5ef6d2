//! The real vLLM and SGLang, started as a user would. Only the model's computation is replaced.

mod checks;
mod sglang;
mod traffic;
mod vllm;

use rocm_otel_harness::serving::{Installation, Server};
use rocm_otel_harness::{Hip, InferenceServer, Receiver, Release, Run, available, network};
use tempfile::TempDir;

use self::checks::{Outcome, Parent};
use self::traffic::{BATCH_SIZE, Traffic};

/// Runs `body` in a network of its own, where every port is free.
fn with(server: InferenceServer, body: impl FnOnce(&Installation)) {
    Hip::test(Release::Conda, |hip| {
        if let Some(installation) = available(Installation::provide(server, hip)) {
            network::test_in_own(|| body(&installation));
        }
    });
}

/// Starts a server, sends it requests, and stops it right after the last response. `configure` is given the
/// receiver's URL.
fn serve(
    installation: &Installation,
    configure: impl FnOnce(Run, &str) -> Run,
    send: impl FnOnce(&mut Traffic, (&Server, &Receiver)),
) -> Outcome {
    let receiver = Receiver::start();
    let server = installation.start(8000, BATCH_SIZE, |run| configure(run, &receiver.endpoint()));
    let mut traffic = Traffic::new(installation.server, server.client);
    send(&mut traffic, (&server, &receiver));
    Outcome::new(server, traffic, &receiver)
}

/// `rocm-otel run`, with only an endpoint set.
fn traced(run: Run, endpoint: &str) -> Run {
    run.launched(&[]).env("OTEL_EXPORTER_OTLP_ENDPOINT", endpoint)
}

/// The same with a folder too, from which the command makes a report.
fn traced_and_reported(run: Run, endpoint: &str) -> Run {
    traced(run, endpoint).launched(&["--output", "out"])
}

/// The command, the library and the package all come from `pip install .` in the server's environment.
fn pip_installs_all_that_it_needs(installation: &Installation) {
    let folder = TempDir::new().unwrap();
    let outcome = serve(
        &installation.with_checkout_installed(folder.path()),
        |run, endpoint| run.env("OTEL_EXPORTER_OTLP_ENDPOINT", endpoint),
        |traffic, _| traffic.ordinary(),
    );
    outcome.check(Parent::Caller, 1, 1);
}

/// The server answers alike without rocm-otel, with it, and with a fault in its hooks.
fn responses_are_those_of_a_control(installation: &Installation) {
    let control = serve(
        installation,
        |run, _| run,
        |traffic, (server, _)| {
            traffic.ordinary();
            let maps = std::fs::read_to_string(format!("/proc/{}/maps", server.running.pid())).unwrap();
            assert!(!maps.contains("rocm_otel"), "an untraced server has loaded the package");
        },
    );
    assert_eq!(control.messages(), [""; 0]);

    let healthy = serve(installation, traced, |traffic, _| traffic.ordinary());
    assert_eq!(healthy.traffic.responses, control.traffic.responses);
    assert_eq!(healthy.finished.status, control.finished.status);

    let with_fault = |run, endpoint: &str| traced(run, endpoint).env("SERVING_FAULT", "1");
    let faulty = serve(installation, with_fault, |traffic, _| traffic.ordinary());
    assert_eq!(faulty.traffic.responses, control.traffic.responses);
    let [message] = faulty.messages()[..] else { panic!("{:?}", faulty.messages()) };
    assert!(message.contains("is off") && message.contains("ZeroDivisionError"), "{message}");
    assert!(faulty.telemetry.total("rocm.kernel.launches", &[]) as usize >= faulty.batches.len());
}
