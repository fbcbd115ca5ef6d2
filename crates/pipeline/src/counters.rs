//! Hardware counters: their records, and the meeting of a kernel's span with its values.

use std::num::NonZeroU64;

use rocm_otel_model::{CounterRecord, Operation, Repair, SECOND};
use rustc_hash::FxHashMap;

use crate::Pipeline;
use crate::gpus::Gpu;
use crate::spans::{CounterValues, Span};

/// How long a span waits for its values, and values for their kernel.
const TIMEOUT: u64 = 30 * SECOND;
const MAX_PENDING: usize = 65_536;

/// What has come first of an execution.
enum Half {
    Values(CounterValues),
    /// With its span, if it has one.
    Kernel(Option<(Gpu, Span)>),
}

/// Kernels and values that wait for each other, and since when.
#[derive(Default)]
pub(crate) struct CounterJoin(FxHashMap<NonZeroU64, (Half, u64)>);

impl Pipeline {
    pub(crate) fn counter(&mut self, record: CounterRecord) {
        match record {
            CounterRecord::Defined { name, description } => self.metrics.counters.define(name, description),
            CounterRecord::Kernel { dispatch, kernel, device, values } => {
                let (kernel, gpu) = (kernel.kernel(&self.metrics.namer), self.metrics.gpus.find(device));
                let values = self.metrics.counted(Some(kernel), gpu, values);
                if let Some(dispatch) = dispatch {
                    self.meet(dispatch, Half::Values(values));
                }
            }
            CounterRecord::Device { device, values } => {
                let gpu = self.metrics.gpus.find(device);
                self.metrics.counted(None, gpu, values);
            }
        }
    }

    /// Exports an operation's span, if it has one, or holds it for its values. Says whether it went.
    #[inline(always)]
    pub(crate) fn export_or_hold(&mut self, operation: &Operation, gpu: Gpu, span: Option<Span>) -> bool {
        match operation.details.counted {
            None => span.map(|span| self.spans.push(Some(gpu), span)).is_some(),
            Some(dispatch) => self.meet(dispatch, Half::Kernel(span.map(|span| (gpu, span)))),
        }
    }

    /// Joins `half` to the other, or else keeps it if there is room. Says whether a span went.
    fn meet(&mut self, dispatch: NonZeroU64, half: Half) -> bool {
        let is_full = self.counting.0.len() >= MAX_PENDING;
        match (self.counting.0.remove(&dispatch).map(|(other, _)| other), half) {
            (Some(Half::Values(values)), Half::Kernel(span))
            | (Some(Half::Kernel(span)), Half::Values(values)) => {
                span.map(|(gpu, span)| self.spans.push(Some(gpu), span.with_counters(values))).is_some()
            }
            (None, Half::Values(_)) if is_full => {
                self.metrics.repaired(Repair::UnmatchedCounters, 1);
                false
            }
            (None, kernel) if is_full => self.give_up_on(kernel),
            (repeated, half) => {
                repeated.map(|earlier| self.give_up_on(earlier));
                self.counting.0.insert(dispatch, (half, self.clock.now()));
                false
            }
        }
    }

    /// Says whether a span went, without its values.
    fn give_up_on(&mut self, half: Half) -> bool {
        let Half::Kernel(Some((gpu, span))) = half else { return false };
        self.metrics.repaired(Repair::UnmatchedCounters, 1);
        self.spans.push(Some(gpu), span);
        true
    }

    /// Exports the spans whose values have not come by `now`, and forgets the values that no kernel claims.
    pub(crate) fn expire_counters(&mut self, now: u64) {
        let stale = self.counting.0.extract_if(|_, (_, since)| now.saturating_sub(*since) >= TIMEOUT);
        for (_, (half, _)) in stale.collect::<Vec<_>>() {
            self.give_up_on(half);
        }
    }
}
