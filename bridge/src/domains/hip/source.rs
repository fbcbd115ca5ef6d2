//! What the HIP domain needs of the sources that feed it.

use hip_sys::Version;
use rocm_otel_config::Source;
use rocm_otel_model::{CorrelationId, Scratch};

use super::packets::{KernelFingerprint, Transfer};
use crate::channel::Producer;

/// The sources of one HIP runtime.
#[derive(Clone, Copy)]
pub struct Sources {
    /// Which source has the calls. Each numbers HIP's functions in its own way.
    pub kind: Source,
    pub calls: &'static dyn CallSource,
    /// None if the records of GPU work come from HIP itself.
    pub work: Option<&'static dyn WorkSource>,
    /// Is told HIP's version, in the first traced call.
    pub on_version: fn(Option<Version>),
}

/// A source of HIP's calls.
pub trait CallSource: Sync {
    /// Whether it sees every call at this moment. If not, a stream may be destroyed unseen.
    fn is_tracing(&self) -> bool;

    /// Tracing is off and no record is awaited, so it need not see calls any more.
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

    /// A timed copy or fill has returned, after submitting so many `packets`. Without a `transfer`, it queued nothing.
    fn transfer_returned(
        &self,
        producer: &mut Producer,
        call: CorrelationId,
        packets: u32,
        transfer: Option<Transfer>,
    );

    /// Keeps a change to scratch memory until the launch that needed it is known. Says whether it has.
    fn hold_scratch(&self, event: Scratch) -> bool;
}
