//! Device metrics, as traced processes read them from the virtual GPU's files.

use std::fs;
use std::path::Path;
use std::time::Instant;

use rocm_otel_harness::{Hip, Run, Running, Telemetry, on_each_hip};

use crate::workload::{WorkloadCommands, eventually, workload};

on_each_hip!(
    readings_follow_what_the_device_does,
    absent_readings_are_left_out,
    a_short_or_unknown_table_is_skipped_with_one_message,
    eight_processes_count_the_energy_once,
    a_process_that_is_switched_off_lets_another_report,
);

/// A run on the device whose state is in `device`.
fn on_device(hip: &Hip, device: &Path) -> Run {
    workload(hip, &["mixed 5"]).detail("metrics").env("VGPU_STATE_DIR", device)
}

fn replace(device: &Path, file: &str, content: &[u8]) {
    let path = device.join("override/0").join(file);
    fs::create_dir_all(path.parent().unwrap()).unwrap();
    fs::write(path, content).unwrap();
}

fn reports(telemetry: &Telemetry) -> usize {
    telemetry.points.iter().filter(|point| point.name == "hw.energy").count()
}

fn readings_follow_what_the_device_does(hip: &Hip) {
    let device = tempfile::tempdir().unwrap();
    replace(device.path(), "ras/umc_err_count", b"ue: 1\nce: 7\n");
    let run =
        on_device(hip, device.path()).kernel_time(1_000, 1_000).env("OTEL_METRIC_EXPORT_INTERVAL", "100");
    let mut program = run.spawn();
    program.execute(&["sync"]);
    let utilization =
        |telemetry: &Telemetry| telemetry.latest("hw.gpu.utilization").first().map(|point| point.number());
    let idle = program.wait_until(|telemetry| utilization(telemetry) == Some(0.0));
    assert_eq!(idle.total("hw.temperature", &[("hw.sensor_location", "junction")]).round(), 40.0);
    assert_eq!(idle.total("hw.gpu.memory.limit", &[]), (64u64 << 30) as f64);
    assert_eq!(idle.total("hw.errors", &[]), 0.0, "errors from before the process are not its own");

    replace(device.path(), "ras/umc_err_count", b"ue: 1\nce: 9\n");
    program.execute(&["allocate device 1073741824"]);
    let peak = |telemetry: &Telemetry, name: &str| {
        telemetry
            .points
            .iter()
            .filter(|point| point.name == name)
            .map(|point| point.number())
            .fold(0.0, f64::max)
    };
    let peaks = [
        "hw.gpu.utilization",
        "hw.power",
        "hw.temperature",
        "rocm.gpu.clock.frequency",
        "rocm.gpu.throttled",
    ];
    eventually("the device is seen fully busy", || {
        let telemetry = program.telemetry_after(&["long 10000000", "sync"]);
        peaks.map(|name| peak(&telemetry, name)) == [1.0, 300.0, 85.0, 1.7e9, 1.0]
    });
    let finished = program.succeed();
    let telemetry = finished.telemetry();
    assert!(peak(&telemetry, "hw.gpu.memory.usage") >= f64::from(1 << 30));
    assert_eq!(telemetry.total("hw.errors", &[("error.type", "corrected"), ("rocm.gpu.block", "umc")]), 2.0);
    let busy = finished.ledger().kernels.iter().map(|kernel| kernel.duration()).sum::<u64>() as f64 / 1e9;
    let energy = telemetry.total("hw.energy", &[]);
    assert!(
        (290.0 * busy..=260.0 * busy + 40.0 * finished.elapsed.as_secs_f64()).contains(&energy),
        "{energy} J"
    );
    let id = |name| telemetry.latest(name)[0].text("hw.id");
    assert_eq!(id("hw.energy"), id("rocm.kernel.time"));
}

fn absent_readings_are_left_out(hip: &Hip) {
    let device = tempfile::tempdir().unwrap();
    for file in ["gpu_metrics", "hwmon", "ras", "gpu_busy_percent"] {
        replace(device.path(), file, b"");
    }
    let finished = on_device(hip, device.path()).succeed();
    let telemetry = finished.telemetry();
    assert!(telemetry.total("hw.gpu.memory.usage", &[]) > 0.0);
    for name in ["hw.gpu.utilization", "hw.power", "hw.energy", "hw.temperature", "hw.errors", "hw.gpu.io"] {
        assert!(telemetry.latest(name).is_empty(), "{name} was reported");
    }
    assert_eq!(finished.messages(), [""; 0]);
}

fn a_short_or_unknown_table_is_skipped_with_one_message(hip: &Hip) {
    // A table begins with its size, and the two parts of its version.
    for table in [vec![120, 0, 1, 3, 0, 0], [vec![120, 0, 9, 9], vec![0; 116]].concat()] {
        let device = tempfile::tempdir().unwrap();
        replace(device.path(), "gpu_metrics", &table);
        let finished =
            on_device(hip, device.path()).args(["flush 60000", "mixed 5", "flush 60000"]).succeed();
        let (telemetry, messages) = (finished.telemetry(), finished.messages());
        assert!(matches!(messages[..], [message] if message.contains("gpu_metrics")), "{messages:?}");
        assert_eq!(reports(&telemetry), 0);
        assert!(telemetry.total("hw.power", &[]) >= 40.0, "the other files are still read");
    }
}

fn eight_processes_count_the_energy_once(hip: &Hip) {
    let device = tempfile::tempdir().unwrap();
    let (run, started) = (on_device(hip, device.path()), Instant::now());
    let mut programs: Vec<Running> = (0..8).map(|_| run.clone().spawn()).collect();
    let reported = programs.iter_mut().map(|program| reports(&program.telemetry_after(&["mixed 5"])));
    assert_eq!(reported.filter(|reports| *reports > 0).count(), 1);
    // As they end, the others take over in turn.
    let finished: Vec<_> = programs.into_iter().map(Running::succeed).collect();
    let energy: f64 = finished.iter().map(|finished| finished.telemetry().total("hw.energy", &[])).sum();
    let kernels = finished.iter().flat_map(|finished| finished.ledger().kernels);
    let busy = kernels.map(|kernel| kernel.duration()).sum::<u64>() as f64 / 1e9;
    let used = 40.0 * started.elapsed().as_secs_f64() + 260.0 * busy;
    assert!(0.0 < energy && energy <= used, "{energy} J were reported of {used} J");
}

fn a_process_that_is_switched_off_lets_another_report(hip: &Hip) {
    let device = tempfile::tempdir().unwrap();
    let run = on_device(hip, device.path()).env("OTEL_METRIC_EXPORT_INTERVAL", "100");
    let mut first = run.clone().spawn();
    assert!(reports(&first.telemetry_after(&[])) > 0);
    let mut second = run.spawn();
    assert_eq!(reports(&second.telemetry_after(&[])), 0);
    first.execute(&["detail off"]);
    second.wait_until(|telemetry| reports(telemetry) > 0);
    let before = reports(&first.telemetry_after(&[]));
    assert_eq!(reports(&first.telemetry_after(&["detail metrics", "mixed 5"])), before, "both report");
    first.succeed();
    second.succeed();
}
