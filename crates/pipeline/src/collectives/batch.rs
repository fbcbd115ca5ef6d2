//! Collectives between their call and the end of their kernel, which their spans and metrics wait for.

use rocm_otel_model::names::attr;
use rocm_otel_model::{Collective, Communicator, CorrelationId, Pattern, Scope, SpanRef, Stream};

use crate::gpus::Gpu;
use crate::spans::{LINK_BYTES, Parent, Span};
use crate::{Pipeline, seconds};

/// A call that waits for its kernel.
pub(crate) struct Member {
    pub(crate) call: Collective,
    /// Its span, if that is exported.
    pub(crate) exported: Option<SpanRef>,
    /// The span itself, until it has been let go.
    pub(super) span: Option<Span>,
}

/// The calls that one kernel serves.
pub(crate) struct CollectiveBatch {
    pub(crate) members: Vec<Member>,
    /// Whether its kernel hangs under something other than its only member.
    pub(super) grouped: bool,
    /// Where its launch goes, if the call or the group is exported.
    pub(super) home: Option<Parent>,
    pub(crate) thread: u32,
    pub(crate) scope: Scope,
    pub(crate) stream: Option<Stream>,
    /// When it was launched, or else called.
    pub(crate) since: u64,
}

impl CollectiveBatch {
    pub(crate) fn communicator(&self) -> Option<Communicator> {
        self.members.first()?.call.position.communicator
    }

    /// Lets the spans go as they are.
    pub(crate) fn spans(&mut self) -> impl Iterator<Item = Span> {
        self.members.iter_mut().filter_map(|member| member.span.take())
    }

    /// What crossed a link in its busier direction.
    fn bus_bytes(&self) -> Option<f64> {
        let without = |left_out: Pattern| -> Option<f64> {
            let members = self.members.iter().filter(|member| member.call.position.pattern != left_out);
            members.map(|member| member.call.bus_bytes()).sum()
        };
        Some(without(Pattern::Send)?.max(without(Pattern::Receive)?))
    }
}

impl Pipeline {
    /// The kernel of `launch` has ended. If it served a group, its span gets links to the members.
    #[inline]
    pub(crate) fn kernel_ended(
        &mut self,
        launch: CorrelationId,
        kernel: Option<&mut Span>,
        run: Option<(Gpu, (u64, u64))>,
    ) {
        if !self.collectives.flights.is_empty()
            && let Some(flight) = self.collectives.flights.remove(&launch)
        {
            if let Some(Span { trace_id, links, .. }) = kernel.filter(|_| flight.grouped) {
                let members = flight.members.iter().filter_map(|member| member.exported).take(self.max_links);
                links.extend(
                    members.take_while(|_| self.traces.grow(*trace_id, LINK_BYTES)).map(SpanRef::link),
                );
            }
            self.land(flight, run);
        }
    }

    pub(super) fn land(&mut self, mut flight: CollectiveBatch, run: Option<(Gpu, (u64, u64))>) {
        for member in &flight.members {
            self.collectives.communicators.completed(&member.call.position);
        }
        if let Some((gpu, times)) = run {
            self.measure_flight(&mut flight, gpu, times);
        }
        flight.spans().for_each(|span| self.spans.push(None, span));
    }

    /// A kernel is measured once, however many calls it serves.
    fn measure_flight(&mut self, flight: &mut CollectiveBatch, gpu: Gpu, times: (u64, u64)) -> Option<()> {
        let (time, count) = (seconds(times.1 - times.0), flight.members.len());
        let bandwidth = flight.bus_bytes().filter(|_| time > 0.0).map(|bytes| bytes / time);
        for span in flight.members.iter_mut().filter_map(|member| member.span.as_mut()) {
            let attributes = span.body.attributes_mut()?;
            attributes.set(attr::COLLECTIVE_GPU_TIME, time);
            if count > 1 {
                attributes.set(attr::COLLECTIVE_GROUP_SIZE, count as i64);
            } else if let Some(bandwidth) = bandwidth {
                attributes.set(attr::COLLECTIVE_BUS_BANDWIDTH, bandwidth);
            }
        }
        let calls = || flight.members.iter().map(|member| &member.call);
        let first = calls().next()?.position;
        let alike = calls().all(|call| call.position.pattern == first.pattern);
        let pattern = if alike { first.pattern } else { Pattern::Group };
        let bytes = calls().try_fold(0u64, |sum, call| Some(sum.saturating_add(call.bytes()?)));
        let sample = self.sample(times, 1, flight.members.iter().find_map(|member| member.exported));
        let metrics = &mut self.metrics;
        metrics.collectives.ran(
            (&metrics.gpus, metrics.since),
            gpu,
            (first.communicator?, pattern, bytes),
            sample,
            bandwidth,
        );
        Some(())
    }
}
