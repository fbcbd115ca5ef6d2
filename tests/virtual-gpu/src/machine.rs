//! The virtual machine's devices and KFD nodes, and the identifiers that each goes by.

pub const MAX_DEVICES: u32 = 16;
/// A partition's index has to fit the three function bits of a PCI address.
pub const MAX_PARTITIONS: u32 = 8;
pub const VRAM_BYTES: u64 = 64 << 30;
pub const PRODUCT_NAME: &std::ffi::CStr = c"Virtual MI210";
pub const PCI_VENDOR: u32 = 0x1002;
pub const PCI_DEVICE: u32 = 0x740f;

const HUGE_PAGE_BYTES: u64 = 2 << 20;
const FIRST_GPU_ID: u32 = 41_000;
const FIRST_RENDER_MINOR: u32 = 128;
const FIRST_BUS: u32 = 0x41;

/// How many physical devices there are, and how many nodes each appears as.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Machine {
    pub devices: u32,
    pub partitions: u32,
}

impl Machine {
    pub fn devices(self) -> impl Iterator<Item = Device> {
        (0..self.devices).map(Device)
    }

    pub fn node_count(self) -> u32 {
        self.devices * self.partitions
    }

    pub fn nodes(self) -> impl Iterator<Item = Node> {
        (0..self.node_count()).map(move |index| Node {
            index,
            device: Device(index / self.partitions),
            partition: index % self.partitions,
        })
    }

    pub fn node_with_id(self, gpu_id: u32) -> Option<Node> {
        self.nodes().find(|node| node.gpu_id() == gpu_id)
    }

    pub fn node_vram_bytes(self) -> u64 {
        VRAM_BYTES / u64::from(self.partitions) / HUGE_PAGE_BYTES * HUGE_PAGE_BYTES
    }
}

/// A physical device, by its index.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Device(pub u32);

impl Device {
    pub fn bus(self) -> u32 {
        FIRST_BUS + self.0
    }

    pub fn unique_id(self) -> u64 {
        0x5eed_0000_0000_0001 + u64::from(self.0)
    }
}

/// What the runtime sees as one GPU: a whole device, or a partition of one.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Node {
    /// Counts GPU nodes from 0. KFD's own number is one more, since the CPU comes first.
    pub index: u32,
    pub device: Device,
    pub partition: u32,
}

impl Node {
    pub fn gpu_id(self) -> u32 {
        FIRST_GPU_ID + self.index
    }

    pub fn render_minor(self) -> u32 {
        FIRST_RENDER_MINOR + self.index
    }

    pub fn location_id(self) -> u32 {
        self.device.bus() << 8 | self.partition
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn partitions_share_a_unique_id_and_differ_in_the_low_bits_of_their_location() {
        let nodes: Vec<_> = Machine { devices: 2, partitions: 2 }
            .nodes()
            .map(|node| (node.device.unique_id() & 0xff, node.location_id(), node.render_minor()))
            .collect();
        assert_eq!(nodes, [(1, 0x4100, 128), (1, 0x4101, 129), (2, 0x4200, 130), (2, 0x4201, 131)]);
    }
}
