//! The three functions that the SDK calls in a tool's life: configure, initialise and finalise.

use std::ffi::{c_char, c_int, c_void};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Mutex, OnceLock, RwLock};
use std::time::Duration;

use hip_sys::Runtime;
use rocm_otel_config::{Settings, Source as SourceKind};
use rocm_otel_model::SECOND;
use rocprofiler_sys::{Sdk, Tool};

use super::contexts::Contexts;
use super::counters::Counters;
use super::hazards::Hazards;
use super::kernels::Kernels;
use super::work::Delivery;
use super::{HAS_HIP_TABLE, IS_FALLING_BACK, SESSION, Session, choice_for, hazards, loading};
use crate::os;
use crate::os::fork::is_forked;
use crate::os::guard::{contain, lock};
use crate::state::Bridge;

static TOOL: Tool = Tool::new(initialize, finalize);
/// Starts the bridge for a HIP whose `hsa_init` call was not interposed.
pub static ATTACH_HIP: OnceLock<fn(Runtime)> = OnceLock::new();
static SDK: OnceLock<Sdk> = OnceLock::new();
/// Why the bridge has declined a copy of the SDK. It can't be logged until the bridge has started.
static DECLINED: Mutex<Option<String>> = Mutex::new(None);

/// Why there is no SDK to use.
pub fn absence_reason() -> String {
    take_declined().unwrap_or_else(|| loading::NO_REGISTER.to_owned())
}

pub fn decline(why: String) {
    *lock(&DECLINED) = Some(why);
}

/// Whether an SDK has the bridge among its tools.
pub fn is_configured() -> bool {
    SDK.get().is_some()
}

pub fn take_declined() -> Option<String> {
    lock(&DECLINED).take()
}

/// Answers the SDK's call of `rocprofiler_configure`. It may run in a static constructor, and calls neither HIP nor
/// ROCr.
///
/// # Safety
/// `version_text` and `client` must be those that the SDK has passed.
pub unsafe fn configure(
    version_text: *const c_char,
    client: *mut c_void,
    attach_hip: fn(Runtime),
) -> Option<&'static Tool> {
    ATTACH_HIP.get_or_init(|| attach_hip);
    contain(None, || {
        let sdk = Sdk::containing(version_text.cast()).map_err(|why| decline(why.to_string())).ok()?;
        if let Err(other) = SDK.set(sdk) {
            // An SDK that the bridge starts also finds it in its list of tools.
            if SDK.get()?.path() != other.path() {
                decline(format!("a second rocprofiler-sdk, {:?}, has started and is not used", other.path()));
            }
            return None;
        }
        // SAFETY: it is the client that this copy has just passed.
        unsafe { SDK.get()?.introduce(client, c"rocm-otel") };
        Some(&TOOL)
    })
}

extern "C" fn initialize(_: *const c_void, _: usize) -> c_int {
    contain(None, || {
        let (sdk, (settings, _)) = (SDK.get()?, Settings::read(|name| std::env::var_os(name)));
        // Once HIP runs, it is too late for the SDK to see its queues and code objects.
        let is_fallback = IS_FALLING_BACK.load(SeqCst);
        if settings.disabled || is_forked() || (super::choice().is_some() && !is_fallback) {
            return None;
        }
        let is_source = is_fallback || choice_for(&settings, None).source == SourceKind::Sdk;
        sdk.watch_for_hip(&HAS_HIP_TABLE)
            .map_err(|why| decline(format!("rocprofiler-sdk can't be set up: {why}")))
            .ok()?;
        if !is_fallback && (is_source || settings.wants_counters()) {
            hazards::avoid_graph_batches(sdk);
        }
        let session = SESSION.get_or_init(|| Session {
            contexts: Contexts::new(sdk, &settings, is_source),
            counters: Counters::new(&settings),
            kernels: Kernels::new(&settings),
            delivery: Delivery::default(),
            hazards: Hazards::new(),
            is_finalised: AtomicBool::new(false),
            in_use: RwLock::new(()),
            applied_detail: Mutex::new(None),
            sdk,
            agents: OnceLock::new(),
        });
        session.contexts.start_early(sdk, Bridge::first_detail(&settings));
        Some(())
    });
    0
}

/// Runs among the exit handlers, after the bridge's own. The SDK does not flush its buffers by itself, and refuses
/// to flush once this has returned.
extern "C" fn finalize(_: usize) {
    contain((), || {
        // A forked child has its parent's records, and locks that nobody will release.
        let Some((session, bridge)) = SESSION.get().zip(Bridge::get()) else { return };
        session.flush();
        session.expire(bridge, u64::MAX);
        session.is_finalised.store(true, SeqCst);
        // A thread that is in the SDK may be waiting for a GPU that hangs.
        let deadline = os::now() + bridge.exit.timeout(SECOND);
        while session.in_use.try_write().is_err() && os::now() < deadline {
            os::sleep(Duration::from_micros(250));
        }
    });
}
