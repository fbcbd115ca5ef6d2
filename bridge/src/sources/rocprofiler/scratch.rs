//! Finds the launch that caused a change to scratch memory. HIP's tracer tags a launch's packet and the SDK does
//! not, but the kernel that needed the memory is the next to begin on that queue.

use std::sync::Mutex;

use rocm_otel_model::{CorrelationId, SECOND, Scratch, ScratchEvent};
use rustc_hash::FxHashMap;

use crate::domains::hsa;
use crate::os::guard::lock;

/// An event waits this long for its kernel to finish.
const TIMEOUT: u64 = SECOND;
/// A kernel that begins later than this after an allocation was not waiting for it.
const MAX_GAP: u64 = SECOND / 10;
const MAX_ENTRIES: usize = 4_096;

#[derive(Default)]
struct State {
    events: Vec<Scratch>,
    /// For each queue, the launch that its last allocation was for.
    launches: FxHashMap<u64, Option<CorrelationId>>,
}

#[derive(Default)]
pub struct Scratches(Mutex<State>);

impl Scratches {
    /// Holds an event until the launch that caused it is known. Returns false if there is no room.
    pub fn hold(&self, event: Scratch) -> bool {
        let events = &mut lock(&self.0).events;
        (events.len() < MAX_ENTRIES).then(|| events.push(event)).is_some()
    }

    /// A kernel that uses scratch memory has run, from `start`.
    pub fn kernel_ran(&self, queue: u64, start: u64, call: CorrelationId) {
        self.release(|event| event.queue == queue && event.start <= start, Some((start, call)));
    }

    pub fn expire(&self, now: u64) {
        self.release(|event| now.saturating_sub(event.end) >= TIMEOUT, None);
    }

    fn release(&self, is_due: impl Fn(&Scratch) -> bool, kernel: Option<(u64, CorrelationId)>) {
        let mut due = Vec::new();
        {
            let State { events, launches } = &mut *lock(&self.0);
            for event in events.extract_if(.., |event| is_due(event)) {
                let next = kernel
                    .filter(|(start, _)| start.saturating_sub(event.end) < MAX_GAP)
                    .map(|(_, call)| call);
                let call = match event.event {
                    ScratchEvent::Allocate => {
                        launches.insert(event.queue, next);
                        next
                    }
                    _ if event.use_once => launches.remove(&event.queue).flatten(),
                    _ => next,
                };
                due.push(Scratch { call, ..event });
            }
            if launches.len() > MAX_ENTRIES {
                launches.clear();
            }
        }
        due.into_iter().for_each(hsa::scratch::record);
    }
}
