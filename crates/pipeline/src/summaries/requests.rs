//! Requests that steps serve. Each gets one summary for each phase, however many steps that took.

use std::collections::hash_map::Entry;
use std::num::NonZeroU64;
use std::rc::Rc;

use rocm_otel_analysis::{Times, Unit};
use rocm_otel_model::names::attr;
use rocm_otel_model::{Attributes, Context, Export, PerCause, SECOND, SlowCause, SpanRef, SpanType, Step};
use rustc_hash::{FxHashMap, FxHashSet};

use super::budget::{Candidate, HeldStep, SummaryBudget};
use super::contention::{Contention, Delay};
use super::judge::{Judge, UnitKind, Verdict};
use super::phase::Phase;
use super::steps::FinishedStep;
use super::tail::Tail;
use super::workload::{IDLE, MAX_WAIT};
use crate::metrics::{QUEUE, phase_label};
use crate::output::Output;
use crate::size::SPAN_BYTES;
use crate::spans::{Body, Parent, Span};

/// Requests that are not sampled only feed the metrics, and may take half of the room.
const MAX_REQUESTS: usize = 32_768;
/// At least this many of the requests that were summarised before they left are remembered.
const MAX_REMEMBERED: usize = 8_192;
const MAX_PHASES: usize = 8;
/// The phase that takes those past the limit.
const OTHER_PHASES: &str = "other";
/// How long a request may be without steps, as after a preemption, in a server that reports when requests leave.
const MAX_PAUSE: u64 = 600 * SECOND;

/// A request's part in one step.
type Part = rocm_otel_model::Request;

struct Request {
    context: Context,
    is_root: bool,
    /// When it reached the server and when it left, in wall time.
    arrival: Option<NonZeroU64>,
    departure: Option<u64>,
    phases: Vec<Phase>,
    /// The index of its latest step's phase, and [`Contention::total`] after that step.
    latest: Option<(usize, Delay)>,
    /// The preemptions that its phases have counted, and those that it had as it left.
    preemptions: u32,
    last_preemptions: u32,
    /// How many of its steps the host has left, and still wait for their GPU work.
    pending: u32,
    /// Whether everything is being exported.
    forced: bool,
    ended: bool,
    touched: u64,
    /// Whether earlier steps of it may be missing, and whether it has had summaries already.
    is_partial: bool,
    is_resumed: bool,
    /// Whether its time in the queue was over before this entry began.
    has_left_queue: bool,
}

#[derive(Default)]
pub(crate) struct Requests {
    requests: FxHashMap<SpanRef, Request>,
    /// The latest requests that were summarised before they left, such as those whose span ended first, and the ones
    /// before those. More may yet be heard of them.
    summarised: [FxHashSet<SpanRef>; 2],
    contention: Contention,
    /// The sum of the own durations of all finished steps.
    step_time: u64,
    /// Until then, a request that seems new may be one that did not fit earlier.
    overflowed_until: u64,
    has_seen_a_departure: bool,
}

