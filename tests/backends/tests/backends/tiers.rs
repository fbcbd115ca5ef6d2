//! Agents and gateways, on the configurations in `deploy/`.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use anyhow::Result;
use rocm_otel_backends::{Collector, Prometheus, Tiers};
use rocm_otel_harness::{Hip, Receiver, Running, Telemetry, requests};
use rocm_otel_runtimes::Backend;
use serde_json::{Value, json};

use crate::support::{have, traced, with_hip};

/// Gateways decide this long after a trace's first span, or else when they are stopped.
fn deciding_after(wait: &str) -> Value {
    json!({"processors": {"tail_sampling": {"decision_wait": wait}}})
}

fn shard(hip: &Hip, agent: &Collector) -> Running {
    let run = traced(hip.program("shard").run(), &agent.http.url()).stall(2).env("ROCM_OTEL_OUTPUT", "out");
    run.env("ROCM_OTEL_HANG_TIMEOUT", "1s").spawn()
}

/// Ends a shard, and returns all that it exported.
fn written(shard: Running) -> Telemetry {
    shard.succeed().telemetry_in("out")
}

/// The span ids of each request's trace. Hang spans are left out, since they are routed separately.
fn by_request<'a>(parts: impl IntoIterator<Item = &'a Telemetry>) -> BTreeMap<u64, BTreeSet<u64>> {
    let mut traces = BTreeMap::<_, BTreeSet<_>>::new();
    for span in parts.into_iter().flat_map(|part| &part.spans).filter(|span| span.span_type() != "hang") {
        let request = (span.trace_id >> 64) as u64;
        if span.trace_id == requests::trace_id(request) {
            traces.entry(request).or_default().insert(span.id);
        }
    }
    traces
}

#[test]
fn eight_processes_on_two_nodes_have_each_trace_kept_whole_or_dropped() {
    const REQUESTS: u64 = 200;
    with_hip(&[Backend::Collector, Backend::Prometheus], |hip| {
        let (backends, prometheus) = ([Receiver::start(), Receiver::start()], Prometheus::start(&[])?);
        let urls = backends.each_ref().map(Receiver::endpoint);
        let tiers = Tiers::start(2, &urls, &prometheus.endpoint(), &deciding_after("1h"))?;
        let mut shards: Vec<_> = (0..8).map(|number| shard(hip, &tiers.agents[number / 4])).collect();
        // Each of the first 40 requests fails in one process, and succeeds in the others.
        for (number, shard) in shards.iter_mut().enumerate() {
            shard.expect_line("ready");
            shard.send_commands(&[&format!("serve 1 {REQUESTS}")]);
            (1..=40)
                .skip(number)
                .step_by(8)
                .for_each(|request| shard.send_commands(&[&format!("fail {request}")]));
        }
        let sent = by_request(&shards.into_iter().map(written).collect::<Vec<_>>());
        tiers.stop()?;

        let [first, second] = backends.map(|backend| by_request([&backend.telemetry()]));
        assert!(!first.is_empty() && !second.is_empty(), "a gateway had nothing to do");
        for (request, spans) in first.iter().chain(&second) {
            assert!(spans.len() >= 8 * 3 && *spans == sent[request], "request {request} is not whole");
        }
        let kept: BTreeSet<_> = first.keys().chain(second.keys()).copied().collect();
        assert!((1..=40).all(|failed| kept.contains(&failed)), "{kept:?}");
        // About a tenth of the other 160 are kept, give or take 4, chosen by a hash of their fixed ids.
        assert!((4..=28).contains(&(kept.len() - 40)), "{kept:?}");

        let launches = prometheus.query("sum by (instance) (rocm_kernel_launches_total)")?;
        assert_eq!(launches.iter().map(|series| series.value).collect::<Vec<_>>(), [REQUESTS as f64; 8]);
        prometheus.server.stop()
    });
}

#[test]
fn late_spans_follow_the_decision_and_a_hang_arrives_whatever_that_was() {
    with_hip(&[Backend::Collector], |hip| {
        let (backend, metrics) = (Receiver::start(), Receiver::start());
        let tiers = Tiers::start(1, &[backend.endpoint()], &metrics.endpoint(), &deciding_after("1s"))?;
        let mut shard = shard(hip, &tiers.agents[0]);
        shard.expect_line("ready");
        // Decisions are made in order, so once a later trace has been kept, the first 40 have been decided
        // too.
        shard.send_commands(&["serve 1 40"]);
        (41..=60).for_each(|request| shard.send_commands(&[&format!("fail {request}")]));
        let early = by_request([&backend.wait_until(|it| by_request([it]).contains_key(&60))]);
        let dropped = (1..=40).find(|request| !early.contains_key(request)).unwrap();

        shard.send_commands(&["serve 1 60"]);
        shard.send_line(&format!("stall {dropped}"));
        let is_hung = |it: &Telemetry| {
            it.of_type("hang").iter().any(|hang| hang.trace_id == requests::trace_id(dropped))
        };
        backend.wait_until(is_hung);
        shard.release();
        let sent = by_request([&written(shard)]);
        tiers.stop()?;

        let kept = by_request([&backend.telemetry()]);
        assert!((41..=60).all(|failed| kept.contains_key(&failed)) && !kept.contains_key(&dropped));
        for (request, spans) in &kept {
            assert_eq!(*spans, sent[request], "request {request} is not whole");
        }
        Ok(())
    });
}

