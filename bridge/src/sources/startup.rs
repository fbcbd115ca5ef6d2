//! How the bridge notices that HIP is starting, however HIP was loaded.
//!
//! HIP's first call runs `hsa_init` before it looks for a tracer, so a bridge that interposes that
//! function is in time for the first call, and learns from the return address which copy of HIP it is.
//! Where interposition does not reach, as under `RTLD_DEEPBIND`, ROCr finds the bridge as one of its tools.

use std::cell::Cell;
use std::ffi::{c_char, c_void};

use hip_sys::{Error, Runtime};
use hsa_sys::{ApiTable, HSA_STATUS_ERROR, HSA_STATUS_SUCCESS, Status, ToolPriority};

use crate::bridge::Bridge;
use crate::guard::contain;
use crate::os::uncancellable;
use crate::sources::hip::Hip;
use crate::sources::hsa;
use crate::sources::sdk;

thread_local! {
    static INTERPOSING: Cell<bool> = const { Cell::new(false) };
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
    // SAFETY: they are the tables that ROCr is passing.
    contain((), || unsafe { hsa::attach(tables) });
    if !INTERPOSING.get() {
        contain((), attach_to_loaded);
    }
    true
}

const _: hsa_sys::OnLoad = OnLoad;

/// Of several runtimes, one that is still to start will show itself by its own call.
fn attach_to_loaded() {
    if let (None, Ok([runtime])) = (Hip::found(), <[Runtime; 1]>::try_from(Runtime::loaded())) {
        attach(Ok(runtime));
    } else if Runtime::paths().is_empty() {
        uncancellable(|| sdk::runtime_started(None));
    }
}

pub fn attach(runtime: Result<Runtime, Error>) {
    uncancellable(|| sdk::runtime_started(runtime.as_ref().ok()));
    let Some(bridge) = Bridge::start().filter(|bridge| bridge.is_running()) else { return };
    match runtime {
        Ok(runtime) => Hip::attach(bridge, runtime),
        Err(error) => bridge.give_up(error.to_string()),
    }
}
