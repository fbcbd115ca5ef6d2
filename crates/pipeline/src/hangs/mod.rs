//! Notices waits that outlast the timeout, and reports them while they last.

mod streams;
mod wait;

use std::collections::BTreeMap;

use rocm_otel_model::names::metric;
use rocm_otel_model::{Attributes, Blocked, Data, Metric, Number, Point, ProgressEvent, Repair, Stream};
use rustc_hash::{FxHashMap, FxHashSet};

use self::streams::Streams;
use self::wait::Wait;
pub use self::wait::{Cause, Hang};
use crate::clock::seconds;
use crate::collectives::{CollectiveBatch, Collectives};
use crate::metrics::Metrics;
use crate::output::Output;
use crate::scopes::Scopes;

/// More than this many at once would add no information.
const MAX_HANGS: usize = 64;
/// How many communicators a hang lists.
const MAX_COMMUNICATORS: usize = 32;

/// What is stuck. A wait that is detected in several ways is one hang.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Subject {
    Stream(Stream),
    Thread(u32),
}

type Waits = BTreeMap<Subject, Wait>;

struct Reported {
    id: u32,
    wait: Wait,
    series: Attributes,
    /// The age at which it gets another span.
    next: u64,
}

#[derive(Default)]
pub(crate) struct Hangs {
    pub(crate) streams: Streams,
    blocked: Vec<Blocked>,
    polled: Option<u64>,
    current: BTreeMap<Subject, Reported>,
    /// The series of the hangs that have lately ended, and when. Their value is zero.
    ended: Vec<(Attributes, u64)>,
    last_id: u32,
    /// How many there were past the limit at the last check.
    unreported: usize,
}

/// What a check for hangs has found.
#[derive(Default)]
pub struct HangCheck {
    /// The streams to query for whether they are busy.
    pub possibly_hung: Vec<Stream>,
    /// Whether a hang has begun, aged or ended, which should be exported at once.
    pub has_changed: bool,
}

impl Hangs {
    pub(crate) fn accept(&mut self, event: ProgressEvent, out: &mut Output) {
        match event {
            ProgressEvent::Queued { thread, stream, kernel } => {
                out.metrics.repaired(Repair::HangOverflow, self.streams.make_room(stream) as u64);
                self.streams.queued(stream, thread, kernel, out.clock.now());
            }
            ProgressEvent::Polled => self.polled = Some(out.clock.now()),
            ProgressEvent::Blocked(blocked) => self.blocked.push(*blocked),
            ProgressEvent::Probed { stream, busy, time } => self.streams.probed(stream, busy, time),
            ProgressEvent::Unreachable(stream) => self.streams.unreachable(stream),
        }
    }

    /// Whether, as of this tick, `thread` is still in a collective's call that it had entered by `time`.
    pub(crate) fn is_in_collective(&self, thread: u32, time: u64) -> bool {
        self.blocked.iter().any(|it| it.thread == thread && it.collective.is_some() && it.since <= time)
    }

    pub(crate) fn watch(
        &mut self,
        timeout: Option<u64>,
        collectives: &mut Collectives,
        scopes: &mut Scopes,
        out: &mut Output,
    ) -> HangCheck {
        let (now, mut waits, mut possibly_hung) = (out.clock.now(), BTreeMap::new(), Vec::new());
        collectives.communicators.set_entered(self.blocked.iter().filter_map(|it| it.collective));
        if let Some(timeout) = timeout {
            let polling = self.polled.is_some_and(|polled| now.saturating_sub(polled) < timeout);
            waits = self.overdue_collectives(collectives, now, now.saturating_sub(timeout));
            self.add_overdue_calls(&mut waits, polling, now.saturating_sub(timeout), scopes);
            let busy: FxHashSet<_> = collectives.unfinished().filter_map(|batch| batch.stream).collect();
            possibly_hung =
                self.streams.possibly_hung(now, timeout, |stream| polling || busy.contains(&stream));
        }
        self.blocked.clear();
        HangCheck { possibly_hung, has_changed: self.report(waits, collectives, scopes, out) }
    }

