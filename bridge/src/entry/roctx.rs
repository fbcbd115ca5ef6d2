//! The interposed ROCTx functions.

use std::ffi::{c_char, c_int};

use crate::sources::roctx::{mark, pop, push, start, stop};

#[unsafe(no_mangle)]
unsafe extern "C" fn roctxMarkA(message: *const c_char) {
    // SAFETY: it is the application's argument.
    unsafe { mark::<false>(message) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn roctxRangePushA(message: *const c_char) -> c_int {
    // SAFETY: it is the application's argument.
    unsafe { push::<false>(message) }
}

#[unsafe(no_mangle)]
extern "C" fn roctxRangePop() -> c_int {
    pop::<false>()
}

#[unsafe(no_mangle)]
unsafe extern "C" fn roctxRangeStartA(message: *const c_char) -> u64 {
    // SAFETY: it is the application's argument.
    unsafe { start::<false>(message) }
}

#[unsafe(no_mangle)]
extern "C" fn roctxRangeStop(id: u64) {
    stop::<false>(id)
}
