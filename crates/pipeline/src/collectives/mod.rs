//! Puts a communication library's calls together with the launches of its kernels.
//!
//! A collective is sampled by its sequence number, which may be known only after its launch. So launches
//! are held until a call claims them, and then go under its span if that is exported.

mod batch;
mod communicators;
mod place;

use rocm_otel_model::{
    Annotation, AnnotationKind, Call, Collective, CollectiveGroup, CollectiveRecord, Communicator,
    CorrelationId, Device, ExecutedBy, Export, Method, Metric, Outcome, Repair, SECOND, SpanRef, SpanType,
};
use rustc_hash::FxHashMap;

pub(crate) use self::batch::CollectiveBatch;
use self::batch::Member;
use self::communicators::Communicators;
use crate::Pipeline;
use crate::metrics::Reader;
use crate::spans::Parent;

/// A claim follows its launch at once, or from another thread a turn later.
const CLAIM_WITHIN: u64 = SECOND / 2;
const MAX_HELD: usize = 1_024;
/// How long calls wait for a launch that is only possible.
const POSSIBLE_FOR: u64 = 10 * SECOND;
const MAX_UNLAUNCHED: usize = 1_024;

/// A launch that no call has claimed yet.
struct Held {
    call: Call,
    /// The last turn in which it can't be given up.
    tick: u64,
    /// The communicator that it serves, if that has been told.
    serves: Option<(Communicator, Option<Method>)>,
}

#[derive(Default)]
pub(crate) struct Collectives {
    held: Vec<Held>,
    /// By launch.
    pub(crate) flights: FxHashMap<CorrelationId, CollectiveBatch>,
    /// Calls that returned before their launch, oldest first.
    pub(crate) unlaunched: Vec<CollectiveBatch>,
    pub(crate) communicators: Communicators,
}

impl Collectives {
    /// Whether a launch that returned before `time` is held, whose kernel the waiting room does not know of.
    pub(crate) fn holds_launch_before(&self, time: u64) -> bool {
        self.held.iter().any(|held| held.call.end <= time)
    }
}

impl Pipeline {
    pub(crate) fn collective(&mut self, record: CollectiveRecord) {
        match record {
            CollectiveRecord::Opened(communicator) => {
                if !self.collectives.communicators.open(communicator) {
                    self.metrics.repaired(Repair::CommunicatorOverflow, 1);
                }
            }
            CollectiveRecord::Closed(communicator) => {
                self.collectives.communicators.close(communicator, self.clock.now());
            }
            CollectiveRecord::Launch(call) => {
                if self.collectives.held.len() >= MAX_HELD {
                    self.metrics.repaired(Repair::UnmatchedCollective, self.collectives.held.len() as u64);
                    self.release_launches(|_| true);
                }
                self.collectives.held.push(Held { call: *call, tick: self.tick, serves: None });
            }
            CollectiveRecord::CollectiveGroup(exchange) => self.exchange(&exchange),
            CollectiveRecord::Served { communicator, launch, method } => {
                for held in self.collectives.held.iter_mut().filter(|held| held.call.id == launch) {
                    held.serves = Some((communicator, method));
                }
                self.serve();
            }
            CollectiveRecord::Unseen { communicator, time, captured } => {
                self.collectives.communicators.note_unseen(communicator, time, captured);
            }
        }
    }

