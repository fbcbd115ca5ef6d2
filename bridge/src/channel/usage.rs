//! A thread's running totals for summary spans. The thread writes them and the worker reads them without a lock, so
//! the work of a request that is not exported needs no record.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use rocm_otel_model::{CallKind, Usage};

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
    /// The value of `calls` when the thread last left all its spans, or ended a step.
    left_after: AtomicU64,
    in_calls: [AtomicU64; CallKind::ALL.len()],
}

impl UsageCounters {
    /// Tells the worker that the thread's span or step is still active, however long the call takes.
    #[inline]
    pub fn enter(&self) {
        self.in_call.store(true, Relaxed);
    }

    /// Adds one call's usage. A reader that sees these stores also sees the change of scope that preceded them.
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

    #[inline]
    pub fn add_time(&self, kind: CallKind, nanoseconds: u64) {
        if let Some(total) = self.in_calls.get(kind as usize) {
            total.store(total.load(Relaxed).saturating_add(nanoseconds), Release);
        }
    }

    /// Marks the thread as outside any span or step until its next call.
    #[inline]
    pub fn leave(&self) {
        self.left_after.store(self.calls.load(Relaxed), Relaxed);
    }

    pub fn has_left_scope(&self) -> bool {
        !self.is_in_call() && self.left_after.load(Relaxed) == self.calls.load(Relaxed)
    }

    pub fn is_in_call(&self) -> bool {
        self.in_call.load(Relaxed)
    }

    pub fn read(&self) -> Usage {
        let [last_end, calls, kernels, copies, copy_bytes, waiting] =
            [&self.last_end, &self.calls, &self.kernels, &self.copies, &self.copy_bytes, &self.waiting]
                .map(|total| total.load(Acquire));
        let in_calls = self.in_calls.each_ref().map(|total| total.load(Acquire));
        Usage { calls, kernels, copies, copy_bytes, waiting, in_calls, last_end }
    }
}
