//! Sums up the work of each application span, of each step, and of each request that steps serve.

mod breakdown;
mod budget;
mod contention;
mod evidence;
mod judge;
mod occupancy;
mod phase;
mod requests;
mod steps;
mod tail;
mod workload;

use std::rc::Rc;
use std::sync::Arc;

use rocm_otel_analysis::Unit;
use rocm_otel_config::Settings;
use rocm_otel_model::{
    Attributes, Export, Repair, Request, SECOND, Scope, SpanRef, SpanType, Stack, Step, StepInterval,
    StepOccurrence, Work, oldest,
};
use rustc_hash::{FxHashMap, FxHashSet};

use self::budget::{Candidate, SummaryBudget};
pub use self::judge::FindThrottled;
use self::judge::{Judge, UnitKind, Verdict};
use self::requests::Requests;
pub use self::steps::StepSpans;
use self::steps::Steps;
pub use self::tail::SlowSteps;
use self::tail::Tail;
use self::workload::{IDLE, MAX_WAIT, Workload};
use crate::correlate::Execution;
use crate::graphs::Graphs;
use crate::ids::HeldId;
use crate::output::Output;
use crate::size::{LINK_BYTES, SPAN_BYTES};
use crate::spans::{Body, HeldSpans, Parent};

/// For this long after an owner's first work, what its trace has no room for is folded. Later work goes to a new trace.
const FOLD_PERIOD: u64 = 60 * SECOND;
/// Summaries a second, however small the span budget is.
const MIN_RATE: u32 = 50;
/// This many take about 40 MiB.
const MAX_OPEN: usize = 65_536;
const MAX_LINKED: usize = 16_384;
/// The intervals that all breakdowns together may hold, in about 12 MiB.
const MAX_INTERVALS: usize = if cfg!(test) { 120_000 } else { 500_000 };

/// The application span or step that work is done for.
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
    pub(crate) as_parent: Parent,
    has_children: bool,
    /// The latest sampling decision on its calls.
    export: Export,
    /// Names its spans that are held.
    held: Option<HeldId>,
    ended: bool,
}

impl OpenSummary {
    /// Notes that a span is about to be placed under its owner.
    pub(crate) fn add_child(&mut self, export: Export) -> &Parent {
        self.has_children = true;
        if export.is_chosen() {
            self.export = export;
        }
        &self.as_parent
    }

    /// Names the unit in which a span is about to be held.
    pub(crate) fn hold(&mut self, spans: &mut HeldSpans) -> HeldId {
        *self.held.get_or_insert_with(|| spans.open(&self.as_parent))
    }
}

#[derive(Default)]
pub(crate) struct Summaries {
    pub(crate) open: FxHashMap<Owner, Box<OpenSummary>>,
    /// The summaries that were removed to make room, until [`Summaries::export_evicted`] is called.
    evicted: Vec<(Owner, Box<OpenSummary>)>,
    /// What the application linked its spans to, and when.
    links: FxHashMap<SpanRef, (Vec<SpanRef>, u64)>,
    /// The spans whose end came in this tick, and in the one before. Other threads' records of them may come
    /// a tick later.
    ends: [Vec<SpanRef>; 2],
    /// Whether the application has ever reported the end of a span.
    has_seen_an_end: bool,
    /// Until then, a span that seems new may be one whose summary was evicted.
    overflowed_until: u64,
    /// The spans that were still open when the process seemed to end. If it goes on, as after an `exec` that fails,
    /// their later summaries are partial.
    interrupted: FxHashSet<SpanRef>,
    pub(crate) steps: Steps,
    requests: Requests,
    pub(crate) judge: Judge,
    pub(crate) tail: Tail,
    /// For the summaries of application spans, and for slow or failed steps whose work is not held.
    budget: SummaryBudget,
    /// For the requests that steps serve. Their summaries are all that they have, so it is larger.
    served_budget: SummaryBudget,
}

impl Summaries {
    pub(crate) fn new(settings: &Settings, now: u64) -> Self {
        let rate = (settings.span_budget / 2).max(MIN_RATE);
        Self {
            tail: Tail::new(settings, now),
            judge: Judge::new(u64::try_from(settings.slow_threshold.as_nanos()).unwrap_or(u64::MAX)),
            budget: SummaryBudget::new(rate, now),
            served_budget: SummaryBudget::new(rate.saturating_mul(4), now),
            ..Self::default()
        }
    }

    pub(crate) fn request_left(&mut self, request: &Request, time: u64, out: &Output) {
        self.requests.left(request, out.clock.offset_at(time).unix(time), out.clock.now(), &self.interrupted);
    }

