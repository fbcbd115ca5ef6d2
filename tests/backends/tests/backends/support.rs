//! Shared helpers: runs with long timeouts, checks of what Jaeger holds, and readers of the shipped files.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::time::Duration;

use anyhow::{Result, ensure};
use rocm_otel_backends::{Jaeger, Prometheus, StoredSpan};
use rocm_otel_harness::{Hip, Release, Run, Telemetry, available};
use rocm_otel_runtimes::{Backend, workspace};

/// Whether these back ends are available. If not, the test is recorded as skipped.
pub fn have(backends: &[Backend]) -> bool {
    backends.iter().all(|backend| available(backend.provide()).is_some())
}

/// Runs `body` on one release of HIP, since export does not depend on the release. Skips the test if HIP or
/// these back ends are unavailable.
pub fn with_hip(backends: &[Backend], body: impl FnOnce(&Hip) -> Result<()>) {
    Hip::test(Release::Conda, |hip| {
        if have(backends) {
            body(hip).unwrap();
        }
    });
}

/// A traced run that exports to `endpoint`, with timeouts that are long enough for a loaded machine.
pub fn traced(run: Run, endpoint: &str) -> Run {
    exporting_to(run, endpoint).traced()
}

pub fn exporting_to(run: Run, endpoint: &str) -> Run {
    run.env("OTEL_EXPORTER_OTLP_ENDPOINT", endpoint)
        .env("OTEL_EXPORTER_OTLP_TIMEOUT", "120000")
        .env("ROCM_OTEL_EXIT_TIMEOUT", "2m")
        .timeout(Duration::from_secs(600))
}

/// Each span with its place and its name.
pub fn outline(telemetry: &Telemetry) -> BTreeSet<(u128, u64, Option<u64>, String)> {
    telemetry.spans.iter().map(|span| (span.trace_id, span.id, span.parent_id, span.name.clone())).collect()
}

/// Checks that Jaeger has exactly these spans in their traces, and no warning. Returns them.
#[track_caller]
pub fn assert_jaeger_has(jaeger: &Jaeger, written: &Telemetry) -> Vec<StoredSpan> {
    let written = outline(written);
    let (mut stored, mut outlined) = (Vec::new(), BTreeSet::new());
    for trace in written.iter().map(|span| span.0).collect::<BTreeSet<_>>() {
        let count = written.iter().filter(|span| span.0 == trace).count();
        for span in jaeger.wait_for_trace(trace, count).unwrap() {
            outlined.insert((trace, span.id, span.parent_id, span.name.clone()));
            stored.push(span);
        }
        assert_no_warning(jaeger, trace);
    }
    assert_eq!(outlined.symmetric_difference(&written).next(), None);
    stored
}

#[track_caller]
pub fn assert_no_warning(jaeger: &Jaeger, trace: u128) {
    assert_eq!(jaeger.warnings(trace).unwrap().each_ref().map(|of_api| of_api.first()), [None, None]);
}

/// A YAML file of the checkout.
pub fn yaml(file: &str) -> serde_json::Value {
    serde_norway::from_slice(&fs::read(workspace::root().join(file)).unwrap()).unwrap()
}

/// The version of a module that a back end is built from, without its `v`.
pub fn pinned_version(backend: Backend, module: &str) -> String {
    let pins = fs::read_to_string(backend.module().join("go.mod")).unwrap();
    pins.split_once(&format!("\t{module} v")).unwrap().1.split_whitespace().next().unwrap().to_owned()
}

/// The image of the Collector's release that the tests run.
pub fn collector_image() -> String {
    let version = pinned_version(Backend::Collector, "go.opentelemetry.io/collector/otelcol");
    format!("otel/opentelemetry-collector-contrib:{version}")
}

/// Checks that there are exemplars, and that Jaeger has the span of each.
pub fn check_exemplars(prometheus: &Prometheus, jaeger: &Jaeger, query: &str) -> Result<()> {
    let mut traces = BTreeMap::<_, Vec<_>>::new();
    for (trace, span) in prometheus.exemplars(query)? {
        traces.entry(trace).or_default().push(span);
    }
    ensure!(!traces.is_empty(), "{query} has no exemplar");
    for (trace, spans) in traces {
        let stored = jaeger.trace(trace)?;
        let is_stored = |id: &u64| stored.iter().any(|span| span.id == *id);
        ensure!(spans.iter().all(is_stored), "an exemplar of {query} leads to no span in trace {trace:032x}");
    }
    Ok(())
}
