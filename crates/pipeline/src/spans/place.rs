//! Where a span goes, and what that depends on.

use std::sync::Arc;

use rocm_otel_config::tracestate;
use rocm_otel_model::{Context, Export, SpanId, SpanRef, TraceId, U56};

use super::span::{Body, Span};
use crate::ids::HeldId;
use crate::size::Size;

/// A W3C `tracestate`, if there is one.
pub(crate) type State = Option<Arc<String>>;

/// The position of a span: its trace, its parent and its trace state.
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

    pub(crate) fn parent_ref(&self) -> SpanRef {
        SpanRef { trace_id: self.trace_id, span_id: self.parent }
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
    /// The trace state of spans that were sampled with the threshold in it.
    state: State,
    /// The trace state of other spans, without the threshold.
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

    pub(crate) fn of(context: &Context, folds_until: u64) -> Self {
        Self::new(context.span, &context.state(), context.threshold.map(U56::get), folds_until)
    }

    /// A span at `place`, as the parent of others.
    pub(crate) fn within(place: &Place, span_id: SpanId, folds_until: u64) -> Self {
        let (state, plain_state) = (place.state.clone(), place.state.clone());
        Self { span: SpanRef { trace_id: place.trace_id, span_id }, state, plain_state, folds_until }
    }

    /// A span beneath it, as the parent of others.
    pub(crate) fn beneath(&self, span: SpanRef) -> Self {
        Self { span, ..self.clone() }
    }

    pub(crate) fn place(&self, export: Export) -> Place {
        let by_threshold = matches!(export, Export::Forced | Export::Sampled { limited: false, .. });
        let state = if by_threshold { &self.state } else { &self.plain_state };
        Place { trace_id: self.span.trace_id, parent: self.span.span_id, state: state.clone() }
    }
}

/// The place that a span was given.
#[derive(Clone)]
pub(crate) struct Placement {
    pub(crate) place: Place,
    /// How much of the trace is set aside for it.
    pub(crate) granted: Size,
    /// Whether it joins a summary there in place of being a span.
    pub(crate) folded: bool,
}

impl Placement {
    /// A place among the spans that are held under `id`. Those have no limit but that of their memory.
    pub(crate) fn held(id: HeldId, parent: SpanId) -> Self {
        let place = Place { trace_id: id.trace_id(), parent, state: None };
        Self { place, granted: Size { spans: u32::MAX, bytes: u32::MAX }, folded: false }
    }

    pub(crate) fn is_held(&self) -> bool {
        HeldId::of(self.place.trace_id).is_some()
    }
}
