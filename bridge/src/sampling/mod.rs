//! The two decisions, made where the call is: whether to export a unit of work, and whether to time a
//! launch. `docs/sampling.md` has the rules.

mod budget;
mod collectives;
mod holding;
mod level;
mod outliers;
mod requests;
mod stacks;
mod steps;
#[cfg(test)]
mod tests;
mod thread_sampler;
mod timing;
mod token_bucket;

use fastrand::Rng;
use rocm_otel_config::{Detail, Settings, Signal, tracestate};
use rocm_otel_model::{CollectiveKey, Context, Export, Request, SECOND, U56};

use self::budget::Budget;
pub use self::budget::Refill;
use self::collectives::Collectives;
use self::holding::HoldAllowance;
pub use self::holding::HoldBudget;
use self::level::Level;
pub use self::outliers::LatencyBaseline;
use self::outliers::{Rate, RateLimiter};
use self::requests::Requests;
pub use self::stacks::StackBudget;
use self::steps::StepBudget;
pub use self::steps::StepRefill;
pub use self::thread_sampler::{CallStart, Decision, ThreadSampler};
pub use self::timing::LaunchSampler;
use self::timing::TimingBudget;
use crate::context::steps::StepToken;
use crate::os::nanoseconds;

/// Captures that slow calls trigger are at least this far apart, and at least this many times their length.
const CAPTURE_GAP: u64 = 60 * SECOND;
const CAPTURE_GAP_FACTOR: u64 = 20;

/// What the threads of a process share.
pub struct Sampler {
    pub level: Level,
    budget: Budget,
    timing_budget: TimingBudget,
    pub holding: HoldAllowance,
    requests: Requests,
    /// For the application's spans.
    rule: rocm_otel_config::Sampler,
    /// The least randomness that is kept of requests that have no parent.
    root_threshold: u64,
    pub steps: StepBudget,
    collectives: Collectives,
    outliers: RateLimiter,
    captures: RateLimiter,
    /// Whether spans go anywhere.
    exports: bool,
    /// The share of units that the process's parent span and `OTEL_TRACES_SAMPLER` allow.
    wanted: f32,
    slow_threshold: u64,
    capture_on_slow: Option<u64>,
}

impl Sampler {
    pub fn new(settings: &Settings) -> Self {
        let wanted = match &settings.parent {
            None => settings.sampler.ratio as f32,
            Some(parent) => {
                let randomness = tracestate::sampling(&parent.state).randomness;
                f32::from(u8::from(parent.sampled && keeps(settings.sampler, parent.trace_id, randomness)))
            }
        };
        Self {
            level: Level::new(settings.detail),
            budget: Budget::new(settings.span_budget, settings.span_burst),
            timing_budget: TimingBudget::new(),
            holding: HoldAllowance::new(settings.overhead),
            requests: Requests::new(),
            rule: settings.span_sampler,
            root_threshold: settings.sampler.threshold(),
            steps: StepBudget::new(settings.step_ratio),
            collectives: Collectives::new(settings.collective_ratio),
            outliers: RateLimiter::default(),
            captures: RateLimiter::default(),
            exports: settings.export.enabled[Signal::Traces],
            wanted: if settings.export.enabled[Signal::Traces] { wanted } else { 0.0 },
            slow_threshold: nanoseconds(settings.slow_threshold),
            capture_on_slow: settings.capture_on_slow.map(nanoseconds),
        }
    }

    /// Called on each worker tick: `offered` spans were offered in the `elapsed` nanoseconds before `now`.
    pub fn advance(&self, refill: &mut Refill, now: u64, elapsed: u64, offered: u64) {
        self.level.expire(now);
        self.timing_budget.advance(elapsed);
        refill.advance(&self.budget, elapsed, offered);
    }

    /// Refunds records that were charged as spans, and then folded into summaries.
    pub fn folded(&self, records: u64) {
        self.budget.refund(records);
    }

    #[cold]
    fn choose_unit(&self, wanted: f32, random: &mut Rng) -> Export {
        self.budget.choose(wanted, random)
    }

    fn wants(&self, context: &Context) -> bool {
        let randomness = context.randomness.map(U56::get);
        self.exports && context.sampled && keeps(self.rule, context.span.trace_id.0, randomness)
    }

    /// Whether an application's span gets a summary even if its work is not exported.
    #[inline]
    pub fn summarises(&self, context: &Context) -> bool {
        self.level.current().has_budget() && self.wants(context)
    }

    /// Whether a request that steps serve gets its summaries. All ranks get the same result.
    pub fn summarises_served(&self, Request { context, is_root, .. }: &Request) -> bool {
        match self.level.current() {
            Detail::All => self.exports,
            _ => {
                self.summarises(context)
                    && (!is_root || randomness_of(context.span.trace_id.0) >= self.root_threshold)
            }
        }
    }

