//! A machine's `/sys`, `/dev` and `/proc` in a temporary folder.

use std::fs;
use std::path::{Path, PathBuf};

use rocm_otel_config::DeviceMetrics;
use rocm_otel_host::{DeviceMonitor, Topology};
use rocm_otel_model::{Data, Number, Value};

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

/// A device's folder on [`Machine::with_device`].
pub const DEVICE: &str = "sys/bus/pci/devices/0000:05:00.0";

impl Machine {
    /// A machine with one GPU, whose folder has no readings yet.
    pub fn with_device(version: u32) -> Self {
        let machine = Self::new();
        machine.gpu(1, version, 0x500, 0xaa);
        machine.set("vendor", "0x1002\n");
        machine
    }

    pub fn set(&self, file: &str, contents: impl AsRef<[u8]>) {
        self.write(&format!("{DEVICE}/{file}"), contents);
    }

    /// Sets a version 1.3 table that holds only the energy.
    pub fn set_joules(&self, joules: u64) {
        self.set("gpu_metrics", table(3, 120, &[(24, 8, joules << 16)]));
    }

    /// A monitor that watches every GPU.
    pub fn monitor(&self, mode: DeviceMetrics) -> DeviceMonitor {
        let mut monitor = DeviceMonitor::under(self.root(), mode);
        self.topology().gpus().iter().for_each(|gpu| monitor.watch(gpu));
        monitor
    }
}

/// A `gpu_metrics` table of ones, but for `fields`: each an offset, a width and a value.
pub fn table(revision: u8, size: u16, fields: &[(usize, usize, u64)]) -> Vec<u8> {
    let mut table = [size.to_le_bytes(), [1, revision]].concat();
    table.resize(size.into(), 0xff);
    for &(offset, width, value) in fields {
        table[offset..offset + width].copy_from_slice(&value.to_le_bytes()[..width]);
    }
    table
}

/// A collection's points, each as its metric, its own attributes' values, and its value.
pub fn collect(monitor: &mut DeviceMonitor) -> Vec<String> {
    let mut lines = Vec::new();
    for metric in monitor.collect() {
        let (Data::Counter(points) | Data::UpDownCounter(points) | Data::Gauge(points)) = metric.data else {
            panic!("{metric:?}");
        };
        for point in points {
            let device = ["hw.id", "hw.type"].map(|key| point.attributes.get(key));
            assert_eq!(device, ["GPU-00000000000000aa", "gpu"].map(|text| Some(Value::Str(text))));
            let mut line = metric.name.to_string();
            for (_, label) in point.attributes.iter().skip(device.len()) {
                let Value::Str(label) = label else { panic!("{label:?}") };
                line += &format!(" {label}");
            }
            lines.push(match point.value {
                Number::Int(value) => format!("{line} {value}"),
                Number::Float(value) => format!("{line} {value}"),
            });
        }
    }
    lines
}
