//! Matches finished GPU work to the call that queued it, whichever record comes first. It makes no spans.

mod batches;
mod early;
mod execution;
mod pending;
mod streams;

use std::collections::VecDeque;

use rocm_otel_model::{
    Arguments, Call, CorrelationId, Device, DeviceLaunch, Export, Operation, Outcome, SECOND, SpanType,
    Stream, Work,
};

use self::batches::Batches;
use self::early::EarlyOperations;
pub(crate) use self::execution::Execution;
pub(crate) use self::pending::PendingCall;
use self::pending::{OpenEnded, PendingCalls};
pub use self::streams::PendingRecords;
use self::streams::PendingStreams;
use crate::clock::{CallInfo, Clock};
use crate::gpus::Gpu;
use crate::graphs::Graphs;
use crate::metrics::Metrics;

/// How long a call is kept after its stream has been drained.
const AFTER_DRAIN: u64 = 10 * SECOND;
/// How long a replay is kept after its last expected record, if its graph is known and if it is not.
const LINGER_KNOWN: u64 = 2 * SECOND;
const LINGER_UNKNOWN: u64 = 60 * SECOND;
/// A call's record follows the list of its devices at once, unless it is dropped.
const MAX_LAUNCH_LISTS: usize = 1_024;

/// Each pending call carries a tag `T`, which only the caller reads.
#[derive(Default)]
pub(crate) struct Correlator<T> {
    pub(crate) calls: PendingCalls<T>,
    launch_lists: VecDeque<(CorrelationId, Vec<DeviceLaunch>)>,
    pub(crate) early: EarlyOperations,
    pub(crate) batches: Batches,
    pub(crate) streams: PendingStreams,
}

impl<T> Correlator<T> {
    /// Keeps the devices of a multi-device launch until its call comes.
    pub(crate) fn expect_launches(&mut self, call: CorrelationId, launches: Vec<DeviceLaunch>) {
        self.launch_lists.truncate(MAX_LAUNCH_LISTS);
        self.launch_lists.push_front((call, launches));
    }

    /// A multi-device launch that fails on one device has still run on those before it.
    pub(crate) fn expects_work(&self, call: &Call) -> bool {
        call.queued > 0 || (call.error.is_some() && self.launch_lists.iter().any(|(id, _)| *id == call.id))
    }

    /// The state of `call` while its work is pending. Pass it to [`Self::start`], join its early operations to it, and
    /// then insert it.
    #[inline(always)]
    pub(crate) fn begin(
        &mut self,
        call: &Call,
        info: CallInfo,
        tag: T,
        graphs: &mut Graphs,
        now: u64,
    ) -> PendingCall<T> {
        let Call { id, queued, .. } = *call;
        let (due, open) = match call.arguments {
            Arguments::GraphLaunch(graph) => {
                let (known, least) =
                    (graphs.size(graph).map_or(0, |size| size.spans), call.queued_at_least.max(1));
                let progress = graphs.await_records(graph);
                (known.max(least), Some(OpenEnded { progress, known: known >= least, ..Default::default() }))
            }
            Arguments::Launch { kernel: None, .. } => {
                let index = self.launch_lists.iter().position(|(its, _)| *its == id);
                let launches =
                    index.and_then(|it| self.launch_lists.remove(it)).map_or(Vec::new(), |it| it.1);
                (queued, Some(OpenEnded { launches, ..Default::default() }))
            }
            _ => (queued, None),
        };
        let (open, until) = (open.map(Box::new), if due > 0 { u64::MAX } else { now + LINGER_UNKNOWN });
        let Call { stream, arguments, weight, .. } = *call;
        PendingCall { info, stream, arguments, weight, tag, queued, due, open, awaited: false, until }
    }

    /// Says whether the call is awaited. It is separate from [`Self::begin`] to spare a copy of the call's state.
    #[inline(always)]
    pub(crate) fn start(&mut self, pending: &mut PendingCall<T>, now: u64) -> bool {
        self.streams.set_awaited(pending, pending.due > 0, now)
    }

