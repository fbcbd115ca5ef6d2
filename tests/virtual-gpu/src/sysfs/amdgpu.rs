//! amdgpu's files for each device, and the links by which a host reaches them.

use std::path::{Path, PathBuf};

use super::gpu_metrics;
use super::sensors::{CAP_WATTS, MEMORY_MHZ, Sensors};
use super::tree::Tree;
use crate::machine::{Device, Machine, Node, PCI_DEVICE, PCI_VENDOR, PRODUCT_NAME, VRAM_BYTES};

const GTT_BYTES: u64 = 128 << 30;
const RAS_BLOCKS: [&str; 6] = ["gfx", "hdp", "mmhub", "sdma", "umc", "xgmi_wafl"];

pub fn pci_address(device: Device) -> String {
    format!("0000:{:02x}:00.0", device.bus())
}

/// The name of the device's PCI root, in `/sys/devices`.
pub fn pci_root(device: Device) -> String {
    format!("pci0000:{:02x}", device.bus())
}

/// Where the device's files are, relative to `/sys`.
fn home(device: Device) -> String {
    format!("devices/{}/{}", pci_root(device), pci_address(device))
}

/// Where the device's files are in the tree.
pub fn folder(device: Device) -> PathBuf {
    Path::new("sys").join(home(device))
}

pub fn add(tree: &mut Tree, machine: Machine) {
    tree.link("dev/kfd", "/dev/null");
    tree.folder("sys/class/drm");
    tree.folder("sys/bus/pci/drivers/amdgpu");
    for device in machine.devices() {
        tree.link(
            format!("sys/bus/pci/devices/{}", pci_address(device)),
            format!("../../../{}", home(device)),
        );
        tree.link(folder(device).join("driver"), "../../../bus/pci/drivers/amdgpu");
        for (name, content) in fixed_files(device) {
            tree.file(folder(device).join(name), content + "\n");
        }
        // These are there to be listed. Their content is made when they are opened.
        for (name, _) in live_files(device, &Sensors::default()) {
            tree.file(folder(device).join(name), "");
        }
    }
    for node in machine.nodes() {
        add_drm_nodes(tree, node);
    }
}

/// As in Linux, only a device's first partition belongs to the PCI device. Each other is a
/// platform device that has none of amdgpu's files.
fn add_drm_nodes(tree: &mut Tree, node: Node) {
    let (parent, parent_name) = if node.partition == 0 {
        (home(node.device), pci_address(node.device))
    } else {
        let name = format!("amdgpu_xcp_{}", node.index - node.device.0 - 1);
        (format!("devices/platform/{name}"), name)
    };
    for (kind, minor) in [("card", node.index), ("renderD", node.render_minor())] {
        let home = format!("{parent}/drm/{kind}{minor}");
        tree.file(format!("sys/{home}/dev"), format!("226:{minor}\n"));
        tree.link(format!("sys/{home}/device"), format!("../../../{parent_name}"));
        tree.link(format!("sys/class/drm/{kind}{minor}"), format!("../../{home}"));
        tree.link(format!("dev/dri/{kind}{minor}"), "/dev/null");
    }
}

fn hwmon(device: Device, name: &str) -> String {
    format!("hwmon/hwmon{}/{name}", device.0)
}

fn fixed_files(device: Device) -> Vec<(String, String)> {
    let uevent = format!(
        "DRIVER=amdgpu\nPCI_CLASS=38000\nPCI_ID={PCI_VENDOR:04X}:{PCI_DEVICE:04X}\nPCI_SLOT_NAME={}",
        pci_address(device)
    );
    let mut files = vec![
        ("vendor".into(), format!("{PCI_VENDOR:#06x}")),
        ("device".into(), format!("{PCI_DEVICE:#06x}")),
        ("class".into(), "0x038000".into()),
        ("numa_node".into(), "0".into()),
        ("uevent".into(), uevent),
        ("product_name".into(), PRODUCT_NAME.to_string_lossy().into()),
        ("unique_id".into(), format!("{:016x}", device.unique_id())),
        ("mem_info_vram_total".into(), VRAM_BYTES.to_string()),
        ("mem_info_gtt_total".into(), GTT_BYTES.to_string()),
        (hwmon(device, "name"), "amdgpu".into()),
        (hwmon(device, "power1_label"), "PPT".into()),
        (hwmon(device, "power1_cap"), (CAP_WATTS * 1_000_000).to_string()),
        (hwmon(device, "temp1_label"), "edge".into()),
        (hwmon(device, "temp2_label"), "junction".into()),
        (hwmon(device, "temp3_label"), "mem".into()),
        (hwmon(device, "freq1_label"), "sclk".into()),
        (hwmon(device, "freq2_label"), "mclk".into()),
        (hwmon(device, "freq2_input"), (MEMORY_MHZ * 1_000_000).to_string()),
    ];
    files.extend(RAS_BLOCKS.map(|block| (format!("ras/{block}_err_count"), "ue: 0\nce: 0".into())));
    files
}

/// The files whose content follows the device's work.
pub fn live_files(device: Device, sensors: &Sensors) -> Vec<(String, Vec<u8>)> {
    let line = |value: u64| format!("{value}\n").into_bytes();
    let [edge, junction, memory] = sensors.celsius();
    vec![
        ("gpu_busy_percent".into(), line(sensors.busy_percent())),
        ("mem_busy_percent".into(), line(sensors.memory_busy_percent())),
        ("mem_info_vram_used".into(), line(sensors.vram_used)),
        ("mem_info_gtt_used".into(), line(sensors.gtt_used)),
        ("gpu_metrics".into(), gpu_metrics::table(sensors)),
        (hwmon(device, "power1_average"), line(sensors.microwatts())),
        (hwmon(device, "temp1_input"), line(edge * 1000)),
        (hwmon(device, "temp2_input"), line(junction * 1000)),
        (hwmon(device, "temp3_input"), line(memory * 1000)),
        (hwmon(device, "freq1_input"), line(sensors.shader_mhz() * 1_000_000)),
    ]
}
