//! The real Collector takes what rocm-otel sends, in every form, and passes all of it on.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;

use anyhow::Result;
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use rocm_otel_backends::Collector;
use rocm_otel_harness::{Hip, Receiver, Run, Span, Telemetry, Transport};
use rocm_otel_runtimes::Backend;
use serde_json::{Value, json};

use crate::support::{traced, with_hip};

/// The Collector of the Compose file, which hands `receiver` its traces and its metrics.
fn start_collector(receiver: &Receiver, second: &Receiver, changes: Value) -> Result<Collector> {
    let (url, second) = (receiver.endpoint(), second.endpoint());
    let variables = [("JAEGER_ENDPOINT", &*url), ("METRICS_ENDPOINT", &url), ("TEMPO_ENDPOINT", &second)];
    Collector::start("docker/collector.yaml", &variables, changes)
}

fn work(hip: &Hip) -> Run {
    hip.program("workload").run().args([
        "start",
        "units 3 5",
        "copy 1 4096 2",
        "record 3 0",
        "replay 2",
        "fail 1",
    ])
}

/// Checks that what came through the Collector is, field by field, what the process wrote to its files.
#[track_caller]
fn assert_same(forwarded: &Telemetry, written: &Telemetry) {
    assert!(!written.of_type("kernel").is_empty() && written.spans.iter().any(|span| span.error.is_some()));
    for span in &written.spans {
        assert_eq!(format!("{:?}", forwarded.span(span.id)), format!("{:?}", Some::<&Span>(span)));
    }
    let instance = written.spans[0].resource.text("service.instance.id");
    let own = forwarded.spans.iter().filter(|span| span.resource.is("service.instance.id", instance));
    assert_eq!(own.count(), written.spans.len());
    for metric in ["rocm.kernel.launches", "rocm.kernel.time", "rocm.kernel.duration", "hw.power"] {
        let describe = |telemetry: &Telemetry| {
            let points = telemetry.latest(metric).into_iter();
            let own = points.filter(|point| point.resource.is("service.instance.id", instance));
            // Only files have a kernel's full name.
            let labels = ["hw.id", "rocm.kernel.short_name", "rocm.kernel.id", "rocm.kernel.category"];
            own.map(|it| format!("{:?} {:?} {}", labels.map(|label| it.get(label)), it.value, it.unit))
                .collect::<BTreeSet<_>>()
        };
        assert!(!describe(written).is_empty(), "{metric}");
        assert_eq!(describe(forwarded), describe(written), "{metric}");
    }
}

/// Sends a run by each transport, plain and with gzip, and compares what arrives with its files.
fn check_each_transport(hip: &Hip, scheme: &str, changes: Value, prepare: impl Fn(Run) -> Run) -> Result<()> {
    let (receiver, second) = (Receiver::start(), Receiver::start());
    let collector = start_collector(&receiver, &second, changes)?;
    let mut runs = Vec::new();
    for transport in Transport::ALL {
        for compression in ["none", "gzip"] {
            let port = if transport == Transport::Grpc { &collector.grpc } else { &collector.http };
            let run = traced(work(hip), &format!("{scheme}://{port}"))
                .env("OTEL_EXPORTER_OTLP_PROTOCOL", transport.protocol())
                .env("OTEL_EXPORTER_OTLP_COMPRESSION", compression);
            let finished = prepare(run).env("ROCM_OTEL_OUTPUT", "out").succeed();
            assert_eq!(finished.messages(), [""; 0], "{transport:?}, {compression}");
            runs.push(finished);
        }
    }
    collector.server.stop()?;
    let forwarded = receiver.telemetry();
    runs.iter().for_each(|finished| assert_same(&forwarded, &finished.telemetry_in("out")));
    assert_eq!(second.telemetry().spans.len(), forwarded.spans.len());
    Ok(())
}

#[test]
fn it_takes_every_transport_with_and_without_gzip() {
    with_hip(&[Backend::Collector], |hip| check_each_transport(hip, "http", json!({}), |run| run));
}

/// Writes `authority.pem`, and a certificate and a key for `server` and for `client`.
fn write_certificates(folder: &Path) -> Result<()> {
    let mut authority = CertificateParams::default();
    authority.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    authority.distinguished_name.push(DnType::CommonName, "authority");
    let authority = CertifiedIssuer::self_signed(authority, KeyPair::generate()?)?;
    fs::write(folder.join("authority.pem"), authority.pem())?;
    for name in ["server", "client"] {
        let key = KeyPair::generate()?;
        let certificate = CertificateParams::new(["127.0.0.1".to_owned()])?.signed_by(&key, &authority)?;
        fs::write(folder.join(format!("{name}.pem")), certificate.pem())?;
        fs::write(folder.join(format!("{name}.key")), key.serialize_pem())?;
    }
    Ok(())
}

#[test]
fn it_takes_every_transport_over_mutual_tls() {
    with_hip(&[Backend::Collector], |hip| {
        let folder = tempfile::tempdir()?;
        write_certificates(folder.path())?;
        let file = |name| folder.path().join(name);
        let secure = json!({"tls": {
            "cert_file": file("server.pem"), "key_file": file("server.key"), "client_ca_file": file("authority.pem"),
        }});
        let changes = json!({"receivers": {"otlp": {"protocols": {"grpc": secure, "http": secure}}}});
        check_each_transport(hip, "https", changes, |run| {
            run.env("OTEL_EXPORTER_OTLP_CERTIFICATE", file("authority.pem"))
                .env("OTEL_EXPORTER_OTLP_CLIENT_CERTIFICATE", file("client.pem"))
                .env("OTEL_EXPORTER_OTLP_CLIENT_KEY", file("client.key"))
        })
    });
}

#[test]
fn it_reads_our_files_back() {
    with_hip(&[Backend::Collector], |hip| {
        let (folder, receiver) = (tempfile::tempdir()?, Receiver::start());
        // The larger run fills lines to their limit.
        let runs = ["units 1 1", "mixed 3000"].map(|more| work(hip).arg(more).detail("all").traced());
        // As with the ranks of a job, the files share a prefix that is longer than the Collector's default
        // fingerprint.
        let shared = format!("job.notes={}", "x".repeat(2_000));
        let runs = runs.map(|run| run.env("OTEL_RESOURCE_ATTRIBUTES", &shared));
        let runs = runs.map(|run| run.env("ROCM_OTEL_EXIT_TIMEOUT", "2m").succeed());
        for finished in &runs {
            for file in fs::read_dir(finished.output_dir())? {
                let file = file?;
                fs::copy(file.path(), folder.path().join(file.file_name()))?;
            }
        }
        let written = Telemetry::read_folder(folder.path());

        let variables = [("FOLDER", folder.path().to_str().unwrap()), ("ENDPOINT", &receiver.endpoint())];
        let collector = Collector::start_without_ports("deploy/files.yaml", &variables)?;
        let forwarded = receiver.wait_until(|forwarded| {
            forwarded.spans.len() >= written.spans.len() && forwarded.points.len() >= written.points.len()
        });
        runs.iter().for_each(|finished| assert_same(&forwarded, &finished.telemetry()));
        collector.stop()
    });
}
