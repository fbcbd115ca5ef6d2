//! Samples and records a change to scratch memory.

use std::cell::Cell;

use rocm_otel_model::{Export, Record, Scratch, ScratchEvent, SpanType};

use super::calls;
use crate::channel::Counter;
use crate::domains::hip::CurrentCall;
use crate::recorder;
use crate::sampling::{CallEnd, LatencyBaseline};
use crate::state::Bridge;

thread_local! {
    static BASELINE: Cell<Option<LatencyBaseline>> = const { Cell::new(None) };
}

/// Records an event that has just ended on this thread, and fills in its `thread` and `export`. An event without a
/// `call` goes under the thread's current call.
///
/// Every event is sent, exported or not, since the metric of scratch usage needs them all.
pub fn record(event: Scratch) {
    let (Some(bridge), current_call) = (Bridge::recording(), calls::current()) else { return };
    recorder::with(|recorder, thread| {
        let has_span = event.event != ScratchEvent::QueueDestroyed;
        let (call, export) = match current_call {
            _ if !has_span => (None, Export::No),
            CurrentCall::Call(call, decision) if decision.export != Export::No => {
                bridge.sampler.spend(decision.export, 1);
                (Some(call), decision.export)
            }
            CurrentCall::Call(..) | CurrentCall::Unexported | CurrentCall::Bridge => (None, Export::No),
            CurrentCall::Nothing => {
                let decision = recorder.begin(thread, event.start, false);
                let ending = CallEnd { start: event.start, end: event.end, failed: false, spans: 1 };
                let mut baseline = BASELINE.get().unwrap_or_default();
                let export = bridge.sampler.end(decision, &mut baseline, ending).export;
                BASELINE.set(Some(baseline));
                recorder.offer(1);
                // ROCr's thread never synchronises, and its events are unrelated, so each ends its sampling unit.
                recorder.waited(thread);
                (None, export)
            }
        };
        let thread = recorder.producer.thread();
        let record = Record::Scratch(Scratch { call: event.call.or(call), thread, export, ..event });
        if !recorder.producer.send(record) && has_span {
            recorder.producer.count(Counter::lost(SpanType::Scratch), 1);
        }
    });
}
