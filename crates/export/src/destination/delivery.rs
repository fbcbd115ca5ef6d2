//! Sends one request until it is taken or given up: the waits between attempts, and warnings.

use std::time::Instant;

use rocm_otel_config::Signal;
use rocm_otel_model::SpanData;

use super::Destination;
use super::retry::Attempts;
use super::route::Route;
use super::signal::spec;
use super::state::State;
use crate::transport::{Failure, Receipt, Transport, Verdict};

impl<S: SpanData> Destination<S> {
    /// Returns the failure once it is final, or once the request is no longer wanted.
    pub(super) fn deliver(
        &self,
        route: &Route,
        transport: &mut dyn Transport,
        request: &[u8],
    ) -> Result<Receipt, Failure> {
        let is_abandoned = |state: &State<S>| match route.signal {
            Signal::Traces => state.has_abandoned_spans,
            Signal::Metrics => state.is_closed,
            Signal::Profiles => state.profiles.is_abandoned,
        };
        let began = Instant::now();
        let mut attempts = Attempts::default();
        loop {
            self.wait_out_pause(route.signal)?;
            let State { flush_requests, closing, .. } = *self.lock();
            let was_probe_answered = closing.is_none()
                && attempts.wants_probe()
                && !transport.send(route.format.empty_request()).is_err_and(|why| why.verdict.is_retryable());
            let failure = match transport.send(request) {
                Ok(receipt) => {
                    self.record_receipt(route, &receipt, began);
                    return Ok(receipt);
                }
                Err(failure) => attempts.record_failure(failure, was_probe_answered, Instant::now()),
            };
            let consecutive_failures = self.record_failure(route, &failure);
            let delay = attempts.delay(failure.verdict, consecutive_failures, closing.is_some());
            // A newer snapshot takes this one's place, but not before the back-off has passed.
            let mut state =
                self.wait_until(self.lock(), Instant::now() + delay.unwrap_or_default(), |state| {
                    state.flush_requests != flush_requests || is_abandoned(state)
                });
            let is_replaced = match route.signal {
                Signal::Traces | Signal::Profiles => false,
                Signal::Metrics => state.snapshots.pending.is_some() && !attempts.is_suspect(),
            };
            if delay.is_none() || is_abandoned(&state) || is_replaced {
                state.signals[route.signal].stats.observe(Some(&failure.cause), began.elapsed());
                return Err(failure);
            }
        }
    }

    /// Waits for the end of a pause that the receiver asked for, unless a shutdown cannot afford it.
    fn wait_out_pause(&self, signal: Signal) -> Result<(), Failure> {
        let mut state = self.lock();
        while let Some(end) = state.signals[signal].paused_until.filter(|&end| end > Instant::now()) {
            let is_too_late =
                |state: &State<S>| state.is_closed || state.closing.is_some_and(|by| by[signal] <= end);
            state = self.wait_until(state, end, is_too_late);
            if is_too_late(&state) {
                return Err(Failure::new(Verdict::Retry(None), "timeout", "the receiver asked for a pause"));
            }
        }
        Ok(())
    }

    fn record_receipt(&self, route: &Route, receipt: &Receipt, began: Instant) {
        let (address, items) = (&route.address, spec(route.signal).items);
        let reason = receipt.notice.as_deref().unwrap_or("no reason given");
        let rejection =
            (receipt.rejected > 0).then(|| format!("rejected {} {items}: {reason}", receipt.rejected));
        let mut state = self.lock();
        state.bytes_sent += receipt.bytes as u64;
        state.signals[route.signal].stats.observe(None, began.elapsed());
        let has_recovered = state.signals[route.signal].record_success();
        let warning = match &rejection {
            Some(rejection) => state.should_warn(items).then(|| format!("{address} {rejection}")),
            None => (receipt.notice.is_some() && state.should_warn("notice"))
                .then(|| format!("{address}: {reason}")),
        };
        if rejection.is_some() {
            state.last_error = rejection;
        }
        drop(state);
        if let Some(warning) = warning {
            tracing::warn!("{warning}");
        }
        if has_recovered {
            tracing::debug!("{address} takes {items} again");
        }
    }

    /// Returns how many attempts in a row have had a failure that can be retried.
    fn record_failure(&self, route: &Route, failure: &Failure) -> u32 {
        let (address, items, cause) = (&route.address, spec(route.signal).items, &failure.cause);
        let mut state = self.lock();
        state.signals[route.signal].record_failure(failure.verdict);
        let advice = spec(route.signal).if_unsupported.filter(|_| state.lacks(route.signal));
        let is_loss = match route.signal {
            Signal::Traces => true,
            Signal::Metrics => !state.takes_only_spans(),
            Signal::Profiles => !state.lacks(Signal::Profiles),
        };
        state.signals[route.signal].is_failing = is_loss;
        let failures = state.signals[route.signal].failures;
        if is_loss {
            state.last_error = Some(failure.message.clone());
        }
        let warning = match (failure.verdict, advice) {
            _ if state.is_closed => None,
            _ if self.is_folder => {
                state.should_warn(cause).then(|| format!("cannot write to {address}: {failure}"))
            }
            (_, Some(advice)) => state
                .should_warn(advice)
                .then(|| format!("{address} takes no {} ({failure}); {advice}", route.signal.name())),
            // The warning that ends the shutdown will give the cause.
            _ if state.closing.is_some() => None,
            (Verdict::Rejected | Verdict::Unsupported, None) => state
                .should_warn(&format!("final {cause}"))
                .then(|| format!("{address} rejected {items}, which are not sent again: {failure}")),
            // One failure that a retry mends is not worth the user's attention.
            (Verdict::Retry(_) | Verdict::Unreachable, None) => (failures > 1 && state.should_warn(cause))
                .then(|| format!("cannot send to {address}, still trying: {failure}")),
        };
        drop(state);
        self.progress.notify_all();
        match warning {
            Some(warning) => tracing::warn!("{warning}"),
            None => tracing::debug!("sending {items} to {address} failed: {failure}"),
        }
        failures
    }
}
