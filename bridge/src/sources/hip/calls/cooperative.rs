//! The end of a launch that may be cooperative.

use rocm_otel_model::{CounterKey, Repair};

use super::{Calls, Frame};
use crate::bus::Outlet;
use crate::sources::hip::Hip;
use crate::sources::hip::functions::Known;
use crate::sources::hip::local::muted;
use crate::sources::hip::operations::{Answer, Questions, Submitted};

impl Calls {
    /// Has a cooperative kernel timed by its packet, or else counts that its times are too long.
    #[inline]
    pub(super) fn exit_cooperative(
        &mut self,
        hip: &Hip,
        outlet: &mut Outlet,
        function: &Known,
        frame: &Frame,
        (asked, succeeded): (Questions, bool),
    ) {
        let is_cooperative = function.is_cooperative || asked.submitted == Submitted::Cooperative;
        let is_queued = succeeded && asked.kernels > 0;
        let is_timed_by_hip = match asked.answer {
            Answer::ObserveLaunch => {
                let observed = muted(|| self.observer.finish(hip, outlet, frame.id, (None, false)));
                if is_queued && asked.submitted == Submitted::Nothing {
                    hip.replays.note_missed_launch();
                }
                observed.is_some_and(|observed| observed.imprecise > 0)
            }
            answer => answer == Answer::Time && hip.reports_work(),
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
            outlet.count(counter, frame.operations.unwrap_or(1).into());
        }
    }
}
