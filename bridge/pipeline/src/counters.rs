//! Hardware counters: their records, and the meeting of a kernel's span with its values.

use std::collections::VecDeque;
use std::num::NonZeroU64;

use rocm_otel_kernel_name::KernelName;
use rustc_hash::FxHashMap;

use crate::gpus::Gpu;
use crate::metrics::Repair;
use crate::spans::{CounterValues, Span};
use crate::{CorrelationId, Device, Operation, Pipeline, SECOND, Symbol};

/// How long a span waits for its values, and values for their kernel.
const PATIENCE: u64 = 30 * SECOND;
const MOST_PENDING: usize = 65_536;

/// A fact about hardware counters. Each becomes the metric `rocm.counter.<name>`.
#[derive(Clone, Debug)]
pub enum CounterRecord {
    /// What a counter means. It is optional.
    #[allow(missing_docs)]
    Defined { name: Symbol, description: String },
    /// Values will come for one more dispatch of a kernel by a call. This precedes the call's record.
    #[allow(missing_docs)]
    Due { call: CorrelationId, kernel: Symbol },
    /// What one kernel's execution measured. It may come before the kernel's own record, or after.
    Kernel {
        /// Which execution; without it, the values only feed the metrics.
        dispatch: Option<Dispatch>,
        /// The kernel, spelled in any way.
        kernel: Symbol,
        /// Where it ran.
        device: Device,
        /// By the counter's name. Repeats, one for each hardware instance, are added up.
        values: Vec<(Symbol, f64)>,
    },
    /// What a whole device measured since its previous sample.
    #[allow(missing_docs)]
    Device { device: Device, values: Vec<(Symbol, f64)> },
}

/// How values find their kernel's span.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Dispatch {
    /// By the number in [`Particulars::counted`](crate::Particulars).
    Numbered(NonZeroU64),
    /// As the next kernel of that name from this call, which [`CounterRecord::Due`] has announced.
    OfCall(CorrelationId),
}

/// With the kernel's id.
type Key = (Dispatch, &'static str);

#[derive(Default)]
struct Pending {
    /// Kernels that have been announced and have not come.
    due: u32,
    values: VecDeque<CounterValues>,
    /// Kernels that have come before their values, with their spans if they have any.
    kernels: VecDeque<Option<(Gpu, Span)>>,
    touched: u64,
}

/// Kernels and values that wait for each other.
#[derive(Default)]
pub(crate) struct Counting {
    pending: FxHashMap<Key, Pending>,
    /// The values and kernels in `pending`.
    held: usize,
}

impl Counting {
    fn entry(&mut self, key: Key, now: u64) -> Option<&mut Pending> {
        let full = self.pending.len() >= MOST_PENDING && !self.pending.contains_key(&key);
        if full || self.held >= MOST_PENDING {
            return None;
        }
        let pending = self.pending.entry(key).or_default();
        pending.touched = now;
        Some(pending)
    }

    /// Takes what has waited longest under `key`, from the queue that `next` chooses.
    fn take<T>(&mut self, key: Key, next: impl FnOnce(&mut Pending) -> Option<T>) -> Option<T> {
        let pending = self.pending.get_mut(&key)?;
        let taken = next(pending)?;
        self.held -= 1;
        if pending.due == 0 && pending.values.is_empty() && pending.kernels.is_empty() {
            self.pending.remove(&key);
        }
        Some(taken)
    }
}

impl Pipeline {
    pub(crate) fn counter(&mut self, record: CounterRecord) {
        match record {
            CounterRecord::Defined { name, description } => self.metrics.counters.define(name, description),
            CounterRecord::Due { call, kernel } => {
                let key = (Dispatch::OfCall(call), &*kernel.kernel(&self.metrics.namer).id);
                self.counting.entry(key, self.clock.now()).into_iter().for_each(|pending| pending.due += 1);
            }
            CounterRecord::Kernel { dispatch, kernel, device, values } => {
                let (kernel, gpu) = (kernel.kernel(&self.metrics.namer), self.metrics.gpus.find(device));
                let values = self.metrics.counted(Some(kernel), gpu, values);
                if let Some(dispatch) = dispatch {
                    self.values_came((dispatch, &kernel.id), values);
                }
            }
            CounterRecord::Device { device, values } => {
                let gpu = self.metrics.gpus.find(device);
                self.metrics.counted(None, gpu, values);
            }
        }
    }

    fn values_came(&mut self, key: Key, values: CounterValues) {
        match self.counting.take(key, |pending| pending.kernels.pop_front()) {
            Some(Some((gpu, span))) => self.outbox.push(Some(gpu), span.with_counters(values)),
            Some(None) => {}
            None => match self.counting.entry(key, self.clock.now()) {
                Some(pending) => {
                    pending.values.push_back(values);
                    self.counting.held += 1;
                }
                None => self.metrics.repaired(Repair::UnmatchedCounters, 1),
            },
        }
    }

    /// Exports an operation's span, if it has one, or holds it for its values. Says whether it went.
    #[inline(always)]
    pub(crate) fn export_or_hold(
        &mut self,
        operation: &Operation,
        kernel: Option<&'static KernelName>,
        gpu: Gpu,
        span: Option<Span>,
    ) -> bool {
        let span = match kernel.and_then(|kernel| self.counted_as(operation, kernel)) {
            None => span,
            Some(key) => match self.counting.take(key, |pending| pending.values.pop_front()) {
                Some(values) => span.map(|span| span.with_counters(values)),
                None => match self.counting.entry(key, self.clock.now()) {
                    Some(pending) => {
                        pending.kernels.push_back(span.map(|span| (gpu, span)));
                        self.counting.held += 1;
                        return false;
                    }
                    None => span,
                },
            },
        };
        span.map(|span| self.outbox.push(Some(gpu), span)).is_some()
    }

    #[inline]
    fn counted_as(&mut self, operation: &Operation, kernel: &'static KernelName) -> Option<Key> {
        if let Some(number) = operation.particulars.counted {
            return Some((Dispatch::Numbered(number), &kernel.id));
        }
        let call = operation.call.filter(|_| !self.counting.pending.is_empty())?;
        let key = (Dispatch::OfCall(call), &*kernel.id);
        let pending = self.counting.pending.get_mut(&key)?;
        pending.due = pending.due.checked_sub(1)?;
        Some(key)
    }

    /// Exports the spans whose values have not come by `now`, and forgets the values that no kernel claims.
    pub(crate) fn expire_counters(&mut self, now: u64) {
        let stale = |_: &Key, pending: &mut Pending| now.saturating_sub(pending.touched) >= PATIENCE;
        for (_, Pending { values, kernels, .. }) in self.counting.pending.extract_if(stale) {
            self.counting.held -= values.len() + kernels.len();
            for (gpu, span) in kernels.into_iter().flatten() {
                self.metrics.repaired(Repair::UnmatchedCounters, 1);
                self.outbox.push(Some(gpu), span);
            }
        }
    }
}
