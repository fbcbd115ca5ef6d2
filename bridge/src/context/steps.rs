//! The process's open steps. The current one covers every thread that has no context of its own.

use std::collections::BTreeMap;
use std::sync::Mutex;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64};

use rocm_otel_model::{SpanRef, Step, mix};

use crate::os::fork::is_forked;
use crate::os::guard::lock;

/// A process's first steps are all sampled, whatever their numbers, since a job may resume at any step.
const FIRST_STEPS: u32 = 16;
const RANDOM_BITS: u32 = 27;
const SERIALS: u32 = (1 << 31) - 1;

pub static STEPS: Steps = Steps::new();

pub struct Steps {
    /// The current step's [`StepToken`], or 0. It is all that a launch reads.
    current: AtomicU64,
    /// The id of the span in which that step began, or 0.
    enclosing: AtomicU64,
    /// Whether any open step serves requests.
    has_requests: AtomicBool,
    begun: AtomicU32,
    /// By serial number.
    open: Mutex<BTreeMap<u32, OpenStep>>,
    /// Set in a forked child that has no bridge, or that inherited the lock held. No step is stored then.
    is_disabled: AtomicBool,
}

#[derive(Clone)]
pub struct OpenStep {
    pub token: StepToken,
    pub step: Box<Step>,
    /// Whether tracing was off as it began.
    pub began_while_off: bool,
    /// Its requests that ended while it was open. Their ends must be recorded after the step.
    pub ended_requests: Vec<SpanRef>,
}

/// A step's serial number in this process, and all that its sampling depends on. From the top, it has 31 bits of the
/// serial number, 1 for whether it is among the first, 5 for its halvings, and 27 of its random value.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct StepToken(u64);

/// How far the span budget restricts the sampling of steps, as one begins.
#[derive(Clone, Copy, Default)]
pub struct Restriction {
    /// Whether a process's first steps are no longer all sampled.
    pub ends_first_steps: bool,
    /// How often the share of sampled steps is halved, up to [`Restriction::MAX_HALVINGS`].
    pub halvings: u8,
}

impl Restriction {
    pub const MAX_HALVINGS: u8 = 31;
}

impl StepToken {
    pub fn new(begun_before: u32, number: u64, restriction: Restriction) -> Self {
        // The top of SplitMix64. Every rank, of whatever release, has to get the same.
        let random = mix(number.wrapping_add(0x9e37_79b9_7f4a_7c15)) >> (64 - RANDOM_BITS);
        let is_among_first = begun_before < FIRST_STEPS && !restriction.ends_first_steps;
        let (serial, halvings) =
            (begun_before % SERIALS + 1, restriction.halvings.min(Restriction::MAX_HALVINGS));
        Self(
            u64::from(serial) << 33
                | u64::from(is_among_first) << 32
                | u64::from(halvings) << RANDOM_BITS
                | random,
        )
    }

    pub fn serial(self) -> u32 {
        (self.0 >> 33) as u32
    }

    pub fn is_among_first(self) -> bool {
        self.0 >> 32 & 1 == 1
    }

    pub fn halvings(self) -> u32 {
        self.0 as u32 >> RANDOM_BITS
    }

    /// A value from 0 to 1 that depends only on the step's number, and is uniformly distributed.
    pub fn draw(self) -> f64 {
        f64::from(self.0 as u32 % (1 << RANDOM_BITS)) / f64::from(1 << RANDOM_BITS)
    }
}

impl Steps {
    const fn new() -> Self {
        Self {
            current: AtomicU64::new(0),
            enclosing: AtomicU64::new(0),
            has_requests: AtomicBool::new(false),
            begun: AtomicU32::new(0),
            open: Mutex::new(BTreeMap::new()),
            is_disabled: AtomicBool::new(false),
        }
    }

    #[inline]
    pub fn current(&self) -> Option<StepToken> {
        Some(self.current.load(Acquire)).filter(|token| *token != 0).map(StepToken)
    }

    #[inline]
    pub fn current_serial(&self) -> Option<u32> {
        self.current().map(StepToken::serial)
    }

    /// Whether the current step began inside `span`.
    #[inline]
    pub fn began_in(&self, span: SpanRef) -> bool {
        self.enclosing.load(Relaxed) == span.span_id.0.get()
    }

