//! The context of kernels and copies. Watching one is what costs, so it runs only while calls that the
//! sampler wants timed are being made. Work that was submitted meanwhile is reported after it has stopped.

use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU32};

use rocprofiler_sys::Sdk;

use super::switch::Switch;

pub struct WorkContext {
    pub switch: Switch,
    /// The calls in progress that need it.
    holders: AtomicU32,
    always: AtomicBool,
    /// Whether a launch is still to be given its kernel, which may not have been submitted yet.
    pub has_unmatched_launches: AtomicBool,
}

impl WorkContext {
    pub fn new(switch: Switch) -> Self {
        Self {
            switch,
            holders: AtomicU32::new(0),
            always: AtomicBool::new(false),
            has_unmatched_launches: AtomicBool::new(false),
        }
    }

    /// Keeps it running until [`WorkContext::release`].
    #[inline]
    pub fn hold(&self, sdk: &Sdk) {
        self.holders.fetch_add(1, SeqCst);
        if !self.switch.is_on() {
            self.switch.start(sdk);
        }
    }

    #[inline]
    pub fn release(&self) {
        self.holders.fetch_sub(1, SeqCst);
    }

    /// Stops it, if nothing needs it.
    #[inline]
    pub fn relax(&self, sdk: &Sdk) {
        let needed = || {
            self.always.load(SeqCst)
                || self.holders.load(SeqCst) > 0
                || self.has_unmatched_launches.load(SeqCst)
        };
        if self.switch.is_on() && !needed() {
            self.switch.stop_unless(sdk, needed);
        }
    }

    pub fn follow(&self, sdk: &Sdk, on: bool, always: bool) {
        self.always.store(on && always, SeqCst);
        if on && always { self.switch.start(sdk) } else { self.relax(sdk) }
    }
}
