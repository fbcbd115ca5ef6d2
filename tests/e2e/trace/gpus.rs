//! A GPU's resource names the physical device, whatever the program can see of the machine.

use std::collections::BTreeSet;

use rocm_otel_harness::{Hip, Run, Telemetry, on_each_hip};

use super::checks::{assert_launches_match, parent};
use super::scenario;

on_each_hip!(
    a_gpu_has_the_processs_attributes_and_its_own,
    visibility_variables_change_no_gpus_name,
    partitions_differ_in_their_id_and_share_their_parent,
);

/// Runs the scenario, checks that metrics and spans name the same GPUs, and returns the index of each ordinal.
fn indices(run: Run) -> (Vec<u32>, Telemetry) {
    let run = run.succeed();
    let telemetry = run.telemetry();
    assert_launches_match(&telemetry, &run.ledger());
    let mut indices = Vec::new();
    for kernel in telemetry.of_type("kernel") {
        let ordinal = parent(&telemetry, kernel).int("rocm.device.ordinal");
        let launches = telemetry.total("rocm.kernel.launches", &[("hw.id", kernel.resource.text("hw.id"))]);
        assert_eq!(launches, ordinal as f64 + 1.0, "launches on {:?}", kernel.resource);
        indices.extend(kernel.gpu());
    }
    indices.dedup();
    (indices, telemetry)
}

fn a_gpu_has_the_processs_attributes_and_its_own(hip: &Hip) {
    let run = scenario(hip, "call_scenarios", "each_gpu").gpus(2).env("OTEL_SERVICE_NAME", "chat");
    let (_, telemetry) = indices(run.env("OTEL_RESOURCE_ATTRIBUTES", "team=ml"));
    let resources = telemetry.resources();
    let [process, _, gpu] = resources[..] else { panic!("{resources:?}") };
    assert_eq!((process.text("service.name"), process.text("team")), ("chat", "ml"));
    assert_eq!(process.text("process.executable.name"), "call_scenarios");
    assert!(process.iter().all(|(key, _)| gpu.get(key).is_some()));
    let own = gpu.iter().filter(|(key, value)| process.get(key) != Some(value));
    insta::assert_snapshot!("gpu", own.map(|(key, value)| format!("{key}={value}\n")).collect::<String>());
}

fn visibility_variables_change_no_gpus_name(hip: &Hip) {
    for (rocr, visible, expected) in
        [(None, Some("3,1"), [3, 1]), (Some("2,0"), None, [2, 0]), (Some("1,2,3"), Some("2,0"), [3, 1])]
    {
        let variables = [("ROCR_VISIBLE_DEVICES", rocr), ("HIP_VISIBLE_DEVICES", visible)];
        let set = variables.into_iter().filter_map(|(name, value)| Some((name, value?)));
        let run = set
            .fold(scenario(hip, "call_scenarios", "each_gpu").gpus(4), |run, (name, it)| run.env(name, it));
        let (indices, telemetry) = indices(run);
        assert_eq!(indices, expected, "{variables:?}");
        for kernel in telemetry.of_type("kernel") {
            let number = kernel.gpu().unwrap() + 1;
            assert_eq!(kernel.resource.text("hw.id"), format!("GPU-5eed00000000000{number}"));
            assert_eq!(kernel.resource.text("rocm.gpu.pci_address"), format!("0000:4{number}:00.0"));
        }
    }
}

fn partitions_differ_in_their_id_and_share_their_parent(hip: &Hip) {
    let run = scenario(hip, "call_scenarios", "each_gpu").gpus(2).env("VGPU_PARTITIONS", "2");
    let (all, telemetry) = indices(run.clone());
    assert_eq!(all, [0, 1, 2, 3]);
    let distinct = |key| {
        let kernels = telemetry.of_type("kernel").into_iter();
        kernels.map(|kernel| kernel.resource.text(key)).collect::<BTreeSet<_>>().len()
    };
    assert_eq!(["hw.id", "hw.parent", "rocm.gpu.pci_address"].map(distinct), [4, 2, 2]);
    assert_eq!(indices(run.env("ROCR_VISIBLE_DEVICES", "3,1")).0, [3, 1]);
}
