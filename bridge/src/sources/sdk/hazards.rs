//! The SDK's faults: the bridge keeps clear of those that it can, and tells the user when others come near.

use std::path::PathBuf;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};

use hip_sys::Runtime;
use loaded::Object;
use rocm_otel_source::{GRAPH_BATCHES, hip_version};
use sdk_sys::{Sdk, Version};

use super::{Source, entry};
use crate::guard::lock;
use crate::sources::hip::Hip;

/// Threads write the count of correlation ids only this often, so that they seldom touch what they share.
const SERIAL_STEP: u64 = 64;
const FIRST_LEAK_WARNING: u64 = 256 << 20;
/// From this version a tool can join an SDK that has started.
const JOINS_LATE: Version = Version { major: 1, minor: 3, patch: 2 };

pub struct Hazards {
    serial: AtomicU64,
    pinned: AtomicBool,
    next_leak_warning: AtomicU64,
    /// The loader's count when it was last looked at, and the libraries then that may be tools of the SDK.
    tools: Mutex<(u64, Vec<PathBuf>)>,
}

fn tools() -> Vec<PathBuf> {
    Object::perhaps_defining(c"rocprofiler_configure").iter().map(|tool| tool.path().to_owned()).collect()
}

impl Hazards {
    pub fn new() -> Self {
        Self {
            serial: AtomicU64::new(0),
            pinned: AtomicBool::new(false),
            next_leak_warning: AtomicU64::new(FIRST_LEAK_WARNING),
            tools: Mutex::new((loaded::loads(), tools())),
        }
    }

    #[inline]
    pub fn note_serial(&self, serial: u64) {
        if serial >= self.serial.load(Relaxed) + SERIAL_STEP {
            self.serial.store(serial, Relaxed);
        }
    }

    /// The SDK numbers its correlation ids, and frees none.
    pub fn leaked(&self, sdk: &Sdk) -> u64 {
        self.serial.load(Relaxed).saturating_mul(sdk.generation().leak_bytes())
    }

    pub fn warn_at_start(&self, source: &Source, hip: Option<&Runtime>) {
        let is_zero = |name| std::env::var_os(name).is_some_and(|value| value == "0");
        if source.contexts.work.is_some() && hip.is_some() && is_zero("AMD_DIRECT_DISPATCH") {
            tracing::warn!(
                "with AMD_DIRECT_DISPATCH=0 HIP submits work from threads of its own, so through \
                 rocprofiler-sdk copies have their calls' times and graphs have no kernels"
            );
        }
        let version = hip.and_then(|hip| hip_version(hip.path())).map(|it| (it.major, it.minor));
        if version == Some((7, 2)) && source.intercepts_queues() && !is_zero(GRAPH_BATCHES) {
            tracing::warn!(
                "under rocprofiler-sdk, replaying a large graph crashes ROCm 7.2; set {GRAPH_BATCHES}=0 to \
                 avoid that"
            );
        }
    }

    pub fn watch(&self, source: &Source) {
        let sdk = source.sdk;
        if let Some(hip) =
            Hip::get().filter(|_| source.intercepts_queues() && !self.pinned.swap(true, Relaxed))
        {
            hip.keep_rocr_running();
        }
        let leaked = self.leaked(sdk);
        if leaked >= self.next_leak_warning.load(Relaxed) {
            self.next_leak_warning.store(leaked.saturating_mul(4), Relaxed);
            tracing::warn!(
                "rocprofiler-sdk keeps {} bytes for each traced call, {} MiB so far; `--source hip` does not, and \
                 `rocm-otel ctl {} detail off` stops it",
                sdk.generation().leak_bytes(),
                leaked >> 20,
                std::process::id()
            );
        }
        let (loads, known) = &mut *lock(&self.tools);
        if std::mem::replace(loads, loaded::loads()) != *loads && sdk.version() < JOINS_LATE {
            let before = std::mem::replace(known, tools());
            for tool in known.iter().filter(|tool| !before.contains(tool)) {
                tracing::warn!(
                    "{tool:?} was loaded after rocprofiler-sdk had started, so its profiler, such as \
                     torch.profiler, will see no GPU work"
                );
            }
        }
        if let Some(declined) = entry::take_declined() {
            tracing::warn!("{declined}");
        }
    }
}
