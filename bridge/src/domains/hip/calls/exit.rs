//! The end of a call: its counts, and its records if any are wanted.

use std::ffi::c_void;

use hip_sys::{Class, ERROR_NOT_READY, SUCCESS, Status};
use rocm_otel_config::Detail;
use rocm_otel_model::{
    Arguments, Awaited, Call, CallKind, CollectiveRecord, CounterKey, Direction, Domain, Export, Record,
    SECOND, SpanType, Stream, Symbol, Usage,
};

use super::{Calls, Frame};
use crate::channel::{Counter, Producer, pack};
use crate::domains::hip::Hip;
use crate::domains::hip::arguments::translate;
use crate::domains::hip::copies::Copied;
use crate::domains::hip::effects::track_effects;
use crate::domains::hip::functions::FunctionInfo;
use crate::domains::hip::packets::count_packets;
use crate::domains::hip::streams::{Handle, current_device};
use crate::domains::hip::timing::{Submitted, TimingQueries};
use crate::domains::rccl;
use crate::recorder::{Recorder, Thread};
use crate::sampling::CallEnd;

/// A launch that takes this long may have waited for its kernel, and so have seen it fail.
pub(super) const MIN_BLOCKING_TIME: u64 = SECOND / 10_000;

/// A kernel's first launch that takes this long has loaded its code.
const MIN_LOADING_TIME: u64 = SECOND / 1_000;

/// How a call has ended.
pub struct Return {
    pub end: u64,
    pub status: Status,
    pub queries: TimingQueries,
}

/// A call that is returning. It exists only while this thread is in that call's exit function.
pub struct Returning<'a> {
    pub hip: &'a Hip,
    pub function: &'a FunctionInfo,
    /// What HIP passed to the exit function.
    pub data: *const c_void,
    pub args: hip_sys::Arguments,
    pub handle: Option<Handle>,
    pub stream: Option<Stream>,
    pub copied: Option<Copied>,
    pub queries: TimingQueries,
    pub succeeded: bool,
    pub start: u64,
    pub end: u64,
    pub(super) frame: Frame,
}

impl Returning<'_> {
    /// The device of its stream, or else the current one.
    pub fn device(&self) -> u16 {
        self.stream.map(|stream| stream.device).or_else(|| current_device(&self.hip.runtime)).unwrap_or(0)
    }
}

/// The GPU work that a call has queued.
#[derive(Clone, Copy)]
pub(super) struct Queued {
    pub span_type: SpanType,
    pub count: u32,
}

impl Calls {
    /// Whether the returning call is known to have succeeded, so that its status need not be read from HIP.
    #[inline]
    pub fn has_succeeded(&self, queries: TimingQueries, end: u64) -> bool {
        self.frames.last().is_some_and(|frame| {
            let is_accepted = match frame.graph {
                Some(_) => queries.kernels > 0,
                None => queries.submitted != Submitted::Nothing,
            };
            is_accepted && frame.has_succeeded_before && end.saturating_sub(frame.start) < MIN_BLOCKING_TIME
        })
    }