    fn exchange(&mut self, CollectiveGroup { thread, head, members, opens_unit }: &CollectiveGroup) {
        let thread = *thread;
        // What the call did meanwhile went under a range that stood in for it, and its launches go there too.
        let range = self.take_range(thread, head.id).or_else(|| {
            let Collective { id, start: time, export, .. } =
                Some(*head).filter(|head| head.export != Export::No)?;
            let (kind, text, opens_unit) = (AnnotationKind::Push, String::new(), *opens_unit);
            self.annotate(Annotation { id, kind, text, thread, time, export, opens_unit });
            self.take_range(thread, id)
        });
        let (placement, home) = range.map(|range| self.settle(range, head, thread)).unzip();
        let mut flights: Vec<(ExecutedBy, CollectiveBatch)> = Vec::new();
        for (call, placement) in members.iter().map(|call| (call, None)).chain([(head, placement)]) {
            let span = self.collective_span(call, thread, placement, home.as_ref());
            let exported =
                span.as_ref().map(|span| SpanRef { trace_id: span.trace_id, span_id: span.span_id });
            let member = Member { call: *call, exported, span };
            let joins = |(executed_by, flight): &&mut (ExecutedBy, CollectiveBatch)| {
                *executed_by == call.executed_by && flight.communicator() == call.position.communicator
            };
            match flights.iter_mut().rev().find(joins) {
                Some((_, flight)) => flight.members.push(member),
                None => {
                    let (scope, home, grouped) = (self.scope_of(thread), home.clone(), !members.is_empty());
                    let members = vec![member];
                    let flight = CollectiveBatch {
                        members,
                        grouped,
                        home,
                        thread,
                        scope,
                        stream: None,
                        since: head.end,
                    };
                    flights.push((call.executed_by, flight));
                }
            }
        }
        for (executed_by, mut flight) in flights {
            let held = &mut self.collectives.held;
            let place = held.iter().position(|held| executed_by == ExecutedBy::Launch(held.call.id));
            match (place.map(|place| held.remove(place).call), executed_by) {
                (Some(launch), _) => self.take_off(flight, launch),
                (None, ExecutedBy::Promised | ExecutedBy::Possible) => {
                    flight.since = head.start;
                    self.collectives.unlaunched.push(flight);
                }
                (None, _) => self.forgo(flight),
            }
        }
        let is_own = |held: &mut Held| held.call.thread == thread && held.call.start >= head.start;
        for Held { call, .. } in self.collectives.held.extract_if(.., is_own).collect::<Vec<_>>() {
            self.launch_under(call, home.as_ref(), head.export);
        }
        self.serve();
    }

    fn count_flight(&mut self, flight: &CollectiveBatch) {
        let gpu = flight.stream.map(|stream| self.metrics.gpus.find(Device::Ordinal(stream.device)));
        for Member { call, .. } in &flight.members {
            let ran = call.position.pattern.is_transfer()
                && call.error.is_none()
                && call.executed_by != ExecutedBy::Graph;
            if let Some(communicator) = call.position.communicator.filter(|_| ran) {
                let kind = (communicator, call.position.pattern, call.bytes());
                self.metrics.collectives.called((&self.metrics.gpus, self.metrics.since), gpu, kind);
            }
        }
    }

    /// Ends calls for which no kernel will be seen.
    fn forgo(&mut self, flight: CollectiveBatch) {
        self.count_flight(&flight);
        self.land(flight, None);
    }

    fn take_off(&mut self, mut flight: CollectiveBatch, launch: Call) {
        (flight.stream, flight.since) = (launch.stream, launch.end);
        self.count_flight(&flight);
        let exported = flight.members.iter().find(|member| member.call.export != Export::No);
        let (home, export) = (flight.home.take(), exported.map_or(Export::No, |member| member.call.export));
        // The kernel's record may have come already.
        self.collectives.flights.insert(launch.id, flight);
        self.launch_under(launch, home.as_ref(), export);
    }

    /// Exports a launch if its unit is, or with the call that it serves, whose decision is `served`.
    fn launch_under(&mut self, mut launch: Call, home: Option<&Parent>, served: Export) {
        if home.is_some()
            && served != Export::No
            && !matches!(launch.export, Export::Forced | Export::Sampled { .. })
        {
            launch.export = served;
        }
        if launch.export == Export::No {
            self.counts[(SpanType::Api, Outcome::Skipped)] += 1;
            self.counts[(SpanType::Kernel, Outcome::Skipped)] += u64::from(launch.queued);
        }
        match home {
            Some(home) if launch.export != Export::No => self.call_under(&launch, home),
            _ => self.call(launch),
        }
    }

    /// Gives calls that returned without a launch the one that was made for them later.
    fn serve(&mut self) {
        let mut place = 0;
        while let Some(&Held { call, serves, .. }) = self.collectives.held.get(place) {
            let Some((communicator, method)) = serves else {
                place += 1;
                continue;
            };
            let waits = |flight: &mut CollectiveBatch| {
                flight.communicator() == Some(communicator) && flight.since <= call.start
            };
            let merged = self.collectives.unlaunched.extract_if(.., waits).reduce(|mut all, next| {
                all.members.extend(next.members);
                CollectiveBatch { grouped: true, home: all.home.or(next.home), ..all }
            });
            let Some(mut flight) = merged else {
                place += 1;
                continue;
            };
            if let (Some(method), [Member { span: Some(span), .. }]) = (method, flight.members.as_mut_slice())
            {
                span.body.attributes_mut().into_iter().for_each(|attributes| method.describe(attributes));
            }
            self.collectives.held.remove(place);
            self.take_off(flight, call);
        }
    }

