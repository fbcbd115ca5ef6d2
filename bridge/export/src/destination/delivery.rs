//! Sends one request until it is taken or given up: retries, back-off, and warnings.

use std::time::{Duration, Instant};

use rocm_otel_telemetry::SpanData;

use super::Destination;
use super::plan::Route;
use super::state::State;
use crate::transport::{Failure, Receipt, Signal, Transport, Verdict};

const FIRST_BACKOFF: Duration = Duration::from_millis(200);
const LONGEST_BACKOFF: Duration = Duration::from_secs(5);
/// The cap on a pause that a receiver asks for.
const LONGEST_PAUSE: Duration = Duration::from_secs(300);
/// A shutdown is short, so it backs off less and tries only a few times.
const CLOSING_BACKOFF: Duration = Duration::from_millis(50);
const CLOSING_ATTEMPTS: u32 = 4;

/// Between half and all of a time that doubles with each failure.
fn backoff(first: Duration, failures: u32) -> Duration {
    use std::hash::{BuildHasher, RandomState};
    // Forked workers inherit the hasher's keys, so their ids set them apart.
    let random = RandomState::new().hash_one(std::process::id()) as u16;
    let ceiling = (first * (1 << failures.saturating_sub(1).min(16))).min(LONGEST_BACKOFF);
    ceiling.mul_f64(0.5 + f64::from(random) / f64::from(u16::MAX) / 2.0)
}

impl<S: SpanData> Destination<S> {
    /// Returns the failure once it is final, or once the request is no longer wanted.
    pub(super) fn deliver(
        &self,
        route: &Route,
        transport: &mut dyn Transport,
        request: &[u8],
    ) -> Result<Receipt, Failure> {
        let is_unwanted = |state: &State<S>| match route.signal {
            Signal::Traces => state.has_abandoned_spans,
            Signal::Metrics => state.is_closed || state.posted.is_some(),
        };
        let began = Instant::now();
        let (mut failures, mut closing_failures) = (0_u32, 0);
        loop {
            self.sit_out_pause(route.signal)?;
            let (hurries, closing) = {
                let state = self.lock();
                (state.hurries, state.closing)
            };
            let failure = match transport.send(request) {
                Ok(receipt) => {
                    self.note_receipt(route, &receipt, began);
                    return Ok(receipt);
                }
                Err(failure) => failure,
            };
            failures = failures.saturating_add(1);
            closing_failures += u32::from(closing.is_some());
            self.note_failure(route, &failure, failures);
            let delay = match failure.verdict {
                Verdict::Rejected | Verdict::Unsupported => None,
                _ if closing.is_none() => Some(backoff(FIRST_BACKOFF, failures)),
                Verdict::Retry(_) if closing_failures < CLOSING_ATTEMPTS => {
                    Some(backoff(CLOSING_BACKOFF, closing_failures))
                }
                // An exit is not held for a receiver that is not there.
                Verdict::Retry(_) | Verdict::Unreachable => None,
            };
            let mut state =
                self.wait_until(self.lock(), Instant::now() + delay.unwrap_or_default(), |state| {
                    state.hurries != hurries || is_unwanted(state)
                });
            if delay.is_none() || is_unwanted(&state) {
                state.link(route.signal).traffic.observe(Some(&failure.cause), began.elapsed());
                return Err(failure);
            }
        }
    }

    /// Waits for the end of a pause that the receiver asked for, unless a shutdown cannot afford it.
    fn sit_out_pause(&self, signal: Signal) -> Result<(), Failure> {
        let mut state = self.lock();
        while let Some(end) = state.link(signal).paused_until.filter(|&end| end > Instant::now()) {
            let is_too_late = |state: &State<S>| {
                let deadline =
                    state.closing.map(|by| if signal == Signal::Traces { by.spans } else { by.metrics });
                state.is_closed || deadline.is_some_and(|deadline| deadline <= end)
            };
            state = self.wait_until(state, end, is_too_late);
            if is_too_late(&state) {
                return Err(Failure::new(Verdict::Retry(None), "timeout", "the receiver asked for a pause"));
            }
        }
        Ok(())
    }

    fn note_receipt(&self, route: &Route, receipt: &Receipt, began: Instant) {
        let (address, items) = (&route.address, items(route));
        let reason = receipt.notice.as_deref().unwrap_or("no reason given");
        let complaint =
            (receipt.rejected > 0).then(|| format!("rejected {} {items}: {reason}", receipt.rejected));
        let mut state = self.lock();
        state.bytes_sent += receipt.bytes as u64;
        let link = state.link(route.signal);
        link.traffic.observe(None, began.elapsed());
        link.is_retrying = false;
        let has_recovered = std::mem::take(&mut link.is_failing);
        let warning = match &complaint {
            Some(complaint) => state.is_news(items).then(|| format!("{address} {complaint}")),
            None => {
                (receipt.notice.is_some() && state.is_news("notice")).then(|| format!("{address}: {reason}"))
            }
        };
        if complaint.is_some() {
            state.last_error = complaint;
        }
        drop(state);
        if let Some(warning) = warning {
            tracing::warn!("{warning}");
        }
        if has_recovered {
            tracing::debug!("{address} takes {items} again");
        }
    }

    fn note_failure(&self, route: &Route, failure: &Failure, failures: u32) {
        let (address, items, cause) = (&route.address, items(route), &failure.cause);
        let takes_no_metrics = failure.verdict == Verdict::Unsupported && route.signal == Signal::Metrics;
        let mut state = self.lock();
        state.link(route.signal).is_failing = !takes_no_metrics;
        state.link(route.signal).is_retrying = failure.verdict.is_retryable();
        if let Verdict::Retry(Some(pause)) = failure.verdict {
            let until = &mut state.link(route.signal).paused_until;
            *until = (*until).max(Some(Instant::now() + pause.min(LONGEST_PAUSE)));
        }
        if !takes_no_metrics {
            state.last_error = Some(failure.message.clone());
        }
        let warning = match failure.verdict {
            _ if state.is_closed => None,
            _ if self.is_folder => {
                state.is_news(cause).then(|| format!("cannot write to {address}: {failure}"))
            }
            _ if takes_no_metrics => state.is_news("no metrics").then(|| {
                format!(
                    "{address} takes no metrics ({failure}); OTEL_METRICS_EXPORTER=none stops sending them"
                )
            }),
            // The warning that ends the shutdown will give the cause.
            _ if state.closing.is_some() => None,
            Verdict::Rejected | Verdict::Unsupported => state
                .is_news(cause)
                .then(|| format!("{address} rejected {items}, which are not sent again: {failure}")),
            // One failure that a retry mends is not worth the user's attention.
            Verdict::Retry(_) | Verdict::Unreachable => (failures > 1 && state.is_news(cause))
                .then(|| format!("cannot send to {address}, still trying: {failure}")),
        };
        drop(state);
        self.progress.notify_all();
        match warning {
            Some(warning) => tracing::warn!("{warning}"),
            None => tracing::debug!("sending {items} to {address} failed: {failure}"),
        }
    }
}

fn items(route: &Route) -> &'static str {
    if route.signal == Signal::Traces { "spans" } else { "data points" }
}
