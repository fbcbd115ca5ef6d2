//! Keeps the bridge's tables of streams, graphs and memory up to date with the calls that change them.

use std::ffi::c_void;

use hip_sys::{Arguments, Class};
use rocm_otel_model::Stream;

use super::Hip;
use super::allocations::Succeeded;
use super::flush_lock::Conflict;
use super::functions::FunctionInfo;
use super::streams::{Handle, current_device};
use crate::channel::Producer;

/// A call that has returned.
pub struct Effect {
    pub class: Class,
    pub args: Arguments,
    pub handle: Option<Handle>,
    pub stream: Option<Stream>,
    pub succeeded: bool,
    pub start: u64,
    pub end: u64,
}

impl Effect {
    /// # Safety
    /// `data` must be what HIP passed to the exit function of this call of `function`.
    #[inline]
    pub unsafe fn track(
        self,
        hip: &Hip,
        producer: &mut Producer,
        (function, data): (&FunctionInfo, *const c_void),
    ) {
        let Self { class, args, handle, stream, succeeded, start, end } = self;
        let device =
            || stream.map(|stream| stream.device).or_else(|| current_device(&hip.runtime)).unwrap_or(0);
        let call = || Succeeded { handle, device: device(), start, end };
        // SAFETY: the caller's promise.
        unsafe {
            if let Some(edit) = function.abi.graph_edit(data, succeeded) {
                hip.track_edit(producer, edit, succeeded, (start, end));
            }
        }
        match (class, args) {
            (Class::BeginCapture, _) if succeeded => {
                hip.streams.set_capturing(handle.unwrap_or(0), producer.thread(), true)
            }
            (Class::EndCapture, _) => {
                hip.streams.set_capturing(handle.unwrap_or(0), producer.thread(), false)
            }
            (Class::GraphInstantiate | Class::GraphExecChange, Arguments::Graph { exec }) => {
                hip.versions.graph_changed(Some(exec as u64));
            }
            // SAFETY: the caller's promise.
            (Class::GraphLaunch, Arguments::Graph { exec }) if succeeded => unsafe {
                hip.track_replay(producer, exec as u64, call());
            },
            (Class::GraphExecChange, _) => hip.versions.graph_changed(None),
            (Class::ModuleUnload, _) => hip.versions.code_unloaded(),
            (Class::DeviceReset, _) => {
                let device = device();
                hip.streams.forget(|_, stream| stream.device == device);
                if succeeded {
                    hip.track_reset(producer, device, end);
                }
            }
            (
                _,
                Arguments::Allocate { .. }
                | Arguments::Free { .. }
                | Arguments::Release { .. }
                | Arguments::Retain { .. }
                | Arguments::Map { .. }
                | Arguments::Unmap { .. }
                | Arguments::Variable { .. },
            ) if succeeded => {
                // SAFETY: the caller's promise.
                unsafe { hip.track_memory(producer, args, call()) }
            }
            _ => {}
        }
    }
}

/// Why a call of `function` must not overlap a stream flush, or `None` if it may.
///
/// # Safety
/// `data` must be what HIP passed to the enter or exit function of a call of `function`.
#[inline]
pub unsafe fn conflict(function: &FunctionInfo, data: *const c_void) -> Option<Conflict> {
    match function.abi.class() {
        Class::StreamDestroy => {
            // SAFETY: the caller's promise.
            let handle = unsafe { function.abi.stream(data, false) };
            Some(Conflict::Destroy(handle.map(|handle| handle as Handle)))
        }
        Class::DeviceReset | Class::ExecutionContextDestroy => Some(Conflict::Destroy(None)),
        Class::BeginCapture => Some(Conflict::Capture),
        Class::GraphLaunch | Class::Allocate | Class::Free => Some(Conflict::MemoryPool),
        Class::Poll if function.polls_stream => Some(Conflict::Poll),
        Class::GraphExecChange if function.destroys_graph => Some(Conflict::Poll),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use hip_sys::Function;

    use super::*;
    use crate::channel;

    #[test]
    fn every_call_that_may_use_a_memory_pool_keeps_synchronisations_out() {
        let (channel, _) = channel::new(0);
        for name in ["hipFreeAsync", "hipFree", "hipMallocAsync", "hipMallocFromPoolAsync", "hipGraphLaunch"]
        {
            let function = FunctionInfo::new(0, name, Function::named(name), &channel);
            // SAFETY: the arguments of these functions are not read.
            assert!(unsafe { conflict(&function, std::ptr::null()) } == Some(Conflict::MemoryPool), "{name}");
        }
    }
}
