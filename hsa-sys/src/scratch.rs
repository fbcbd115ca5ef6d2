//! The events of ROCr's tools table, which are all about scratch memory, and the queues that they name.

use std::ffi::c_void;

use crate::generated::types::{
    HSA_AMD_EVENT_SCRATCH_ALLOC_FLAG_ALT, HSA_AMD_EVENT_SCRATCH_ALLOC_FLAG_USE_ONCE,
    HSA_QUEUE_TYPE_COOPERATIVE, hsa_amd_event_scratch_alloc_end_t, hsa_amd_event_scratch_alloc_start_t,
    hsa_amd_event_scratch_free_end_t, hsa_kernel_dispatch_packet_t, hsa_queue_t,
};
use crate::table::{Original, Tables};
use crate::{HSA_STATUS_ERROR, HSA_STATUS_SUCCESS, Status};

const HSA_AGENT_INFO_NODE: u32 = 16;

/// What ROCr does to a queue's scratch memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub enum Action {
    Allocate,
    Free,
    Reclaim,
}

/// The fields that all events share.
#[derive(Clone, Copy, Debug)]
pub struct Event {
    /// What is being done.
    pub action: Action,
    /// The queue's id.
    pub queue: u64,
    /// Whether the block serves one dispatch. It is unset at an allocation's start.
    pub use_once: bool,
    /// Whether it is the queue's second block. It is unset there too.
    pub alternate: bool,
}

impl Event {
    /// From ROCr's `flags`.
    pub fn new(action: Action, queue: u64, flags: u32) -> Self {
        let use_once = flags & HSA_AMD_EVENT_SCRATCH_ALLOC_FLAG_USE_ONCE != 0;
        Self { action, queue, use_once, alternate: flags & HSA_AMD_EVENT_SCRATCH_ALLOC_FLAG_ALT != 0 }
    }
}

/// Observes scratch memory, mostly on a thread of ROCr's. No function may unwind.
pub trait ScratchObserver {
    /// A queue has been made on the GPU that is the driver's `node`.
    fn queue_created(queue: u64, node: u32);
    /// A queue is gone.
    fn queue_destroyed(queue: u64);
    /// For an allocation, `tag` is the spare word of the dispatch that needs it, and otherwise 0. HIP keeps
    /// the correlation id of a timed launch there.
    fn began(event: Event, tag: u64);
    /// Only an allocation tells its `bytes`.
    fn ended(event: Event, bytes: Option<u64>);
}

/// The events' argument is a union of pointers. Every event begins as this one does.
type AnyEvent = *const hsa_amd_event_scratch_free_end_t;
type Notify = unsafe extern "C" fn(AnyEvent) -> Status;
type AgentInfo = unsafe extern "C" fn(u64, u32, *mut c_void) -> Status;
type QueueCreate =
    unsafe extern "C" fn(u64, u32, u32, usize, usize, u32, u32, *mut *mut hsa_queue_t) -> Status;
type QueueDestroy = unsafe extern "C" fn(*mut hsa_queue_t) -> Status;

static NOTIFY: [Original; 6] = [const { Original::new() }; 6];
static AGENT_INFO: Original = Original::new();
static QUEUE_CREATE: Original = Original::new();
static QUEUE_DESTROY: Original = Original::new();

thread_local! {
    /// The queue that this thread is destroying. If rocprofiler-sdk intercepts it, its handle is freed before
    /// its last events, which still point to that.
    static DESTROYING: std::cell::Cell<Option<u64>> = const { std::cell::Cell::new(None) };
}

impl Tables {
    /// Reports scratch events to `O`, unless this release has no such events. Another tool's callbacks go on
    /// being called. Call it before [`Tables::observe_calls`], for one ROCr and one observer.
    pub fn observe_scratch<O: ScratchObserver>(self) -> Option<()> {
        let notifiers: [Notify; 6] =
            [notify::<O, 0>, notify::<O, 1>, notify::<O, 2>, notify::<O, 3>, notify::<O, 4>, notify::<O, 5>];
        let events = self.tools.get(..notifiers.len())?;
        let [info, create, destroy] =
            ["hsa_agent_get_info", "hsa_queue_create", "hsa_queue_destroy"].map(|name| self.entry(name));
        AGENT_INFO.remember(info?);
        QUEUE_DESTROY.replace(destroy?, destroy_queue::<O> as QueueDestroy as *const ());
        QUEUE_CREATE.replace(create?, create_queue::<O> as QueueCreate as *const ());
        for ((entry, original), notifier) in events.iter().zip(&NOTIFY).zip(notifiers) {
            original.replace(entry, notifier as *const ());
        }
        Some(())
    }
}

