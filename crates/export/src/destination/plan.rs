//! Turns the settings into what each destination needs to know.

use std::sync::Arc;

use rocm_otel_config::{Endpoint, ExportSettings, Printable, Protocol, Temporality};
use rocm_otel_model::Attributes;

use crate::encode::{Format, Limits};
use crate::transport::{Fallback, FileSet, Folder, Signal, Target, Transport};
use crate::{Error, Options};

/// Requests of spans in flight to an endpoint, so that a distant one keeps up.
const CONNECTIONS: usize = 4;

/// How one signal reaches a destination.
pub(super) struct Route {
    pub signal: Signal,
    /// Fit for messages.
    pub address: String,
    pub format: Format,
    pub limits: Limits,
    /// The attributes of this exporter's `otel.sdk.*` metrics.
    pub component: Attributes,
}

/// A route with its transports: one for each request that may be in flight.
type Equipped = (Route, Vec<Box<dyn Transport>>);

pub(crate) struct Plan {
    pub(super) is_folder: bool,
    pub(super) capacity: usize,
    pub(super) is_delta: bool,
    pub(super) traces: Option<Equipped>,
    pub(super) metrics: Option<Equipped>,
}

impl Plan {
    pub fn all(settings: &ExportSettings, options: &Options) -> Result<Vec<Self>, Error> {
        let limits = Limits {
            request_spans: settings.max_export_batch_size.unwrap_or(usize::MAX).max(1),
            attribute_count: settings.limits.attribute_count,
            value_length: settings.limits.attribute_value_length.unwrap_or(usize::MAX),
            event_count: settings.limits.event_count,
            link_count: settings.limits.link_count,
            ..Limits::default()
        };
        let plan = |is_folder, traces, metrics| Self {
            is_folder,
            capacity: settings.max_queue_size.unwrap_or(options.queue_capacity).max(1),
            // All our counters and histograms are synchronous, so `lowmemory` means `delta`.
            is_delta: settings.temporality != Temporality::Cumulative,
            traces,
            metrics,
        };
        let remote = |endpoint: &Option<Endpoint>, signal| {
            endpoint.as_ref().map(|endpoint| to_endpoint(endpoint, signal, limits)).transpose()
        };
        let mut plans = vec![plan(
            false,
            remote(&settings.traces, Signal::Traces)?,
            remote(&settings.metrics, Signal::Metrics)?,
        )];
        if let Some(path) = &settings.output {
            let folder = Folder::new(path, &options.file_stem);
            let local = |signal, cap| to_files(&folder, folder.files(signal, cap), signal, limits);
            let metrics_cap = match (settings.traces_enabled, settings.metrics_enabled) {
                (_, false) => 0,
                (true, true) => settings.output_limit / 4,
                (false, true) => settings.output_limit,
            };
            let traces =
                settings.traces_enabled.then(|| local(Signal::Traces, settings.output_limit - metrics_cap));
            plans.push(plan(
                true,
                traces,
                settings.metrics_enabled.then(|| local(Signal::Metrics, metrics_cap)),
            ));
        }
        plans.retain(|plan| plan.traces.is_some() || plan.metrics.is_some());
        Ok(plans)
    }
}

fn to_endpoint(endpoint: &Endpoint, signal: Signal, limits: Limits) -> Result<Equipped, Error> {
    let target: Arc<Target> = Target::new(endpoint, signal)?;
    let (kind, format) = match endpoint.protocol {
        Protocol::Grpc => ("grpc", Format::Protobuf),
        Protocol::HttpProtobuf => ("http", Format::Protobuf),
        Protocol::HttpJson => ("http_json", Format::Json),
    };
    let (host, port) = target.server();
    let component = exporter(kind, signal).with("server.address", host).with("server.port", u32::from(port));
    let connections = if signal == Signal::Traces { CONNECTIONS } else { 1 };
    let route = Route { signal, address: endpoint.address().to_owned(), format, limits, component };
    let second = endpoint.fallen_back().map(|endpoint| Target::new(&endpoint, signal)).transpose()?;
    let has_fallen_back = Arc::default();
    let transport = |_| match &second {
        Some(second) => Box::new(Fallback::new([&target, second], &has_fallen_back)),
        None => target.transport(),
    };
    Ok((route, (0..connections).map(transport).collect()))
}

fn to_files(folder: &Folder, files: FileSet, signal: Signal, limits: Limits) -> Equipped {
    let route = Route {
        signal,
        address: Printable(&folder.path.to_string_lossy()).to_string(),
        format: Format::Json,
        limits: Limits { request_bytes: limits.request_bytes.min(files.request_bytes()), ..limits },
        component: exporter("file", signal),
    };
    (route, vec![Box::new(files)])
}

fn exporter(kind: &str, signal: Signal) -> Attributes {
    let item = if signal == Signal::Traces { "span" } else { "metric" };
    super::self_metrics::component(&format!("otlp_{kind}_{item}_exporter"))
}
