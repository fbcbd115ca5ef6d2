//! RCCL's profiler plugin, in versions 3 and 4. RCCL loads only one plugin, so this one forwards events to the
//! user's. Where it can't, `plugin_variable` lets RCCL load the user's instead.

mod chain;

use std::ffi::{c_char, c_int, c_void};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicI32, AtomicPtr};

use rccl_sys::profiler::{
    COLLECTIVE, Collective, Context, Descriptor, DetailsV3, DetailsV4, Event, GROUP, POINT_TO_POINT,
    PointToPoint, ProfilerV3, ProfilerV4,
};
use rccl_sys::{DataType, SUCCESS, Status};
use rocm_otel_compat::HipQuirks;
use rocm_otel_model::{Communicator, Payload};

use self::chain::Chain;
use super::tables;
use crate::domains::hip::Hip;
use crate::domains::rccl::communicators::Comm;
use crate::domains::rccl::plans::TaskInfo;
use crate::domains::rccl::{communicators, plans};
use crate::os::bytes;
use crate::os::guard::contain;
use crate::state::Bridge;

/// RCCL reports a plan's tasks only if its event has a handle. This is the handle if the user's plugin gives none.
static OWN_EVENT: u8 = 0;
/// RCCL's mask of the events to report, and the bits of it that the bridge needs.
static MASK: AtomicPtr<c_int> = AtomicPtr::new(std::ptr::null_mut());
static OWN_MASK: AtomicI32 = AtomicI32::new(0);

fn own_event() -> Event {
    (&raw const OWN_EVENT).cast_mut().cast()
}

pub const PROFILER_V4: ProfilerV4 = ProfilerV4 {
    name: c"rocm-otel".as_ptr(),
    init: init_v4,
    start_event: start_v4,
    stop_event: stop,
    record_event_state: state::<4>,
    finalize,
};

pub const PROFILER_V3: ProfilerV3 = ProfilerV3 {
    name: c"rocm-otel".as_ptr(),
    init: init_v3,
    start_event: start_v3,
    stop_event: stop,
    record_event_state: state::<3>,
    finalize,
};

#[allow(clippy::too_many_arguments)]
unsafe extern "C" fn init_v4(
    context: *mut Context,
    mask: *mut c_int,
    name: *const c_char,
    hash: u64,
    nodes: c_int,
    ranks: c_int,
    rank: c_int,
    log: *const c_void,
) -> Status {
    let identity = Communicator { id: hash, rank: rank as u32, size: Some(ranks as u32) };
    // SAFETY: these are RCCL's own arguments.
    unsafe {
        let chained = contain(None, || Chain::load(4)).and_then(|chain| {
            chain.init(|init, context, mask| init(context, mask, name, hash, nodes, ranks, rank, log))
        });
        init(context, mask, chained, Some(identity))
    }
}

unsafe extern "C" fn init_v3(context: *mut Context, mask: *mut c_int) -> Status {
    // SAFETY: these are RCCL's own arguments, and a chain for version 3 has no `init` of version 4.
    unsafe {
        let chained =
            contain(None, || Chain::load(3)).and_then(|chain| chain.init(|_, _, _| rccl_sys::INVALID_USAGE));
        init(context, mask, chained, None)
    }
}

/// It never fails, since RCCL 2.26 would then crash as it unloads the plugin.
///
/// # Safety
/// The pointers must be those that RCCL passed.
unsafe fn init(
    context: *mut Context,
    mask: *mut c_int,
    chained: Option<usize>,
    identity: Option<Communicator>,
) -> Status {
    // SAFETY: guaranteed by the caller.
    unsafe { *context = context.cast() };
    contain((), || {
        let listens = Bridge::running().is_some()
            && Hip::found()
                .and_then(Hip::ask_version)
                .is_none_or(|hip| !HipQuirks::of(hip).rccl_crashes_with_plugin);
        OWN_MASK.store(if listens { (GROUP | COLLECTIVE | POINT_TO_POINT).into() } else { 0 }, Relaxed);
        MASK.store(mask, Relaxed);
        update_mask();
        if listens {
            tables::search(mask.cast());
        }
        let comm = communicators::attach(context.addr(), listens, chained);
        comm.identify(|| identity);
        plans::communicator_changed(&comm, true);
    });
    SUCCESS
}

/// Adds to RCCL's mask what the user's plugin asks for, which it may change at any time.
fn update_mask() {
    let wanted = OWN_MASK.load(Relaxed) | Chain::get().map_or(0, Chain::mask);
    // SAFETY: it is a variable of RCCL's, which reads it atomically, and which is calling the plugin.
    let mask = unsafe { AtomicI32::from_ptr(MASK.load(Relaxed)) };
    if mask.load(Relaxed) != wanted {
        mask.store(wanted, Relaxed);
    }
}

