//! One GPU, as ROCm sees it: a whole device, or a partition of one.

/// A GPU and its physical identity.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Gpu {
    /// The number of its folder in KFD's topology.
    pub node: u32,
    /// Its place among the host's GPUs, from 0.
    pub index: Option<u32>,
    /// `hw.id`: the same in every process and container, and after a restart.
    pub hw_id: String,
    /// For a partition, the id of its device.
    pub hw_parent: Option<String>,
    /// The address of its device, such as `0000:41:00.0`. Partitions share it.
    pub pci_address: Option<String>,
    /// The instruction set, such as `gfx90a`.
    pub arch: Option<String>,
    /// The product's name, as far as it is known.
    pub model: String,
    /// The number in `/dev/dri/renderD128`.
    pub render_minor: Option<u32>,
}

impl Gpu {
    /// Stands in for a GPU that the runtime reports and the topology doesn't describe.
    pub fn unknown(node: u32) -> Self {
        Self {
            node,
            index: None,
            hw_id: format!("node-{node}"),
            hw_parent: None,
            pci_address: None,
            arch: None,
            model: "AMD GPU".into(),
            render_minor: None,
        }
    }

    /// The id of the physical device, which device metrics describe.
    pub fn device_id(&self) -> &str {
        self.hw_parent.as_deref().unwrap_or(&self.hw_id)
    }
}
