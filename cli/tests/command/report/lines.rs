//! Lines of OTLP JSON, as the library writes them.

use serde_json::{Value, json};

const EPOCH_MS: u64 = 1_800_000_000_000;
pub const DELTA: u8 = 1;
pub const CUMULATIVE: u8 = 2;

pub fn time(ms: u64) -> String {
    ((EPOCH_MS + ms) * 1_000_000).to_string()
}

pub fn attributes(pairs: &Value) -> Value {
    let typed = |value: &Value| match value {
        Value::Number(number) if number.is_f64() => json!({"doubleValue": number}),
        Value::Array(texts) => {
            json!({"arrayValue": {"values": texts.iter().map(|text| json!({"stringValue": text})).collect::<Value>()}})
        }
        Value::Number(number) => json!({"intValue": number.to_string()}),
        Value::Bool(_) => json!({"boolValue": value}),
        _ => json!({"stringValue": value}),
    };
    pairs.as_object().unwrap().iter().map(|(key, value)| json!({"key": key, "value": typed(value)})).collect()
}

pub fn resource(pid: u32, gpu: Option<u32>) -> Value {
    let mut pairs = json!({"service.name": "chat", "host.name": "node1", "process.pid": pid});
    if let Some(index) = gpu {
        pairs["service.name"] = "chat-gpu".into();
        pairs["hw.id"] = format!("gpu{index}").into();
        pairs["hw.model"] = "MI300X".into();
        pairs["rocm.gpu.arch"] = "gfx942".into();
        pairs["rocm.gpu.index"] = index.into();
    }
    json!({"attributes": attributes(&pairs)})
}

pub fn span(span_type: &str, name: &str, start_ms: u64, end_ms: u64, mut pairs: Value) -> Value {
    pairs["rocm.span.type"] = span_type.into();
    json!({"name": name, "startTimeUnixNano": time(start_ms), "endTimeUnixNano": time(end_ms), "attributes": attributes(&pairs)})
}

pub fn kernel(name: &str, start_ms: u64, end_ms: u64) -> Value {
    span("kernel", name, start_ms, end_ms, json!({"rocm.kernel.id": name}))
}

pub fn identified(mut span: Value, id: u64, parent: u64) -> Value {
    (span["spanId"], span["parentSpanId"]) = (format!("{id:016x}").into(), format!("{parent:016x}").into());
    span
}

pub fn spans(pid: u32, gpu: Option<u32>, spans: Vec<Value>) -> String {
    span_line(resource(pid, gpu), spans)
}

pub fn span_line(resource: Value, spans: Vec<Value>) -> String {
    format!("{}\n", json!({"resourceSpans": [{"resource": resource, "scopeSpans": [{"spans": spans}]}]}))
}

pub fn metric_line(resource: Value, metrics: Vec<Value>) -> String {
    format!(
        "{}\n",
        json!({"resourceMetrics": [{"resource": resource, "scopeMetrics": [{"metrics": metrics}]}]})
    )
}

/// A line with one point, which is a histogram's if `fields` has a count.
pub fn point(pid: u32, temporality: u8, at_ms: u64, name: &str, pairs: Value, mut fields: Value) -> String {
    let kind = if fields.get("count").is_some() { "exponentialHistogram" } else { "sum" };
    fields["attributes"] = attributes(&pairs);
    fields["startTimeUnixNano"] = time(0).into();
    fields["timeUnixNano"] = time(at_ms).into();
    let metric = json!({"name": name, kind: {"aggregationTemporality": temporality, "dataPoints": [fields]}});
    metric_line(resource(pid, None), vec![metric])
}

pub fn records(pid: u32, span_type: &str, outcome: &str, count: u64) -> String {
    let pairs = json!({"rocm.span.type": span_type, "rocm.otel.outcome": outcome});
    point(pid, CUMULATIVE, 1_000, "rocm.otel.records", pairs, json!({"asInt": count.to_string()}))
}

pub fn gemm_metrics(pid: u32, temporality: u8, at_ms: u64, launches: u64, seconds: f64) -> String {
    let pairs = || json!({"hw.id": "gpu0", "rocm.kernel.id": "gemm", "rocm.kernel.short_name": "gemm"});
    point(pid, temporality, at_ms, "rocm.kernel.launches", pairs(), json!({"asInt": launches}))
        + &point(pid, temporality, at_ms, "rocm.kernel.time", pairs(), json!({"asDouble": seconds}))
}
