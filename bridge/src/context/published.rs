//! Reads `otel_thread_ctx_v1`, the thread-local by which an SDK publishes its current span (OTEP 4947).
//! Any number of loaded objects may each define one.

use std::ffi::CStr;
use std::sync::{Mutex, OnceLock};

use rocm_otel_config::tracestate::Sampling;
use rocm_otel_model::Context;
use rocm_otel_preload::{Object, ThreadLocal};

const SYMBOL: &CStr = c"otel_thread_ctx_v1";

static VARIABLES: [OnceLock<ThreadLocal>; 8] = [const { OnceLock::new() }; 8];

/// The start of the record that the variable points at.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Head {
    trace_id: [u8; 16],
    span_id: [u8; 8],
    valid: u8,
    flags: u8,
}

impl Head {
    pub const EMPTY: Self = Self { trace_id: [0; 16], span_id: [0; 8], valid: 0, flags: 0 };

    #[inline]
    pub fn context(&self, sampling: Sampling) -> Option<Context> {
        (self.valid == 1).then(|| super::context(self.trace_id, self.span_id, self.flags, sampling))?
    }
}

/// Looks for objects that define the variable and are not known yet.
pub fn find() {
    static KNOWN: Mutex<Vec<std::path::PathBuf>> = Mutex::new(Vec::new());
    for object in Object::perhaps_defining(SYMBOL) {
        // `try_lock`, because a forked child may inherit the lock held. It is never held while calling the loader.
        if KNOWN.try_lock().is_ok_and(|known| known.iter().any(|path| path == object.path())) {
            continue;
        }
        if let Some(variable) = object.thread_local(SYMBOL) {
            let _ = VARIABLES.iter().find(|slot| *slot.get_or_init(|| variable) == variable);
        }
        if let Ok(mut known) = KNOWN.try_lock() {
            known.push(object.path().to_owned());
        }
    }
}

#[inline(always)]
pub fn read() -> Option<Context> {
    VARIABLES.first()?.get().and_then(|_| read_each())
}

#[inline(never)]
fn read_each() -> Option<Context> {
    VARIABLES.iter().map_while(OnceLock::get).find_map(|variable| {
        // SAFETY: the variable is a pointer that is null or leads to a record, and only this thread writes either.
        unsafe { variable.address().cast::<*const Head>().read().as_ref() }?.context(Sampling::default())
    })
}
