//! Works out from the settings how each signal reaches the endpoint and the output folder.

use std::sync::Arc;

use rocm_otel_config::{Endpoint, ExportSettings, PerSignal, Protocol, Signal};
use rocm_otel_model::{Attributes, Printable};

use super::self_metrics::component;
use super::signal::spec;
use crate::Error;
use crate::encode::{Format, Limits};
use crate::transport::{Fallback, FileSet, Target, Transport};

/// How one signal reaches a destination.
pub(super) struct Route {
    pub signal: Signal,
    /// The URL without its secrets, or the folder, for messages.
    pub address: String,
    pub format: Format,
    pub limits: Limits,
    /// The attributes of this exporter's `otel.sdk.*` metrics.
    pub component: Attributes,
}

/// A route with its transports: one for each request that may be in flight.
type RouteWithTransports = (Route, Vec<Box<dyn Transport>>);
pub(super) type Routes = PerSignal<Option<RouteWithTransports>>;

pub(super) fn to_endpoints(settings: &ExportSettings) -> Result<Routes, Error> {
    let route = |(signal, endpoint): (_, &Option<_>)| {
        Ok((signal, endpoint.as_ref().map(|it| to_endpoint(it, signal, limits(settings))).transpose()?))
    };
    settings.endpoints.iter().map(route).collect()
}

pub(super) fn to_folder(settings: &ExportSettings, file_stem: &str) -> Routes {
    let weights =
        settings.enabled.map(|signal, enabled| if enabled { spec(signal).output_weight } else { 0 });
    PerSignal::from_fn(|signal| {
        let folder = settings.output.as_ref().filter(|_| settings.enabled[signal])?;
        let cap = settings.output_limit / weights.values().sum::<u64>() * weights[signal];
        let (files, mut limits) = (FileSet::new(folder, file_stem, signal, cap), limits(settings));
        limits.request_bytes = limits.request_bytes.min(files.request_bytes());
        let address = Printable(&files.folder.to_string_lossy()).to_string();
        let route =
            Route { signal, address, format: Format::Json, limits, component: exporter("file", signal) };
        Some((route, vec![Box::new(files) as Box<dyn Transport>]))
    })
}

fn limits(settings: &ExportSettings) -> Limits {
    let request_spans = settings.max_export_batch_size.unwrap_or(usize::MAX).max(1);
    Limits { request_spans, span: settings.limits, ..Limits::default() }
}

fn to_endpoint(endpoint: &Endpoint, signal: Signal, limits: Limits) -> Result<RouteWithTransports, Error> {
    let target: Arc<Target> = Target::new(endpoint, signal)?;
    let kind = match endpoint.protocol {
        Protocol::Grpc => "grpc",
        Protocol::HttpProtobuf => "http",
        Protocol::HttpJson => "http_json",
    };
    let (host, port) = target.server();
    let component = exporter(kind, signal).with("server.address", host).with("server.port", u32::from(port));
    let format = Format::of(endpoint.protocol);
    let route = Route { signal, address: endpoint.address().to_owned(), format, limits, component };
    let second = endpoint.fallen_back().map(|endpoint| Target::new(&endpoint, signal)).transpose()?;
    let has_fallen_back = Arc::default();
    let transport = |_| match &second {
        Some(second) => Box::new(Fallback::new([&target, second], &has_fallen_back)),
        None => target.transport(),
    };
    Ok((route, (0..spec(signal).connections).map(transport).collect()))
}

fn exporter(kind: &str, signal: Signal) -> Attributes {
    component(&format!("otlp_{kind}_{}", spec(signal).component))
}
