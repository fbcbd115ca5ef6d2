//! One thread's HSA calls. A call inside a HIP call is exported if that is. Others are sampled like HIP calls.

use hsa_sys::{HSA_STATUS_SUCCESS, Status};
use rocm_otel_config::Detail;
use rocm_otel_model::{
    Arguments, Call, CorrelationId, CounterKey, Domain, Export, Record, SpanType, Symbol, Usage,
};
use rustc_hash::FxHashMap;

use crate::channel::{Channel, Counter};
use crate::domains::hip;
use crate::domains::hip::CurrentCall;
use crate::os::per_thread::{Key, Slot};
use crate::recorder::{Recorder, Thread};
use crate::sampling::{CallEnd, Decision, LatencyBaseline};
use crate::state::Bridge;
use crate::{os, recorder};

const MAX_DEPTH: usize = 8;
/// A call's inner spans wait in the pipeline until it returns, and a call that polls can have any number of them.
const MAX_INNER: u32 = 1_000;
/// Parts of the names of functions that only read, or that move a queue's indices.
const TRIVIAL: [&str; 8] =
    ["_get_", "_load_", "_index_", "_supported", "_info", "_status", "_convert_", "_value_pointer"];

/// An HSA function's name, counter and kind.
pub struct Function {
    name: Symbol,
    calls: Counter,
    /// Counted, but given a span only when everything is exported.
    trivial: bool,
    waits: bool,
}

impl Function {
    /// This takes locks, so callers cache the result.
    pub fn named(channel: &Channel, text: &str) -> Self {
        let name = Symbol::essential(text);
        Self {
            name,
            calls: channel.counter(CounterKey::Calls(name)),
            trivial: TRIVIAL.iter().any(|part| text.contains(part)) && !text.ends_with("_code_object"),
            waits: text.contains("_wait_"),
        }
    }
}

/// A call in progress.
struct Frame {
    id: CorrelationId,
    start: u64,
    stack: usize,
    decision: Decision,
    /// Whether it is inside another call, and that call's id if it is exported.
    nested: bool,
    enclosing: Option<CorrelationId>,
}

#[derive(Default)]
struct Calls {
    frames: Vec<Frame>,
    /// The outermost call that has had inner spans, and how many.
    inner: Option<(CorrelationId, u32)>,
    baselines: FxHashMap<Symbol, LatencyBaseline>,
    errors: FxHashMap<(Symbol, Status), Option<(Symbol, Counter)>>,
}

fn with_calls<T>(body: impl FnOnce(&mut Calls, &mut Recorder, &Thread) -> Option<T>) -> Option<T> {
    static KEY: Key<Calls> = Key::new();
    thread_local! {
        static CALLS: Slot<Calls> = const { Slot::new() };
    }
    recorder::with(|recorder, thread| {
        CALLS.with(|calls| body(&mut *calls.get(&KEY, Calls::default)?, recorder, thread))
    })?
}

/// Counts a call that is beginning. If this returns true, call [`exit`] with the same `stack`. That is a stack
/// address, which is lower for a nested call, or 0 from a source that reports every exit.
pub fn enter(function: &Function, stack: usize) -> bool {
    let (Some(bridge), current_call) = (Bridge::recording(), hip::current_call()) else { return false };
    let track = |calls: &mut Calls, recorder: &mut Recorder, thread: &Thread| {
        recorder.producer.count(function.calls, 1);
        let frame = calls.begin(bridge, (recorder, thread), function, current_call, stack);
        if frame.is_none() {
            recorder.producer.count(Counter::skipped(SpanType::Api), 1);
        }
        calls.frames.push(frame?);
        Some(())
    };
    !matches!(current_call, CurrentCall::Bridge) && with_calls(track).is_some()
}