    pub(crate) fn add_interval(&mut self, mut interval: StepInterval, out: &mut Output) {
        if interval.times.take_if(|(start, end)| !out.clock.is_plausible(*start, *end)).is_some() {
            out.metrics.repaired(Repair::ImpossibleTime, 1);
        }
        if !self.steps.has_finished(interval.serial) {
            let open = self.open_for(Owner::Step(interval.serial), Scope::Step(interval.serial), out);
            open.work.occupancy.get_or_insert_default().add_interval(interval);
        }
    }

    pub(crate) fn span_ended(&mut self, span: SpanRef) {
        self.has_seen_an_end = true;
        self.ends[0].push(span);
    }

    pub(crate) fn link(&mut self, span: SpanRef, links: Vec<SpanRef>, out: &mut Output) {
        match self.links.len() < MAX_LINKED {
            true => _ = self.links.insert(span, (links, out.clock.now())),
            false => out.metrics.repaired(Repair::LinkOverflow, links.len() as u64),
        }
    }

    /// The open summary of `scope`, which is created if need be.
    #[inline(always)]
    pub(crate) fn open(&mut self, scope: Scope, out: &Output) -> Option<&mut OpenSummary> {
        Owner::of(scope).map(|owner| self.open_for(owner, scope, out))
    }

    fn open_for(&mut self, owner: Owner, scope: Scope, out: &Output) -> &mut OpenSummary {
        let now = out.clock.now();
        if self.open.len() >= MAX_OPEN && !self.open.contains_key(&owner) {
            self.make_room(now);
        }
        let open = self.open.entry(owner).or_insert_with(|| {
            let of_step = |serial| Parent::new(out.traces.ids.of_step(serial), "", None, now + FOLD_PERIOD);
            let as_parent = match scope {
                Scope::Span(context) => Parent::of(&context, now + FOLD_PERIOD),
                Scope::Step(serial) => of_step(serial),
                Scope::Process => of_step(0),
            };
            let mut work = Workload::default();
            work.was_evicted = matches!(owner, Owner::Span(_)) && now < self.overflowed_until;
            work.is_resumed = self.interrupted.contains(&as_parent.span);
            Box::new(OpenSummary {
                work,
                as_parent,
                has_children: false,
                export: Export::No,
                held: None,
                ended: false,
            })
        });
        open.work.touched = now;
        open
    }

    /// Evicts a quarter of the summaries: those of spans that are over, and then those longest without work.
    #[cold]
    fn make_room(&mut self, now: u64) {
        let ending: FxHashSet<_> = self.ends.iter().flatten().copied().collect();
        let ranked = self.open.iter().map(|(owner, open)| {
            let is_over = open.ended || matches!(owner, Owner::Span(span) if ending.contains(span));
            let (is_step, is_early) = (matches!(owner, Owner::Step(_)), !is_over || open.work.awaited > 0);
            ((is_step, is_early, open.work.extent.map(|(_, end)| end)), (*owner, is_early && !is_step))
        });
        for (owner, is_early) in oldest(ranked, MAX_OPEN / 4) {
            let Some(mut open) = self.open.remove(&owner) else { continue };
            if is_early {
                (open.work.was_evicted, self.overflowed_until) = (true, now + IDLE);
            }
            self.evicted.push((owner, open));
        }
    }

    #[inline(always)]
    pub(crate) fn export_evicted(&mut self, graphs: &Graphs, out: &mut Output) {
        while let Some((owner, open)) = self.evicted.pop() {
            match owner {
                Owner::Span(_) => self.export(*open, graphs, out),
                // There are this many steps only if the records of their ends were dropped.
                Owner::Step(_) => {
                    open.held.into_iter().for_each(|id| out.spans.held.close(id, 0));
                    out.metrics.repaired(Repair::SummaryOverflow, 1);
                }
            }
        }
    }

    pub(crate) fn add_execution(
        &mut self,
        owner: Owner,
        (execution, stack): (&Execution, Option<&Arc<Stack>>),
        now: u64,
    ) {
        let Execution { steady: (start, end), weight, .. } = *execution;
        let Some(open) = self.open.get_mut(&owner).filter(|_| execution.is_timed) else { return };
        let (work, is_exported) = (&mut open.work, execution.call.export != Export::No);
        work.touched = now;
        work.evidence.get_or_insert_default().add_execution(execution, stack);
        if !matches!(execution.work, Work::Fill { .. }) {
            work.timed(end - start, weight);
        }
        if is_exported {
            work.cover((start, end));
        }
        // A step's GPU time is divided among its requests whether or not the step is exported.
        if matches!(owner, Owner::Step(_)) {
            work.occupancy.get_or_insert_default().add_operation(execution.kernel.is_some(), (start, end));
        }
        if is_exported || matches!(owner, Owner::Step(_)) {
            work.breakdown.add(execution.kernel, execution.queued_since, (start, end));
        }
    }