    /// Records a call that is returning, and returns the timing queries of the call that encloses it.
    ///
    /// # Safety
    /// `data` must be what HIP passed to the exit function of a call of `function`, and `status` be its own.
    #[inline(never)]
    pub unsafe fn exit(
        &mut self,
        hip: &Hip,
        (recorder, thread): (&mut Recorder, &Thread),
        function: &FunctionInfo,
        data: *const c_void,
        Return { end, status, queries }: Return,
    ) -> Option<TimingQueries> {
        let frame = self.frames.pop_if(|frame| frame.id.get() == queries.call)?;

        let producer = &mut recorder.producer;
        if self.frames.is_empty() {
            producer.heartbeat().leave();
            producer.last_launches().inspect(|last| last.leave());
        }
        let (class, succeeded) = (function.abi.class(), status == SUCCESS);
        // SAFETY: the caller's promise.
        let (args, handle) =
            unsafe { (function.abi.arguments(data, succeeded), function.abi.stream(data, succeeded)) };
        let queues_work = matches!(class, Class::Launch | Class::Copy | Class::Fill);
        let handle = handle.map(|handle| handle as Handle).or(queues_work.then_some(0));
        let stream = if class == Class::StreamDestroy {
            frame.destroyed_stream
        } else {
            handle.and_then(|handle| self.stream(hip, handle, succeeded))
        };
        let (start, is_off, outer_queries) =
            (frame.start, frame.decision.detail == Detail::Off, frame.outer_queries);
        let mut call = Returning {
            hip,
            function,
            data,
            args,
            handle,
            stream,
            copied: None,
            queries,
            succeeded,
            start,
            end,
            frame,
        };
        if class == Class::Copy
            && !is_off
            && let Some(copied) = self.exit_copy(producer, &call)
        {
            call.copied = Some(copied);
            call.args = hip_sys::Arguments::Copy { bytes: copied.bytes, kind: copied.direction };
        }
        if let Some(source) = hip.work_source() {
            call.queries = count_packets(source, producer, &call);
        } else if call.frame.graph.is_some() {
            call.frame.operations = self.exit_replay(producer, &call);
        }
        if class == Class::Launch {
            call.frame.operations = self.send_devices(producer, &call);
            self.exit_cooperative(producer, &call);
        } else {
            track_effects(producer, &call);
        }
        if function.destroys_graph {
            hip.replays.note_destruction(end);
        }
        if !is_off {
            // A trivial call has had no sampling decision so far, and needs one if it has failed.
            if function.trivial
                && !succeeded
                && call.frame.decision.detail != Detail::All
                && self.frames.is_empty()
            {
                call.frame.decision = recorder.begin(thread, start, false);
            }
            self.record(recorder, thread, &call, status);
        }
        Some(outer_queries)
    }

    /// Counts the call and its work, and sends whichever of their records are wanted.
    #[inline]
    fn record(&mut self, recorder: &mut Recorder, thread: &Thread, returning: &Returning, status: Status) {
        let Returning { hip, function, args, stream, copied, queries, succeeded, end, ref frame, .. } =
            *returning;
        let producer = &mut recorder.producer;
        let mut arguments = translate(function, args);
        if let (Arguments::Launch { kernel: name, .. }, hip_sys::Arguments::Launch { kernel, .. }) =
            (&mut arguments, args)
        {
            let accepted = succeeded || (hip_sys::is_gpu_fault(status) && queries.kernels > 0);
            *name = self.cache.get(frame.entry).and_then(|entry| entry.name(&hip.runtime, kernel, accepted));
        } else if let Some(graph) = frame.graph {
            arguments = Arguments::GraphLaunch(graph);
        } else if let Arguments::Copy { gpu, .. } = &mut arguments {
            *gpu = copied.map(|it| it.gpu);
        } else if arguments == Arguments::Synchronize(Awaited::Stream) && function.waits_for_device {
            arguments = Arguments::Synchronize(Awaited::Device(current_device(&hip.runtime).unwrap_or(0)));
        }
        let queued = if succeeded { self.count_work(producer, returning, arguments) } else { None };
        if let Some(queued) = queued.filter(|queued| queued.count > 0 || frame.graph.is_some()) {
            let work = self.cache.launches(hip, frame.entry, stream).unwrap_or(function.calls);
            let name = if queued.span_type == SpanType::Kernel { work } else { Counter::DROPPED };
            producer.heartbeat().queue(pack(name, stream));
            if let Some(last) = producer.claim_last_launches() {
                last.queue(pack(work, stream));
                if function.abi.class() == Class::Launch {
                    last.count_kernel();
                }
            }
        }
        match (arguments, stream, producer.last_launches().filter(|_| succeeded)) {
            (Arguments::Synchronize(Awaited::Device(device)), _, Some(last)) => last.waited(device, None),
            (Arguments::Synchronize(Awaited::Stream), Some(it), Some(last)) => {
                last.waited(it.device, Some(it.id))
            }
            // A copy to the host that is not asynchronous has waited for its stream.
            (Arguments::Copy { direction: Some(Direction::DeviceToHost), .. }, Some(it), Some(last))
                if function.abi.blocks() =>
            {
                last.waited(it.device, Some(it.id))
            }
            _ => {}
        }
        if hip_sys::is_gpu_fault(status) {
            self.note_fault(producer, returning);
        }
        let error =
            (!succeeded && status != ERROR_NOT_READY).then(|| self.count_error(producer, returning, status));

        let enclosing = self.frames.iter().rev().find(|outer| outer.decision.export != Export::No);
        let mut call = frame.call(function, producer.thread(), end, (stream, arguments), (queued, queries));
        (call.enclosing, call.error) = (enclosing.map(|outer| outer.id), error);
        let is_first_launch = function.launches_one && !frame.has_succeeded_before;
        if is_first_launch && end.saturating_sub(frame.start) >= MIN_LOADING_TIME {
            call.kind = Some(CallKind::Compilation);
        }
        if call.export != Export::Forced && (!function.trivial || error.is_some()) {
            self.report_to_sampler(recorder, returning, queued, &mut call);
        }
        if !function.trivial {
            if recorder.has_owner() {
                // Programs call `hipFree(nullptr)` to initialise HIP.
                let is_start = matches!(args, hip_sys::Arguments::Free { address } if address.is_null());
                let waits = (function.waits && !is_start) || copied.is_some_and(|it| it.is_pageable);
                if let Some(kind) = call.kind.filter(|_| self.frames.is_empty()) {
                    recorder.producer.usage().add_time(kind, end.saturating_sub(frame.start));
                }
                recorder.producer.usage().add(usage(&call, queued, waits));
            }
            if function.abi.blocks() && self.frames.is_empty() {
                recorder.waited(thread);
            }
        }
        if let (Some(_), Some(graph), Some(stream)) = (queued, frame.graph, stream) {
            let exported = call.export != Export::No && call.queued > 0;
            self.send_replay(&mut recorder.producer, (graph, frame.entry), stream, exported);
        }
        let is_collective = succeeded && self.cache.get(frame.entry).is_some_and(|entry| entry.is_collective);
        if !function.trivial || call.error.is_some() {
            call.stack = recorder.stack(thread, &call, is_collective);
        }
        if succeeded && queued.is_none() && hip.streams.any_capturing() {
            self.track_capture(recorder, thread, returning, arguments);
        }
        if is_collective && rccl::launched(&call, returning.handle.unwrap_or(0), frame.decision) {
            send_for_collective(&mut recorder.producer, call);
        } else {
            send(&mut recorder.producer, call, queued);
        }
    }

