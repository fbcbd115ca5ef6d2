//! The thread that sends profiles, in order. They add up, so each is retried as spans are.

use std::sync::{Arc, PoisonError};

use rocm_otel_config::Signal;
use rocm_otel_model::{Profile, SpanData};

use super::Destination;
use super::route::Route;
use super::signal::Spec;
use crate::encode::ProfileRequests;
use crate::transport::{Transport, Verdict};

pub(super) const SPEC: Spec = Spec {
    items: "profiles",
    component: "profile_exporter",
    thread_name: "rocm-otel-prof",
    connections: 1,
    output_weight: 1,
    if_unsupported: Some(
        "a Collector needs --feature-gates=service.profilesSupport and a profiles pipeline, and unsetting \
         ROCM_OTEL_PROFILES_EXPORTER stops sending them",
    ),
};

pub(super) fn run<S: SpanData>(destination: &Destination<S>, route: &Route, transport: &mut dyn Transport) {
    while let Some(profile) = next(destination) {
        send(destination, route, transport, &profile);
    }
}

fn next<S: SpanData>(destination: &Destination<S>) -> Option<Arc<Profile>> {
    let waited = destination
        .profile_queued
        .wait_while(destination.lock(), |state| state.profiles.waiting() == 0 && !state.is_closed);
    waited.unwrap_or_else(PoisonError::into_inner).profiles.take()
}

fn send<S: SpanData>(
    destination: &Destination<S>,
    route: &Route,
    transport: &mut dyn Transport,
    profile: &Profile,
) {
    let (mut requests, mut request) = (ProfileRequests::new(profile, route.format, route.limits), Vec::new());
    while let Some(samples) = requests.next_into(&mut request) {
        let result = destination.deliver(route, transport, &request);
        let (mut state, samples) = (destination.lock(), samples as u64);
        match result {
            // The receiver does not say which profile it rejected, and either holds all the request's samples.
            Ok(receipt) => state.settle_samples(samples, (receipt.rejected > 0).then_some("rejected")),
            // Only a shutdown gives up on such a request, and the rest would fare no better.
            Err(failure) if failure.verdict.is_retryable() => state.abandon_profiles(&failure.cause),
            Err(failure) if failure.verdict == Verdict::Unsupported && state.lacks(Signal::Profiles) => {
                state.settle_unwanted_profile(&failure.cause);
            }
            Err(failure) => state.settle_samples(samples, Some(&failure.cause)),
        }
        destination.progress.notify_all();
        if state.profiles.in_flight() == 0 {
            return;
        }
    }
}
