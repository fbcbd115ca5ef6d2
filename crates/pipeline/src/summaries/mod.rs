//! Sums up the work of each application span, of each step, and of each request that steps serve.

mod breakdown;
mod budget;
mod requests;
mod steps;
mod workload;

use rocm_otel_config::Settings;
use rocm_otel_model::{Attributes, Export, Repair, SECOND, Scope, SpanRef, SpanType, U56};
use rustc_hash::{FxHashMap, FxHashSet};

use self::breakdown::Breakdown;
use self::budget::{Candidate, SummaryBudget};
use self::requests::Requests;
use self::steps::Steps;
use self::workload::Workload;
use crate::Pipeline;
use crate::spans::{Body, LINK_BYTES, Parent, wire_bytes};

/// This long without work stands in for the end of a span that nobody reports.
const IDLE: u64 = 10 * SECOND;
/// A summary waits no longer than this for GPU work.
const MAX_WAIT: u64 = 60 * SECOND;
/// An owner that outlasts this is no request, and what its trace has no room for continues elsewhere.
const FOLD_PERIOD: u64 = 60 * SECOND;
/// In about 40 MiB.
const MAX_OPEN: usize = 65_536;
const MAX_LINKED: usize = 16_384;
/// The intervals that all breakdowns together may hold, in about 12 MiB.
const MAX_INTERVALS: usize = 500_000;

/// Whom work is done for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Owner {
    Span(SpanRef),
    Step(u32),
}

impl Owner {
    pub(crate) fn of(scope: Scope) -> Option<Self> {
        match scope {
            Scope::Span(context) if context.sampled => Some(Self::Span(context.span)),
            Scope::Step(serial) => Some(Self::Step(serial)),
            _ => None,
        }
    }
}

pub(crate) struct OpenSummary {
    pub(crate) work: Workload,
    pub(crate) home: Parent,
    /// Whether spans hang under it.
    pub(crate) has_children: bool,
    /// The latest decision on its calls.
    pub(crate) export: Export,
    ended: bool,
}

pub(crate) struct Summaries {
    pub(crate) open: FxHashMap<Owner, Box<OpenSummary>>,
    /// What the application linked its spans to, and when.
    links: FxHashMap<SpanRef, (Vec<SpanRef>, u64)>,
    /// The spans whose end was learned in this turn, and in the one before. Other threads' records of them
    /// may come a turn later.
    ends: [Vec<SpanRef>; 2],
    /// Whether the application has ever reported the end of a span.
    has_seen_an_end: bool,
    /// Until then, a span that seems new may be one whose summary was ended to make room.
    overflowed_until: u64,
    pub(crate) steps: Steps,
    requests: Requests,
    budget: SummaryBudget,
}

impl Summaries {
    pub(crate) fn new(settings: &Settings, now: u64) -> Self {
        Self {
            open: FxHashMap::default(),
            links: FxHashMap::default(),
            ends: Default::default(),
            has_seen_an_end: false,
            overflowed_until: 0,
            steps: Steps::default(),
            requests: Requests::default(),
            budget: SummaryBudget::new(settings.span_budget, now),
        }
    }

    pub(crate) fn span_ended(&mut self, span: SpanRef) {
        self.has_seen_an_end = true;
        self.ends[0].push(span);
    }

    /// Returns whether there was room.
    pub(crate) fn link(&mut self, span: SpanRef, links: Vec<SpanRef>, now: u64) -> bool {
        let room = self.links.len() < MAX_LINKED;
        if room {
            self.links.insert(span, (links, now));
        }
        room
    }
}

impl Pipeline {
    /// The summary that is under way for `scope`, begun if need be.
    #[inline(always)]
    pub(crate) fn open(&mut self, scope: Scope) -> Option<&mut OpenSummary> {
        Owner::of(scope).map(|owner| self.open_for(owner, scope))
    }

    fn open_for(&mut self, owner: Owner, scope: Scope) -> &mut OpenSummary {
        let now = self.clock.now();
        if self.summaries.open.len() >= MAX_OPEN && !self.summaries.open.contains_key(&owner) {
            self.make_room();
        }
        let open = self.summaries.open.entry(owner).or_insert_with(|| {
            let (span, state, threshold) = match scope {
                Scope::Span(context) => (context.span, context.state(), context.threshold.map(U56::get)),
                Scope::Step(serial) => (self.ids.of_step(serial), String::new(), None),
                Scope::Process => (self.ids.of_step(0), String::new(), None),
            };
            let home = Parent::new(span, &state, threshold, now + FOLD_PERIOD);
            let mut work = Workload::default();
            work.was_evicted = matches!(owner, Owner::Span(_)) && now < self.summaries.overflowed_until;
            Box::new(OpenSummary { work, home, has_children: false, export: Export::No, ended: false })
        });
        open.work.touched = now;
        open
    }