    /// Combines what a call and one of its operations say, and counts the work if the source could not.
    #[inline(always)]
    pub(crate) fn join(
        &mut self,
        pending: &mut PendingCall<T>,
        operation: &Operation,
        clock: &Clock,
        graphs: &mut Graphs,
        metrics: &mut Metrics,
    ) -> Execution {
        let (gpu, now) = (metrics.gpus.find(operation.device), clock.now());
        let mut batch_item = || self.batches.take(operation, gpu, &mut metrics.gpus);
        let work = match (operation.work, pending.arguments) {
            // Runtimes misreport copies of pinned host memory, so the call's arguments take precedence.
            (Work::Copy { bytes, direction }, Arguments::Copy { bytes: asked, direction: declared, .. }) => {
                let bytes = asked.filter(|_| pending.queued == 1).or(bytes);
                batch_item().unwrap_or(Work::Copy { bytes, direction: declared.or(direction) })
            }
            (work @ Work::Copy { .. }, Arguments::GraphLaunch(_)) => batch_item().unwrap_or(work),
            (work, _) => work,
        };
        match (pending.arguments, &mut pending.open) {
            (Arguments::GraphLaunch(graph), Some(open)) => {
                graphs.observe(graph, &mut open.progress, (work, gpu), metrics)
            }
            (Arguments::Launch { kernel: None, .. }, _) => {
                metrics.queued(work, gpu, 1);
                self.select_device(pending, gpu, now, metrics);
            }
            (Arguments::Copy { direction: None, gpu: None, .. }, _) => metrics.queued(work, gpu, 1),
            _ => {}
        }
        let mut execution = Execution::new(pending.info, operation, (work, gpu), clock, metrics);
        execution.add_call(pending);
        pending.due = pending.due.saturating_sub(1);
        if let Some(open) = &mut pending.open {
            open.seen += 1;
            if pending.due == 0 {
                pending.until = now + if open.known { LINGER_KNOWN } else { LINGER_UNKNOWN };
            }
            // The stream to flush is now that of the next device.
            if let Some(stream) = open.launches.first().map(|next| next.stream) {
                self.streams.move_call(pending, stream, now);
            }
        }
        execution.ends_wait = pending.due == 0 && self.streams.set_awaited(pending, false, now);
        execution
    }

    /// A kernel of a multi-device launch has come. The call takes the stream and geometry of that kernel's device.
    #[cold]
    fn select_device(
        &mut self,
        pending: &mut PendingCall<T>,
        gpu: Gpu,
        now: u64,
        metrics: &mut Metrics,
    ) -> Option<()> {
        // The source has counted only the kernels that it knew of.
        if pending.due == 0 && pending.info.export == Export::No {
            metrics.counts[(SpanType::Kernel, Outcome::Skipped)] += 1;
        }
        let launches = &mut pending.open.as_mut()?.launches;
        let index =
            launches.iter().position(|it| metrics.gpus.find(Device::Ordinal(it.stream.device)) == gpu)?;
        let DeviceLaunch { stream, geometry } = launches.remove(index);
        pending.arguments = Arguments::Launch { kernel: None, geometry };
        self.streams.move_call(pending, stream, now);
        Some(())
    }

    /// No more records are expected for the calls on `stream` that returned by `before`. Those that were awaited
    /// have their tags passed to `released`.
    pub(crate) fn drained(&mut self, stream: Stream, before: u64, now: u64, mut released: impl FnMut(&T)) {
        for pending in self.calls.values_mut().filter(|it| it.stream == Some(stream) && it.info.end <= before)
        {
            if self.streams.set_awaited(pending, false, now) {
                pending.until = now + AFTER_DRAIN;
                released(&pending.tag);
            }
        }
    }

    /// Drops what has timed out by `time`, and returns the calls, for [`Self::abandon`].
    pub(crate) fn expire(&mut self, time: u64) -> Vec<PendingCall<T>> {
        let expired = self.calls.expired(time);
        self.early.expire(time);
        self.batches.expire(time, |call| self.calls.get(call).is_some());
        expired
    }

