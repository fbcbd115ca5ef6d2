//! The path of nearly every launch in a busy program: nothing has changed since the thread's last call,
//! HIP has launched this kernel before, and either nobody wants more than the count, or all is `EXPORTED`.
//!
//! HIP's own work between two launches empties the caches, so what this costs is the code and the data that
//! it touches. Whatever is out of the ordinary is left to the general path, which decides the same.

use std::ffi::c_void;

use hip_sys::Launched;
use rocm_otel_last_launches::PackedCall;
use rocm_otel_model::{Arguments, Call, CorrelationId, Domain, Export, SpanType, Stream, Symbol, Usage};

use super::exit::{Queued, WAITED, send};
use super::{Calls, Frame};
use crate::bus::{Counter, stream_sign};
use crate::guard::keep_errno;
use crate::os;
use crate::recorder::{Recorder, Thread};
use crate::sampling::Decision;
use crate::sources::hip::Hip;
use crate::sources::hip::arguments::geometry;
use crate::sources::hip::functions::Known;
use crate::sources::hip::local::Within;
use crate::sources::hip::operations::{Answer, Questions, Submitted};
use crate::sources::hip::sites::SiteId;
use crate::sources::hip::streams::Handle;

/// A launch that is in the lane.
#[derive(Clone, Copy)]
pub(super) struct Passing {
    start: u64,
    site: SiteId,
    counter: Counter,
    work: PackedCall,
}

/// Where the last launch went.
pub(super) struct Route {
    handle: Handle,
    /// That of the process's streams, in which the handle meant this one.
    epoch: u32,
    stream: Stream,
    sign: PackedCall,
}

/// What more is kept of one that is exported.
#[derive(Clone, Copy)]
pub(super) struct Exported {
    id: CorrelationId,
    decision: Decision,
    stream: Stream,
    kernel: Option<Symbol>,
}

impl Exported {
    pub fn within(self) -> Within {
        Within::Call(self.id, self.decision)
    }
}

/// A span needs the exact time, and so does a summary, for the end of its last call.
#[inline(always)]
fn time<const EXPORTED: bool>(recorder: &Recorder) -> u64 {
    if EXPORTED || recorder.has_owner() { os::now() } else { os::coarse_now() }
}

impl Calls {
    /// Takes the outermost launch `id` into the lane if it belongs there, and returns how to answer its
    /// questions. If not, nothing has changed.
    ///
    /// # Safety
    /// `data` must be what HIP passed to the enter function of a call of `function`.
    #[inline(always)]
    pub unsafe fn enter_lane<const EXPORTED: bool>(
        &mut self,
        hip: &Hip,
        (recorder, thread): (&mut Recorder, &Thread),
        function: &Known,
        data: *const c_void,
        id: u64,
    ) -> Option<Answer> {
        let start = time::<EXPORTED>(recorder);
        recorder.is_settled::<EXPORTED>(thread, start).then_some(())?;
        // SAFETY: the caller's promise.
        let (Launched { kernel, shared_bytes }, handle) =
            unsafe { (function.abi.launched(data)?, function.abi.stream(data, false)?) };
        let (handle, epoch) = (handle as Handle, hip.streams.epoch());
        let (stream, on_stream) = match &self.route {
            Some(route) if (route.handle, route.epoch) == (handle, epoch) => (route.stream, route.sign),
            _ => self.reroute(hip, handle, epoch).map(|route| (route.stream, route.sign))?,
        };
        let (place, site) = self.sites.known_kernel(&hip.versions, kernel)?;
        let counter = site.proven(stream.device, shared_bytes)?;
        if EXPORTED {
            (!site.is_cooperative && !function.is_cooperative).then_some(())?;
            self.exported = Some(Exported {
                id: CorrelationId::new(id)?,
                decision: recorder.settled_decision()?,
                stream,
                kernel: site.known_name(),
            });
        } else {
            recorder.chooser.pass_over(&hip.bridge.sampler, &mut site.stride, start)?;
        }
        recorder.go_on();
        if recorder.has_owner() {
            recorder.outlet.usage().enter();
        }
        let (call, work) = (function.calls.sign(on_stream), counter.sign(on_stream));
        recorder.outlet.pulse().enter(call, start);
        if let Some(last) = recorder.outlet.last_launches() {
            last.enter(call, Some(work));
        }
        self.passing = Some(Passing { start, site: place, counter, work });
        Some(if EXPORTED { Answer::Time } else { Answer::DeclineLaunch })
    }

