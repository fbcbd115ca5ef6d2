//! The bridge as a ROCr tool, which installs hooks in ROCr's API tables.

use std::ffi::c_void;
use std::sync::OnceLock;

use hsa_sys::{ApiTable, CallObserver, FUNCTIONS, HandlerFilter, Status, Tables};
use rocm_otel_config::Settings;

use crate::domains::hip::Hip;
use crate::domains::hsa;
use crate::domains::hsa::calls::Function;
use crate::domains::hsa::{Queues, Reporter, calls};
use crate::os::guard::contain;
use crate::state::Bridge;

static KNOWN: [OnceLock<Function>; FUNCTIONS] = [const { OnceLock::new() }; FUNCTIONS];
/// The tables of the first ROCr.
static FIRST: OnceLock<usize> = OnceLock::new();

/// Hooks the tables of a ROCr that is starting, for the first time or after a shutdown.
///
/// # Safety
/// `root` must be what ROCr passes to its tools.
pub unsafe fn attach(root: *mut ApiTable, start: fn() -> Option<&'static Bridge>) {
    let (settings, _) = Settings::read(|name| std::env::var_os(name));
    if settings.disabled || rocm_otel_preload::is_second_copy() {
        return;
    }
    let wants_calls = settings.hsa_calls && start().is_some();
    // SAFETY: guaranteed by the caller, and the tables are not kept.
    let tables = unsafe { Tables::of(root) }.filter(|_| *FIRST.get_or_init(|| root.addr()) == root.addr());
    let Some(tables) = tables else {
        if wants_calls {
            tracing::warn!(
                "HSA calls are not traced: this ROCr is a second copy, or its tables are of an unknown version"
            );
        }
        return;
    };
    tables.guard_handlers::<Tool>();
    if !hsa::claim(Reporter::Tool) {
        return;
    }
    hsa::START_BRIDGE.get_or_init(|| start);
    if tables.observe_scratch::<Queues>().is_none() {
        tracing::debug!("this ROCr tells nothing of scratch memory");
    }
    if wants_calls {
        tables.observe_calls::<Tool>();
    }
}

struct Tool;

impl HandlerFilter for Tool {
    fn is_guarded(handler: *const c_void) -> bool {
        Hip::get().is_some_and(|hip| {
            (hip.version().is_none() || hip.quirks().handlers_can_deadlock) && hip.holds(handler)
        })
    }
}

impl CallObserver for Tool {
    fn enter(function: usize, stack: usize) -> bool {
        let enter = || {
            let channel = &Bridge::recording()?.channel;
            let name = || hsa_sys::function_name(function).unwrap_or_default();
            Some(calls::enter(KNOWN.get(function)?.get_or_init(|| Function::named(channel, name())), stack))
        };
        contain(None, enter) == Some(true)
    }

    fn exit(function: usize, stack: usize, status: Option<Status>) {
        if let Some(function) = KNOWN.get(function).and_then(OnceLock::get) {
            contain((), || calls::exit(function, stack, status));
        }
    }
}