    /// The oldest unfinished collective of each stream, if the stream has made no progress since `limit`.
    fn overdue_collectives(&self, collectives: &Collectives, now: u64, limit: u64) -> Waits {
        let mut oldest: FxHashMap<Option<Stream>, &CollectiveBatch> = FxHashMap::default();
        for batch in collectives.unfinished().filter(|batch| batch.since <= limit) {
            if batch.communicator().is_none_or(|it| collectives.communicators.was_open(it, now)) {
                let known = oldest.entry(batch.stream).or_insert(batch);
                *known = if batch.since < known.since { batch } else { known };
            }
        }
        let overdue = oldest.into_iter().filter_map(|(stream, batch)| {
            let progress = stream.and_then(|it| self.streams.0.get(&it)).map_or(0, |state| state.progress);
            let subject = stream.map_or(Subject::Thread(batch.thread), Subject::Stream);
            (progress <= limit).then(|| (subject, Wait::of(batch, batch.since.max(progress))))
        });
        overdue.collect()
    }

    /// Adds the calls that have blocked since `limit`, and if the program is `polling`, the streams stalled since then.
    fn add_overdue_calls(&self, waits: &mut Waits, polling: bool, limit: u64, scopes: &Scopes) {
        for &Blocked { thread, function, since, stream, collective } in
            self.blocked.iter().filter(|it| it.since <= limit)
        {
            // A call that names no stream is taken to wait for whichever is stuck.
            let covers =
                |wait: &&mut Wait| collective.is_none() && (stream.is_none() || wait.stream == stream);
            if let Some(wait) = waits.values_mut().filter(covers).min_by_key(|wait| wait.since) {
                wait.call.get_or_insert(function);
                continue;
            }
            let queues_work = collective.is_none_or(|key| key.pattern.is_transfer());
            let stream = stream.or_else(|| self.streams.last_of(thread).filter(|_| queues_work));
            let subject =
                stream.map(Subject::Stream).filter(|it| collective.is_none() && !waits.contains_key(it));
            let cause = if collective.is_some() { Cause::Collective } else { Cause::Synchronization };
            let (call, collective) = (Some(function), collective.map(|key| (function, key, None)));
            let (subject, scope) = (subject.unwrap_or(Subject::Thread(thread)), scopes.scope_of(thread));
            waits.insert(subject, Wait { cause, since, thread, scope, stream, call, collective });
        }
        for (&stream, state) in self.streams.0.iter().filter(|_| polling) {
            if let Some(since) = state.stalled.filter(|since| *since <= limit) {
                let (thread, scope, cause) = (state.thread, scopes.scope_of(state.thread), Cause::NoProgress);
                let wait =
                    Wait { cause, since, thread, scope, stream: Some(stream), call: None, collective: None };
                waits.entry(Subject::Stream(stream)).or_insert(wait);
            }
        }
    }

    /// Makes `waits` the current hangs, and exports those that are new or have doubled their age. Says
    /// whether any was exported or has ended.
    fn report(
        &mut self,
        waits: Waits,
        collectives: &mut Collectives,
        scopes: &mut Scopes,
        out: &mut Output,
    ) -> bool {
        let (now, mut before, mut has_changed) = (out.clock.now(), std::mem::take(&mut self.current), false);
        let unreported = waits.len().saturating_sub(MAX_HANGS);
        let further = unreported.saturating_sub(std::mem::replace(&mut self.unreported, unreported));
        out.metrics.repaired(Repair::HangOverflow, further as u64);
        // The oldest is the likeliest cause of the others.
        let mut waits: Vec<_> = waits.into_iter().collect();
        if unreported > 0 {
            waits.sort_by_key(|(_, wait)| wait.since);
        }
        for (subject, wait) in waits.into_iter().take(MAX_HANGS) {
            let (old, series) = (before.remove(&subject), wait.series(&mut out.metrics.gpus));
            self.last_id = self.last_id.wrapping_add(old.is_none().into());
            let (id, mut next) = old.as_ref().map_or((self.last_id, 0), |old| (old.id, old.next));
            // A hang that is now detected in another way has another series, and the old one has to end.
            self.ended.extend(old.filter(|old| old.series != series).map(|old| (old.series, now)));
            let age = now.saturating_sub(wait.since);
            if age >= next {
                (next, has_changed) = (2 * age, true);
                collectives.export_hung(wait.stream, &mut out.spans);
                wait.export(id, self.describe(&wait, collectives, out), scopes, out);
            }
            self.current.insert(subject, Reported { id, wait, series, next });
        }
        has_changed |= !before.is_empty();
        self.ended.extend(before.into_values().map(|old| (old.series, now)));
        self.ended.drain(..self.ended.len().saturating_sub(MAX_HANGS));
        has_changed
    }

