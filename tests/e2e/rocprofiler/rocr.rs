//! ROCr's calls, scratch memory and allocations, with the SDK as the source.

use rocm_otel_harness::{Sdk, Span, on_each_sdk};

use super::{FROM_SDK, scenario};
use crate::trace::checks::parent;

on_each_sdk!(scratch_is_under_the_same_launches, a_program_without_hip_has_its_kernels_and_calls_traced);
on_each_sdk!(oldest and newest: hsa_calls_are_under_their_hip_calls);

/// With `0` the SDK's callbacks report ROCr's events, and with `1` ROCr's own tables do.
const OLDER_TOOLS: &str = "HSA_TOOLS_ROCPROFILER_V1_TOOLS";

fn scratch_is_under_the_same_launches(sdk: &Sdk) {
    let describe = |flags, older_tools| {
        let run = scenario(sdk, "hsa_scenarios", "spills", flags).gpus(2).env("VGPU_SCRATCH", "1");
        let telemetry = run.env(OLDER_TOOLS, older_tools).succeed().telemetry();
        let line = |span: &Span| {
            let grid = parent(&telemetry, span).get("rocm.kernel.grid_size")?;
            let details = ["bytes", "use_once"].map(|key| span.get(&format!("rocm.scratch.{key}")));
            Some(format!("{} on {:?} for {grid}: {details:?}", span.name, span.gpu()))
        };
        let mut lines: Vec<_> = telemetry.of_type("scratch").into_iter().filter_map(line).collect();
        lines.sort();
        lines
    };
    let expected = describe(&["--source", "hip"][..], "1");
    assert!(expected.len() >= 7, "{expected:#?}");
    assert_eq!(describe(FROM_SDK, "1"), expected);
    assert_eq!(describe(FROM_SDK, "0"), expected);
}

fn hsa_calls_are_under_their_hip_calls(sdk: &Sdk) {
    for older_tools in ["0", "1"] {
        let flags = ["--source", "sdk", "--detail", "all", "--hsa-calls"];
        let run = scenario(sdk, "hsa_scenarios", "launches", &flags).arg("10").env(OLDER_TOOLS, older_tools);
        let telemetry = run.succeed().telemetry();
        let mut mallocs = telemetry.named("hipMalloc");
        mallocs.sort_by_key(|span| span.start);
        let mut inner = telemetry.children(mallocs[0]);
        inner.retain(|span| span.name == "hsa_amd_memory_pool_allocate");
        assert!(
            matches!(inner[..], [it] if it.text("rocm.api.domain") == "hsa" && it.error.is_none()),
            "{inner:?}"
        );
        let kernels = telemetry.of_type("kernel");
        assert!(
            kernels.len() == 10 && kernels.iter().all(|it| parent(&telemetry, it).name == "hipLaunchKernel")
        );
    }
}

fn a_program_without_hip_has_its_kernels_and_calls_traced(sdk: &Sdk) {
    let flags = ["--source", "sdk", "--detail", "all", "--hsa-calls"];
    let run = sdk.launch(sdk.hip.hsa_program("sdk_without_hip").run(), &flags);
    let telemetry = run.env(OLDER_TOOLS, "0").succeed().telemetry();
    let [kernel] = telemetry.of_type("kernel")[..] else { panic!("{}", telemetry.tree()) };
    assert_eq!((kernel.int("rocm.kernel.grid_size"), kernel.gpu()), (4096, Some(0)));
    let failed: Vec<_> = telemetry.spans.iter().filter(|span| span.error.is_some()).collect();
    assert!(matches!(failed[..], [it] if it.name == "hsa_amd_memory_pool_allocate"), "{failed:?}");
    // The SDK reports allocations from 0.6 on.
    let held = if ["0.6", "1"].contains(&sdk.generation) { 3 << 20 } else { 0 };
    assert_eq!(telemetry.total("rocm.memory.usage", &[("rocm.memory.type", "device")]), f64::from(held));
}
