//! Notices waits that outlast the timeout, and reports them while they last. `docs/hangs.md` has the rules.

mod describe;
mod streams;

use std::collections::BTreeMap;

use rocm_otel_model::{
    Blocked, CollectiveKey, ExecutedBy, ProgressEvent, Repair, Scope, SpanRef, Stream, Symbol,
};
use rustc_hash::{FxHashMap, FxHashSet};

pub use self::describe::Hang;
use self::streams::Streams;
use crate::Pipeline;
use crate::collectives::CollectiveBatch;

/// More than this many at once tell nothing new.
const MAX_HANGS: usize = 64;

rocm_otel_model::named_enum! {
    /// The values of `rocm.hang.cause`.
    Cause {
        /// A collective has not finished.
        Collective = "collective",
        /// A call has not returned.
        Synchronization = "synchronization",
        /// A stream is busy and shows no progress, while the program polls.
        NoProgress = "no_progress",
    }
}

/// What is stuck. One wait can show in several ways, and is one hang.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Subject {
    Stream(u16, u32),
    Thread(u32),
}

impl From<Stream> for Subject {
    fn from(stream: Stream) -> Self {
        Self::Stream(stream.device, stream.id)
    }
}

/// A wait that has outlasted the timeout.
#[derive(Clone, Copy)]
struct Wait {
    cause: Cause,
    since: u64,
    thread: u32,
    scope: Scope,
    stream: Option<Stream>,
    /// The call that a thread is in.
    call: Option<Symbol>,
    /// The oldest collective that has not finished: its function, which it is, and its span.
    collective: Option<(Symbol, CollectiveKey, Option<SpanRef>)>,
}

impl Wait {
    /// What its gauge's attributes depend on.
    fn series(&self) -> impl PartialEq + use<> {
        (self.cause, self.stream, self.collective.map(|(_, it, _)| (it.pattern, it.communicator)))
    }

    fn of(flight: &CollectiveBatch, since: u64) -> Self {
        let first = flight.members.first().map(|it| (it.call.function, it.call.position, it.exported));
        let CollectiveBatch { thread, scope, stream, .. } = *flight;
        Self { cause: Cause::Collective, since, thread, scope, stream, call: None, collective: first }
    }
}

struct Reported {
    id: u32,
    wait: Wait,
    /// The age at which it gets another span.
    next: u64,
}

#[derive(Default)]
pub(crate) struct Hangs {
    streams: Streams,
    blocked: Vec<Blocked>,
    polled: Option<u64>,
    current: BTreeMap<Subject, Reported>,
    /// Those that have lately ended, and when, whose gauges are zero.
    ended: Vec<(Wait, u64)>,
    last_id: u32,
    /// How many there were past the limit at the last look.
    unreported: usize,
}

impl Hangs {
    /// Timed work on a stream has ended.
    #[inline]
    pub(crate) fn progressed(&mut self, stream: Stream, time: u64) {
        self.streams.progressed(stream, time);
    }

    /// Whether, as of this turn, `thread` is still in a collective's call that it had entered by `time`.
    pub(crate) fn is_in_collective(&self, thread: u32, time: u64) -> bool {
        self.blocked.iter().any(|it| it.thread == thread && it.collective.is_some() && it.since <= time)
    }
}

/// What a look for hangs has found.
#[derive(Default)]
pub struct Watch {
    /// The streams to ask whether they are busy.
    pub suspects: Vec<Stream>,
    /// Whether a hang has begun, aged or ended, which should be exported at once.
    pub news: bool,
}

impl Pipeline {
    pub(crate) fn event(&mut self, event: ProgressEvent) {
        let (hangs, now) = (&mut self.hangs, self.clock.now());
        match event {
            ProgressEvent::Queued { thread, stream, kernel } => {
                if let stalled @ 1.. = hangs.streams.make_room(stream) {
                    self.metrics.repaired(Repair::HangOverflow, stalled as u64);
                }
                hangs.streams.queued(stream, thread, kernel, now);
            }
            ProgressEvent::Polled => hangs.polled = Some(now),
            ProgressEvent::Blocked(blocked) => hangs.blocked.push(*blocked),
            ProgressEvent::Probed { stream, busy, time } => hangs.streams.probed(stream, busy, time),
            ProgressEvent::Unreachable(stream) => hangs.streams.unreachable(stream),
        }
    }

    /// Looks for waits that have lasted `timeout`, or for none. Call it after each run of records.
    pub fn watch(&mut self, timeout: Option<u64>) -> Watch {
        let (now, blocked) = (self.clock.now(), std::mem::take(&mut self.hangs.blocked));
        self.collectives.communicators.set_entered(blocked.iter().filter_map(|it| it.collective));
        let polling = |timeout| self.hangs.polled.is_some_and(|polled| now.saturating_sub(polled) < timeout);
        let Some((timeout, polling)) = timeout.map(|timeout| (timeout, polling(timeout))) else {
            return Watch { suspects: Vec::new(), news: self.report(BTreeMap::new()) };
        };
        let waits = self.overdue(&blocked, polling, now.saturating_sub(timeout));
        let flying: FxHashSet<_> =
            self.collectives.flights.values().filter_map(|flight| flight.stream).collect();
        let suspects =
            self.hangs.streams.suspects(now, timeout, |stream| polling || flying.contains(&stream));
        Watch { suspects, news: self.report(waits) }
    }

