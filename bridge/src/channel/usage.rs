//! A thread's running totals for summaries. The thread writes them, and the worker reads them as they
//! stand, so the work of a request that is not exported costs no record.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use rocm_otel_model::Usage;

use crate::os::sync::{AtomicBool, AtomicU64};

#[derive(Default)]
pub struct UsageCounters {
    calls: AtomicU64,
    kernels: AtomicU64,
    copies: AtomicU64,
    copy_bytes: AtomicU64,
    waiting: AtomicU64,
    last_end: AtomicU64,
    in_call: AtomicBool,
    /// How many calls there had been when the thread last left all its spans, or ended a step.
    left_after: AtomicU64,
}

impl UsageCounters {
    /// Tells the worker that the thread's owner is not over, however long the call takes.
    #[inline]
    pub fn enter(&self) {
        self.in_call.store(true, Relaxed);
    }

    /// Adds one call's. Whoever sees these stores also sees the switch of scope that came before them.
    #[inline]
    pub fn add(&self, call: Usage) {
        let Self { calls, kernels, copies, copy_bytes, waiting, .. } = self;
        for (total, amount) in [
            (calls, call.calls),
            (kernels, call.kernels),
            (copies, call.copies),
            (copy_bytes, call.copy_bytes),
            (waiting, call.waiting),
        ] {
            total.store(total.load(Relaxed).saturating_add(amount), Release);
        }
        self.last_end.store(call.last_end, Release);
        self.in_call.store(false, Relaxed);
    }

    /// The thread works for nobody until its next call.
    #[inline]
    pub fn leave(&self) {
        self.left_after.store(self.calls.load(Relaxed), Relaxed);
    }

    pub fn has_left(&self) -> bool {
        !self.is_in_call() && self.left_after.load(Relaxed) == self.calls.load(Relaxed)
    }

    pub fn is_in_call(&self) -> bool {
        self.in_call.load(Relaxed)
    }

    pub fn read(&self) -> Usage {
        let [last_end, calls, kernels, copies, copy_bytes, waiting] =
            [&self.last_end, &self.calls, &self.kernels, &self.copies, &self.copy_bytes, &self.waiting]
                .map(|total| total.load(Acquire));
        Usage { calls, kernels, copies, copy_bytes, waiting, last_end }
    }
}
