//! `examples/python/batching.py`: steps in a forked worker serve the requests of another process.

use rocm_otel_harness::{Hip, on_each_hip};

use super::{Server, on_hip, python, run};

on_each_hip!(a_request_of_2000_steps_has_a_few_spans_that_lead_to_its_steps);

fn a_request_of_2000_steps_has_a_few_spans_that_lead_to_its_steps(hip: &Hip) {
    let Some(python) = python() else { return };
    let server = Server::start(python, run(python, on_hip(python, hip, "examples/python/batching.py")));
    let sizes: Vec<u64> = [2000].into_iter().chain(2..65).collect();
    let traces = server.ask("always_on", &sizes);
    let unsampled = server.ask("always_off", &[5])[0];
    let (finished, telemetry) = server.stop();

    for (size, trace) in sizes.iter().zip(traces) {
        let mut spans: Vec<_> = telemetry.spans.iter().filter(|span| span.trace_id == trace).collect();
        spans.sort_by_key(|span| &span.name);
        let names: Vec<_> = spans.iter().map(|span| &span.name).collect();
        assert_eq!(names, ["GET", "GET /infer", "gpu decode", "gpu prefill"], "size {size}");
        let request = spans[1];
        for (summary, steps) in [(spans[2], size - 1), (spans[3], 1)] {
            assert_eq!(summary.parent_id, Some(request.id));
            assert_eq!(summary.int("rocm.summary.steps") as u64, steps);
            assert!(summary.float("rocm.summary.gpu_time") > 0.0);
            assert_ne!(summary.resource.int("process.pid"), i64::from(finished.pid));
            assert_eq!(summary.links.len() as u64, steps.min(3));
            for (trace_id, id) in &summary.links {
                let step = telemetry.span(*id).expect("a link leads to no exported span");
                assert_eq!((step.trace_id, step.span_type(), &*step.name), (*trace_id, "step", "batch"));
                assert!(step.links.contains(&(trace, request.id)), "{step:?}");
            }
        }
    }
    assert!(telemetry.spans.iter().all(|span| span.trace_id != unsampled));

    let launched = telemetry.total("rocm.kernel.launches", &[]) as u64;
    let steps = telemetry.latest("rocm.step.duration")[0].histogram().count;
    assert!(steps >= 2005 && launched == 2 * steps, "{launched} launches in {steps} steps");
    assert!(finished.ledger().kernels.len() as u64 >= launched);
    assert!((telemetry.of_type("step").len() as u64) < steps / 4);
}
