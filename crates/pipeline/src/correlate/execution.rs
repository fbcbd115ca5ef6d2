//! The result of correlation: one piece of finished GPU work, with all that its call says about it.

use std::num::NonZeroU64;

use rocm_otel_kernel_name::KernelName;
use rocm_otel_model::{Arguments, CorrelationId, Export, Geometry, Operation, Repair, SpanRef, Stream, Work};

use super::pending::PendingCall;
use crate::clock::{CallInfo, Clock};
use crate::gpus::Gpu;
use crate::metrics::Metrics;

/// It borrows nothing, so it can be kept and turned into a span later.
pub(crate) struct Execution {
    pub(crate) id: Option<CorrelationId>,
    /// For work without a call, this stands for one at the work's start.
    pub(crate) call: CallInfo,
    pub(crate) work: Work,
    pub(crate) kernel: Option<&'static KernelName>,
    pub(crate) geometry: Option<Geometry>,
    pub(crate) gpu: Gpu,
    pub(crate) queue: u32,
    /// The stream that the call named, and the id of the one that the work ran on. A graph's branches have their own.
    pub(crate) stream: Option<Stream>,
    pub(crate) stream_id: Option<u32>,
    /// The dispatch for which hardware counter values come.
    pub(crate) counted: Option<NonZeroU64>,
    pub(crate) weight: u32,
    /// Its start and end on the steady clock. Unless it `is_timed`, both are the call's end.
    pub(crate) steady: (u64, u64),
    pub(crate) is_timed: bool,
    pub(crate) queued_since: u64,
    /// Whether it is a later operation of a replay, which waits for the earlier ones rather than for the queue.
    is_later: bool,
    /// Whether it is known to be its call's last operation.
    pub(crate) is_last: bool,
    /// Whether its call was awaited, and no longer is.
    pub(crate) ends_wait: bool,
}

impl Execution {
    /// Repairs the operation's times if they are impossible.
    #[inline(always)]
    pub(super) fn new(
        call: CallInfo,
        operation: &Operation,
        (work, gpu): (Work, Gpu),
        clock: &Clock,
        metrics: &mut Metrics,
    ) -> Self {
        let Operation { call: id, queue, start, end, details, .. } = *operation;
        let is_timed = clock.is_plausible(start, end);
        let steady = if !is_timed {
            metrics.repaired(Repair::ImpossibleTime, 1);
            (call.end, call.end)
        } else if start < call.start {
            metrics.repaired(Repair::BeforeLaunch, 1);
            (call.start, call.start + (end - start))
        } else {
            (start, end)
        };
        Self {
            id,
            call,
            work,
            kernel: metrics.name_of(work),
            geometry: details.geometry,
            gpu,
            queue,
            stream: None,
            stream_id: details.stream,
            counted: details.counted,
            weight: 1,
            steady,
            is_timed,
            queued_since: call.end,
            is_later: false,
            is_last: true,
            ends_wait: false,
        }
    }

    /// Work whose call is not known is always exported, and the source has not counted it.
    pub(crate) fn without_call(operation: &Operation, clock: &Clock, metrics: &mut Metrics) -> Self {
        let Operation { work, device, start, end, details, .. } = *operation;
        let (gpu, start) =
            (metrics.gpus.find(device), if clock.is_plausible(start, end) { start } else { clock.now() });
        metrics.queued(work, gpu, 1);
        let call = clock.call_info(details.thread, (start, start), Export::Forced);
        Self::new(call, operation, (work, gpu), clock, metrics)
    }

    #[inline(always)]
    pub(super) fn add_call<T>(&mut self, call: &mut PendingCall<T>) {
        if let Arguments::Launch { geometry: Some(geometry), .. } = call.arguments {
            self.geometry = Some(geometry);
        }
        if self.is_timed {
            self.queued_since = call.queued_since(self.steady.0);
        }
        (self.stream, self.weight) = (call.stream, call.weight);
        self.stream_id = self.stream_id.or(call.moved_to().or(call.stream).map(|stream| stream.id));
        self.is_later = call.open.as_ref().is_some_and(|open| open.seen > 0);
        self.is_last = !call.is_open_ended() && call.due == 1;
    }

    /// Its start and end in wall time.
    pub(crate) fn times(&self) -> (u64, u64) {
        self.call.offset.times(self.steady)
    }

    /// Adds it to the metrics of durations and queue delays.
    pub(crate) fn measure(&self, exemplar: Option<SpanRef>, metrics: &mut Metrics) {
        if self.is_timed {
            metrics.ran(self.work, self.gpu, metrics.sample(self.times(), self.weight, exemplar));
            if self.id.is_some() && !self.is_later && self.kernel.is_some() {
                let delay = (self.call.times().0, self.times().0);
                metrics.delayed(self.gpu, metrics.sample(delay, self.weight, exemplar));
            }
        }
    }
}
