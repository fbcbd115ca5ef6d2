//! 100,000 launches from 8 threads on 2 GPUs arrive whole, over each transport.

use std::collections::HashMap;
use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use rocm_otel_harness::{Hip, Receiver, Telemetry, Transport, on_each_hip};

use super::LONG_EXIT_TIMEOUT;
use super::checks::{BLOCK_SIZE, assert_launches_match, largest_trace, parent};

const THREADS: u64 = 8;
const LAUNCHES: u64 = 100_000;
/// `STRIDE` in `launch_burst.c`.
const STRIDE: u64 = 7919;

on_each_hip!(
    a_burst_equals_the_ledger_over_grpc,
    a_burst_equals_the_ledger_over_http,
    a_burst_equals_the_ledger_in_files
);

fn a_burst_equals_the_ledger_over_grpc(hip: &Hip) {
    burst(hip, Some(Transport::Grpc));
}

fn a_burst_equals_the_ledger_over_http(hip: &Hip) {
    burst(hip, Some(Transport::HttpProtobuf));
}

fn a_burst_equals_the_ledger_in_files(hip: &Hip) {
    burst(hip, None);
}

fn burst(hip: &Hip, transport: Option<Transport>) {
    // Each holds about a gigabyte of decoded spans.
    static ONE_AT_A_TIME: Mutex<()> = Mutex::new(());
    let _guard = ONE_AT_A_TIME.lock().unwrap_or_else(PoisonError::into_inner);
    let receiver = Receiver::start();
    let mut run =
        hip.program("launch_burst").run().args([THREADS, LAUNCHES / THREADS].map(|n| n.to_string()));
    run = run.gpus(2).kernel_time(1_000, 1).timeout(Duration::from_secs(300));
    if let Some(transport) = transport {
        run = run.export_to(&receiver, transport);
    }
    let run = run.launched(&["--detail", "all"]).env("ROCM_OTEL_EXIT_TIMEOUT", LONG_EXIT_TIMEOUT).succeed();
    let telemetry = if transport.is_some() { receiver.telemetry() } else { run.telemetry() };

    assert!(
        receiver.requests().iter().all(|request| request.accepted && Some(request.transport) == transport)
    );
    assert_eq!(run.messages(), [""; 0]);
    assert_launches_match(&telemetry, &run.ledger());
    assert_each_launch_is_on_its_thread(&telemetry, &run.stdout);
    assert_eq!(telemetry.total("rocm.kernel.launches", &[]), LAUNCHES as f64);
    assert!(telemetry.orphans().is_empty() && largest_trace(&telemetry) <= 5_000);
}

fn assert_each_launch_is_on_its_thread(telemetry: &Telemetry, stdout: &str) {
    let pair = |line: &str| line.split_once(' ').map(|(id, n)| (id.parse().unwrap(), n.parse().unwrap()));
    let threads: HashMap<i64, u64> = stdout.lines().filter_map(pair).collect();
    let grid = |number| (1001 + number * STRIDE % LAUNCHES) * BLOCK_SIZE;
    let launchers: HashMap<_, _> =
        (0..LAUNCHES).map(|n| (grid(n) as i64, n / (LAUNCHES / THREADS))).collect();
    let kernels = telemetry.of_type("kernel");
    assert_eq!(kernels.len() as u64, LAUNCHES);
    for kernel in kernels {
        let (launch, thread) = (parent(telemetry, kernel), launchers[&kernel.int("rocm.kernel.grid_size")]);
        assert_eq!(threads[&launch.int("thread.id")], thread, "{launch:?}");
        assert_eq!(parent(telemetry, launch).int("thread.id"), launch.int("thread.id"));
        assert_eq!(kernel.gpu(), Some(thread as u32 % 2));
    }
}