/// The table has a start and an end for each action in turn.
unsafe extern "C" fn notify<O: ScratchObserver, const SLOT: usize>(raw_event: AnyEvent) -> Status {
    // SAFETY: ROCr passes the event of this slot, whose queue lives during the call unless it is being
    // destroyed. Such a queue has no allocation events.
    unsafe {
        if let Some((any, queue)) = raw_event
            .as_ref()
            .and_then(|any| Some((any, DESTROYING.get().or_else(|| Some(any.queue.as_ref()?.id))?)))
        {
            let action = match SLOT / 2 {
                0 => Action::Allocate,
                1 => Action::Free,
                _ => Action::Reclaim,
            };
            let event = Event::new(action, queue, any.flags);
            match SLOT {
                0 => O::began(
                    event,
                    tag(&*any.queue, (*raw_event.cast::<hsa_amd_event_scratch_alloc_start_t>()).dispatch_id),
                ),
                1 => O::ended(
                    event,
                    Some((*raw_event.cast::<hsa_amd_event_scratch_alloc_end_t>()).size as u64),
                ),
                2 | 4 => O::began(event, 0),
                _ => O::ended(event, None),
            }
        }
        let next = NOTIFY.get(SLOT).and_then(|original| original.get::<Notify>());
        next.map_or(HSA_STATUS_SUCCESS, |next| next(raw_event))
    }
}

/// # Safety
/// `queue` must be alive.
unsafe fn tag(queue: &hsa_queue_t, dispatch: u64) -> u64 {
    let Some(index) = dispatch.checked_rem(queue.size.into()) else { return 0 };
    let ring = queue.base_address.cast::<hsa_kernel_dispatch_packet_t>();
    // SAFETY: the ring has `size` packets.
    unsafe { (&raw const (*ring.add(index as usize)).reserved2).read_volatile() }
}

#[allow(clippy::too_many_arguments)]
unsafe extern "C" fn create_queue<O: ScratchObserver>(
    agent: u64,
    size: u32,
    kind: u32,
    callback: usize,
    data: usize,
    private_bytes: u32,
    group_bytes: u32,
    queue: *mut *mut hsa_queue_t,
) -> Status {
    // SAFETY: these are the entries' types, the arguments are the caller's, and a success has set `queue`.
    unsafe {
        let (Some(create), Some(info)) = (QUEUE_CREATE.get::<QueueCreate>(), AGENT_INFO.get::<AgentInfo>())
        else {
            return HSA_STATUS_ERROR;
        };
        let status = create(agent, size, kind, callback, data, private_bytes, group_bytes, queue);
        let mut node = 0_u32;
        if status == HSA_STATUS_SUCCESS && info(agent, HSA_AGENT_INFO_NODE, (&raw mut node).cast()) == status
        {
            O::queue_created((**queue).id, node);
        }
        status
    }
}

unsafe extern "C" fn destroy_queue<O: ScratchObserver>(queue: *mut hsa_queue_t) -> Status {
    // SAFETY: this is the entry's type. ROCr too reads from any queue that is not null.
    unsafe {
        // All who ask for a GPU's cooperative queue share one, which outlives them.
        let id =
            queue.as_ref().filter(|queue| queue.type_ != HSA_QUEUE_TYPE_COOPERATIVE).map(|queue| queue.id);
        DESTROYING.set(id);
        let status = QUEUE_DESTROY.get::<QueueDestroy>().map_or(HSA_STATUS_ERROR, |destroy| destroy(queue));
        DESTROYING.set(None);
        if let (HSA_STATUS_SUCCESS, Some(id)) = (status, id) {
            O::queue_destroyed(id);
        }
        status
    }
}
