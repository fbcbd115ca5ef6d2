//! Keeps the bridge's tables of streams, graphs and memory up to date with the calls that change them.

use std::ffi::c_void;

use hip_sys::{Arguments, Class};

use super::calls::Returning;
use super::flush_lock::Conflict;
use super::functions::FunctionInfo;
use super::streams::Handle;
use crate::channel::Producer;

#[inline]
pub fn track_effects(producer: &mut Producer, call: &Returning) {
    let Returning { hip, function, handle, succeeded, .. } = *call;
    // SAFETY: `data` is that of the returning call.
    if let Some(edit) = unsafe { function.abi.graph_edit(call.data, succeeded) } {
        // SAFETY: the edit is that call's.
        unsafe { hip.track_edit(producer, call, edit) };
    }
    match (function.abi.class(), call.args) {
        (Class::BeginCapture, _) if succeeded => {
            hip.streams.set_capturing(handle.unwrap_or(0), producer.thread(), true)
        }
        (Class::EndCapture, _) => {
            hip.streams.set_capturing(handle.unwrap_or(0), producer.thread(), false);
            hip.graphs.captures.end(succeeded, !hip.streams.any_capturing());
        }
        (Class::GraphInstantiate | Class::GraphExecChange, Arguments::Graph { exec }) => {
            hip.versions.graph_changed(Some(exec as u64));
        }
        (Class::GraphLaunch, Arguments::Graph { exec }) if succeeded => {
            hip.track_replay(producer, call, exec as u64);
        }
        (Class::GraphExecChange, _) => hip.versions.graph_changed(None),
        (Class::ModuleUnload, _) => hip.versions.code_unloaded(),
        (Class::DeviceReset, _) => {
            let device = call.device();
            hip.streams.forget(|_, stream| stream.device == device);
            if succeeded {
                hip.track_reset(producer, device, call.end);
            }
        }
        _ => hip.track_memory(producer, call),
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
