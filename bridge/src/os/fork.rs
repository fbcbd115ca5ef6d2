//! Detects the child of a `fork`, which has the bridge's memory and none of its threads.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

static HAS_THREADS: AtomicBool = AtomicBool::new(false);
static IS_FORKED: AtomicBool = AtomicBool::new(false);

/// The bridge is about to start. A child that was forked before this can start one of its own.
pub fn note_start() {
    HAS_THREADS.store(true, Relaxed);
}

/// Call it in the child of a `fork`.
pub fn note_fork() {
    IS_FORKED.store(HAS_THREADS.load(Relaxed), Relaxed);
}

/// Whether this is a child that was forked after the bridge had begun to start.
#[inline]
pub fn is_forked() -> bool {
    IS_FORKED.load(Relaxed)
}
