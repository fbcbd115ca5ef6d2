//! The records that say whose work a thread is doing: application spans, steps and ranges.

use std::num::NonZeroU64;

use crate::{Attributes, Link, SpanId, TraceId};

use crate::{CallKind, CorrelationId, Export};

/// Names a span.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[allow(missing_docs)]
pub struct SpanRef {
    pub trace_id: TraceId,
    pub span_id: SpanId,
}

impl SpanRef {
    /// From the wire form, unless either id is all zeros.
    #[inline]
    pub fn new(trace_id: [u8; 16], span_id: [u8; 8]) -> Option<Self> {
        let span_id = SpanId(u64::from_be_bytes(span_id).try_into().ok()?);
        (trace_id != [0; 16]).then_some(Self { trace_id: TraceId(trace_id), span_id })
    }

    /// A link to it, with no attributes.
    pub fn link(self) -> Link {
        Link { trace_id: self.trace_id, span_id: self.span_id, attributes: Attributes::default() }
    }
}

/// A span of the application's.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Context {
    /// The span.
    pub span: SpanRef,
    /// Whether it is exported, so that spans may hang under it.
    pub sampled: bool,
    /// Its trace's sampling threshold, `ot=th`.
    pub threshold: Option<U56>,
    /// Its trace's explicit randomness, `ot=rv`.
    pub randomness: Option<U56>,
}

impl Context {
    /// The `tracestate` that spans under it inherit, before any threshold is added.
    pub fn state(&self) -> String {
        self.randomness.map(|randomness| format!("ot=rv:{:014x}", randomness.get())).unwrap_or_default()
    }
}

/// A value of 56 bits. It has a bit set above those, so that an `Option` of it takes one word.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct U56(NonZeroU64);

impl U56 {
    /// The greatest.
    pub const MAX: u64 = Self::MARK - 1;
    const MARK: u64 = 1 << 56;

    /// `None` if `value` has more bits.
    #[inline]
    pub fn new(value: u64) -> Option<Self> {
        NonZeroU64::new(value | Self::MARK).filter(|_| value < Self::MARK).map(Self)
    }

    /// The value.
    #[inline]
    pub fn get(self) -> u64 {
        self.0.get() - Self::MARK
    }
}

/// The application span or step that a thread is working in.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Scope {
    /// None in particular: its work goes under the process's inherited parent, or a root of its own.
    #[default]
    Process,
    /// An application's span.
    Span(Context),
    /// The step with this serial number.
    Step(u32),
}

/// A thread's running totals, exact whatever is sampled. They grow only outside [`Scope::Process`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[allow(missing_docs)]
pub struct Usage {
    pub calls: u64,
    /// Outside graphs.
    pub kernels: u64,
    pub copies: u64,
    pub copy_bytes: u64,
    /// Nanoseconds in calls that wait for the GPU.
    pub waiting: u64,
    /// Nanoseconds in calls of each [`CallKind`], but for launches that were brief and only counted.
    pub in_calls: [u64; CallKind::ALL.len()],
    /// When the latest call returned.
    pub last_end: u64,
}

/// A step that the host has left. Its GPU work may still be running.
#[derive(Clone, Debug, Default)]
pub struct Step {
    /// As in [`Scope::Step`].
    pub serial: u32,
    /// The application's name for it.
    pub name: String,
    /// The application's number for it.
    pub number: u64,
    /// When it began.
    pub start: u64,
    /// When the host left it.
    pub end: u64,
    /// Whether it becomes a span whatever else happens.
    pub export: Export,
    /// Whether it becomes a span if it turns out to be slow.
    pub may_be_outlier: bool,
    /// Whether it was still open when a signal or an `exec` was about to end the process.
    pub is_interrupted: bool,
    /// The application's span in which it began.
    pub enclosing: Option<SpanRef>,
    /// The requests that it served.
    pub requests: Vec<Request>,
    /// The sum of the weights of those that there was no room for.
    pub omitted_weight: f64,
    /// The names of their phases.
    pub phases: Vec<String>,
    /// The tokens that were scheduled in each of [`Step::TOKEN_PHASES`].
    pub tokens: [u64; 2],
}

impl Step {
    /// The phase that lengthens other requests' steps.
    pub const PREFILL: &str = "prefill";
    /// The phases whose weights are tokens.
    pub const TOKEN_PHASES: [&str; 2] = [Self::PREFILL, "decode"];
}

/// Names a step among the ranks of a job. Its times tell it from the steps of another job or replica.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct StepOccurrence {
    /// The application's number for it.
    pub number: u64,
    /// Its start and end, in wall time.
    pub times: (u64, u64),
}

/// A stretch of a step's work in one hardware queue, between two timestamps that the GPU has taken.
#[derive(Clone, Copy, Debug)]
pub struct StepInterval {
    /// As in [`Scope::Step`].
    pub serial: u32,
    /// A number for the queue.
    pub queue: u32,
    /// Its start and end, unless they could not be taken.
    pub times: Option<(u64, u64)>,
    /// For at most this much of it, the queue may have been empty or have run other work.
    pub uncertain: u64,
}

/// A request's part in a step.
#[derive(Clone, Copy, Debug)]
pub struct Request {
    /// The request's span.
    pub context: Context,
    /// A place in [`Step::phases`].
    pub phase: Option<u8>,
    /// Its part of the step, against the others' weights. It is positive and finite.
    pub weight: f64,
    /// When the server received it, in wall time, if this process is to export its wait in the queue.
    pub arrival: Option<NonZeroU64>,
    /// How often the server has put it back in the queue so far.
    pub preemptions: u32,
    /// Whether nobody exports its span, so that the process that knows its arrival has to.
    pub is_root: bool,
}

impl Request {
    /// One of which nothing more is known.
    pub fn new(context: Context) -> Self {
        Self { context, phase: None, weight: 1.0, arrival: None, preemptions: 0, is_root: false }
    }
}

/// The start of a range that is exported, or a mark.
#[derive(Clone, Debug)]
pub struct Annotation {
    /// From the same series as the ids of calls.
    pub id: CorrelationId,
    /// What it is.
    pub kind: AnnotationKind,
    /// The application's text.
    pub text: String,
    /// The thread.
    pub thread: u32,
    /// When it was made, which may be before the thread's last few records.
    pub time: u64,
    /// Why it is exported.
    pub export: Export,
    /// Whether it is the first of its unit of work.
    pub opens_unit: bool,
}

/// The kinds of [`Annotation`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum AnnotationKind {
    /// A range on the thread's stack, which is the parent of the thread's work in the same scope.
    Push,
    /// A range that any thread may stop by this key.
    Start(u64),
    /// An instant.
    Mark,
}
