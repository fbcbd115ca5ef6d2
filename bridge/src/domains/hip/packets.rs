//! The way in for calls and GPU work that rocprofiler-sdk relays. It stands in for HIP's tracer callback, so
//! that both sources make the same decisions and the same records.

use std::ffi::c_void;

use hip_sys::{Arguments, Class, SUCCESS, Status};
use rocm_otel_model::{CorrelationId, Device, Stream, Work};

use super::Hip;
use super::arguments::direction;
use super::calls::Return;
use super::effects::conflict;
use super::thread::with_thread;
use super::timing::{Submitted, TimingDecision, TimingQueries};
use crate::channel::Producer;
use crate::os;
use crate::sources::hip_tracer::callback::prepare;
use crate::sources::rocprofiler;
use crate::sources::rocprofiler::{KernelFingerprint, Tag, Transfer};

/// What of HIP's doings comes through the SDK.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Relayed {
    Nothing,
    /// While the SDK counts a kernel, HIP's own record has the times of the barrier that follows it.
    Work,
    Everything,
}

/// A call that is being followed.
#[derive(Clone, Copy)]
pub struct Entered {
    pub id: CorrelationId,
    /// Whether what it queues has to be seen: to be timed, or to tell it from what is captured into a graph.
    pub watched: bool,
}

/// What is known of a call as it returns.
pub struct Outcome {
    pub class: Class,
    pub args: Arguments,
    /// The ordinal of the GPU that makes a copy.
    pub gpu: Option<u16>,
    pub stream: Option<Stream>,
    pub succeeded: bool,
    pub times: (u64, u64),
}

impl Hip {
    /// A call begins. `operation` and `name` are the SDK's for its function.
    ///
    /// # Safety
    /// `parameters` must be those of such a call on this thread.
    #[inline]
    pub unsafe fn enter_relayed(
        &self,
        operation: u32,
        name: &str,
        parameters: *const c_void,
    ) -> Option<Entered> {
        with_thread(|thread| {
            if thread.is_reentrant() {
                return None;
            }
            self.layout(thread);
            let function = self.functions.relayed(operation, name, &self.bridge.channel)?;
            let (outer, capturing) = (thread.queries.get(), self.streams.any_capturing());
            let (id, in_lane) = thread.with_state(self, |local| {
                let id = local.calls.offer(self, local.recorder, function, outer.timing)?;
                let may_pass = outer.call == 0 && function.launches_one && !capturing;
                let place = (local.recorder, local.thread);
                // SAFETY: the caller's promise.
                Some((
                    id,
                    may_pass
                        && unsafe {
                            local.calls.enter_fast::<false>(self, place, function, parameters, id.get())
                        }
                        .is_some(),
                ))
            })??;
            let timing = if in_lane {
                TimingDecision::DeclineLaunch
            } else {
                // SAFETY: the caller's promise.
                unsafe {
                    prepare(self, thread, function, parameters);
                    thread.with_state(self, |local| {
                        local.calls.enter(
                            self,
                            (local.recorder, local.thread),
                            function,
                            parameters,
                            id,
                            outer,
                        )
                    })?
                }
            };
            thread.queries.set(TimingQueries { call: id.get(), timing, ..TimingQueries::OUTSIDE });
            Some(Entered { id, watched: timing == TimingDecision::Time || capturing })
        })
    }

    /// A call that [`Hip::enter_relayed`] took returns, with `status` if its function has one.
    ///
    /// # Safety
    /// As for that function.
    #[inline]
    pub unsafe fn exit_relayed(
        &self,
        (operation, name): (u32, &str),
        parameters: *const c_void,
        id: CorrelationId,
        status: Status,
    ) -> Option<()> {
        let function = self.functions.relayed(operation, name, &self.bridge.channel)?;
        let status = if function.abi.has_status() { status } else { SUCCESS };
        with_thread(|thread| {
            let queries = thread.queries.get();
            if queries.call == id.get() {
                let outer = thread.with_state(self, |local| {
                    let queued = match status {
                        SUCCESS => TimingQueries { submitted: Submitted::Packets, ..queries },
                        _ => queries,
                    };
                    // SAFETY: the caller's promise.
                    if unsafe {
                        local.calls.exit_fast::<false>(self, local.recorder, function, parameters, queued)
                    }
                    .is_some()
                    {
                        return None;
                    }
                    let returned = Return { end: os::now(), status, queries };
                    // SAFETY: the caller's promise.
                    unsafe {
                        local.calls.exit(self, (local.recorder, local.thread), function, parameters, returned)
                    }
                });
                thread.queries.set(outer.flatten().unwrap_or(TimingQueries::OUTSIDE));
            }
        });
        // SAFETY: the caller's promise.
        unsafe { conflict(function, parameters) }.map(|conflict| self.flush_lock.leave(conflict))
    }

