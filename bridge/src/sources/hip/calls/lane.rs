//! The path of nearly every launch in a busy program: nothing has changed since the thread's last call,
//! HIP has launched this kernel before, and nobody wants more than the count.
//!
//! HIP's own work between two launches empties the caches, so what this costs is the code and the data that
//! it touches. Whatever is out of the ordinary is left to the general path, which decides the same.

use std::ffi::c_void;

use hip_sys::{Arguments, STREAM_PER_THREAD};
use rocm_otel_pipeline::{CorrelationId, Stream, Usage};
use rocm_otel_telemetry::SpanType;

use super::{Calls, Frame};
use crate::bus::{Counter, sign};
use crate::guard::contain;
use crate::os;
use crate::recorder::{Recorder, Thread};
use crate::sources::hip::Hip;
use crate::sources::hip::functions::Known;
use crate::sources::hip::operations::Questions;
use crate::sources::hip::sites::SiteId;
use crate::sources::hip::streams::Handle;

/// A launch that is in the lane.
#[derive(Clone, Copy)]
pub(super) struct Passing {
    start: u64,
    site: SiteId,
    counter: Counter,
    stream: Stream,
}

impl Calls {
    /// Takes an outermost launch into the lane, if it belongs there. If not, nothing has changed.
    ///
    /// # Safety
    /// `data` must be what HIP passed to the enter function of a call of `function`.
    #[inline(always)]
    pub unsafe fn enter_lane(
        &mut self,
        hip: &Hip,
        (recorder, thread): (&mut Recorder, &Thread),
        function: &Known,
        data: *const c_void,
    ) -> Option<()> {
        // A summary needs the time at which its last call ended.
        let start = if recorder.has_owner() { os::now() } else { os::coarse_now() };
        recorder.is_settled(thread, start).then_some(())?;
        // SAFETY: the caller's promise.
        let (Arguments::Launch { kernel, shared_bytes, .. }, Some(handle)) =
            (unsafe { (function.abi.arguments(data, false), function.abi.stream(data, false)) })
        else {
            return None;
        };
        let stream = match self.default_device {
            Some(device) if handle <= STREAM_PER_THREAD => {
                Stream { device, id: self.streams.special_id(handle as Handle) }
            }
            _ => self.stream_of(hip, handle as Handle)?,
        };
        let (id, site) = self.sites.known_kernel(&hip.versions, kernel)?;
        let counter = site.proven(stream.device, shared_bytes)?;
        site.stride.pass_over(start)?;
        recorder.go_on();
        if recorder.has_owner() {
            recorder.outlet.usage().enter();
        }
        let call = sign(function.calls, Some(stream));
        recorder.outlet.pulse().enter(call, start);
        if let Some(last) = recorder.outlet.last_launches() {
            last.enter(call, Some(sign(counter, Some(stream))));
        }
        self.passing = Some(Passing { start, site: id, counter, stream });
        Some(())
    }

    #[inline(never)]
    fn stream_of(&mut self, hip: &Hip, handle: Handle) -> Option<Stream> {
        // A stream that is new to the thread takes a lock, and the lane has no guard for `errno`.
        let stream = contain(None, || self.stream(hip, handle, false))?;
        if handle <= STREAM_PER_THREAD as Handle {
            self.default_device = Some(stream.device);
        }
        Some(stream)
    }

    /// Counts the launch that is in the lane, if HIP has `queued` it in good time. If not, it is moved to the
    /// general path, and this gives nothing.
    #[inline(always)]
    pub fn exit_lane(
        &mut self,
        hip: &Hip,
        recorder: &Recorder,
        Questions { call, kernels, .. }: Questions,
    ) -> Option<()> {
        let passing = self.passing.take()?;
        recorder.outlet.pulse().leave();
        let end = if recorder.has_owner() { os::now() } else { os::coarse_now() };
        if kernels == 0 || !hip.bridge.sampler.is_brief(end.saturating_sub(passing.start)) {
            return self.leave_lane(recorder, call, passing).and(None);
        }
        for counter in [passing.counter, Counter::skipped(SpanType::Api), Counter::skipped(SpanType::Kernel)]
        {
            recorder.outlet.count(counter, 1);
        }
        let work = sign(passing.counter, Some(passing.stream));
        recorder.outlet.pulse().queue(work);
        if let Some(last) = recorder.outlet.last_launches() {
            last.queue(work);
            last.leave();
        }
        recorder.offer(2);
        if recorder.has_owner() {
            recorder.outlet.usage().add(Usage { calls: 1, kernels: 1, last_end: end, ..Usage::default() });
        }
        Some(())
    }

    #[cold]
    fn leave_lane(
        &mut self,
        recorder: &Recorder,
        call: u64,
        Passing { start, site, .. }: Passing,
    ) -> Option<()> {
        // The coarse clock can't tell how much of its tick has passed.
        let start = if os::coarse_now() == start { os::now() } else { start };
        let frame =
            Frame::new(CorrelationId::new(call)?, start, recorder.settled_decision()?, Questions::OUTSIDE);
        self.frames.push(Frame { site: Some(site), ..frame });
        Some(())
    }
}
