//! Notices newly loaded libraries that publish a span context, that a source has to hook, or that stacks are read from.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use crate::context::published;
use crate::state::Bridge;

/// Scans the loaded objects if they have changed, and returns whether they had. It waits for another thread's
/// `dlopen` only if it finds something.
pub fn refresh() -> bool {
    static SEEN: AtomicU64 = AtomicU64::new(0);
    // What was seen before the bridge started is looked at again once it has.
    let running = Bridge::running();
    let loads = rocm_otel_preload::loads() << 1 | u64::from(running.is_some());
    let changed = SEEN.load(Relaxed) != loads;
    if changed {
        published::find();
        if let Some(bridge) = running {
            (bridge.hooks.libraries_loaded)();
            rocm_otel_stacks::find_runtimes(bridge.settings.stacks);
        }
        SEEN.store(loads, Relaxed);
    }
    changed
}
