//! The way in for a HIP call, from either source: it is offered, enters, and exits.
//!
//! A launch may try the fast path first. Where that declines it, nothing has changed, and the general path takes it.
//!
//! # Safety
//! `data` must hold the arguments of the call of `function` that is in progress on `thread`.

use std::ffi::c_void;

use hip_sys::Status;
use rocm_otel_model::CorrelationId;

use super::calls::Return;
use super::effects::conflict;
use super::functions::FunctionInfo;
use super::streams::Handle;
use super::teardown::Doomed;
use super::thread::Thread;
use super::timing::TimingQueries;
use super::{Hip, submission};
use crate::os;

impl Hip {
    /// Counts a call, and gives it an id if it is to be followed.
    #[inline(always)]
    pub fn offer(&self, thread: &Thread, function: &FunctionInfo) -> Option<CorrelationId> {
        let outer = thread.queries.get().timing;
        thread.with_state(self, |state| state.calls.offer(self, state.recorder, function, outer))?
    }

    /// Begins an outermost launch on the fast path, if it belongs there. That leaves `errno` alone, and can go on
    /// after the bridge has ended.
    #[inline(always)]
    pub unsafe fn enter_fast<const EXPORTED: bool>(
        &self,
        thread: &Thread,
        function: &FunctionInfo,
        data: *const c_void,
        call: u64,
    ) -> Option<()> {
        // SAFETY: the module's rule.
        let timing = thread.with_existing(|state| unsafe {
            state.calls.enter_fast::<EXPORTED>(self, (state.recorder, state.thread), function, data, call)
        })?;
        thread.queries.set(TimingQueries { call, timing, ..TimingQueries::OUTSIDE });
        Some(())
    }

    /// Ends a launch on the fast path, if it is there and nothing has been out of the ordinary.
    #[inline(always)]
    pub unsafe fn exit_fast<const EXPORTED: bool>(
        &self,
        thread: &Thread,
        function: &FunctionInfo,
        data: *const c_void,
        queries: TimingQueries,
    ) -> Option<()> {
        // SAFETY: the module's rule.
        thread.with_existing(|state| unsafe {
            state.calls.exit_fast::<EXPORTED>(self, state.recorder, function, data, queries)
        })?;
        thread.queries.set(TimingQueries::OUTSIDE);
        Some(())
    }

    /// Begins a call that [`Hip::offer`] has given the `id`.
    #[inline(always)]
    pub unsafe fn enter(
        &self,
        thread: &Thread,
        function: &FunctionInfo,
        data: *const c_void,
        id: CorrelationId,
    ) -> Option<()> {
        thread.class.set(function.abi.class());
        // SAFETY: the module's rule.
        unsafe {
            if let Some(conflict) = conflict(function, data) {
                self.flush_lock.enter(conflict);
            }
            if function.records_event {
                self.flush_before_event(thread, function.abi.stream(data, false));
            }
            let (doomed, outer) = (Doomed::by(self, thread, function, data), thread.queries.get());
            let timing = thread.with_state(self, |state| {
                state.calls.enter(self, (state.recorder, state.thread), function, data, id, outer)
            })?;
            thread.queries.set(TimingQueries { call: id.get(), timing, ..TimingQueries::OUTSIDE });
            doomed.inspect(|doomed| doomed.await_work(self));
        }
        Some(())
    }

    /// Ends the call with this `id`. `status` is told when that was, and may call HIP.
    #[inline(always)]
    pub unsafe fn exit(
        &self,
        thread: &Thread,
        function: &FunctionInfo,
        data: *const c_void,
        id: u64,
        status: impl FnOnce(u64) -> Status,
    ) {
        let queries = thread.queries.get();
        if queries.timing.is_observed() {
            submission::finish(thread);
        }
        // SAFETY: the module's rule.
        unsafe {
            if queries.call == id {
                let end = os::now();
                let returned = Return { end, status: status(end), queries };
                let outer = thread.with_state(self, |state| {
                    state.calls.exit(self, (state.recorder, state.thread), function, data, returned)
                });
                thread.queries.set(outer.flatten().unwrap_or(TimingQueries::OUTSIDE));
            }
            conflict(function, data).inspect(|conflict| self.flush_lock.leave(*conflict));
        }
    }

    /// Whether the call that returns at `end` is known to have succeeded, which spares asking HIP.
    #[inline(always)]
    pub fn has_succeeded(&self, thread: &Thread, end: u64) -> bool {
        thread.with_state(self, |state| state.calls.has_succeeded(thread.queries.get(), end)) == Some(true)
    }

    /// An event hides the commands before it from a query, so a stream with pending records is queried first.
    /// The event then follows the query's marker, and overwrites the status that the query left.
    fn flush_before_event(&self, thread: &Thread, handle: Option<hip_sys::Stream>) -> Option<()> {
        let handle = handle?;
        let stream = thread.with_state(self, |state| state.calls.stream(self, handle as Handle, false))??;
        if self.streams.take_flush_request(stream) && !self.streams.any_capturing() {
            let handle = if handle == hip_sys::STREAM_LEGACY { std::ptr::null_mut() } else { handle };
            // SAFETY: the application is about to use this stream on this thread.
            thread.suppressed(|| unsafe {
                if self.runtime.is_outside_capture(handle) {
                    (self.runtime.stream_query)(handle);
                }
            });
        }
        Some(())
    }
}
