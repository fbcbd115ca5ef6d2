//! Test data, settings, captured warnings, and a way to run a test in a process of its own.

use std::num::NonZeroU64;
use std::ops::Range;
use std::sync::{Arc, Mutex, Once};
use std::time::{Duration, Instant};

use opentelemetry_proto::tonic::common::v1::{KeyValue, any_value};
use opentelemetry_proto::tonic::metrics::v1 as otlp;
use rocm_otel_config::{
    Compression, Endpoint, ExportSettings, Headers, Network, PerSignal, Protocol, Signal, Temporality,
};
use rocm_otel_export::{Exporter, Options};
use rocm_otel_model::*;
use tracing::span;

pub const PROTOCOLS: [Protocol; 3] = [Protocol::Grpc, Protocol::HttpProtobuf, Protocol::HttpJson];

#[derive(Clone, Debug, Default)]
pub struct TestSpan {
    pub id: u64,
    pub trace_id: [u8; 16],
    pub parent: Option<u64>,
    pub trace_state: String,
    pub name: String,
    pub times: Range<u64>,
    pub error: Option<String>,
    pub attributes: Attributes,
    pub links: Vec<Link>,
    pub events: Vec<Event>,
}

pub fn span_id(id: u64) -> SpanId {
    SpanId(NonZeroU64::new(id).unwrap())
}

impl SpanData for TestSpan {
    fn span_type(&self) -> SpanType {
        if self.id.is_multiple_of(2) { SpanType::Kernel } else { SpanType::Api }
    }

    fn head(&self) -> SpanHead<'_> {
        SpanHead {
            trace_id: TraceId(self.trace_id),
            span_id: span_id(self.id),
            parent: self.parent.map(span_id),
            trace_state: &self.trace_state,
            name: &self.name,
            start_unix_ns: self.times.start,
            end_unix_ns: self.times.end,
            error: self.error.as_deref(),
            links: &self.links,
            events: &self.events,
        }
    }

    fn attributes(&self, visit: &mut impl FnMut(&str, Value<'_>)) {
        self.attributes.iter().for_each(|(key, value)| visit(key, value));
    }
}

pub fn resource() -> Resource {
    Arc::new(Attributes::default().with("service.name", "test"))
}

/// Spans with the given ids: odd ones are calls, even ones kernels.
pub fn batch(ids: Range<u64>) -> SpanBatch<TestSpan> {
    named_batch(ids, "span")
}

pub fn named_batch(ids: Range<u64>, name: &str) -> SpanBatch<TestSpan> {
    let span = |id| TestSpan { id, trace_id: [7; 16], name: name.to_owned(), ..TestSpan::default() };
    SpanBatch { groups: vec![(resource(), ids.map(span).collect())] }
}

pub fn ids(range: Range<u64>) -> Vec<u64> {
    range.collect()
}

pub fn snapshot(time_unix_ns: u64, metrics: Vec<Metric>) -> Snapshot {
    Snapshot {
        resource: resource(),
        start_unix_ns: 1,
        time_unix_ns,
        metrics,
        for_endpoint: ForEndpoint::Same,
        record_counts: RecordCounts::default(),
    }
}

pub fn metric(name: &'static str, data: Data) -> Metric {
    Metric { name: name.into(), description: "about".into(), unit: "s".into(), data }
}

pub fn point<T>(value: T) -> Point<T> {
    Point::new(Attributes::default(), value)
}

pub fn no_destination() -> ExportSettings {
    ExportSettings {
        endpoints: PerSignal::default(),
        output: None,
        output_limit: 1 << 30,
        enabled: PerSignal::from_fn(|_| true),
        destination_named: true,
        temporality: Temporality::Cumulative,
        limits: rocm_otel_config::Limits::default(),
        max_queue_size: None,
        max_export_batch_size: None,
    }
}

pub fn to_endpoint(origin: &str, protocol: Protocol) -> ExportSettings {
    to_endpoint_with(origin, protocol, |_| {})
}

pub fn to_endpoint_with(origin: &str, protocol: Protocol, adjust: impl Fn(&mut Endpoint)) -> ExportSettings {
    let endpoint = |signal: Signal| {
        let mut endpoint = Endpoint {
            url: if protocol == Protocol::Grpc {
                origin.to_owned()
            } else {
                format!("{origin}{}", signal.http_path())
            },
            protocol,
            fallback: None,
            is_own: true,
            headers: Headers::default(),
            timeout: Duration::from_secs(60),
            compression: Compression::None,
            certificate: None,
            client_certificate: None,
            client_key: None,
            network: Network::read(|name| std::env::var_os(name)),
        };
        adjust(&mut endpoint);
        Some(endpoint)
    };
    ExportSettings { endpoints: PerSignal::from_fn(endpoint), ..no_destination() }
}

