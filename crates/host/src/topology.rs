//! The host's GPUs, from the topology of KFD, the kernel's compute driver.

use std::fmt;
use std::path::{Path, PathBuf};

use nix::unistd::{AccessFlags, access};

use crate::{Gpu, files, product};

const NODES: &str = "sys/class/kfd/kfd/topology/nodes";

/// The GPUs that this process may read about, and the numbers by which its runtime knows them.
#[derive(Clone, Debug, Default)]
pub struct Topology {
    gpus: Vec<Gpu>,
    /// For each of `gpus`, the address that the runtime gives for it.
    runtime_addresses: Vec<PciAddress>,
    /// For each of the runtime's nodes, KFD's number.
    runtime_nodes: Vec<u32>,
}

/// The properties of a node that tell which GPU it is, under KFD's names.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[allow(missing_docs)]
pub struct Properties {
    pub domain: u64,
    pub location_id: u64,
    pub unique_id: u64,
    pub device_id: u64,
    pub gfx_target_version: u64,
}

impl Topology {
    /// The GPUs of another machine, from each one's node, index and properties.
    pub fn recorded(gpus: &[(u32, u32, Properties)]) -> Self {
        let nodes: Vec<_> =
            gpus.iter().map(|&(number, index, its)| Node::new(number, index, its, None)).collect();
        // Nothing lies under this root, so this machine's devices don't affect the result.
        let gpus = nodes.iter().map(|node| node.identify(Path::new("/dev/null"), &nodes)).collect();
        Self { gpus, ..Self::default() }
    }

    /// Reads the machine's topology, which is empty without the amdgpu driver. It waits out a shortage of descriptors.
    pub fn read() -> Self {
        Self::read_under(Path::new("/"))
    }

    /// The same, with `sys` and `dev` in `root`.
    pub fn read_under(root: &Path) -> Self {
        let folder = root.join(NODES);
        let names = files::retried(|| files::names(&folder)).unwrap_or_default();
        let mut numbers: Vec<u32> = names.iter().filter_map(|name| name.parse().ok()).collect();
        numbers.sort_unstable();

        let mut topology = Self::default();
        let mut nodes = Vec::new();
        let mut index = 0;
        for number in numbers {
            // In a container KFD refuses to describe the GPUs that were not passed in, and only GPUs.
            let Some(properties) = files::text_retried(&folder.join(format!("{number}/properties"))) else {
                index += 1;
                continue;
            };
            let node = Node::parse(number, index, &properties);
            // ROCr's thunk numbers the nodes that it can use from 0, and HIP's records carry that number.
            if node.as_ref().is_none_or(|node| node.is_usable(root)) {
                topology.runtime_nodes.push(number);
            }
            index += u32::from(node.is_some());
            nodes.extend(node);
        }
        topology.gpus = nodes.iter().map(|node| node.identify(root, &nodes)).collect();
        topology.runtime_addresses = nodes.iter().map(|node| node.address).collect();
        topology
    }

    /// The GPUs, in the order of their nodes.
    pub fn gpus(&self) -> &[Gpu] {
        &self.gpus
    }

    /// The GPU for the device number in HIP's activity records, `HSA_AMD_AGENT_INFO_DRIVER_NODE_ID`.
    /// That differs from [`Gpu::node`] once an earlier node is closed to this process. Visibility
    /// variables don't change it.
    pub fn by_runtime_node(&self, node: u32) -> Option<&Gpu> {
        let number = *self.runtime_nodes.get(usize::try_from(node).ok()?)?;
        self.gpus.iter().find(|gpu| gpu.node == number)
    }

    /// The GPU for an address from `hipDeviceGetPCIBusId`, in which a partition's number takes the
    /// place of the function. There is none if the driver gives usable partitions one address.
    pub fn by_pci_address(&self, address: &str) -> Option<&Gpu> {
        let address = PciAddress::parse(address)?;
        let matches = self.gpus.iter().zip(&self.runtime_addresses).filter(|(_, known)| **known == address);
        let mut matches: Vec<_> = matches.map(|(gpu, _)| gpu).collect();
        if matches.len() > 1 {
            matches.retain(|gpu| self.runtime_nodes.contains(&gpu.node));
        }
        matches.pop().filter(|_| matches.is_empty())
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct PciAddress {
    domain: u64,
    /// Bus, device and function in 8, 5 and 3 bits.
    location: u64,
}

impl PciAddress {
    fn parse(text: &str) -> Option<Self> {
        let mut parts =
            text.trim().split([':', '.']).map(|part| u32::from_str_radix(part, 16).ok().map(u64::from));
        let [domain, bus, device, function] =
            [parts.next()??, parts.next()??, parts.next()??, parts.next()??];
        let fits = parts.next().is_none() && bus < 256 && device < 32 && function < 8;
        fits.then_some(Self { domain, location: bus << 8 | device << 3 | function })
    }

    fn function(self) -> u64 {
        self.location & 7
    }

    fn first_function(self) -> Self {
        Self { location: self.location & !7, ..self }
    }

    fn folder(self, root: &Path) -> PathBuf {
        root.join(format!("sys/bus/pci/devices/{self}"))
    }
}

impl fmt::Display for PciAddress {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let (bus, device) = (self.location >> 8, self.location >> 3 & 31);
        write!(f, "{:04x}:{bus:02x}:{device:02x}.{}", self.domain, self.function())
    }
}

/// What KFD says of a GPU.
struct Node {
    number: u32,
    index: u32,
    /// KFD puts a partition's number in the function's bits.
    address: PciAddress,
    /// Some drivers put it in the top four bits of `location_id`.
    high_partition: u64,
    properties: Properties,
    render_minor: Option<u32>,
}

impl Node {
    /// `None` for a CPU.
    fn parse(number: u32, index: u32, properties: &str) -> Option<Self> {
        let get = |key| files::field(properties, key).unwrap_or(0);
        let properties = Properties {
            domain: get("domain"),
            location_id: get("location_id"),
            unique_id: get("unique_id"),
            device_id: get("device_id"),
            gfx_target_version: get("gfx_target_version"),
        };
        let render_minor = u32::try_from(get("drm_render_minor")).ok().filter(|minor| *minor != 0);
        (get("simd_count") != 0).then(|| Self::new(number, index, properties, render_minor))
    }