    #[inline(never)]
    fn reroute(&mut self, hip: &Hip, handle: Handle, epoch: u32) -> Option<&Route> {
        // A stream that is new to the thread takes a lock, and the lane has no guard for `errno`.
        let stream = keep_errno(|| self.stream(hip, handle, false))?;
        Some(self.route.insert(Route { handle, epoch, stream, sign: stream_sign(Some(stream)) }))
    }

    /// Records the launch that is in the lane, if HIP has queued it in good time. If not, it is moved to the
    /// general path, and this gives nothing.
    ///
    /// # Safety
    /// `data` must be what HIP passed to the exit function of a call of `function`.
    #[inline(always)]
    pub unsafe fn exit_lane<const EXPORTED: bool>(
        &mut self,
        hip: &Hip,
        recorder: &mut Recorder,
        function: &Known,
        data: *const c_void,
        questions: Questions,
    ) -> Option<()> {
        let passing @ Passing { start, counter, work, .. } = self.passing.take()?;
        recorder.outlet.pulse().leave();
        // SAFETY: the caller's promise.
        let told = EXPORTED.then(|| unsafe { function.abi.arguments(data, false) });
        let end = time::<EXPORTED>(recorder);
        let duration = end.saturating_sub(start);
        let is_brief = if EXPORTED { duration < WAITED } else { hip.bridge.sampler.is_brief(duration) };
        let is_plain = match questions.submitted {
            Submitted::Nothing => false,
            Submitted::Packets => true,
            Submitted::Cooperative => !EXPORTED,
        };
        if !is_plain || !is_brief {
            return self.leave_lane(recorder, questions.call, passing).and(None);
        }
        recorder.outlet.count(counter, 1);
        recorder.outlet.pulse().queue(work);
        if let Some(last) = recorder.outlet.last_launches() {
            last.queue(work);
            last.count_kernel();
            last.leave();
        }
        if recorder.has_owner() {
            recorder.outlet.usage().add(Usage { calls: 1, kernels: 1, last_end: end, ..Usage::default() });
        }
        if !EXPORTED {
            recorder.outlet.count(Counter::skipped(SpanType::Api), 1);
            recorder.outlet.count(Counter::skipped(SpanType::Kernel), 1);
            recorder.offer(2);
            return Some(());
        }
        let Exported { id, stream, kernel, .. } = self.exported.take()?;
        let arguments = Arguments::Launch { kernel, geometry: told.and_then(geometry) };
        let call = Call {
            domain: Domain::Hip,
            id,
            enclosing: None,
            function: function.name,
            thread: recorder.outlet.thread(),
            start,
            end,
            stream: Some(stream),
            error: None,
            arguments,
            queued: 1,
            queued_at_least: questions.min_in_graph(),
            weight: 1,
            export: Export::Forced,
            opens_unit: false,
            trivial: false,
        };
        send(&mut recorder.outlet, call, Some(Queued { span_type: SpanType::Kernel, count: 1 }));
        Some(())
    }

    #[cold]
    #[inline(never)]
    fn leave_lane(
        &mut self,
        recorder: &Recorder,
        call: u64,
        Passing { start, site, .. }: Passing,
    ) -> Option<()> {
        let (start, decision, weight) = match self.exported.take() {
            Some(exported) => (start, exported.decision, 1),
            // The coarse clock can't tell how much of its tick has passed.
            None => {
                (if os::coarse_now() == start { os::now() } else { start }, recorder.settled_decision()?, 0)
            }
        };
        let frame = Frame::new(CorrelationId::new(call)?, start, decision, Questions::OUTSIDE);
        self.frames.push(Frame { site: Some(site), weight, ..frame });
        Some(())
    }
}
