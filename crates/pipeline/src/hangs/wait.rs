//! A wait that has outlasted the timeout, and how it is described in a span, in a gauge and for `ctl status`.

use std::sync::Arc;

use rocm_otel_model::names::attr;
use rocm_otel_model::{
    Attributes, CollectiveKey, Device, Export, OwnedValue, Scope, SpanRef, SpanType, Stream, Symbol,
};

use crate::collectives::CollectiveBatch;
use crate::gpus::Gpus;
use crate::output::Output;
use crate::scopes::Scopes;
use crate::size::{SPAN_BYTES, Size};
use crate::spans::Body;

rocm_otel_model::named_enum! {
    /// The values of `rocm.hang.cause`.
    Cause {
        /// A collective has not finished.
        Collective = "collective",
        /// A call has not returned.
        Synchronization = "synchronization",
        /// A stream is busy and shows no progress, while the program polls.
        NoProgress = "no_progress",
    }
}

/// A wait that has outlasted the timeout and goes on.
#[derive(Clone, Debug)]
pub struct Hang {
    /// What is being waited for: a function, or `gpu`.
    pub awaited: &'static str,
    /// How it was detected.
    pub cause: Cause,
    /// How long it has lasted.
    pub seconds: f64,
    /// The stream that is stuck.
    pub stream: Option<Stream>,
    /// The sequence number of the oldest collective that has not finished.
    pub sequence: Option<u64>,
    /// The last kernels that were launched on the stream, oldest first.
    pub last_kernels: Vec<String>,
    /// How far each communicator has come.
    pub communicators: Vec<String>,
}

#[derive(Clone, Copy)]
pub(super) struct Wait {
    pub(super) cause: Cause,
    pub(super) since: u64,
    pub(super) thread: u32,
    pub(super) scope: Scope,
    pub(super) stream: Option<Stream>,
    /// The call that a thread is in.
    pub(super) call: Option<Symbol>,
    /// The oldest collective that has not finished: its function, its key and its span.
    pub(super) collective: Option<(Symbol, CollectiveKey, Option<SpanRef>)>,
}

impl Wait {
    pub(super) fn of(batch: &CollectiveBatch, since: u64) -> Self {
        let first = batch.members.first().map(|it| (it.call.function, it.call.position, it.exported));
        let CollectiveBatch { thread, scope, stream, .. } = *batch;
        Self { cause: Cause::Collective, since, thread, scope, stream, call: None, collective: first }
    }

    /// The attributes of its series in the gauge.
    pub(super) fn series(&self, gpus: &mut Gpus) -> Attributes {
        let gpu = self.stream.map(|stream| gpus.find(Device::Ordinal(stream.device)));
        let mut attributes = gpus.point(gpu).with(attr::HANG_CAUSE, self.cause.as_str());
        attributes.set_some(attr::STREAM_ID, self.stream.map(|stream| stream.id));
        if let Some((_, key, _)) = self.collective {
            attributes.set(attr::COLLECTIVE_OPERATION, key.pattern.as_str());
            key.communicator.inspect(|it| it.describe(&mut attributes));
        }
        attributes
    }

    /// Exports a span that covers the wait so far.
    pub(super) fn export(&self, id: u32, hang: Hang, scopes: &mut Scopes, out: &mut Output) {
        let Hang { awaited, cause, last_kernels, communicators, .. } = hang;
        let bytes = last_kernels.iter().chain(&communicators).map(|line| line.len() as u32 + 8).sum::<u32>();
        let mut attributes =
            Attributes::default().with(attr::HANG_CAUSE, cause.as_str()).with(attr::HANG_ID, id);
        self.collective.inspect(|(_, key, _)| key.describe(&mut attributes, true));
        attributes.set_some(attr::API_NAME, self.call.map(Symbol::as_str));
        attributes.set(attr::THREAD_ID, self.thread);
        attributes.set_some(attr::STREAM_ID, self.stream.map(|stream| stream.id));
        attributes.set_some(attr::DEVICE_ORDINAL, self.stream.map(|stream| u32::from(stream.device)));
        let texts = |lines: Vec<String>| {
            (!lines.is_empty()).then(|| OwnedValue::Strs(lines.into_iter().map(Arc::from).collect()))
        };
        attributes.set_some(attr::HANG_LAST_KERNELS, texts(last_kernels));
        attributes.set_some(attr::HANG_COMMUNICATORS, texts(communicators));
        let info = out.clock.call_info(self.thread, (self.since, out.clock.now()), Export::Slow);
        let placement = scopes.place_in(self.scope, &info, Size::one(2 * SPAN_BYTES + bytes), out);
        let body = Body::described(SpanType::Hang, format!("waiting for {awaited}"), attributes);
        let mut span =
            placement.place.span(out.traces.ids.span(), info.times(), body.with_error(Some("timeout")));
        span.links.extend(self.collective.and_then(|(.., span)| span).map(SpanRef::link));
        out.spans.push(None, span);
    }
}