/// Records the call that is returning. Only some functions have a `status`.
pub fn exit(function: &Function, stack: usize, status: Option<Status>) {
    let (Some(bridge), end) = (Bridge::running(), os::now()) else { return };
    with_calls(|calls, recorder, thread| {
        calls.frames.retain(|frame| frame.stack >= stack);
        let Frame { id, start, decision, nested, enclosing, .. } = calls.frames.pop()?;
        let error = status.and_then(|status| calls.count_error(bridge, recorder, function, status));
        let (mut export, trivial) = (decision.export, nested || function.trivial);
        if export != Export::Forced && !function.trivial {
            recorder.offer(1);
        }
        if trivial {
            bridge.sampler.spend(export, 1);
        } else {
            let baseline = calls.baselines.entry(function.name).or_default();
            let ending = CallEnd { start, end, failed: error.is_some(), spans: 1 };
            export = bridge.sampler.end(decision, baseline, ending).export;
            if recorder.has_owner() {
                let waiting = if function.waits { end.saturating_sub(start) } else { 0 };
                recorder.producer.usage().add(Usage { calls: 1, waiting, last_end: end, ..Usage::default() });
            }
            if function.waits {
                recorder.waited(thread);
            }
        }
        let call = Call {
            id,
            enclosing,
            function: function.name,
            domain: Domain::Hsa,
            thread: recorder.producer.thread(),
            start,
            end,
            stream: None,
            error,
            arguments: Arguments::None,
            queued: 0,
            queued_at_least: 0,
            weight: 0,
            export,
            opens_unit: decision.opens_unit,
            trivial,
            kind: None,
            stack: Default::default(),
        };
        if export == Export::No {
            recorder.producer.count(Counter::skipped(SpanType::Api), 1);
        } else {
            recorder.producer.send_span(SpanType::Api, Record::Call(call));
        }
        Some(())
    });
}

/// This thread's innermost HIP or HSA call.
pub(super) fn current() -> CurrentCall {
    let own = with_calls(|calls, _, _| {
        calls.frames.last().map(|frame| CurrentCall::Call(frame.id, frame.decision))
    });
    own.unwrap_or_else(hip::current_call)
}

impl Calls {
    fn begin(
        &mut self,
        bridge: &Bridge,
        (recorder, thread): (&mut Recorder, &Thread),
        function: &Function,
        current_call: CurrentCall,
        stack: usize,
    ) -> Option<Frame> {
        // Drop the frames that a C++ exception has unwound.
        self.frames.retain(|frame| stack == 0 || frame.stack > stack);
        let detail = bridge.sampler.level.current();
        if (function.trivial && detail != Detail::All) || self.frames.len() == MAX_DEPTH {
            return None;
        }
        let (id, start) = (recorder.new_id(), os::now());
        let unexported = Decision { detail, export: Export::No, opens_unit: false, wanted: false };
        let outermost = match (current_call, self.frames.first()) {
            (CurrentCall::Call(id, _), _) | (_, Some(&Frame { id, .. })) => Some(id),
            _ => None,
        };
        let (decision, enclosing) = match (self.frames.last(), current_call) {
            (Some(&Frame { id, decision, .. }), _) | (None, CurrentCall::Call(id, decision)) => {
                match decision.export != Export::No && self.has_room(outermost?) {
                    true => (Decision { opens_unit: false, ..decision }, Some(id)),
                    false => (unexported, None),
                }
            }
            (None, CurrentCall::Unexported | CurrentCall::Bridge) => (unexported, None),
            (None, CurrentCall::Nothing) => {
                let decision = recorder.begin(thread, start, false);
                if !function.trivial && recorder.has_owner() {
                    recorder.producer.usage().enter();
                }
                return Some(Frame { id, start, stack, decision, nested: false, enclosing: None });
            }
        };
        Some(Frame { id, start, stack, decision, nested: true, enclosing })
    }

    fn has_room(&mut self, outermost: CorrelationId) -> bool {
        let count = self.inner.filter(|(id, _)| *id == outermost).map_or(0, |(_, count)| count);
        self.inner = Some((outermost, count.saturating_add(1)));
        count < MAX_INNER
    }

    /// If `status` is an error, counts it and returns its name.
    fn count_error(
        &mut self,
        bridge: &Bridge,
        recorder: &Recorder,
        function: &Function,
        status: Status,
    ) -> Option<Symbol> {
        if status == HSA_STATUS_SUCCESS {
            return None;
        }
        // An iteration returns whatever the application's callback did, so unknown statuses share one counter.
        let name = hsa_sys::status_name(status);
        let key = (function.name, name.map_or(Status::MAX, |_| status));
        let (name, counter) = (*self.errors.entry(key).or_insert_with(|| {
            let name = name.map_or(Some("unknown"), |name| name.contains("_ERROR").then_some(name))?;
            let name = Symbol::essential(name);
            Some((name, bridge.channel.counter(CounterKey::Errors(function.name, name))))
        }))?;
        recorder.producer.count(counter, 1);
        Some(name)
    }
}
