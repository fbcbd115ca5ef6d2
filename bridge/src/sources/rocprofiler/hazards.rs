//! Known bugs of the SDK. The bridge avoids those that it can, and warns the user of the others.

use std::env;
use std::ffi::c_void;
use std::path::PathBuf;
use std::sync::Mutex;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};

use hip_sys::Runtime;
use rocm_otel_compat::{GRAPH_BATCHES, HipQuirks, RocprofilerQuirks};
use rocm_otel_preload::Object;
use rocprofiler_sys::Sdk;

use super::{FALLBACK, Session, tool};
use crate::domains::hip::Hip;
use crate::os::environ;
use crate::os::guard::lock;

/// Threads update the count of correlation ids only in steps of this size, so that they seldom write to shared memory.
const SERIAL_STEP: u64 = 64;
const FIRST_LEAK_WARNING: u64 = 256 << 20;

pub struct Hazards {
    serial: AtomicU64,
    pinned: AtomicBool,
    next_leak_warning: AtomicU64,
    /// The loader's count of loads at the last check, and the libraries at that time that may be tools of the SDK.
    tools: Mutex<(u64, Vec<PathBuf>)>,
}

fn tools() -> Vec<PathBuf> {
    Object::perhaps_defining(c"rocprofiler_configure").iter().map(|tool| tool.path().to_owned()).collect()
}

fn is_zero(variable: &str) -> bool {
    env::var_os(variable).is_some_and(|value| value == "0")
}

/// Call it before HIP starts, which is when it reads the variable.
pub fn avoid_graph_batches(sdk: &Sdk) {
    if RocprofilerQuirks::of(sdk.version()).may_meet_graph_batches && env::var_os(GRAPH_BATCHES).is_none() {
        environ::set(&[(GRAPH_BATCHES, Some("0".as_ref()))]);
    }
}

/// Whether a large graph would crash this HIP under this SDK.
pub fn has_graph_batches(sdk: &Sdk, hip: Option<hip_sys::Version>) -> bool {
    hip.is_some_and(|hip| HipQuirks::of(hip).submits_graphs_in_batches)
        && RocprofilerQuirks::of(sdk.version()).overflows_on_graph_batches
        && !is_zero(GRAPH_BATCHES)
}

pub fn warn_of_graph_batches(sdk: &Sdk, hip: Option<hip_sys::Version>) {
    if has_graph_batches(sdk, hip) {
        tracing::warn!(
            "under rocprofiler-sdk, replaying a large graph crashes ROCm 7.2; set {GRAPH_BATCHES}=0 to avoid that"
        );
    }
}

/// Keeps ROCr from shutting down when HIP ends. In ROCm 7.2 it would free a cooperative queue twice if the SDK has
/// intercepted it, and HIP creates one for a copy between GPUs. Don't call this while ROCr is starting.
fn keep_rocr_running(hip: &Hip) {
    // SAFETY: the function of that name in ROCr has that type, and only counts one more user.
    unsafe { hsa_sys::real_hsa_init(hip.runtime.api_name as *const c_void).map(|init| init()) };
}

impl Hazards {
    pub fn new() -> Self {
        Self {
            serial: AtomicU64::new(0),
            pinned: AtomicBool::new(false),
            next_leak_warning: AtomicU64::new(FIRST_LEAK_WARNING),
            tools: Mutex::new((rocm_otel_preload::loads(), tools())),
        }
    }

    #[inline]
    pub fn note_serial(&self, serial: u64) {
        if serial >= self.serial.load(Relaxed) + SERIAL_STEP {
            self.serial.store(serial, Relaxed);
        }
    }

    /// Estimates the bytes that the SDK has leaked. It numbers its correlation ids consecutively, and frees none.
    pub fn leaked(&self, sdk: &Sdk) -> u64 {
        self.serial.load(Relaxed).saturating_mul(RocprofilerQuirks::of(sdk.version()).leaked_bytes_per_call)
    }

    pub fn warn_at_start(&self, session: &Session, hip: Option<&Runtime>) {
        if session.contexts.work.is_some() && hip.is_some() && is_zero("AMD_DIRECT_DISPATCH") {
            tracing::warn!(
                "with AMD_DIRECT_DISPATCH=0 HIP submits work from threads of its own, so through \
                 rocprofiler-sdk copies have their calls' times and graphs have no kernels"
            );
        }
    }

    pub fn watch(&self, session: &Session) {
        let sdk = session.sdk;
        if let Some(hip) =
            Hip::get().filter(|_| session.intercepts_queues() && !self.pinned.swap(true, Relaxed))
        {
            keep_rocr_running(hip);
        }
        let leaked = self.leaked(sdk);
        if leaked >= self.next_leak_warning.load(Relaxed) {
            self.next_leak_warning.store(leaked.saturating_mul(4), Relaxed);
            let other = if FALLBACK.get().is_none() { "`--source hip` does not, and " } else { "" };
            tracing::warn!(
                "rocprofiler-sdk keeps {} bytes for each traced call, {} MiB so far; {other}\
                 `rocm-otel ctl {} detail off` stops it",
                RocprofilerQuirks::of(sdk.version()).leaked_bytes_per_call,
                leaked >> 20,
                std::process::id()
            );
        }
        let (loads, known) = &mut *lock(&self.tools);
        if std::mem::replace(loads, rocm_otel_preload::loads()) != *loads {
            let before = std::mem::replace(known, tools());
            for tool in known.iter().filter(|tool| !before.contains(tool)) {
                tracing::warn!(
                    "{tool:?} was loaded after rocprofiler-sdk had started, so its profiler, such as \
                     torch.profiler, may see no GPU work"
                );
            }
        }
        if let Some(declined) = tool::take_declined() {
            tracing::warn!("{declined}");
        }
    }
}
