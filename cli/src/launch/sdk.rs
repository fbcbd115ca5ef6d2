//! The variables that make ROCm start rocprofiler-sdk, with rocm-otel among its tools.

use std::cell::LazyCell;
use std::env;
use std::ffi::OsString;
use std::ops::Range;

use anyhow::{anyhow, ensure};
use rocm_otel_settings::{Settings, Source, var};
use rocm_otel_source::GRAPH_BATCHES;
use sdk_sys::Version;

use super::library;
use crate::given::Given;
use crate::sdk;

const TOOLS: &str = "ROCP_TOOL_LIBRARIES";
/// Without it, ROCr loads none of its own tools once the SDK has started.
const OLDER_TOOLS: &str = "HSA_TOOLS_ROCPROFILER_V1_TOOLS";
/// The SDKs that come with ROCm 7.0 to 7.13, which a HIP 7.2 may find.
const MAY_OVERFLOW: Range<Version> =
    Version { major: 1, minor: 0, patch: 0 }..Version { major: 1, minor: 3, patch: 2 };

/// None unless the SDK is needed: merely starting it has its hazards.
pub fn variables(given: &Given, settings: &Settings) -> anyhow::Result<Vec<(String, OsString)>> {
    let found = LazyCell::new(sdk::find);
    let needed_by = match settings {
        Settings { disabled: true, .. } => return Ok(Vec::new()),
        _ if sdk::choice(settings.source, || found.clone()).source == Source::Sdk => var::SOURCE,
        _ if !settings.counters.is_empty() => var::COUNTERS,
        _ if !settings.kernel_counters.is_empty() => var::KERNEL_COUNTERS,
        _ => return Ok(Vec::new()),
    };
    let refusal = |why: &str| anyhow!("{}: it needs rocprofiler-sdk, but {why}", given.spelling(needed_by));
    let installed = found.clone().map_err(|why| refusal(&why))?;
    let is_off = env::var_os("ROCPROFILER_REGISTER_ENABLED").is_some_and(|value| value == "0");
    ensure!(!is_off, refusal("ROCPROFILER_REGISTER_ENABLED=0 keeps ROCm from starting it"));

    let tool = library::locate(library::SDK_TOOL)?;
    let mut tools = library::append(&env::var_os(TOOLS).unwrap_or_default(), b":", &tool);
    // The SDK drops what follows the last colon.
    tools.push(":");
    // A ROCm that can't find the SDK aborts, and one that a Python package has brought may have none.
    let mut variables =
        vec![(TOOLS.to_owned(), tools), (sdk::LIBRARY_VARIABLE.to_owned(), installed.path.into())];
    let batches = MAY_OVERFLOW.contains(&installed.version).then_some((GRAPH_BATCHES, "0"));
    for (name, value) in [(OLDER_TOOLS, "1")].into_iter().chain(batches) {
        if env::var_os(name).is_none() {
            variables.push((name.to_owned(), value.into()));
        }
    }
    Ok(variables)
}