    pub(crate) fn step_ended(&mut self, step: Step, graphs: &Graphs, out: &mut Output) {
        self.requests.expect(&step, out.clock.now(), &self.interrupted);
        for step in self.steps.ended(step, out.clock.tick) {
            if let Some(open) = self.open.get_mut(&Owner::Step(step.serial)) {
                open.work.was_evicted |= open.work.awaited > 0;
            }
            self.finish_step(&step, graphs, out);
        }
    }

    fn finish_step(&mut self, step: &Step, graphs: &Graphs, out: &mut Output) {
        let open = self.open.remove(&Owner::Step(step.serial));
        let (has_children, held, mut work) =
            open.map(|it| (it.has_children, it.held, it.work)).unwrap_or_default();
        work.was_evicted |= held.is_some_and(|id| out.spans.held.is_cut(id));
        let exported = has_children || step.export != Export::No;
        let (span, finished) = self.steps.finish(step, (work, exported), (graphs, &mut self.judge), out);
        let (occurrence, bytes) =
            (StepOccurrence { number: step.number, times: (span.start, span.end) }, span.heap_bytes());
        let mut span = Some(span);
        span.take_if(|_| exported).into_iter().for_each(|span| out.spans.push(None, span));
        let root = self.budget.hold(span, held);
        let unknown = self.requests.add_step(step, &finished, &root);
        if finished.verdict.is_some() {
            self.tail.note_slow(occurrence, !finished.is_whole);
        }
        match finished.reason {
            Some(reason) if self.tail.release_step(&root, reason, out) => {}
            Some(_) => {
                let candidate = Candidate { spans: Vec::new(), steps: vec![Rc::clone(&root)], is_slow: true };
                self.budget.offer(candidate, self.tail.keeps_all, &mut out.spans);
            }
            None => {}
        }
        self.tail.keep(occurrence, &root, out);
        held.into_iter().for_each(|id| out.spans.held.close(id, bytes));
        out.metrics.repaired(Repair::RequestOverflow, unknown);
    }

    /// Begins to export the units that have held spans since `time`, in wall time. Returns their number of spans.
    pub(crate) fn dump(&mut self, time: u64, out: &mut Output) -> u64 {
        let ids = out.spans.held.since(time);
        for open in self.open.values_mut() {
            open.has_children |= open.held.is_some_and(|id| ids.binary_search(&id).is_ok());
        }
        self.tail.dump(ids, out)
    }

    /// Takes all spans to have ended, unless the application reports their ends.
    pub(crate) fn note_idle(&mut self) {
        if !self.has_seen_an_end {
            self.open.values_mut().for_each(|open| open.ended = true);
            self.requests.end_all();
        }
    }

