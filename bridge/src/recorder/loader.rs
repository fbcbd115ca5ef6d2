//! Notices libraries that are loaded late and have something for the bridge.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use crate::context::published;
use crate::state::Bridge;

/// Looks at the loaded objects, and says whether there were new ones. Only a find makes it wait for a `dlopen`.
pub fn refresh() -> bool {
    static SEEN: AtomicU64 = AtomicU64::new(0);
    // What was seen before the bridge started is looked at again once it has.
    let running = Bridge::running();
    let loads = rocm_otel_preload::loads() << 1 | u64::from(running.is_some());
    let changed = SEEN.load(Relaxed) != loads;
    if changed {
        published::find();
        running.inspect(|bridge| (bridge.hooks.libraries_loaded)());
        SEEN.store(loads, Relaxed);
    }
    changed
}
