//! One thread's HIP calls, from the decisions at their start to the records and counts at their end.

use std::ffi::c_void;

use hip_sys::{Class, ERROR_NOT_READY, Kernel, SUCCESS, Status};
use rocm_otel_pipeline::{
    Arguments, Awaited, Call, CorrelationId, Counted, Device, Export, GraphId, Record, Stream, Symbol, Usage,
};
use rocm_otel_settings::Detail;
use rocm_otel_telemetry::SpanType;
use rustc_hash::FxHashMap;

use super::Hip;
use super::arguments::translate;
use super::effects::Effect;
use super::functions::{IDS, Known};
use super::operations::{Answer, Questions};
use super::sites::{SiteId, Sites};
use super::streams::{Handle, StreamCache, current_device};
use crate::bus::{Counter, Outlet};
use crate::os;
use crate::recorder::{Recorder, Thread};
use crate::sampling::{Chooser, Decision, Ending, Habit};

const DEEPEST: usize = 8;

/// A call in progress.
struct Frame {
    id: CorrelationId,
    start: u64,
    decision: Decision,
    weight: u32,
    site: Option<SiteId>,
    graph: Option<GraphId>,
    /// The stream that it destroys, which can't be looked up afterwards.
    doomed: Option<Stream>,
    /// Those of the call that encloses it.
    outer_questions: Questions,
}

/// What HIP tells of a call as it returns.
pub struct Return {
    pub end: u64,
    pub status: Status,
    pub questions: Questions,
}

/// The GPU work that a call has queued.
#[derive(Clone, Copy)]
struct Queued {
    span_type: SpanType,
    count: u32,
}

pub struct Calls {
    frames: Vec<Frame>,
    habits: Vec<Habit>,
    sites: Sites,
    streams: StreamCache,
    statuses: FxHashMap<Status, Symbol>,
}

impl Default for Calls {
    fn default() -> Self {
        Self {
            frames: Vec::with_capacity(DEEPEST),
            habits: vec![Habit::default(); IDS],
            sites: Sites::default(),
            streams: StreamCache::default(),
            statuses: FxHashMap::default(),
        }
    }
}

impl Calls {
    /// Counts a call that HIP offers, and gives it an id if it is to be followed.
    #[inline]
    pub fn offer(
        &mut self,
        hip: &Hip,
        recorder: &mut Recorder,
        function: &Known,
        outer: Answer,
    ) -> Option<CorrelationId> {
        let outlet = &recorder.outlet;
        outlet.count(function.calls, 1);
        let wanted =
            !function.trivial || function.polls_stream || hip.bridge.sampler.level.current() == Detail::All;
        // As a followed call returns, HIP clears the thread's correlation id. Inside a call that is being
        // timed, that would cut it off from the rest of its work.
        if !wanted || outer == Answer::Time || self.frames.len() == DEEPEST {
            outlet.count(Counter::skipped(SpanType::Api), 1);
            return None;
        }
        Some(recorder.new_id())
    }

    /// Decides on a call, and returns how to answer its questions.
    ///
    /// # Safety
    /// `data` must be what HIP passed to the enter function of a call of `function`.
    #[inline]
    pub unsafe fn enter(
        &mut self,
        hip: &Hip,
        (recorder, thread): (&mut Recorder, &Thread),
        function: &Known,
        data: *const c_void,
        id: CorrelationId,
        outer_questions: Questions,
    ) -> Answer {
        let (sampler, class, start) = (&hip.bridge.sampler, function.abi.class(), os::now());
        let detail = sampler.level.current();
        let decision = match self.frames.last() {
            _ if function.trivial && detail != Detail::All => {
                Decision { detail, export: Export::No, opens_unit: false, wanted: false }
            }
            Some(outer) => Decision { opens_unit: false, ..outer.decision },
            None => {
                self.sites.trim();
                recorder.begin(thread, start, class == Class::GraphLaunch)
            }
        };
        let mut frame =
            Frame { id, start, decision, weight: 0, site: None, graph: None, doomed: None, outer_questions };
        if !function.trivial && recorder.has_owner() {
            recorder.outlet.usage().enter();
        }
        let mut answer = Answer::Bystander;
        match class {
            Class::Launch | Class::GraphLaunch | Class::Copy | Class::Fill | Class::Synchronize => {
                // SAFETY: the caller's promise.
                self.choose_timing(
                    hip,
                    &mut recorder.chooser,
                    function,
                    unsafe { function.abi.arguments(data, false) },
                    &mut frame,
                );
                answer = match (class, frame.weight) {
                    (Class::Synchronize, _) | (Class::Copy | Class::Fill, 0) => Answer::Bystander,
                    (Class::Launch, 0) => Answer::DeclineLaunch,
                    (_, 0) => Answer::DeclineGraph,
                    _ => Answer::Time,
                };
            }
            Class::StreamDestroy => {
                // SAFETY: the caller's promise.
                let handle = unsafe { function.abi.stream(data, false) }.unwrap_or_default() as Handle;
                frame.doomed = self.stream(hip, handle, false);
                // Once HIP has freed the stream, another thread may be given the same handle.
                hip.streams.forget(|known, _| known == handle);
                hip.streams.set_capturing(handle, 0, false);
            }
            _ => {}
        }
        self.frames.push(frame);
        answer
    }

