//! HIP's one slot for a tracer callback, which belongs to whoever registered last.
//!
//! HIP has no function that reads the slot. But once the bridge has registered, the slot is the only variable of HIP's
//! that holds the bridge's callback. The bridge finds it that way, and reads it to see another profiler come and go.

use std::sync::OnceLock;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use hip_sys::Callback;
use rocm_otel_config::Detail;

use super::{Tracer, callback};
use crate::domains::hip::Hip;
use crate::os;
use crate::os::guard::lock;

/// A profiler that is only changing its callback leaves the slot empty for less than this many milliseconds.
const EMPTY_FOR_MS: u32 = 50;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Slot {
    #[default]
    Released,
    Held,
    /// Another profiler has replaced the bridge's callback.
    Taken,
}

/// HIP's variable, once it has been found.
static VARIABLE: OnceLock<&AtomicUsize> = OnceLock::new();

fn own_callback() -> usize {
    callback::tracer as Callback as usize
}

/// The address of the callback in the slot, if the slot's variable has been found.
fn holder() -> Option<usize> {
    VARIABLE.get().map(|variable| variable.load(Relaxed))
}

/// If the slot can't be read, it is assumed to hold the bridge's callback.
fn is_ours() -> bool {
    holder().is_none_or(|holder| holder == own_callback())
}

fn stays_empty() -> bool {
    (0..EMPTY_FOR_MS).all(|_| {
        holder() == Some(0) && {
            os::sleep(Duration::from_millis(1));
            true
        }
    })
}

pub fn clear_slot(hip: &Hip) {
    // SAFETY: null switches tracing off.
    unsafe { (hip.runtime.register_tracer_callback)(None) };
}

impl Tracer {
    pub fn slot(&self) -> Slot {
        *lock(&self.slot)
    }

    pub fn holds_slot(&self) -> bool {
        self.slot() == Slot::Held && is_ours()
    }

    /// Takes the slot, also from another profiler.
    pub fn take_slot(&self) {
        let mut slot = lock(&self.slot);
        if *slot == Slot::Held && is_ours() {
            return;
        }
        self.hip.resume();
        *slot = Slot::Held;
        // SAFETY: the library that holds the callback is never unloaded.
        unsafe { (self.hip.runtime.register_tracer_callback)(Some(callback::tracer)) };
        let find = || self.hip.object.as_ref()?.variable_holding(own_callback());
        if let Some(variable) = VARIABLE.get().is_none().then(find).flatten() {
            let _ = VARIABLE.set(variable);
        }
    }

    /// Notices that another profiler has taken the slot, or has given it up. Only the worker calls it.
    pub fn watch_slot(&self) {
        static HAS_WARNED: OnceLock<()> = OnceLock::new();
        if self.slot() == Slot::Released {
            return;
        }
        let is_free = stays_empty();
        let mut slot = lock(&self.slot);
        let Some(variable) = VARIABLE.get().filter(|_| *slot != Slot::Released) else { return };
        let is_own = variable.load(Relaxed) == own_callback();
        *slot = match *slot {
            Slot::Held if is_own => return,
            // Even a slot that is free again is retaken only on the next tick, so that this tick counts as having
            // missed calls.
            Slot::Held => {
                HAS_WARNED.get_or_init(|| {
                    tracing::warn!(
                        "another profiler has taken HIP's one tracer slot, so tracing pauses until it lets go; \
                         `--source sdk` needs no slot"
                    )
                });
                Slot::Taken
            }
            _ if is_free && self.detail() == Detail::Off => Slot::Released,
            _ if is_free || is_own => {
                self.hip.resume();
                match variable.compare_exchange(0, own_callback(), Relaxed, Relaxed) {
                    Err(holder) if holder != own_callback() => Slot::Taken,
                    _ => Slot::Held,
                }
            }
            taken => taken,
        };
    }

    /// Clears the slot, if tracing is still off and the slot is still the bridge's.
    pub fn release_slot(&self) {
        if self.holds_slot() {
            let mut slot = lock(&self.slot);
            if self.detail() == Detail::Off {
                clear_slot(self.hip);
                *slot = Slot::Released;
            }
        }
    }
}
