//! More devices than there are leases for. Their table is the process's, so this test has its own.

#[path = "host/warnings.rs"]
mod warnings;

use std::fs;

use rocm_otel_config::DeviceMetrics;
use rocm_otel_host::{DeviceMonitor, Gpu};
use rocm_otel_model::Data;

#[test]
fn each_device_is_reported_or_named_in_a_warning_until_a_lease_is_free() {
    let root = tempfile::tempdir().unwrap();
    let mut monitors = Vec::new();
    let warnings = warnings::warnings_during(|| {
        for node in 0..300 {
            let folder = root.path().join(format!("sys/bus/pci/devices/{node}"));
            fs::create_dir_all(&folder).unwrap();
            for file in ["vendor", "mem_info_vram_used"] {
                fs::write(folder.join(file), "1").unwrap();
            }
            let mut monitor = DeviceMonitor::under(root.path(), DeviceMetrics::Auto);
            monitor.watch(&Gpu { pci_address: Some(node.to_string()), ..Gpu::unknown(node) });
            monitors.push(monitor);
        }
    });
    let reported = |monitors: &mut [DeviceMonitor]| {
        let metrics = monitors.iter_mut().flat_map(DeviceMonitor::collect);
        metrics.filter(|metric| matches!(metric.data, Data::UpDownCounter(_))).count()
    };
    assert_eq!((reported(&mut monitors), warnings), (256, 44));
    monitors.drain(..256);
    assert_eq!(reported(&mut monitors), 44);
}