    /// Exports the summaries that are due. When `flushing`, ends count at once. With `all`, everything ends.
    pub(crate) fn close(&mut self, flushing: bool, all: bool, graphs: &Graphs, out: &mut Output) {
        let now = out.clock.now();
        self.export_evicted(graphs, out);
        let is_ready = |step: &Step, tick: u64, is_running: bool| {
            let awaited = self.open.get(&Owner::Step(step.serial)).is_some_and(|open| open.work.awaited > 0);
            let is_done = !(awaited || is_running) || now.saturating_sub(step.end) >= MAX_WAIT;
            // Other threads' records of it may come a tick later.
            flushing || (tick < out.clock.tick && is_done)
        };
        for step in self.steps.take(now, is_ready) {
            self.finish_step(&step, graphs, out);
        }
        for _ in 0..=usize::from(flushing) {
            self.ends.swap(0, 1);
            for span in std::mem::take(&mut self.ends[0]) {
                self.open.entry(Owner::Span(span)).and_modify(|open| open.ended = true);
                self.requests.end(span);
            }
        }
        if all {
            if self.interrupted.len() >= MAX_OPEN {
                self.interrupted.clear();
            }
            let open = self.open.values().filter(|open| !open.ended && open.work.has_calls());
            self.interrupted.extend(open.map(|open| open.as_parent.span).chain(self.requests.unended()));
        }
        let mut intervals = 0;
        let over = self.open.extract_if(|owner, open| {
            let OpenSummary { work, ended, .. } = &mut **open;
            intervals += work.breakdown.len();
            if intervals > MAX_INTERVALS {
                work.breakdown.sum_until(u64::MAX);
            }
            let idle = now.saturating_sub(work.touched);
            all || match owner {
                Owner::Span(_) => idle >= MAX_WAIT || (work.awaited == 0 && (*ended || idle >= IDLE)),
                // Work that came after its step had finished is dropped.
                Owner::Step(serial) => {
                    idle >= 60 * MAX_WAIT || (idle >= IDLE && self.steps.has_finished(*serial))
                }
            }
        });
        for (owner, open) in over.collect::<Vec<_>>() {
            match owner {
                Owner::Span(_) => self.export(*open, graphs, out),
                Owner::Step(_) => open.held.into_iter().for_each(|id| out.spans.held.close(id, 0)),
            }
        }
        self.requests.close(all, (&mut self.served_budget, &mut self.judge, &mut self.tail), out);
        self.tail.end_tick(flushing, all, out);
        self.steps.spans.exported += self.served_budget.choose(flushing, out);
        self.steps.spans.exported += self.budget.choose(flushing, out);
        self.links.retain(|span, (_, given)| {
            now.saturating_sub(*given) < IDLE || self.open.contains_key(&Owner::Span(*span))
        });
    }

    /// Makes the summary of an application's span. It is subject to the budget unless its calls are exported.
    #[inline(never)]
    fn export(&mut self, open: OpenSummary, graphs: &Graphs, out: &mut Output) {
        let (OpenSummary { mut work, as_parent: parent, export, held, .. }, now) = (open, out.clock.now());
        work.was_evicted |= held.is_some_and(|id| out.spans.held.is_cut(id));
        held.into_iter().for_each(|id| out.spans.held.close(id, 0));
        let links = self.links.remove(&parent.span).map(|(links, _)| links).unwrap_or_default();
        let Some((start, end)) = work.extent.filter(|_| work.has_calls()) else { return };
        out.metrics.repaired(Repair::SummaryOverflow, work.has_overflowed().into());
        let bytes = 2 * SPAN_BYTES + links.len() as u32 * LINK_BYTES;
        let has_room = out.traces.spend_on_summary(parent.span.trace_id, bytes, now);
        // The application's span may have gone on after the last call that was seen.
        let (mut attributes, has_gap) = (Attributes::default(), out.metrics.gaps.overlap((start, now)));
        let verdict = (!has_gap && !work.is_partial())
            .then(|| self.judge_span(&mut work, (start, end), graphs, now))
            .flatten();
        let reason = work.reason_to_export(verdict.is_some());
        let is_released = held.zip(reason).is_some_and(|(id, reason)| self.tail.release(id, reason, out));
        let is_exempt = work.is_exported() || is_released;
        work.describe(&mut attributes, end - start, graphs, has_gap);
        if let Some(verdict) = &verdict {
            verdict.describe(&mut attributes);
            out.metrics.was_slow(None, verdict.cause, verdict.excess);
        }
        let body = Body::described(SpanType::Summary, "gpu summary", attributes);
        let times = out.clock.offset_at(start).times((start, end));
        let mut summary = parent.place(export).span(out.traces.ids.span(), times, body);
        summary.links = links.into_iter().map(SpanRef::link).collect();
        let candidate = Candidate { spans: vec![summary], steps: Vec::new(), is_slow: verdict.is_some() };
        match has_room {
            true => self.budget.offer(candidate, is_exempt, &mut out.spans),
            false => self.budget.skip(&candidate),
        }
    }

    /// Only a span whose work was all timed tells what the GPU did.
    fn judge_span(
        &mut self,
        work: &mut Workload,
        times: (u64, u64),
        graphs: &Graphs,
        now: u64,
    ) -> Option<Verdict> {
        let on_host = (times.0, work.last_call_end().clamp(times.0, times.1));
        let mut unit =
            work.unit(times.1 - times.0, (on_host.1 - on_host.0, self.judge.collecting(on_host)), graphs);
        unit.times.parts = unit.has_all_kernels.then(|| work.breakdown.parts());
        let unit = Unit { size: [unit.times.launches, 0], ..unit };
        self.judge.judge((UnitKind::Span, unit), now, |slow| work.detail(slow, on_host))
    }
}

#[cfg(test)]
mod tests {
    use rocm_otel_model::{Call, Outcome, Usage};

