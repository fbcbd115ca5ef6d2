//! The resources of the process and its GPUs, and the GPUs' device metrics.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard, OnceLock};

use rocm_otel_config::{DeviceMetrics, GpuService, Settings, Signal};
use rocm_otel_host::{DeviceMonitor, Gpu, Topology, gpu_resource, process_resource};
use rocm_otel_model::{Device, Resource};
use rocm_otel_pipeline::{FindThrottled, Identify};

use crate::context::rank::Rank;
use crate::domains::hip::Hip;
use crate::os::guard::lock;

/// A copy of the environment as HIP started. The worker can't safely read the real one, which the application may
/// change.
pub type Environment = BTreeMap<String, String>;

pub fn read_environment() -> Environment {
    std::env::vars_os()
        .filter_map(|(name, value)| Some((name.into_string().ok()?, value.into_string().ok()?)))
        .collect()
}

/// The PCI address of each device that the application sees, by its ordinal.
fn pci_addresses() -> &'static [Option<String>] {
    Hip::found().map_or(&[], Hip::pci_addresses)
}

pub struct Machine {
    pub process: Resource,
    gpu_service: GpuService,
    /// Read when first needed, by which time the runtime has opened the devices that it can.
    topology: OnceLock<Topology>,
    monitor: Mutex<DeviceMonitor>,
}

impl Machine {
    pub fn new(settings: &Settings, environment: Environment) -> Arc<Self> {
        let mut process =
            process_resource(settings.service_name.as_deref(), &settings.resource_attributes, |name| {
                environment.get(name).cloned()
            });
        Rank::given().inspect(|rank| rank.describe(&mut process));
        let mode = if settings.export.enabled[Signal::Metrics] {
            settings.device_metrics
        } else {
            DeviceMetrics::Off
        };
        Arc::new(Self {
            process: Arc::new(process),
            gpu_service: settings.gpu_service,
            topology: OnceLock::new(),
            monitor: Mutex::new(DeviceMonitor::new(mode)),
        })
    }

    fn gpu(&self, device: Device) -> Gpu {
        let topology = self.topology.get_or_init(Topology::read);
        let (gpu, node) = match device {
            Device::Node(node) => (topology.by_runtime_node(node.into()), node.into()),
            Device::Ordinal(ordinal) => {
                let address = pci_addresses().get(usize::from(ordinal)).and_then(Option::as_deref);
                // On a host with one CPU node and no hidden GPU, the node follows from the ordinal.
                (address.and_then(|address| topology.by_pci_address(address)), u32::from(ordinal) + 1)
            }
        };
        gpu.cloned().unwrap_or_else(|| Gpu::unknown(node))
    }

    /// The GPUs that the application sees.
    pub fn visible_gpus(&self) -> impl Iterator<Item = Gpu> {
        (0..pci_addresses().len() as u16).map(|ordinal| self.gpu(Device::Ordinal(ordinal)))
    }

    /// Returns the function that makes the resource of each GPU that records name, and starts to monitor it.
    pub fn identify(self: &Arc<Self>) -> Identify {
        let machine = Arc::clone(self);
        Box::new(move |device| {
            let gpu = machine.gpu(device);
            machine.monitor().watch(&gpu);
            gpu_resource(&machine.process, &gpu, &machine.gpu_service.suffix(gpu.index))
        })
    }

    pub fn find_throttled(self: &Arc<Self>) -> FindThrottled {
        let machine = Arc::clone(self);
        Box::new(move || machine.monitor().throttled())
    }

    pub fn monitor(&self) -> MutexGuard<'_, DeviceMonitor> {
        lock(&self.monitor)
    }
}
