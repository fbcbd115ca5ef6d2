//! Device metrics: what amdgpu's files say about the physical GPUs that a process uses.

mod counter;
mod gpu_metrics;
pub mod instruments;
#[allow(unsafe_code)]
mod lease;
mod reader;

use std::path::{Path, PathBuf};

use rocm_otel_config::DeviceMetrics;
use rocm_otel_model::Metric;

use crate::Gpu;
use instruments::Collection;
use lease::Lease;
pub use lease::close_leases_after_fork;
use reader::Reader;

/// Reads the devices that it is told to watch. Its calls read files, and the driver may take
/// milliseconds to answer, so they don't belong on an application's thread.
#[derive(Debug)]
pub struct DeviceMonitor {
    root: PathBuf,
    mode: DeviceMetrics,
    devices: Vec<Device>,
}

impl DeviceMonitor {
    /// A monitor that watches nothing yet.
    pub fn new(mode: DeviceMetrics) -> Self {
        Self::under(Path::new("/"), mode)
    }

    /// The same, with `sys` in `root`.
    pub fn under(root: &Path, mode: DeviceMetrics) -> Self {
        Self { root: root.into(), mode, devices: Vec::new() }
    }

    /// Watches the physical device of `gpu`, unless it is watched already. Counters start now, if this
    /// process is the one to report.
    pub fn watch(&mut self, gpu: &Gpu) {
        if self.mode == DeviceMetrics::Off || self.devices.iter().any(|device| device.id == gpu.device_id()) {
            return;
        }
        let Some(address) = &gpu.pci_address else { return };
        // The render nodes of all partitions but the first lead to folders without amdgpu's files.
        let by_address = self.root.join(format!("sys/bus/pci/devices/{address}"));
        let by_render_node =
            gpu.render_minor.map(|minor| self.root.join(format!("sys/class/drm/renderD{minor}/device")));
        let folder = by_render_node.filter(|_| !by_address.is_dir()).unwrap_or(by_address);
        let mut device = Device {
            id: gpu.device_id().into(),
            reader: Reader::new(gpu, folder.clone()),
            folder,
            lease: None,
            warned: false,
        };
        device.collect(self.mode, &mut Collection::default());
        self.devices.push(device);
    }

    /// Lets other processes report, until the next [`collect`](Self::collect).
    pub fn release_leases(&mut self) {
        for device in &mut self.devices {
            if device.lease.take().is_some() {
                device.reader.pause();
            }
        }
    }

    /// Takes over the devices on which no process reports, and starts their counters.
    pub fn acquire_leases(&mut self) {
        if self.mode == DeviceMetrics::Auto {
            for device in self.devices.iter_mut().filter(|it| !it.lease.as_ref().is_some_and(Lease::is_ours))
            {
                device.collect(self.mode, &mut Collection::default());
            }
        }
    }

    /// Names a device that is throttled, and the reason, whichever process reports on it.
    pub fn throttled(&mut self) -> Option<String> {
        let describe = |it: &mut Device| Some(format!("{} ({})", it.id, it.reader.throttle_reason()?));
        // Each is read, so that its next reading covers only the time since.
        self.devices.iter_mut().filter_map(describe).min()
    }

    /// Reads the devices on which this process reports, after taking over those on which none does.
    pub fn collect(&mut self) -> Vec<Metric> {
        let mut collection = Collection::default();
        for device in &mut self.devices {
            device.collect(self.mode, &mut collection);
        }
        collection.into_metrics()
    }
}

#[derive(Debug)]
struct Device {
    id: String,
    folder: PathBuf,
    reader: Reader,
    lease: Option<Lease>,
    warned: bool,
}

impl Device {
    fn collect(&mut self, mode: DeviceMetrics, collection: &mut Collection) {
        if mode == DeviceMetrics::Always || self.acquire_lease() {
            self.reader.read(collection);
        }
    }

    fn acquire_lease(&mut self) -> bool {
        if self.lease.as_ref().is_none_or(Lease::is_lost) {
            self.lease = None;
            match Lease::take(&self.folder) {
                Ok(lease) => self.lease = lease,
                Err(error) if !std::mem::replace(&mut self.warned, true) => tracing::warn!(
                    "no device metrics for {}: can't lock its files in {}: {error}; \
                     ROCM_OTEL_DEVICE_METRICS=always reads them without a lock",
                    self.id,
                    self.folder.display()
                ),
                Err(_) => {}
            }
        }
        self.lease.as_ref().is_some_and(Lease::is_ours)
    }
}
