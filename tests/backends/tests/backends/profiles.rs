//! The real Collector takes the exporter's profiles behind its feature gate, and refuses them harmlessly without.

use std::num::NonZeroU64;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Result;
use rocm_otel_backends::Collector;
use rocm_otel_config::Settings;
use rocm_otel_export::{Exporter, Options};
use rocm_otel_harness::{self as harness, Receiver, Telemetry, Transport};
use rocm_otel_model::*;
use rocm_otel_runtimes::Backend;
use serde_json::{Value as Json, json};

use crate::support::have;

const SAMPLES: u64 = 6_000;
const KERNEL: SpanRef = SpanRef { trace_id: TraceId([0xab; 16]), span_id: SpanId(NonZeroU64::MAX) };

/// The span that the first sample links to.
struct Kernel;

impl SpanData for Kernel {
    fn span_type(&self) -> SpanType {
        SpanType::Kernel
    }

    fn head(&self) -> SpanHead<'_> {
        SpanHead {
            trace_id: KERNEL.trace_id,
            span_id: KERNEL.span_id,
            parent: None,
            trace_state: "",
            name: "kernel0",
            start_unix_ns: 1_000,
            end_unix_ns: 2_000,
            error: None,
            links: &[],
            events: &[],
        }
    }

    fn attributes(&self, _: &mut impl FnMut(&str, Value<'_>)) {}
}

/// Large enough for several requests in either format.
fn profile(resource: &Resource) -> Profile {
    let python =
        |line| Frame { frame_type: FrameType::Python, function: "run".into(), file: "é.py".into(), line };
    let callers: Vec<_> =
        (1..200).map(python).chain([Frame::named(FrameType::Range, "step")]).map(Arc::new).collect();
    let sample = |n: u64| Sample {
        frames: [
            &[Arc::new(Frame::named(FrameType::Gpu, format!("kernel{n}")))],
            &callers[n as usize % 50..],
        ]
        .concat(),
        attributes: Attributes::default()
            .with("rocm.operator", "aten::mm")
            .with("code.line.number", n % 50 + 1),
        nanoseconds: (1 << 53) + 1 + n,
        count: n + 1,
        link: NonZeroU64::new(u64::MAX - n)
            .filter(|_| n % 3 < 2)
            .map(|id| SpanRef { span_id: SpanId(id), ..KERNEL }),
    };
    let samples = (0..SAMPLES).map(sample).collect();
    Profile { resource: Arc::clone(resource), start_unix_ns: 1_000, end_unix_ns: 3_000, samples }
}

/// Exports a span, a profile and metrics to `endpoint` and to `folder`, as the service named after the protocol.
fn export(endpoint: &str, transport: Transport, folder: &Path) -> Result<()> {
    let (settings, problems) = Settings::read(|name| match name {
        "ROCM_OTEL_ENDPOINT" => Some(endpoint.into()),
        "ROCM_OTEL_PROTOCOL" => Some(transport.protocol().into()),
        "ROCM_OTEL_OUTPUT" => Some(folder.into()),
        "ROCM_OTEL_PROFILES_EXPORTER" => Some("otlp".into()),
        "OTEL_EXPORTER_OTLP_TIMEOUT" => Some("120000".into()),
        _ => None,
    });
    assert_eq!(problems, []);
    let exporter =
        Exporter::start(&settings.export, Options { file_stem: "test".into(), queue_capacity: 1 })?;
    let resource = Arc::new(Attributes::default().with("service.name", transport.protocol()));
    exporter.profile(profile(&resource));
    exporter.spans(SpanBatch { groups: vec![(Arc::clone(&resource), vec![Kernel])] });
    let deadline = Instant::now() + Duration::from_secs(300);
    assert!(exporter.flush(deadline), "{:?}", exporter.status());
    let last = Snapshot {
        resource,
        start_unix_ns: 1_000,
        time_unix_ns: 3_000,
        metrics: Vec::new(),
        for_endpoint: ForEndpoint::Same,
        record_counts: RecordCounts::default(),
    };
    let status = exporter.shutdown(last, deadline);
    assert!(status.destinations.iter().all(|it| it.is_up_to_date && it.last_error.is_none()), "{status:?}");
    Ok(())
}

/// What the Collector of the Compose file passes on of an export, and what that export wrote to its files.
fn through_collector(transport: Transport, flags: &[&str], changes: Json) -> Result<(Telemetry, Telemetry)> {
    let (receiver, second, folder) = (Receiver::start(), Receiver::start(), tempfile::tempdir()?);
    let (url, second) = (receiver.endpoint(), second.endpoint());
    let variables = [("JAEGER_ENDPOINT", &*url), ("METRICS_ENDPOINT", &url), ("TEMPO_ENDPOINT", &second)];
    let collector = Collector::start_with_flags("docker/collector.yaml", flags, &variables, changes)?;
    let port = if transport == Transport::Grpc { &collector.grpc } else { &collector.http };
    export(&format!("http://{port}"), transport, folder.path())?;
    collector.server.stop()?;
    Ok((receiver.telemetry(), Telemetry::read_folder(folder.path())))
}

/// The samples of one type, by value, since the Collector may reorder requests.
fn samples<'a>(telemetry: &'a Telemetry, sample_type: &str, unit: &str) -> Vec<&'a harness::Sample> {
    let own = telemetry.profiles.iter().filter(|it| it.sample_type == sample_type && it.unit == unit);
    let mut samples: Vec<_> = own.flat_map(|profile| &profile.samples).collect();
    samples.sort_by_key(|sample| sample.value);
    samples
}

