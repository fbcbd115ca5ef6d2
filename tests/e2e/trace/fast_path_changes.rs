//! A launch that repeats the previous one takes the fast path, which must notice every change.

use std::collections::HashMap;

use rocm_otel_harness::{Hip, on_each_hip, requests};

use super::fully_traced;

on_each_hip!(
    each_span_has_the_context_of_its_own_launch,
    launches_that_are_only_counted_are_counted_on_their_own_gpu,
);

/// Parses the launches that `fast_path_changes.c` prints.
fn launches(output: &str) -> Vec<[u64; 5]> {
    let numbers = |line: &str| line.split(' ').map(|word| word.parse().unwrap()).collect::<Vec<_>>();
    output.lines().map(|line| numbers(line).try_into().unwrap()).collect()
}

fn each_span_has_the_context_of_its_own_launch(hip: &Hip) {
    let run = fully_traced(hip.program("fast_path_changes").run().gpus(2)).kernel_time(1_000, 0).succeed();
    let (telemetry, made) = (run.telemetry(), launches(&run.stdout));
    requests::assert_kernels_are_where_meant(&telemetry, &run.ledger());
    let calls = telemetry.named("hipLaunchKernel");
    assert_eq!(calls.len(), made.len());
    let (mut ids, mut streams) = (HashMap::new(), HashMap::new());
    for (call, [request, device, stream, in_range, failed]) in calls.into_iter().zip(made) {
        assert_eq!(call.int("rocm.device.ordinal"), device as i64, "{call:?}");
        let id = call.int("rocm.stream.id");
        assert_eq!((*ids.entry(stream).or_insert(id), *streams.entry(id).or_insert(stream)), (id, stream));
        assert_eq!(
            telemetry.parent(call).is_some_and(|parent| parent.name == "range"),
            in_range == 1,
            "{call:?}"
        );
        assert_eq!(call.error.is_some(), failed == 1, "{call:?}");
        let kernels: Vec<_> =
            telemetry.children(call).into_iter().filter(|it| it.span_type() == "kernel").collect();
        let ran: Vec<_> = kernels.iter().map(|kernel| (kernel.gpu(), requests::of_kernel(kernel))).collect();
        assert_eq!(ran, [(Some(device as u32), request)].repeat(1 - failed as usize), "{call:?}");
    }
}

fn launches_that_are_only_counted_are_counted_on_their_own_gpu(hip: &Hip) {
    let run = fully_traced(hip.program("fast_path_changes").run().gpus(2))
        .detail("metrics")
        .kernel_time(1_000, 0)
        .succeed();
    let (telemetry, made) = (run.telemetry(), launches(&run.stdout));
    let count =
        |wanted: &dyn Fn(&[u64; 5]) -> bool| made.iter().filter(|launch| wanted(launch)).count() as f64;
    let mut counted: Vec<_> = telemetry.latest("rocm.kernel.launches").iter().map(|it| it.number()).collect();
    counted.sort_by(|one, other| other.total_cmp(one));
    assert_eq!(counted, [0, 1].map(|gpu| count(&|&[_, device, _, _, failed]| device == gpu && failed == 0)));
    let of_launches = |metric| telemetry.total(metric, &[("rocm.api.name", "hipLaunchKernel")]);
    assert_eq!(of_launches("rocm.api.calls"), made.len() as f64);
    assert_eq!(of_launches("rocm.api.errors"), count(&|launch| launch[4] == 1));
}