const INTERNAL: u8 = 1;
const SERVER: u8 = 2;
const TYPE: &str = "rocm.span.type";
const OF_THE_APPLICATION: (&str, &str) = ("http.route", "/");

/// A span of trace `trace`. One with the id 1 is its root, and any other is a child of that.
fn span(trace: u64, id: u64, kind: u8, seconds: Range<u64>, (key, value): (&str, &str)) -> Value {
    json!({
        "traceId": format!("{trace:032x}"), "spanId": format!("{trace:014x}{id:02x}"), "name": "span", "kind": kind,
        "parentSpanId": if id == 1 { String::new() } else { format!("{trace:014x}01") },
        "startTimeUnixNano": format!("{}000000000", 1 + seconds.start),
        "endTimeUnixNano": format!("{}000000000", 1 + seconds.end),
        "attributes": [{"key": key, "value": {"stringValue": value}}],
    })
}

/// A gateway that keeps only what a policy asks for.
fn gateway(backend: &Receiver, changes: Value) -> Result<Collector> {
    let variables = [("TRACES_ENDPOINT", &*backend.endpoint()), ("KEPT_PERCENT", "0")];
    Collector::start("deploy/gateway.yaml", &variables, changes)
}

fn send(gateway: &Collector, spans: &[Value]) -> Result<()> {
    let client = ureq::Agent::config_builder().proxy(None).build().new_agent();
    client
        .post(gateway.http.url() + "/v1/traces")
        .content_type("application/json")
        .send(json!({"resourceSpans": [{"scopeSpans": [{"spans": spans}]}]}).to_string())?;
    Ok(())
}

/// The trace and the id of each span that has arrived, in order.
fn arrived(backend: &Receiver) -> Vec<(u128, u64)> {
    let mut ids: Vec<_> =
        backend.telemetry().spans.iter().map(|span| (span.trace_id, span.id & 0xff)).collect();
    ids.sort();
    ids
}

#[test]
fn each_policy_keeps_its_own_kind_of_trace() -> Result<()> {
    if !have(&[Backend::Collector]) {
        return Ok(());
    }
    let dropped = [
        span(1, 1, SERVER, 0..9, OF_THE_APPLICATION),
        span(1, 2, INTERNAL, 0..9, OF_THE_APPLICATION),
        span(2, 1, INTERNAL, 0..30, (TYPE, "activity")),
        span(2, 2, INTERNAL, 0..30, (TYPE, "api")),
        // The application sends its own spans elsewhere.
        span(3, 2, INTERNAL, 0..9, (TYPE, "kernel")),
    ];
    let kept = [
        span(4, 1, SERVER, 0..11, OF_THE_APPLICATION),
        span(4, 2, INTERNAL, 0..1, (TYPE, "kernel")),
        span(5, 1, INTERNAL, 0..1, ("rocm.sampling.reason", "slow")),
        span(6, 1, INTERNAL, 0..1, (TYPE, "step")),
        span(7, 1, INTERNAL, 0..1, (TYPE, "collective")),
    ];
    let backend = Receiver::start();
    let gateway = gateway(&backend, json!({}))?;
    send(&gateway, &[dropped, kept].concat())?;
    gateway.server.stop()?;
    assert_eq!(arrived(&backend), [(4, 1), (4, 2), (5, 1), (6, 1), (7, 1)]);
    Ok(())
}

#[test]
fn a_request_that_outlasts_the_decision_is_kept() -> Result<()> {
    if !have(&[Backend::Collector]) {
        return Ok(());
    }
    let backend = Receiver::start();
    let gateway = gateway(&backend, deciding_after("1s"))?;
    // No span shows that this request is still running, so only the request's own span can be kept.
    send(&gateway, &[span(1, 2, INTERNAL, 0..1, (TYPE, "kernel"))])?;
    let early = [
        span(2, 2, INTERNAL, 0..1, (TYPE, "kernel")),
        span(2, 3, INTERNAL, 28..29, (TYPE, "kernel")),
        span(3, 2, INTERNAL, 0..1, (TYPE, "kernel")),
        span(3, 3, INTERNAL, 0..2, OF_THE_APPLICATION),
    ];
    send(&gateway, &early)?;
    backend.wait_until(|it| it.spans.len() >= early.len());
    for trace in 1..=3 {
        let late = [
            span(trace, 4, INTERNAL, 43..44, (TYPE, "kernel")),
            span(trace, 1, SERVER, 0..45, OF_THE_APPLICATION),
        ];
        send(&gateway, &late)?;
    }
    gateway.server.stop()?;
    let whole = [2, 3].into_iter().flat_map(|trace| (1..=4).map(move |id| (trace, id)));
    assert_eq!(arrived(&backend), [(1, 1)].into_iter().chain(whole).collect::<Vec<_>>());
    Ok(())
}