    fn new(number: u32, index: u32, properties: Properties, render_minor: Option<u32>) -> Self {
        let Properties { domain, location_id, .. } = properties;
        let address = PciAddress { domain, location: location_id & 0xffff };
        let high_partition = location_id >> 28 & 15;
        Self { number, index, address, high_partition, properties, render_minor }
    }

    /// The thunk passes over a GPU whose render node is absent or forbidden. Opening the node would wake
    /// the GPU, and `access` consults a container's device rules all the same.
    fn is_usable(&self, root: &Path) -> bool {
        let Some(minor) = self.render_minor else { return false };
        access(&root.join(format!("dev/dri/renderD{minor}")), AccessFlags::R_OK | AccessFlags::W_OK).is_ok()
    }

    /// The address of the device and the number of the partition, if this is one. The answer must not
    /// depend on seeing the other partitions, since a container may have been given just one.
    fn partition(&self, root: &Path, nodes: &[Self]) -> Option<(PciAddress, u64)> {
        if self.high_partition != 0 {
            return Some((self.address, self.high_partition));
        }
        let device = self.address.first_function();
        let is_gpu = |address: PciAddress| address.folder(root).join("mem_info_vram_total").exists();
        let is_partition =
            match files::text_retried(&self.address.folder(root).join("current_compute_partition")) {
                Some(mode) if mode == "SPX" => false,
                Some(mode) if mode.ends_with("PX") => return Some((self.address, 0)),
                // A virtual function is a device of its own, with a folder of its own.
                _ if self.address != device && is_gpu(self.address) => false,
                // Where PCI devices are hidden, go by the chip: partitions came with gfx94x.
                _ if self.address != device => {
                    is_gpu(device) || matches!(self.properties.gfx_target_version / 100, 904..=909)
                }
                _ => nodes.iter().any(|other| {
                    other.address.first_function() == device
                        && (other.address != device || other.high_partition != 0)
                        && other.partition(root, &[]).is_some_and(|(parent, _)| parent == device)
                }),
            };
        is_partition.then_some((device, self.address.function()))
    }

    fn identify(&self, root: &Path, nodes: &[Self]) -> Gpu {
        let partition = self.partition(root, nodes);
        let device = partition.map_or(self.address, |(device, _)| device);
        let folder = device.folder(root);
        let device_id = match self.serial(&folder, partition.is_some(), nodes) {
            // Virtual functions can share their device's serial number.
            Some(serial) if device.function() == 0 => format!("GPU-{serial:016x}"),
            Some(serial) => format!("GPU-{serial:016x}-f{}", device.function()),
            None => format!("PCI-{device}"),
        };
        let arch = product::arch(self.properties.gfx_target_version);
        let model = match files::text_retried(&folder.join("product_name")) {
            Some(name) => files::label(&name),
            None => product::name(self.properties.device_id, arch.as_deref()),
        };
        let (hw_id, hw_parent) = match partition {
            Some((_, number)) => (format!("{device_id}-p{number}"), Some(device_id)),
            None => (device_id, None),
        };
        Gpu {
            node: self.number,
            index: Some(self.index),
            hw_id,
            hw_parent,
            pci_address: Some(device.to_string()),
            arch,
            model,
            render_minor: self.render_minor,
        }
    }

    /// The serial number of the device. Newer kernels give each partition a `unique_id` of its own, but
    /// the device's folder still has the device's.
    fn serial(&self, folder: &Path, is_partition: bool, nodes: &[Self]) -> Option<u64> {
        let of_device = || u64::from_str_radix(&files::text_retried(&folder.join("unique_id"))?, 16).ok();
        let of_first_partition = || {
            let first =
                nodes.iter().find(|node| node.address.first_function() == self.address.first_function());
            first.map(|node| node.properties.unique_id)
        };
        let serial =
            if is_partition { of_device().or_else(of_first_partition)? } else { self.properties.unique_id };
        (serial != 0 && serial != u64::MAX).then_some(serial)
    }
}
