//! The RCCL domain's state for each thread.

use std::sync::Arc;

use rccl_sys::{Function, Kernel, Route};
use rocm_otel_model::{Arguments, Call, CorrelationId, ExecutedBy, Symbol};

use super::calls::Entered;
use super::communicators::Comm;
use super::plans::{Plan, Task};
use super::request::Request;
use crate::os::per_thread::{Key, Slot};
use crate::sampling::{Decision, LatencyBaseline};

/// Enough for a send to and a receive from each of 4,096 ranks. A group's further calls are counted as lost.
pub const MAX_MEMBERS: usize = 8_192;
const MAX_NAMES: usize = 256;

/// A launch of one of RCCL's kernels.
#[derive(Clone, Copy)]
pub struct Launch {
    pub executed_by: ExecutedBy,
    pub start: u64,
    pub device: Option<u16>,
    /// The stream's handle.
    pub stream: usize,
    pub decision: Decision,
    kernel: Option<Symbol>,
    /// Whether RCCL has reported its plan to the plugin.
    pub has_plan: bool,
}

impl Launch {
    pub fn of(call: &Call, stream: usize, decision: Decision) -> Self {
        Self {
            executed_by: if call.queued > 0 { ExecutedBy::Launch(call.id) } else { ExecutedBy::Graph },
            start: call.start,
            device: call.stream.map(|stream| stream.device),
            stream,
            decision,
            kernel: if let Arguments::Launch { kernel, .. } = call.arguments { kernel } else { None },
            has_plan: false,
        }
    }

    /// Which of RCCL's kernels it is, if its name tells.
    pub fn kind(&self) -> Option<Kernel> {
        Kernel::named(self.kernel?.as_str())
    }

    /// Whether RCCL will report its plan later, on one of HIP's threads.
    pub fn awaits_plan(&self) -> bool {
        !self.has_plan && self.executed_by != ExecutedBy::Graph && self.kind() == Some(Kernel::Planned)
    }
}

/// A call that has returned, and waits for the end of its group.
pub struct Member {
    pub entered: Entered,
    pub end: u64,
    pub status: rccl_sys::Status,
    pub comm: Option<Arc<Comm>>,
    /// The handles of the communicators that it has created.
    pub created: Vec<rccl_sys::Comm>,
}

/// The outermost call or group that is under way.
#[derive(Clone, Copy)]
pub struct Outermost {
    pub start: u64,
    /// Its id and sampling decision, unless the bridge was not recording.
    pub decided: Option<(CorrelationId, Decision)>,
}

#[derive(Default)]
pub struct State {
    /// The call in progress, and how many others it has made that are in progress too.
    pub current: Option<Entered>,
    pub nested: u32,
    /// The route to the RCCL that the thread last called.
    pub route: Option<&'static Route>,
    /// How many groups are open, and when the outermost began.
    pub groups: (u32, u64),
    pub outermost: Option<Outermost>,
    pub members: Vec<Member>,
    pub launches: Vec<Launch>,
    pub plan: Option<Plan>,
    pub tasks: Vec<Task>,
    pub baselines: [LatencyBaseline; Function::ALL.len()],
    names: Vec<Symbol>,
}

impl State {
    pub fn route(&self) -> &'static Route {
        self.route.unwrap_or(Route::any())
    }

    /// Whether the thread is in a call that may launch the kernels of collectives.
    pub fn is_transferring(&self) -> bool {
        self.current.is_some_and(|call| matches!(call.request, Request::Transfer(_) | Request::GroupEnd))
    }

    /// Interns one of RCCL's few names, through a cache that avoids the lock of the global symbol table.
    pub fn symbol(&mut self, text: &[u8]) -> Symbol {
        self.names.iter().copied().find(|name| name.as_str().as_bytes() == text).unwrap_or_else(|| {
            let symbol = Symbol::essential(&String::from_utf8_lossy(text));
            self.names.truncate(MAX_NAMES);
            self.names.push(symbol);
            symbol
        })
    }
}

thread_local! {
    static STATE: Slot<State> = const { Slot::new() };
}

/// Returns `None` if the state is already borrowed.
#[inline]
pub fn with<T>(body: impl FnOnce(&mut State) -> T) -> Option<T> {
    static KEY: Key<State> = Key::new();
    STATE.with(|slot| slot.get(&KEY, State::default).map(|mut state| body(&mut state)))
}
