//! The start of a call: decides whether it is traced, exported and timed.

use std::ffi::c_void;

use hip_sys::{Arguments, Class};
use rocm_otel_config::Detail;
use rocm_otel_model::{CorrelationId, Export, SpanType};

use super::{Calls, Frame, MAX_DEPTH};
use crate::channel::{Counter, pack};
use crate::domains::hip::functions::FunctionInfo;
use crate::domains::hip::packets::KernelFingerprint;
use crate::domains::hip::replays::GraphLock;
use crate::domains::hip::streams::Handle;
use crate::domains::hip::timing::{TimingDecision, TimingQueries};
use crate::domains::hip::work_cache::EntryId;
use crate::domains::hip::{Hip, packets};
use crate::os;
use crate::recorder::{Recorder, Thread};
use crate::sampling::{Decision, ThreadSampler};

/// A call that is beginning.
#[derive(Clone, Copy)]
struct Entering<'a> {
    hip: &'a Hip,
    function: &'a FunctionInfo,
    /// What HIP passed to the enter function of this call of `function`.
    data: *const c_void,
}

impl Entering<'_> {
    #[inline(always)]
    fn arguments(self) -> Arguments {
        // SAFETY: `data` is as the field says.
        unsafe { self.function.abi.arguments(self.data, false) }
    }

    #[inline(always)]
    fn handle(self) -> Option<Handle> {
        // SAFETY: `data` is as the field says.
        unsafe { self.function.abi.stream(self.data, false) }.map(|handle| handle as Handle)
    }
}

impl Calls {
    /// Counts a call that is about to begin, and returns an id if its entry and exit are to be traced.
    #[inline(always)]
    pub fn offer(
        &mut self,
        hip: &Hip,
        recorder: &mut Recorder,
        function: &FunctionInfo,
        outer: TimingDecision,
    ) -> Option<CorrelationId> {
        let (producer, detail) = (&recorder.producer, hip.bridge.sampler.level.current());
        let counted = u64::from(detail != Detail::Off);
        producer.count(function.calls, counted);
        let wanted = function.is_checked || function.polls_stream || detail == Detail::All;
        if function.polls && detail != Detail::Off {
            producer.heartbeat().poll();
        }
        if !function.keeps_device {
            self.last_stream = None;
        }
        // As a traced call returns, HIP clears the thread's correlation id. If that happened inside a timed call, the
        // rest of that call's work would have no id.
        if !wanted || outer.is_timed() || self.fast_launch.is_some() || self.frames.len() == MAX_DEPTH {
            producer.count(Counter::skipped(SpanType::Api), counted);
            return None;
        }
        Some(recorder.new_id())
    }

    /// Begins a call, and returns the decision for its timing queries.
    ///
    /// # Safety
    /// `data` must be what HIP passed to the enter function of a call of `function`.
    #[inline(always)]
    pub unsafe fn enter(
        &mut self,
        hip: &Hip,
        (recorder, thread): (&mut Recorder, &Thread),
        function: &FunctionInfo,
        data: *const c_void,
        id: CorrelationId,
        outer_queries: TimingQueries,
    ) -> TimingDecision {
        let (call, class) = (Entering { hip, function, data }, function.abi.class());
        let start = os::now();
        let detail = hip.bridge.sampler.level.current();
        let decision = match self.frames.last() {
            _ if function.trivial && detail != Detail::All => {
                Decision { detail, export: Export::No, opens_unit: false, wanted: false }
            }
            Some(outer) => Decision { opens_unit: false, ..outer.decision },
            None => {
                self.last_stream = None;
                self.cache.trim();
                recorder.begin(thread, start, class == Class::GraphLaunch)
            }
        };
        let mut frame = Frame::new(id, start, decision, outer_queries);
        if !function.trivial && recorder.has_owner() {
            recorder.producer.usage().enter();
        }
        let mut watched_stream = None;
        if function.may_hang && self.frames.is_empty() && detail != Detail::Off {
            let stream = call.handle().and_then(|handle| self.stream(hip, handle, false));
            recorder.producer.heartbeat().enter(pack(function.calls, stream), start);
            watched_stream = Some(stream);
        }
        let timing = match class {
            Class::Launch => self.enter_launch(call, &mut recorder.thread_sampler, &mut frame),
            _ => self.enter_other(call, &mut recorder.thread_sampler, &mut frame),
        };
        if let Some((stream, last)) = watched_stream.zip(recorder.producer.claim_last_launches()) {
            let kernel =
                frame.entry.zip(stream).and_then(|(entry, it)| self.cache.launches(hip, entry, it.device));
            last.enter(pack(function.calls, stream), kernel.map(|kernel| pack(kernel, stream)));
        }
        self.frames.push(frame);
        timing
    }