    pub(crate) fn current(&self, collectives: &Collectives, out: &Output) -> Vec<Hang> {
        self.current.values().map(|it| self.describe(&it.wait, collectives, out)).collect()
    }

    fn describe(&self, wait: &Wait, collectives: &Collectives, out: &Output) -> Hang {
        let kernels =
            wait.stream.and_then(|it| self.streams.0.get(&it)).into_iter().flat_map(|it| &it.kernels);
        let function = wait.collective.map(|(function, ..)| function).or(wait.call);
        Hang {
            awaited: function.map_or("gpu", |function| function.as_str()),
            cause: wait.cause,
            seconds: seconds(out.clock.now().saturating_sub(wait.since)),
            stream: wait.stream,
            sequence: wait.collective.and_then(|(_, key, _)| key.sequence).map(u64::from),
            last_kernels: kernels.map(|kernel| kernel.kernel(&out.metrics.namer).short.to_string()).collect(),
            communicators: collectives.communicators.lines(MAX_COMMUNICATORS),
        }
    }

    /// A series for each hang, which is 0 for a while after its end.
    pub(crate) fn gauge(&mut self, now: u64, metrics: &Metrics) -> Metric {
        let current =
            self.current.values().map(|it| (&it.series, seconds(now.saturating_sub(it.wait.since))));
        let mut points: Vec<Point<Number>> = Vec::new();
        for (series, age) in current.chain(self.ended.iter().map(|(series, _)| (series, 0.0))) {
            match points.iter_mut().find(|point| *point.attributes == *series) {
                Some(Point { value: Number::Float(longest), .. }) => *longest = longest.max(age),
                _ => points.push(Point::new(series.clone(), Number::Float(age))),
            }
        }
        self.ended.retain(|(_, ended)| now.saturating_sub(*ended) < metrics.linger);
        let description = "How long a wait that has outlasted the hang timeout has lasted";
        Metric::new(metric::HANG_DURATION, "s", description, Data::Gauge(points))
    }
}

#[cfg(test)]
mod tests {
    use rocm_otel_model::{CollectiveRecord, Communicator, SECOND, Symbol};

    use super::*;
    use crate::testing::*;

    #[test]
    fn a_blocked_call_is_a_hang_from_the_timeout_until_it_returns_and_lists_few_communicators() {
        let (mut hangs, mut collectives) = (Hangs::default(), Collectives::default());
        let (mut scopes, mut out) = (Scopes::default(), output());
        for id in 0..10 * MAX_COMMUNICATORS as u64 {
            collectives.accept(
                CollectiveRecord::Opened(Communicator { id, rank: 0, size: None }),
                &mut scopes,
                &mut out,
            );
        }
        let blocked = Blocked {
            thread: 1,
            function: Symbol::unknown(),
            since: NOW,
            stream: Some(STREAM),
            collective: None,
        };
        let mut check = |seconds: u64, is_blocked: bool| {
            out.set_time(NOW + seconds * SECOND);
            if is_blocked {
                hangs.accept(ProgressEvent::Blocked(Box::new(blocked)), &mut out);
            }
            let changed = hangs.watch(Some(10 * SECOND), &mut collectives, &mut scopes, &mut out).has_changed;
            (
                changed,
                hangs.current(&collectives, &out).first().map(|it| it.communicators.len()),
                out.spans.len(),
            )
        };
        assert_eq!(check(9, true), (false, None, 0));
        assert_eq!(check(10, true), (true, Some(MAX_COMMUNICATORS), 1));
        assert_eq!(check(19, true), (false, Some(MAX_COMMUNICATORS), 1));
        assert_eq!(check(20, false), (true, None, 1));
    }

    #[test]
    fn stalled_streams_that_are_evicted_are_counted() {
        let (mut hangs, mut out) = (Hangs::default(), output());
        for stream in (0..40_960).map(|id| Stream { device: 0, id }) {
            hangs.accept(ProgressEvent::Queued { thread: 1, stream, kernel: None }, &mut out);
            hangs.accept(ProgressEvent::Probed { stream, busy: true, time: NOW }, &mut out);
        }
        assert_eq!((hangs.streams.0.len(), out.repairs(Repair::HangOverflow)), (4_096, 40_960 - 4_096));
    }
}
