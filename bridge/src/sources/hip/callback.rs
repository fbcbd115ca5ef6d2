//! The three functions that HIP calls: the tracer, and the enter and exit functions of a call.

use std::ffi::{c_int, c_void};
use std::num::NonZeroU64;
use std::ptr;

use hip_sys::{
    ActivityRecord, Arguments, DISABLED, DOMAIN_API, DOMAIN_OPS, ENABLED, OP_DISPATCH, RECORD_FOLLOWS,
    SUCCESS,
};

use rocm_otel_settings::Detail;

use super::Hip;
use super::calls::Return;
use super::effects::hazard;
use super::functions::Known;
use super::local::{Thread, with_thread};
use super::operations::{self, Answer, Questions};
use super::streams::Handle;
use crate::guard::{catch, contain};
use crate::os;

pub unsafe extern "C" fn tracer(domain: u32, operation: u32, data: *mut c_void) -> c_int {
    let enabled = catch(
        false,
        #[inline(always)]
        || match (domain, Hip::get()) {
            // SAFETY: HIP passes the data of the call that is beginning.
            (DOMAIN_API, hip) => unsafe { take_call(hip, operation, data) },
            (DOMAIN_OPS, Some(hip)) if !hip.reports_work() => false,
            (DOMAIN_OPS, Some(hip)) if data.is_null() => {
                with_thread(|thread| operations::answer(hip, thread, operation))
            }
            (DOMAIN_OPS, Some(_)) if data == RECORD_FOLLOWS => {
                with_thread(|thread| operations::announce(thread, operation));
                true
            }
            (DOMAIN_OPS, Some(hip)) => {
                // SAFETY: any other value is a record, which is valid during this call.
                with_thread(|thread| unsafe { take_record(hip, thread, &*data.cast()) });
                true
            }
            (DOMAIN_OPS, None) => {
                operation == OP_DISPATCH && Hip::found().is_some_and(|hip| hip.replays.must_time())
            }
            _ => false,
        },
    );
    if enabled { ENABLED } else { DISABLED }
}

/// # Safety
/// `data` must be that of a call that is beginning on this thread.
#[inline(never)]
unsafe fn take_call(hip: Option<&Hip>, operation: u32, data: *mut c_void) -> bool {
    with_thread(|thread| {
        // SAFETY: the caller's promise.
        let accept = || unsafe { offer(hip?, thread, operation, data) };
        !thread.is_echo() && contain(None, accept).is_some()
    })
}

/// # Safety
/// The callback that was given `record` must still be running.
#[inline(never)]
unsafe fn take_record(hip: &Hip, thread: &Thread, record: &ActivityRecord) {
    if !hip.strays.has(record.correlation_id) {
        // SAFETY: the caller's promise.
        contain(None, || thread.with_local(hip, |local| unsafe { operations::report(hip, local, record) }));
    }
}

/// # Safety
/// `data` must be that of a call that is beginning on this thread.
#[inline(always)]
unsafe fn offer(hip: &Hip, thread: &Thread, operation: u32, data: *mut c_void) -> Option<()> {
    let layout = hip.layout(thread)?;
    let function = hip.function(operation)?;
    let Questions { call: enclosing, answer: outer, .. } = thread.questions.get();
    let (id, settled) = thread.with_local(hip, |local| {
        Some((
            local.calls.offer(hip, local.recorder, function, outer)?,
            local.recorder.settled_decision().is_some(),
        ))
    })??;
    // SAFETY: the caller's promise, and the layout is that of the release that is calling.
    unsafe {
        layout.set_correlation_id(data, id.get());
        layout.set_user_words(data, [ptr::from_ref(thread) as u64, ptr::from_ref(function) as u64]);
        if settled && enclosing == 0 && function.launches_one {
            layout.set_phases(data, Some(enter_launch), Some(exit_launch));
        } else {
            layout.set_phases(data, Some(enter), Some(exit));
        }
    }
    Some(())
}

/// Runs `body` for a call that [`offer`] accepted, unless the bridge has ended since. Says whether
/// it gave something.
///
/// # Safety
/// `data` must be that of such a call, in progress on this thread.
#[inline(always)]
unsafe fn phase(
    data: *mut c_void,
    body: impl FnOnce(&Hip, &Thread, hip_sys::Layout, &Known) -> Option<()>,
) -> bool {
    catch(None, || {
        let hip = Hip::get()?;
        let layout = hip.release.get()?.layout?;
        // SAFETY: `offer` stored this thread's own state, and a function that is never dropped.
        let (thread, function) = unsafe {
            let [thread, function] = layout.user_words(data);
            (&*(thread as *const Thread), &*(function as *const Known))
        };
        body(hip, thread, layout, function)
    })
    .is_some()
}

