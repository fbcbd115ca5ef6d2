//! The example's server and client on the real HIP, exporting with the bridge to one receiver.

use rocm_otel_harness::{Hip, Receiver, Run, Span, Telemetry, Transport, on_each_hip};

on_each_hip!(each_of_64_concurrent_requests_has_its_own_kernels, an_unsampled_request_is_only_in_the_metrics);

/// Serves one run of the client. Returns all that was exported, and the ledger's kernels as grids and durations.
fn serve(hip: &Hip, requests: usize, sampler: &str) -> (Telemetry, Vec<(u64, u64)>) {
    let receiver = Receiver::start();
    let server = hip.runtime.command_line(env!("CARGO_BIN_EXE_grpc-server").as_ref(), &[]);
    let server = Run::command_line(server).arg("127.0.0.1:0").kernel_time(100_000, 100_000);
    let mut server = server.traced().export_to(&receiver, Transport::Grpc).spawn();
    let url = server.read_line().strip_prefix("Listening on ").unwrap().to_owned();
    let client = Run::new(env!("CARGO_BIN_EXE_grpc-client")).args([url, requests.to_string()]).without_gpu();
    client.env("OTEL_TRACES_SAMPLER", sampler).export_to(&receiver, Transport::Grpc).succeed();
    server.signal(libc::SIGINT);
    let kernels = server.succeed().ledger().kernels;
    // The client sends odd numbers of rows, and HIP's own kernels have no such grid.
    let own = kernels.iter().filter(|kernel| kernel.size % 128 == 64 && kernel.size > 64 * 100);
    (receiver.telemetry(), own.map(|kernel| (kernel.size, kernel.duration())).collect())
}

fn each_of_64_concurrent_requests_has_its_own_kernels(hip: &Hip) {
    let (telemetry, executed) = serve(hip, 64, "always_on");
    assert!(telemetry.orphans().is_empty(), "{:?}", telemetry.orphans());
    let calls: Vec<_> = telemetry.spans.iter().filter(|span| span.get("example.rows").is_some()).collect();
    assert_eq!((calls.len(), executed.len(), telemetry.of_type("kernel").len()), (64, 128, 128));

    for call in calls {
        let grid = call.int("example.rows") * 64;
        let [served] = telemetry.children(call)[..] else { panic!("{call:?} was not served once") };
        let trace = telemetry.spans.iter().filter(|span| span.trace_id == call.trace_id);
        let kernels: Vec<_> = trace.filter(|span| span.span_type() == "kernel").collect();
        assert_eq!(names(&kernels), ["subtract_mean", "l2_norm"]);
        let ran = executed.iter().filter(|(size, _)| *size == grid as u64);
        assert_eq!(ran.clone().count(), 2);
        for (kernel, (_, duration)) in kernels.iter().zip(ran) {
            assert_eq!(kernel.int("rocm.kernel.grid_size"), grid);
            assert!(kernel.duration().abs_diff(*duration) < 5_000, "{kernel:?} took {duration} ns");
            assert_eq!(telemetry.parent(kernel).unwrap().parent_id, Some(served.id));
        }

        let children = telemetry.children(served);
        let child = |name| *children.iter().find(|span| span.name == name).unwrap();
        assert_eq!(child("gpu summary").int("rocm.summary.kernels"), 2);
        for (blocking, call) in [("upload", "hipMalloc"), ("download", "hipStreamSynchronize")] {
            let inside = telemetry.children(child(blocking));
            assert!(names(&inside).contains(&call) && names(&inside).contains(&"gpu summary"), "{inside:?}");
        }
    }
}

fn names<'a>(spans: &[&'a Span]) -> Vec<&'a str> {
    spans.iter().map(|span| span.name.as_str()).collect()
}

fn an_unsampled_request_is_only_in_the_metrics(hip: &Hip) {
    let (telemetry, executed) = serve(hip, 4, "always_off");
    assert_eq!((executed.len(), telemetry.total("rocm.kernel.launches", &[])), (8, 8.0));
    for name in ["subtract_mean", "l2_norm", "hipModuleLaunchKernel", "hipMalloc", "gpu summary"] {
        assert!(telemetry.named(name).is_empty(), "{}", telemetry.tree());
    }
}
