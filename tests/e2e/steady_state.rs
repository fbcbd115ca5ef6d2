//! What the bridge does on the application's thread, once it has seen each of the thread's kernels.

use std::collections::HashMap;

use rocm_otel_harness::{Hip, Mode, Receiver, Transport, available, on_each_hip};

on_each_hip!(launching_neither_allocates_nor_calls_the_system_in_the_bridge);

/// Waking a late worker takes a system call, and caching a kernel's first record on this thread allocates. So
/// an occasional block may have either, whereas a cost for each launch, or each timed launch, would show in
/// every block.
fn launching_neither_allocates_nor_calls_the_system_in_the_bridge(hip: &Hip) {
    const BLOCKS: u64 = 20;
    let receiver = Receiver::start_in(Mode::DiscardSpans);
    for detail in ["metrics", "auto", "all"] {
        let run = hip.program("steady_state").run().args(["5", &BLOCKS.to_string()]);
        let output =
            run.traced().detail(detail).export_to(&receiver, Transport::HttpProtobuf).succeed().stdout;
        let Some(()) = available(output.strip_prefix("skip: ").map_or(Ok(()), Err)) else { return };
        let counts: HashMap<_, u64> = output
            .lines()
            .filter_map(|line| line.split_once(' '))
            .map(|(name, count)| (name, count.parse().unwrap()))
            .collect();
        assert!(counts["followed_calls"] >= counts["launches"], "under {detail}:\n{output}");
        assert!(counts["clean_blocks"] >= BLOCKS / 4, "under {detail}:\n{output}");
    }
}