    #[inline]
    fn choose_timing(
        &mut self,
        hip: &Hip,
        chooser: &mut Chooser,
        function: &Known,
        arguments: hip_sys::Arguments,
        frame: &mut Frame,
    ) {
        use hip_sys::Arguments as Hip;
        let (site, countable) = match (function.abi.class(), arguments) {
            (_, Hip::Launch { kernel, .. }) if !function.launches_many => {
                let site = self.sites.kernel(&hip.versions, kernel);
                (site, site.and_then(|site| self.sites.get(site)).is_some_and(|site| site.is_named()))
            }
            (_, Hip::Graph { exec }) => {
                (Some(self.sites.graph(*frame.graph.insert(hip.versions.graph(exec as u64)))), true)
            }
            (_, Hip::Copy { bytes, kind: Some(_) }) => {
                (Some(self.sites.function(function.id, bytes.unwrap_or(0))), true)
            }
            (_, Hip::Fill { bytes }) => (Some(self.sites.function(function.id, bytes)), true),
            (Class::Synchronize, _) => (Some(self.sites.function(function.id, 0)), true),
            _ => (None, false),
        };
        frame.site = site;
        frame.weight = match site.and_then(|site| self.sites.get(site)) {
            // A graph is timed until a replay has shown what it holds.
            Some(site) if countable && (frame.graph.is_none() || site.size > 0) => chooser.weight(
                &hip.bridge.sampler,
                frame.decision,
                &mut site.stride,
                frame.start,
                site.size.max(1),
            ),
            // Only its record can tell what it was, so it is always timed.
            _ => (frame.decision.detail != Detail::Off).into(),
        };
    }

    #[inline]
    pub fn stream(&mut self, hip: &Hip, handle: Handle, valid: bool) -> Option<Stream> {
        self.streams.resolve(&hip.streams, &hip.runtime, handle, valid)
    }

    /// Records a call that is returning, and gives back the questions of the one that encloses it.
    ///
    /// # Safety
    /// `data` must be what HIP passed to the exit function of a call of `function`, and `status` be its own.
    #[inline]
    pub unsafe fn exit(
        &mut self,
        hip: &Hip,
        (recorder, thread): (&mut Recorder, &Thread),
        function: &Known,
        data: *const c_void,
        Return { end, status, questions }: Return,
    ) -> Option<Questions> {
        let frame = self.frames.pop_if(|frame| frame.id.get() == questions.call)?;
        let outlet = &mut recorder.outlet;
        let (class, succeeded) = (function.abi.class(), status == SUCCESS);
        // SAFETY: the caller's promise.
        let (told, handle) =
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

        let mut arguments = translate(function, told);
        if let (Arguments::Launch { kernel: name, .. }, hip_sys::Arguments::Launch { kernel, .. }) =
            (&mut arguments, told)
        {
            *name = self.kernel_name(hip, &frame, kernel, succeeded);
        } else if let Some(graph) = frame.graph {
            arguments = Arguments::GraphLaunch(graph);
        } else if arguments == Arguments::Synchronize(Awaited::Stream) && handle.is_none() {
            arguments = Arguments::Synchronize(Awaited::Device(current_device(&hip.runtime).unwrap_or(0)));
        }
        let queued =
            if succeeded { self.count_work(hip, outlet, &frame, arguments, stream, questions) } else { None };
        let error = (!succeeded && status != ERROR_NOT_READY)
            .then(|| self.count_error(hip, outlet, function, status));
        Effect { class, told, handle, stream, succeeded, start: frame.start, end }.follow(hip, outlet);

        let mut call = Call {
            id: frame.id,
            enclosing: self
                .frames
                .iter()
                .rev()
                .find(|outer| outer.decision.export != Export::No)
                .map(|outer| outer.id),
            function: function.name,
            thread: outlet.thread(),
            start: frame.start,
            end,
            stream,
            error,
            arguments,
            queued: queued.filter(|_| frame.weight > 0).map_or(0, |queued| queued.count),
            queued_at_least: questions.least_in_graph(),
            weight: frame.weight,
            export: frame.decision.export,
            opens_unit: frame.decision.opens_unit,
        };
        if !function.trivial {
            self.judge(hip, recorder, function, &frame, queued, &mut call);
            if recorder.has_owner() {
                recorder.outlet.usage().add(usage(function, &call, queued));
            }
            if function.abi.blocks() && self.frames.is_empty() {
                recorder.waited(thread);
            }
        }
        send(&mut recorder.outlet, call, queued);
        Some(frame.outer_questions)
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
        outlet: &Outlet,
        frame: &Frame,
        arguments: Arguments,
        stream: Option<Stream>,
        asked: Questions,
    ) -> Option<Queued> {
        let (span_type, count) = match arguments {
            Arguments::Launch { .. } if asked.kernels > 0 => {
                if let Some(counter) = frame
                    .site
                    .zip(stream)
                    .and_then(|(site, stream)| self.sites.launches(hip, site, stream.device))
                {
                    outlet.count(counter, 1);
                }
                (SpanType::Kernel, 1)
            }
            Arguments::GraphLaunch(_) if asked.kernels + asked.copies > 0 || !hip.streams.any_capturing() => {
                let site = self.sites.get(frame.site?)?;
                if frame.weight > 0 {
                    site.size = asked.kernels + asked.copies;
                }
                // One question alone is the graph's own, and no work.
                (SpanType::Kernel, if site.size > 1 { site.size } else { 0 })
            }
            Arguments::Copy { bytes, direction } => {
                if let (Some(bytes), Some(_), Some(stream)) = (bytes, direction, stream)
                    && (asked.copies > 0 || !hip.streams.any_capturing())
                {
                    outlet.count(
                        self.sites
                            .counter(hip, Counted::CopiedBytes(direction, Device::Ordinal(stream.device))),
                        bytes,
                    );
                }
                (SpanType::Copy, asked.copies)
            }
            Arguments::Fill { .. } => (SpanType::Fill, asked.copies),
            _ => return None,
        };
        Some(Queued { span_type, count })
    }

