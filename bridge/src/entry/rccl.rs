//! The interposed `nccl*` functions, and the symbols of the RCCL profiler plugin.

use rccl_sys::Function;
use rccl_sys::profiler::{ProfilerV3, ProfilerV4};

use crate::domains::rccl::functions::with_traced_functions;
use crate::sources::rccl::interposed::{dispatch, traced};
use crate::sources::rccl::plugin::{PROFILER_V3, PROFILER_V4};

#[unsafe(export_name = "ncclProfiler_v3")]
static V3: ProfilerV3 = PROFILER_V3;

#[unsafe(export_name = "ncclProfiler_v4")]
static V4: ProfilerV4 = PROFILER_V4;

/// Each function passes its return address to [`dispatch`], which Rust has no other stable way to read, and jumps on
/// with the arguments as they were. All of them are integers or in memory.
macro_rules! export {
    ($($name:ident($($argument:ident: $type:ty),*) => $request:expr;)*) => {
        $(
        #[unsafe(naked)]
        #[unsafe(no_mangle)]
        extern "C" fn $name() {
            std::arch::naked_asm!(
                ".cfi_startproc",
                "push rdi; push rsi; push rdx; push rcx; push r8; push r9; push rax",
                ".cfi_adjust_cfa_offset 56",
                "mov rdi, [rsp + 56]; mov esi, {function}; lea rdx, [rip + {traced}]; call {dispatch}",
                "pop r11; pop r9; pop r8; pop rcx; pop rdx; pop rsi; pop rdi",
                ".cfi_adjust_cfa_offset -56",
                "jmp rax",
                ".cfi_endproc",
                function = const Function::$name as usize,
                traced = sym traced::$name,
                dispatch = sym dispatch,
            )
        }
    )*};
}

with_traced_functions!(export);
