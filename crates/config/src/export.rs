//! What the exporter needs to know: destinations and limits.

use std::path::PathBuf;

use crate::reader::{Reader, standard};
use crate::receiver::Receiver;
use crate::{Endpoint, Invalid, PerSignal, Protocol, Signal, Temporality, quantity, var};

/// The spans that a traced process lets wait for export: twenty minutes of the default budget, in about 40 MiB.
pub const DEFAULT_QUEUE_SIZE: usize = 1 << 18;
/// The specification's default. In smaller requests, a burst would not leave within the exit's deadline.
const MIN_SHARED_BATCH_SIZE: usize = 512;
/// Only the longest of kernels' symbols exceed this, and Tempo cuts there too.
const MIN_SHARED_VALUE_LENGTH: usize = 2_048;

/// Where telemetry goes, and the limits on its queues and requests.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ExportSettings {
    /// Where each signal is sent, if anywhere.
    pub endpoints: PerSignal<Option<Endpoint>>,
    /// The folder for JSON-lines files, which take each enabled signal.
    pub output: Option<PathBuf>,
    /// The most bytes that one process writes to `output`.
    pub output_limit: u64,
    /// Whether each signal goes anywhere: it has an endpoint or `output`, and its exporter is not `none`.
    pub enabled: PerSignal<bool>,
    /// Whether an endpoint or an output was named. If not, the endpoints are the specification's.
    pub destination_named: bool,
    /// The preferred temporality of metrics.
    pub temporality: Temporality,
    /// Limits on a span's content.
    pub limits: Limits,
    /// The most spans that wait for export; at least 1.
    pub max_queue_size: Option<usize>,
    /// The most spans in a request; at least 1, and no more than `max_queue_size`.
    pub max_export_batch_size: Option<usize>,
}

/// Limits on a span's content.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Limits {
    /// Attributes on a span.
    pub attribute_count: usize,
    /// Characters in an attribute's value.
    pub attribute_value_length: Option<usize>,
    /// Events on a span.
    pub event_count: usize,
    /// Links on a span.
    pub link_count: usize,
}

impl Default for Limits {
    fn default() -> Self {
        Self { attribute_count: 128, attribute_value_length: None, event_count: 128, link_count: 128 }
    }
}

impl Limits {
    fn read(reader: &mut Reader) -> Self {
        let default = Self::default();
        let mut count = |names: &[&str], default| reader.limit(names, 0, default).unwrap_or(default);
        Self {
            attribute_count: count(
                &["OTEL_SPAN_ATTRIBUTE_COUNT_LIMIT", "OTEL_ATTRIBUTE_COUNT_LIMIT"],
                default.attribute_count,
            ),
            event_count: count(&["OTEL_SPAN_EVENT_COUNT_LIMIT"], default.event_count),
            link_count: count(&["OTEL_SPAN_LINK_COUNT_LIMIT"], default.link_count),
            attribute_value_length: reader.limit(
                &["OTEL_SPAN_ATTRIBUTE_VALUE_LENGTH_LIMIT", "OTEL_ATTRIBUTE_VALUE_LENGTH_LIMIT"],
                0,
                MIN_SHARED_VALUE_LENGTH,
            ),
        }
    }
}

impl ExportSettings {
    pub(crate) fn read(reader: &mut Reader) -> Self {
        const TEMPORALITY: &str = "OTEL_EXPORTER_OTLP_METRICS_TEMPORALITY_PREFERENCE";
        let routings = PerSignal::from_fn(|signal| routing(reader, signal));
        let is_on = PerSignal::from_fn(|signal| !matches!(routings[signal], Routing::Off));
        let receivers = routings.map(|_, routing| routing.into_receiver());
        let mut temporality = standard(&[TEMPORALITY]);
        // The application's receiver may want deltas, which another refuses.
        if receivers[Signal::Metrics]
            .as_ref()
            .is_some_and(|it| it.options.is_separate_from_application(reader))
        {
            temporality.retain(|name| var::is_own(name));
        }
        let output = reader.path(var::OUTPUT);
        let destination_named = output.is_some() || receivers.values().flatten().any(Receiver::is_named);
        let to_files = is_on.map(|_, is_on| is_on && output.is_some());
        let endpoints = receivers
            .map(|_, it| Some(it.filter(|it| it.is_named() || !destination_named)?.endpoint(reader)));
        let max_queue_size = reader.limit(&["OTEL_BSP_MAX_QUEUE_SIZE"], 1, DEFAULT_QUEUE_SIZE);
        let batch_size = reader.limit(&["OTEL_BSP_MAX_EXPORT_BATCH_SIZE"], 1, MIN_SHARED_BATCH_SIZE);
        Self {
            enabled: to_files.map(|signal, to_files| to_files || endpoints[signal].is_some()),
            endpoints,
            output,
            output_limit: reader.one(var::OUTPUT_LIMIT, quantity::size).unwrap_or(1 << 30),
            destination_named,
            temporality: reader.first(&temporality, str::parse).unwrap_or_default(),
            limits: Limits::read(reader),
            max_queue_size,
            max_export_batch_size: batch_size.map(|size| size.min(max_queue_size.unwrap_or(size))),
        }
    }

