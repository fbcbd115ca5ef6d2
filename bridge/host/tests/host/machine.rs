//! A machine's `/sys`, `/dev` and `/proc` in a temporary folder.

use std::fs;
use std::path::{Path, PathBuf};

use rocm_otel_host::Topology;

pub const NODES: &str = "sys/class/kfd/kfd/topology/nodes";
pub const MI210: u32 = 90010;
pub const MI300: u32 = 90402;

pub struct Machine(tempfile::TempDir);

impl Machine {
    /// A machine whose node 0 is its CPU.
    pub fn new() -> Self {
        let machine = Self(tempfile::tempdir().unwrap());
        machine.write(&format!("{NODES}/0/properties"), "cpu_cores_count 8\nsimd_count 0\n");
        machine
    }

    pub fn root(&self) -> &Path {
        self.0.path()
    }

    pub fn write(&self, path: &str, contents: impl AsRef<[u8]>) -> PathBuf {
        let path = self.root().join(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(&path, contents).unwrap();
        path
    }

    pub fn remove(&self, path: &str) {
        fs::remove_file(self.root().join(path)).unwrap();
    }

    /// Adds a GPU whose render node is 127 after its own number.
    pub fn gpu(&self, node: u32, version: u32, location: u32, unique_id: u64) {
        let minor = 127 + node;
        let properties = format!(
            "simd_count 416\ngfx_target_version {version}\ndevice_id 29711\nlocation_id {location}\n\
             domain 0\ndrm_render_minor {minor}\nunique_id {unique_id}\n"
        );
        self.write(&format!("{NODES}/{node}/properties"), properties);
        self.write(&format!("dev/dri/renderD{minor}"), "");
    }

    /// Makes a node's properties open and then fail to be read, as a device cgroup does.
    pub fn deny(&self, node: u32) {
        let properties = format!("{NODES}/{node}/properties");
        self.remove(&properties);
        fs::create_dir(self.root().join(properties)).unwrap();
    }

    pub fn topology(&self) -> Topology {
        Topology::read_under(self.root())
    }
}
