//! Joins the span of a kernel to its hardware counter values, whichever comes first.

use std::num::NonZeroU64;

use rocm_otel_model::{CounterRecord, Repair, SECOND, SpanRef};
use rustc_hash::FxHashMap;

use crate::correlate::Execution;
use crate::gpus::Gpu;
use crate::metrics::CounterValues;
use crate::output::Output;
use crate::spans::Span;

/// How long a span waits for its values, and values for their kernel.
const TIMEOUT: u64 = 30 * SECOND;
const MAX_PENDING: usize = 65_536;

enum Half {
    Values(CounterValues),
    /// With its span, if it has one.
    Kernel(Option<(Gpu, Span)>),
}

/// The half of each dispatch that came first, and when it came.
#[derive(Default)]
pub(crate) struct CounterJoin(FxHashMap<NonZeroU64, (Half, u64)>);

impl CounterJoin {
    pub(crate) fn accept(&mut self, record: CounterRecord, out: &mut Output) {
        match record {
            CounterRecord::Defined { name, description } => out.metrics.counters.define(name, description),
            CounterRecord::Kernel { dispatch, kernel, device, values } => {
                let values = out.metrics.counted(Some(kernel), device, values);
                if let Some(dispatch) = dispatch {
                    self.join(dispatch, Half::Values(values), out);
                }
            }
            CounterRecord::Device { device, values } => _ = out.metrics.counted(None, device, values),
        }
    }

    /// Exports the span of some work, or holds it for its values. Returns its ids if it was exported.
    #[inline(always)]
    pub(crate) fn export_or_hold(
        &mut self,
        execution: &Execution,
        span: Option<Span>,
        out: &mut Output,
    ) -> Option<SpanRef> {
        let (gpu, ids) = (execution.gpu, span.as_ref().map(Span::ids));
        let is_exported = match execution.counted {
            None => span.map(|span| out.spans.push(Some(gpu), span)).is_some(),
            Some(dispatch) => self.join(dispatch, Half::Kernel(span.map(|span| (gpu, span))), out),
        };
        ids.filter(|_| is_exported)
    }

    /// Joins `half` to the other, or else keeps it if there is room. Says whether a span was exported.
    fn join(&mut self, dispatch: NonZeroU64, half: Half, out: &mut Output) -> bool {
        let is_full = self.0.len() >= MAX_PENDING;
        match (self.0.remove(&dispatch).map(|(other, _)| other), half) {
            (Some(Half::Values(values)), Half::Kernel(span))
            | (Some(Half::Kernel(span)), Half::Values(values)) => {
                span.map(|(gpu, span)| out.spans.push(Some(gpu), span.with_counters(values))).is_some()
            }
            (None, Half::Values(_)) if is_full => {
                out.metrics.repaired(Repair::UnmatchedCounters, 1);
                false
            }
            (None, kernel) if is_full => kernel.abandon(out),
            (repeated, half) => {
                repeated.map(|earlier| earlier.abandon(out));
                self.0.insert(dispatch, (half, out.clock.now()));
                false
            }
        }
    }

    /// Exports the spans whose values have not come by `now`, and drops the values whose kernel has not.
    pub(crate) fn expire(&mut self, now: u64, out: &mut Output) {
        for (_, (half, _)) in self.0.extract_if(|_, (_, since)| now.saturating_sub(*since) >= TIMEOUT) {
            half.abandon(out);
        }
    }
}

impl Half {
    /// Exports its span without values. Says whether it had one.
    fn abandon(self, out: &mut Output) -> bool {
        let Self::Kernel(Some((gpu, span))) = self else { return false };
        out.metrics.repaired(Repair::UnmatchedCounters, 1);
        out.spans.push(Some(gpu), span);
        true
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::clock::CallInfo;
    use crate::spans::{Body, OperationBody};
    use crate::testing::*;

    #[test]
    fn values_past_the_limit_are_counted_and_those_that_fit_find_their_kernel() {
        let (mut join, mut out) = (CounterJoin::default(), output());
        (1..=10 * MAX_PENDING)
            .for_each(|it| _ = join.join(id(it), Half::Values([("c", 1.0)].into()), &mut out));
        assert_eq!(out.repairs(Repair::UnmatchedCounters), 9 * MAX_PENDING);

        let mut execution = execution(1, &mut out);
        execution.counted = Some(id(1));
        let Execution { work, kernel, call: CallInfo { export, .. }, .. } = execution;
        let body = OperationBody {
            stack: None,
            work,
            kernel,
            call: None,
            stream: None,
            queue: 0,
            delay: None,
            geometry: None,
            export,
        };
        let span = Some(Span::root(context(1).span, (NOW, NOW), Vec::new(), Body::Operation(body)));
        assert!(join.export_or_hold(&execution, span, &mut out).is_some());
        assert_eq!(attribute(&out.take_spans()[0], "c").as_deref(), Some("Float(1.0)"));
        join.expire(NOW + TIMEOUT, &mut out);
        assert!(join.0.is_empty());
    }
}
