//! The ways in which releases of HIP, RCCL and rocprofiler-sdk behave differently.

use hip_sys::{Layout, StatusQuery, Version};

/// How a release of HIP behaves.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct HipQuirks {
    /// It is newer than any that the tests run, so its packets, doorbells and records may be of another form.
    pub is_untested: bool,
    /// It asks whether to time a stream's memory operations, as it does for a kernel.
    pub times_stream_operations: bool,
    /// After a kernel's fault, every call returns an error. Earlier releases abort.
    pub survives_gpu_faults: bool,
    /// It crashes if it times a graph's replay itself.
    pub crashes_timing_graphs: bool,
    /// It submits a graph's kernels in batches, which ROCr mishandles under rocprofiler-sdk.
    pub submits_graphs_in_batches: bool,
    /// A replay's completion handlers read the names of the graph's kernels.
    pub handlers_read_kernel_names: bool,
    /// A replay's completion handlers read the streams that HIP has made for the graph's branches.
    pub handlers_read_branch_streams: bool,
    /// It destroys the streams of a graph's branches without reporting their work.
    pub drops_records_of_branches: bool,
    /// Only a graph without branches has stored packets, which it submits without a timing query for each.
    pub stores_only_chains: bool,
    /// A completion handler can wait for a signal that has been given to later work, which is queued behind it.
    pub handlers_can_deadlock: bool,
    /// Synchronising a stream can deadlock with another thread's use of a memory pool, as by a graph that allocates.
    pub synchronize_can_deadlock: bool,
    /// It moves 2D and 3D copies to the GPU that has the memory, as it does linear ones.
    pub moves_pitched_copies: bool,
    /// It picks the GPU for a copy of virtual memory as it does for pinned memory.
    pub routes_virtual_memory_as_pinned: bool,
    /// `hipMemCreate` allocates on the current device, whichever its properties name.
    pub creates_memory_on_current_device: bool,
    /// The handle from `hipMemRetainAllocationHandle` keeps the memory allocated.
    pub retain_holds_memory: bool,
    /// `hipMemUnmap` of several mappings at once succeeds, and leaves them all.
    pub unmaps_one_mapping_only: bool,
    /// The RCCL that comes with it crashes in an all-to-all if it has any profiler plugin.
    pub rccl_crashes_with_plugin: bool,
}

impl HipQuirks {
    /// What is assumed of a HIP whose version is unknown.
    pub const UNKNOWN: Self = Self::of(Version { major: 7, minor: 0, patch: 0 });

    /// The quirks of `version`.
    pub const fn of(version: Version) -> Self {
        const LAST_BUILD_OF_7_1_0: u32 = 25_424;
        let release = (version.major, version.minor);
        let (is_hip_6, is_7_2) = (version.major < 7, matches!(release, (7, 2)));
        let (is_after_6_3, is_after_7_2) =
            (matches!(release, (6, 4..) | (7.., _)), matches!(release, (7, 3..) | (8.., _)));
        Self {
            is_untested: is_after_7_2,
            times_stream_operations: is_after_7_2,
            survives_gpu_faults: !is_hip_6,
            crashes_timing_graphs: is_hip_6,
            submits_graphs_in_batches: is_7_2,
            handlers_read_kernel_names: !is_hip_6,
            handlers_read_branch_streams: is_after_6_3,
            drops_records_of_branches: is_hip_6 && is_after_6_3,
            stores_only_chains: is_hip_6,
            handlers_can_deadlock: is_hip_6,
            synchronize_can_deadlock: !is_hip_6,
            moves_pitched_copies: is_after_6_3,
            routes_virtual_memory_as_pinned: is_hip_6,
            creates_memory_on_current_device: is_7_2,
            retain_holds_memory: is_after_7_2,
            unmaps_one_mapping_only: is_hip_6,
            rccl_crashes_with_plugin: matches!(release, (7, 1)) && version.patch <= LAST_BUILD_OF_7_1_0,
        }
    }
}