impl Requests {
    /// Finds or adds a request, if there is room.
    fn entry(&mut self, part: &Part, now: u64, interrupted: &FxHashSet<SpanRef>) -> Option<&mut Request> {
        let Part { context, is_root, arrival, .. } = *part;
        let has_room = self.requests.len() < if context.sampled { MAX_REQUESTS } else { MAX_REQUESTS / 2 };
        let request = match self.requests.entry(context.span) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(new) if has_room => new.insert(Request {
                context,
                is_root,
                arrival: None,
                departure: None,
                phases: Vec::new(),
                latest: None,
                preemptions: 0,
                last_preemptions: 0,
                pending: 0,
                forced: false,
                ended: false,
                touched: now,
                is_partial: now < self.overflowed_until,
                is_resumed: interrupted.contains(&context.span),
                has_left_queue: self.summarised.iter().any(|spans| spans.contains(&context.span)),
            }),
            Entry::Vacant(_) => {
                self.overflowed_until = if context.sampled { now + IDLE } else { self.overflowed_until };
                return None;
            }
        };
        request.context.sampled |= context.sampled;
        (request.arrival, request.touched) = (request.arrival.or(arrival), now);
        Some(request)
    }

    /// Notes a step that the host has just left.
    pub(crate) fn expect(&mut self, step: &Step, now: u64, interrupted: &FxHashSet<SpanRef>) {
        for part in &step.requests {
            if let Some(request) = self.entry(part, now, interrupted) {
                (request.pending, request.forced) = (request.pending + 1, step.export == Export::Forced);
            }
        }
    }

    /// Notes that a request left the server at `departure`, in wall time. It may have had no step.
    pub(crate) fn left(&mut self, part: &Part, departure: u64, now: u64, interrupted: &FxHashSet<SpanRef>) {
        self.has_seen_a_departure = true;
        if let Some(request) = self.entry(part, now, interrupted) {
            (request.departure, request.last_preemptions) = (Some(departure), part.preemptions);
        }
    }

    /// Divides a step's time among its requests. Returns how many there was no room for.
    pub(crate) fn add_step(&mut self, step: &Step, finished: &FinishedStep, held: &Rc<HeldStep>) -> u64 {
        let whole = step.requests.iter().fold(step.omitted_weight, |sum, part| sum + part.weight);
        let before = self.contention.total;
        let prefills = self.contention.add_step(step, finished);
        let (after, mut unknown) = (self.contention.total, 0);
        for part in &step.requests {
            let Some(request) = self.requests.get_mut(&part.context.span) else {
                unknown += 1;
                continue;
            };
            request.pending = request.pending.saturating_sub(1);
            let (contention, is_estimate) =
                match (request.count_preemptions(part.preemptions), request.latest) {
                    // It shares its span with an earlier request of this step.
                    (_, Some((_, counted))) if counted.seconds > before.seconds => (0.0, false),
                    // Between its steps it has waited for prefills, unless it was back in the queue.
                    (false, Some((_, counted))) => (
                        before.seconds - counted.seconds + prefills.of_others(part.context.span),
                        before.estimates > counted.estimates,
                    ),
                    _ => (prefills.of_others(part.context.span), false),
                };
            let name = part.phase.and_then(|phase| step.phases.get(usize::from(phase)));
            let index = request.phase(name, finished.times);
            request.latest = Some((index, after));
            if let Some(phase) = request.phases.get_mut(index) {
                phase.add(finished, held, part.weight / whole, self.step_time);
                phase.weight += part.weight;
                phase.totals.contention_time += contention;
                phase.estimated |= is_estimate;
            }
        }
        self.step_time += finished.times.1 - finished.times.0;
        unknown
    }

    pub(crate) fn end(&mut self, span: SpanRef) {
        if let Some(request) = self.requests.get_mut(&span) {
            request.ended = true;
        }
    }

    pub(crate) fn unended(&self) -> impl Iterator<Item = SpanRef> {
        self.requests.iter().filter(|(_, request)| !request.ended).map(|(span, _)| *span)
    }

    /// Takes the requests to have ended, except those whose work is running or whose server will say so.
    pub(crate) fn end_all(&mut self) {
        self.requests.values_mut().for_each(|it| it.ended |= it.pending == 0 && it.arrival.is_none());
    }

    /// Makes the summaries of the requests that are over, or of `all`.
    pub(crate) fn close(
        &mut self,
        all: bool,
        (budget, judge, tail): (&mut SummaryBudget, &mut Judge, &mut Tail),
        out: &mut Output,
    ) {
        let now = out.clock.now();
        let is_over = |request: &mut Request| {
            // Nothing is heard of a request while a step is serving it.
            let slowest = request.phases.iter().map(Phase::longest_step).max();
            let idle = now.saturating_sub(request.touched + 2 * slowest.unwrap_or(0));
            let will_depart = self.has_seen_a_departure || request.arrival.is_some();
            match request.pending {
                0 => request.ended || idle >= if will_depart { MAX_PAUSE } else { IDLE },
                _ => idle >= 2 * MAX_WAIT,
            }
        };
        for (span, request) in self.requests.extract_if(|_, request| all || is_over(request)) {
            if request.departure.is_none() {
                if self.summarised[0].len() == MAX_REMEMBERED {
                    self.summarised = [FxHashSet::default(), std::mem::take(&mut self.summarised[0])];
                }
                self.summarised[0].insert(span);
            }
            request.finish((budget, judge, tail), out);
        }
    }
}

/// Judges a request's wait for its first step.
fn judge_wait(duration: u64, judge: &mut Judge, now: u64) -> Option<Verdict> {
    let mut parts = PerCause::default();
    parts[SlowCause::Queue] = duration;
    let times = Times { duration, parts: Some(parts), ..Times::default() };
    judge.judge((UnitKind::Request, Unit { name: QUEUE, times, ..Unit::default() }), now, |_| None)
}

