//! Where records come from. A source knows its runtime and the bus, and nothing of OTLP.
//!
//! The runtimes call the sources. The rest of the bridge reaches them only through the functions here, so a
//! new source is a folder, and a line in each of these that concerns it.

pub mod hip_tracer;
pub mod hsa_tool;
pub mod rccl;
pub mod rocprofiler;
pub mod roctx;

use rocm_otel_config::Detail;
use rocm_otel_control::{Runtime, Source, Status};

pub use crate::domains::hip::FlushRound;
use crate::domains::hip::{Hip, Slot};

/// The bridge has started.
pub fn start() {
    rccl::plugin::offer();
}

/// The bridge has given up.
pub fn withdraw() {
    rccl::plugin::withdraw();
}

/// Libraries have been loaded.
pub fn meet_libraries() {
    roctx::listen();
}

/// The detail has changed. Switching on takes effect at once. Switching off is left to a [`FlushRound`], which waits
/// for the records in flight.
pub fn follow_level(detail: Detail) {
    rocprofiler::follow_level();
    if let Some(hip) = Hip::get().filter(|_| detail != Detail::Off) {
        hip.take_slot();
    }
}

/// The worker is about to drain the bus.
pub fn tick() {
    rocprofiler::tick();
    if let Some(hip) = Hip::get() {
        hip.watch_slot();
        hip.collect_replays();
    }
}

/// Asks for the records that a runtime holds back, with the round that `plan` gives if one is due. `plan` is
/// told whether the runtime could do without the bridge.
pub fn flush(plan: impl FnOnce(bool) -> Option<FlushRound>) {
    if let Some(hip) = Hip::get().filter(|hip| hip.slot() == Slot::Held)
        && let Some(round) = plan(!hip.calls_are_relayed())
    {
        hip.flush(round);
    }
}

/// Gathers what an export should include, and for the last time if the process is `exiting`.
pub fn before_export(deadline: u64, exiting: bool) {
    rocprofiler::before_export(deadline, exiting);
}

/// The runtimes are about to be torn down, and must not be called any more.
pub fn before_teardown(deadline: u64) {
    if let Some(hip) = Hip::found() {
        hip.stop_flushing(deadline);
        hip.stop_timing_replays(deadline);
    }
}

/// Why calls and records now go to another profiler, if they do.
pub fn displaced() -> Option<&'static str> {
    Hip::found()
        .filter(|hip| hip.slot() == Slot::Taken)
        .map(|_| "another profiler has taken HIP's tracer slot")
}

/// The PCI address of each device that the application sees, by its ordinal.
pub fn pci_addresses() -> &'static [Option<String>] {
    Hip::found().map_or(&[], Hip::pci_addresses)
}

/// `status`, with the sources' part.
pub fn describe(status: Status) -> Status {
    Status {
        runtime: Hip::found().map(|hip| Runtime {
            // HIP is asked only from a traced call, which a process that began at `off` has not made.
            version: hip.version().map_or("(version not read yet)".to_owned(), |version| version.to_string()),
            path: hip.path().display().to_string(),
        }),
        source: rocprofiler::choice()
            .map(|it| Source { name: it.source.to_string(), reason: it.reason.clone() }),
        sdk: rocprofiler::status(),
        ..status
    }
}