/// The layout of a release whose headers have been compared with the bindings, for a process in which no measurement
/// can be made. A wrong size would corrupt the application's stack.
pub fn layout_from_headers(version: Version) -> Option<Layout> {
    // HIP 6.4 can be told to keep errors as HIP 7 does. There `hipExtGetLastError` is right whichever bits are set.
    let previews_hip_7 =
        || std::env::var_os("DEBUG_HIP_7_PREVIEW").is_some_and(|it| !it.is_empty() && it != "0");
    let status_query = match (version.major, version.minor) {
        (6, 4) if previews_hip_7() => StatusQuery::ExtGetLastError,
        (6, 0..=4) => StatusQuery::PeekAtLastError,
        (7, 0..=2) => StatusQuery::ExtGetLastError,
        _ => return None,
    };
    Layout::new(hip_sys::API_DATA_BYTES, status_query)
}

/// How a release of RCCL behaves.
#[derive(Clone, Copy, Debug)]
pub struct RcclQuirks {
    /// It can load a profiler plugin.
    pub takes_plugin: bool,
    /// It takes versions of the plugin's interface after 4.
    pub takes_later_plugins: bool,
    /// It can trace its proxies with a plugin of its own, if there is no other.
    pub has_own_plugin: bool,
    /// It tells its plugin nothing of the collectives that take its DDA path.
    pub bypasses_plugin: bool,
}

impl RcclQuirks {
    /// The quirks of the release for which `ncclGetVersion` returns this number.
    pub fn of(release: u32) -> Self {
        let is_2_28 = release >= 22_800;
        Self {
            takes_plugin: release >= 22_600,
            takes_later_plugins: is_2_28,
            has_own_plugin: is_2_28,
            bypasses_plugin: is_2_28,
        }
    }
}

/// How a release of rocprofiler-sdk behaves.
#[derive(Clone, Copy, Debug)]
pub struct RocprofilerQuirks {
    /// ROCr corrupts the heap when it intercepts a graph's kernels in batches.
    pub overflows_on_graph_batches: bool,
    /// It comes with ROCm 7.0 to 7.13, so the HIP that it meets may be one that submits such batches.
    pub may_meet_graph_batches: bool,
    /// Counting a whole device takes `CAP_PERFMON`.
    pub device_counters_need_perfmon: bool,
    /// What it allocates for each correlation id and never frees, under glibc's allocator.
    pub leaked_bytes_per_call: u64,
}

impl RocprofilerQuirks {
    /// The quirks of `version`.
    pub fn of(rocprofiler_sys::Version { major, minor, patch }: rocprofiler_sys::Version) -> Self {
        Self {
            overflows_on_graph_batches: major >= 1,
            may_meet_graph_batches: major >= 1 && (major, minor, patch) < (1, 3, 2),
            device_counters_need_perfmon: (major, minor) >= (0, 6),
            leaked_bytes_per_call: if major >= 1 { 56 } else { 40 },
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_release_without_evidence_has_no_layout() {
        let layout = |(major, minor)| layout_from_headers(Version { major, minor, patch: 0 });
        assert_eq!([(0, 0), (5, 7), (6, 5), (7, 3), (7, 12), (8, 0)].map(layout), [None; 6]);
        assert!([(6, 0), (6, 4), (7, 2)].map(layout).iter().all(Option::is_some));
    }

    #[test]
    fn a_later_major_release_is_untested_and_has_no_fault_of_one_release() {
        let of = |major, minor| HipQuirks::of(Version { major, minor, patch: 0 });
        assert_eq!(
            [of(6, 4), of(7, 2), of(7, 3), of(8, 0)].map(|it| it.is_untested),
            [false, false, true, true]
        );
        assert_eq!([of(8, 1), of(8, 2)], [of(7, 3); 2]);
    }
}