/// Puts any verdict on a phase in its summary and in the metrics. Returns whether there was one.
fn note(verdict: Option<Verdict>, phase: &'static str, summary: &mut Body, out: &mut Output) -> bool {
    let Some((verdict, attributes)) = verdict.zip(summary.attributes_mut()) else { return false };
    verdict.describe(attributes);
    out.metrics.was_slow(Some((attr::STEP_PHASE, phase)), verdict.cause, verdict.excess);
    true
}

impl Request {
    /// The index of the phase with this name, which begins with `extent` if it is new.
    fn phase(&mut self, name: Option<&String>, extent: (u64, u64)) -> usize {
        let known = self.phases.iter().position(|phase| phase.name.as_ref() == name);
        if known.is_none() && self.phases.len() <= MAX_PHASES {
            let name =
                if self.phases.len() < MAX_PHASES { name.cloned() } else { Some(OTHER_PHASES.to_owned()) };
            self.phases.push(Phase::new(name, extent));
        }
        known.unwrap_or(self.phases.len() - 1)
    }

    /// Adds any new preemptions to the phase that they interrupted. Returns whether there were some.
    fn count_preemptions(&mut self, total: u32) -> bool {
        let new = total.saturating_sub(self.preemptions);
        let Some(phase) = self.latest.and_then(|(index, _)| self.phases.get_mut(index)) else { return false };
        phase.totals.preemptions += new;
        self.preemptions += new;
        new > 0
    }

    /// Counts it in the metrics, and offers its spans if it is sampled.
    fn finish(
        mut self,
        (budget, judge, tail): (&mut SummaryBudget, &mut Judge, &mut Tail),
        out: &mut Output,
    ) {
        self.count_preemptions(self.last_preemptions);
        let (trace_id, now) = (self.context.span.trace_id, out.clock.now());
        let place = Parent::of(&self.context, 0).place(if self.forced { Export::Forced } else { Export::No });
        let is_partial = self.is_partial || self.is_resumed || self.pending > 0;
        let mut candidate = Candidate::default();
        let departure = self.departure.unwrap_or(out.clock.now_unix());
        let start = self.phases.iter().map(|phase| phase.extent.0).min().unwrap_or(departure);
        let end = self.phases.iter().map(|phase| phase.extent.1).max().unwrap_or(departure);
        let arrival = self.arrival.filter(|_| !self.is_resumed && !self.has_left_queue);
        if let Some(arrival) = arrival.map(|it| it.get().min(start)) {
            out.metrics.served(QUEUE, out.metrics.sample((arrival, start), 1, None), None);
            let mut body = Body::described(
                SpanType::Summary,
                "gpu queue",
                Attributes::default().with(attr::STEP_PHASE, QUEUE),
            );
            candidate.is_slow |= note(judge_wait(start - arrival, judge, now), QUEUE, &mut body, out);
            candidate.spans.push(place.span(out.traces.ids.span(), (arrival, start), body));
            if self.is_root {
                let body = Body::described(SpanType::Activity, "gpu request", Attributes::default());
                candidate.spans.push(Span::root(self.context.span, (arrival, end), Vec::new(), body));
            }
        }
        for phase in &self.phases {
            let duration = out.metrics.sample(phase.extent, 1, None);
            let (label, mut body) = (phase_label(phase.name.as_deref()), phase.body(is_partial));
            out.metrics.served(label, duration, Some(&phase.totals));
            let (links, steps): (_, Vec<_>) = phase.slowest().unzip();
            let verdict = (!is_partial).then(|| phase.judge(label, judge, &out.clock)).flatten();
            if note(verdict, label, &mut body, out) && self.context.sampled {
                candidate.is_slow = true;
                steps.iter().for_each(|step| _ = tail.release_step(step, Export::Slow, out));
            }
            let summary = place.span(out.traces.ids.span(), phase.extent, body);
            candidate.spans.push(Span { links, ..summary });
            candidate.steps.extend(steps);
        }
        if self.context.sampled && !candidate.spans.is_empty() {
            match candidate.spans.iter().all(|_| out.traces.spend_on_summary(trace_id, 2 * SPAN_BYTES, now)) {
                true => {
                    let is_exempt = self.forced || (candidate.is_slow && tail.keeps_all);
                    budget.offer(candidate, is_exempt, &mut out.spans);
                }
                false => budget.skip(&candidate),
            }
        }
    }
}