/// The enter function of an outermost launch of one kernel, in a unit that is not exported.
unsafe extern "C" fn enter_launch(operation: u32, data: *mut c_void) {
    // SAFETY: HIP passes the data that `offer` prepared, with the arguments filled in.
    unsafe {
        let in_lane = phase(data, |hip, thread, layout, function| {
            thread.with_local(hip, |local| {
                local.calls.enter_lane(hip, (local.recorder, local.thread), function, data)
            })??;
            thread.questions.set(Questions {
                call: layout.correlation_id(data),
                answer: Answer::DeclineLaunch,
                ..Questions::OUTSIDE
            });
            Some(())
        });
        if !in_lane {
            enter(operation, data);
        }
    }
}

unsafe extern "C" fn exit_launch(operation: u32, data: *mut c_void) {
    // SAFETY: HIP passes the data that `offer` prepared, as the call returns.
    unsafe {
        let counted = phase(data, |hip, thread, _, _| {
            thread.with_local(hip, |local| {
                local.calls.exit_lane(hip, local.recorder, thread.questions.get())
            })??;
            thread.questions.set(Questions::OUTSIDE);
            Some(())
        });
        if !counted {
            exit(operation, data);
        }
    }
}

#[inline(never)]
unsafe extern "C" fn enter(_: u32, data: *mut c_void) {
    // SAFETY: HIP passes the data that `offer` prepared, with the arguments filled in.
    contain(false, || unsafe {
        phase(data, |hip, thread, layout, function| {
            prepare(hip, thread, function, data);
            let id = NonZeroU64::new(layout.correlation_id(data))?;
            let outer = thread.questions.get();
            let answer = thread.with_local(hip, |local| {
                local.calls.enter(hip, (local.recorder, local.thread), function, data, id, outer)
            })?;
            thread.questions.set(Questions { call: id.get(), answer, ..Questions::OUTSIDE });
            Some(())
        })
    });
}

/// What has to be done before a call begins, and may itself call HIP.
///
/// # Safety
/// `data` must hold the arguments of a call of `function` that is beginning on this thread.
#[inline(always)]
pub unsafe fn prepare(hip: &Hip, thread: &Thread, function: &Known, data: *const c_void) {
    thread.class.set(function.abi.class());
    // SAFETY: the caller's promise.
    unsafe {
        if let Some(hazard) = hazard(function, data) {
            hip.gate.enter(hazard);
        }
        if function.destroys_graph
            && hip.reports_work()
            && let Arguments::Graph { exec } = function.abi.arguments(data, false)
        {
            hip.before_destroying(exec as u64);
        }
        if function.records_event {
            prompt_before_event(hip, thread, function.abi.stream(data, false));
        }
    }
}

#[inline(never)]
unsafe extern "C" fn exit(_: u32, data: *mut c_void) {
    // SAFETY: HIP passes the data that `offer` prepared, as the call returns.
    contain(false, || unsafe {
        phase(data, |hip, thread, layout, function| {
            let questions = thread.questions.get();
            if questions.call == layout.correlation_id(data) {
                let end = os::now();
                let wanted = !function.trivial || hip.bridge.sampler.level.current() == Detail::All;
                let known = || {
                    thread.with_local(hip, |local| local.calls.has_succeeded(questions, end)) == Some(true)
                };
                let status = if wanted && function.abi.has_status() && !known() {
                    thread.muted(|| hip.runtime.status(layout.status_query()))
                } else {
                    SUCCESS
                };
                let returned = Return { end, status, questions };
                let outer = thread.with_local(hip, |local| {
                    local.calls.exit(hip, (local.recorder, local.thread), function, data, returned)
                });
                thread.questions.set(outer.flatten().unwrap_or(Questions::OUTSIDE));
            }
            hazard(function, data).map(|_| hip.gate.leave())
        })
    });
}

/// An event hides the commands before it from a query, so a stream that owes records is queried first.
/// The event then follows the query's marker, and overwrites the status that the query left.
fn prompt_before_event(hip: &Hip, thread: &Thread, handle: Option<hip_sys::Stream>) -> Option<()> {
    let handle = handle?;
    let stream = thread.with_local(hip, |local| local.calls.stream(hip, handle as Handle, false))??;
    if hip.streams.take_nudge(stream) && !hip.streams.any_capturing() {
        let mut capture = hip_sys::CAPTURE_STATUS_NONE;
        let handle = if handle == hip_sys::STREAM_LEGACY { std::ptr::null_mut() } else { handle };
        // SAFETY: the application is about to use this stream on this thread, and the pointer is valid.
        thread.muted(|| unsafe {
            if (hip.runtime.stream_is_capturing)(handle, &mut capture) == SUCCESS
                && capture == hip_sys::CAPTURE_STATUS_NONE
            {
                (hip.runtime.stream_query)(handle);
            }
        });
    }
    Some(())
}
