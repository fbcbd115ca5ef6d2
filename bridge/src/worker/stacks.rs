//! The worker's part in stacks: their names before an export, and the profile.

use std::time::Duration;

use rocm_otel_config::Stacks;
use rocm_otel_model::SECOND;

use super::Worker;
use crate::os;
use crate::os::guard::contain;

/// How long an export waits for the names of new stacks, unless it has a deadline.
pub(super) const SYMBOLS_TIMEOUT: u64 = SECOND / 2;

impl Worker {
    pub(super) fn start_stacks(&mut self) {
        let table = &self.bridge.stacks;
        if self.bridge.settings.stacks != Stacks::Off {
            os::spawn_or_postpone("rocm-otel-names", || contain((), || table.run_symbolizer()));
            self.pipeline.use_stacks(Box::new(|id| table.get(id)), self.exporter.takes_profiles());
        }
    }

    /// A span that is encoded before its stack has names goes without its location.
    pub(super) fn wait_for_symbols(&self, timeout: u64) {
        self.bridge.stacks.wait_for_symbols(Duration::from_nanos(timeout));
    }

    /// Exports the GPU time by stack since the last profile, after the spans that it links to.
    pub(super) fn export_profile(&mut self, is_last: bool) {
        self.next_profile = self.last_tick + os::nanoseconds(self.bridge.settings.metric_interval);
        self.export_spans();
        if let Some(profile) = self.pipeline.take_profile(is_last) {
            self.exporter.profile(profile);
        }
    }
}
