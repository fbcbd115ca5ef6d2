//! Emits allocations and scratch events.

use rocm_otel_model::{Allocation, Export, Memory, Record, Scratch, ScratchEvent};
use rustc_hash::FxHashMap;

use super::plan::{Event, id};
use super::{Emitter, Sink};
use crate::capture;

/// Corrupt sizes must not overflow their sum.
const MAX_ALLOCATION_SIZE: u64 = 1 << 44;
const SCRATCH_USE_ONCE: u64 = 1;
const SCRATCH_ALTERNATE: u64 = 2;

impl<S: Sink> Emitter<'_, S> {
    /// Emits the scratch events up to `last`. They must stay in order, and come before the launch that caused them.
    pub fn scratch_through(&mut self, last: usize) {
        for scratch in self.process.scratch.iter().take(last + 1).skip(self.state.scratch_emitted) {
            let capture::Scratch { head, event, agent, queue, flags, bytes } = *scratch;
            // rocpd names no agent for a free.
            let device = self.devices.find(agent).or_else(|| self.state.scratch_queues.get(&queue).copied());
            let device = device.unwrap_or(self.devices.fallback);
            self.state.scratch_queues.insert(queue, device);
            self.pipeline.accept(Record::Scratch(Scratch {
                event,
                call: self.plan.scratch.has(&head).then(|| id(&head)),
                thread: head.thread,
                device,
                queue,
                alternate: flags & SCRATCH_ALTERNATE != 0,
                use_once: flags & SCRATCH_USE_ONCE != 0,
                bytes: Some(bytes).filter(|bytes| *bytes > 0 && event == ScratchEvent::Allocate),
                start: head.start,
                end: head.end,
                export: Export::Forced,
            }));
            self.emitted += 1;
        }
        self.state.scratch_emitted = self.state.scratch_emitted.max(last + 1);
    }

    /// Records what each call allocated. Returns the allocation at which memory use peaks, since a short capture's
    /// metrics would miss the peak without a snapshot there.
    pub fn index_allocations(&mut self) -> Option<Event> {
        let (mut live, mut held, mut peak) = (FxHashMap::default(), 0_u128, (0, None));
        for (index, allocation) in self.process.allocations.iter().enumerate() {
            held -= live.remove(&allocation.address).unwrap_or(0);
            let Some(bytes) = allocation.bytes else { continue };
            let is_host = self.devices.is_host(allocation.agent);
            self.state.allocations.insert(allocation.head.correlation, (bytes, is_host));
            live.insert(allocation.address, u128::from(bytes));
            held += u128::from(bytes);
            peak = if held > peak.0 { (held, Some(Event::Allocation(index))) } else { peak };
        }
        peak.1.filter(|_| peak.0 > held)
    }

    pub fn allocation(&mut self, index: usize) {
        let recorded = &self.process.allocations[index];
        let (address, time) = (recorded.address, recorded.time());
        self.pipeline.accept(match recorded.bytes {
            Some(bytes) => {
                let memory = if self.devices.is_host(recorded.agent) { Memory::Host } else { Memory::Device };
                let device = self.devices.find(recorded.agent).unwrap_or(self.devices.fallback);
                let bytes = bytes.min(MAX_ALLOCATION_SIZE);
                Record::Allocated(Allocation { address, bytes, memory, device, time })
            }
            None => Record::Freed(address, time),
        });
        self.emitted += 1;
    }
}
