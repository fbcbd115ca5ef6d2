//! Tracks each queue's scratch memory, and joins the start and end of each action into one event.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::sync::{Mutex, OnceLock};

use hsa_sys::{Action, Event, ScratchObserver};
use rocm_otel_model::{CorrelationId, Device, Export, Scratch, ScratchEvent};

use super::scratch;
use crate::domains::hip::Hip;
use crate::os;
use crate::os::guard::{contain, lock};
use crate::state::Bridge;

/// A queue is removed when it is destroyed, so the driver's limit on queues bounds this map.
static QUEUES: Mutex<BTreeMap<u64, Queue>> = Mutex::new(BTreeMap::new());

/// Set by the HSA tool, to start the bridge when the first queue is created. It must not start sooner: a program may
/// start ROCr only to count the GPUs, and then fork the workers that use them.
pub static START_BRIDGE: OnceLock<fn() -> Option<&'static Bridge>> = OnceLock::new();

thread_local! {
    /// When this thread's action of each kind began, if it is in one.
    static STARTS: [Cell<Option<u64>>; 3] = const { [const { Cell::new(None) }; 3] };
}

#[derive(Clone, Copy)]
struct Queue {
    device: Device,
    /// The launch that last needed scratch memory, if HIP has tagged it.
    launch: Option<CorrelationId>,
    has_had_scratch: bool,
}

/// Runs `body` unless the bridge has ended, as in a forked child, which may have inherited the lock held.
fn with_queues<T>(body: impl FnOnce(&mut BTreeMap<u64, Queue>) -> Option<T>) -> Option<T> {
    contain(None, || Bridge::running().and_then(|_| body(&mut lock(&QUEUES))))
}

fn start_of<T>(action: Action, body: impl FnOnce(&Cell<Option<u64>>) -> Option<T>) -> Option<T> {
    STARTS.with(|starts| body(starts.get(action as usize)?))
}

pub struct Queues;

impl ScratchObserver for Queues {
    fn queue_created(queue: u64, node: u32) {
        contain(None, || START_BRIDGE.get()?());
        let device = Device::Node(u16::try_from(node).unwrap_or(u16::MAX));
        with_queues(|queues| queues.insert(queue, Queue { device, launch: None, has_had_scratch: false }));
    }

    fn queue_destroyed(queue: u64) {
        if let Some(known) = with_queues(|queues| queues.remove(&queue).filter(|known| known.has_had_scratch))
        {
            contain((), || scratch::record(known.event(queue, ScratchEvent::QueueDestroyed)));
        }
    }

    fn began(event: Event, tag: u64) {
        start_of(event.action, |start| start.replace(Some(os::now())));
        if event.action == Action::Allocate {
            with_queues(|queues| {
                let queue = queues.get_mut(&event.queue)?;
                (queue.launch, queue.has_had_scratch) = (CorrelationId::new(tag), true);
                Some(())
            });
        }
    }

    fn ended(Event { action, queue, use_once, alternate }: Event, bytes: Option<u64>) {
        let start = start_of(action, Cell::take);
        let is_in = |action| start_of(action, Cell::get).is_some();
        let kind = match action {
            Action::Allocate => ScratchEvent::Allocate,
            // Some releases report a reclaimed block twice.
            Action::Free if is_in(Action::Reclaim) => return,
            Action::Free => ScratchEvent::Free,
            Action::Reclaim => ScratchEvent::Reclaim,
        };
        let unknown = Queue { device: Device::Node(u16::MAX), launch: None, has_had_scratch: true };
        let known = with_queues(|queues| queues.get(&queue).copied()).unwrap_or(unknown);
        // A block is freed either to make room for a launch's block, or as soon as the launch has used it.
        let for_launch = action == Action::Allocate || use_once || is_in(Action::Allocate);
        let call = known.launch.filter(|_| for_launch);
        let now = known.event(queue, kind);
        let event = Scratch { call, alternate, use_once, bytes, start: start.unwrap_or(now.start), ..now };
        contain((), || {
            let source = Hip::found().and_then(Hip::work_source).filter(|_| for_launch);
            if !source.is_some_and(|source| source.hold_scratch(event)) {
                scratch::record(event)
            }
        });
    }
}

impl Queue {
    /// An event at the current time, with no details.
    fn event(self, queue: u64, event: ScratchEvent) -> Scratch {
        let now = os::now();
        Scratch {
            event,
            call: None,
            thread: 0,
            device: self.device,
            queue,
            alternate: false,
            use_once: false,
            bytes: None,
            start: now,
            end: now,
            export: Export::No,
        }
    }
}
