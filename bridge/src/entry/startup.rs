//! How the bridge notices that HIP is starting, however HIP was loaded.
//!
//! HIP's first call runs `hsa_init` before it looks for a tracer. So interposing that function is in time for the
//! first call, and the return address tells which copy of HIP it is. Where interposition does not work, as under
//! `RTLD_DEEPBIND`, ROCr loads the bridge as one of its tools. Under rocprofiler-sdk ROCr skips its tools, so the
//! bridge intercepts ROCr's tables on their way to the SDK.

use std::cell::Cell;
use std::ffi::{c_char, c_int, c_void};

use hip_sys::{Error, Runtime};
use hsa_sys::{ApiTable, HSA_STATUS_ERROR, HSA_STATUS_SUCCESS, Status, ToolPriority};
use rocprofiler_sys::{NO_TOOLS, Register, TABLE_TAKEN};

use super::attach::{attach, rocm_otel_sdk_configure};
use crate::domains::hip::Hip;
use crate::lifecycle;
use crate::os::guard::contain;
use crate::os::{bytes, uncancellable};
use crate::sources::{hsa_tool, rccl, rocprofiler, roctx};

thread_local! {
    static INTERPOSING: Cell<bool> = const { Cell::new(false) };
    /// Set when the ROCr that this thread is starting has registered its tables before calling [`OnLoad`].
    static HAS_TABLES: Cell<bool> = const { Cell::new(false) };
}

/// Passes the return address on, which Rust has no other stable way to read.
#[unsafe(naked)]
#[unsafe(no_mangle)]
extern "C" fn hsa_init() -> Status {
    std::arch::naked_asm!("mov rdi, [rsp]", "jmp {}", sym init_for)
}

extern "C" fn init_for(caller: *const c_void) -> Status {
    // SAFETY: the function of that name in ROCr has that type.
    let Some(real) = contain(None, || unsafe { hsa_sys::real_hsa_init(caller) }) else {
        return HSA_STATUS_ERROR;
    };
    let nested = INTERPOSING.replace(true);
    // SAFETY: this is the call that the caller meant to make.
    let status = unsafe { real() };
    INTERPOSING.set(nested);
    HAS_TABLES.set(false);
    // Without a GPU there is nothing to trace, and the program reports that in its own way.
    if status == HSA_STATUS_SUCCESS {
        contain((), || match Runtime::containing(caller) {
            Ok(runtime) => attach(Ok(runtime)),
            // Another preloaded library may stand between HIP and the bridge.
            Err(Error::NotHip(_) | Error::NotLoaded) => attach_to_loaded(),
            Err(error) => attach(Err(error)),
        });
    }
    status
}

/// Makes ROCr call [`OnLoad`] as it starts.
#[unsafe(no_mangle)]
static HSA_AMD_TOOL_PRIORITY: ToolPriority = 100;

#[unsafe(no_mangle)]
unsafe extern "C" fn OnLoad(tables: *mut ApiTable, _: u64, _: u64, _: *const *const c_char) -> bool {
    if !HAS_TABLES.get() {
        // SAFETY: they are the tables that ROCr is passing.
        unsafe { take_rocr_tables(tables) };
    }
    HAS_TABLES.set(false);
    true
}

/// AMD's builds of HIP, ROCr, RCCL and ROCTx each hand their tables of functions to rocprofiler-register, before
/// they use them.
#[unsafe(no_mangle)]
unsafe extern "C-unwind" fn rocprofiler_register_library_api_table(
    name: *const c_char,
    import: *const c_void,
    version: u32,
    tables: *mut *mut c_void,
    count: u64,
    id: *mut c_void,
) -> c_int {
    // SAFETY: a runtime passes its name, and `count` tables that it has filled in.
    let (runtime, table) = unsafe {
        (
            bytes(name).unwrap_or_default(),
            tables.as_ref().copied().filter(|table| count > 0 && !table.is_null()),
        )
    };
    // SAFETY: it is the table of the runtime with that name.
    contain(None, || unsafe {
        match runtime {
            b"rccl" => rccl::take_table(table?),
            b"roctx" => roctx::take_table(table?),
            _ => None,
        }
    });
    let Some(register) = contain(None, || Register::of(import)) else { return NO_TOOLS };
    let preparation =
        contain(None, || rocprofiler::before_registration(&register, runtime, rocm_otel_sdk_configure));
    // SAFETY: this is the call that the runtime meant to make.
    let status = unsafe { (register.register_table)(name, import, version, tables, count, id) };
    contain((), || drop(preparation));
    if let (b"hsa", TABLE_TAKEN, Some(root)) = (runtime, status, table) {
        // SAFETY: ROCr passes the root of its tables, as it would to a tool.
        unsafe { take_rocr_tables(root.cast()) };
    }
    status
}

const _: rocprofiler_sys::RegisterTable = rocprofiler_register_library_api_table;

/// # Safety
/// `tables` must be those of a ROCr that this thread is starting.
unsafe fn take_rocr_tables(tables: *mut ApiTable) {
    HAS_TABLES.set(true);
    // SAFETY: guaranteed by the caller.
    contain((), || unsafe { hsa_tool::attach(tables, lifecycle::start) });
    if !INTERPOSING.get() {
        contain((), attach_to_loaded);
    }
}

const _: hsa_sys::OnLoad = OnLoad;

/// Attaches to the only loaded HIP. If there are several, the one that starts is identified by its `hsa_init` call.
fn attach_to_loaded() {
    if let (None, Ok([runtime])) = (Hip::found(), <[Runtime; 1]>::try_from(Runtime::loaded())) {
        attach(Ok(runtime));
    } else if Runtime::paths().is_empty() {
        uncancellable(|| rocprofiler::runtime_started(None, rocm_otel_sdk_configure, lifecycle::start));
    }
}
