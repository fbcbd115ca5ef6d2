//! What HIP can be asked only once it has started: its version, its layout and its devices.

use std::ffi::CStr;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use hip_sys::{Layout, Measured, Refusal, SUCCESS, Version};
use rocm_otel_model::SECOND;

use super::Hip;
use super::thread::Thread;
use crate::os;
use crate::sources::rocprofiler;

/// How long other threads keep out of HIP while rocprofiler-sdk is brought in, which sees only the queues that
/// are made after it. One of them may hold the loader's lock, which that needs.
const FALLBACK_TIMEOUT: u64 = 2 * SECOND;

pub struct Release {
    pub version: Option<Version>,
    /// None if HIP has been refused, or its calls are relayed.
    pub layout: Option<Layout>,
    /// By ordinal.
    pub pci_addresses: Vec<Option<String>>,
    measured: Option<Measured>,
    /// The deadline of a change of source that is under way, or 0.
    fallback_deadline: AtomicU64,
}

impl Release {
    /// Whether the tracer callback has the arguments of the function `name` where the bindings say.
    pub fn can_read(&self, name: &str) -> bool {
        self.measured.as_ref().is_some_and(|measured| measured.can_read(name))
    }

    /// Where the `_spt` variant of the function `name` calls the tracer from.
    pub fn per_thread_caller(&self, name: &str) -> Option<usize> {
        self.measured.as_ref()?.per_thread_caller(name)
    }
}

impl Hip {
    /// Whether HIP is of a later release than this.
    #[inline]
    pub fn is_after(&self, major: u32, minor: u32) -> bool {
        self.version().is_some_and(|version| (version.major, version.minor) > (major, minor))
    }

    #[inline]
    pub fn is_hip_6(&self) -> bool {
        self.version().is_some_and(|version| version.major < 7)
    }

    /// Call it only from a callback, when HIP has finished starting.
    #[inline]
    pub fn layout(&self, thread: &Thread) -> Option<Layout> {
        match self.release.get() {
            Some(Release { layout: Some(layout), .. }) => Some(*layout),
            Some(_) if self.calls_are_relayed() => None,
            _ => self.identify(thread).layout,
        }
    }

    /// Threads that arrive together wait for the first one's measurement, which needs no lock of theirs.
    #[cold]
    fn identify(&self, thread: &Thread) -> &Release {
        let release = self
            .release
            .get()
            .unwrap_or_else(|| thread.suppressed(|| os::uncancellable(|| self.ask_and_measure())));
        while os::now() < release.fallback_deadline.load(Ordering::Acquire) {
            os::sleep(Duration::from_micros(250));
        }
        if release.fallback_deadline.swap(0, Ordering::AcqRel) != 0 {
            tracing::warn!(
                "rocprofiler-sdk is slow to start, and misses the streams that are made meanwhile; `--source sdk` \
                 starts it in time"
            );
        }
        release
    }

    fn ask_and_measure(&self) -> &Release {
        // SAFETY: HIP has started.
        let (version, pci_addresses) = unsafe { (self.runtime.version(), self.ask_pci_addresses()) };
        let mut first = None;
        let release = self.release.get_or_init(|| {
            // SAFETY: the probe is this runtime's, and is there only if calls come through the tracer callback.
            let outcome = self.probe.as_ref().map(|probe| unsafe { probe.measure(&self.runtime, version) });
            let measured = first.insert(outcome.transpose()).clone();
            let deadline = if measured.is_err() { os::now() + FALLBACK_TIMEOUT } else { 0 };
            let measured = measured.ok().flatten();
            let layout = measured.as_ref().map(|measured| measured.layout);
            Release { version, layout, pci_addresses, measured, fallback_deadline: deadline.into() }
        });
        let Some(outcome) = first else { return release };
        if version.is_some_and(|version| !rocm_otel_compat::takes_rccl_plugin(version)) {
            crate::sources::rccl::plugin::withdraw();
        }
        let name = version.map_or("HIP".to_owned(), |version| format!("HIP {version}"));
        match outcome {
            Ok(measured) => {
                measured.inspect(|measured| tracing::debug!("the layout of {name} {measured}"));
                rocprofiler::meet_hip(version);
            }
            Err(refusal) => self.fall_back(&name, version, &refusal),
        }
        release.fallback_deadline.store(0, Ordering::Release);
        release
    }

    /// # Safety
    /// HIP must have started.
    unsafe fn ask_pci_addresses(&self) -> Vec<Option<String>> {
        let address = |ordinal| {
            let mut text = [0u8; 64];
            // SAFETY: the caller's promise, and the buffer is as large as stated.
            let status =
                unsafe { (self.runtime.device_get_pci_bus_id)(text.as_mut_ptr().cast(), 63, ordinal) };
            (status == SUCCESS).then_some(())?;
            Some(CStr::from_bytes_until_nul(&text).ok()?.to_str().ok()?.to_owned())
        };
        let mut devices = 0;
        // SAFETY: the caller's promise.
        unsafe { (self.runtime.get_device_count)(&mut devices) };
        (0..devices).map(address).collect()
    }

    /// Hands the process over to rocprofiler-sdk, or gives it up.
    fn fall_back(&self, name: &str, version: Option<Version>, refusal: &Refusal) {
        let reason = format!("the tracer callback of {name} can't be used: {refusal}");
        let relayed =
            rocprofiler::fall_back(self.bridge, &self.runtime, version, self.traces_first_call, &reason)
                .map(|()| Self::new(self.bridge, self.runtime.clone()))
                .map_err(|why| self.bridge.disable(format!("{reason} ({:?}); and {why}", self.path())));
        // Until now the callback has kept other threads waiting. It would take the SDK's ids for HIP's.
        self.clear_slot();
        if let Ok(hip) = relayed {
            tracing::debug!("the source is rocprofiler-sdk, because {reason}");
            hip.publish();
        }
        rocprofiler::follow_level();
    }
}
