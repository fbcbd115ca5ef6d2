//! Notices libraries that are loaded late and have something for the bridge.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use hsa_sys::loaded;

use crate::bridge::Bridge;
use crate::context::published;
use crate::sources::roctx;

/// Looks at the loaded objects, if there are new ones. Only a find makes it wait for the loader.
pub fn refresh() {
    static SEEN: AtomicU64 = AtomicU64::new(0);
    // What was seen before the bridge started is looked at again once it has.
    let running = Bridge::running().is_some();
    let loads = loaded::loads() << 1 | u64::from(running);
    if SEEN.load(Relaxed) != loads {
        published::find();
        if running {
            roctx::listen();
        }
        SEEN.store(loads, Relaxed);
    }
}
