//! Uses `rocm-otel-api` on real HIP, with the numbered requests of `tests/harness/src/requests.rs`. The argument
//! names a scenario.

mod gpu;
mod guards;
mod otel_sdk;

use std::time::Duration;

fn main() {
    let scenario = std::env::args().nth(1).unwrap_or_default();
    match scenario.as_str() {
        "guards" => guards::nest(),
        "steps" => guards::steps(),
        "opentelemetry" => otel_sdk::opentelemetry_tasks(),
        "tracing" | "tracing-first" | "tracing-inactive" => otel_sdk::tracing_tasks(&scenario),
        "destructor" => otel_sdk::late_destructor(),
        _ => panic!("{scenario:?} is no scenario"),
    }
    gpu::work(gpu::NONE);
    gpu::synchronize();
    // HIP 7.2 can abort if the process exits while its completion thread still frees commands.
    std::thread::sleep(Duration::from_millis(200));
}
