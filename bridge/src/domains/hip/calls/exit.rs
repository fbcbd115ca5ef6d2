//! The end of a call: its counts, and its records if any are wanted.

use std::ffi::c_void;

use hip_sys::{Class, ERROR_NOT_READY, Kernel, SUCCESS, Status};
use rocm_otel_config::Detail;
use rocm_otel_model::{
    Arguments, Awaited, Call, CollectiveRecord, CounterKey, Direction, Domain, Export, Record, SECOND,
    SpanType, Stream, Symbol, Usage,
};

use super::{Calls, Frame};
use crate::channel::{Counter, Producer, pack};
use crate::domains::hip::Hip;
use crate::domains::hip::arguments::translate;
use crate::domains::hip::effects::Effect;
use crate::domains::hip::functions::FunctionInfo;
use crate::domains::hip::packets::Outcome;
use crate::domains::hip::streams::{Handle, current_device};
use crate::domains::hip::timing::{Submitted, TimingQueries};
use crate::domains::rccl;
use crate::recorder::{Recorder, Thread};
use crate::sampling::Ending;

/// A launch that takes this long may have waited for its kernel, and so have seen it fail.
pub(super) const WAITED: u64 = SECOND / 10_000;

/// What HIP tells of a call as it returns.
pub struct Return {
    pub end: u64,
    pub status: Status,
    pub queries: TimingQueries,
}

/// The GPU work that a call has queued.
#[derive(Clone, Copy)]
pub(super) struct Queued {
    pub span_type: SpanType,
    pub count: u32,
}

impl Calls {
    /// Whether the call that is returning is known to have succeeded, which spares asking HIP.
    #[inline]
    pub fn has_succeeded(&self, queries: TimingQueries, end: u64) -> bool {
        self.frames.last().is_some_and(|frame| {
            let is_accepted = match frame.graph {
                Some(_) => queries.kernels > 0,
                None => queries.submitted != Submitted::Nothing,
            };
            is_accepted && frame.proven && end.saturating_sub(frame.start) < WAITED
        })
    }

    /// Records a call that is returning, and gives back the questions of the one that encloses it.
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
        let mut frame = self.frames.pop_if(|frame| frame.id.get() == queries.call)?;

        let producer = &mut recorder.producer;
        if self.frames.is_empty() {
            producer.heartbeat().leave();
            producer.last_launches().inspect(|last| last.leave());
        }
        let (class, succeeded) = (function.abi.class(), status == SUCCESS);
        // SAFETY: the caller's promise.
        let (args, handle) =
            unsafe { (function.abi.arguments(data, succeeded), function.abi.stream(data, succeeded)) };
        let handle = handle.map(|handle| handle as Handle).or(matches!(
            class,
            Class::Launch | Class::Copy | Class::Fill
        )
        .then_some(0));
        let stream = if class == Class::StreamDestroy {
            frame.doomed
        } else {
            handle.and_then(|handle| self.stream(hip, handle, succeeded))
        };
        let copied = match (class, handle.zip(stream)) {
            // SAFETY: the caller's promise.
            (Class::Copy, Some((handle, stream))) if succeeded && frame.decision.detail != Detail::Off => unsafe {
                self.exit_copy(hip, producer, (function, data), (&frame, queries), (handle, stream.device))
            },
            _ => None,
        };
        let args = copied.map_or(args, |it| hip_sys::Arguments::Copy { bytes: it.bytes, kind: it.direction });

        let queries = if let Some(source) = hip.work_source() {
            let (gpu, times) = (copied.map(|it| it.gpu), (frame.start, end));
            hip.count_packets(
                source,
                producer,
                queries,
                Outcome { class, args, gpu, stream, succeeded, times },
            )
        } else {
            frame.operations = frame.graph.and_then(|_| self.exit_replay(hip, producer, &frame, queries));
            queries
        };
        if class == Class::Launch {
            let is_valid = succeeded || queries.kernels > 0;
            // SAFETY: the caller's promise, and HIP checks the whole list before it makes the first command.
            frame.operations =
                unsafe { self.send_devices(hip, producer, (function, data), &frame, is_valid) };
            self.exit_cooperative(hip, producer, function, &frame, (queries, succeeded));
        } else {
            let effect = Effect { class, args, handle, stream, succeeded, start: frame.start, end };
            // SAFETY: the caller's promise.
            unsafe { effect.follow(hip, producer, (function, data)) };
        }
        if function.destroys_graph {
            hip.replays.note_destruction(end);
        }
        if frame.decision.detail == Detail::Off {
            return Some(frame.outer_queries);
        }