    /// Treats the launches that `unclaimed` picks like any other.
    fn release_launches(&mut self, unclaimed: impl Fn(&Held) -> bool) {
        for Held { call, .. } in
            self.collectives.held.extract_if(.., |held| unclaimed(held)).collect::<Vec<_>>()
        {
            self.launch_under(call, None, Export::No);
        }
    }

    /// The thread's work is about to have another parent, so its launches can't wait for a claim.
    #[inline]
    pub(crate) fn release_launches_of(&mut self, thread: u32) {
        if !self.collectives.held.is_empty() {
            self.release_launches(|held| held.call.thread == thread && held.serves.is_none());
        }
    }

    /// Stops waiting for the claims and launches whose time is up by `now`.
    pub(crate) fn expire_claims(&mut self, now: u64) {
        let (tick, ending) = (self.tick, now == u64::MAX);
        for held in &mut self.collectives.held {
            // The claim comes when the call returns, and may be read a turn after that shows.
            if self.hangs.is_in_collective(held.call.thread, held.call.start) {
                held.tick = tick + 1;
            }
        }
        self.release_launches(|held| {
            ending || (held.tick < tick && now.saturating_sub(held.call.end) >= CLAIM_WITHIN)
        });
        let Collectives { unlaunched, communicators, .. } = &mut self.collectives;
        let crowded = unlaunched.len() > MAX_UNLAUNCHED;
        if crowded {
            self.metrics.repaired(Repair::UnmatchedCollective, unlaunched.len() as u64);
        }
        let hopeless = |flight: &mut CollectiveBatch| {
            let possible =
                flight.members.iter().all(|member| member.call.executed_by == ExecutedBy::Possible);
            // The launch may be read after the end of its communicator, which another thread tells.
            let gone = |it| !communicators.was_open(it, now.saturating_sub(CLAIM_WITHIN));
            let overdue = possible && now.saturating_sub(flight.since) >= POSSIBLE_FOR;
            let unseen = flight.communicator().and_then(|it| communicators.unseen(it));
            let unseen =
                unseen.filter(|(time, _)| flight.since <= *time && now - now.min(*time) >= CLAIM_WITHIN);
            if let Some((_, true)) = unseen {
                flight.members.iter_mut().for_each(|member| member.call.executed_by = ExecutedBy::Graph);
            }
            ending || crowded || overdue || unseen.is_some() || flight.communicator().is_none_or(gone)
        };
        for flight in unlaunched.extract_if(.., hopeless).collect::<Vec<_>>() {
            self.forgo(flight);
        }
    }

    /// Ends the collectives whose kernel's record is no longer awaited. If the process is `ending`, they
    /// have not finished.
    pub(crate) fn expire_flights(&mut self, ending: bool) {
        let awaited = |launch: &CorrelationId| self.room.calls.get(launch).is_some_and(|call| call.awaited);
        let over = self.collectives.flights.extract_if(|launch, _| !awaited(launch));
        for (_, mut flight) in over.collect::<Vec<_>>() {
            if ending {
                flight.spans().for_each(|span| self.spans.push(None, span));
            } else {
                self.land(flight, None);
            }
        }
        self.collectives.flights.shrink_to(self.collectives.flights.len() * 4);
    }

    /// The metrics of collectives.
    pub(crate) fn collective_metrics(&mut self, reader: Reader) -> Vec<Metric> {
        let (own, communicators) = (&mut self.metrics.collectives, &mut self.collectives.communicators);
        let metrics = own.collect(&self.metrics.gpus, reader).into_iter().chain(communicators.gauges());
        own.forget(&communicators.retire(self.clock.now().saturating_sub(self.linger)));
        metrics.filter(|metric| !metric.data.is_empty()).collect()
    }
}
