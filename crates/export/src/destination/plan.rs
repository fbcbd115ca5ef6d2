//! Turns the settings into what each destination needs to know.

use std::sync::Arc;

use rocm_otel_config::{Endpoint, ExportSettings, PerSignal, Printable, Protocol, Signal, Temporality};
use rocm_otel_model::Attributes;

use super::self_metrics::component;
use super::signal::spec;
use crate::encode::{Format, Limits};
use crate::transport::{Fallback, FileSet, Target, Transport};
use crate::{Error, Options};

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
type RouteWithTransports = (Route, Vec<Box<dyn Transport>>);

pub(crate) struct Plan {
    pub(super) is_folder: bool,
    pub(super) capacity: usize,
    pub(super) is_delta: bool,
    pub(super) routes: PerSignal<Option<RouteWithTransports>>,
}

impl Plan {
    pub fn all(settings: &ExportSettings, options: &Options) -> Result<Vec<Self>, Error> {
        let request_spans = settings.max_export_batch_size.unwrap_or(usize::MAX).max(1);
        let limits = Limits { request_spans, span: settings.limits, ..Limits::default() };
        let plan = |is_folder| Self {
            is_folder,
            capacity: settings.max_queue_size.unwrap_or(options.queue_capacity).max(1),
            // All our counters and histograms are synchronous, so `lowmemory` means `delta`.
            is_delta: settings.temporality != Temporality::Cumulative,
            routes: PerSignal::default(),
        };
        let (mut remote, mut local) = (plan(false), plan(true));
        for (signal, endpoint) in &settings.endpoints {
            remote.routes[signal] =
                endpoint.as_ref().map(|it| to_endpoint(it, signal, limits)).transpose()?;
        }
        if let Some(path) = &settings.output {
            let enabled = || Signal::all().filter(|&signal| settings.enabled[signal]);
            let weights: u64 = enabled().map(|signal| spec(signal).output_weight).sum();
            for signal in enabled() {
                let cap = settings.output_limit / weights * spec(signal).output_weight;
                let files = FileSet::new(path, &options.file_stem, signal, cap);
                local.routes[signal] = Some(to_files(files, signal, limits));
            }
        }
        Ok([remote, local].into_iter().filter(|plan| plan.routes.values().any(Option::is_some)).collect())
    }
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

fn to_files(files: FileSet, signal: Signal, limits: Limits) -> RouteWithTransports {
    let route = Route {
        signal,
        address: Printable(&files.folder.to_string_lossy()).to_string(),
        format: Format::Json,
        limits: Limits { request_bytes: limits.request_bytes.min(files.request_bytes()), ..limits },
        component: exporter("file", signal),
    };
    (route, vec![Box::new(files)])
}

fn exporter(kind: &str, signal: Signal) -> Attributes {
    component(&format!("otlp_{kind}_{}", spec(signal).component))
}
