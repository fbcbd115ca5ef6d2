//! What HIP can be asked only once it has started: its version, and so its quirks, and its devices.

use std::ffi::CStr;

use hip_sys::{SUCCESS, Version};
use rocm_otel_compat::HipQuirks;

use super::{Hip, thread};
use crate::domains::rccl::plugin_variable;
use crate::os;

pub struct Release {
    version: Option<Version>,
    quirks: HipQuirks,
    /// By ordinal.
    pci_addresses: Vec<Option<String>>,
}

impl Hip {
    /// Reads HIP's version and devices, the first time. Call it only from a traced call, when HIP has finished
    /// starting.
    #[inline]
    pub fn identify(&self) {
        if self.release.get().is_none() {
            thread::suppressed(|| os::uncancellable(|| self.read_release()));
        }
    }

    #[cold]
    fn read_release(&self) {
        // SAFETY: HIP has started.
        let (version, pci_addresses) = unsafe { (self.runtime.version(), self.ask_pci_addresses()) };
        let quirks = version.map_or(HipQuirks::UNKNOWN, HipQuirks::of);
        if self.release.set(Release { version, quirks, pci_addresses }).is_ok() {
            if quirks.rccl_crashes_with_plugin {
                plugin_variable::withdraw();
            }
            (self.sources.on_version)(version);
        }
    }

    #[inline]
    pub fn quirks(&self) -> &HipQuirks {
        self.release.get().map_or(&HipQuirks::UNKNOWN, |release| &release.quirks)
    }

    /// Known from the first traced call on.
    #[inline]
    pub fn version(&self) -> Option<Version> {
        self.release.get()?.version
    }

    /// As [`Hip::version`], but asks HIP if need be. HIP must have started. Asking overwrites the thread's last error.
    pub fn ask_version(&self) -> Option<Version> {
        // SAFETY: HIP has started.
        self.version().or_else(|| thread::suppressed(|| unsafe { self.runtime.version() }))
    }

    /// The PCI address of each device, by ordinal.
    pub fn pci_addresses(&self) -> &[Option<String>] {
        self.release.get().map_or(&[], |release| &release.pci_addresses)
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
}