        let mut arguments = translate(function, args);
        if let (Arguments::Launch { kernel: name, .. }, hip_sys::Arguments::Launch { kernel, .. }) =
            (&mut arguments, args)
        {
            *name = self.kernel_name(hip, &frame, kernel, succeeded);
        } else if let Some(graph) = frame.graph {
            arguments = Arguments::GraphLaunch(graph);
        } else if let Arguments::Copy { gpu, .. } = &mut arguments {
            *gpu = copied.map(|it| it.gpu);
        } else if arguments == Arguments::Synchronize(Awaited::Stream) && function.waits_for_device {
            arguments = Arguments::Synchronize(Awaited::Device(current_device(&hip.runtime).unwrap_or(0)));
        }
        let queued =
            if succeeded { self.count_work(hip, producer, &frame, arguments, stream, queries) } else { None };
        if let Some(Queued { span_type, .. }) =
            queued.filter(|queued| queued.count > 0 || frame.graph.is_some())
        {
            let kernel = frame
                .site
                .zip(stream)
                .and_then(|(site, stream)| self.sites.launches(hip, site, stream.device));
            let name = if span_type == SpanType::Kernel {
                kernel.unwrap_or(function.calls)
            } else {
                Counter::DROPPED
            };
            producer.heartbeat().queue(pack(name, stream));
            producer
                .claim_last_launches()
                .inspect(|last| last.queue(pack(kernel.unwrap_or(function.calls), stream)))
                .filter(|_| class == Class::Launch)
                .inspect(|last| last.count_kernel());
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
            self.note_fault(hip, producer, &frame, stream.filter(|_| queries.kernels > 0));
        }
        let error = (!succeeded && status != ERROR_NOT_READY)
            .then(|| self.count_error(hip, producer, function, status));

