//! The span or step that a thread's work belongs to. None of this needs the bridge to have started, since an
//! application's span is usually open before its first HIP call.

pub mod abi;
pub mod misuse;
pub mod providers;
pub mod published;
pub mod rank;
pub mod steps;

use std::cell::Cell;

use rocm_otel_config::tracestate::Sampling;
use rocm_otel_model::{Context, Repair, Scope, SpanRef, U56};

use self::steps::{STEPS, StepToken};

/// Contexts that a thread keeps. Deeper ones are counted, and their work goes under the deepest kept.
const MAX_DEPTH: usize = 32;

/// Validates a span context from the application.
#[inline]
pub fn context(trace_id: [u8; 16], span_id: [u8; 8], flags: u8, sampling: Sampling) -> Option<Context> {
    Some(Context {
        span: SpanRef::new(trace_id, span_id)?,
        sampled: flags & 1 != 0,
        threshold: sampling.threshold.and_then(U56::new),
        randomness: sampling.randomness.and_then(U56::new),
    })
}

/// What `rocm_otel_thread_record` points at. Its first 26 bytes are those of `otel_thread_ctx_v1`'s record.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct ThreadRecord {
    head: published::Head,
    has_threshold: u8,
    has_randomness: u8,
    threshold: u64,
    randomness: u64,
}

const _: () =
    assert!(size_of::<ThreadRecord>() == 48 && std::mem::offset_of!(ThreadRecord, has_threshold) == 26);

/// One thread's contexts.
pub struct Contexts {
    depth: Cell<usize>,
    /// The application writes this directly, on this thread, between its calls.
    pub record: Cell<ThreadRecord>,
    stack: [Cell<Option<Context>>; MAX_DEPTH],
}

/// What a thread's work belongs to: a [`Scope`], plus what sampling needs to know of a step.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Parent {
    Process,
    Span(Context),
    Step(StepToken),
}

impl Parent {
    pub fn scope(self) -> Scope {
        match self {
            Self::Process => Scope::Process,
            Self::Span(context) => Scope::Span(context),
            Self::Step(token) => Scope::Step(token.serial()),
        }
    }
}

impl Contexts {
    pub const fn new() -> Self {
        let record = ThreadRecord {
            head: published::Head::EMPTY,
            has_threshold: 0,
            has_randomness: 0,
            threshold: 0,
            randomness: 0,
        };
        Self { depth: Cell::new(0), record: Cell::new(record), stack: [const { Cell::new(None) }; MAX_DEPTH] }
    }

    #[inline]
    pub fn push(&self, context: Context) {
        let depth = self.depth.get();
        self.depth.set(depth.saturating_add(1));
        match self.stack.get(depth) {
            Some(slot) => slot.set(Some(context)),
            None => misuse::count(Repair::ContextOverflow, 1),
        }
    }

    /// Returns whether there was a context to pop.
    #[inline]
    pub fn pop(&self) -> bool {
        let depth = self.depth.get();
        self.depth.set(depth.saturating_sub(1));
        depth > 0
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.depth.get() == 0
    }

    /// The application's span that is current on this thread.
    #[inline(always)]
    pub fn span(&self) -> Option<Context> {
        if let Some(top) = self.depth.get().min(MAX_DEPTH).checked_sub(1) {
            return self.stack.get(top)?.get();
        }
        let record = self.record.get();
        let own = record.head.context(Sampling {
            threshold: (record.has_threshold != 0).then_some(record.threshold),
            randomness: (record.has_randomness != 0).then_some(record.randomness),
        });
        own.or_else(providers::current_span).or_else(published::read)
    }

    /// Whether [`Contexts::parent`] would return `parent`.
    #[inline(always)]
    pub fn is_for(&self, parent: &Parent) -> bool {
        match parent {
            Parent::Process => STEPS.current().is_none() && self.span().is_none(),
            _ => self.parent() == *parent,
        }
    }

    /// The thread's own span takes precedence over the process's step, unless the step began inside that span.
    #[inline(always)]
    pub fn parent(&self) -> Parent {
        match (self.span(), STEPS.current()) {
            (Some(context), Some(token)) if STEPS.began_in(context.span) => Parent::Step(token),
            (Some(context), _) => Parent::Span(context),
            (None, Some(token)) => Parent::Step(token),
            (None, None) => Parent::Process,
        }
    }
}
