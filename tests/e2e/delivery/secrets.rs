//! Header values and passwords reach the receiver or the proxy, and no log, status or finding.

use rocm_otel_harness::{Hip, Mode, Receiver, Run, Transport, on_each_hip};

use crate::command::{ctl, start};
use crate::workload::{WorkloadCommands, workload};

on_each_hip!(no_secret_is_shown_whatever_the_receiver_or_the_proxy_does);

/// What the secrets have in common, and the base64 of `ann:hunter` and `bob:hunter`.
const SECRET_FRAGMENTS: [&str; 3] = ["hunter", "YW5uOmh1bnRl", "Ym9iOmh1bnRl"];

fn no_secret_is_shown_whatever_the_receiver_or_the_proxy_does(hip: &Hip) {
    let [echoing, refusing] = [Mode::Unauthorized, Mode::Refuse].map(Receiver::start_at_proxied_address);
    let as_user =
        |user: &str, receiver: &Receiver| receiver.endpoint().replace("://", &format!("://{user}@"));
    for (receiver, proxy, transport, shown) in [
        (&echoing, None, Transport::HttpProtobuf, r#""x-key": "***""#),
        (&echoing, None, Transport::Grpc, r#""authorization": "*** ***""#),
        (&refusing, None, Transport::HttpJson, "refused"),
        (&refusing, Some(&echoing), Transport::HttpProtobuf, r#""proxy-authorization": "*** ***""#),
        (&refusing, Some(&echoing), Transport::Grpc, "the proxy answered 401"),
        (&echoing, Some(&refusing), Transport::Grpc, "the proxy is out of reach"),
    ] {
        let with_secrets = |run: Run| {
            run.env("OTEL_EXPORTER_OTLP_ENDPOINT", as_user("ann:hunter1", receiver) + "/?key=hunter2")
                .env("OTEL_EXPORTER_OTLP_PROTOCOL", transport.protocol())
                .env("OTEL_EXPORTER_OTLP_HEADERS", "x-key=hunter3")
                .env("HTTP_PROXY", proxy.map(|proxy| as_user("bob:hunter4", proxy)).unwrap_or_default())
                .env("OTEL_LOG_LEVEL", "debug")
        };
        let mut program = start(with_secrets(workload(hip, &["mixed 10"])).env("ROCM_OTEL_EXIT_TIMEOUT", ""));
        let mut status = String::new();
        crate::workload::eventually("the status has the error", || {
            program.ask("flush 50");
            status = ctl(&program, "status");
            status.contains(shown)
        });
        let log = program.succeed().stderr;
        let doctor = with_secrets(Run::rocm_otel().without_gpu().arg("doctor")).finish();
        for said in [status, log, doctor.stdout + &doctor.stderr] {
            let said = said.split_whitespace().collect::<Vec<_>>().join(" ");
            assert!(said.contains(shown), "no {shown} in {said}");
            assert!(!SECRET_FRAGMENTS.iter().any(|fragment| said.contains(fragment)), "{said}");
        }
    }
}
