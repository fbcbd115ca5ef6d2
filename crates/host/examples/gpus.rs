//! Prints this machine's GPUs, and their device metrics over a second.

use rocm_otel_config::DeviceMetrics;
use rocm_otel_host::{DeviceMonitor, Topology};
use rocm_otel_model::Data;

fn main() {
    let mut monitor = DeviceMonitor::new(DeviceMetrics::Auto);
    for gpu in Topology::read().gpus() {
        println!("{gpu:?}");
        monitor.watch(gpu);
    }
    std::thread::sleep(std::time::Duration::from_secs(1));
    for metric in monitor.collect() {
        if let Data::Counter(points) | Data::UpDownCounter(points) | Data::Gauge(points) = metric.data {
            for point in points {
                let labels: Vec<_> = point.attributes.iter().map(|(_, value)| value).collect();
                println!("{} {labels:?} {:?} {}", metric.name, point.value, metric.unit);
            }
        }
    }
}