pub fn start(settings: &ExportSettings) -> Exporter<TestSpan> {
    static CAPTURE: Once = Once::new();
    CAPTURE.call_once(|| tracing::subscriber::set_global_default(Capture).unwrap());
    Exporter::start(settings, Options { file_stem: "stem".into(), queue_capacity: 100_000 }).unwrap()
}

/// A deadline that only a fault reaches.
pub fn distant_deadline() -> Instant {
    Instant::now() + Duration::from_secs(60)
}

#[track_caller]
pub fn eventually(is_done: impl Fn() -> bool) {
    let deadline = distant_deadline();
    while !is_done() {
        assert!(Instant::now() < deadline, "it never happened");
        std::thread::sleep(Duration::from_millis(5));
    }
}

/// The first destination's exported and lost spans.
pub fn outcome(status: &rocm_otel_export::Status) -> (u64, u64) {
    let records = &status.destinations[0].record_counts;
    (records.total(Outcome::Exported), records.total(Outcome::Lost))
}

pub fn text_of<'a>(attributes: &'a [KeyValue], key: &str) -> Option<&'a str> {
    match attributes.iter().find(|pair| pair.key == key)?.value.as_ref()?.value.as_ref()? {
        any_value::Value::StringValue(text) => Some(text),
        _ => None,
    }
}

pub fn data<'a>(metrics: &'a [otlp::Metric], name: &str) -> &'a otlp::metric::Data {
    metrics.iter().find(|metric| metric.name == name).unwrap().data.as_ref().unwrap()
}

/// The total of a sum's points whose attribute `key` is `value`, or is absent for `None`.
pub fn total(metrics: &[otlp::Metric], name: &str, key: &str, value: Option<&str>) -> i64 {
    let otlp::metric::Data::Sum(sum) = data(metrics, name) else { panic!("{name} is not a sum") };
    let chosen = sum.data_points.iter().filter(|point| text_of(&point.attributes, key) == value);
    chosen
        .map(|point| match point.value {
            Some(otlp::number_data_point::Value::AsInt(count)) => count,
            other => panic!("{name} holds {other:?}"),
        })
        .sum()
}

pub fn from_json<T: serde::de::DeserializeOwned>(bytes: &[u8]) -> T {
    serde_json::from_slice(bytes).unwrap()
}

static WARNINGS: Mutex<Vec<String>> = Mutex::new(Vec::new());

/// The warnings so far that mention `address`.
pub fn warnings(address: &str) -> Vec<String> {
    WARNINGS.lock().unwrap().iter().filter(|warning| warning.contains(address)).cloned().collect()
}

/// Forgets the warnings about an earlier user of a port.
pub fn forget_warnings(address: &str) {
    WARNINGS.lock().unwrap().retain(|warning| !warning.contains(address));
}

struct Capture;

impl tracing::Subscriber for Capture {
    fn enabled(&self, metadata: &tracing::Metadata<'_>) -> bool {
        *metadata.level() <= tracing::Level::WARN
    }

    fn event(&self, event: &tracing::Event<'_>) {
        event.record(&mut |_: &tracing::field::Field, value: &dyn std::fmt::Debug| {
            WARNINGS.lock().unwrap().push(format!("{value:?}"));
        });
    }

    fn new_span(&self, _: &span::Attributes<'_>) -> span::Id {
        span::Id::from_u64(1)
    }

    fn record(&self, _: &span::Id, _: &span::Record<'_>) {}
    fn record_follows_from(&self, _: &span::Id, _: &span::Id) {}
    fn enter(&self, _: &span::Id) {}
    fn exit(&self, _: &span::Id) {}
}

const CHILD: &str = "EXPORT_TEST_CHILD";

/// In the process that [`run_child`] started, the argument that it was given.
pub fn child_argument() -> Option<String> {
    std::env::var(CHILD).ok()
}

/// Runs the current test again, alone in a process with only these variables, and expects it to pass.
pub fn run_child(argument: &str, variables: &[(&str, &str)]) {
    let output = std::process::Command::new(std::env::current_exe().unwrap())
        .args(["--exact", std::thread::current().name().unwrap()])
        .env_clear()
        .env(CHILD, argument)
        .envs(variables.iter().copied())
        .output()
        .unwrap();
    let report = String::from_utf8_lossy(&output.stdout);
    assert!(output.status.success() && report.contains("1 passed"), "{}: {report}", output.status);
}
