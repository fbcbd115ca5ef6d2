//! Follows the hardware queues that HIP creates and destroys, since a marker may be submitted outside any HIP call.

use std::cell::Cell;
use std::ffi::c_void;
use std::ptr;
use std::sync::atomic::AtomicPtr;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::{Mutex, MutexGuard};

use hsa_sys::{Agent, HSA_STATUS_SUCCESS, Queue, Status};
use rocm_otel_preload::Object;

use super::intervals::Intervals;
use crate::domains::hip::submission::Hook;
use crate::domains::hip::thread::suppressed;
use crate::os::fork::is_forked;
use crate::os::guard::{contain, lock};

type Create =
    unsafe extern "C" fn(Agent, u32, u32, *mut c_void, *mut c_void, u32, u32, *mut *mut Queue) -> Status;
type Destroy = unsafe extern "C" fn(*mut Queue) -> Status;

static CREATE: Hook = Hook::new();
static DESTROY: Hook = Hook::new();
/// The head of a list whose entries are reused and never freed. It is as long as the most queues that existed at once.
static FIRST: AtomicPtr<KnownQueue> = AtomicPtr::new(ptr::null_mut());
static ADDING: Mutex<()> = Mutex::new(());

pub struct KnownQueue {
    /// Null while the entry is unused.
    address: AtomicPtr<Queue>,
    next: Option<&'static KnownQueue>,
    intervals: Mutex<Intervals>,
}

thread_local! {
    static HOLDS_LOCK: Cell<bool> = const { Cell::new(false) };
}

struct ClearOnDrop;

impl Drop for ClearOnDrop {
    fn drop(&mut self) {
        HOLDS_LOCK.set(false);
    }
}

pub struct Locked {
    pub guard: MutexGuard<'static, Intervals>,
    /// It is dropped after the guard.
    _flag: ClearOnDrop,
}

impl KnownQueue {
    /// Returns `None` if this thread holds the lock of any queue. A signal handler has then interrupted it.
    pub fn lock(&'static self) -> Option<Locked> {
        (!HOLDS_LOCK.replace(true)).then(|| Locked { guard: lock(&self.intervals), _flag: ClearOnDrop })
    }

    /// For the worker, since an exit may have interrupted the holder of the lock.
    pub fn try_lock(&self) -> Option<MutexGuard<'_, Intervals>> {
        self.intervals.try_lock().ok()
    }

    pub fn is(&self, queue: *const Queue) -> bool {
        ptr::eq(self.address.load(Relaxed), queue)
    }
}

pub fn known_queues() -> impl Iterator<Item = &'static KnownQueue> {
    // SAFETY: it is null, or was leaked.
    std::iter::successors(unsafe { FIRST.load(Acquire).as_ref() }, |known| known.next)
}

/// Hooks the functions with which `hip` creates and destroys queues.
///
/// # Safety
/// HIP must still be starting. Call it once.
pub unsafe fn intercept(hip: &Object) -> Option<()> {
    let (create, destroy): (Create, Destroy) = (queue_create, queue_destroy);
    // SAFETY: the caller's promise, and those are the functions' types. The first does no harm without the second.
    unsafe {
        DESTROY.redirect(hip, c"hsa_queue_destroy", destroy as *mut c_void)?;
        CREATE.redirect(hip, c"hsa_queue_create", create as *mut c_void)
    }
}

unsafe extern "C" fn queue_create(
    agent: Agent,
    size: u32,
    kind: u32,
    callback: *mut c_void,
    data: *mut c_void,
    private_bytes: u32,
    group_bytes: u32,
    queue: *mut *mut Queue,
) -> Status {
    // SAFETY: they are HIP's arguments for that function, which has made the queue if it succeeds.
    unsafe {
        let status =
            CREATE.original::<Create>()(agent, size, kind, callback, data, private_bytes, group_bytes, queue);
        if status == HSA_STATUS_SUCCESS && (**queue).has_several_producers() {
            contain((), || suppressed(|| add(*queue, agent)));
        }
        status
    }
}

/// # Safety
/// HIP must have just created the queue on that GPU.
unsafe fn add(queue: *mut Queue, agent: Agent) {
    let _adding = lock(&ADDING);
    let known = known_queues().find(|known| known.is(ptr::null())).unwrap_or_else(|| {
        let (address, next) = (AtomicPtr::default(), known_queues().next());
        let known = Box::leak(Box::new(KnownQueue { address, next, intervals: Mutex::default() }));
        FIRST.store(known, Release);
        known
    });
    if let Some(mut locked) = known.lock() {
        // SAFETY: the queue is detached before it is destroyed.
        locked.guard.attach(unsafe { &*queue }, agent);
        known.address.store(queue, Relaxed);
    }
}

unsafe extern "C" fn queue_destroy(queue: *mut Queue) -> Status {
    let known = known_queues().find(|known| known.is(queue) && !queue.is_null());
    // The lock keeps the worker from reusing the signals of markers until the GPU has let go of the queue. In a forked
    // child, nobody might release it.
    let mut locked = known.filter(|_| !is_forked()).and_then(KnownQueue::lock);
    if let Some((known, locked)) = known.zip(locked.as_mut()) {
        contain((), || locked.guard.detach());
        known.address.store(ptr::null_mut(), Relaxed);
    }
    // SAFETY: it is HIP's argument for that function.
    unsafe { DESTROY.original::<Destroy>()(queue) }
}
