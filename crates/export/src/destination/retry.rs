//! When a request that has failed is sent again, and when it is given up so that the rest can pass.

use std::hash::{BuildHasher, RandomState};
use std::time::{Duration, Instant};

use crate::transport::{Failure, Verdict};

const FIRST_BACKOFF: Duration = Duration::from_millis(200);
const MAX_BACKOFF: Duration = Duration::from_secs(5);
/// A shutdown is short, so it backs off less and tries only a few times.
const CLOSING_BACKOFF: Duration = Duration::from_millis(50);
const MAX_CLOSING_ATTEMPTS: u32 = 4;
/// How often in a row a request may lose its connection just after an empty request has succeeded.
const MAX_SUSPECT_FAILURES: u32 = 3;
/// How long a request may fail at a receiver that can be reached and asks for no pause.
const MAX_FAILING_TIME: Duration = Duration::from_secs(300);
const MAX_REQUESTED_PAUSE: Duration = Duration::from_secs(300);
const FIRST_UNSUPPORTED_PAUSE: Duration = Duration::from_secs(5);
const MAX_UNSUPPORTED_PAUSE: Duration = Duration::from_secs(600);

/// The pause that the receiver asked for, if any.
pub(super) fn requested_pause(verdict: Verdict) -> Option<Duration> {
    if let Verdict::Retry(Some(pause)) = verdict { Some(pause.min(MAX_REQUESTED_PAUSE)) } else { None }
}

/// How long a receiver is left alone that has said `refusals` times in a row that it has no such service.
pub(super) fn unsupported_pause(refusals: u32) -> Option<Duration> {
    Some((FIRST_UNSUPPORTED_PAUSE * (1 << refusals.checked_sub(2)?.min(16))).min(MAX_UNSUPPORTED_PAUSE))
}

/// Between half and all of a time that doubles with each failure.
fn backoff(first: Duration, failures: u32) -> Duration {
    // Forked workers inherit the hasher's keys, so their ids set them apart.
    let random = RandomState::new().hash_one(std::process::id()) as u16;
    let ceiling = (first * (1 << failures.saturating_sub(1).min(16))).min(MAX_BACKOFF);
    ceiling.mul_f64(0.5 + f64::from(random) / f64::from(u16::MAX) / 2.0)
}

/// The failures of one request.
#[derive(Default)]
pub(super) struct Attempts {
    failures: u32,
    closing_failures: u32,
    /// Broken connections in a row.
    lost_connections: u32,
    suspect_failures: u32,
    failing_since: Option<Instant>,
}

impl Attempts {
    /// Whether to send an empty request first, to tell a request that breaks connections from an outage in which
    /// all of them break, as at a port forwarder with nothing behind it. An outage must lose nothing.
    pub fn wants_probe(&self) -> bool {
        self.lost_connections >= 2
    }

    /// Whether the request has begun to look like the cause of its failures.
    pub fn is_suspect(&self) -> bool {
        self.suspect_failures > 0
    }

    /// Notes a failure, and makes it final if the request itself seems to be at fault.
    pub fn record_failure(&mut self, failure: Failure, was_probe_answered: bool, now: Instant) -> Failure {
        let is_connection_lost = failure.is_connection_lost();
        self.failures = self.failures.saturating_add(1);
        self.lost_connections = if is_connection_lost { self.lost_connections.saturating_add(1) } else { 0 };
        self.suspect_failures =
            if is_connection_lost && was_probe_answered { self.suspect_failures + 1 } else { 0 };
        self.failing_since =
            (failure.verdict == Verdict::Retry(None)).then(|| self.failing_since.unwrap_or(now));
        let why = if self.suspect_failures >= MAX_SUSPECT_FAILURES {
            "the receiver takes an empty request and hangs up on this one, perhaps for its size"
        } else if self.failing_since.is_some_and(|since| now - since >= MAX_FAILING_TIME) {
            "one request has failed for five minutes"
        } else {
            return failure;
        };
        Failure::new(Verdict::Rejected, &failure.cause, format_args!("{why} ({failure})"))
    }

    /// How long to wait before the next attempt, if there is to be one. `consecutive_failures` counts the failures of
    /// the request's signal, so that a new request does not begin the back-off anew.
    pub fn delay(
        &mut self,
        verdict: Verdict,
        consecutive_failures: u32,
        is_closing: bool,
    ) -> Option<Duration> {
        self.closing_failures += u32::from(is_closing);
        match verdict {
            Verdict::Rejected | Verdict::Unsupported => None,
            _ if !is_closing => Some(backoff(FIRST_BACKOFF, self.failures.max(consecutive_failures))),
            Verdict::Retry(_) if self.closing_failures < MAX_CLOSING_ATTEMPTS => {
                Some(backoff(CLOSING_BACKOFF, self.closing_failures))
            }
            // An exit is not held for a receiver that is not there.
            Verdict::Retry(_) | Verdict::Unreachable => None,
        }
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use super::*;

    #[test]
    fn the_wait_doubles_up_to_five_seconds_with_jitter() {
        for (consecutive_failures, max) in
            [(1, 200), (2, 400), (3, 800), (5, 3_200), (6, 5_000), (u32::MAX, 5_000)]
        {
            let delay =
                |_| Attempts::default().delay(Verdict::Unreachable, consecutive_failures, false).unwrap();
            let delays: HashSet<_> = (0..100).map(delay).collect();
            assert!(delays.len() > 50);
            assert!(delays.iter().all(|delay| (max / 2..=max).contains(&delay.as_millis())), "{delays:?}");
        }
    }

    #[test]
    fn no_pause_exceeds_its_limit() {
        let requested = |seconds| requested_pause(Verdict::Retry(Some(Duration::from_secs(seconds))));
        assert_eq!([7, 3_000, u64::MAX].map(|it| requested(it).unwrap().as_secs()), [7, 300, 300]);
        let pauses = [1, 2, 3, 100, u32::MAX].map(|it| unsupported_pause(it).map(|pause| pause.as_secs()));
        assert_eq!(pauses, [None, Some(5), Some(10), Some(600), Some(600)]);
    }

    /// The minute in which a request that fails once a minute is given up.
    fn minutes_until_given_up(verdicts: &[Verdict]) -> Option<usize> {
        let (mut attempts, start) = (Attempts::default(), Instant::now());
        (0..60).zip(verdicts.iter().cycle()).position(|(minute, &verdict)| {
            let now = start + Duration::from_secs(60 * minute);
            !attempts.record_failure(Failure::new(verdict, "cause", ""), false, now).verdict.is_retryable()
        })
    }

    #[test]
    fn only_an_absent_or_throttling_receiver_is_waited_for_without_end() {
        assert_eq!(minutes_until_given_up(&[Verdict::Retry(None)]), Some(5));
        assert_eq!(minutes_until_given_up(&[Verdict::Unreachable]), None);
        assert_eq!(minutes_until_given_up(&[Verdict::Retry(Some(Duration::from_secs(60)))]), None);
        assert_eq!(minutes_until_given_up(&[Verdict::Retry(None), Verdict::Unreachable]), None);
    }
}