    /// Counts the work that a successful call has queued. A call that is captured into a graph makes no timing query.
    #[inline]
    fn count_work(&mut self, producer: &Producer, call: &Returning, arguments: Arguments) -> Option<Queued> {
        let Returning { hip, stream, queries, ref frame, .. } = *call;
        let (span_type, count) = match arguments {
            Arguments::Launch { geometry, .. } if queries.kernels > 0 => {
                if let (Some(entry), Some(geometry)) = (self.cache.get(frame.entry), geometry) {
                    entry.shared_bytes = entry.shared_bytes.max(geometry.shared_bytes);
                }
                if let Some(counter) = self.cache.launches(hip, frame.entry, stream) {
                    producer.count(counter, 1);
                }
                (SpanType::Kernel, frame.operations.unwrap_or(1))
            }
            Arguments::GraphLaunch(_) => (SpanType::Kernel, self.count_replay(call)?),
            Arguments::Copy { .. } => (SpanType::Copy, queries.copies),
            Arguments::Fill { .. } => (SpanType::Fill, queries.copies),
            _ => return None,
        };
        Some(Queued { span_type, count })
    }

    /// If the first call to report a GPU fault has itself launched a kernel, that kernel may be the cause.
    #[cold]
    fn note_fault(&mut self, producer: &Producer, call: &Returning) -> Option<()> {
        call.hip.bridge.channel.last_launches()?.note_fault().then_some(())?;
        let stream = call.stream.filter(|_| call.queries.kernels > 0);
        let kernel = self.cache.launches(call.hip, call.frame.entry, stream)?;
        producer.last_launches().map(|last| last.queue(pack(kernel, stream)))
    }

