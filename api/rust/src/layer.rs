//! A `tracing` layer that makes the entered span, as `tracing-opentelemetry` exports it, the parent of GPU work.
//!
//! Ids are looked up when a span is entered. A HIP call takes no lock of the subscriber's, since it may come
//! from a field's `Debug` while the subscriber holds one.

use std::cell::RefCell;
use std::sync::OnceLock;

use tracing_core::dispatcher::WeakDispatch;
use tracing_core::span::Id;
use tracing_core::{Dispatch, Subscriber};
use tracing_subscriber::layer::{self, Layer};
use tracing_subscriber::registry::LookupSpan;

use crate::{Context, follow, is_present};

/// Makes the entered span the parent of GPU work. Add it before or after `tracing-opentelemetry`'s layer.
///
/// ```
/// use tracing_subscriber::prelude::*;
///
/// # let tracer = opentelemetry::global::tracer("example");
/// tracing_subscriber::registry()
///     .with(tracing_opentelemetry::layer().with_tracer(tracer))
///     .with(rocm_otel_api::layer())
///     .init();
/// ```
pub fn layer() -> GpuLayer {
    follow::follow_opentelemetry();
    GpuLayer { subscriber: OnceLock::new() }
}

/// What [`layer()`] returns.
#[derive(Debug)]
pub struct GpuLayer {
    /// Stays empty without the bridge.
    subscriber: OnceLock<WeakDispatch>,
}

struct Entered {
    id: Id,
    context: Context,
    /// OpenTelemetry's current span at the time. If that has changed since, the new one is further in.
    beneath: Option<Context>,
}

thread_local! {
    static ENTERED: RefCell<Vec<Entered>> = const { RefCell::new(Vec::new()) };
}

fn with_entered<T>(use_it: impl FnOnce(&mut Vec<Entered>) -> Option<T>) -> Option<T> {
    ENTERED.try_with(|entered| use_it(&mut *entered.try_borrow_mut().ok()?)).ok()?
}

/// Chooses between OpenTelemetry's `current` span and the span that this thread entered last.
pub(crate) fn innermost(current: Option<Context>) -> Option<Context> {
    with_entered(|entered| entered.last().filter(|last| last.beneath == current).map(|last| last.context))
        .or(current)
}

impl GpuLayer {
    fn context_of<S>(&self, id: &Id, spans: &layer::Context<S>) -> Option<Context>
    where
        S: Subscriber + for<'a> LookupSpan<'a>,
    {
        let (subscriber, span) = (self.subscriber.get()?, spans.span(id)?);
        let known = span.extensions().get::<Context>().copied();
        known.or_else(|| {
            let context =
                follow::span_of(&tracing_opentelemetry::get_otel_context(id, &subscriber.upgrade()?)?)?;
            span.extensions_mut().replace(context);
            Some(context)
        })
    }
}

impl<S: Subscriber + for<'a> LookupSpan<'a>> Layer<S> for GpuLayer {
    fn on_register_dispatch(&self, subscriber: &Dispatch) {
        if is_present() {
            self.subscriber.get_or_init(|| subscriber.downgrade());
        }
    }

    fn on_enter(&self, id: &Id, spans: layer::Context<S>) {
        if let Some(context) = self.context_of(id, &spans) {
            let beneath = follow::current_span();
            with_entered(|entered| {
                entered.push(Entered { id: id.clone(), context, beneath });
                Some(())
            });
        }
    }

    fn on_exit(&self, id: &Id, _: layer::Context<S>) {
        // Spans may be left in any order.
        with_entered(|entered| Some(entered.remove(entered.iter().rposition(|entry| entry.id == *id)?)));
    }

    fn on_close(&self, id: Id, spans: layer::Context<S>) {
        let span = self.subscriber.get().and_then(|_| spans.span(&id));
        if let Some(context) = span.and_then(|span| span.extensions().get::<Context>().copied()) {
            context.end();
        }
    }
}