        let enclosing = self.frames.iter().rev().find(|outer| outer.decision.export != Export::No);
        let mut call = frame.call(function, producer.thread(), end, (stream, arguments), (queued, queries));
        (call.enclosing, call.error) = (enclosing.map(|outer| outer.id), error);
        if !function.trivial {
            if call.export != Export::Forced {
                self.judge(hip, recorder, function, &frame, queued, &mut call);
            }
            if recorder.has_owner() {
                // Programs free null to have HIP start.
                let is_start = matches!(args, hip_sys::Arguments::Free { address } if address.is_null());
                let waits = (function.waits && !is_start) || copied.is_some_and(|it| it.is_pageable);
                recorder.producer.usage().add(usage(&call, queued, waits));
            }
            if function.abi.blocks() && self.frames.is_empty() {
                recorder.waited(thread);
            }
        }
        if let Some(replay) = frame.graph.zip(stream).filter(|_| queued.is_some()) {
            self.send_replay(
                &mut recorder.producer,
                &frame,
                replay,
                call.export != Export::No && call.queued > 0,
            );
        }
        let is_collective = succeeded
            && frame.site.and_then(|site| self.sites.get(site)).is_some_and(|site| site.is_collective);
        if is_collective && rccl::launched(&call, handle.unwrap_or(0), frame.decision) {
            send_for_collective(&mut recorder.producer, call);
        } else {
            send(&mut recorder.producer, call, queued);
        }
        Some(frame.outer_queries)
    }

    #[inline]
    fn kernel_name(&mut self, hip: &Hip, frame: &Frame, kernel: Kernel, succeeded: bool) -> Option<Symbol> {
        self.sites.get(frame.site?)?.name(&hip.runtime, kernel, succeeded)
    }

    /// Counts what a successful call has queued. A call that is captured into a graph asks no question.
    #[inline]
    fn count_work(
        &mut self,
        hip: &Hip,
        producer: &Producer,
        frame: &Frame,
        arguments: Arguments,
        stream: Option<Stream>,
        asked: TimingQueries,
    ) -> Option<Queued> {
        let (span_type, count) = match arguments {
            Arguments::Launch { geometry, .. } if asked.kernels > 0 => {
                if let (Some(site), Some(geometry)) =
                    (frame.site.and_then(|site| self.sites.get(site)), geometry)
                {
                    site.shared_bytes = site.shared_bytes.max(geometry.shared_bytes);
                }
                if let Some(counter) = frame
                    .site
                    .zip(stream)
                    .and_then(|(site, stream)| self.sites.launches(hip, site, stream.device))
                {
                    producer.count(counter, 1);
                }
                (SpanType::Kernel, frame.operations.unwrap_or(1))
            }
            Arguments::GraphLaunch(_) => (SpanType::Kernel, self.count_replay(hip, frame, asked)?),
            Arguments::Copy { .. } => (SpanType::Copy, asked.copies),
            Arguments::Fill { .. } => (SpanType::Fill, asked.copies),
            _ => return None,
        };
        Some(Queued { span_type, count })
    }

    /// If the call that first tells of the fault has launched a kernel on `stream`, that may be the culprit.
    #[cold]
    fn note_fault(
        &mut self,
        hip: &Hip,
        producer: &Producer,
        frame: &Frame,
        stream: Option<Stream>,
    ) -> Option<()> {
        hip.bridge.channel.last_launches()?.note_fault().then_some(())?;
        let kernel = self.sites.launches(hip, frame.site?, stream?.device)?;
        producer.last_launches().map(|last| last.queue(pack(kernel, stream)))
    }

    #[cold]
    fn count_error(
        &mut self,
        hip: &Hip,
        producer: &Producer,
        function: &FunctionInfo,
        status: Status,
    ) -> Symbol {
        let name =
            *self.statuses.entry(status).or_insert_with(|| Symbol::essential(hip.runtime.error_name(status)));
        producer.count(self.sites.counter(hip, CounterKey::Errors(function.name, name)), 1);
        name
    }

    /// Settles with the sampler, which may yet want a call that failed or was slow.
    #[inline]
    fn judge(
        &mut self,
        hip: &Hip,
        recorder: &Recorder,
        function: &FunctionInfo,
        frame: &Frame,
        queued: Option<Queued>,
        call: &mut Call,
    ) {
        let spans = 1 + queued.map_or(0, |queued| queued.count);
        recorder.offer(spans);
        let Some(baseline) = self.baselines.get_mut(function.id) else { return };
        let ending = Ending { start: call.start, end: call.end, failed: call.error.is_some(), spans };
        let verdict = hip.bridge.sampler.end(frame.decision, baseline, ending);
        call.export = verdict.export;
        // Every slow wait is measured, so none stands for another.
        if verdict.slow && function.abi.class() == Class::Synchronize {
            call.weight = 1;
        }
    }
}

impl Frame {
    /// The record of the call, as an outermost one that has succeeded.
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
        }
    }
}

/// What a call adds to the summary of its owner.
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

/// Hands over a launch whose export depends on the collective that it serves.
fn send_for_collective(producer: &mut Producer, call: Call) {
    if !producer.send(Record::Collective(CollectiveRecord::Launch(Box::new(call)))) {
        let outcome = if call.export == Export::No { Counter::skipped } else { Counter::lost };
        producer.count(outcome(SpanType::Api), 1);
        producer.count(outcome(SpanType::Kernel), 1);
    }
}

/// Hands over what is wanted of a call, and accounts for the rest.
#[inline(always)]
pub(super) fn send(producer: &mut Producer, call: Call, queued: Option<Queued>) {
    let exported = call.export != Export::No;
    let work_exported = exported && call.queued > 0;
    // The pipeline counts what is skipped of a graph.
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
