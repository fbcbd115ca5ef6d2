//! KFD's topology: one CPU node, then an MI210 node for each partition of each device.

use super::tree::Tree;
use crate::machine::{Machine, Node, PCI_DEVICE, PCI_VENDOR};

const ROOT: &str = "sys/devices/virtual/kfd/kfd/topology";
const SHADER_ARRAYS: u32 = 8;
const SIMDS_PER_ARRAY: u32 = 52;

pub fn add(tree: &mut Tree, machine: Machine) {
    tree.link("sys/class/kfd/kfd", "../../devices/virtual/kfd/kfd");
    tree.file(format!("{ROOT}/generation_id"), "1\n");
    tree.file(format!("{ROOT}/system_properties"), "platform_oem 0\nplatform_id 0\nplatform_rev 0\n");
    add_cpu(tree, machine);
    for node in machine.nodes() {
        add_gpu(tree, machine, node);
        add_link(tree, node.index, 0, node.index + 1);
        add_link(tree, 0, node.index + 1, 0);
    }
}

fn add_cpu(tree: &mut Tree, machine: Machine) {
    // SAFETY: `sysconf` has no preconditions.
    let system = |name| unsafe { libc::sysconf(name) };
    let cores = system(libc::_SC_NPROCESSORS_CONF);
    let bytes = system(libc::_SC_PHYS_PAGES) * system(libc::_SC_PAGESIZE);
    let links = machine.node_count();
    let mut file = |name: &str, content: &str| tree.file(format!("{ROOT}/nodes/0/{name}"), content);
    file("gpu_id", "0\n");
    file("name", "\n");
    file(
        "properties",
        &format!(
            "cpu_cores_count {cores}\nsimd_count 0\nmem_banks_count 1\ncaches_count 0\n\
             io_links_count {links}\np2p_links_count 0\ncpu_core_id_base 0\nsimd_id_base 0\n\
             max_waves_per_simd 0\nlds_size_in_kb 0\ngds_size_in_kb 0\nnum_gws 0\nwave_front_size 0\n\
             array_count 0\nsimd_arrays_per_engine 0\ncu_per_simd_array 0\nsimd_per_cu 0\n\
             max_slots_scratch_cu 0\ngfx_target_version 0\nvendor_id 0\ndevice_id 0\nlocation_id 0\n\
             domain 0\ndrm_render_minor 0\nhive_id 0\nnum_sdma_engines 0\nnum_sdma_xgmi_engines 0\n\
             num_sdma_queues_per_engine 0\nnum_cp_queues 0\nmax_engine_clk_ccompute 3000\n"
        ),
    );
    file(
        "mem_banks/0/properties",
        &format!("heap_type 0\nsize_in_bytes {bytes}\nflags 0\nwidth 72\nmem_clk_max 3200\n"),
    );
}

fn add_gpu(tree: &mut Tree, machine: Machine, node: Node) {
    let arrays = SHADER_ARRAYS / machine.partitions;
    let simds = arrays * SIMDS_PER_ARRAY;
    let (location, minor, unique_id) = (node.location_id(), node.render_minor(), node.device.unique_id());
    let bytes = machine.node_vram_bytes();
    let mut file =
        |name: &str, content: &str| tree.file(format!("{ROOT}/nodes/{}/{name}", node.index + 1), content);
    file("gpu_id", &format!("{}\n", node.gpu_id()));
    file("name", "aldebaran\n");
    file(
        "properties",
        &format!(
            "cpu_cores_count 0\nsimd_count {simds}\nmem_banks_count 1\ncaches_count 2\n\
             io_links_count 1\np2p_links_count 0\ncpu_core_id_base 0\nsimd_id_base 2147487744\n\
             max_waves_per_simd 8\nlds_size_in_kb 64\ngds_size_in_kb 0\nnum_gws 64\nwave_front_size 64\n\
             array_count {arrays}\nsimd_arrays_per_engine 1\ncu_per_simd_array 14\nsimd_per_cu 4\n\
             max_slots_scratch_cu 32\ngfx_target_version 90010\nvendor_id {PCI_VENDOR}\n\
             device_id {PCI_DEVICE}\nlocation_id {location}\ndomain 0\ndrm_render_minor {minor}\n\
             hive_id 0\nnum_sdma_engines 2\nnum_sdma_xgmi_engines 0\nnum_sdma_queues_per_engine 8\n\
             num_cp_queues 24\nmax_engine_clk_fcompute 1700\nlocal_mem_size 0\nfw_version 78\n\
             capability 8832\ndebug_prop 0\nsdma_fw_version 8\nunique_id {unique_id}\nnum_xcc 1\n\
             max_engine_clk_ccompute 3000\n"
        ),
    );
    file(
        "mem_banks/0/properties",
        &format!("heap_type 1\nsize_in_bytes {bytes}\nflags 0\nwidth 4096\nmem_clk_max 1600\n"),
    );
    for (level, kilobytes) in [(1, 16), (2, 8192)] {
        file(
            &format!("caches/{}/properties", level - 1),
            &format!(
                "processor_id_low 2147487744\nlevel {level}\nsize {kilobytes}\ncache_line_size 64\n\
                 cache_lines_per_tag 0\nassociation 0\nlatency 0\ntype 9\nsibling_map 1,0,0,0\n"
            ),
        );
    }
}

/// Adds the PCIe link that is number `index` among those of node `from`.
fn add_link(tree: &mut Tree, index: u32, from: u32, to: u32) {
    tree.file(
        format!("{ROOT}/nodes/{from}/io_links/{index}/properties"),
        format!(
            "type 2\nversion_major 0\nversion_minor 0\nnode_from {from}\nnode_to {to}\nweight 20\n\
             min_latency 0\nmax_latency 0\nmin_bandwidth 312\nmax_bandwidth 32000\n\
             recommended_transfer_size 0\nflags 1\n"
        ),
    );
}
