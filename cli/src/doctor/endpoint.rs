//! Where telemetry would go. An endpoint is contacted only if one is configured, with an empty request.

use std::time::Duration;

use rocm_otel_config::{Endpoint, ExportSettings, Protocol, Signal};
use rocm_otel_export::{ProbeError, probe};

use super::Finding;
use crate::launch::DEFAULT_OUTPUT;

const TIMEOUT: Duration = Duration::from_secs(5);

pub fn check(export: &ExportSettings) -> Vec<Finding> {
    if !export.exports_anything() {
        return vec![Finding::warning(
            "Nothing is exported",
            "Unset OTEL_TRACES_EXPORTER or OTEL_METRICS_EXPORTER.",
        )];
    }
    if !export.destination_named {
        return vec![Finding::note(format!("None is configured, so `run` writes to ./{DEFAULT_OUTPUT}/"))];
    }
    let files = export.output.iter().map(|folder| Finding::note(format!("Files go to {}", folder.display())));
    let endpoints = export.endpoints.iter().filter_map(|(signal, it)| Some(check_one(signal, it.as_ref()?)));
    files.chain(endpoints).collect()
}

/// Shows only [`Endpoint::address`] and the probe's error, since neither holds a secret.
fn check_one(signal: Signal, endpoint: &Endpoint) -> Finding {
    let endpoint = Endpoint { timeout: endpoint.timeout.min(TIMEOUT), ..endpoint.clone() };
    // Back ends for traces alone are common, so their refusal of another signal is only a warning.
    let (what, if_unsupported) = match signal {
        Signal::Traces => ("spans", None),
        Signal::Metrics => (
            "metrics",
            Some("Jaeger and Tempo take none. Set ROCM_OTEL_METRICS_EXPORTER=none, or send to a Collector."),
        ),
        Signal::Profiles => (
            "profiles",
            Some(
                "Start the Collector with --feature-gates=service.profilesSupport and a profiles pipeline, or unset \
                 ROCM_OTEL_PROFILES_EXPORTER.",
            ),
        ),
    };
    let (address, protocol) = (endpoint.address(), endpoint.protocol);
    let Err((refusal, why)) = probe(&endpoint, signal) else {
        return Finding::fine(format!("{address} takes {what} over {protocol}"));
    };
    // The fallback protocol counts only for rocm-otel's own endpoint. The program's SDK has no fallback.
    if let Some(other) = endpoint.fallen_back().filter(|other| other.is_own && probe(other, signal).is_ok()) {
        return Finding::fine(format!("{} takes {what} over {}", other.address(), other.protocol));
    }
    let prefix = if endpoint.is_own { "ROCM_" } else { "" };
    let failed = format!("{address} does not take {what} over {protocol}: {why}");
    let speaks_other = matches!(refusal, ProbeError::Broken | ProbeError::Unsupported | ProbeError::Other)
        && matches!(
            probe(&other_protocol(&endpoint, signal), signal),
            Ok(()) | Err((ProbeError::Unauthorized, _))
        );
    if let Some(advice) = if_unsupported.filter(|_| refusal == ProbeError::Unsupported && !speaks_other) {
        return Finding::warning(failed, advice);
    }
    let advice = match refusal {
        _ if speaks_other && protocol == Protocol::Grpc => {
            "That port speaks OTLP over HTTP. Give --protocol http/protobuf, or the gRPC port, which is usually 4317."
        }
        _ if speaks_other => {
            "That port speaks gRPC. Give --protocol grpc, or the HTTP port, which is usually 4318."
        }
        ProbeError::Unreachable => {
            "Check the host, the port and any proxy, and that the receiver listens there."
        }
        ProbeError::Tls => &format!(
            "If the port has no TLS, use http://. For a private authority, set {prefix}OTEL_EXPORTER_OTLP_CERTIFICATE."
        ),
        ProbeError::Unauthorized => {
            &format!("Give the receiver's credentials in {prefix}OTEL_EXPORTER_OTLP_HEADERS.")
        }
        ProbeError::Unsupported => {
            "Check the URL's path. A signal's own variable needs all of it, such as /v1/traces."
        }
        ProbeError::Busy => {
            return Finding::warning(failed, "rocm-otel retries that. If it lasts, see the receiver's log.");
        }
        ProbeError::Broken | ProbeError::Other => {
            "Check that this is an OTLP port, and whether it needs https://."
        }
    };
    Finding::problem(failed, advice)
}

/// The same host, port and scheme, over the other transport.
fn other_protocol(endpoint: &Endpoint, signal: Signal) -> Endpoint {
    let origin = endpoint.address().splitn(4, '/').take(3).collect::<Vec<_>>().join("/");
    let (protocol, url) = match endpoint.protocol {
        Protocol::Grpc => (Protocol::HttpProtobuf, origin + signal.http_path()),
        _ => (Protocol::Grpc, origin),
    };
    Endpoint { protocol, url, ..endpoint.clone() }
}
