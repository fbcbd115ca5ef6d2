//! The RCCL source. Interposed functions see the calls of linked programs with all their arguments, and hooks in
//! RCCL's table those of any program. The profiler plugin hears of most after their launch.
//! `docs/collectives.md` compares them.

pub mod calls;
mod communicators;
mod interposed;
mod local;
mod plans;
pub mod plugin;
mod report;
mod request;
mod tables;
mod unwinding;

use rccl_sys::Kernel;
use rocm_otel_model::{Call, Symbol};

pub use self::interposed::{TRACED, request_in};
use self::local::Launch;
pub use self::tables::take_table;
use crate::sampling::Decision;

/// Whether a kernel that this thread has just launched for the first time serves collectives.
#[cold]
pub fn serves_collectives(kernel: Symbol) -> bool {
    Kernel::named(kernel.as_str()).is_some() || local::with(|state| state.is_transferring()) == Some(true)
}

/// Notes a successful launch of such a kernel on the stream with this `handle`, or its capture into a
/// graph. Says whether a collective is likely to claim it.
pub fn launched(call: &Call, handle: usize, decision: Decision) -> bool {
    let note = |state: &mut local::State| {
        let claimed = state.is_transferring() || communicators::plugin_is_attached();
        if !state.is_transferring() || state.launches.len() >= local::MAX_MEMBERS {
            state.launches.clear();
        }
        state.launches.push(Launch::of(call, handle, decision));
        claimed && call.queued > 0
    };
    local::with(note) == Some(true)
}
