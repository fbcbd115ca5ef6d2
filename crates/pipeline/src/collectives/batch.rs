//! The collectives that share one kernel. Their spans and metrics wait for that kernel to end.

use rocm_otel_model::names::attr;
use rocm_otel_model::{Collective, Communicator, Device, ExecutedBy, Pattern, Scope, SpanRef, Stream};

use crate::clock::seconds;
use crate::gpus::Gpu;
use crate::metrics::Metrics;
use crate::spans::{Parent, Span};

/// A call that waits for its kernel.
pub(crate) struct Member {
    pub(crate) call: Collective,
    /// The ids of its span, if that is exported.
    pub(crate) exported: Option<SpanRef>,
    /// The span itself, until it is taken.
    pub(super) span: Option<Span>,
}

pub(crate) struct CollectiveBatch {
    pub(crate) members: Vec<Member>,
    /// Whether its kernel's span is under something other than its only member.
    pub(super) grouped: bool,
    /// The parent of its launch, if the call or the group is exported.
    pub(super) parent: Option<Parent>,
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

    pub(super) fn calls(&self) -> impl Iterator<Item = &Collective> {
        self.members.iter().map(|member| &member.call)
    }

    pub(super) fn take_spans(&mut self) -> impl Iterator<Item = Span> {
        self.members.iter_mut().filter_map(|member| member.span.take())
    }

    /// How many bytes crossed a link in its busier direction.
    fn bus_bytes(&self) -> Option<f64> {
        let without = |left_out: Pattern| -> Option<f64> {
            self.calls().filter(|call| call.position.pattern != left_out).map(Collective::bus_bytes).sum()
        };
        Some(without(Pattern::Send)?.max(without(Pattern::Receive)?))
    }

    /// Counts the calls that transfer data.
    pub(super) fn count(&self, metrics: &mut Metrics) {
        let gpu = self.stream.map(|stream| metrics.gpus.find(Device::Ordinal(stream.device)));
        for call in self.calls().filter(|call| call.error.is_none() && call.executed_by != ExecutedBy::Graph)
        {
            if let Some(communicator) =
                call.position.communicator.filter(|_| call.position.pattern.is_transfer())
            {
                let kind = (communicator, call.position.pattern, call.bytes());
                metrics.collectives.called((&metrics.gpus, metrics.since), gpu, kind);
            }
        }
    }

    /// Adds the kernel's time to each span. The metrics get it once, however many calls the kernel carries out.
    pub(super) fn measure(&mut self, gpu: Gpu, times: (u64, u64), metrics: &mut Metrics) -> Option<()> {
        let (time, count) = (seconds(times.1 - times.0), self.members.len());
        let bandwidth = self.bus_bytes().filter(|_| time > 0.0).map(|bytes| bytes / time);
        for span in self.members.iter_mut().filter_map(|member| member.span.as_mut()) {
            let attributes = span.body.attributes_mut()?;
            attributes.set(attr::COLLECTIVE_GPU_TIME, time);
            attributes.set_some(attr::COLLECTIVE_GROUP_SIZE, (count > 1).then_some(count as i64));
            attributes.set_some(attr::COLLECTIVE_BUS_BANDWIDTH, bandwidth.filter(|_| count == 1));
        }
        let first = self.calls().next()?.position;
        let alike = self.calls().all(|call| call.position.pattern == first.pattern);
        let bytes = self.calls().try_fold(0u64, |sum, call| Some(sum.saturating_add(call.bytes()?)));
        let kind = (first.communicator?, if alike { first.pattern } else { Pattern::Group }, bytes);
        let sample = metrics.sample(times, 1, self.members.iter().find_map(|member| member.exported));
        metrics.collectives.ran((&metrics.gpus, metrics.since), gpu, kind, sample, bandwidth);
        Some(())
    }
}
