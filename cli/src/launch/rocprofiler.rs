//! The variables that put rocm-otel among rocprofiler-sdk's tools, whoever starts that. None of them starts it
//! or chooses its copy: the library does so in the process, which may bring one of its own.

use std::env;
use std::ffi::OsString;

use anyhow::{anyhow, ensure};
use rocm_otel_compat::{FORCE_LOAD, INSTALLED_SDK, needs_sdk};
use rocm_otel_config::{Settings, Source, var};

use super::library;
use crate::overrides::Overrides;
use crate::rocprofiler;

const TOOLS: &str = "ROCP_TOOL_LIBRARIES";
/// Without it, ROCr loads none of its own tools once the SDK has started.
const OLDER_TOOLS: &str = "HSA_TOOLS_ROCPROFILER_V1_TOOLS";

/// None unless the SDK is needed.
pub fn variables(overrides: &Overrides, settings: &Settings) -> anyhow::Result<Vec<(String, OsString)>> {
    if !needs_sdk(settings, |name| env::var_os(name)) {
        return Ok(Vec::new());
    }
    let asked_by = match settings {
        Settings { source: Source::Sdk, .. } => Some(var::SOURCE),
        _ if !settings.counters.is_empty() => Some(var::COUNTERS),
        _ if !settings.kernel_counters.is_empty() => Some(var::KERNEL_COUNTERS),
        _ => None,
    };
    let installed =
        rocprofiler::file(rocprofiler::folders()).map(|file| rocprofiler::try_out(&file)).transpose();
    if let Some(setting) = asked_by {
        let refusal =
            |why: &str| anyhow!("{}: it needs rocprofiler-sdk, but {why}", overrides.spelling(setting));
        // Unless it is named, the machine's may not be the one that the program gets.
        if let (Err(why), Some(_)) = (&installed, rocprofiler::named()) {
            return Err(refusal(why));
        }
        let is_off = env::var_os("ROCPROFILER_REGISTER_ENABLED").is_some_and(|value| value == "0");
        ensure!(!is_off, refusal("ROCPROFILER_REGISTER_ENABLED=0 keeps ROCm from starting it"));
    }

    let (tool, theirs) = (library::locate(library::SDK_TOOL)?, env::var_os(TOOLS).unwrap_or_default());
    let mut tools = library::append(&theirs, b":", &tool);
    // A list would start the SDK as the first GPU library loads, before PyTorch's profiler can join.
    let stays_unstarted = (tools == tool).then_some((FORCE_LOAD, "0"));
    // The SDK drops what follows the last colon.
    tools.push(":");
    let mut variables = vec![(TOOLS.to_owned(), tools)];
    variables.extend(installed.ok().flatten().map(|sdk| (INSTALLED_SDK.to_owned(), sdk.path.into())));
    for (name, value) in [(OLDER_TOOLS, "1")].into_iter().chain(stays_unstarted) {
        if env::var_os(name).is_none() {
            variables.push((name.to_owned(), value.into()));
        }
    }
    Ok(variables)
}