    /// Ends a quarter of the summaries: those of spans that are over, and then those longest without work.
    #[cold]
    fn make_room(&mut self) {
        let ending: FxHashSet<_> = self.summaries.ends.iter().flatten().copied().collect();
        let rank = |owner: &Owner, open: &OpenSummary| {
            let is_over = open.ended || matches!(owner, Owner::Span(span) if ending.contains(span));
            let is_early = !is_over || open.work.awaited > 0;
            ((matches!(owner, Owner::Step(_)), is_early, open.work.extent.map(|(_, end)| end)), *owner)
        };
        let mut ranked: Vec<_> = self.summaries.open.iter().map(|(owner, open)| rank(owner, open)).collect();
        ranked.sort_unstable_by_key(|(rank, _)| *rank);
        ranked.truncate(ranked.len().saturating_sub(MAX_OPEN * 3 / 4));
        for ((_, is_early, _), owner) in ranked {
            let Some(mut open) = self.summaries.open.remove(&owner) else { continue };
            match owner {
                Owner::Span(_) if is_early => {
                    open.work.was_evicted = true;
                    self.summaries.overflowed_until = self.clock.now() + IDLE;
                    self.summarise(*open);
                }
                Owner::Span(_) => self.summarise(*open),
                // There are this many only if their ends were dropped on the way.
                Owner::Step(_) => self.metrics.repaired(Repair::SummaryOverflow, 1),
            }
        }
    }

    /// The process has been idle for a while, with no thread in a span or a step. Unless it reports the ends of
    /// its spans, that stands in for them, since it may be killed at any time.
    pub fn rest(&mut self) {
        if !self.summaries.has_seen_an_end {
            self.summaries.open.values_mut().for_each(|open| open.ended = true);
            self.summaries.requests.end_all();
        }
    }

    /// Exports the summaries that are due. If `flushing`, ends count at once; with `all`, everything ends.
    pub(crate) fn close_summaries(&mut self, flushing: bool, all: bool) {
        let now = self.clock.now();
        self.settle_steps(flushing);
        let summaries = &mut self.summaries;
        for _ in 0..=usize::from(flushing) {
            summaries.ends.swap(0, 1);
            for span in std::mem::take(&mut summaries.ends[0]) {
                summaries.open.entry(Owner::Span(span)).and_modify(|open| open.ended = true);
                summaries.requests.end(span);
            }
        }
        let mut intervals = 0;
        let over = summaries.open.extract_if(|owner, open| {
            let OpenSummary { work, ended, .. } = &mut **open;
            intervals += work.breakdown.len();
            if intervals > MAX_INTERVALS {
                work.breakdown.settle(u64::MAX);
            }
            let idle = now.saturating_sub(work.touched);
            match owner {
                Owner::Span(_) => all || idle >= MAX_WAIT || (work.awaited == 0 && (*ended || idle >= IDLE)),
                // What came after its step had settled has nothing to join.
                Owner::Step(serial) => {
                    all || idle >= 60 * MAX_WAIT || (idle >= IDLE && summaries.steps.has_settled(*serial))
                }
            }
        });
        for (owner, open) in over.collect::<Vec<_>>() {
            if matches!(owner, Owner::Span(_)) {
                self.summarise(*open);
            }
        }
        let Summaries { requests, budget, links, open, .. } = &mut self.summaries;
        requests.close(now, all, &mut self.ids, |candidate, forced| {
            if !self.traces.spend_on_summary(candidate.summary.trace_id, 2 * wire_bytes(None), now) {
                budget.skip();
            } else if forced {
                candidate.export(&mut self.spans);
            } else {
                budget.offer(candidate);
            }
        });
        budget.choose(now, flushing, &mut self.spans, &mut self.counts);
        links.retain(|span, (_, given)| {
            now.saturating_sub(*given) < IDLE || open.contains_key(&Owner::Span(*span))
        });
    }

    fn count_overflow(&mut self, work: &Workload) {
        if work.has_overflowed() {
            self.metrics.repaired(Repair::SummaryOverflow, 1);
        }
    }

    fn summarise(&mut self, OpenSummary { work, home, export, .. }: OpenSummary) {
        let links = self.summaries.links.remove(&home.span).map(|(links, _)| links).unwrap_or_default();
        let Some((start, end)) = work.extent.filter(|_| work.has_calls()) else { return };
        self.count_overflow(&work);
        if !self.traces.spend_on_summary(
            home.span.trace_id,
            2 * wire_bytes(None) + links.len() as u32 * LINK_BYTES,
            self.clock.now(),
        ) {
            return self.summaries.budget.skip();
        }
        let (mut attributes, offset) = (Attributes::default(), self.clock.offset_at(start));
        // The span may have gone on after the last call that was seen, for all that is known here.
        let (whole, is_incomplete) = (work.is_whole(), self.gaps.overlap((start, self.clock.now())));
        work.describe(&mut attributes, end - start, &self.graphs, is_incomplete);
        let body = Body::described(SpanType::Summary, "gpu summary", attributes);
        let mut summary =
            home.place(export).span(self.ids.span(), (offset.unix(start), offset.unix(end)), body);
        summary.links = links.into_iter().map(SpanRef::link).collect();
        if whole {
            self.spans.push(None, summary);
        } else {
            self.summaries.budget.offer(Candidate { summary, steps: Vec::new() });
        }
    }
}