    /// Stops waiting for a call that has expired or was evicted. Says whether it was awaited.
    pub(crate) fn abandon(&mut self, pending: &mut PendingCall<T>, now: u64) -> bool {
        self.streams.set_awaited(pending, false, now)
    }
}

#[cfg(test)]
mod tests {
    use rocm_otel_model::Repair;

    use super::*;
    use crate::testing::*;

    fn begin(correlator: &mut Correlator<u64>, call: &Call, clock: &Clock) -> PendingCall<u64> {
        let info = CallInfo::of(call, clock.offset_at(call.start));
        let mut pending = correlator.begin(call, info, call.id.get(), &mut Graphs::default(), NOW);
        assert!(correlator.start(&mut pending, NOW));
        pending
    }

    #[test]
    fn a_call_is_awaited_until_its_last_operation_and_lends_each_its_weight_and_stream() {
        let (mut correlator, mut out) = (Correlator::default(), output());
        let mut pending = begin(&mut correlator, &Call { queued: 2, weight: 7, ..launch(1) }, &out.clock);
        for is_last in [false, true] {
            assert_eq!(correlator.streams.pending_records().len(), 1);
            let it = correlator.join(
                &mut pending,
                &kernel(1),
                &out.clock,
                &mut Graphs::default(),
                &mut out.metrics,
            );
            assert_eq!((it.is_last, it.ends_wait, it.weight, it.stream), (is_last, is_last, 7, Some(STREAM)));
        }
        assert!(correlator.streams.pending_records().is_empty() && !pending.may_get_more());
        assert_eq!(out.spans.len(), 0);
    }

    #[test]
    fn a_drained_call_is_released_once_and_its_work_is_counted_when_it_expires() {
        let (mut correlator, mut out, mut released) = (Correlator::default(), output(), Vec::new());
        for call in [launch(1), Call { export: Export::No, ..launch(2) }] {
            let pending = begin(&mut correlator, &call, &out.clock);
            correlator.calls.insert(call.id, pending);
        }
        correlator.drained(STREAM, NOW + 10, NOW, |tag| released.push(*tag));
        for mut pending in correlator.expire(NOW + AFTER_DRAIN) {
            assert!(!correlator.abandon(&mut pending, NOW));
            pending.count_missing(&Graphs::default(), &mut out.metrics);
        }
        assert_eq!(released, [1, 2]);
        assert_eq!((out.metrics.counts.total(Outcome::Lost), out.repairs(Repair::MissingRecord)), (1, 1));
    }

    #[test]
    fn two_million_calls_without_work_are_each_pending_or_lost() {
        let (mut correlator, mut out, mut released) = (Correlator::default(), output(), 0);
        let graphs = Graphs::default();
        for call in (1..=2_000_000).map(|number| Call { stream: None, ..launch(number) }) {
            let pending = begin(&mut correlator, &call, &out.clock);
            correlator.calls.insert(call.id, pending);
            for mut evicted in correlator.calls.evicted().unwrap_or_default() {
                released += u64::from(correlator.abandon(&mut evicted, NOW));
                evicted.count_missing(&graphs, &mut out.metrics);
            }
        }
        let (pending, lost) = (u64::from(correlator.streams.calls), out.metrics.counts.total(Outcome::Lost));
        assert_eq!((pending + lost, released), (2_000_000, lost));
        assert!(pending < 200_000 && correlator.calls.get(id(2_000_000)).is_some());
    }

    #[test]
    fn lists_of_devices_whose_calls_never_come_make_way_for_the_latest() {
        let (mut correlator, out, last) = (Correlator::default(), output(), 10 * MAX_LAUNCH_LISTS);
        (1..=last).for_each(|it| {
            correlator.expect_launches(id(it), vec![DeviceLaunch { stream: STREAM, geometry: None }])
        });
        let call = Call { arguments: Arguments::Launch { kernel: None, geometry: None }, ..launch(last) };
        assert_eq!(begin(&mut correlator, &call, &out.clock).open.unwrap().launches.len(), 1);
        assert_eq!(correlator.launch_lists.len(), MAX_LAUNCH_LISTS);
    }
}
