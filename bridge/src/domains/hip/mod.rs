//! Turns HIP's calls and GPU work into records, whichever source reports them.

mod allocations;
mod arguments;
mod calls;
mod completions;
mod copies;
mod copy_records;
mod effects;
mod flush_lock;
mod flusher;
pub mod functions;
mod graphs;
pub mod packets;
mod phases;
mod release;
mod replays;
pub mod source;
mod step_timing;
mod streams;
mod submission;
mod teardown;
pub mod thread;
pub mod timing;
mod work_cache;

use std::ffi::c_void;
use std::ptr;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicPtr, AtomicU64, Ordering};

use crossbeam_channel::Sender;
use hip_sys::Runtime;
use rocm_otel_config::Detail;
use rocm_otel_preload::Object;

use self::allocations::Allocations;
use self::completions::Completions;
use self::flush_lock::FlushLock;
pub use self::flusher::FlushRound;
use self::functions::Functions;
use self::graphs::Graphs;
use self::release::Release;
use self::replays::Replays;
use self::source::{Sources, WorkSource};
pub use self::step_timing::Collected;
use self::streams::Streams;
pub use self::thread::{CurrentCall, current_call, suppressed};
use self::timing::IgnoredCalls;
use self::work_cache::Versions;
use crate::os;
use crate::os::memory;
use crate::state::Bridge;

/// Null, or a value that is never dropped.
static HIP: AtomicPtr<Hip> = AtomicPtr::new(ptr::null_mut());

/// The runtime that is being traced.
pub struct Hip {
    pub bridge: &'static Bridge,
    pub runtime: Runtime,
    pub object: Option<Object>,
    pub sources: Sources,
    /// Whether the first callback is that of the program's first call, before HIP has made any queue.
    pub traces_first_call: bool,
    release: OnceLock<Release>,
    /// When tracing last began or resumed.
    resumed_at: AtomicU64,
    pub functions: Functions,
    streams: Streams,
    allocations: Allocations,
    graphs: Graphs,
    versions: Versions,
    ignored_calls: IgnoredCalls,
    replays: Replays,
    flush_lock: FlushLock,
    completions: Completions,
    flusher: OnceLock<Sender<FlushRound>>,
}

impl Hip {
    /// `runtime` may be in the middle of starting, so this calls nothing that needs it. It takes the loader's lock.
    pub fn new(bridge: &'static Bridge, runtime: Runtime, sources: Sources) -> Self {
        let object = Object::containing(runtime.register_tracer_callback as *const c_void);
        let completions = Completions::of(object.as_ref());
        let replays = Replays::new(object.as_ref());
        // SAFETY: HIP is starting, unless this is for its second source, for which it does nothing.
        object.as_ref().inspect(|hip| unsafe { copy_records::intercept(hip) });
        Self {
            bridge,
            object,
            completions,
            traces_first_call: bridge.sampler.level.current() != Detail::Off,
            runtime,
            sources,
            release: OnceLock::new(),
            resumed_at: AtomicU64::new(0),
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

    /// Makes this the traced runtime, replacing any whose source was refused.
    pub fn publish(self) -> &'static Self {
        let hip: &Self = Box::leak(Box::new(self));
        HIP.store(ptr::from_ref(hip).cast_mut(), Ordering::Release);
        hip
    }

    /// The traced runtime, unless the bridge has ended.
    #[inline]
    pub fn get() -> Option<&'static Self> {
        Self::found().filter(|hip| hip.bridge.is_running())
    }

    /// The traced runtime, even if the bridge has ended.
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

    /// Passes `round` to the flusher, unless that is still busy with the last one.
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
        self.flush_lock.close(deadline);
    }

    /// Call when tracing begins or resumes. Anything may have been destroyed or changed in the meantime.
    pub fn resume(&self) {
        if self.resumed_at.swap(os::now(), Ordering::Relaxed) != 0 || !self.traces_first_call {
            self.allocations.note_pause();
        }
        self.streams.forget(|_, _| true);
        self.streams.forget_captures();
        self.graphs.forget();
        self.versions.code_unloaded();
        self.versions.graph_changed(None);
    }

    /// Notes whether a kernel has faulted. The program may have learned that from a poll, whose status is not read.
    pub fn check_for_fault(&self) {
        let Some(file) = self.bridge.channel.last_launches() else { return };
        if self.version().is_none() || !self.quirks().survives_gpu_faults || !memory::is_available() {
            return;
        }
        // SAFETY: HIP has started, and the pointer is valid.
        let status = suppressed(|| unsafe { (self.runtime.get_device_count)(&mut 0) });
        if hip_sys::is_gpu_fault(status) {
            file.note_fault();
        }
    }

    /// Whether every call is seen at this moment.
    pub fn is_tracing(&self) -> bool {
        self.sources.calls.is_tracing()
    }

    #[inline]
    pub fn is_capturing(&self) -> bool {
        self.streams.any_capturing()
    }

    #[inline]
    pub fn work_source(&self) -> Option<&'static dyn WorkSource> {
        self.sources.work
    }

    /// Whether the records of GPU work come from HIP itself, which takes stream flushes and other workarounds.
    #[inline]
    pub fn reports_work(&self) -> bool {
        self.sources.work.is_none()
    }
}
