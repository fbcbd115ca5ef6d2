//! The three functions that HIP calls: the tracer, and the enter and exit functions of a call.

use std::ffi::{c_int, c_void};
use std::num::NonZeroU64;

use hip_sys::{DISABLED, DOMAIN_API, DOMAIN_OPS, ENABLED, RECORD_FOLLOWS, SUCCESS};

use rocm_otel_pipeline::SECOND;
use rocm_otel_settings::Detail;

use super::Hip;
use super::calls::Return;
use super::effects::hazard;
use super::functions::Known;
use super::local::{Thread, with_thread};
use super::operations::{self, Questions};
use super::streams::Handle;
use crate::guard::contain;
use crate::os;
use crate::worker::Job;

pub unsafe extern "C" fn tracer(domain: u32, operation: u32, data: *mut c_void) -> c_int {
    let enabled = with_thread(|thread| {
        if domain == DOMAIN_API && thread.is_echo() {
            return false;
        }
        let Some(hip) = Hip::get() else { return false };
        match domain {
            // SAFETY: HIP passes the data of the call that is beginning.
            DOMAIN_API => contain(false, || unsafe { offer(hip, thread, operation, data) }.is_some()),
            DOMAIN_OPS if data.is_null() => operations::answer(hip, thread, operation),
            DOMAIN_OPS if data == RECORD_FOLLOWS => {
                operations::announce(thread, operation);
                true
            }
            DOMAIN_OPS => contain(true, || {
                // SAFETY: any other value is a record, which is valid during this call.
                thread.with_local(hip, |local| unsafe { operations::report(hip, local, &*data.cast()) });
                true
            }),
            _ => false,
        }
    });
    if enabled { ENABLED } else { DISABLED }
}

/// # Safety
/// `data` must be that of a call that is beginning on this thread.
#[inline]
unsafe fn offer(hip: &Hip, thread: &Thread, operation: u32, data: *mut c_void) -> Option<()> {
    let layout = hip.layout(thread)?;
    let function = hip.function(operation)?;
    let outer = thread.questions.get().answer;
    let id = thread.with_local(hip, |local| local.calls.offer(hip, local.recorder, function, outer))??;
    // SAFETY: the caller's promise, and the layout is that of the release that is calling.
    unsafe {
        layout.set_correlation_id(data, id.get());
        layout.set_phases(data, Some(enter), Some(exit));
    }
    Some(())
}

/// Runs `body` for a call that [`offer`] accepted, unless the bridge has ended since.
#[inline(always)]
fn phase(operation: u32, body: impl FnOnce(&Hip, &Thread, hip_sys::Layout, &Known) -> Option<()>) {
    contain(None, || {
        let hip = Hip::get()?;
        with_thread(|thread| body(hip, thread, hip.layout(thread)?, hip.function(operation)?))
    });
}

unsafe extern "C" fn enter(operation: u32, data: *mut c_void) {
    // SAFETY: HIP passes the data that `offer` prepared, with the arguments filled in.
    phase(operation, |hip, thread, layout, function| unsafe {
        if let Some(hazard) = hazard(function, data) {
            hip.gate.enter(hazard);
        }
        if function.destroys_graph {
            await_replays(hip, function.abi.arguments(data, false));
        }
        if function.records_event {
            prompt_before_event(hip, thread, function.abi.stream(data, false));
        }
        let id = NonZeroU64::new(layout.correlation_id(data))?;
        let outer = thread.questions.get();
        let answer = thread.with_local(hip, |local| {
            local.calls.enter(hip, (local.recorder, local.thread), function, data, id, outer)
        })?;
        thread.questions.set(Questions { call: id.get(), answer, ..Questions::OUTSIDE });
        Some(())
    });
}

unsafe extern "C" fn exit(operation: u32, data: *mut c_void) {
    // SAFETY: HIP passes the data that `offer` prepared, as the call returns.
    phase(operation, |hip, thread, layout, function| unsafe {
        let (end, questions) = (os::now(), thread.questions.get());
        if questions.call == layout.correlation_id(data) {
            let wanted = !function.trivial || hip.bridge.sampler.level.current() == Detail::All;
            let status = if wanted && function.abi.has_status() {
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
    });
}

/// From HIP 7 on, a timed replay's records borrow their kernel names from the graph, and HIP reads those
/// even if the graph has been freed. So a graph's destruction waits for them, which takes a moment unless
/// the graph is still running. With tracing given up, HIP reports nothing and is safe too.
#[cold]
fn await_replays(hip: &Hip, arguments: hip_sys::Arguments) {
    const PATIENCE: u64 = 10 * SECOND;
    let (hip_sys::Arguments::Graph { exec }, Some(7..)) =
        (arguments, hip.version().map(|version| version.major))
    else {
        return;
    };
    let deadline = os::now() + PATIENCE;
    if hip.bridge.ask(deadline, |done| Job::AwaitGraph { handle: exec as u64, deadline, done }) != Some(true)
    {
        hip.bridge.give_up(
            "a graph was destroyed long before its replay ended, and this HIP would crash in reporting that"
                .to_owned(),
        );
    }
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