    /// Whether any signal goes anywhere.
    pub fn exports_anything(&self) -> bool {
        self.enabled.values().any(|&enabled| enabled)
    }

    /// How many spans make a batch that leaves at once, up to `max`. Such a batch fits in the queue while
    /// earlier ones are still being sent.
    pub fn full_batch(&self, max: usize) -> usize {
        let limits = [self.max_export_batch_size, self.max_queue_size.map(|size| size.div_ceil(4))];
        limits.into_iter().flatten().fold(max, usize::min)
    }
}

/// Where a signal may go.
enum Routing {
    Off,
    FilesOnly,
    FilesAnd(Box<Receiver>),
}

impl Routing {
    fn into_receiver(self) -> Option<Receiver> {
        if let Self::FilesAnd(receiver) = self { Some(*receiver) } else { None }
    }
}

fn routing(reader: &mut Reader, signal: Signal) -> Routing {
    let receiver = match signal {
        Signal::Traces | Signal::Metrics => receiver(reader, signal),
        // Most receivers refuse profiles, so only rocm-otel's own variable sends them to one.
        Signal::Profiles => match reader.one(var::PROFILES_EXPORTER, exporter) {
            None => return Routing::FilesOnly,
            Some(Exporter::None) => None,
            Some(Exporter::Otlp(protocol)) => Some(Receiver::read(reader, signal, protocol)),
        },
    };
    receiver.map_or(Routing::Off, |receiver| Routing::FilesAnd(Box::new(receiver)))
}

/// The receiver of `signal`, unless its list of exporters turns it off.
fn receiver(reader: &mut Reader, signal: Signal) -> Option<Receiver> {
    let (name, variable) = (signal.name(), &format!("OTEL_{}_EXPORTER", signal.variable_name()));
    let own = reader.one(&format!("ROCM_{variable}"), exporter);
    let protocol = match own.or_else(|| reader.one(variable, exporter)) {
        Some(Exporter::Otlp(protocol)) => protocol,
        None => None,
        Some(Exporter::None) => {
            // The application's `none` applies to its own receiver, and not to a separate one of rocm-otel's.
            let known = reader.problems.len();
            let receiver = Receiver::read(reader, signal, None);
            if own.is_none() && receiver.options.is_separate_from_application(reader) {
                let cause = format!("it is set for another receiver; ROCM_{variable} would stop the {name}");
                reader.report(variable, Invalid::remark(cause));
                return Some(receiver);
            }
            reader.problems.truncate(known);
            return None;
        }
    };
    Some(Receiver::read(reader, signal, protocol))
}

#[derive(Clone, Copy)]
enum Exporter {
    None,
    /// With the protocol, if the exporter's name has one, as those of Python's SDK do.
    Otlp(Option<Protocol>),
}

fn exporter(text: &str) -> Result<Exporter, Invalid> {
    const FOREIGN: [&str; 6] = ["console", "logging", "otlp/stdout", "zipkin", "jaeger", "prometheus"];
    let lower = text.to_ascii_lowercase();
    let names = || lower.split(',').map(str::trim);
    let otlp = names().find_map(|name| match name {
        "otlp" => Some(None),
        "otlp_proto_grpc" => Some(Some(Protocol::Grpc)),
        "otlp_proto_http" => Some(Some(Protocol::HttpProtobuf)),
        _ => None,
    });
    if let Some(protocol) = otlp {
        Ok(Exporter::Otlp(protocol))
    } else if names().all(|name| name == "none") {
        Ok(Exporter::None)
    } else if names().all(|name| FOREIGN.contains(&name)) {
        Err(Invalid::unsupported(text))
    } else {
        Err(Invalid::value(text, "is not one of otlp, none"))
    }
}