    /// Keeps ROCr from shutting down as HIP ends. ROCm 7.2's then frees a cooperative queue twice, if the SDK has
    /// intercepted it, and HIP makes one for a copy between GPUs. Not from inside ROCr's start.
    pub fn keep_rocr_running(&self) {
        // SAFETY: the function of that name in ROCr has that type, and only counts one more user.
        unsafe { hsa_sys::real_hsa_init(self.runtime.api_name as *const c_void).map(|init| init()) };
    }

    /// Turns the packets that a call was `seen` to submit into the questions that HIP would have asked. HIP
    /// makes a copy of any number of kernels and transfers, or of none.
    #[inline(never)]
    pub(super) fn settle(
        &self,
        producer: &mut Producer,
        seen: TimingQueries,
        outcome: Outcome,
    ) -> TimingQueries {
        let (packets, none) = (seen.kernels, TimingQueries { kernels: 0, copies: 0, announced: 0, ..seen });
        let queued = outcome.succeeded && (packets > 0 || !self.streams.any_capturing());
        let timed = CorrelationId::new(seen.call).filter(|_| seen.timing == TimingDecision::Time);
        let (work, is_empty) = match (outcome.class, outcome.args) {
            (Class::Launch, _) => {
                if let (true, 0, Some(call)) = (queued, packets, timed) {
                    let kernel = with_thread(|thread| thread.expected.get()).unwrap_or_default();
                    rocprofiler::seek_kernel(producer, call, kernel, outcome.times.0);
                }
                return TimingQueries { kernels: queued.into(), ..none };
            }
            // One command, with one more question than it has kernels.
            (Class::GraphLaunch, _) if packets > 0 => {
                return TimingQueries { kernels: packets + 1, announced: 1, ..none };
            }
            (_, Arguments::Fill { bytes }) => (Work::Fill { bytes: Some(bytes) }, bytes == 0),
            (Class::Fill, _) => (Work::Fill { bytes: None }, false),
            (_, Arguments::Copy { bytes, kind }) => {
                let is_empty = bytes == Some(0) || kind == Some(hip_sys::Direction::HostToHost);
                (Work::Copy { bytes, direction: kind.map(direction) }, is_empty)
            }
            (Class::Copy, _) => (Work::Copy { bytes: None, direction: None }, false),
            _ => return none,
        };
        let queued = queued && (packets > 0 || !is_empty);
        if let Some(call) = timed {
            let device =
                Device::Ordinal(outcome.gpu.or(outcome.stream.map(|stream| stream.device)).unwrap_or(0));
            let transfer = queued.then_some(Transfer { work, device, times: outcome.times });
            rocprofiler::transfer_returned(producer, call, packets, transfer);
        }
        TimingQueries { copies: queued.into(), ..none }
    }
}

/// Notes what the kernel is like that this thread's timed launch is about to submit.
#[inline]
pub fn expect(kernel: Option<KernelFingerprint>) {
    with_thread(|thread| thread.expected.set(kernel));
}

/// Whether this thread is in a call whose work is timed, if it is in any.
pub fn is_timing() -> Option<bool> {
    let TimingQueries { call, timing, .. } = with_thread(|thread| thread.queries.get());
    (call != 0).then_some(timing == TimingDecision::Time)
}

/// Notes a kernel or a copy that this thread is submitting, and says whose it is.
#[inline]
pub fn claim_packet(is_kernel: bool) -> Tag {
    with_thread(|thread| {
        let (queries @ TimingQueries { call, timing, kernels: before, .. }, class) =
            (thread.queries.get(), thread.class.get());
        let call = match CorrelationId::new(call) {
            // A first launch may copy its code to the GPU.
            Some(_) if !is_kernel && class == Class::Launch && timing == TimingDecision::Time => {
                return Tag::Unwanted;
            }
            _ if thread.is_reentrant() => return Tag::Unwanted,
            None => return Tag::Unclaimed,
            Some(call) => call,
        };
        thread.queries.set(TimingQueries { kernels: before.saturating_add(1), ..queries });
        match (class, thread.expected.get()) {
            _ if timing != TimingDecision::Time => Tag::Unwanted,
            (Class::Launch, Some(kernel)) if before == 0 => Tag::Launch(call, kernel),
            (Class::Launch, Some(_)) => Tag::Unwanted,
            (Class::Launch | Class::GraphLaunch, _) => Tag::Graph(call),
            _ => Tag::Transfer(call),
        }
    })
}
