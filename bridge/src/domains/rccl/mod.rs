//! RCCL's calls, groups and communicators, and the kernels that carry them out.

pub mod calls;
pub mod communicators;
pub mod functions;
pub mod plans;
pub mod plugin_variable;
mod report;
pub mod request;
pub mod thread;
pub mod users_plugin;

use rccl_sys::Kernel;
use rocm_otel_model::{Call, Symbol};

use self::thread::Launch;
use crate::sampling::Decision;

/// Whether a kernel that this thread has just launched for the first time serves collectives.
#[cold]
pub fn serves_collectives(kernel: Symbol) -> bool {
    Kernel::named(kernel.as_str()).is_some() || thread::with(|state| state.is_transferring()) == Some(true)
}

/// Notes that such a kernel was launched, or captured into a graph, on the stream with this `handle`. Returns
/// whether a collective is likely to claim it.
pub fn launched(call: &Call, handle: usize, decision: Decision) -> bool {
    let note = |state: &mut thread::State| {
        let claimed = state.is_transferring() || communicators::plugin_is_attached();
        if !state.is_transferring() || state.launches.len() >= thread::MAX_MEMBERS {
            state.launches.clear();
        }
        state.launches.push(Launch::of(call, handle, decision));
        claimed && call.queued > 0
    };
    thread::with(note) == Some(true)
}
