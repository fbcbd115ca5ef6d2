//! The threads that send spans, each with one request in flight.

use std::sync::{Arc, PoisonError};

use rocm_otel_model::SpanData;

use super::Destination;
use super::plan::Route;
use super::queue::Job;
use crate::encode::SpanRequests;
use crate::transport::Transport;

/// How many spans a thread takes at once: about one request's worth.
const JOB_SPANS: usize = 2048;

pub(super) const NAME: &str = "rocm-otel-spans";

pub(super) fn body<S: SpanData>(
    destination: &Arc<Destination<S>>,
    mut transport: Box<dyn Transport>,
) -> impl FnOnce() + Send + use<S> {
    let destination = Arc::clone(destination);
    move || {
        let Some(route) = &destination.traces else { return };
        let mut request = Vec::new();
        while let Some(job) = next_job(&destination, route) {
            send(&destination, route, &mut *transport, &job, &mut request);
            destination.lock().queue.finish(&job);
            destination.progress.notify_all();
        }
    }
}

/// Waits for spans. If it leaves some behind, it gets another thread to take them.
fn next_job<S: SpanData>(destination: &Arc<Destination<S>>, route: &Route) -> Option<Job<S>> {
    let mut state = destination.lock();
    state.idle_senders += 1;
    let waited = destination.work.wait_while(state, |state| state.queue.waiting() == 0 && !state.is_closed);
    let mut state = waited.unwrap_or_else(PoisonError::into_inner);
    state.idle_senders -= 1;
    if state.is_closed {
        return None;
    }
    let job = state.queue.take(JOB_SPANS.min(route.limits.request_spans));
    if state.queue.waiting() > 0 {
        destination.work.notify_one();
        let spare =
            if state.idle_senders == 0 && !state.traces.is_retrying { state.spare.pop() } else { None };
        drop(state);
        if let Some(Err(error)) =
            spare.map(|transport| rocm_otel_preload::spawn(NAME, body(destination, transport)))
        {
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
            state.queue.spoil(job);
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
