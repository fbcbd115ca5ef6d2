//! The end of a launch that may be cooperative.

use rocm_otel_model::{CounterKey, Repair};

use super::{Calls, Frame};
use crate::channel::Producer;
use crate::domains::hip::Hip;
use crate::domains::hip::functions::FunctionInfo;
use crate::domains::hip::thread::suppressed;
use crate::domains::hip::timing::{Submitted, TimingDecision, TimingQueries};

impl Calls {
    /// Has a cooperative kernel timed by its packet, or else counts that its times are too long.
    #[inline]
    pub(super) fn exit_cooperative(
        &mut self,
        hip: &Hip,
        producer: &mut Producer,
        function: &FunctionInfo,
        frame: &Frame,
        (asked, succeeded): (TimingQueries, bool),
    ) {
        let is_cooperative = function.is_cooperative || asked.submitted == Submitted::Cooperative;
        let is_queued = succeeded && asked.kernels > 0;
        let is_timed_by_hip = match asked.timing {
            TimingDecision::ObserveLaunch => {
                let observed = suppressed(|| self.observer.finish(hip, producer, frame.id, (None, false)));
                if is_queued && asked.submitted == Submitted::Nothing {
                    hip.replays.note_missed_launch();
                }
                observed.is_some_and(|observed| observed.imprecise > 0)
            }
            timing => timing == TimingDecision::Time && hip.reports_work(),
        };
        if !(is_cooperative && is_queued) {
            return;
        }
        // Some functions are cooperative by an attribute, which can't be read before they have succeeded.
        if let Some(site) = frame.site.and_then(|site| self.sites.get(site)) {
            site.is_cooperative |= !function.is_cooperative;
        }
        if is_timed_by_hip {
            let counter = self.sites.counter(hip, CounterKey::Repaired(Repair::ImpreciseTime));
            producer.count(counter, frame.operations.unwrap_or(1).into());
        }
    }
}
