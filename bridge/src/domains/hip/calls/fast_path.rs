//! The path of nearly every launch in a busy program. It applies when nothing has changed since the thread's last call,
//! HIP has launched this kernel before, and the launch is either only counted or, with `EXPORTED`, exported or held.
//!
//! HIP's own work between two launches empties the CPU's caches, so the cost here is the code and data that are
//! touched. Anything unusual is left to the general path, which makes the same decisions.

use std::ffi::c_void;

use hip_sys::Launched;
use rocm_otel_last_launches::PackedCall;
use rocm_otel_model::{Arguments, CorrelationId, Export, SpanType, Stream, Symbol, Usage};

use super::exit::{MIN_BLOCKING_TIME, Queued, send};
use super::{Calls, Frame};
use crate::channel::{Counter, pack_stream};
use crate::domains::hip::Hip;
use crate::domains::hip::arguments::geometry;
use crate::domains::hip::functions::FunctionInfo;
use crate::domains::hip::streams::Handle;
use crate::domains::hip::thread::CurrentCall;
use crate::domains::hip::timing::{Submitted, TimingDecision, TimingQueries};
use crate::domains::hip::work_cache::EntryId;
use crate::os;
use crate::os::guard::keep_errno;
use crate::recorder::{Recorder, Thread};
use crate::sampling::Decision;

/// A launch in progress on the fast path.
#[derive(Clone, Copy)]
pub(super) struct FastLaunch {
    start: u64,
    entry: EntryId,
    counter: Counter,
    work: PackedCall,
}

/// The stream of the thread's last launch.
pub(super) struct LastStream {
    handle: Handle,
    /// The `Streams::epoch` in which `handle` meant this stream.
    epoch: u32,
    stream: Stream,
    pack: PackedCall,
}

/// The extra state of a fast launch that is exported.
#[derive(Clone, Copy)]
pub(super) struct ExportedLaunch {
    id: CorrelationId,
    decision: Decision,
    stream: Stream,
    kernel: Option<Symbol>,
}

impl ExportedLaunch {
    pub fn current_call(self) -> CurrentCall {
        CurrentCall::Call(self.id, self.decision)
    }
}

/// A span needs the exact time, and so does a summary, for the end of its last call.
#[inline(always)]
pub(super) fn time<const EXPORTED: bool>(recorder: &Recorder) -> u64 {
    if EXPORTED || recorder.has_owner() { os::now() } else { os::coarse_now() }
}

/// The start of a call that leaves a fast path as it returns. The coarse clock can't tell how much of its tick has
/// passed.
pub(super) fn start_of_slow_call(start: u64) -> u64 {
    if os::coarse_now() == start { os::now() } else { start }
}

impl Calls {
    /// Begins the outermost launch `id` on the fast path, and returns the decision for its timing queries. Returns
    /// `None`, with nothing changed, if the launch needs the general path.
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
        recorder.can_reuse_decision::<EXPORTED>(thread, start).then_some(())?;
        // SAFETY: the caller's promise.
        let (Launched { kernel, shared_bytes }, handle) =
            unsafe { (function.abi.launched(data)?, function.abi.stream(data, false)?) };
        let (stream, on_stream) = self.known_stream(hip, handle as Handle)?;
        let (entry_id, entry) = self.cache.known_kernel(&hip.versions, kernel)?;
        let counter = entry.fast_path_counter(stream.device, shared_bytes)?;
        if EXPORTED {
            (!entry.is_cooperative && !function.is_cooperative).then_some(())?;
            self.exported = Some(ExportedLaunch {
                id: CorrelationId::new(id)?,
                decision: recorder.reusable_decision()?,
                stream,
                kernel: entry.known_name(),
            });
        } else {
            recorder.thread_sampler.skip_untimed(&hip.bridge.sampler, &mut entry.launch_sampler, start, 1)?;
        }
        recorder.count_call();
        if recorder.has_owner() {
            recorder.producer.usage().enter();
        }
        let (call, work) = (function.calls.pack(on_stream), counter.pack(on_stream));
        recorder.producer.heartbeat().enter(call, start);
        if let Some(last) = recorder.producer.last_launches() {
            last.enter(call, Some(work));
        }
        self.fast_launch = Some(FastLaunch { start, entry: entry_id, counter, work });
        Some(if EXPORTED { TimingDecision::Time } else { TimingDecision::DeclineLaunch })
    }

    /// The stream that `handle` names, also packed, unless the bridge has never seen it.
    #[inline(always)]
    pub(super) fn known_stream(&mut self, hip: &Hip, handle: Handle) -> Option<(Stream, PackedCall)> {
        let epoch = hip.streams.epoch();
        match &self.last_stream {
            Some(last) if (last.handle, last.epoch) == (handle, epoch) => Some((last.stream, last.pack)),
            _ => self.change_stream(hip, handle, epoch).map(|last| (last.stream, last.pack)),
        }
    }

    #[inline(never)]
    fn change_stream(&mut self, hip: &Hip, handle: Handle, epoch: u32) -> Option<&LastStream> {
        // A stream that is new to the thread takes a lock, and the fast path does not otherwise preserve `errno`.
        let stream = keep_errno(|| self.stream(hip, handle, false))?;
        Some(self.last_stream.insert(LastStream { handle, epoch, stream, pack: pack_stream(Some(stream)) }))
    }

    /// Records the launch that is on the fast path, if HIP has queued it quickly. Otherwise this moves it to the
    /// general path and returns `None`.
    ///
    /// # Safety
    /// `data` must be what HIP passed to the exit function of a call of `function`.
    #[inline(always)]
    pub unsafe fn exit_fast<const EXPORTED: bool>(
        &mut self,
        hip: &Hip,
        (recorder, thread): (&mut Recorder, &Thread),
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
        let is_brief =
            if EXPORTED { duration < MIN_BLOCKING_TIME } else { hip.bridge.sampler.is_brief(duration) };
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
        let ExportedLaunch { id, decision, stream, kernel } = self.exported.take()?;
        if decision.export == Export::Held {
            recorder.offer(2);
        }
        let arguments = Arguments::Launch { kernel, geometry: args.and_then(geometry) };
        let frame = Frame { weight: 1, ..Frame::new(id, start, decision, TimingQueries::OUTSIDE) };
        let queued = Some(Queued { span_type: SpanType::Kernel, count: 1 });
        let mut call = frame.call(
            function,
            recorder.producer.thread(),
            end,
            (Some(stream), arguments),
            (queued, queries),
        );
        call.stack = recorder.stack(thread, &call, false);
        send(&mut recorder.producer, call, queued);
        Some(())
    }

    #[cold]
    #[inline(never)]
    fn leave_fast_path(
        &mut self,
        recorder: &Recorder,
        call: u64,
        FastLaunch { start, entry, .. }: FastLaunch,
    ) -> Option<()> {
        let (start, decision, weight) = match self.exported.take() {
            Some(exported) => (start, exported.decision, 1),
            None => (start_of_slow_call(start), recorder.reusable_decision()?, 0),
        };
        let frame = Frame::new(CorrelationId::new(call)?, start, decision, TimingQueries::OUTSIDE);
        self.frames.push(Frame { entry: Some(entry), weight, ..frame });
        Some(())
    }
}
