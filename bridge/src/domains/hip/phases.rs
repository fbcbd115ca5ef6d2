//! The entry points through which both sources report a HIP call: `offer`, then `enter`, then `exit`.
//!
//! A launch or a replay may try its fast path first. If that declines it, nothing has changed, and it takes the
//! general path.
//!
//! # Safety
//! `data` must hold the arguments of the call of `function` that is in progress on `thread`.

use std::ffi::c_void;

use hip_sys::Status;
use rocm_otel_model::CorrelationId;

use super::calls::Return;
use super::effects::conflict;
use super::flush_lock::Conflict;
use super::functions::FunctionInfo;
use super::streams::Handle;
use super::teardown::Teardown;
use super::thread::Thread;
use super::timing::{TimingDecision, TimingQueries};
use super::{Hip, step_timing, submission};
use crate::os;
use crate::os::guard::keep_errno;

impl Hip {
    /// Counts a call that is about to begin, and returns an id if its entry and exit are to be traced.
    #[inline(always)]
    pub fn offer(&self, thread: &Thread, function: &FunctionInfo) -> Option<CorrelationId> {
        let outer = thread.queries.get().timing;
        thread.with_state(self, |state| state.calls.offer(self, state.recorder, function, outer))?
    }

    /// Begins an outermost launch on the fast path, if it qualifies. That path leaves `errno` alone, and is safe after
    /// the bridge has ended.
    #[inline(always)]
    pub unsafe fn enter_fast<const EXPORTED: bool>(
        &self,
        thread: &Thread,
        function: &FunctionInfo,
        data: *const c_void,
        call: u64,
    ) -> Option<()> {
        // SAFETY: the module's safety requirement.
        let timing = thread.with_existing(|state| unsafe {
            state.calls.enter_fast::<EXPORTED>(self, (state.recorder, state.thread), function, data, call)
        })?;
        thread.queries.set(TimingQueries { call, timing, ..TimingQueries::OUTSIDE });
        Some(())
    }

    /// Ends a launch that is on the fast path, unless something unusual has happened.
    #[inline(always)]
    pub unsafe fn exit_fast<const EXPORTED: bool>(
        &self,
        thread: &Thread,
        function: &FunctionInfo,
        data: *const c_void,
        queries: TimingQueries,
    ) -> Option<()> {
        // SAFETY: the module's safety requirement.
        thread.with_existing(|state| unsafe {
            state.calls.exit_fast::<EXPORTED>(self, (state.recorder, state.thread), function, data, queries)
        })?;
        thread.queries.set(TimingQueries::OUTSIDE);
        step_timing::call_returns(thread);
        Some(())
    }

    /// Begins an outermost replay on its fast path, if it qualifies.
    #[inline(always)]
    pub unsafe fn enter_fast_replay(
        &self,
        thread: &Thread,
        function: &FunctionInfo,
        data: *const c_void,
        call: u64,
    ) -> Option<()> {
        keep_errno(|| {
            // SAFETY: the module's safety requirement.
            thread.with_existing(|state| unsafe {
                state.calls.enter_fast_replay(
                    self,
                    (state.recorder, state.thread, &thread.handler_tags),
                    function,
                    data,
                    call,
                )
            })?;
            self.flush_lock.enter(Conflict::MemoryPool);
            thread.queries.set(TimingQueries {
                call,
                timing: TimingDecision::DeclineGraph,
                ..TimingQueries::OUTSIDE
            });
            Some(())
        })
    }

    /// Ends a replay that is on its fast path, unless something unusual has happened.
    #[inline(always)]
    pub fn exit_fast_replay(&self, thread: &Thread) -> Option<()> {
        thread.with_existing(|state| {
            state.calls.exit_fast_replay(self, state.recorder, thread.queries.get())
        })?;
        thread.handler_tags.end_launch();
        thread.queries.set(TimingQueries::OUTSIDE);
        step_timing::call_returns(thread);
        self.flush_lock.leave(Conflict::MemoryPool);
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
        // SAFETY: the module's safety requirement.
        unsafe {
            if let Some(conflict) = conflict(function, data) {
                self.flush_lock.enter(conflict);
            }
            if function.waits {
                step_timing::before_wait(thread);
            }
            if function.records_event {
                self.flush_before_event(thread, function.abi.stream(data, false));
            }
            let (teardown, outer) = (Teardown::of(self, thread, function, data), thread.queries.get());
            let timing = thread.with_state(self, |state| {
                state.calls.enter(self, (state.recorder, state.thread), function, data, id, outer)
            })?;
            thread.queries.set(TimingQueries { call: id.get(), timing, ..TimingQueries::OUTSIDE });
            teardown.inspect(|teardown| teardown.await_work(self));
        }
        Some(())
    }

    /// Ends the call with this `id`. `status` is passed the end time, and may call HIP.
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
        thread.awaits_kernel_name.set(false);
        if queries.timing.is_observed() {
            submission::finish(thread);
        }
        // SAFETY: the module's safety requirement.
        unsafe {
            if queries.call == id {
                let end = os::now();
                let returned = Return { end, status: status(end), queries };
                let outer = thread.with_state(self, |state| {
                    state.calls.exit(self, (state.recorder, state.thread), function, data, returned)
                });
                thread.queries.set(outer.flatten().unwrap_or(TimingQueries::OUTSIDE));
                step_timing::call_returns(thread);
            }
            conflict(function, data).inspect(|conflict| self.flush_lock.leave(*conflict));
        }
    }

    /// Whether the call that returns at `end` is known to have succeeded, so that its status need not be read from HIP.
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
