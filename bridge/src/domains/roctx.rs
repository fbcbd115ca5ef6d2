//! ROCTx's ranges and marks.

use std::cell::Cell;
use std::ffi::c_char;
use std::sync::atomic::AtomicBool;

use crate::os::bytes;
use crate::os::guard::contain;
use crate::recorder::ranges;

// The functions, numbered as in ROCTx's callback and in the order of its table.
pub const MARK: u32 = 0;
pub const PUSH: u32 = 1;
pub const POP: u32 = 2;
pub const START: u32 = 3;
pub const STOP: u32 = 4;

/// Whether the table of `librocprofiler-sdk-roctx` is hooked, in which case the hooks report all its calls.
pub static HAS_TABLE_HOOKS: AtomicBool = AtomicBool::new(false);

thread_local! {
    static IS_FORWARDING: Cell<bool> = const { Cell::new(false) };
}

/// Passes a recorded call on to ROCTx, and keeps other sources from recording it again.
pub fn forward<T>(call: impl FnOnce() -> T) -> T {
    let before = IS_FORWARDING.replace(true);
    let result = call();
    IS_FORWARDING.set(before);
    result
}

/// Records a call, unless it is being forwarded. For a push or a pop, it returns the depth of the range.
///
/// # Safety
/// `message` must be null or a C string.
pub unsafe fn record(operation: u32, message: *const c_char, id: u64) -> Option<u32> {
    contain(None, || {
        (!IS_FORWARDING.get()).then_some(())?;
        // SAFETY: guaranteed by the caller.
        let text = || unsafe { bytes(message) }.unwrap_or_default();
        match operation {
            MARK => ranges::mark(text()),
            PUSH => return Some(ranges::push(text())),
            POP => return ranges::pop(),
            START => ranges::start(id, text()),
            STOP => ranges::stop(id),
            _ => {}
        }
        None
    })
}
