//! The parent span that tests pass to a process in `TRACEPARENT`.

use rocm_otel_harness::Run;

pub const TRACE: u128 = 0x4bf9_2f35_77b3_4da6_a3ce_929d_0e0e_4736;
pub const PARENT: u64 = 0x00f0_67aa_0ba9_02b7;

/// Puts a run's work under that span. A slow machine then can't split a tree over several `activity` roots.
pub fn under_parent(run: Run, sampled: bool) -> Run {
    run.env("TRACEPARENT", format!("00-{TRACE:032x}-{PARENT:016x}-{:02x}", u8::from(sampled)))
}
