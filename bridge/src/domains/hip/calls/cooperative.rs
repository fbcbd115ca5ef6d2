//! The end of a launch that may be cooperative.

use rocm_otel_model::{CounterKey, Repair};

use super::{Calls, Frame};
use crate::channel::Producer;
use crate::domains::hip::Hip;
use crate::domains::hip::functions::FunctionInfo;
use crate::domains::hip::thread::suppressed;
use crate::domains::hip::timing::{Submitted, TimingDecision, TimingQueries};

impl Calls {
    /// Finishes timing a cooperative kernel by its packet. If HIP timed it instead, counts its times as imprecise.
    #[inline]
    pub(super) fn exit_cooperative(
        &mut self,
        hip: &Hip,
        producer: &mut Producer,
        function: &FunctionInfo,
        frame: &Frame,
        (queries, succeeded): (TimingQueries, bool),
    ) {
        let is_cooperative = function.is_cooperative || queries.submitted == Submitted::Cooperative;
        let is_queued = succeeded && queries.kernels > 0;
        let is_timed_by_hip = match queries.timing {
            TimingDecision::ObserveLaunch => {
                let observed = suppressed(|| self.observer.finish(hip, producer, frame.id, (None, false)));
                if is_queued && queries.submitted == Submitted::Nothing {
                    hip.replays.note_missed_launch();
                }
                observed.is_some_and(|observed| observed.imprecise > 0)
            }
            timing => timing == TimingDecision::Time && hip.reports_work(),
        };
        if !(is_cooperative && is_queued) {
            return;
        }
        // An attribute can make a launch cooperative, and can't be read until the launch has succeeded.
        if let Some(entry) = frame.entry.and_then(|entry| self.cache.get(entry)) {
            entry.is_cooperative |= !function.is_cooperative;
        }
        if is_timed_by_hip {
            let counter = self.cache.counter(hip, CounterKey::Repaired(Repair::ImpreciseTime));
            producer.count(counter, frame.operations.unwrap_or(1).into());
        }
    }
}
