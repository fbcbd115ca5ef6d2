//! Scratch memory, which a queue's kernels spill into: its events as spans, and how much is held.

use std::collections::VecDeque;

use rocm_otel_model::names::{attr, metric};
use rocm_otel_model::{
    Attributes, CorrelationId, Data, Export, Metric, Number, Outcome, Point, Repair, SECOND, Scratch,
    ScratchEvent, SpanType,
};
use rustc_hash::FxHashMap;

use crate::gpus::{Gpu, Gpus};
use crate::output::Output;
use crate::scopes::Scopes;
use crate::size::{SPAN_BYTES, Size};
use crate::spans::{Body, Placement};

/// How long an event waits for the record of its launch.
const TIMEOUT: u64 = 2 * SECOND;
const MAX_EARLY: usize = 4_096;
const MAX_FINISHED: usize = 4_096;
const MAX_BLOCKS: usize = 16_384;

#[derive(Default)]
pub(crate) struct ScratchTracker {
    /// With the time at which each came.
    early: Vec<(u64, Scratch)>,
    /// The last launches whose work has come. Another thread reports their scratch memory, possibly later.
    finished: VecDeque<(CorrelationId, Placement)>,
    /// When each of a queue's two blocks last changed, and its size unless it is gone.
    blocks: FxHashMap<(Gpu, u64, bool), (u64, Option<u64>)>,
    /// Whether some of those may be gone, and so can make room.
    has_freed: bool,
    held: FxHashMap<Gpu, u64>,
}

impl ScratchTracker {
    #[inline]
    pub(crate) fn launch_finished(&mut self, call: CorrelationId, placement: Placement) {
        if self.finished.len() == MAX_FINISHED {
            self.finished.pop_front();
        }
        self.finished.push_back((call, placement));
    }

    /// Sets the size that a block has from `time` on, and gives what it was. One thread allocates a block and
    /// another may free it, so a change can arrive after a later one, and is then too late to count.
    fn resize(&mut self, block: (Gpu, u64, bool), time: u64, bytes: Option<u64>) -> Option<u64> {
        let (changed, before) = self.blocks.get(&block).copied().unwrap_or_default();
        if time < changed {
            self.held.entry(block.0).or_default();
            return None;
        }
        if self.is_left_out(block) && std::mem::take(&mut self.has_freed) {
            self.blocks.retain(|_, (_, bytes)| bytes.is_some());
        }
        let after = bytes.filter(|_| !self.is_left_out(block));
        if !self.is_left_out(block) {
            self.blocks.insert(block, (time, after));
            self.has_freed |= after.is_none();
        }
        if before.or(after).is_some() {
            let held = self.held.entry(block.0).or_default();
            *held = held.saturating_sub(before.unwrap_or(0)).saturating_add(after.unwrap_or(0));
        }
        before
    }

    fn is_left_out(&self, block: (Gpu, u64, bool)) -> bool {
        self.blocks.len() >= MAX_BLOCKS && !self.blocks.contains_key(&block)
    }

    pub(crate) fn usage(&self, gpus: &Gpus) -> Metric {
        let points = self.held.iter().map(|(gpu, bytes)| Point::new(gpus.point(*gpu), Number::from(*bytes)));
        let description = "Scratch memory that this process's queues hold";
        Metric::new(metric::SCRATCH_USAGE, "By", description, Data::UpDownCounter(points.collect()))
    }

    /// Takes an event. If its launch is `pending`, that has the launch's placement, unless it is not exported.
    pub(crate) fn accept(
        &mut self,
        mut scratch: Scratch,
        pending: Option<Option<Placement>>,
        scopes: &mut Scopes,
        out: &mut Output,
    ) {
        let block @ (gpu, queue, _) =
            (out.metrics.gpus.find(scratch.device), scratch.queue, scratch.alternate);
        match scratch.event {
            ScratchEvent::Allocate => {
                self.resize(block, scratch.end, scratch.bytes);
                out.metrics.repaired(Repair::UntrackedAllocation, self.is_left_out(block).into());
            }
            ScratchEvent::Free | ScratchEvent::Reclaim => {
                scratch.bytes = self.resize(block, scratch.end, None).or(scratch.bytes);
            }
            ScratchEvent::QueueDestroyed => {
                self.resize((gpu, queue, false), scratch.end, None);
                self.resize((gpu, queue, true), scratch.end, None);
                return;
            }
        }
        let Some(call) = scratch.call else { return export(&scratch, None, scopes, out) };
        let finished = || self.finished.iter().rfind(|(id, _)| *id == call).map(|(_, its)| Some(its.clone()));
        match pending.or_else(finished) {
            None if self.early.len() < MAX_EARLY => self.early.push((out.clock.now(), scratch)),
            launch => export(&scratch, launch.flatten().as_ref(), scopes, out),
        }
    }

    /// Exports the events that came before their `call`.
    #[inline]
    pub(crate) fn call_returned(
        &mut self,
        call: CorrelationId,
        at: Option<&Placement>,
        scopes: &mut Scopes,
        out: &mut Output,
    ) {
        if !self.early.is_empty() {
            let own = self.early.extract_if(.., |(_, scratch)| scratch.call == Some(call));
            own.for_each(|(_, scratch)| export(&scratch, at, scopes, out));
        }
    }