    /// Gives `step` its serial number and makes it current. Returns the previous current step, which stays open.
    pub fn begin(
        &self,
        mut step: Box<Step>,
        began_while_off: bool,
        restriction: Restriction,
    ) -> Option<StepToken> {
        let token = StepToken::new(self.begun.fetch_add(1, Relaxed), step.number, restriction);
        step.serial = token.serial();
        let mut open = (!self.is_disabled.load(Relaxed)).then(|| lock(&self.open));
        self.enclosing.store(step.enclosing.map_or(0, |span| span.span_id.0.get()), Relaxed);
        self.has_requests.fetch_or(!step.requests.is_empty(), Relaxed);
        if let Some(open) = &mut open {
            open.insert(
                token.serial(),
                OpenStep { token, step, began_while_off, ended_requests: Vec::new() },
            );
        }
        Some(self.current.swap(token.0, Release)).filter(|token| *token != 0).map(StepToken)
    }

    /// Ends a step and returns it, unless [`Steps::take_all`] has taken it.
    pub fn end(&self, token: StepToken) -> Option<OpenStep> {
        let open = (!self.is_disabled.load(Relaxed)).then(|| lock(&self.open));
        let _ = self.current.compare_exchange(token.0, 0, Release, Relaxed);
        let mut open = open?;
        let ended = open.remove(&token.serial());
        self.has_requests.store(open.values().any(|open| !open.step.requests.is_empty()), Relaxed);
        ended
    }

    /// Leaves no step current, without ending any.
    pub fn clear_current(&self) {
        self.current.store(0, Release);
    }

    /// Takes the open steps of a process that is ending. It takes none if the lock is held, as when a signal
    /// handler has interrupted a change.
    pub fn take_all(&self) -> impl Iterator<Item = OpenStep> + use<> {
        self.open.try_lock().map(|mut open| std::mem::take(&mut *open)).unwrap_or_default().into_values()
    }

    /// Defers the end of a request that an open step serves. Returns whether it was deferred.
    pub fn defer_end(&self, span: SpanRef) -> bool {
        if !self.has_requests.load(Relaxed) || self.is_disabled.load(Relaxed) {
            return false;
        }
        let serves = |open: &&mut OpenStep| open.step.requests.iter().any(|it| it.context.span == span);
        let mut open = lock(&self.open);
        let latest = open.values_mut().rfind(serves).filter(|open| !open.ended_requests.contains(&span));
        latest.map(|open| open.ended_requests.push(span)).is_some()
    }

    /// Call it in a forked child.
    pub fn after_fork(&self) {
        self.is_disabled.fetch_or(is_forked() || self.open.try_lock().is_err(), Relaxed);
    }
}

#[cfg(test)]
mod tests {
    use rocm_otel_model::{Context, Request};

    use super::*;

    fn step(number: u64, served: &[SpanRef]) -> Box<Step> {
        let context = |span| Context { span, sampled: true, threshold: None, randomness: None };
        let requests = served.iter().map(|it| Request::new(context(*it))).collect();
        Box::new(Step { number, requests, ..Step::default() })
    }

    #[test]
    fn an_earlier_step_stays_open_beside_the_current_one_and_holds_back_its_requests() {
        let (steps, request) = (Steps::new(), SpanRef::new([1; 16], [2; 8]).unwrap());
        assert_eq!(steps.begin(step(7, &[request]), false, Restriction::default()), None);
        let first = steps.begin(step(8, &[]), false, Restriction::default()).unwrap();
        assert!(steps.defer_end(request));
        let ended = steps.end(first).unwrap();
        assert_eq!((ended.step.number, ended.ended_requests), (7, vec![request]));
        assert!(!steps.defer_end(request) && steps.end(first).is_none());
        assert_eq!(steps.end(steps.current().unwrap()).unwrap().step.number, 8);
        assert_eq!(steps.current(), None);
    }

    #[test]
    fn a_step_number_draws_what_it_did_in_the_first_release() {
        for (number, released) in [(0, 3793791032_u32), (1, 2433363437), (2, 2539140575), (1_000, 1008646795)]
        {
            let draw = StepToken::new(0, number, Restriction { ends_first_steps: true, halvings: 31 }).draw();
            assert!((draw - f64::from(released) / 2_f64.powi(32)).abs() < 1e-8, "{number}");
        }
    }
}
