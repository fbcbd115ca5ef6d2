//! The process's current step, which covers every thread that has no context of its own.

use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64, Ordering};

use rocm_otel_model::{Export, Record, SpanRef, SpanType, Step};

use crate::channel::Counter;
use crate::os::guard::lock;
use crate::sampling::LatencyBaseline;
use crate::state::Bridge;
use crate::{os, recorder};

/// This many of a process's steps are kept, whatever their numbers: a job may resume at any.
const FIRST_STEPS: u32 = 16;
const SERIALS: u32 = (1 << 31) - 1;

/// The current step's [`StepToken`], or 0.
static CURRENT: AtomicU64 = AtomicU64::new(0);
/// The id of the span in which it began, or 0.
static ENCLOSING: AtomicU64 = AtomicU64::new(0);
static HAS_REQUESTS: AtomicBool = AtomicBool::new(false);
static BEGUN: AtomicU32 = AtomicU32::new(0);
static OPEN: Mutex<Option<Open>> = Mutex::new(None);
static BASELINE: Mutex<Option<LatencyBaseline>> = Mutex::new(None);
/// Set in a forked child that reports no step: it has no bridge, or has inherited a lock.
static IS_SPOILED: AtomicBool = AtomicBool::new(false);

#[derive(Clone)]
struct Open {
    token: StepToken,
    step: Box<Step>,
    /// Whether tracing was off as it began.
    began_off: bool,
    /// Its requests that have ended meanwhile, whose ends must follow it.
    ended: Vec<SpanRef>,
    is_reported: bool,
}

/// A step's serial number in this process, and all that its sampling depends on.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct StepToken(u64);

impl StepToken {
    pub fn new(begun_before: u32, number: u64) -> Self {
        // SplitMix64. Every rank, of whatever release, has to draw the same from a number.
        let mut draw = number.wrapping_add(0x9e37_79b9_7f4a_7c15);
        draw = (draw ^ (draw >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        draw = (draw ^ (draw >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
        let serial = begun_before % SERIALS + 1;
        Self(u64::from(serial) << 33 | u64::from(begun_before < FIRST_STEPS) << 32 | draw >> 32)
    }

    pub fn serial(self) -> u32 {
        (self.0 >> 33) as u32
    }

    pub fn is_among_first(self) -> bool {
        self.0 >> 32 & 1 == 1
    }

    /// Evenly spread from 0 to 1 over step numbers.
    pub fn draw(self) -> f64 {
        f64::from(self.0 as u32) / (1u64 << 32) as f64
    }
}

#[inline]
pub fn current() -> Option<StepToken> {
    Some(CURRENT.load(Ordering::Acquire)).filter(|token| *token != 0).map(StepToken)
}

/// Whether the current step began inside `span`.
#[inline]
pub fn began_in(span: SpanRef) -> bool {
    ENCLOSING.load(Ordering::Relaxed) == span.span_id.0.get()
}

/// Begins `step`, whose serial number and times are set here, and ends the one before.
pub fn begin(mut step: Box<Step>) {
    let token = StepToken::new(BEGUN.fetch_add(1, Ordering::Relaxed), step.number);
    (step.serial, step.start) = (token.serial(), os::now());
    let began_off = Bridge::running().is_some() && Bridge::recording().is_none();
    replace(Some(Open { token, step, began_off, ended: Vec::new(), is_reported: false }));
}

/// Ends the current step. Returns whether there was one.
pub fn end() -> bool {
    replace(None)
}

/// Call it in a forked child.
pub fn after_fork() {
    IS_SPOILED.fetch_or(Bridge::is_forked() || OPEN.try_lock().is_err(), Ordering::Relaxed);
}

/// Ends the current step, unless the exit comes from a signal handler that has interrupted a change of step.
pub fn end_at_exit() {
    if OPEN.try_lock().is_ok() && BASELINE.try_lock().is_ok() {
        end();
    }
}

/// Reports the current step as if it ended now. To the application, which may live on, it stays open.
pub fn report_now() {
    let mut open = OPEN.try_lock().ok().filter(|_| BASELINE.try_lock().is_ok());
    let copy = open.as_mut().and_then(|open| open.as_mut()).map(|open| {
        let copy = open.clone();
        open.is_reported = true;
        copy
    });
    drop(open);
    copy.into_iter().for_each(|copy| report(copy, os::now()));
}

/// Holds back the end of a request that the current step serves. Returns whether it does.
pub fn defer_end(span: SpanRef) -> bool {
    if !HAS_REQUESTS.load(Ordering::Relaxed) || IS_SPOILED.load(Ordering::Relaxed) {
        return false;
    }
    let mut open = lock(&OPEN);
    let serves = |open: &&mut Open| open.step.requests.iter().any(|request| request.context.span == span);
    open.as_mut()
        .filter(serves)
        .filter(|open| !open.ended.contains(&span))
        .map(|open| open.ended.push(span))
        .is_some()
}

fn replace(next: Option<Open>) -> bool {
    if IS_SPOILED.load(Ordering::Relaxed) {
        return CURRENT.swap(next.map_or(0, |next| next.token.0), Ordering::Release) != 0;
    }
    let end = next.as_ref().map_or_else(os::now, |next| next.step.start);
    let previous = {
        let mut open = lock(&OPEN);
        let enclosing = next.as_ref().and_then(|next| next.step.enclosing);
        ENCLOSING.store(enclosing.map_or(0, |span| span.span_id.0.get()), Ordering::Relaxed);
        HAS_REQUESTS
            .store(next.as_ref().is_some_and(|next| !next.step.requests.is_empty()), Ordering::Relaxed);
        CURRENT.store(next.as_ref().map_or(0, |next| next.token.0), Ordering::Release);
        std::mem::replace(&mut *open, next)
    };
    previous.map(|previous| report(previous, end)).is_some()
}

fn report(Open { token, mut step, began_off, ended, is_reported }: Open, end: u64) {
    if is_reported {
        return;
    }
    // A step that tracing was switched off in may have children already.
    let Some(Bridge { sampler, .. }) = (if began_off { Bridge::recording() } else { Bridge::running() })
    else {
        return;
    };
    step.end = end;
    step.export = sampler.end_step(token, lock(&BASELINE).get_or_insert_default(), step.start, end);
    for request in &mut step.requests {
        request.context.sampled &= step.export == Export::Forced || sampler.summarises(&request.context);
    }
    recorder::with(|recorder, thread| {
        if thread.contexts.is_empty() {
            recorder.producer.usage().leave();
        }
        if !recorder.producer.send(Record::Step(step)) {
            recorder.producer.count(Counter::lost(SpanType::Step), 1);
        }
        for span in ended {
            recorder.producer.send(Record::SpanEnded(span));
        }
    });
}