    /// Exports the events whose call has not come by `now`.
    pub(crate) fn expire(&mut self, now: u64, scopes: &mut Scopes, out: &mut Output) {
        let expired = self.early.extract_if(.., |(came, _)| now.saturating_sub(*came) >= TIMEOUT);
        expired.for_each(|(_, scratch)| export(&scratch, None, scopes, out));
    }
}

fn export(scratch: &Scratch, launch: Option<&Placement>, scopes: &mut Scopes, out: &mut Output) {
    let info = out.clock.call_info(scratch.thread, (scratch.start, scratch.end), scratch.export);
    let Placement { place, folded, .. } = match launch.filter(|launch| !launch.folded) {
        Some(launch) if out.traces.spend(&launch.place, &mut Size::default(), SPAN_BYTES) => launch.clone(),
        _ if info.export == Export::No => {
            return out.metrics.counts[(SpanType::Scratch, Outcome::Skipped)] += 1;
        }
        _ => scopes.place(&info, Size::one(SPAN_BYTES), out),
    };
    let gpu = Some(out.metrics.gpus.find(scratch.device));
    if folded {
        return out.fold(SpanType::Scratch, &place, gpu.map(|gpu| (gpu, None)), info.times());
    }
    out.traces.cover(place.trace_id, info.times());
    out.spans.push(gpu, place.span(out.traces.ids.span(), info.times(), body(scratch)));
}

fn body(scratch: &Scratch) -> Body {
    let mut attributes = Attributes::default().with(attr::QUEUE_ID, scratch.queue);
    attributes.set_some(attr::SCRATCH_BYTES, scratch.bytes);
    attributes.set_some(attr::CORRELATION_ID, scratch.call.map(u64::from));
    attributes.set_some(attr::THREAD_ID, (scratch.thread != 0).then_some(scratch.thread));
    attributes.set_some(attr::SCRATCH_USE_ONCE, scratch.use_once.then_some(true));
    attributes.set_some(attr::SCRATCH_ALTERNATE, scratch.alternate.then_some(true));
    let name = match scratch.event {
        ScratchEvent::Allocate => "scratch allocate",
        ScratchEvent::Free | ScratchEvent::QueueDestroyed => "scratch free",
        ScratchEvent::Reclaim => "scratch reclaim",
    };
    Body::described(SpanType::Scratch, name, attributes)
}

#[cfg(test)]
mod tests {
    use rocm_otel_model::Device;

    use super::*;
    use crate::testing::*;

    fn allocation(queue: usize, call: Option<CorrelationId>, export: Export) -> Scratch {
        Scratch {
            event: ScratchEvent::Allocate,
            call,
            thread: 1,
            device: Device::Node(1),
            queue: queue as u64,
            alternate: false,
            use_once: false,
            bytes: Some(1),
            start: NOW,
            end: NOW,
            export,
        }
    }

    #[test]
    fn blocks_past_the_limit_are_counted_and_freed_ones_make_room() {
        let (mut tracker, mut scopes, mut out) = (ScratchTracker::default(), Scopes::default(), output());
        for queue in 0..10 * MAX_BLOCKS {
            tracker.accept(allocation(queue, None, Export::No), None, &mut scopes, &mut out);
        }
        assert_eq!(
            (out.repairs(Repair::UntrackedAllocation), tracker.held[&Gpu(0)]),
            (9 * MAX_BLOCKS, MAX_BLOCKS as u64)
        );
        let free = Scratch { event: ScratchEvent::Free, ..allocation(0, None, Export::No) };
        for event in [free, Scratch { bytes: Some(50), ..allocation(MAX_BLOCKS, None, Export::No) }] {
            tracker.accept(event, None, &mut scopes, &mut out);
        }
        assert_eq!(
            (out.repairs(Repair::UntrackedAllocation), tracker.held[&Gpu(0)]),
            (9 * MAX_BLOCKS, MAX_BLOCKS as u64 + 49)
        );
    }

    #[test]
    fn events_that_have_no_room_to_wait_for_their_launch_are_exported_without_it() {
        let (mut tracker, mut scopes, mut out) = (ScratchTracker::default(), Scopes::default(), output());
        for call in 1..=10 * MAX_EARLY {
            tracker.accept(allocation(0, Some(id(call)), Export::Forced), None, &mut scopes, &mut out);
        }
        assert_eq!(out.spans.len(), 9 * MAX_EARLY);
        tracker.expire(NOW + TIMEOUT, &mut scopes, &mut out);
        assert_eq!(out.spans.len(), 10 * MAX_EARLY);
    }

    #[test]
    fn an_event_goes_under_a_recently_finished_launch_and_is_still_exported_if_that_is_forgotten() {
        let (mut tracker, mut scopes, mut out) = (ScratchTracker::default(), Scopes::default(), output());
        let other_thread = out.clock.call_info(2, (NOW, NOW), Export::Forced);
        let (launch, last) = (scopes.place(&other_thread, Size::one(1), &mut out), 10 * MAX_FINISHED);
        (1..=last).for_each(|call| tracker.launch_finished(id(call), launch.clone()));
        for call in [last, 1] {
            tracker.accept(allocation(0, Some(id(call)), Export::Forced), None, &mut scopes, &mut out);
        }
        tracker.expire(NOW + TIMEOUT, &mut scopes, &mut out);
        assert!(out.take_spans().iter().map(|it| it.parent == Some(launch.place.parent)).eq([true, false]));
    }
}
