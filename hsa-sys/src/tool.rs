//! What ROCr expects of a tool library. No header declares it: it is in ROCr's `Runtime::LoadTools`.

use std::ffi::c_char;

use crate::ApiTable;

/// The tool's `OnLoad`, called inside `hsa_init`. Returning false makes ROCr close the library.
pub type OnLoad = unsafe extern "C" fn(
    table: *mut ApiTable,
    runtime_version: u64,
    failed_tool_count: u64,
    failed_tool_names: *const *const c_char,
) -> bool;

/// The type of `HSA_AMD_TOOL_PRIORITY`, whose export makes an already loaded library a tool. Tools with lower
/// values are loaded first.
pub type ToolPriority = u32;
