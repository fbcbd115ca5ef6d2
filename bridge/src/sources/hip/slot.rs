//! HIP's one slot for a tracer, which has no getter and goes to the last writer.

use super::local::with_thread;
use super::{Hip, callback};
use crate::guard::lock;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Slot {
    Left,
    Held,
    /// Another profiler has replaced the bridge's callback.
    Taken,
}

impl Hip {
    pub fn slot(&self) -> Slot {
        *lock(&self.slot)
    }

    pub fn take_slot(&self) {
        let mut slot = lock(&self.slot);
        if *slot != Slot::Held {
            self.forget_unseen();
            if !self.calls_are_relayed() {
                // SAFETY: the library that holds the callback is never unloaded.
                unsafe { (self.runtime.register_tracer_callback)(Some(callback::tracer)) };
            }
            *slot = Slot::Held;
        }
    }

    /// Whatever was destroyed or changed while calls were not traced went unseen.
    pub fn forget_unseen(&self) {
        self.streams.forget(|_, _| true);
        self.streams.forget_captures();
        self.versions.code_unloaded();
        self.versions.graph_changed(None);
    }

    /// Whether a call of the bridge's own comes back to it. Nothing is known while prompts are kept out.
    fn probe(&self) -> Option<bool> {
        self.release.get()?;
        // SAFETY: HIP has started, the gate shuts before it ends, and this only reads the thread's own state.
        let call = || _ = unsafe { (self.runtime.peek_at_last_error)() };
        self.gate.prompt(0, false, || Some(with_thread(|thread| thread.hears(call))))
    }

    pub(super) fn still_has_slot(&self) -> bool {
        if self.slot() != Slot::Held {
            return false;
        } else if self.calls_are_relayed() {
            // Streams are destroyed unseen while the SDK's context is stopped.
            return self.bridge.sampler.level.current() != rocm_otel_settings::Detail::Off;
        }
        let held = self.probe();
        if held == Some(false) {
            *lock(&self.slot) = Slot::Taken;
            tracing::warn!(
                "another profiler has taken HIP's one tracer slot, so tracing has stopped; \
                 `rocm-otel ctl {} detail auto` takes it back, and `--source sdk` needs no slot",
                std::process::id()
            );
        }
        held == Some(true)
    }

    /// Clears the slot, if tracing is still off and the slot is still the bridge's.
    pub(super) fn leave_slot(&self) {
        if self.still_has_slot() {
            let mut slot = lock(&self.slot);
            if self.bridge.sampler.level.current() == rocm_otel_settings::Detail::Off && self.may_leave_slot()
            {
                self.clear_slot();
                *slot = Slot::Left;
            }
        }
    }

    pub(super) fn clear_slot(&self) {
        // SAFETY: null switches tracing off.
        unsafe { (self.runtime.register_tracer_callback)(None) };
    }
}
