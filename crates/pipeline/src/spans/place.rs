//! Where a span goes, and what that depends on.

use std::sync::Arc;

use rocm_otel_config::tracestate;
use rocm_otel_model::{Call, Export, Link, SpanId, SpanRef, TraceId};

use super::{Body, Size, Span};
use crate::clock::Offset;

/// A W3C `tracestate`, if there is one.
pub(crate) type State = Option<Arc<String>>;

/// Under a parent.
#[derive(Clone, Debug)]
pub(crate) struct Place {
    pub(crate) trace_id: TraceId,
    pub(crate) parent: SpanId,
    pub(crate) state: State,
}

impl Place {
    #[inline(always)]
    pub(crate) fn span(&self, span_id: SpanId, (start, end): (u64, u64), body: Body) -> Span {
        let (trace_id, parent, state) = (self.trace_id, Some(self.parent), self.state.clone());
        Span { trace_id, span_id, parent, state, start, end, links: Vec::new(), body }
    }

    /// The parent.
    pub(crate) fn above(&self) -> SpanRef {
        SpanRef { trace_id: self.trace_id, span_id: self.parent }
    }

    pub(crate) fn link(&self) -> Link {
        self.above().link()
    }

    /// `size`, with what the trace state adds to each span.
    pub(super) fn on_wire(&self, size: Size) -> Size {
        size + Size { spans: 0, bytes: self.state.as_ref().map_or(0, |state| state.len() as u32) }
            .times(size.spans)
    }
}

/// A parent that work belongs under, as long as its trace has room.
#[derive(Clone, Debug)]
pub(crate) struct Parent {
    pub(crate) span: SpanRef,
    /// For spans that were kept with the probability that the state's threshold tells.
    state: State,
    /// For the rest, without the threshold.
    plain_state: State,
    /// Until when work that does not fit is folded. Later it continues in another trace.
    pub(crate) folds_until: u64,
}

impl Parent {
    pub(crate) fn new(span: SpanRef, state: &str, threshold: Option<u64>, folds_until: u64) -> Self {
        let stored = |state: String| (!state.is_empty()).then(|| Arc::new(state));
        let plain_state = stored(tracestate::with_threshold(state, None));
        Self { span, state: stored(tracestate::with_threshold(state, threshold)), plain_state, folds_until }
    }

    /// The home that a span at `place` gives its children.
    pub(crate) fn within(place: &Place, span_id: SpanId, folds_until: u64) -> Self {
        let (state, plain_state) = (place.state.clone(), place.state.clone());
        Self { span: SpanRef { trace_id: place.trace_id, span_id }, state, plain_state, folds_until }
    }

    pub(crate) fn place(&self, export: Export) -> Place {
        let by_threshold = matches!(export, Export::Forced | Export::Sampled { limited: false, .. });
        let state = if by_threshold { &self.state } else { &self.plain_state };
        Place { trace_id: self.span.trace_id, parent: self.span.span_id, state: state.clone() }
    }
}

/// What the choice of a trace depends on.
#[derive(Clone, Copy)]
pub(crate) struct CallInfo {
    pub(crate) thread: u32,
    pub(crate) start: u64,
    pub(crate) end: u64,
    pub(crate) offset: Offset,
    pub(crate) export: Export,
    pub(crate) opens_unit: bool,
}

impl CallInfo {
    pub(crate) fn of(call: &Call, offset: Offset) -> Self {
        let Call { thread, start, end, export, opens_unit, .. } = *call;
        Self { thread, start, end: end.max(start), offset, export, opens_unit }
    }

    /// Its start and end in wall time.
    pub(crate) fn times(&self) -> (u64, u64) {
        (self.offset.unix(self.start), self.offset.unix(self.end))
    }
}

/// The outcome of that choice.
#[derive(Clone)]
pub(crate) struct Placement {
    pub(crate) place: Place,
    /// How much of the trace is set aside for it.
    pub(crate) granted: Size,
    /// Whether it joins a summary there in place of being a span.
    pub(crate) folded: bool,
}
