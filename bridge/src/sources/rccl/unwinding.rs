//! Notices a C++ exception or a thread's cancellation that passes through a call.
//!
//! A destructor can't do that. The library has an unwinder of its own, whose functions abort when they are used to
//! enter a landing pad for the application's unwinder. So the call gets a frame with a personality routine that needs
//! none.

use std::ffi::{c_int, c_void};

/// `_UA_CLEANUP_PHASE` and `_URC_CONTINUE_UNWIND` of the Itanium C++ ABI.
const CLEANUP_PHASE: c_int = 2;
const CONTINUE_UNWIND: c_int = 8;

/// Notified when unwinding leaves a [`call`], after the destructors inside it have run.
pub trait Observer {
    /// It must not unwind.
    fn unwound();
}

/// Calls `body`, which must hold nothing that needs dropping.
pub fn call<O: Observer, F: FnMut()>(mut body: F) {
    extern "C-unwind" fn run<F: FnMut()>(body: &mut F) {
        body()
    }
    frame::<O, F>(&mut body, run::<F>)
}

#[unsafe(naked)]
extern "C-unwind" fn frame<O: Observer, F>(_: &mut F, _: extern "C-unwind" fn(&mut F)) {
    std::arch::naked_asm!(
        ".cfi_startproc",
        // DW_EH_PE_pcrel | DW_EH_PE_sdata4
        ".cfi_personality 0x1b, {personality}",
        "push rax",
        ".cfi_adjust_cfa_offset 8",
        "call rsi",
        "pop rax",
        ".cfi_adjust_cfa_offset -8",
        "ret",
        ".cfi_endproc",
        personality = sym personality::<O>,
    )
}

extern "C" fn personality<O: Observer>(
    _: c_int,
    actions: c_int,
    _: u64,
    _: *mut c_void,
    _: *mut c_void,
) -> c_int {
    if actions & CLEANUP_PHASE != 0 {
        O::unwound();
    }
    CONTINUE_UNWIND
}
