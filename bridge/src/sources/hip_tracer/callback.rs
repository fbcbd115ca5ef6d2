//! The three functions that HIP calls: the tracer, and the enter and exit functions of a call.

use std::ffi::{c_int, c_void};
use std::num::NonZeroU64;
use std::ptr;

use hip_sys::{
    ActivityRecord, Class, DISABLED, DOMAIN_API, DOMAIN_OPS, ENABLED, Layout, Phase, RECORD_FOLLOWS, SUCCESS,
    StatusQuery,
};
use rocm_otel_config::Detail;
use rocm_otel_model::SpanType;

use super::measurement::{self, known_layout};
use crate::channel::Counter;
use crate::domains::hip::functions::FunctionInfo;
use crate::domains::hip::thread::{Thread, with_thread};
use crate::domains::hip::timing::REPLAY_BIT;
use crate::domains::hip::{Hip, timing};
use crate::os::guard::{catch, contain};

hip_sys::callback_with_caller!(pub tracer => trace);

/// Only dispatches, so that each of HIP's commonest requests runs as little code as possible. The `caller` is all that
/// distinguishes a function from its `_spt` variant.
unsafe extern "C" fn trace(domain: u32, operation: u32, data: *mut c_void, caller: usize) -> c_int {
    // SAFETY: they are what HIP passed.
    unsafe {
        match domain {
            DOMAIN_API => call_begins(operation, data, caller),
            DOMAIN_OPS if data <= RECORD_FOLLOWS => work_is_queued(operation, data),
            _ => handle_general(domain, operation, data, caller),
        }
    }
}

#[inline(always)]
fn return_code(enabled: bool) -> c_int {
    if enabled { ENABLED } else { DISABLED }
}

/// Launches, replays and queries, the commonest kinds of call, have their own functions, which decide as [`offer`]
/// would. Those leave an unusual call to [`handle_general`], with nothing changed.
#[inline(always)]
unsafe fn call_begins(operation: u32, data: *mut c_void, caller: usize) -> c_int {
    // SAFETY: the caller's promise that HIP has passed them, as a call begins.
    unsafe {
        match Hip::get().and_then(|hip| Some((hip, hip.functions.known(operation)?))) {
            Some((hip, function)) if function.has_fast_path => {
                launch_begins(hip, operation, data, caller, function)
            }
            Some((hip, function)) if function.has_fast_replay => {
                replay_begins(hip, operation, data, caller, function)
            }
            Some((hip, function)) if function.abi.class() == Class::Query => {
                query_begins(hip, operation, data, caller, function)
            }
            _ => handle_general(DOMAIN_API, operation, data, caller),
        }
    }
}

/// Counts a query, and declines it.
#[inline(never)]
unsafe extern "C" fn query_begins(
    hip: &Hip,
    operation: u32,
    data: *mut c_void,
    caller: usize,
    function: &FunctionInfo,
) -> c_int {
    let counted = catch(Some(()), || {
        (!matches!(hip.bridge.sampler.level.current(), Detail::All | Detail::Off)).then_some(())?;
        with_thread(|thread| {
            let producer = &thread.idle_recorder()?.producer;
            producer.count(Counter::skipped(SpanType::Api), 1);
            producer.count(function.calls, 1);
            Some(())
        })
    });
    // SAFETY: they are what HIP passed.
    if counted.is_some() { DISABLED } else { unsafe { handle_general(DOMAIN_API, operation, data, caller) } }
}

/// Counts an outermost launch, and gives it the fast path's enter and exit functions.
#[inline(never)]
unsafe extern "C" fn launch_begins(
    hip: &Hip,
    operation: u32,
    data: *mut c_void,
    caller: usize,
    function: &FunctionInfo,
) -> c_int {
    const PHASES: [(Phase, Phase); 2] =
        [(enter_launch::<false>, exit_launch::<false>), (enter_launch::<true>, exit_launch::<true>)];
    let accepted = catch(Some(false), || {
        with_thread(|thread| {
            let (detail, mut recorder) = (hip.bridge.sampler.level.current(), thread.idle_recorder()?);
            let exported = matches!(detail, Detail::Tail | Detail::All);
            // `|` and `&` keep the compiler from making a jump table of these conditions, which is mispredicted.
            if (detail == Detail::Off) | (thread.queries.get().call != 0) | (exported & !hip.reports_work()) {
                return None;
            }
            let (layout, phases) = (known_layout()?, *PHASES.get(usize::from(exported))?);
            recorder.producer.count(function.calls, 1);
            // SAFETY: HIP passes the data of the call that is beginning.
            unsafe {
                accept(layout, data, recorder.new_id(), (thread, function.called_from(caller)), phases)
            };
            Some(true)
        })
    });
    // SAFETY: they are what HIP passed.
    accepted.map_or_else(|| unsafe { handle_general(DOMAIN_API, operation, data, caller) }, return_code)
}