#[test]
fn with_its_feature_gate_it_passes_on_the_same_stacks_values_and_links() -> Result<()> {
    if !have(&[Backend::Collector]) {
        return Ok(());
    }
    let pipeline = json!({"receivers": ["otlp"], "exporters": ["otlp_grpc/jaeger"]});
    let changes = json!({"service": {"pipelines": {"profiles": pipeline}}});
    for transport in Transport::ALL {
        let (forwarded, written) =
            through_collector(transport, &["--feature-gates=service.profilesSupport"], changes.clone())?;
        assert!(forwarded.profiles.len() > 2, "{transport:?}");
        for profile in &forwarded.profiles {
            assert_eq!(profile.resource.text("service.name"), transport.protocol());
            assert!(profile.id != 0 && (profile.start, profile.duration) == (1_000, 2_000));
        }
        for (sample_type, unit, first) in [("gpu", "nanoseconds", (1 << 53) + 1), ("samples", "count", 1)] {
            let arrived = samples(&forwarded, sample_type, unit);
            assert!(arrived.iter().map(|sample| sample.value).eq(first..first + SAMPLES), "{transport:?}");
            assert!(arrived == samples(&written, sample_type, unit), "{transport:?}");
            let harness::Sample { frames, attributes, link, .. } = arrived[0];
            let frames = [0, 1, 200]
                .map(|at| &frames[at])
                .map(|it| (&*it.frame_type, &*it.function, &*it.file, it.line));
            assert_eq!(
                frames,
                [("gpu", "kernel0", "", 0), ("cpython", "run", "é.py", 1), ("range", "step", "", 0)]
            );
            assert_eq!(attributes.text("rocm.operator"), "aten::mm");
            assert_eq!(*link, Some((forwarded.spans[0].trace_id, forwarded.spans[0].id)));
        }
    }
    Ok(())
}

#[test]
fn without_the_gate_it_refuses_profiles_and_takes_the_rest() -> Result<()> {
    if !have(&[Backend::Collector]) {
        return Ok(());
    }
    for transport in Transport::ALL {
        let (forwarded, written) = through_collector(transport, &[], json!({}))?;
        assert_eq!((forwarded.profiles.len(), forwarded.spans.len()), (0, 1));
        let cause = if transport == Transport::Grpc { "UNIMPLEMENTED" } else { "404" };
        assert_eq!(forwarded.total("rocm.otel.profile.samples", &[("error.type", cause)]), SAMPLES as f64);
        assert_eq!(samples(&written, "gpu", "nanoseconds").len() as u64, SAMPLES);
    }
    Ok(())
}

#[test]
fn reading_an_output_folder_it_passes_over_the_profiles() -> Result<()> {
    if !have(&[Backend::Collector]) {
        return Ok(());
    }
    let (direct, receiver, folder) = (Receiver::start(), Receiver::start(), tempfile::tempdir()?);
    export(&direct.endpoint(), Transport::Grpc, folder.path())?;
    let variables = [("FOLDER", folder.path().to_str().unwrap()), ("ENDPOINT", &receiver.endpoint())];
    let collector = Collector::start_without_ports("deploy/files.yaml", &variables)?;
    receiver.wait_until(|forwarded| forwarded.spans.len() == 1 && !forwarded.points.is_empty());
    let log = collector.log();
    assert!(log.contains("traces-test.jsonl") && !log.contains("profiles-test.jsonl"), "{log}");
    collector.stop()
}
