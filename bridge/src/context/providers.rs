//! Callbacks that the application registers to return its current span.

use std::ffi::c_int;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};

use rocm_otel_model::Context;

use super::abi::RawContext;

pub type Provider = unsafe extern "C" fn(out: *mut RawContext) -> c_int;

static PROVIDERS: [AtomicUsize; 4] = [const { AtomicUsize::new(0) }; 4];

/// Whether a provider has ever been added.
static ANY: AtomicBool = AtomicBool::new(false);

/// Returns whether there was room.
pub fn add(provider: Provider) -> bool {
    let address = provider as usize;
    // A provider that was unloaded without being removed would be called at a dead address.
    if let Some(object) = rocm_otel_preload::Object::containing(address as *const _) {
        object.pin();
    }
    ANY.store(true, Ordering::Relaxed);
    let take =
        |slot: &AtomicUsize| match slot.compare_exchange(0, address, Ordering::AcqRel, Ordering::Acquire) {
            Ok(_) => true,
            Err(other) => other == address,
        };
    PROVIDERS.iter().any(|slot| slot.load(Ordering::Acquire) == address) || PROVIDERS.iter().any(take)
}

/// Returns whether it had been added.
pub fn remove(provider: Provider) -> bool {
    let clear = |slot: &&AtomicUsize| {
        slot.compare_exchange(provider as usize, 0, Ordering::AcqRel, Ordering::Acquire).is_ok()
    };
    PROVIDERS.iter().filter(clear).count() > 0
}

#[inline(always)]
pub fn current_span() -> Option<Context> {
    if ANY.load(Ordering::Relaxed) { call_each() } else { None }
}

#[inline(never)]
fn call_each() -> Option<Context> {
    PROVIDERS.iter().map(|slot| slot.load(Ordering::Acquire)).filter(|address| *address != 0).find_map(
        |address| {
            let mut out = RawContext::EMPTY;
            // SAFETY: `add` stored the address of such a function, and pinned its library.
            let status = unsafe { std::mem::transmute::<usize, Provider>(address)(&mut out) };
            out.context().filter(|_| status == 0)
        },
    )
}