    /// Sets the call's sampling weight. Without an `entry`, only its GPU record can identify it, so it is always timed.
    #[inline(always)]
    pub(super) fn set_weight(
        &mut self,
        hip: &Hip,
        thread_sampler: &mut ThreadSampler,
        entry: Option<EntryId>,
        frame: &mut Frame,
    ) {
        frame.weight = match entry.and_then(|entry| self.cache.get(entry)) {
            Some(entry) => thread_sampler.weight(
                &hip.bridge.sampler,
                frame.decision,
                &mut entry.stride,
                frame.start,
                entry.size.max(1),
            ),
            None => (frame.decision.detail != Detail::Off).into(),
        };
    }

    #[inline(always)]
    fn enter_launch(
        &mut self,
        call: Entering,
        thread_sampler: &mut ThreadSampler,
        frame: &mut Frame,
    ) -> TimingDecision {
        let (mut shared, mut size) = (0, [0; 3]);
        if let (Arguments::Launch { kernel, shared_bytes, grid, .. }, true) =
            (call.arguments(), call.function.launches_one)
        {
            (frame.entry, shared, size) = (self.cache.kernel(&call.hip.versions, kernel), shared_bytes, grid);
        }
        let named = frame.entry.filter(|entry| self.cache.get(*entry).is_some_and(|entry| entry.is_named()));
        let sampled = named.filter(|entry| self.cache.get(*entry).is_some_and(|entry| !entry.is_collective));
        self.set_weight(call.hip, thread_sampler, sampled, frame);
        frame.has_succeeded_before =
            named.and_then(|entry| self.cache.get(entry)).is_some_and(|entry| shared <= entry.shared_bytes);
        if let Some(source) = call.hip.work_source().filter(|_| frame.weight > 0) {
            let name = named.and_then(|entry| self.cache.get(entry)?.known_name());
            source.launch_began(frame.id, frame.start);
            packets::expect(call.function.launches_one.then(|| KernelFingerprint::of(size, name)));
        }
        let entry = frame.entry.and_then(|entry| self.cache.get(entry));
        let is_cooperative = entry.is_some_and(|entry| entry.is_cooperative || call.function.is_cooperative);
        match frame.weight {
            0 => TimingDecision::DeclineLaunch,
            _ if is_cooperative => call.hip.cooperative_timing(),
            _ => TimingDecision::Time,
        }
    }

    #[inline(never)]
    fn enter_other(
        &mut self,
        call: Entering,
        thread_sampler: &mut ThreadSampler,
        frame: &mut Frame,
    ) -> TimingDecision {
        let Entering { hip, function, .. } = call;
        let class = function.abi.class();
        let bytes = match class {
            Class::GraphLaunch => {
                let Arguments::Graph { exec } = call.arguments() else { return TimingDecision::DeclineGraph };
                return self.enter_replay(
                    hip,
                    (exec as u64, call.handle().unwrap_or_default()),
                    thread_sampler,
                    frame,
                );
            }
            // Later releases make a timing query for these, as for a kernel.
            Class::StreamOperation if hip.quirks().times_stream_operations => {
                return TimingDecision::DeclineLaunch;
            }
            Class::Synchronize => Some(0),
            Class::Copy | Class::Fill => match call.arguments() {
                Arguments::Fill { bytes } => Some(bytes),
                Arguments::Copy { bytes, .. } => bytes,
                _ => None,
            },
            Class::StreamDestroy => {
                let handle = call.handle().unwrap_or_default();
                frame.destroyed_stream = self.stream(hip, handle, false);
                // Once HIP has freed the stream, another thread may be given the same handle.
                hip.streams.forget(|known, _| known == handle);
                hip.streams.set_capturing(handle, 0, false);
                return TimingDecision::NoOwnWork;
            }
            // Destroying a graph only drops a reference. The graph lasts until its replays' handlers have run.
            Class::GraphExecChange if !function.destroys_graph => {
                if let Arguments::Graph { exec } = call.arguments() {
                    frame.graph_lock = GraphLock::acquire(exec as u64);
                }
                return TimingDecision::NoOwnWork;
            }
            _ => return TimingDecision::NoOwnWork,
        };
        frame.entry = bytes.map(|bytes| self.cache.function(function.id, bytes));
        self.set_weight(hip, thread_sampler, frame.entry, frame);
        if frame.weight > 0 && class != Class::Synchronize {
            TimingDecision::Time
        } else {
            TimingDecision::NoOwnWork
        }
    }
}
