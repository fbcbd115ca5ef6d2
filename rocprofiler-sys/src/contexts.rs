//! Contexts: groups of services that are started and stopped together.

use std::ffi::c_void;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use crate::library::Any;
use crate::{Error, Sdk};

/// A context of some [`Sdk`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Context(pub(crate) u64);

impl Sdk {
    /// Makes a context. Like all configuration, this is refused outside a tool's `initialize`.
    pub fn create_context(&self) -> Result<Context, Error> {
        let mut id = 0;
        // SAFETY: it only writes the id, which must begin as zero.
        self.check(unsafe { (self.call.create_context)(&mut id) }).map(|()| Context(id))
    }

    /// Starts or stops a context, from any thread.
    pub fn switch(&self, context: Context, on: bool) -> Result<(), Error> {
        let switch = if on { self.call.start_context } else { self.call.stop_context };
        // SAFETY: the SDK checks the id.
        self.check(unsafe { switch(context.0) })
    }

    /// Whether the SDK accepts the context's services, and whether they are running.
    pub fn is_valid_and_active(&self, context: Context) -> [bool; 2] {
        [self.call.is_valid, self.call.is_active].map(|ask| {
            let mut answer = 0;
            // SAFETY: the SDK checks the id.
            unsafe { ask(context.0, &mut answer) == 0 && answer != 0 }
        })
    }

    /// Has `flag` set when HIP hands over its functions. A HIP that is built without rocprofiler-register
    /// never does.
    pub fn watch_for_hip(&self, flag: &'static AtomicBool) -> Result<(), Error> {
        const HIP_RUNTIME_TABLE: i32 = 1 << 1;
        extern "C" fn handed_over(_: u32, _: u64, _: u64, _: *const c_void, _: u64, flag: &AtomicBool) {
            flag.store(true, Relaxed);
        }
        let flag = std::ptr::from_ref(flag).cast();
        // SAFETY: the callback has the type that the SDK expects, and its data lasts.
        self.check(unsafe { (self.call.at_table)(handed_over as Any, HIP_RUNTIME_TABLE, flag) })
    }
}
