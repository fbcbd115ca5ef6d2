//! HIP's tracer callback, `hipRegisterTracerCallback`: the default source of its calls and GPU work.

mod callback;
mod measurement;
mod slot;

use std::sync::{Mutex, OnceLock};

use hip_sys::Probe;
use rocm_otel_config::Detail;

use self::measurement::Measurement;
use self::slot::Slot;
pub use self::slot::clear_slot;
use super::source::Source;
use crate::domains::hip::Hip;
use crate::domains::hip::source::CallSource;

static TRACER: OnceLock<Tracer> = OnceLock::new();

/// Called with the reason why HIP's tracer callback can't be used, while other threads wait. It must call
/// [`clear_slot`].
pub type OnRefusal = fn(&Hip, String);

struct Tracer {
    hip: &'static Hip,
    probe: Probe,
    measurement: OnceLock<Measurement>,
    on_refusal: OnRefusal,
    slot: Mutex<Slot>,
}

/// Begins to trace `hip`, which may be in the middle of starting.
pub fn attach(hip: &'static Hip, probe: Probe, on_refusal: OnRefusal) {
    TRACER.get_or_init(|| Tracer {
        hip,
        probe,
        measurement: OnceLock::new(),
        on_refusal,
        slot: Mutex::default(),
    });
    HipTracer.detail_changed();
}

/// The tracer, unless it has been refused or the bridge has ended.
fn running() -> Option<&'static Tracer> {
    TRACER.get().filter(|tracer| tracer.hip.bridge.is_running() && !tracer.is_refused())
}

pub struct HipTracer;

impl Source for HipTracer {
    /// Switching on takes effect at once. Switching off waits for the records in flight, and ends in `detach`.
    fn detail_changed(&self) {
        running().filter(|tracer| tracer.detail() != Detail::Off).inspect(|tracer| tracer.take_slot());
    }

    fn tick(&self) {
        running().inspect(|tracer| tracer.watch_slot());
    }

    fn pause_reason(&self) -> Option<&'static str> {
        let tracer = TRACER.get().filter(|tracer| !tracer.is_refused())?;
        (tracer.slot() == Slot::Taken).then_some("another profiler has taken HIP's tracer slot")
    }
}

impl CallSource for HipTracer {
    fn is_tracing(&self) -> bool {
        TRACER.get().is_some_and(Tracer::holds_slot)
    }

    fn detach(&self) {
        TRACER.get().inspect(|tracer| tracer.release_slot());
    }
}

impl Tracer {
    fn detail(&self) -> Detail {
        self.hip.bridge.sampler.level.current()
    }
}
