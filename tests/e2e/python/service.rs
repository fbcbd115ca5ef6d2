//! `examples/python/service.py`: concurrent requests on an event loop and a thread pool.

use std::collections::BTreeMap;

use rocm_otel_harness::{Hip, on_each_hip};

use super::{Server, ancestry, blocks, on_hip, python, run};

const SERVICE: &str = "examples/python/service.py";
const LAUNCH: &str = "hipModuleLaunchKernel";
const KERNELS_PER_REQUEST: usize = 5;

on_each_hip!(
    concurrent_requests_each_get_their_own_kernels,
    requests_get_their_own_kernels_under_uvloop_and_opentelemetry_instrument,
    an_unsampled_request_makes_no_spans_and_is_in_the_metrics,
);

fn concurrent_requests_each_get_their_own_kernels(hip: &Hip) {
    let Some(python) = python() else { return };
    check_64_requests(Server::start(python, run(python, on_hip(python, hip, SERVICE))));
}

fn requests_get_their_own_kernels_under_uvloop_and_opentelemetry_instrument(hip: &Hip) {
    let Some(python) = python() else { return };
    let words =
        [python.tool("opentelemetry-instrument").into()].into_iter().chain(on_hip(python, hip, SERVICE));
    let service = run(python, words).arg("--uvloop").env("OTEL_LOGS_EXPORTER", "none");
    check_64_requests(Server::start(python, service));
}

fn check_64_requests(server: Server) {
    // Odd, so that none is the size of a kernel of HIP's own.
    let sizes: Vec<u64> = (0..64).map(|request| 101 + 2 * request).collect();
    let traces = server.ask("always_on", &sizes);
    let (finished, telemetry) = server.stop();

    let mut executed = BTreeMap::<u64, usize>::new();
    for kernel in finished.ledger().kernels {
        *executed.entry(kernel.size / 64).or_default() += 1;
    }
    let kernels = telemetry.of_type("kernel");
    assert_eq!(kernels.len(), sizes.len() * KERNELS_PER_REQUEST);
    for (size, trace) in sizes.iter().zip(&traces) {
        let own: Vec<_> = kernels.iter().filter(|kernel| kernel.trace_id == *trace).collect();
        assert_eq!(own.iter().map(|kernel| blocks(kernel)).collect::<Vec<_>>(), vec![*size; executed[size]]);
        let in_pool = vec!["transform", LAUNCH, "layers", "GET /infer", "GET"];
        let on_loop = |name| vec![name, LAUNCH, "GET /infer", "GET"];
        assert_eq!(
            own.iter().map(|kernel| ancestry(&telemetry, kernel)).collect::<Vec<_>>(),
            [on_loop("embed"), in_pool.clone(), in_pool.clone(), in_pool, on_loop("normalize")]
        );
    }
    let in_requests = kernels.windows(2).filter(|pair| pair[0].trace_id == pair[1].trace_id).count();
    assert!(in_requests < sizes.len() * (KERNELS_PER_REQUEST - 1), "the requests did not interleave");

    for (name, count) in [("GET /infer", 2), ("layers", 3)] {
        for span in telemetry.named(name) {
            let children = telemetry.children(span);
            let named = |name| children.iter().filter(move |child| child.name == name);
            // In a request's span, the one that `to_thread` makes.
            assert_eq!(named("hipStreamSynchronize").count(), 1, "{name}");
            // A span that is starved for ten seconds gets its summary in parts.
            let summed: i64 = named("gpu summary").map(|summary| summary.int("rocm.summary.kernels")).sum();
            assert_eq!(summed, count, "{name}");
        }
    }
    assert!(telemetry.orphans().is_empty());

    let host = |name| {
        let resource = &telemetry.named(name)[0].resource;
        resource.iter().filter(|(key, _)| key.starts_with("host.")).collect::<BTreeMap<_, _>>()
    };
    assert!(host(LAUNCH).contains_key("host.name"));
    assert_eq!(host("GET /infer"), host(LAUNCH));
}

fn an_unsampled_request_makes_no_spans_and_is_in_the_metrics(hip: &Hip) {
    let Some(python) = python() else { return };
    let server = Server::start(python, run(python, on_hip(python, hip, SERVICE)));
    let unsampled = server.ask("always_off", &[101])[0];
    server.ask("always_on", &[103]);
    let (_, telemetry) = server.stop();

    assert!(telemetry.spans.iter().all(|span| span.trace_id != unsampled));
    let sizes: Vec<_> = telemetry.of_type("kernel").into_iter().map(blocks).collect();
    assert_eq!(sizes, [103; KERNELS_PER_REQUEST]);
    assert_eq!(telemetry.named(LAUNCH).len(), KERNELS_PER_REQUEST);
    assert_eq!(telemetry.total("rocm.kernel.launches", &[]), 2.0 * KERNELS_PER_REQUEST as f64);
}
