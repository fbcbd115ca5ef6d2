//! The path of nearly every launch in a busy program: nothing has changed since the thread's last call,
//! HIP has launched this kernel before, and either nobody wants more than the count, or all is `EXPORTED`.
//!
//! HIP's own work between two launches empties the caches, so what this costs is the code and the data that
//! it touches. Whatever is out of the ordinary is left to the general path, which decides the same.

use std::ffi::c_void;

use hip_sys::Launched;
use rocm_otel_last_launches::PackedCall;
use rocm_otel_model::{Arguments, CorrelationId, SpanType, Stream, Symbol, Usage};

use super::exit::{Queued, WAITED, send};
use super::{Calls, Frame};
use crate::channel::{Counter, pack_stream};
use crate::domains::hip::Hip;
use crate::domains::hip::arguments::geometry;
use crate::domains::hip::functions::FunctionInfo;
use crate::domains::hip::sites::SiteId;
use crate::domains::hip::streams::Handle;
use crate::domains::hip::thread::CurrentCall;
use crate::domains::hip::timing::{Submitted, TimingDecision, TimingQueries};
use crate::os;
use crate::os::guard::keep_errno;
use crate::recorder::{Recorder, Thread};
use crate::sampling::Decision;

/// A launch that is in the lane.
#[derive(Clone, Copy)]
pub(super) struct FastLaunch {
    start: u64,
    site: SiteId,
    counter: Counter,
    work: PackedCall,
}

/// Where the last launch went.
pub(super) struct LastStream {
    handle: Handle,
    /// That of the process's streams, in which the handle meant this one.
    epoch: u32,
    stream: Stream,
    pack: PackedCall,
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
    pub fn current_call(self) -> CurrentCall {
        CurrentCall::Call(self.id, self.decision)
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
    pub unsafe fn enter_fast<const EXPORTED: bool>(
        &mut self,
        hip: &Hip,
        (recorder, thread): (&mut Recorder, &Thread),
        function: &FunctionInfo,
        data: *const c_void,
        id: u64,
    ) -> Option<TimingDecision> {
        let start = time::<EXPORTED>(recorder);
        recorder.is_settled::<EXPORTED>(thread, start).then_some(())?;
        // SAFETY: the caller's promise.
        let (Launched { kernel, shared_bytes }, handle) =
            unsafe { (function.abi.launched(data)?, function.abi.stream(data, false)?) };
        let (handle, epoch) = (handle as Handle, hip.streams.epoch());
        let (stream, on_stream) = match &self.last_stream {
            Some(last_stream) if (last_stream.handle, last_stream.epoch) == (handle, epoch) => {
                (last_stream.stream, last_stream.pack)
            }
            _ => self
                .change_stream(hip, handle, epoch)
                .map(|last_stream| (last_stream.stream, last_stream.pack))?,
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
            recorder.thread_sampler.pass_over(&hip.bridge.sampler, &mut site.stride, start)?;
        }
        recorder.go_on();
        if recorder.has_owner() {
            recorder.producer.usage().enter();
        }
        let (call, work) = (function.calls.pack(on_stream), counter.pack(on_stream));
        recorder.producer.heartbeat().enter(call, start);
        if let Some(last) = recorder.producer.last_launches() {
            last.enter(call, Some(work));
        }
        self.fast_launch = Some(FastLaunch { start, site: place, counter, work });
        Some(if EXPORTED { TimingDecision::Time } else { TimingDecision::DeclineLaunch })
    }

    #[inline(never)]
    fn change_stream(&mut self, hip: &Hip, handle: Handle, epoch: u32) -> Option<&LastStream> {
        // A stream that is new to the thread takes a lock, and the lane has no guard for `errno`.
        let stream = keep_errno(|| self.stream(hip, handle, false))?;
        Some(self.last_stream.insert(LastStream { handle, epoch, stream, pack: pack_stream(Some(stream)) }))
    }

    /// Records the launch that is in the lane, if HIP has queued it in good time. If not, it is moved to the
    /// general path, and this gives nothing.
    ///
    /// # Safety
    /// `data` must be what HIP passed to the exit function of a call of `function`.
    #[inline(always)]
    pub unsafe fn exit_fast<const EXPORTED: bool>(
        &mut self,
        hip: &Hip,
        recorder: &mut Recorder,
        function: &FunctionInfo,
        data: *const c_void,
        queries: TimingQueries,
    ) -> Option<()> {
        let fast_launch @ FastLaunch { start, counter, work, .. } = self.fast_launch.take()?;
        recorder.producer.heartbeat().leave();
        // SAFETY: the caller's promise.
        let args = EXPORTED.then(|| unsafe { function.abi.arguments(data, false) });
        let end = time::<EXPORTED>(recorder);
        let duration = end.saturating_sub(start);
        let is_brief = if EXPORTED { duration < WAITED } else { hip.bridge.sampler.is_brief(duration) };
        let is_plain = match queries.submitted {
            Submitted::Nothing => false,
            Submitted::Packets => true,
            Submitted::Cooperative => !EXPORTED,
        };
        if !is_plain || !is_brief {
            return self.leave_fast_path(recorder, queries.call, fast_launch).and(None);
        }
        recorder.producer.count(counter, 1);
        recorder.producer.heartbeat().queue(work);
        if let Some(last) = recorder.producer.last_launches() {
            last.queue(work);
            last.count_kernel();
            last.leave();
        }
        if recorder.has_owner() {
            recorder.producer.usage().add(Usage { calls: 1, kernels: 1, last_end: end, ..Usage::default() });
        }
        if !EXPORTED {
            recorder.producer.count(Counter::skipped(SpanType::Api), 1);
            recorder.producer.count(Counter::skipped(SpanType::Kernel), 1);
            recorder.offer(2);
            return Some(());
        }
        let Exported { id, decision, stream, kernel } = self.exported.take()?;
        let arguments = Arguments::Launch { kernel, geometry: args.and_then(geometry) };
        let frame = Frame { weight: 1, ..Frame::new(id, start, decision, TimingQueries::OUTSIDE) };
        let (thread, queued) =
            (recorder.producer.thread(), Some(Queued { span_type: SpanType::Kernel, count: 1 }));
        let call = frame.call(function, thread, end, (Some(stream), arguments), (queued, queries));
        send(&mut recorder.producer, call, queued);
        Some(())
    }

    #[cold]
    #[inline(never)]
    fn leave_fast_path(
        &mut self,
        recorder: &Recorder,
        call: u64,
        FastLaunch { start, site, .. }: FastLaunch,
    ) -> Option<()> {
        let (start, decision, weight) = match self.exported.take() {
            Some(exported) => (start, exported.decision, 1),
            // The coarse clock can't tell how much of its tick has passed.
            None => {
                (if os::coarse_now() == start { os::now() } else { start }, recorder.settled_decision()?, 0)
            }
        };
        let frame = Frame::new(CorrelationId::new(call)?, start, decision, TimingQueries::OUTSIDE);
        self.frames.push(Frame { site: Some(site), weight, ..frame });
        Some(())
    }
}
