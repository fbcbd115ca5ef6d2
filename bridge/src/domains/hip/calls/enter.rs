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
use crate::domains::hip::step_timing::LARGE_COPY;
use crate::domains::hip::streams::Handle;
use crate::domains::hip::timing::{TimingDecision, TimingQueries};
use crate::domains::hip::work_cache::CacheEntry;
use crate::domains::hip::{Hip, packets};
use crate::os;
use crate::recorder::{Recorder, Thread};
use crate::sampling::{Decision, ThreadSampler};

/// A call that is beginning.
pub(super) struct Entering<'a> {
    pub hip: &'a Hip,
    pub frame: Frame,
    function: &'a FunctionInfo,
    /// What HIP passed to the enter function of this call of `function`.
    data: *const c_void,
    is_in_step: bool,
    thread_sampler: &'a mut ThreadSampler,
}

impl Entering<'_> {
    #[inline(always)]
    fn arguments(&self) -> Arguments {
        // SAFETY: `data` is as the field says.
        unsafe { self.function.abi.arguments(self.data, false) }
    }

    #[inline(always)]
    pub fn handle(&self) -> Option<Handle> {
        // SAFETY: `data` is as the field says.
        unsafe { self.function.abi.stream(self.data, false) }.map(|handle| handle as Handle)
    }

    /// Sets the call's sampling weight. Without an `entry`, only its GPU record can identify it, so it is always timed.
    #[inline(always)]
    pub fn set_weight(&mut self, entry: Option<&mut CacheEntry>) {
        let (sampler, Frame { decision, start, .. }) = (&self.hip.bridge.sampler, &self.frame);
        self.frame.weight = match entry {
            Some(it) => {
                self.thread_sampler.weight(sampler, *decision, &mut it.launch_sampler, *start, it.size.max(1))
            }
            None => (decision.detail != Detail::Off).into(),
        };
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
        let is_in_fast_call = self.fast_launch.is_some() || self.fast_replay.is_some();
        if !wanted || outer.is_timed() || is_in_fast_call || self.frames.len() == MAX_DEPTH {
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
        let class = function.abi.class();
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
                let begin = || recorder.begin(thread, start, class == Class::GraphLaunch);
                self.early_decision.take().unwrap_or_else(begin)
            }
        };
        let frame = Frame::new(id, start, decision, outer_queries);
        if !function.trivial && recorder.has_owner() {
            recorder.producer.usage().enter();
        }
        let is_in_step = recorder.step().is_some();
        let mut call =
            Entering { hip, frame, function, data, is_in_step, thread_sampler: &mut recorder.thread_sampler };
        let mut watched_stream = None;
        if function.may_hang && self.frames.is_empty() && detail != Detail::Off {
            let stream = call.handle().and_then(|handle| self.stream(hip, handle, false));
            recorder.producer.heartbeat().enter(pack(function.calls, stream), start);
            watched_stream = Some(stream);
        }
        let timing = match class {
            Class::Launch => self.enter_launch(&mut call),
            _ => self.enter_other(&mut call),
        };
        if let Some((stream, last)) = watched_stream.zip(recorder.producer.claim_last_launches()) {
            let kernel = self.cache.launches(hip, call.frame.entry, stream);
            last.enter(pack(function.calls, stream), kernel.map(|kernel| pack(kernel, stream)));
            if let (None, Arguments::Launch { kernel, .. }) = (kernel, call.arguments()) {
                self.enter_first_launch(hip, &recorder.producer, kernel, stream);
            }
        }
        self.frames.push(call.frame);
        timing
    }

    #[inline(always)]
    fn enter_launch(&mut self, call: &mut Entering) -> TimingDecision {
        let (id, shared_bytes, grid) = match call.arguments() {
            Arguments::Launch { kernel, shared_bytes, grid, .. } if call.function.launches_one => {
                (self.cache.kernel(&call.hip.versions, kernel), shared_bytes, grid)
            }
            _ => (None, 0, [0; 3]),
        };
        let entry = self.cache.get(id);
        let name = entry.as_ref().and_then(|it| it.known_name());
        let is_cooperative =
            entry.as_ref().is_some_and(|it| it.is_cooperative || call.function.is_cooperative);
        let named = entry.filter(|_| name.is_some());
        call.frame.entry = id;
        call.frame.has_succeeded_before = named.as_ref().is_some_and(|it| shared_bytes <= it.shared_bytes);
        call.set_weight(named.filter(|it| !it.is_collective));
        if let Some(source) = call.hip.work_source().filter(|_| call.frame.weight > 0) {
            source.launch_began(call.frame.id, call.frame.start);
            packets::expect(call.function.launches_one.then(|| KernelFingerprint::of(grid, name)));
        }
        match call.frame.weight {
            0 => TimingDecision::DeclineLaunch,
            _ if is_cooperative => call.hip.cooperative_timing(),
            _ => TimingDecision::Time,
        }
    }

    #[inline(never)]
    fn enter_other(&mut self, call: &mut Entering) -> TimingDecision {
        let Entering { hip, function, .. } = *call;
        let class = function.abi.class();
        let bytes = match class {
            Class::GraphLaunch => {
                let Arguments::Graph { exec } = call.arguments() else { return TimingDecision::DeclineGraph };
                return self.enter_replay(call, exec as u64);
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
                call.frame.destroyed_stream = self.stream(hip, handle, false);
                // Once HIP has freed the stream, another thread may be given the same handle.
                hip.streams.forget(|known, _| known == handle);
                hip.streams.set_capturing(handle, 0, false);
                return TimingDecision::NoOwnWork;
            }
            // Destroying a graph only drops a reference. The graph lasts until its replays' handlers have run.
            Class::GraphExecChange if !function.destroys_graph => {
                if let Arguments::Graph { exec } = call.arguments() {
                    call.frame.graph_lock = GraphLock::acquire(exec as u64);
                }
                return TimingDecision::NoOwnWork;
            }
            _ => return TimingDecision::NoOwnWork,
        };
        call.frame.entry = bytes.map(|bytes| self.cache.function(function.id, bytes));
        let is_step_copy = bytes >= Some(LARGE_COPY) && class == Class::Copy && call.is_in_step;
        call.set_weight(self.cache.get(call.frame.entry).filter(|_| !is_step_copy));
        if call.frame.weight > 0 && class != Class::Synchronize {
            TimingDecision::Time
        } else {
            TimingDecision::NoOwnWork
        }
    }
}