    #[cold]
    fn count_error(&mut self, hip: &Hip, outlet: &Outlet, function: &Known, status: Status) -> Symbol {
        let name =
            *self.statuses.entry(status).or_insert_with(|| Symbol::new(hip.runtime.error_name(status)));
        outlet.count(self.sites.counter(hip, Counted::Errors(function.name, name)), 1);
        name
    }

    /// Settles with the sampler, which may yet want a call that failed or was slow.
    #[inline]
    fn judge(
        &mut self,
        hip: &Hip,
        recorder: &Recorder,
        function: &Known,
        frame: &Frame,
        queued: Option<Queued>,
        call: &mut Call,
    ) {
        let spans = 1 + queued.map_or(0, |queued| queued.count);
        recorder.offer(spans);
        let Some(habit) = self.habits.get_mut(function.id) else { return };
        let ending = Ending { start: call.start, end: call.end, failed: call.error.is_some(), spans };
        let verdict = hip.bridge.sampler.end(frame.decision, habit, ending);
        call.export = verdict.export;
        // Every slow wait is measured, so none stands for another.
        if verdict.slow && function.abi.class() == Class::Synchronize {
            call.weight = 1;
        }
    }
}

/// What a call adds to the summary of its owner.
#[inline]
fn usage(function: &Known, call: &Call, queued: Option<Queued>) -> Usage {
    let waiting = if function.abi.blocks() { call.end.saturating_sub(call.start) } else { 0 };
    let usage = Usage { calls: 1, waiting, last_end: call.end, ..Usage::default() };
    match (call.arguments, queued.map_or(0, |queued| queued.count.into())) {
        (Arguments::Launch { .. }, kernels) => Usage { kernels, ..usage },
        (Arguments::Copy { bytes, .. }, copies @ 1..) => {
            Usage { copies, copy_bytes: bytes.unwrap_or(0), ..usage }
        }
        _ => usage,
    }
}

/// Hands over what is wanted of a call, and accounts for the rest.
#[inline]
fn send(outlet: &mut Outlet, call: Call, queued: Option<Queued>) {
    let exported = call.export != Export::No;
    let work_exported = exported && call.queued > 0;
    match (call.arguments, queued, call.stream) {
        // The pipeline knows what a graph holds, and so counts what is skipped of it.
        (Arguments::GraphLaunch(graph), Some(_), Some(stream)) => {
            outlet.send(Record::Replay {
                graph,
                thread: call.thread,
                device: Device::Ordinal(stream.device),
                exported: work_exported,
            });
        }
        (_, Some(queued), _) if !work_exported => {
            outlet.count(Counter::skipped(queued.span_type), queued.count.into())
        }
        _ => {}
    }
    if !exported {
        outlet.count(Counter::skipped(SpanType::Api), 1);
    }
    let sent = (exported || call.weight > 0) && outlet.send(Record::Call(call));
    if exported && !sent {
        outlet.count(Counter::lost(SpanType::Api), 1);
        if let Some(queued) = queued.filter(|_| work_exported) {
            outlet.count(Counter::lost(queued.span_type), queued.count.into());
        }
    }
}