    #[cold]
    fn count_error(&mut self, producer: &Producer, call: &Returning, status: Status) -> Symbol {
        let Returning { hip, function, .. } = *call;
        let name =
            *self.statuses.entry(status).or_insert_with(|| Symbol::essential(hip.runtime.error_name(status)));
        self.count(hip, producer, CounterKey::Errors(function.name, name), 1);
        name
    }

    /// Reports the finished call to the sampler, which may still export it as an outlier.
    #[inline]
    fn report_to_sampler(
        &mut self,
        recorder: &Recorder,
        Returning { hip, function, frame, .. }: &Returning,
        queued: Option<Queued>,
        call: &mut Call,
    ) {
        let spans = 1 + queued.map_or(0, |queued| queued.count);
        recorder.offer(spans);
        let Some(baseline) = self.baselines.get_mut(function.id) else { return };
        let ending = CallEnd { start: call.start, end: call.end, failed: call.error.is_some(), spans };
        let verdict = hip.bridge.sampler.end(frame.decision, baseline, ending);
        call.export = verdict.export;
        // Every slow wait is recorded, so it represents only itself.
        if verdict.slow && function.abi.class() == Class::Synchronize {
            call.weight = 1;
        }
    }
}

impl Frame {
    /// The call's record, with no enclosing call and no error.
    #[inline(always)]
    pub(super) fn call(
        &self,
        function: &FunctionInfo,
        thread: u32,
        end: u64,
        (stream, arguments): (Option<Stream>, Arguments),
        (queued, queries): (Option<Queued>, TimingQueries),
    ) -> Call {
        Call {
            domain: Domain::Hip,
            id: self.id,
            enclosing: None,
            function: function.name,
            thread,
            start: self.start,
            end,
            stream,
            error: None,
            arguments,
            queued: queued.filter(|_| self.weight > 0).map_or(0, |queued| queued.count),
            queued_at_least: self.operations.unwrap_or_else(|| queries.min_in_graph()),
            weight: self.weight,
            export: self.decision.export,
            opens_unit: self.decision.opens_unit,
            trivial: function.trivial,
            kind: Some(function.kind),
            stack: Default::default(),
        }
    }
}

/// What a call adds to the summary of its step or parent span.
#[inline]
fn usage(call: &Call, queued: Option<Queued>, waits: bool) -> Usage {
    let waiting = if waits { call.end.saturating_sub(call.start) } else { 0 };
    let usage = Usage { calls: 1, waiting, last_end: call.end, ..Usage::default() };
    match (call.arguments, queued.map_or(0, |queued| queued.count.into())) {
        (Arguments::Launch { .. }, kernels) => Usage { kernels, ..usage },
        (Arguments::Copy { bytes, .. }, copies @ 1..) => {
            Usage { copies, copy_bytes: bytes.unwrap_or(0), ..usage }
        }
        _ => usage,
    }
}

/// Sends a launch whose export depends on the collective that it serves.
fn send_for_collective(producer: &mut Producer, call: Call) {
    if !producer.send(Record::Collective(CollectiveRecord::Launch(Box::new(call)))) {
        let outcome = if call.export == Export::No { Counter::skipped } else { Counter::lost };
        producer.count(outcome(SpanType::Api), 1);
        producer.count(outcome(SpanType::Kernel), 1);
    }
}

/// Sends the call if it is exported or timed, and counts whatever is skipped or lost.
#[inline(always)]
pub(super) fn send(producer: &mut Producer, call: Call, queued: Option<Queued>) {
    let exported = call.export != Export::No;
    let work_exported = exported && call.queued > 0;
    // The pipeline counts a graph's skipped work.
    if let Some(queued) =
        queued.filter(|_| !work_exported && !matches!(call.arguments, Arguments::GraphLaunch(_)))
    {
        producer.count(Counter::skipped(queued.span_type), queued.count.into());
    }
    if !exported {
        producer.count(Counter::skipped(SpanType::Api), 1);
    }
    let sent = (exported || call.weight > 0) && producer.send_call(call);
    if exported && !sent {
        producer.count(Counter::lost(SpanType::Api), 1);
        if let Some(queued) = queued.filter(|_| work_exported) {
            producer.count(Counter::lost(queued.span_type), queued.count.into());
        }
    }
}
