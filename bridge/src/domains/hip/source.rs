//! What the HIP domain needs of the sources that feed it.

use hip_sys::Version;
use rocm_otel_config::Source;
use rocm_otel_model::{CorrelationId, Scratch};

use super::packets::{KernelFingerprint, Transfer};
use crate::channel::Producer;

/// The sources of one HIP runtime.
#[derive(Clone, Copy)]
pub struct Sources {
    /// Which source reports the calls. Each numbers HIP's functions in its own way.
    pub kind: Source,
    pub calls: &'static dyn CallSource,
    /// None if the records of GPU work come from HIP itself.
    pub work: Option<&'static dyn WorkSource>,
    /// Called with HIP's version, in the first traced call.
    pub on_version: fn(Option<Version>),
}

/// A source of HIP's calls.
pub trait CallSource: Sync {
    /// Whether it sees every call at this moment. If not, a stream may be destroyed without our knowing.
    fn is_tracing(&self) -> bool;

    /// Called when tracing is off and no records are pending, so that it can stop receiving calls.
    fn detach(&self) {}
}

/// A source that sees GPU work as the packets that calls submit.
pub trait WorkSource: Sync {
    /// A timed launch begins.
    fn launch_began(&self, call: CorrelationId, start: u64);

    /// A timed launch that began at `start` has returned without submitting its kernel.
    fn launch_lacks_kernel(
        &self,
        producer: &mut Producer,
        call: CorrelationId,
        kernel: KernelFingerprint,
        start: u64,
    );

    /// A timed copy or fill has returned, after submitting this many `packets`. Without a `transfer`, it queued
    /// nothing.
    fn transfer_returned(
        &self,
        producer: &mut Producer,
        call: CorrelationId,
        packets: u32,
        transfer: Option<Transfer>,
    );

    /// Keeps a change to scratch memory until the launch that needed it is known. Returns whether it was kept.
    fn hold_scratch(&self, event: Scratch) -> bool;
}