    /// The waits that began by `limit`.
    fn overdue(&self, blocked: &[Blocked], polling: bool, limit: u64) -> BTreeMap<Subject, Wait> {
        let (streams, collectives) = (&self.hangs.streams.0, &self.collectives);
        let promised = |flight: &&CollectiveBatch| {
            flight.members.iter().any(|it| it.call.executed_by == ExecutedBy::Promised)
        };
        let open = |flight: &&CollectiveBatch| {
            flight.communicator().is_none_or(|it| collectives.communicators.was_open(it, self.clock.now()))
        };
        let mut oldest: FxHashMap<Option<Stream>, &CollectiveBatch> = FxHashMap::default();
        for flight in collectives.flights.values().chain(collectives.unlaunched.iter().filter(promised)) {
            if flight.since <= limit && open(&flight) {
                let known = oldest.entry(flight.stream).or_insert(flight);
                *known = if flight.since < known.since { flight } else { known };
            }
        }
        let mut waits = BTreeMap::new();
        for (stream, flight) in oldest {
            // A collective that is queued behind work that moves is not stuck.
            let progress = stream.and_then(|stream| streams.get(&stream)).map_or(0, |state| state.progress);
            if progress <= limit {
                let subject = stream.map_or(Subject::Thread(flight.thread), Subject::from);
                waits.insert(subject, Wait::of(flight, flight.since.max(progress)));
            }
        }
        for &Blocked { thread, function, since, stream, collective } in
            blocked.iter().filter(|it| it.since <= limit)
        {
            // A call that names no stream is taken to wait for whichever is stuck.
            let covers =
                |wait: &&mut Wait| collective.is_none() && (stream.is_none() || wait.stream == stream);
            if let Some(wait) = waits.values_mut().filter(covers).min_by_key(|wait| wait.since) {
                wait.call.get_or_insert(function);
                continue;
            }
            let queues_work = collective.is_none_or(|position| position.pattern.is_transfer());
            let stream = stream.or_else(|| self.last_stream_of(thread).filter(|_| queues_work));
            let (cause, subject) = match (collective, stream) {
                (None, Some(stream)) if !waits.contains_key(&stream.into()) => {
                    (Cause::Synchronization, stream.into())
                }
                (None, _) => (Cause::Synchronization, Subject::Thread(thread)),
                (Some(_), _) => (Cause::Collective, Subject::Thread(thread)),
            };
            let collective = collective.map(|position| (function, position, None));
            let (scope, call) = (self.scope_of(thread), Some(function));
            waits.insert(subject, Wait { cause, since, thread, scope, stream, call, collective });
        }
        for (&stream, state) in streams.iter().filter(|_| polling) {
            if let Some(since) = state.stalled.filter(|since| *since <= limit) {
                let (thread, scope, cause) = (state.thread, self.scope_of(state.thread), Cause::NoProgress);
                let wait =
                    Wait { cause, since, thread, scope, stream: Some(stream), call: None, collective: None };
                waits.entry(stream.into()).or_insert(wait);
            }
        }
        waits
    }

    /// The stream that a thread has most likely been waiting for, if its call does not say.
    fn last_stream_of(&self, thread: u32) -> Option<Stream> {
        let own = self.hangs.streams.0.iter().filter(|(_, state)| state.thread == thread);
        own.max_by_key(|(_, state)| (state.stalled.is_some(), state.queued)).map(|(stream, _)| *stream)
    }

    /// Makes `waits` the current hangs, and exports those that are new or have doubled their age. Says
    /// whether there is any news.
    fn report(&mut self, waits: BTreeMap<Subject, Wait>) -> bool {
        let (now, mut before) = (self.clock.now(), std::mem::take(&mut self.hangs.current));
        let mut news = false;
        let unreported = waits.len().saturating_sub(MAX_HANGS);
        let further = unreported.saturating_sub(std::mem::replace(&mut self.hangs.unreported, unreported));
        if further > 0 {
            self.metrics.repaired(Repair::HangOverflow, further as u64);
        }
        // The oldest is the likeliest cause of the others.
        let mut waits: Vec<_> = waits.into_iter().collect();
        if unreported > 0 {
            waits.sort_by_key(|(_, wait)| wait.since);
        }
        for (subject, wait) in waits.into_iter().take(MAX_HANGS) {
            let old = before.remove(&subject);
            // A hang that now shows in another way has another series, and the old one has to end.
            if let Some(old) = old.as_ref().filter(|old| old.wait.series() != wait.series()) {
                self.hangs.ended.push((old.wait, now));
            }
            let (id, mut next) = old.map(|old| (old.id, old.next)).unwrap_or_else(|| {
                self.hangs.last_id = self.hangs.last_id.wrapping_add(1);
                (self.hangs.last_id, 0)
            });
            let age = now.saturating_sub(wait.since);
            if age >= next {
                (next, news) = (2 * age, true);
                self.export_hang(id, &wait);
            }
            self.hangs.current.insert(subject, Reported { id, wait, next });
        }
        news |= !before.is_empty();
        let ended = &mut self.hangs.ended;
        ended.extend(before.into_values().map(|old| (old.wait, now)));
        ended.drain(..ended.len().saturating_sub(MAX_HANGS));
        news
    }
}