unsafe extern "C" fn start_v4(
    context: Context,
    event: *mut Event,
    descriptor: *mut Descriptor<DetailsV4>,
) -> Status {
    // SAFETY: RCCL passes a valid descriptor, whose kind says which of its details there are.
    unsafe {
        let Descriptor { kind, details, .. } = &*descriptor;
        let status =
            start(context, event, *kind, |chain, context| chain.start_v4(context, event, *descriptor));
        match *kind {
            COLLECTIVE => collective(&details.collective, None),
            POINT_TO_POINT => point_to_point(&details.point_to_point, None),
            _ => {}
        }
        status
    }
}

unsafe extern "C" fn start_v3(
    context: Context,
    event: *mut Event,
    descriptor: *mut Descriptor<DetailsV3>,
) -> Status {
    // SAFETY: RCCL passes a valid descriptor, whose kind says which of its details there are.
    unsafe {
        let Descriptor { kind, rank, details, .. } = &*descriptor;
        let status =
            start(context, event, *kind, |chain, context| chain.start_v3(context, event, *descriptor));
        let identity = |id| Some(Communicator { id, rank: *rank as u32, size: None });
        match *kind {
            COLLECTIVE => collective(&details.collective.task, identity(details.collective.hash)),
            POINT_TO_POINT => {
                point_to_point(&details.point_to_point.task, identity(details.point_to_point.hash))
            }
            _ => {}
        }
        status
    }
}

/// Gives an event to the user's plugin if that wants it, and begins a plan if it is one.
///
/// # Safety
/// `event` must be what RCCL passed.
unsafe fn start(
    context: Context,
    event: *mut Event,
    kind: u8,
    pass_on: impl FnOnce(&Chain, Context) -> Status,
) -> Status {
    let chain = Chain::get().filter(|chain| chain.wants(kind));
    let comm = (kind == GROUP || chain.is_some())
        .then(|| contain(None, || communicators::by_context(context.addr())))
        .flatten();
    // SAFETY: guaranteed by the caller.
    unsafe { *event = std::ptr::null_mut() };
    // An unknown context is that of another process, served by this one's proxy. It is passed on unchanged.
    let chained_context = comm.as_deref().map_or(Some(context.addr()), |comm: &Comm| comm.chained);
    let status =
        chain.zip(chained_context).map_or(SUCCESS, |(chain, context)| pass_on(chain, context as Context));
    if let Some(comm) = comm.filter(|comm| kind == GROUP && comm.has_plugin) {
        // SAFETY: guaranteed by the caller.
        let event = unsafe { &mut *event };
        *event = if event.is_null() { own_event() } else { *event };
        contain((), || plans::begin(comm, event.addr()));
    }
    if Chain::get().is_some() {
        update_mask();
    }
    status
}

/// # Safety
/// `data_type` must be null or a C string.
unsafe fn payload(data_type: *const c_char, count: usize) -> Option<Payload> {
    // SAFETY: guaranteed by the caller.
    let DataType { name, bytes } = DataType::named(unsafe { bytes(data_type) }?)?;
    Some(Payload { data_type: name, element_bytes: bytes, elements: count as u64 })
}

/// # Safety
/// `task` must be RCCL's.
unsafe fn collective(task: &Collective, identity: Option<Communicator>) {
    // SAFETY: its texts are null or C strings.
    let info = unsafe {
        let [function, algorithm, protocol] =
            [task.function, task.algorithm, task.protocol].map(|text| bytes(text).unwrap_or_default());
        let collective = Some((task.sequence, algorithm, protocol));
        TaskInfo {
            function,
            payload: payload(task.data_type, task.count),
            counterpart: task.root,
            collective,
        }
    };
    contain(None, || plans::add(&info, identity));
}

/// # Safety
/// `task` must be RCCL's.
unsafe fn point_to_point(task: &PointToPoint, identity: Option<Communicator>) {
    // SAFETY: its texts are null or C strings.
    let (function, payload) =
        unsafe { (bytes(task.function).unwrap_or_default(), payload(task.data_type, task.count)) };
    let info = TaskInfo { function, payload, counterpart: task.peer, collective: None };
    contain(None, || plans::add(&info, identity));
}

unsafe extern "C" fn stop(event: Event) -> Status {
    contain(None, || plans::end(event.addr()));
    // SAFETY: any other handle is one that the user's plugin gave.
    Chain::get().filter(|_| event != own_event()).map_or(SUCCESS, |chain| unsafe { chain.stop(event) })
}

unsafe extern "C" fn state<const VERSION: u8>(event: Event, state: c_int, details: *mut c_void) -> Status {
    // SAFETY: these are RCCL's own arguments, and any other handle is one that the user's plugin gave.
    Chain::get()
        .filter(|_| event != own_event())
        .map_or(SUCCESS, |chain| unsafe { chain.state(VERSION, event, state, details) })
}

unsafe extern "C" fn finalize(context: Context) -> Status {
    let chained = contain(None, || {
        let comm = communicators::detach(context.addr())?;
        plans::communicator_changed(&comm, false);
        comm.chained
    });
    // SAFETY: it is the context that the user's plugin gave for this communicator.
    Chain::get()
        .zip(chained)
        .map_or(SUCCESS, |(chain, context)| unsafe { chain.finalize(context as Context) })
}
