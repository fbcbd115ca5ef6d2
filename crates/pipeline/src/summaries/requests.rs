//! Requests that steps serve. Each gets one summary for each phase, however many steps that took.

use std::cmp::Reverse;
use std::rc::Rc;

use rocm_otel_model::names::attr;
use rocm_otel_model::{Attributes, Context, Export, SpanRef, SpanType, Step};
use rustc_hash::{FxHashMap, FxHashSet};

use super::budget::{Candidate, HeldStep, SummaryBudget};
use super::steps::FinishedStep;
use super::workload::{IDLE, MAX_WAIT};
use crate::clock::seconds;
use crate::output::Output;
use crate::size::SPAN_BYTES;
use crate::spans::{Body, Parent};

const MAX_REQUESTS: usize = 32_768;
const MAX_PHASES: usize = 8;
/// The phase that takes those past the limit.
const OTHER_PHASES: &str = "other";
const SLOWEST: usize = 3;

#[derive(Default)]
struct Phase {
    name: Option<String>,
    extent: (u64, u64),
    steps: i64,
    step_time: u64,
    gpu_time: f64,
    estimated: bool,
    is_incomplete: bool,
    slowest: Vec<(u64, SpanRef, Rc<HeldStep>)>,
}

struct Request {
    context: Context,
    phases: Vec<Phase>,
    /// How many of its steps have ended and still wait for their GPU work.
    pending: u32,
    /// Whether everything is being exported.
    forced: bool,
    ended: bool,
    touched: u64,
    /// Whether earlier steps of it may be missing.
    is_partial: bool,
}

#[derive(Default)]
pub(crate) struct Requests {
    requests: FxHashMap<SpanRef, Request>,
    /// Until then, a request that seems new may be one that did not fit earlier.
    overflowed_until: u64,
}

impl Requests {
    /// Notes a step that has just ended.
    pub(crate) fn expect(&mut self, step: &Step, now: u64, interrupted: &FxHashSet<SpanRef>) {
        for context in step.requests.iter().map(|request| request.context).filter(|context| context.sampled) {
            if self.requests.len() < MAX_REQUESTS || self.requests.contains_key(&context.span) {
                let new = || Request {
                    context,
                    phases: Vec::new(),
                    pending: 0,
                    forced: false,
                    ended: false,
                    touched: now,
                    is_partial: now < self.overflowed_until || interrupted.contains(&context.span),
                };
                let request = self.requests.entry(context.span).or_insert_with(new);
                (request.pending, request.touched) = (request.pending + 1, now);
                request.forced = step.export == Export::Forced;
            } else {
                self.overflowed_until = now + IDLE;
            }
        }
    }

    /// Divides a step's time among its requests. Returns how many sampled ones there was no room for.
    pub(crate) fn add_step(&mut self, step: &Step, finished: &FinishedStep, held: &Rc<HeldStep>) -> u64 {
        let whole: f64 = step.requests.iter().map(|request| request.weight).sum();
        let mut unknown = 0;
        for part in step.requests.iter().filter(|part| part.context.sampled) {
            let Some(request) = self.requests.get_mut(&part.context.span) else {
                unknown += 1;
                continue;
            };
            request.pending = request.pending.saturating_sub(1);
            let name = part.phase.and_then(|phase| step.phases.get(usize::from(phase)));
            if let Some(phase) = request.phase(name, finished.times) {
                phase.add(finished, held, part.weight / whole);
            }
        }
        unknown
    }

    pub(crate) fn end(&mut self, span: SpanRef) {
        self.requests.entry(span).and_modify(|request| request.ended = true);
    }

    pub(crate) fn unended(&self) -> impl Iterator<Item = SpanRef> {
        self.requests.iter().filter(|(_, request)| !request.ended).map(|(span, _)| *span)
    }

    pub(crate) fn end_all(&mut self) {
        self.requests.values_mut().for_each(|request| request.ended = true);
    }

    /// Makes the summaries of the requests that are over, or of `all`.
    pub(crate) fn close(&mut self, all: bool, budget: &mut SummaryBudget, out: &mut Output) {
        let now = out.clock.now();
        let over = |request: &mut Request| {
            // Nothing is heard of a request while a step is serving it.
            let slowest = request.phases.iter().filter_map(|phase| Some(phase.slowest.first()?.0)).max();
            let idle = now.saturating_sub(request.touched + 2 * slowest.unwrap_or(0));
            all || idle >= MAX_WAIT || (request.pending == 0 && (request.ended || idle >= IDLE))
        };
        for (span, request) in self.requests.extract_if(|_, request| over(request)) {
            let place = Parent::of(&request.context, 0).place(if request.forced {
                Export::Forced
            } else {
                Export::No
            });
            for phase in request.phases {
                let body = phase.body(request.is_partial || request.pending > 0);
                let mut summary = place.span(out.traces.ids.span(), phase.extent, body);
                summary.links = phase.slowest.iter().map(|(_, step, _)| step.link()).collect();
                let steps = phase.slowest.into_iter().map(|(.., held)| held).collect();
                match out.traces.spend_on_summary(span.trace_id, 2 * SPAN_BYTES, now) {
                    true => budget.offer(Candidate { summary, steps }, request.forced, &mut out.spans),
                    false => budget.skip(),
                }
            }
        }
    }
}

impl Request {
    fn phase(&mut self, name: Option<&String>, extent: (u64, u64)) -> Option<&mut Phase> {
        let known = self.phases.iter().position(|phase| phase.name.as_ref() == name);
        if known.is_none() && self.phases.len() <= MAX_PHASES {
            let name =
                if self.phases.len() < MAX_PHASES { name.cloned() } else { Some(OTHER_PHASES.to_owned()) };
            self.phases.push(Phase { name, extent, ..Phase::default() });
        }
        let last = self.phases.len() - 1;
        self.phases.get_mut(known.unwrap_or(last))
    }
}

impl Phase {
    fn add(&mut self, step: &FinishedStep, held: &Rc<HeldStep>, share: f64) {
        let (start, end) = step.times;
        self.extent = (self.extent.0.min(start), self.extent.1.max(end));
        self.steps += 1;
        self.step_time += end - start;
        self.gpu_time += step.gpu_time.unwrap_or(0.0) * share;
        self.is_incomplete |= step.gpu_time.is_none();
        self.estimated |= step.estimated;
        if self.slowest.get(SLOWEST - 1).is_none_or(|(least, ..)| *least < end - start) {
            self.slowest.push((end - start, step.span, Rc::clone(held)));
            self.slowest.sort_by_key(|(duration, ..)| Reverse(*duration));
            self.slowest.truncate(SLOWEST);
        }
    }

    fn body(&self, is_partial: bool) -> Body {
        let mut attributes = Attributes::default()
            .with(attr::SUMMARY_STEPS, self.steps)
            .with(attr::SUMMARY_STEP_TIME, seconds(self.step_time));
        if self.is_incomplete {
            attributes.set(attr::SUMMARY_INCOMPLETE, true);
        } else {
            attributes.set(attr::SUMMARY_GPU_TIME, self.gpu_time);
            attributes.set(attr::SUMMARY_ESTIMATED, self.estimated);
        }
        attributes.set_some(attr::SUMMARY_PARTIAL, is_partial.then_some(true));
        attributes.set_some(attr::STEP_PHASE, self.name.as_deref());
        let name = format!("gpu {}", self.name.as_deref().unwrap_or("steps"));
        Body::described(SpanType::Summary, name, attributes)
    }
}
