//! The context that reports kernels and copies. Watching each of them is the main cost, so it runs only during the
//! calls that the sampler wants timed. Work that was submitted while it ran is still reported after it has stopped.

use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU32};

use rocprofiler_sys::Sdk;

use super::managed_context::ManagedContext;

#[derive(Default)]
pub struct WorkContext {
    pub context: ManagedContext,
    /// The calls in progress that need it.
    holders: AtomicU32,
    always: AtomicBool,
    /// Whether a launch still waits for its kernel, which may not have been submitted yet.
    pub has_unmatched_launches: AtomicBool,
}

impl WorkContext {
    pub fn new(context: ManagedContext) -> Self {
        Self { context, ..Self::default() }
    }

    /// Keeps it running until [`WorkContext::release`].
    #[inline]
    pub fn hold(&self, sdk: &Sdk) {
        self.holders.fetch_add(1, SeqCst);
        if !self.context.is_on() {
            self.context.start(sdk);
        }
    }

    #[inline]
    pub fn release(&self) {
        self.holders.fetch_sub(1, SeqCst);
    }

    /// Stops it, if nothing needs it.
    #[inline]
    pub fn stop_if_unneeded(&self, sdk: &Sdk) {
        let needed = || {
            self.always.load(SeqCst)
                || self.holders.load(SeqCst) > 0
                || self.has_unmatched_launches.load(SeqCst)
        };
        if self.context.is_on() && !needed() {
            self.context.stop_unless(sdk, needed);
        }
    }

    pub fn apply_detail(&self, sdk: &Sdk, on: bool, always: bool) {
        self.always.store(on && always, SeqCst);
        if on && always { self.context.start(sdk) } else { self.stop_if_unneeded(sdk) }
    }
}
