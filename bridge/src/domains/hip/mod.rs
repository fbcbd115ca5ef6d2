//! The HIP source, on `hipRegisterTracerCallback`. `docs/architecture.md` tells how it works.

mod allocations;
pub mod arguments;
pub mod calls;
mod completions;
mod copies;
pub mod copy_times;
pub mod effects;
mod flush_lock;
mod flusher;
pub mod functions;
mod graphs;
mod packets;
mod release;
mod replays;
mod sites;
pub mod streams;
pub mod submission;
pub mod teardown;
pub mod thread;
pub mod timing;

use std::ffi::c_void;
use std::ptr;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicPtr, Ordering};

use crossbeam_channel::Sender;
use hip_sys::{Probe, Runtime, Version};
use rocm_otel_config::Detail;
use rocm_otel_preload::Object;

use self::allocations::Allocations;
use self::completions::Completions;
use self::flush_lock::FlushLock;
pub use self::flusher::FlushRound;
pub use self::functions::IDS as FUNCTION_IDS;
use self::functions::{FunctionInfo, Functions};
use self::graphs::Graphs;
pub use self::packets::{Entered, Relayed, claim_packet, is_timing};
use self::release::Release;
use self::replays::Replays;
use self::sites::Versions;
use self::streams::Streams;
pub use self::thread::{CurrentCall, current_call, suppressed};
use self::timing::IgnoredCalls;
pub use crate::sources::hip_tracer::slot::Slot;
use crate::sources::hip_tracer::slot::TracerSlot;
use crate::sources::rocprofiler;
use crate::state::Bridge;
use crate::{lifecycle, os};

/// Null, or a source that is never dropped.
static HIP: AtomicPtr<Hip> = AtomicPtr::new(ptr::null_mut());

/// The runtime that is being traced.
pub struct Hip {
    pub bridge: &'static Bridge,
    pub runtime: Runtime,
    pub object: Option<Object>,
    relayed: Relayed,
    /// None if calls are relayed, which needs no layout.
    probe: Option<Probe>,
    /// Whether the first callback is that of the program's first call, before HIP has made any queue.
    pub traces_first_call: bool,
    pub release: OnceLock<Release>,
    pub slot: TracerSlot,
    pub functions: Functions,
    pub streams: Streams,
    pub allocations: Allocations,
    pub graphs: Graphs,
    pub versions: Versions,
    pub ignored_calls: IgnoredCalls,
    pub replays: Replays,
    pub flush_lock: FlushLock,
    completions: Completions,
    flusher: OnceLock<Sender<FlushRound>>,
}

impl Hip {
    /// Begins to trace `runtime`, which may be in the middle of starting: this calls nothing that needs it.
    pub fn attach(bridge: &'static Bridge, runtime: Runtime) {
        static FIRST: OnceLock<&Hip> = OnceLock::new();
        // This takes the loader's lock, so no other thread may be kept waiting meanwhile.
        let (path, hip) =
            (runtime.path().to_owned(), FIRST.get().is_none().then(|| Self::new(bridge, runtime)));
        let first = match hip {
            Some(hip) => Some(FIRST.get_or_init(|| {
                lifecycle::precede_teardown();
                hip.publish()
            })),
            None => FIRST.get(),
        };
        if let Some(first) = first.filter(|first| first.path() != path) {
            tracing::warn!("a second HIP runtime, {path:?}, has started; only {:?} is traced", first.path());
        }
    }

    fn new(bridge: &'static Bridge, runtime: Runtime) -> Self {
        let object = Object::containing(runtime.register_tracer_callback as *const c_void);
        let completions = Completions::of(object.as_ref());
        let replays = Replays::new(object.as_ref());
        // SAFETY: HIP is starting, unless this is the second source, for which it does nothing.
        object.as_ref().inspect(|hip| unsafe { copy_times::intercept(hip) });
        Self {
            bridge,
            object,
            completions,
            probe: (rocprofiler::relayed() != Relayed::Everything).then(|| Probe::new(&runtime)),
            traces_first_call: bridge.sampler.level.current() != Detail::Off,
            runtime,
            relayed: rocprofiler::relayed(),
            release: OnceLock::new(),
            slot: TracerSlot::default(),
            functions: Functions::new(),
            streams: Streams::new(),
            allocations: Allocations::default(),
            graphs: Graphs::default(),
            versions: Versions::new(),
            ignored_calls: IgnoredCalls::new(),
            replays,
            flush_lock: FlushLock::new(),
            flusher: OnceLock::new(),
        }
    }

    /// Makes it the source, in place of any that was refused.
    fn publish(self) -> &'static Self {
        let hip: &Self = Box::leak(Box::new(self));
        HIP.store(ptr::from_ref(hip).cast_mut(), Ordering::Release);
        if hip.bridge.sampler.level.current() != Detail::Off {
            hip.take_slot();
        }
        hip
    }

    /// The source, unless the bridge has ended.
    #[inline]
    pub fn get() -> Option<&'static Self> {
        Self::found().filter(|hip| hip.bridge.is_running())
    }

    /// The source, for what it can tell of the runtime.
    #[inline]
    pub fn found() -> Option<&'static Self> {
        // SAFETY: it is null, or was leaked.
        unsafe { HIP.load(Ordering::Acquire).as_ref() }
    }

    pub fn path(&self) -> &std::path::Path {
        self.runtime.path()
    }

    /// Whether the code at `address` is this runtime's.
    pub fn holds(&self, address: *const c_void) -> bool {
        self.object.as_ref().is_some_and(|object| object.holds(address))
    }

    /// Known from the first traced call on.
    #[inline]
    pub fn version(&self) -> Option<Version> {
        self.release.get()?.version
    }

    /// The same, or else asks HIP, which must have started. That overwrites the thread's last error.
    pub fn ask_version(&self) -> Option<Version> {
        // SAFETY: HIP has started.
        self.version().or_else(|| thread::suppressed(|| unsafe { self.runtime.version() }))
    }

    /// The PCI address of each device, by ordinal.
    pub fn pci_addresses(&self) -> &[Option<String>] {
        self.release.get().map_or(&[], |release| &release.pci_addresses)
    }

    /// Passes `round` to the prompter, unless that is still busy with the last one.
    pub fn flush(&'static self, round: FlushRound) {
        let flusher = self.flusher.get_or_init(|| {
            let (sender, rounds) = crossbeam_channel::bounded(1);
            os::spawn_or_postpone("rocm-otel-hip", move || flusher::run(self, &rounds));
            sender
        });
        os::spawn_postponed();
        let _ = flusher.try_send(round);
    }

    /// Makes no more calls into HIP, which is about to be torn down.
    pub fn stop_flushing(&self, deadline: u64) {
        self.flush_lock.shut(deadline);
    }

    #[inline]
    pub fn function(&self, operation: u32) -> Option<&FunctionInfo> {
        self.functions.get(operation, self)
    }

    /// Whether calls come through rocprofiler-sdk, which leaves HIP's slot to others.
    #[inline]
    pub fn calls_are_relayed(&self) -> bool {
        self.relayed == Relayed::Everything
    }

    /// Whether the records of GPU work come from HIP, with all that it takes to get them.
    #[inline]
    pub fn reports_work(&self) -> bool {
        self.relayed == Relayed::Nothing
    }
}