/// The same for a graph's replay that may be only counted.
#[inline(never)]
unsafe extern "C" fn replay_begins(
    hip: &Hip,
    operation: u32,
    data: *mut c_void,
    caller: usize,
    function: &FunctionInfo,
) -> c_int {
    let accepted = catch(Some(false), || {
        with_thread(|thread| {
            let is_sampled = matches!(hip.bridge.sampler.level.current(), Detail::Auto | Detail::Metrics);
            (is_sampled && thread.queries.get().call == 0 && hip.reports_work()).then_some(())?;
            let (layout, mut recorder) = (known_layout()?, thread.idle_recorder()?);
            recorder.producer.count(function.calls, 1);
            let (id, function) = (recorder.new_id() | REPLAY_BIT, function.called_from(caller));
            // SAFETY: HIP passes the data of the call that is beginning.
            unsafe { accept(layout, data, id, (thread, function), (enter_replay, exit_replay)) };
            Some(true)
        })
    });
    // SAFETY: they are what HIP passed.
    accepted.map_or_else(|| unsafe { handle_general(DOMAIN_API, operation, data, caller) }, return_code)
}

/// HIP makes a timing query, or announces that an operation's record will follow.
#[inline(never)]
unsafe extern "C" fn work_is_queued(operation: u32, data: *mut c_void) -> c_int {
    return_code(catch(false, || match Hip::get() {
        Some(hip) if !hip.reports_work() => false,
        Some(hip) if data.is_null() => with_thread(|thread| timing::decide(hip, thread, operation)),
        Some(_) => {
            with_thread(|thread| timing::announce(thread, operation));
            true
        }
        None => false,
    }))
}

/// Handles a record, or a call that has no shortcut.
#[inline(never)]
unsafe extern "C" fn handle_general(domain: u32, operation: u32, data: *mut c_void, caller: usize) -> c_int {
    return_code(contain(false, || {
        with_thread(|thread| match (domain, Hip::get()) {
            (DOMAIN_API, _) if thread.is_reentrant() => false,
            // SAFETY: HIP passes the data of the call that is beginning.
            (DOMAIN_API, Some(hip)) => unsafe { offer(hip, thread, operation, data, caller) }.is_some(),
            (DOMAIN_OPS, Some(hip)) if hip.reports_work() => {
                // SAFETY: the tracer has ruled out all but a record, which is valid during this call.
                unsafe { take_record(hip, thread, operation, &*data.cast()) };
                true
            }
            _ => false,
        })
    }))
}

/// # Safety
/// The callback that was given `record` must still be running.
#[inline(always)]
unsafe fn take_record(hip: &Hip, thread: &Thread, operation: u32, record: &ActivityRecord) {
    // The layout measurement runs no GPU work, so it can't check the layout of records.
    if !record.is_plausible(operation) && hip.quirks().is_untested {
        hip.bridge
            .disable("this HIP's records of GPU work have an unknown layout; try `--source sdk`".to_owned());
    } else {
        // SAFETY: the caller's promise.
        unsafe { timing::take_record(hip, thread, record) };
    }
}

/// # Safety
/// `data` must be that of a call that is beginning on this thread.
#[inline(always)]
unsafe fn offer(hip: &Hip, thread: &Thread, operation: u32, data: *mut c_void, caller: usize) -> Option<()> {
    let (layout, function) =
        (measurement::layout()?, measurement::function(hip, operation)?.called_from(caller));
    let id = hip.offer(thread, function)?;
    let id = if function.abi.class() == Class::GraphLaunch { id | REPLAY_BIT } else { id };
    // SAFETY: the caller's promise.
    unsafe { accept(layout, data, id, (thread, function), (enter, exit)) };
    Some(())
}

/// # Safety
/// `data` must be that of a call of `function` that is beginning on `thread`, in a release with this `layout`.
#[inline(always)]
unsafe fn accept(
    layout: Layout,
    data: *mut c_void,
    id: NonZeroU64,
    (thread, function): (&Thread, &FunctionInfo),
    (enter, exit): (Phase, Phase),
) {
    // SAFETY: the caller's promise.
    unsafe {
        layout.set_correlation_id(data, id.get());
        layout.set_user_words(data, [ptr::from_ref(thread) as u64, ptr::from_ref(function) as u64]);
        layout.set_phases(data, Some(enter), Some(exit));
    }
}

