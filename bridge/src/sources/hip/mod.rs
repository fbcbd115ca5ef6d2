//! The HIP source, on `hipRegisterTracerCallback`. `docs/architecture.md` tells how it works.

mod arguments;
mod callback;
mod calls;
mod completions;
mod effects;
mod functions;
mod gate;
mod local;
mod operations;
mod pointers;
mod prompter;
mod relayed;
mod replays;
mod sites;
mod slot;
mod streams;
mod teardown;

use std::ffi::{CStr, c_void};
use std::sync::{Mutex, OnceLock};

use crossbeam_channel::Sender;
use hip_sys::{Layout, Runtime, SUCCESS, Version};
use loaded::Object;
use rocm_otel_settings::Detail;

use self::completions::Completions;
pub use self::functions::IDS as FUNCTION_IDS;
use self::functions::{Functions, Known};
use self::gate::Gate;
use self::local::Thread;
pub use self::local::muted;
pub use self::local::{Within, within};
use self::operations::Strays;
pub use self::prompter::Round;
pub use self::relayed::{Entered, Relayed, claim_packet, is_timing};
use self::replays::Replays;
use self::sites::Versions;
pub use self::slot::Slot;
use self::streams::Streams;
use crate::bridge::Bridge;
use crate::sources::{rccl, sdk};
use crate::{life, os};

static HIP: OnceLock<Hip> = OnceLock::new();

/// The runtime that is being traced.
pub struct Hip {
    bridge: &'static Bridge,
    runtime: Runtime,
    object: Option<Object>,
    relayed: Relayed,
    release: OnceLock<Release>,
    slot: Mutex<Slot>,
    functions: Functions,
    streams: Streams,
    versions: Versions,
    strays: Strays,
    replays: Replays,
    gate: Gate,
    completions: Completions,
    prompter: OnceLock<Option<Sender<Round>>>,
}

/// What HIP can be asked only once it has started.
struct Release {
    version: Option<Version>,
    layout: Option<Layout>,
    /// By ordinal.
    pci_addresses: Vec<Option<String>>,
}

impl Hip {
    /// Begins to trace `runtime`, which may be in the middle of starting: this calls nothing that needs it.
    pub fn attach(bridge: &'static Bridge, runtime: Runtime) {
        let (path, mut first) = (runtime.path().to_owned(), false);
        let object = Object::containing(runtime.register_tracer_callback as *const c_void);
        let completions = Completions::of(object.as_ref());
        let hip = HIP.get_or_init(|| {
            first = true;
            Self {
                bridge,
                object,
                completions,
                runtime,
                relayed: sdk::relayed(),
                release: OnceLock::new(),
                slot: Mutex::new(Slot::Left),
                functions: Functions::new(),
                streams: Streams::new(),
                versions: Versions::new(),
                strays: Strays::new(),
                replays: Replays::new(sdk::relayed() == Relayed::Nothing),
                gate: Gate::new(),
                prompter: OnceLock::new(),
            }
        });
        if first {
            life::precede_teardown();
        }
        if first && bridge.sampler.level.current() != Detail::Off {
            hip.take_slot();
        } else if hip.path() != path {
            tracing::warn!("a second HIP runtime, {path:?}, has started; only {:?} is traced", hip.path());
        }
    }

    /// The source, unless the bridge has ended.
    #[inline]
    pub fn get() -> Option<&'static Self> {
        HIP.get().filter(|hip| hip.bridge.is_running())
    }

    /// The source, for what it can tell of the runtime.
    pub fn found() -> Option<&'static Self> {
        HIP.get()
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
        self.version().or_else(|| local::muted(|| unsafe { self.runtime.version() }))
    }

    /// The PCI address of each device, by ordinal.
    pub fn pci_addresses(&self) -> &[Option<String>] {
        self.release.get().map_or(&[], |release| &release.pci_addresses)
    }

    /// Passes `round` to the prompter, unless that is still busy with the last one.
    pub fn prompt(&'static self, round: Round) {
        let prompter = self.prompter.get_or_init(|| {
            let (sender, rounds) = crossbeam_channel::bounded(1);
            os::spawn("rocm-otel-hip", move || prompter::run(self, &rounds))
                .inspect_err(|error| {
                    tracing::warn!("can't start a thread, so some kernels will come late or never: {error}")
                })
                .ok()
                .map(|_| sender)
        });
        if let Some(prompter) = prompter {
            let _ = prompter.try_send(round);
        }
    }

    /// Makes no more calls into HIP, which is about to be torn down.
    pub fn stop_prompting(&self, deadline: u64) {
        self.gate.shut(deadline);
    }

    #[inline]
    fn function(&self, operation: u32) -> Option<&Known> {
        self.functions.get(operation, &self.runtime, &self.bridge.bus)
    }

    /// Whether HIP can do without the bridge in its slot.
    pub fn may_leave_slot(&self) -> bool {
        !self.replays.must_time() && !self.calls_are_relayed()
    }

    /// Whether calls come through rocprofiler-sdk, which leaves HIP's slot to others.
    #[inline]
    pub fn calls_are_relayed(&self) -> bool {
        self.relayed == Relayed::Everything
    }

    /// Whether the records of GPU work come from HIP, with all that it takes to get them.
    #[inline]
    fn reports_work(&self) -> bool {
        self.relayed == Relayed::Nothing
    }

    /// Call it only from a callback, when HIP has finished starting.
    #[inline]
    fn layout(&self, thread: &Thread) -> Option<Layout> {
        self.release.get().unwrap_or_else(|| self.identify(thread)).layout
    }

    /// Threads that arrive together each ask for themselves, so that none waits for another inside HIP.
    #[cold]
    fn identify(&self, thread: &Thread) -> &Release {
        let runtime = &self.runtime;
        // SAFETY: HIP has started, and the buffers are as large as stated.
        let release = thread.muted(|| unsafe {
            let version = runtime.version();
            let layout = version.and_then(Layout::of);
            let mut devices = 0;
            if layout.is_some() || self.calls_are_relayed() {
                (runtime.get_device_count)(&mut devices);
            }
            let address = |ordinal| {
                let mut text = [0u8; 64];
                ((runtime.device_get_pci_bus_id)(text.as_mut_ptr().cast(), 63, ordinal) == SUCCESS)
                    .then_some(())?;
                Some(CStr::from_bytes_until_nul(&text).ok()?.to_str().ok()?.to_owned())
            };
            Release { version, layout, pci_addresses: (0..devices).map(address).collect() }
        });
        let mut first = false;
        let release = self.release.get_or_init(|| {
            first = true;
            release
        });
        if first && release.version.is_some_and(|version| !rocm_otel_source::takes_rccl_plugin(version)) {
            rccl::plugin::withdraw();
        }
        if first && release.layout.is_none() && !self.calls_are_relayed() {
            self.clear_slot();
            let version =
                release.version.map_or("of unknown version".to_owned(), |version| version.to_string());
            self.bridge.give_up(format!(
                "HIP {version} ({:?}) is a release whose tracer layout this version of rocm-otel does not know; \
                 `--source sdk` does without it",
                self.path()
            ));
        }
        release
    }
}
