//! Limits the rate of summaries of work that is not exported. When they don't all fit, the longest are kept.

use std::cell::{Cell, RefCell};
use std::cmp::Reverse;
use std::rc::Rc;

use rocm_otel_model::{Export, Outcome, SECOND, SpanData, SpanType};

use crate::clock::seconds;
use crate::ids::HeldId;
use crate::output::Output;
use crate::spans::{Span, SpanBuffer};

/// Unused budget accumulates for this many seconds.
const BURST_SECONDS: f64 = 20.0;
const MAX_CANDIDATES: usize = 4_096;

/// The span of a step that was not sampled, which is exported if a summary comes to link to it.
pub(crate) struct HeldStep {
    span: RefCell<Option<Span>>,
    /// The spans of its calls and its work, if those are held.
    pub(super) held: Option<HeldId>,
    skipped: Rc<Cell<u64>>,
}

impl HeldStep {
    /// Exports its span for this `reason`, unless that has been done.
    pub(super) fn export(&self, reason: Export, spans: &mut SpanBuffer) {
        if let Some(mut span) = self.span.take() {
            span.body.set_reason(reason);
            spans.push(None, span);
        }
    }
}

impl Drop for HeldStep {
    fn drop(&mut self) {
        self.skipped.set(self.skipped.get() + u64::from(self.span.get_mut().is_some()));
    }
}

/// Spans that are exported together or not at all, and the steps that they link to.
#[derive(Default)]
pub(crate) struct Candidate {
    pub(crate) spans: Vec<Span>,
    pub(crate) steps: Vec<Rc<HeldStep>>,
    /// One that is slow among its like ranks first.
    pub(crate) is_slow: bool,
}

impl Candidate {
    /// Returns how many of the spans were those of steps.
    fn export(self, spans: &mut SpanBuffer) -> u64 {
        let steps =
            self.steps.iter().filter_map(|step| step.span.take()).map(|span| spans.push(None, span)).count();
        self.spans.into_iter().for_each(|span| spans.push(None, span));
        steps as u64
    }

    fn duration(&self) -> u64 {
        let (starts, ends) =
            (self.spans.iter().map(|span| span.start), self.spans.iter().map(|span| span.end));
        ends.max().zip(starts.min()).map_or(u64::MAX, |(end, start)| end - start)
    }

    fn summaries(&self) -> u64 {
        self.spans.iter().filter(|span| span.span_type() == SpanType::Summary).count() as u64
    }
}

#[derive(Default)]
pub(crate) struct SummaryBudget {
    rate: f64,
    balance: f64,
    refilled: u64,
    next_choice: u64,
    candidates: Vec<Candidate>,
    skipped_summaries: u64,
    skipped_steps: Rc<Cell<u64>>,
}

impl SummaryBudget {
    /// One that takes `rate` candidates a second.
    pub(crate) fn new(rate: u32, now: u64) -> Self {
        let rate = f64::from(rate);
        Self { rate, balance: rate * BURST_SECONDS, refilled: now, next_choice: now, ..Self::default() }
    }

    /// Without a span, it stands for a step that has been exported already.
    pub(crate) fn hold(&self, span: Option<Span>, held: Option<HeldId>) -> Rc<HeldStep> {
        Rc::new(HeldStep { span: RefCell::new(span), held, skipped: Rc::clone(&self.skipped_steps) })
    }

    /// A summary that `is_exempt` from the budget is exported at once.
    pub(crate) fn offer(&mut self, candidate: Candidate, is_exempt: bool, spans: &mut SpanBuffer) {
        if is_exempt {
            candidate.export(spans);
            return;
        }
        self.candidates.push(candidate);
        if self.candidates.len() == MAX_CANDIDATES {
            self.rank();
            self.skipped_summaries +=
                self.candidates.drain(MAX_CANDIDATES / 2..).map(|it| it.summaries()).sum::<u64>();
        }
    }

    /// Counts summaries that there is no room to export.
    pub(crate) fn skip(&mut self, candidate: &Candidate) {
        self.skipped_summaries += candidate.summaries();
    }

    fn rank(&mut self) {
        self.candidates.sort_by_cached_key(|candidate| Reverse((candidate.is_slow, candidate.duration())));
    }

    /// Exports what fits. Once the budget runs low, candidates are gathered for a second first, unless `flushing`.
    /// Returns how many steps' spans went with them.
    pub(crate) fn choose(&mut self, flushing: bool, out: &mut Output) -> u64 {
        let mut steps = 0;
        let (now, spans, counts) = (out.clock.now(), &mut out.spans, &mut out.metrics.counts);
        let most = self.rate * BURST_SECONDS;
        self.balance = most.min(self.balance + self.rate * seconds(now.saturating_sub(self.refilled)));
        self.refilled = now;
        if flushing || now >= self.next_choice || self.balance - self.candidates.len() as f64 > most / 2.0 {
            self.next_choice = now + SECOND;
            self.rank();
            for candidate in self.candidates.drain(..) {
                if self.balance >= 1.0 {
                    self.balance -= 1.0;
                    steps += candidate.export(spans);
                } else {
                    self.skipped_summaries += candidate.summaries();
                }
            }
        }
        counts[(SpanType::Summary, Outcome::Skipped)] += std::mem::take(&mut self.skipped_summaries);
        counts[(SpanType::Step, Outcome::Skipped)] += self.skipped_steps.take();
        steps
    }
}
