//! Begins and ends the application's steps, and records each as the host leaves it.

use rocm_otel_model::{Record, Request, SpanRef, SpanType, Step};

use crate::context::steps::{OpenStep, STEPS};
use crate::os;
use crate::state::{Bridge, Cause};

/// Begins `step`, whose serial number and times are set here, and ends the one before.
pub fn begin(mut step: Box<Step>) {
    let (start, began_while_off) = (os::now(), Bridge::running().is_some() && Bridge::recording().is_none());
    step.start = start;
    let restriction = Bridge::running().map(|bridge| bridge.sampler.steps.restriction()).unwrap_or_default();
    if let Some(previous) = STEPS.begin(step, began_while_off, restriction).and_then(|token| STEPS.end(token))
    {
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

/// Records that one of the application's spans has ended, though not before the open steps that serve it.
pub fn end_span(span: SpanRef) {
    if Bridge::recording().is_some() && !STEPS.defer_end(span) {
        super::send(Record::SpanEnded(span));
    }
}

/// The same for a request, with the last that is known of it.
pub fn end_request(mut request: Request) {
    if let Some(Bridge { sampler, .. }) = Bridge::recording() {
        request.context.sampled &= sampler.summarises_served(&request);
        super::send(Record::RequestLeft(Box::new(request), os::now()));
        end_span(request.context.span);
    }
}

/// Ends the open steps of a process that is exiting. Its later work belongs to no step.
pub fn end_at_exit() {
    STEPS.clear_current();
    record_open(Cause::Exit);
}

/// Records the open steps as if they ended now. The process may live on, so its step stays current.
pub fn record_open(cause: Cause) {
    for mut open in STEPS.take_all() {
        open.step.is_interrupted = matches!(cause, Cause::Exec | Cause::Signal);
        record(open, os::now());
    }
}

fn record(OpenStep { token, mut step, began_while_off, ended_requests }: OpenStep, end: u64) {
    // A step during which tracing was switched off may already have children, so it is still recorded.
    let Some(Bridge { sampler, .. }) =
        (if began_while_off { Bridge::recording() } else { Bridge::running() })
    else {
        return;
    };
    // Threads that race to begin a step may have read the clock in the other order.
    step.end = end.max(step.start);
    step.export = sampler.end_step(token);
    for request in &mut step.requests {
        request.context.sampled &= sampler.summarises_served(request);
    }
    step.may_be_outlier = sampler.exports_outliers();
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
