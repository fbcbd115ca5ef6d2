//! What the exporter needs to know: destinations and limits.

use std::path::PathBuf;

use crate::endpoint::Signal;
use crate::reader::{Reader, standard};
use crate::{Endpoint, Invalid, Temporality, quantity, var};

/// Where telemetry goes, and in what portions.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ExportSettings {
    /// The receiver of spans, if any.
    pub traces: Option<Endpoint>,
    /// The receiver of metrics, if any.
    pub metrics: Option<Endpoint>,
    /// The folder for JSON-lines files, which take each enabled signal.
    pub output: Option<PathBuf>,
    /// The most bytes that one process writes to `output`.
    pub output_limit: u64,
    /// Whether spans go anywhere: they have a destination, and their exporter is not `none`.
    pub traces_enabled: bool,
    /// Whether metrics go anywhere.
    pub metrics_enabled: bool,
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
        let mut limit = |names: &[&str]| reader.first(&standard(names), |text| quantity::limit(text, 0));
        Self {
            attribute_count: limit(&["OTEL_SPAN_ATTRIBUTE_COUNT_LIMIT", "OTEL_ATTRIBUTE_COUNT_LIMIT"])
                .unwrap_or(default.attribute_count),
            attribute_value_length: limit(&[
                "OTEL_SPAN_ATTRIBUTE_VALUE_LENGTH_LIMIT",
                "OTEL_ATTRIBUTE_VALUE_LENGTH_LIMIT",
            ]),
            event_count: limit(&["OTEL_SPAN_EVENT_COUNT_LIMIT"]).unwrap_or(default.event_count),
            link_count: limit(&["OTEL_SPAN_LINK_COUNT_LIMIT"]).unwrap_or(default.link_count),
        }
    }
}

impl ExportSettings {
    pub(crate) fn read(reader: &mut Reader) -> Self {
        let mut signal = |name, variable| {
            reader.standard(variable, exports).unwrap_or(true).then(|| Signal::read(reader, name))
        };
        let traces = signal("traces", "OTEL_TRACES_EXPORTER");
        let metrics = signal("metrics", "OTEL_METRICS_EXPORTER");
        let output = reader.path(var::OUTPUT);
        let destination_named = output.is_some() || traces.iter().chain(&metrics).any(Signal::is_named);
        let mut resolve = |signal: Option<Signal>| {
            let to_files = signal.is_some() && output.is_some();
            let endpoint = signal.and_then(|signal| signal.endpoint(reader, !destination_named));
            (to_files || endpoint.is_some(), endpoint)
        };
        let (traces_enabled, traces) = resolve(traces);
        let (metrics_enabled, metrics) = resolve(metrics);
        let max_queue_size = reader.standard("OTEL_BSP_MAX_QUEUE_SIZE", |text| quantity::limit(text, 1));
        let batch_size = reader.standard("OTEL_BSP_MAX_EXPORT_BATCH_SIZE", |text| quantity::limit(text, 1));
        Self {
            traces,
            metrics,
            output,
            output_limit: reader.one(var::OUTPUT_LIMIT, quantity::size).unwrap_or(1 << 30),
            traces_enabled,
            metrics_enabled,
            destination_named,
            temporality: reader
                .standard("OTEL_EXPORTER_OTLP_METRICS_TEMPORALITY_PREFERENCE", str::parse)
                .unwrap_or_default(),
            limits: Limits::read(reader),
            max_queue_size,
            max_export_batch_size: batch_size.map(|size| size.min(max_queue_size.unwrap_or(size))),
        }
    }
}

/// Whether a list of exporters turns its signal on.
fn exports(text: &str) -> Result<bool, Invalid> {
    const FOREIGN: [&str; 6] = ["console", "logging", "otlp/stdout", "zipkin", "jaeger", "prometheus"];
    let lower = text.to_ascii_lowercase();
    let names = || lower.split(',').map(str::trim);
    if names().any(|name| name == "otlp") {
        Ok(true)
    } else if names().all(|name| name == "none") {
        Ok(false)
    } else if names().all(|name| FOREIGN.contains(&name)) {
        Err(Invalid::unsupported(text))
    } else {
        Err(Invalid::value(text, "is not one of otlp, none"))
    }
}
