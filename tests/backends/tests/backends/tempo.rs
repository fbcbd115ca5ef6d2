//! Tempo's default limits, applied to what a receiver got. Tempo itself does not run here.
//!
//! Past most of them Tempo answers with success and discards or cuts the data, so no sender would notice.

use std::collections::BTreeMap;

use opentelemetry_proto::tonic::common::v1::{AnyValue, KeyValue, any_value};
use opentelemetry_proto::tonic::trace::v1::{ResourceSpans, ScopeSpans, Span, TracesData};
use prost::Message;
use rocm_otel_harness::{Receiver, Run, Signal, available};
use rocm_otel_runtimes::workspace;

use crate::support::{exporting_to, traced, with_hip};

const MAX_BYTES_PER_TRACE: usize = 5_000_000;
const MAX_LIVE_TRACES: usize = 10_000;
const MAX_ATTRIBUTE_BYTES: usize = 2_048;

/// The limits that these requests break. All their traces count as live at once.
fn broken_limits(requests: &[TracesData]) -> Vec<&'static str> {
    let mut sizes = BTreeMap::<&[u8], usize>::new();
    let mut attributes = Vec::new();
    for group in requests.iter().flat_map(|request| &request.resource_spans) {
        attributes.extend(group.resource.iter().flat_map(|resource| &resource.attributes));
        // Tempo splits a request by trace, and each part has a copy of the resource and the scope.
        let mut parts = BTreeMap::<&[u8], ResourceSpans>::new();
        for scope in &group.scope_spans {
            for span in &scope.spans {
                attributes
                    .extend(span.attributes.iter().chain(span.events.iter().flat_map(|it| &it.attributes)));
                let part = parts.entry(&span.trace_id).or_insert_with(|| ResourceSpans {
                    resource: group.resource.clone(),
                    scope_spans: vec![ScopeSpans { scope: scope.scope.clone(), ..ScopeSpans::default() }],
                    ..ResourceSpans::default()
                });
                part.scope_spans[0].spans.push(span.clone());
            }
        }
        parts.into_iter().for_each(|(trace, part)| *sizes.entry(trace).or_default() += part.encoded_len());
    }
    let is_cut = |attribute: &&KeyValue| match attribute.value.as_ref().and_then(|it| it.value.as_ref()) {
        Some(any_value::Value::StringValue(text)) if text.len() > MAX_ATTRIBUTE_BYTES => true,
        _ => attribute.key.len() > MAX_ATTRIBUTE_BYTES,
    };
    let limits = [
        ("max_bytes_per_trace", sizes.values().any(|size| *size > MAX_BYTES_PER_TRACE)),
        ("max_traces_per_user", sizes.len() > MAX_LIVE_TRACES),
        ("max_attribute_bytes", attributes.iter().any(is_cut)),
    ];
    limits.into_iter().filter_map(|(name, is_broken)| is_broken.then_some(name)).collect()
}

/// Checks what came over gRPC, where the receiver has itself refused any message over 4 MiB.
#[track_caller]
fn assert_tempo_keeps_all(receiver: &Receiver, kernels: usize) {
    let requests = receiver.requests().into_iter().filter(|request| request.signal == Signal::Traces);
    let requests: Vec<_> = requests.map(|request| TracesData::decode(request.body).unwrap()).collect();
    assert_eq!(broken_limits(&requests), [""; 0]);
    let record_counts = receiver.telemetry().record_counts();
    assert_eq!(
        record_counts.get("kernel", "exported") + record_counts.get("kernel", "folded"),
        kernels as u64,
        "{record_counts:?}"
    );
}

#[test]
fn each_limit_is_noticed() {
    let request = |traces: u32, spans: usize, value_bytes: usize| {
        let value = Some(AnyValue { value: Some(any_value::Value::StringValue("x".repeat(value_bytes))) });
        let attributes = vec![KeyValue { key: "key".into(), value, ..KeyValue::default() }];
        let span = |trace: u32| Span {
            trace_id: trace.to_be_bytes().into(),
            attributes: attributes.clone(),
            ..Span::default()
        };
        let spans = (0..traces).flat_map(|trace| vec![span(trace); spans]).collect();
        let scope_spans = vec![ScopeSpans { spans, ..ScopeSpans::default() }];
        TracesData { resource_spans: vec![ResourceSpans { scope_spans, ..ResourceSpans::default() }] }
    };
    assert_eq!(broken_limits(&[request(1, 2_000, 2_048), request(10_000, 1, 0)]), [""; 0]);
    assert_eq!(broken_limits(&[request(1, 2_000, 2_048), request(1, 500, 2_048)]), ["max_bytes_per_trace"]);
    assert_eq!(broken_limits(&[request(10_001, 1, 0)]), ["max_traces_per_user"]);
    assert_eq!(broken_limits(&[request(1, 1, 2_049)]), ["max_attribute_bytes"]);
}

#[test]
fn one_huge_request_and_many_tiny_units_both_fit() {
    with_hip(&[], |hip| {
        let parent = "00-000000000000000000000000000000ab-00000000000000cd-01";
        for (work, parent, kernels) in [("units 1 16000", parent, 16_000), ("units 10001 1", "", 10_001)] {
            let receiver = Receiver::start();
            let run = traced(hip.program("workload").run().args(["start", work]), &receiver.endpoint());
            run.env("OTEL_EXPORTER_OTLP_PROTOCOL", "grpc").env("TRACEPARENT", parent).detail("all").succeed();
            assert_tempo_keeps_all(&receiver, kernels);
            let bytes: usize = receiver.requests().iter().map(|request| request.body.len()).sum();
            assert!(parent.is_empty() || bytes > MAX_BYTES_PER_TRACE, "{bytes} bytes would fit anyway");
        }
        Ok(())
    });
}

#[test]
fn a_capture_with_pytorchs_long_kernel_names_fits() {
    let Some(capture) = available(workspace::capture("json-tracelens-mi350x")) else { return };
    let receiver = Receiver::start();
    let import = Run::rocm_otel().without_gpu().arg("import").arg(capture).args(["--protocol", "grpc"]);
    exporting_to(import, &receiver.endpoint()).succeed();
    assert_tempo_keeps_all(&receiver, 43_915);
}
