//! Registers the signals. Each has a module with its [`Spec`] and the function that its threads run.

use std::sync::Arc;

use rocm_otel_config::Signal;
use rocm_otel_model::SpanData;

use super::{Destination, metrics, profiles, traces};
use crate::transport::Transport;

/// The constants in which signals differ.
pub(super) struct Spec {
    /// What a request holds, in messages.
    pub items: &'static str,
    /// The end of its exporter's `otel.component.type`.
    pub component: &'static str,
    pub thread_name: &'static str,
    /// The most requests in flight to an endpoint.
    pub connections: usize,
    /// Its weight when the output folder's size limit is divided among the enabled signals.
    pub output_weight: u64,
    /// Advice about a receiver that has no service for it, if such receivers are common.
    pub if_unsupported: Option<&'static str>,
}

pub(super) fn spec(signal: Signal) -> Spec {
    match signal {
        Signal::Traces => traces::SPEC,
        Signal::Metrics => metrics::SPEC,
        Signal::Profiles => profiles::SPEC,
    }
}

/// The body of a thread that sends `signal` over `transport` until the destination is closed.
pub(super) fn sender<S: SpanData>(
    destination: &Arc<Destination<S>>,
    signal: Signal,
    mut transport: Box<dyn Transport>,
) -> impl FnOnce() + Send + use<S> {
    let destination = Arc::clone(destination);
    move || {
        let Some(route) = &destination.routes[signal] else { return };
        match signal {
            Signal::Traces => traces::run(&destination, route, &mut *transport),
            Signal::Metrics => metrics::run(&destination, route, &mut *transport),
            Signal::Profiles => profiles::run(&destination, route, &mut *transport),
        }
    }
}
