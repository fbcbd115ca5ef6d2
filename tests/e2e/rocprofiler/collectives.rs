//! RCCL's calls through the SDK.

use rocm_otel_harness::{Rccl, Sdk};

use super::FROM_SDK;
use crate::collectives::spans::assert_rounds;

#[test]
fn each_collective_is_reported_once_whether_or_not_interposition_sees_it() {
    Sdk::test("1", |sdk| {
        Rccl::test(|rccl| {
            // Without the plugin, only the SDK sees calls to functions that were looked up with `dlsym`.
            for (run, plugin) in [(rccl.opened("collectives"), "false"), (rccl.linked("collectives"), "true")]
            {
                let run = sdk.launch(run.arg("devices"), FROM_SDK).env("ROCM_OTEL_RCCL_PLUGIN", plugin);
                assert_rounds(&run.succeed(), 4);
            }
        })
    });
}