    /// Whether slow work that has no parent is exported although it was not sampled.
    pub fn exports_outliers(&self) -> bool {
        self.level.current().has_budget() && self.wanted > 0.0
    }

    /// `context`, with the threshold of the spans that are kept under it.
    #[inline]
    pub fn with_threshold(&self, context: Context) -> Context {
        let threshold = self.rule.threshold_under(context.threshold.map(U56::get));
        Context { threshold: threshold.and_then(|threshold| U56::new(threshold.min(U56::MAX))), ..context }
    }

    /// Returns the decision, and until when it holds.
    fn choose_request(&self, context: &Context, now: u64, random: &mut Rng) -> (Export, u64) {
        if !self.wants(context) {
            return (Export::No, u64::MAX);
        }
        self.requests.decide(context.span.trace_id, now, || self.choose_unit(1.0, random))
    }

    /// A step that one rank chooses is also chosen by each rank whose budget is no tighter.
    fn choose_step(&self, token: StepToken) -> Export {
        let probability = self.steps.share(token) * f64::from(self.wanted);
        if token.draw() < probability {
            Export::Sampled { weight: probability.recip() as f32, limited: true }
        } else {
            Export::No
        }
    }

    /// All ranks get the same result.
    pub fn choose_collective(&self, position: &CollectiveKey) -> Export {
        self.collectives.choose(position, self.wanted)
    }

    /// The export of a unit once the detail and any overdraft are taken into account. Unless it `may_be_held`, it is not.
    #[inline]
    fn apply_detail(&self, detail: Detail, export: Export, may_be_held: bool) -> Export {
        match detail {
            Detail::Auto | Detail::Tail if export != Export::No && !self.budget.is_overdrawn() => export,
            Detail::Auto if may_be_held && self.holding.is_left() => Export::Held,
            Detail::Tail if may_be_held => Export::Held,
            Detail::All if self.exports => Export::Forced,
            _ => Export::No,
        }
    }

    /// Decides on the span of a step that has ended, and charges the budget for it.
    pub fn end_step(&self, token: StepToken) -> Export {
        let export = self.apply_detail(self.level.current(), self.choose_step(token), false);
        self.spend(export, 1);
        export
    }

    #[inline]
    pub fn spend(&self, export: Export, spans: u32) {
        if let Export::Sampled { .. } = export {
            self.budget.spend(spans);
        }
    }

    /// Charges the budget for a call. A slow or failed call that was not sampled may be exported as an outlier.
    #[inline]
    pub fn end(&self, decision: Decision, baseline: &mut LatencyBaseline, ending: CallEnd) -> EndDecision {
        let slow = baseline.is_slow(ending.end.saturating_sub(ending.start), self.slow_threshold);
        let mut export = decision.export;
        self.spend(export, ending.spans);
        let is_left_out = matches!(export, Export::No | Export::Held);
        if export == Export::Held {
            self.holding.spend(ending.spans.saturating_sub(1));
        }
        if (slow || ending.failed) && decision.detail.has_budget() && decision.wanted {
            if slow && (is_left_out || self.budget.share() < 1.0) {
                self.capture_after(ending.end);
            }
            if is_left_out && baseline.allow(&self.outliers, ending.end) {
                export = if ending.failed { Export::Failed } else { Export::Slow };
            }
        }
        EndDecision { export, slow }
    }

    /// Whether a call of this duration can't count as slow.
    #[inline]
    pub fn is_brief(&self, duration: u64) -> bool {
        duration < self.slow_threshold
    }

    /// Starts a capture after something slow, if the user has asked for that.
    #[cold]
    pub fn capture_after(&self, now: u64) {
        let Some(length) = self.capture_on_slow else { return };
        let interval = CAPTURE_GAP.max(length.saturating_mul(CAPTURE_GAP_FACTOR));
        if self.captures.allow(Rate { interval, burst: 1 }, now) {
            self.level.capture(now + length);
        }
    }
}

/// Whether `OTEL_TRACES_SAMPLER` keeps the children of a sampled parent.
#[inline]
fn keeps(rule: rocm_otel_config::Sampler, trace_id: [u8; 16], randomness: Option<u64>) -> bool {
    rule.parent_based || randomness.unwrap_or(randomness_of(trace_id)) >= rule.threshold()
}

fn randomness_of(trace_id: [u8; 16]) -> u64 {
    u128::from_be_bytes(trace_id) as u64 & ((1 << 56) - 1)
}

/// The timing and outcome of a call that has ended.
pub struct CallEnd {
    pub start: u64,
    pub end: u64,
    pub failed: bool,
    /// The spans of the call and of its GPU work.
    pub spans: u32,
}

/// What is decided as a call ends.
pub struct EndDecision {
    pub export: Export,
    pub slow: bool,
}
