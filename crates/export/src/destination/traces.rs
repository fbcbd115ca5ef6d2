//! The threads that send spans, each with one request in flight.

use std::sync::{Arc, PoisonError};

use rocm_otel_config::Signal;
use rocm_otel_model::SpanData;

use super::Destination;
use super::queue::Job;
use super::route::Route;
use super::signal::{Spec, sender};
use crate::encode::SpanRequests;
use crate::transport::Transport;

/// How many spans a thread takes at once: about one request's worth.
const MAX_JOB_SPANS: usize = 2048;

pub(super) const SPEC: Spec = Spec {
    items: "spans",
    component: "span_exporter",
    thread_name: "rocm-otel-spans",
    // Several, so that a distant endpoint keeps up.
    connections: 4,
    output_weight: 3,
    if_unsupported: None,
};

pub(super) fn run<S: SpanData>(
    destination: &Arc<Destination<S>>,
    route: &Route,
    transport: &mut dyn Transport,
) {
    let mut request = Vec::new();
    while let Some(job) = next_job(destination, route) {
        send(destination, route, transport, &job, &mut request);
        destination.lock().queue.finish(&job);
        destination.progress.notify_all();
    }
}

/// Waits for spans. If it leaves some behind, it gets another thread to take them.
fn next_job<S: SpanData>(destination: &Arc<Destination<S>>, route: &Route) -> Option<Job<S>> {
    let mut state = destination.lock();
    state.idle_senders += 1;
    let waited =
        destination.spans_queued.wait_while(state, |state| state.queue.waiting() == 0 && !state.is_closed);
    let mut state = waited.unwrap_or_else(PoisonError::into_inner);
    state.idle_senders -= 1;
    if state.is_closed {
        return None;
    }
    let job = state.queue.take(MAX_JOB_SPANS.min(route.limits.request_spans));
    if state.queue.waiting() > 0 {
        destination.spans_queued.notify_one();
        let is_needed = state.idle_senders == 0 && !state.signals[Signal::Traces].is_retrying;
        let spare = if is_needed { state.signals[Signal::Traces].spare_transports.pop() } else { None };
        drop(state);
        let body = spare.map(|transport| sender(destination, Signal::Traces, transport));
        if let Some(Err(error)) = body.map(|body| rocm_otel_preload::spawn(SPEC.thread_name, body)) {
            tracing::debug!("cannot start another thread for spans: {error}");
        }
    }
    Some(job)
}

fn send<S: SpanData>(
    destination: &Destination<S>,
    route: &Route,
    transport: &mut dyn Transport,
    job: &Job<S>,
    request: &mut Vec<u8>,
) {
    let mut requests = SpanRequests::new(job.runs(), route.format, route.limits);
    while let Some(mut counts) = requests.next_into(request) {
        let result = destination.deliver(route, transport, request);
        let mut state = destination.lock();
        if !result.as_ref().is_ok_and(|receipt| receipt.rejected == 0) {
            state.queue.mark_lost(job);
        }
        match result {
            Ok(receipt) => {
                state.settle(counts.split_off(receipt.rejected), Some("rejected"));
                state.settle(counts, None);
            }
            Err(failure) => {
                state.settle(counts, Some(&failure.cause));
                // Only a shutdown gives up on such a request, and the rest would fare no better.
                if failure.verdict.is_retryable() {
                    state.abandon_spans(&failure.cause);
                }
            }
        }
        if state.has_abandoned_spans {
            return;
        }
        destination.progress.notify_all();
    }
}