/// # Safety
/// `data` must be that of a call that was accepted, and is in progress on this thread.
#[inline(always)]
unsafe fn accepted<'a>(layout: Layout, data: *mut c_void) -> (&'a Thread, &'a FunctionInfo) {
    // SAFETY: `accept` stored this thread's own state, and a function that is never dropped.
    unsafe {
        let [thread, function] = layout.user_words(data);
        (&*(thread as *const Thread), &*(function as *const FunctionInfo))
    }
}

/// Runs `body` for a call that [`offer`] accepted, unless the bridge has ended since.
///
/// # Safety
/// `data` must be that of such a call, in progress on this thread.
#[inline(always)]
unsafe fn phase(data: *mut c_void, body: impl FnOnce(&Hip, &Thread, Layout, &FunctionInfo) -> Option<()>) {
    contain(None, || {
        let hip = Hip::get()?;
        let layout = known_layout()?;
        // SAFETY: the caller's promise.
        let (thread, function) = unsafe { accepted(layout, data) };
        body(hip, thread, layout, function)
    });
}

/// As [`phase`], for a call that [`launch_begins`] or [`replay_begins`] accepted. Returns whether the fast path
/// has handled it.
///
/// # Safety
/// As for [`phase`].
#[inline(always)]
unsafe fn fast_phase(
    data: *mut c_void,
    body: impl FnOnce(&Hip, &Thread, Layout, &FunctionInfo) -> Option<()>,
) -> bool {
    let run = || {
        let (hip, layout) = (Hip::found()?, known_layout()?);
        // SAFETY: the caller's promise.
        let (thread, function) = unsafe { accepted(layout, data) };
        body(hip, thread, layout, function)
    };
    catch(None, run).is_some()
}

unsafe extern "C" fn enter_launch<const EXPORTED: bool>(operation: u32, data: *mut c_void) {
    // SAFETY: HIP passes the data that `launch_begins` prepared, with the arguments filled in.
    unsafe {
        let is_done = fast_phase(data, |hip, thread, layout, function| {
            hip.enter_fast::<EXPORTED>(thread, function, data, layout.correlation_id(data))
        });
        if !is_done {
            enter(operation, data);
        }
    }
}

unsafe extern "C" fn exit_launch<const EXPORTED: bool>(operation: u32, data: *mut c_void) {
    // SAFETY: HIP passes the data that `launch_begins` prepared, as the call returns.
    unsafe {
        let is_done = fast_phase(data, |hip, thread, _, function| {
            hip.exit_fast::<EXPORTED>(thread, function, data, thread.queries.get())
        });
        if !is_done {
            exit(operation, data);
        }
    }
}

unsafe extern "C" fn enter_replay(operation: u32, data: *mut c_void) {
    // SAFETY: HIP passes the data that `replay_begins` prepared, with the arguments filled in.
    unsafe {
        let is_done = fast_phase(data, |hip, thread, layout, function| {
            hip.enter_fast_replay(thread, function, data, layout.correlation_id(data) & !REPLAY_BIT)
        });
        if !is_done {
            enter(operation, data);
        }
    }
}

unsafe extern "C" fn exit_replay(operation: u32, data: *mut c_void) {
    // SAFETY: HIP passes the data that `replay_begins` prepared, as the call returns.
    unsafe {
        if !fast_phase(data, |hip, thread, _, _| hip.exit_fast_replay(thread)) {
            exit(operation, data);
        }
    }
}

#[inline(never)]
unsafe extern "C" fn enter(_: u32, data: *mut c_void) {
    // SAFETY: HIP passes the data that `offer` prepared, with the arguments filled in.
    unsafe {
        phase(data, |hip, thread, layout, function| {
            hip.enter(thread, function, data, NonZeroU64::new(layout.correlation_id(data) & !REPLAY_BIT)?)
        });
    }
}

#[inline(never)]
unsafe extern "C" fn exit(_: u32, data: *mut c_void) {
    // SAFETY: HIP passes the data that `offer` prepared, as the call returns.
    unsafe {
        phase(data, |hip, thread, layout, function| {
            hip.exit(thread, function, data, layout.correlation_id(data) & !REPLAY_BIT, |end| {
                let is_wanted = function.is_checked
                    || (hip.bridge.sampler.level.current() == Detail::All
                        && can_ask_status(layout, function));
                if is_wanted && function.abi.has_status() && !hip.has_succeeded(thread, end) {
                    thread.suppressed(|| match hip.runtime.status(layout.status_query()) {
                        SUCCESS => hip.rejection(thread, function, data).unwrap_or(SUCCESS),
                        failure => failure,
                    })
                } else {
                    SUCCESS
                }
            });
            Some(())
        });
    }
}

/// From HIP 7, reading a status erases a "not ready" that the application may still read, and it can't be restored.
fn can_ask_status(layout: Layout, function: &FunctionInfo) -> bool {
    layout.status_query() == StatusQuery::PeekAtLastError || !function.may_be_unready
}
