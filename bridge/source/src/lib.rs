//! Chooses where a process's records come from. rocprofiler-sdk can't join a process later, so the command
//! asks before it starts one, and the library asks again with what it finds there.

#![forbid(unsafe_code)]
#![deny(clippy::unwrap_used, clippy::expect_used, clippy::panic, clippy::indexing_slicing)]

use std::ffi::OsString;
use std::path::Path;

use hip_sys::{Layout, Version};
use rocm_otel_settings::Source;

/// With this at 0, HIP 7.2 submits a graph's kernels one at a time. Its ROCr corrupts the heap when the SDK
/// intercepts them in batches.
pub const GRAPH_BATCHES: &str = "DEBUG_HIP_GRAPH_SEGMENT_SCHEDULING";

/// A source, and why.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Choice {
    /// Never [`Source::Auto`].
    pub source: Source,
    /// A clause that can follow "because".
    pub reason: String,
}

/// The source for a process that has `hip`, if that is known, and the variables that `lookup` gives.
/// `sdk` says why there is no rocprofiler-sdk, and is asked only if `auto` would prefer one.
pub fn choose(
    asked: Source,
    hip: Option<Version>,
    lookup: impl Fn(&str) -> Option<OsString>,
    sdk: impl FnOnce() -> Result<(), String>,
) -> Choice {
    let unknown = hip.filter(|version| Layout::of(*version).is_none());
    let obstacle = unknown
        .map(|Version { major, minor, .. }| {
            format!("the tracer callback of HIP {major}.{minor} is not known")
        })
        .or_else(|| rival(lookup));
    let (source, reason) = match (asked, obstacle) {
        (Source::Auto, None) => (Source::Hip, "it costs least, and nothing stands in its way".to_owned()),
        (Source::Auto, Some(obstacle)) => match sdk() {
            Ok(()) => (Source::Sdk, obstacle),
            Err(absent) => (Source::Hip, format!("{absent}, although {obstacle}")),
        },
        (asked, _) => (asked, "it was asked for".to_owned()),
    };
    Choice { source, reason }
}

/// Another profiler that the environment sets up, and that needs HIP's one slot.
fn rival(lookup: impl Fn(&str) -> Option<OsString>) -> Option<String> {
    let has = |name: &str, part: &str| {
        lookup(name).is_some_and(|value| !value.is_empty() && value.to_string_lossy().contains(part))
    };
    let rivals = [
        ("LD_PRELOAD", "libroctracer", "roctracer"),
        ("HSA_TOOLS_LIB", "libroctracer", "roctracer"),
        ("GPU_CLR_PROFILE_OUTPUT", "", "HIP's own profiler"),
    ];
    let (variable, _, rival) = rivals.into_iter().find(|(variable, part, _)| has(variable, part))?;
    Some(format!("{rival}, which {variable} asks for, needs HIP's one tracer slot"))
}

/// Whether the RCCL that comes with `hip` can be given a profiler plugin. With any, that of ROCm 7.1.0 crashes
/// in an all-to-all.
pub fn takes_rccl_plugin(hip: Version) -> bool {
    const LAST_BUILD_OF_7_1_0: u32 = 25_424;
    (hip.major, hip.minor) != (7, 1) || hip.patch > LAST_BUILD_OF_7_1_0
}

/// The version in the name of HIP's file, which is all that can be known before HIP starts.
pub fn hip_version(library: &Path) -> Option<Version> {
    version_in(library.canonicalize().ok()?.file_name()?.to_str()?)
}

fn version_in(file_name: &str) -> Option<Version> {
    let mut numbers = file_name.split_once(".so.")?.1.split(['.', '-']).map(str::parse);
    let (major, minor) = (numbers.next()?.ok()?, numbers.next()?.ok()?);
    Some(Version { major, minor, patch: numbers.next().and_then(Result::ok).unwrap_or(0) })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn auto(file_name: &str, variable: (&str, &str), sdk: Result<(), String>) -> Choice {
        let lookup = |name: &str| (name == variable.0).then(|| variable.1.into());
        choose(Source::Auto, version_in(file_name), lookup, || sdk)
    }

    #[test]
    fn auto_does_not_look_for_the_sdk_where_hips_callback_will_do() {
        for name in ["libamdhip64.so.6.3.42134", "libamdhip64.so.7.2.53211-1a2b", "libamdhip64.so.7", "hip"] {
            let choice = choose(Source::Auto, version_in(name), |_| None, || unreachable!("{name}"));
            assert_eq!(choice.source, Source::Hip, "{name}");
        }
    }

    #[test]
    fn auto_takes_the_sdk_for_an_unknown_hip_or_a_rival_and_names_which() {
        let unknown = auto("libamdhip64.so.7.13.0", ("", ""), Ok(()));
        assert!(unknown.source == Source::Sdk && unknown.reason.contains("HIP 7.13"), "{unknown:?}");
        let rival = auto("hip", ("LD_PRELOAD", "/a.so:/opt/libroctracer_tool.so"), Ok(()));
        assert!(rival.source == Source::Sdk && rival.reason.contains("LD_PRELOAD"), "{rival:?}");
        assert_eq!(auto("hip", ("GPU_CLR_PROFILE_OUTPUT", ""), Ok(())).source, Source::Hip);
    }

    #[test]
    fn auto_says_why_it_can_not_have_the_sdk() {
        let choice = auto("libamdhip64.so.8.0.1", ("", ""), Err("there is none".into()));
        assert!(choice.source == Source::Hip && choice.reason.starts_with("there is none, although"));
    }

    #[test]
    fn a_source_that_is_asked_for_stands() {
        let hip = version_in("libamdhip64.so.8.0.1");
        assert_eq!(choose(Source::Hip, hip, |_| None, || Ok(())).source, Source::Hip);
    }
}
