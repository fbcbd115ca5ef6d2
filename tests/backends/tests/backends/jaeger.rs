//! How Jaeger stores and shows the exported traces.

use std::fs;

use anyhow::{Result, ensure};
use rocm_otel_backends::{Jaeger, StoredSpan, eventually};
use rocm_otel_harness::{Hip, Run, Telemetry, available, on_each_hip};
use rocm_otel_runtimes::{Backend, Python, workspace};
use serde_json::Value;

use crate::support::{assert_jaeger_has, assert_no_warning, exporting_to, have, traced, with_hip};

on_each_hip!(a_trace_runs_from_the_client_through_the_service_to_its_kernels);

fn a_trace_runs_from_the_client_through_the_service_to_its_kernels(hip: &Hip) {
    let Some(python) = available(Python::provide()).filter(|_| have(&[Backend::Jaeger])) else { return };
    let jaeger = Jaeger::start().unwrap();
    let example = |run: Run, name: &str| {
        let run = run.arg(workspace::root().join(format!("examples/python/{name}.py")));
        exporting_to(run, &jaeger.http.url())
            .env("OTEL_SERVICE_NAME", name)
            .env("PYTHONPATH", &python.path)
            .env("PYTHONPYCACHEPREFIX", workspace::target_dir().join("pycache"))
    };
    let on_hip = Run::command_line(hip.runtime.command_line(&python.tool("python"), &[]));
    let mut service = example(on_hip, "service").args(["--port", "0"]).launched(&[]).spawn();
    let client = example(Run::new(python.tool("python")), "client").without_gpu();
    let printed = client.args([&service.read_line(), "101"]).succeed().stdout;
    let trace = u128::from_str_radix(printed.trim().strip_prefix("101 ").unwrap(), 16).unwrap();
    service.signal(libc::SIGTERM);
    service.succeed();

    let spans = jaeger.trace(trace).unwrap();
    let mut paths: Vec<_> =
        spans.iter().filter(|span| is_kernel(span)).map(|span| path(&spans, span)).collect();
    paths.sort();
    let request = "client: GET > service: GET /infer";
    let kernel = |name| format!("service: hipModuleLaunchKernel > service-gpu: {name}");
    let in_layers = format!("{request} > service: layers > {}", kernel("transform"));
    let direct = ["embed", "normalize"].map(|name| format!("{request} > {}", kernel(name)));
    assert_eq!(paths, [&direct[..], &[in_layers.clone(), in_layers.clone(), in_layers]].concat());
    assert_no_warning(&jaeger, trace);
    assert_eq!(jaeger.search("service", "rocm.summary.top_kernel", "transform").unwrap(), [trace]);
    jaeger.server.stop().unwrap();
}

fn is_kernel(span: &StoredSpan) -> bool {
    span.tags.get("rocm.span.type").is_some_and(|it| it == "kernel")
}

/// The services and names from the root down to a span.
fn path(spans: &[StoredSpan], span: &StoredSpan) -> String {
    let own = format!("{}: {}", span.service, span.name);
    match spans.iter().find(|parent| Some(parent.id) == span.parent_id) {
        Some(parent) => format!("{} > {own}", path(spans, parent)),
        None => own,
    }
}

/// Sends short kernels that wait behind a long one, and so begin after their launches have ended.
fn queued_kernels(hip: &Hip, jaeger: &Jaeger, variable: (&str, &str)) -> Telemetry {
    let run = hip
        .program("workload")
        .run()
        .args(["start", "long 4000000"])
        .args(["long 1"; 5])
        .arg("sync")
        .kernel_time(0, 1_000);
    let run = traced(run, &jaeger.http.url()).env("ROCM_OTEL_OUTPUT", "out").env(variable.0, variable.1);
    run.succeed().telemetry_in("out")
}

#[test]
fn a_kernel_that_waits_in_its_queue_is_no_clock_skew() {
    with_hip(&[Backend::Jaeger], |hip| {
        let jaeger = Jaeger::start()?;
        assert_jaeger_has(&jaeger, &queued_kernels(hip, &jaeger, ("OTEL_RESOURCE_ATTRIBUTES", "")));
        jaeger.server.stop()
    });
}

/// Shows that Jaeger can warn, so that the absence of warnings in the other tests is meaningful.
#[test]
fn jaeger_does_warn_of_a_missing_parent_and_of_kernels_without_a_host() {
    with_hip(&[Backend::Jaeger], |hip| {
        let jaeger = Jaeger::start()?;
        for (variable, words) in [
            (("TRACEPARENT", "00-000000000000000000000000000000ab-00000000000000cd-01"), "00000000000000cd"),
            (("OTEL_RESOURCE_ATTRIBUTES", "ip=,host.id="), "not applying calculated delta"),
        ] {
            let trace = queued_kernels(hip, &jaeger, variable).of_type("kernel")[5].trace_id;
            for warnings in jaeger.warnings(trace)? {
                assert!(warnings.iter().any(|warning| warning.contains(words)), "{warnings:?}");
            }
        }
        Ok(())
    });
}

#[test]
fn an_imported_capture_is_complete() {
    let Some(expected) = available(workspace::capture("expected.json")).filter(|_| have(&[Backend::Jaeger]))
    else {
        return;
    };
    let expected: Value = serde_json::from_slice(&fs::read(expected).unwrap()).unwrap();
    let jaeger = Jaeger::start().unwrap();
    for name in ["csv-llamacpp-hip-graph", "csv-pawsey-trace", "rocpd-rocprofv3-w7800-hip-api"] {
        let folder = tempfile::tempdir().unwrap();
        let import = Run::rocm_otel().without_gpu().arg("import").arg(workspace::capture(name).unwrap());
        let import =
            exporting_to(import, &jaeger.grpc.url()).args(["--protocol", "grpc", "--patience", "2m"]);
        import.arg("--output").arg(folder.path()).succeed();

        let spans = assert_jaeger_has(&jaeger, &Telemetry::read_folder(folder.path()));
        for (span_type, count) in [("kernel", "kernels"), ("api", "api_calls"), ("copy", "copies")] {
            let stored = spans.iter().filter(|span| span.tags["rocm.span.type"] == span_type).count();
            assert_eq!(stored, expected[name][count], "{count} of {name}");
        }
    }
    jaeger.server.stop().unwrap();
}

#[test]
fn the_demos_pages_show_what_jaeger_has() {
    with_hip(&[Backend::Jaeger], |hip| {
        if available(rocm_otel_runtimes::Utility::JaegerQuery.provide()).is_none() {
            return Ok(());
        }
        let (jaeger, folder) = (Jaeger::start()?, tempfile::tempdir()?);
        let run = hip.program("workload").run().args(["start", "units 1 5"]);
        traced(run, &jaeger.http.url()).env("ROCM_OTEL_OUTPUT", folder.path()).succeed();
        let written = Telemetry::read_folder(folder.path());
        let trace = written.of_type("kernel")[0].trace_id;

        let pages = jaeger.pages()?;
        let places = |spans: Result<Vec<StoredSpan>>| {
            let places = spans?.into_iter().map(|span| (span.id, span.parent_id, span.service, span.name));
            anyhow::Ok(places.collect::<std::collections::BTreeSet<_>>())
        };
        eventually(|| {
            ensure!(places(pages.trace(trace))? == places(jaeger.trace(trace))?, "their spans differ");
            Ok(())
        })?;
        assert!(pages.http.get(&format!("/trace/{trace:032x}"), &[])?.contains("static/js/main."));
        pages.server.check_sockets()
    });
}
