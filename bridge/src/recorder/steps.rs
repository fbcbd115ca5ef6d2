//! Begins and ends the application's steps, and records each as it ends.

use std::sync::Mutex;

use rocm_otel_model::{Export, Record, SpanType, Step};

use crate::context::steps::{OpenStep, STEPS};
use crate::os;
use crate::os::guard::lock;
use crate::sampling::LatencyBaseline;
use crate::state::Bridge;

static BASELINE: Mutex<Option<LatencyBaseline>> = Mutex::new(None);

/// Begins `step`, whose serial number and times are set here, and ends the one before.
pub fn begin(mut step: Box<Step>) {
    let (start, began_while_off) = (os::now(), Bridge::running().is_some() && Bridge::recording().is_none());
    step.start = start;
    if let Some(previous) = STEPS.begin(step, began_while_off).and_then(|token| STEPS.end(token)) {
        record(previous, start);
    }
}

/// Ends the current step. Returns whether there was one.
pub fn end() -> bool {
    let Some(token) = STEPS.current() else { return false };
    let end = os::now();
    STEPS.end(token).into_iter().for_each(|step| record(step, end));
    true
}

/// Records the open steps as if they ended now. If the process is `exiting`, later work belongs to no step.
pub fn record_open(exiting: bool) {
    // An exit may have interrupted the holder of the lock.
    if BASELINE.try_lock().is_ok() {
        STEPS.take_all(exiting).for_each(|step| record(step, os::now()));
    }
}

fn record(OpenStep { token, mut step, began_while_off, ended_requests }: OpenStep, end: u64) {
    // A step during which tracing was switched off may already have children, so it is still recorded.
    let Some(Bridge { sampler, .. }) =
        (if began_while_off { Bridge::recording() } else { Bridge::running() })
    else {
        return;
    };
    step.end = end;
    step.export = sampler.end_step(token, lock(&BASELINE).get_or_insert_default(), step.start, end);
    for request in &mut step.requests {
        request.context.sampled &= step.export == Export::Forced || sampler.summarises(&request.context);
    }
    super::with(|recorder, thread| {
        if thread.contexts.is_empty() {
            recorder.producer.usage().leave();
        }
        recorder.producer.send_span(SpanType::Step, Record::Step(step));
        for span in ended_requests {
            recorder.producer.send(Record::SpanEnded(span));
        }
    });
}
