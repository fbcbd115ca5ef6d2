//! HIP's one slot for a tracer, which goes to the last writer.
//!
//! It has no getter. It is a variable of HIP's, though, and the only one that holds the bridge's callback once that is
//! registered. From then on the bridge reads it, to see another profiler come and go.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU64, AtomicUsize};
use std::sync::{Mutex, OnceLock};
use std::time::Duration;

use hip_sys::Callback;
use rocm_otel_config::Detail;

use super::callback;
use crate::domains::hip::Hip;
use crate::os;
use crate::os::guard::lock;

/// A profiler that is only changing its callback leaves the slot empty for less than this many milliseconds.
const EMPTY_FOR_MS: u32 = 50;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Slot {
    #[default]
    Left,
    Held,
    /// Another profiler has replaced the bridge's callback.
    Taken,
}

#[derive(Default)]
pub struct TracerSlot {
    state: Mutex<Slot>,
    variable: OnceLock<&'static AtomicUsize>,
    /// When tracing last began or resumed.
    resumed_at: AtomicU64,
}

fn own_callback() -> usize {
    callback::tracer as Callback as usize
}

impl TracerSlot {
    /// The address of the callback in it, if the variable has been found.
    fn holder(&self) -> Option<usize> {
        self.variable.get().map(|variable| variable.load(Relaxed))
    }

    fn stays_empty(&self) -> bool {
        (0..EMPTY_FOR_MS).all(|_| {
            self.holder() == Some(0) && {
                os::sleep(Duration::from_millis(1));
                true
            }
        })
    }
}

impl Hip {
    pub fn slot(&self) -> Slot {
        *lock(&self.slot.state)
    }

    /// Takes the slot, also from another profiler.
    pub fn take_slot(&self) {
        let mut slot = lock(&self.slot.state);
        if *slot == Slot::Held && self.slot.holder().is_none_or(|holder| holder == own_callback()) {
            return;
        }
        self.forget_unseen();
        *slot = Slot::Held;
        if !self.calls_are_relayed() {
            // SAFETY: the library that holds the callback is never unloaded.
            unsafe { (self.runtime.register_tracer_callback)(Some(callback::tracer)) };
            let find = || self.object.as_ref()?.variable_holding(own_callback());
            if let Some(variable) = self.slot.variable.get().is_none().then(find).flatten() {
                let _ = self.slot.variable.set(variable);
            }
        }
    }

    /// Whatever was destroyed or changed while calls were not traced went unseen.
    pub fn forget_unseen(&self) {
        if self.slot.resumed_at.swap(os::now(), Relaxed) != 0 || !self.traces_first_call {
            self.allocations.note_pause();
        }
        self.streams.forget(|_, _| true);
        self.streams.forget_captures();
        self.graphs.forget();
        self.versions.code_unloaded();
        self.versions.graph_changed(None);
    }

    pub fn resumed_at(&self) -> u64 {
        self.slot.resumed_at.load(Relaxed)
    }

    pub fn still_has_slot(&self) -> bool {
        if self.calls_are_relayed() {
            // Streams are destroyed unseen while the SDK's context is stopped.
            return self.slot() == Slot::Held && self.bridge.sampler.level.current() != Detail::Off;
        }
        self.slot() == Slot::Held && self.slot.holder().is_none_or(|holder| holder == own_callback())
    }

    /// Notices that another profiler has taken the slot, or has given it up. Only the worker calls it.
    pub fn watch_slot(&self) {
        static HAS_WARNED: OnceLock<()> = OnceLock::new();
        if self.calls_are_relayed() || self.slot() == Slot::Left {
            return;
        }
        let is_free = self.slot.stays_empty();
        let mut slot = lock(&self.slot.state);
        let Some(variable) = self.slot.variable.get().filter(|_| *slot != Slot::Left) else { return };
        let is_own = variable.load(Relaxed) == own_callback();
        *slot = match *slot {
            Slot::Held if is_own => return,
            // The next turn takes a slot that is free already, so that this one counts as having missed calls.
            Slot::Held => {
                HAS_WARNED.get_or_init(|| {
                    tracing::warn!(
                        "another profiler has taken HIP's one tracer slot, so tracing pauses until it lets go; \
                         `--source sdk` needs no slot"
                    )
                });
                Slot::Taken
            }
            _ if is_free && self.bridge.sampler.level.current() == Detail::Off => Slot::Left,
            _ if is_free || is_own => {
                self.forget_unseen();
                match variable.compare_exchange(0, own_callback(), Relaxed, Relaxed) {
                    Err(holder) if holder != own_callback() => Slot::Taken,
                    _ => Slot::Held,
                }
            }
            taken => taken,
        };
    }

    /// Clears the slot, if tracing is still off and the slot is still the bridge's.
    pub fn leave_slot(&self) {
        if self.still_has_slot() {
            let mut slot = lock(&self.slot.state);
            if self.bridge.sampler.level.current() == Detail::Off {
                self.clear_slot();
                *slot = Slot::Left;
            }
        }
    }

    pub fn clear_slot(&self) {
        // SAFETY: null switches tracing off.
        unsafe { (self.runtime.register_tracer_callback)(None) };
    }
}
