//! Scratch memory, which a queue's kernels spill into: its events as spans, and how much is held.

use std::collections::VecDeque;

use rocm_otel_model::names::{attr, metric};
use rocm_otel_model::{
    Attributes, CorrelationId, Data, Export, Metric, Number, Outcome, Point, Repair, SECOND, Scratch,
    ScratchEvent, SpanType,
};
use rustc_hash::FxHashMap;

use crate::Pipeline;
use crate::gpus::{Gpu, Gpus};
use crate::spans::{Body, CallInfo, Placement, Size, wire_bytes};

/// How long an event waits for the record of its launch.
const TIMEOUT: u64 = 2 * SECOND;
const MAX_EARLY: usize = 4_096;
const MAX_FINISHED: usize = 4_096;
const MAX_BLOCKS: usize = 16_384;

#[derive(Default)]
pub(crate) struct ScratchTracker {
    /// With the time at which each came.
    early: Vec<(u64, Scratch)>,
    /// The last launches whose work has come. Another thread tells of their scratch memory, maybe later.
    finished: VecDeque<(CorrelationId, Placement)>,
    /// When each of a queue's two blocks last changed, and its size unless it is gone.
    blocks: FxHashMap<(Gpu, u64, bool), (u64, Option<u64>)>,
    /// Whether some of those may be gone, and so can make room.
    has_freed: bool,
    held: FxHashMap<Gpu, u64>,
}

impl ScratchTracker {
    #[inline]
    pub(crate) fn finished(&mut self, call: CorrelationId, placement: Placement) {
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

    pub(crate) fn usage(&self, gpus: &Gpus) -> Option<Metric> {
        let point = |(gpu, bytes): (&Gpu, &u64)| {
            Point::new(gpus.point(*gpu), Number::Int(i64::try_from(*bytes).unwrap_or(i64::MAX)))
        };
        (!self.held.is_empty()).then(|| Metric {
            name: metric::SCRATCH_USAGE.into(),
            description: "Scratch memory that this process's queues hold".into(),
            unit: "By".into(),
            data: Data::UpDownCounter(self.held.iter().map(point).collect()),
        })
    }
}

impl Pipeline {
    pub(crate) fn scratch(&mut self, mut scratch: Scratch) {
        let gpu = self.metrics.gpus.find(scratch.device);
        let block = |alternate| (gpu, scratch.queue, alternate);
        match scratch.event {
            ScratchEvent::Allocate => {
                self.scratches.resize(block(scratch.alternate), scratch.end, scratch.bytes);
                if self.scratches.is_left_out(block(scratch.alternate)) {
                    self.metrics.repaired(Repair::UntrackedAllocation, 1);
                }
            }
            ScratchEvent::Free | ScratchEvent::Reclaim => {
                scratch.bytes =
                    self.scratches.resize(block(scratch.alternate), scratch.end, None).or(scratch.bytes);
            }
            ScratchEvent::QueueDestroyed => {
                self.scratches.resize(block(false), scratch.end, None);
                self.scratches.resize(block(true), scratch.end, None);
                return;
            }
        }
        let Some(call) = scratch.call else { return self.export_scratch(&scratch, None) };
        let finished =
            || self.scratches.finished.iter().rfind(|(id, _)| *id == call).map(|(_, its)| Some(its.clone()));
        match self.room.calls.get(&call).map(|pending| pending.placement.clone()).or_else(finished) {
            Some(placement) => self.export_scratch(&scratch, placement.as_ref()),
            None if self.scratches.early.len() < MAX_EARLY => {
                self.scratches.early.push((self.clock.now(), scratch));
            }
            None => self.export_scratch(&scratch, None),
        }
    }

    /// Exports the events that came before their `call`.
    #[inline]
    pub(crate) fn claim_scratch(&mut self, call: CorrelationId, placement: Option<&Placement>) {
        if !self.scratches.early.is_empty() {
            self.release_scratch(|(_, scratch)| scratch.call == Some(call), placement);
        }
    }

    /// Exports the events whose call has not come by `now`.
    pub(crate) fn expire_scratch(&mut self, now: u64) {
        self.release_scratch(|(came, _)| now.saturating_sub(*came) >= TIMEOUT, None);
    }

    fn release_scratch(&mut self, which: impl FnMut(&mut (u64, Scratch)) -> bool, under: Option<&Placement>) {
        for (_, scratch) in self.scratches.early.extract_if(.., which).collect::<Vec<_>>() {
            self.export_scratch(&scratch, under);
        }
    }

    fn export_scratch(&mut self, scratch: &Scratch, launch: Option<&Placement>) {
        let Scratch { thread, start, end, export, .. } = *scratch;
        let offset = self.clock.offset_at(start);
        let info = CallInfo { thread, start, end: end.max(start), offset, export, opens_unit: false };
        let bytes = wire_bytes(None);
        let launch = launch.filter(|launch| !launch.folded);
        let placement = match launch {
            Some(launch) if self.traces.spend(&launch.place, &mut Size::default(), bytes) => launch.clone(),
            _ if export == Export::No => return self.counts[(SpanType::Scratch, Outcome::Skipped)] += 1,
            _ => self.place(&info, Size::one(bytes)),
        };
        let gpu = Some(self.metrics.gpus.find(scratch.device));
        if placement.folded {
            self.counts[(SpanType::Scratch, Outcome::Folded)] += 1;
            return self.folds.add(&placement.place, gpu, None, info.times(), self.clock.now());
        }
        self.traces.cover(placement.place.trace_id, info.times());
        self.spans.push(gpu, placement.place.span(self.ids.span(), info.times(), body(&scratch)));
    }
}

fn body(scratch: &Scratch) -> Body {
    let int = |number: u64| i64::try_from(number).unwrap_or(i64::MAX);
    let mut attributes = Attributes::default().with(attr::QUEUE_ID, int(scratch.queue));
    let numbers = [
        (attr::SCRATCH_BYTES, scratch.bytes),
        (attr::CORRELATION_ID, scratch.call.map(CorrelationId::get)),
        (attr::THREAD_ID, Some(scratch.thread.into()).filter(|thread| *thread != 0)),
    ];
    for (key, number) in numbers {
        number.into_iter().for_each(|number| attributes.set(key, int(number)));
    }
    for (key, is_set) in
        [(attr::SCRATCH_USE_ONCE, scratch.use_once), (attr::SCRATCH_ALTERNATE, scratch.alternate)]
    {
        if is_set {
            attributes.set(key, true);
        }
    }
    let name = match scratch.event {
        ScratchEvent::Allocate => "scratch allocate",
        ScratchEvent::Free | ScratchEvent::QueueDestroyed => "scratch free",
        ScratchEvent::Reclaim => "scratch reclaim",
    };
    Body::described(SpanType::Scratch, name, attributes)
}
