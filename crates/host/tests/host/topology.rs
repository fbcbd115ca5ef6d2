//! Which GPU is which.

use std::collections::BTreeSet;
use std::process::Command;

use rocm_otel_host::{Gpu, Topology};
use rocm_otel_runtimes::{available, workspace};

use crate::machine::{MI210, MI300, Machine, NODES};

fn ids(topology: &Topology) -> Vec<(&str, Option<&str>)> {
    topology.gpus().iter().map(|gpu| (gpu.hw_id.as_str(), gpu.hw_parent.as_deref())).collect()
}

/// A real machine's topology, from `../shared/captures` beside the repository.
fn captured(name: &str) -> Option<Topology> {
    let archive = available(workspace::capture(&format!("{name}/topology.tar.gz")))?;
    let machine = Machine::new();
    let folder = machine.root().join("sys/class/kfd/kfd");
    assert!(
        Command::new("tar")
            .arg("-xzf")
            .arg(archive)
            .arg("--exclude=*_links")
            .arg("-C")
            .arg(folder)
            .status()
            .unwrap()
            .success()
    );
    for minor in 128..192 {
        machine.write(&format!("dev/dri/renderD{minor}"), "");
    }
    Some(machine.topology())
}

#[test]
fn a_real_mi210_host_has_eight_whole_gpus() {
    let Some(topology) = captured("kfd-mi210") else { return };
    let first = Gpu {
        node: 2,
        index: Some(0),
        hw_id: format!("GPU-{:016x}", 1_801_979_520_617_338_022_u64),
        hw_parent: None,
        pci_address: Some("0000:63:00.0".into()),
        arch: Some("gfx90a".into()),
        model: "AMD Instinct MI210".into(),
        render_minor: Some(128),
    };
    assert_eq!(topology.by_runtime_node(2), Some(&first));
    assert_eq!(topology.gpus().iter().map(Gpu::device_id).collect::<BTreeSet<_>>().len(), 8);
}

#[test]
fn real_mi300x_partitions_differ_in_id_and_share_their_parent() {
    let Some(topology) = captured("kfd-mi300x-cpx") else { return };
    let (ids, parents): (BTreeSet<_>, BTreeSet<_>) = ids(&topology).into_iter().unzip();
    assert_eq!((ids.len(), parents.len()), (63, 8));
    assert!(!parents.contains(&None));
    let gpu = topology.by_pci_address("0000:27:00.3").unwrap();
    assert_eq!((gpu.node, gpu.index, gpu.pci_address.as_deref()), (13, Some(11), Some("0000:27:00.0")));
    assert_eq!(gpu.hw_id, format!("GPU-{:016x}-p3", 2_472_748_907_779_728_154_u64));
}

#[test]
fn the_runtimes_numbers_skip_closed_gpus_and_the_index_does_not() {
    let machine = Machine::new();
    for node in 1..=4 {
        machine.gpu(node, MI210, node << 8, node.into());
    }
    machine.deny(1);
    machine.remove("dev/dri/renderD130");
    let topology = machine.topology();
    let found =
        [0, 1, 2, 3].map(|node| topology.by_runtime_node(node).map(|gpu| (gpu.node, gpu.index.unwrap())));
    assert_eq!(found, [None, Some((2, 1)), Some((4, 3)), None]);
}

#[test]
fn a_partition_keeps_its_id_when_a_container_sees_no_other() {
    let machine = Machine::new();
    machine.write("sys/bus/pci/devices/0000:05:00.0/current_compute_partition", "DPX\n");
    machine.write("sys/bus/pci/devices/0000:05:00.0/unique_id", "00000000000000aa\n");
    let expected =
        ["GPU-00000000000000aa-p0", "GPU-00000000000000aa-p1"].map(|id| (id, Some("GPU-00000000000000aa")));
    for (hidden, seen) in [(2, 0), (1, 1)] {
        std::fs::remove_dir_all(machine.root().join(format!("{NODES}/2"))).ok();
        machine.gpu(1, MI300, 0x500, 0x11);
        machine.gpu(2, MI300, 0x501, 0x22);
        assert_eq!(ids(&machine.topology()), expected);
        machine.deny(hidden);
        assert_eq!(ids(&machine.topology()), [expected[seen]]);
    }
}

#[test]
fn partitions_numbered_in_the_top_bits_are_told_apart_but_not_by_address() {
    let machine = Machine::new();
    machine.gpu(1, MI300, 0x500, 0);
    machine.gpu(2, MI300, 1 << 28 | 0x500, 0);
    let topology = machine.topology();
    let parent = Some("PCI-0000:05:00.0");
    assert_eq!(ids(&topology), [("PCI-0000:05:00.0-p0", parent), ("PCI-0000:05:00.0-p1", parent)]);
    assert_eq!(topology.by_pci_address("0000:05:00.0"), None);
}

#[test]
fn a_function_that_the_pci_bus_lacks_is_a_partition_on_any_chip() {
    let machine = Machine::new();
    machine.gpu(1, MI210, 0x500, 7);
    machine.gpu(2, MI210, 0x501, 7);
    machine.write("sys/bus/pci/devices/0000:05:00.0/mem_info_vram_total", "1\n");
    let parent = Some("GPU-0000000000000007");
    assert_eq!(
        ids(&machine.topology()),
        [("GPU-0000000000000007-p0", parent), ("GPU-0000000000000007-p1", parent)]
    );
}

#[test]
fn real_pci_functions_are_not_partitions() {
    for version in [MI210, MI300] {
        let machine = Machine::new();
        for function in 0..2 {
            machine.gpu(1 + function, version, 0x500 + function, 7);
            machine.write(&format!("sys/bus/pci/devices/0000:05:00.{function}/mem_info_vram_total"), "1\n");
        }
        assert_eq!(
            ids(&machine.topology()),
            [("GPU-0000000000000007", None), ("GPU-0000000000000007-f1", None)]
        );
    }
}

#[test]
fn the_model_is_the_boards_own_name_or_else_says_what_is_known() {
    let machine = Machine::new();
    machine.gpu(1, MI210, 0xc100, 0);
    machine.write("sys/bus/pci/devices/0000:c1:00.0/product_name", "Instinct\x1b MI210\n");
    machine.write(
        &format!("{NODES}/2/properties"),
        "simd_count 80\ngfx_target_version 110501\ndevice_id 5510\n",
    );
    let topology = machine.topology();
    assert_eq!(topology.by_pci_address("0000:C1:00.0").unwrap().model, "Instinct\u{fffd} MI210");
    assert_eq!(topology.gpus()[1].model, "AMD gfx1151 (device 0x1586)");
}

#[test]
fn nonsense_finds_no_gpu() {
    let machine = Machine::new();
    machine.gpu(1, MI210, 0x100, 1);
    machine.write(&format!("{NODES}/2/properties"), b"\xff\nsimd_count -1\nlocation_id");
    let topology = machine.topology();
    assert_eq!(topology.gpus().len(), 1);
    for address in ["", "0000:01:00", "0000:01:00.0.0", "0000:00:20.0", "ffffffffffffffffff:01:00.0"] {
        assert_eq!(topology.by_pci_address(address), None, "{address}");
    }
    assert!(Topology::read_under(&machine.root().join("absent")).gpus().is_empty());
}

#[test]
fn a_huge_file_is_read_in_part_and_gives_a_short_label() {
    let machine = Machine::new();
    machine.gpu(1, MI210, 0x100, 1);
    machine.write("sys/bus/pci/devices/0000:01:00.0/product_name", "x".repeat(3 << 20));
    assert_eq!(machine.topology().gpus()[0].model, "x".repeat(256));
}
