//! The path of nearly every graph replay in a busy program. It applies when nothing has changed since the thread's last
//! call, the graph's contents are known, and the replay is only counted. As with the [launches' fast
//! path](super::fast_path), anything else is left to the general path, which makes the same decisions.

use std::ffi::c_void;

use hip_sys::Arguments;
use rocm_otel_last_launches::PackedCall;
use rocm_otel_model::{CorrelationId, Export, GraphId, SpanType, Stream, Usage};

use super::fast_path::{start_of_slow_call, time};
use super::{Calls, Frame};
use crate::channel::Counter;
use crate::domains::hip::Hip;
use crate::domains::hip::functions::FunctionInfo;
use crate::domains::hip::replays::HandlerTags;
use crate::domains::hip::streams::Handle;
use crate::domains::hip::timing::TimingQueries;
use crate::domains::hip::work_cache::EntryId;
use crate::recorder::{Recorder, Thread};
use crate::sampling::Decision;

/// A replay in progress on the fast path.
#[derive(Clone, Copy)]
pub(super) struct FastReplay {
    start: u64,
    decision: Decision,
    graph: GraphId,
    entry: EntryId,
    size: u32,
    stream: Stream,
    call: PackedCall,
}

impl Calls {
    /// Begins the outermost replay `id` on the fast path. Returns `None` if it needs the general path, with nothing
    /// changed except that the sampling decision may have been made.
    ///
    /// # Safety
    /// `data` must be what HIP passed to the enter function of a call of `function`.
    #[inline(always)]
    pub unsafe fn enter_fast_replay(
        &mut self,
        hip: &Hip,
        (recorder, thread, tags): (&mut Recorder, &Thread, &HandlerTags),
        function: &FunctionInfo,
        data: *const c_void,
        id: u64,
    ) -> Option<()> {
        let start = time::<false>(recorder);
        (recorder.can_reuse_decision::<false>(thread, start) && !hip.is_capturing()).then_some(())?;
        // SAFETY: the caller's promise.
        let (Arguments::Graph { exec }, Some(handle)) =
            (unsafe { (function.abi.arguments(data, false), function.abi.stream(data, false)) })
        else {
            return None;
        };
        let (stream, on_stream) = self.known_stream(hip, handle as Handle)?;
        let graph = hip.versions.graph(exec as u64, stream.device, hip.replays.needs_hip_timing());
        let (entry_id, entry) = self.cache.known_graph(graph)?;
        let known = entry.graph.as_deref().filter(|known| known.can_be_only_counted())?;
        // Outside a range, a request or a step, each replay is a sampling unit of its own.
        let decision = recorder.begin(thread, start, true);
        let (sampler, size) = (&hip.bridge.sampler, entry.size);
        if decision.export != Export::No
            || recorder.thread_sampler.skip_untimed(sampler, &mut entry.launch_sampler, start, size).is_none()
        {
            self.early_decision = Some(decision);
            return None;
        }
        known.guard_handlers(hip, tags, id, exec as u64);
        if recorder.has_owner() {
            recorder.producer.usage().enter();
        }
        let call = function.calls.pack(on_stream);
        recorder.producer.heartbeat().enter(call, start);
        if let Some(last) = recorder.producer.claim_last_launches() {
            last.enter(call, None);
        }
        self.fast_replay = Some(FastReplay { start, decision, graph, entry: entry_id, size, stream, call });
        Some(())
    }

    /// Counts the replay that is on the fast path, if HIP has queued it quickly. Otherwise this moves it to the general
    /// path and returns `None`.
    #[inline(always)]
    pub fn exit_fast_replay(
        &mut self,
        hip: &Hip,
        recorder: &mut Recorder,
        queries: TimingQueries,
    ) -> Option<()> {
        let replay @ FastReplay { start, graph, entry, size, stream, call, .. } = self.fast_replay.take()?;
        let end = time::<false>(recorder);
        if queries.kernels == 0 || !hip.bridge.sampler.is_brief(end.saturating_sub(start)) {
            return self.leave_fast_replay(queries.call, replay).and(None);
        }
        recorder.producer.heartbeat().leave();
        recorder.producer.heartbeat().queue(call);
        if let Some(last) = recorder.producer.last_launches() {
            last.queue(call);
            last.leave();
        }
        if recorder.has_owner() {
            recorder.producer.usage().add(Usage { calls: 1, last_end: end, ..Usage::default() });
        }
        recorder.producer.count(Counter::skipped(SpanType::Api), 1);
        recorder.offer(1 + size);
        self.send_replay(&mut recorder.producer, (graph, Some(entry)), stream, false);
        Some(())
    }

    #[cold]
    #[inline(never)]
    fn leave_fast_replay(
        &mut self,
        call: u64,
        FastReplay { start, decision, graph, entry, .. }: FastReplay,
    ) -> Option<()> {
        let frame = Frame::new(
            CorrelationId::new(call)?,
            start_of_slow_call(start),
            decision,
            TimingQueries::OUTSIDE,
        );
        self.frames.push(Frame { entry: Some(entry), graph: Some(graph), ..frame });
        Some(())
    }
}