    use super::*;
    use crate::testing::*;

    fn summaries() -> Summaries {
        Summaries::new(&Settings { span_budget: 100, ..Settings::read(|_| None).0 }, NOW)
    }

    fn add_call(summaries: &mut Summaries, request: usize, export: Export, out: &Output) {
        let work = &mut summaries.open(Scope::Span(context(request)), out).unwrap().work;
        work.add_usage(&mut Usage::default(), Usage { calls: 1, ..Usage::default() });
        work.add_call(&Call { export, end: NOW + request as u64, ..launch(1) }, None);
    }

    #[test]
    fn of_more_summaries_than_the_budget_takes_the_longest_are_exported_and_the_rest_counted() {
        let (mut summaries, mut out, all) = (summaries(), output(), 40_960);
        (1..=all).for_each(|request| add_call(&mut summaries, request, Export::No, &out));
        summaries.close(true, true, &Graphs::default(), &mut out);
        assert!(
            out.take_spans().iter().map(|it| (it.end - it.start) as usize).eq((1..=all).rev().take(1_000))
        );
        assert_eq!(out.metrics.counts.total(Outcome::Skipped) as usize, all - 1_000);
    }

    #[test]
    fn too_many_intervals_in_all_are_added_up_and_each_summary_stays_exact() {
        let (mut summaries, mut out, requests, each) = (summaries(), output(), 300, 4_000);
        assert!(requests * each as usize >= 10 * MAX_INTERVALS);
        let (graphs, mut execution) = (Graphs::default(), execution(1, &mut out));
        execution.kernel = None;
        for request in 1..=requests {
            add_call(&mut summaries, request, Export::Forced, &out);
            for start in (0..each).map(|it| NOW + 1_000 * it) {
                (execution.queued_since, execution.steady) = (start, (start, start + 500));
                summaries.add_execution(Owner::Span(context(request).span), (&execution, None), NOW);
            }
        }
        summaries.close(false, false, &graphs, &mut out);
        assert!(summaries.open.values().map(|it| it.work.breakdown.len()).sum::<usize>() <= MAX_INTERVALS);
        summaries.close(true, true, &graphs, &mut out);
        let times: Vec<_> =
            out.take_spans().iter().filter_map(|it| attribute(it, "rocm.summary.copy_time")).collect();
        assert_eq!(
            (times, out.repairs(Repair::SummaryOverflow)),
            (vec!["Float(0.002)".to_owned(); requests], 0)
        );
    }

    #[test]
    fn open_summaries_past_the_limit_are_evicted_and_counted() {
        let (mut summaries, mut out, all) = (summaries(), output(), 10 * MAX_OPEN);
        for request in 1..=all {
            add_call(&mut summaries, request, Export::No, &out);
            summaries.export_evicted(&Graphs::default(), &mut out);
            assert!(summaries.open.len() <= MAX_OPEN);
        }
        summaries.close(true, true, &Graphs::default(), &mut out);
        let spans = out.take_spans();
        assert!(spans.iter().all(|it| attribute(it, "rocm.summary.partial").is_some()));
        assert_eq!(spans.len() + out.metrics.counts.total(Outcome::Skipped) as usize, all);
        // A span that begins after an eviction may be an evicted one, so it counts too.
        assert_eq!(out.repairs(Repair::SummaryOverflow), all);
    }

    #[test]
    fn steps_past_the_limit_stop_waiting_for_their_work_and_are_counted() {
        let (mut summaries, mut out, graphs) = (summaries(), output(), Graphs::default());
        let all = 10 * steps::MAX_PENDING;
        for serial in 1..=all as u32 {
            summaries.open(Scope::Step(serial), &out).unwrap().work.awaited = 1;
            let step = Step { serial, start: NOW, end: NOW, export: Export::Forced, ..Step::default() };
            summaries.step_ended(step, &graphs, &mut out);
        }
        let is_partial = |span: &_| attribute(span, "rocm.summary.partial").is_some();
        let evicted = out.take_spans();
        assert!(evicted.iter().all(is_partial));

        summaries.open.values_mut().for_each(|open| open.work.awaited = 0);
        summaries.close(true, true, &graphs, &mut out);
        let whole = out.take_spans();
        assert!(!whole.iter().any(is_partial));
        assert_eq!((whole.len(), evicted.len()), (steps::MAX_PENDING, all - steps::MAX_PENDING));
        assert_eq!(out.repairs(Repair::SummaryOverflow), evicted.len());
    }
}
