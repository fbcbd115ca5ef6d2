//! The interfaces through which ROCm reports calls and GPU work. A source passes those on to the domains, and
//! imports no other source.

pub mod hip_tracer;
pub mod hsa_tool;
pub mod rccl;
pub mod rocprofiler;
pub mod roctx;
mod source;

use rocm_otel_control::Status;

use self::source::Source;

/// The sources that act on the bridge's events.
const SOURCES: &[&dyn Source] = &[&rocprofiler::Rocprofiler, &hip_tracer::HipTracer, &roctx::Roctx];

pub fn libraries_loaded() {
    SOURCES.iter().for_each(|source| source.libraries_loaded());
}

pub fn detail_changed() {
    SOURCES.iter().for_each(|source| source.detail_changed());
}

pub fn tick() {
    SOURCES.iter().for_each(|source| source.tick());
}

pub fn before_export(deadline: u64, exiting: bool) {
    SOURCES.iter().for_each(|source| source.before_export(deadline, exiting));
}

pub fn pause_reason() -> Option<&'static str> {
    SOURCES.iter().find_map(|source| source.pause_reason())
}

pub fn describe(status: &mut Status) {
    SOURCES.iter().for_each(|source| source.describe(status));
}
