//! Chooses the source of a process's records. The launcher chooses before it starts a process, and the library chooses
//! again from what it finds inside.

use std::ffi::OsString;

use rocm_otel_config::{Settings, Source};

/// With this at 0, HIP 7.2 submits a graph's kernels one at a time. Its ROCr corrupts the heap when the SDK
/// intercepts them in batches.
pub const GRAPH_BATCHES: &str = "DEBUG_HIP_GRAPH_SEGMENT_SCHEDULING";

/// ROCm's variable for the SDK's file. Setting it starts the SDK, unless [`FORCE_LOAD`] is 0.
pub const REGISTER_LIBRARY: &str = "ROCPROFILER_REGISTER_LIBRARY";
/// Whether ROCm starts the SDK although it sees no tool's symbol.
pub const FORCE_LOAD: &str = "ROCPROFILER_REGISTER_FORCE_LOAD";
/// The path of the SDK that the launcher has found, for a process that has none of its own.
pub const INSTALLED_SDK: &str = "_ROCM_OTEL_SDK_LIBRARY";

/// A source, and why.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Choice {
    /// Never [`Source::Auto`].
    pub source: Source,
    /// A clause that can follow "because".
    pub reason: String,
}

/// The source for a process whose environment `lookup` reads. The layout measurement may still change it. `sdk` fails
/// with the reason why there is no rocprofiler-sdk, and is called only if `auto` would prefer one.
pub fn choose(
    asked: Source,
    lookup: impl Fn(&str) -> Option<OsString>,
    sdk: impl FnOnce() -> Result<(), String>,
) -> Choice {
    let (source, reason) = match (asked, competing_profiler(lookup)) {
        (Source::Auto, None) => (Source::Hip, "it costs least, and nothing stands in its way".to_owned()),
        (Source::Auto, Some(obstacle)) => match sdk() {
            Ok(()) => (Source::Sdk, obstacle),
            Err(absent) => (Source::Hip, format!("{absent}, although {obstacle}")),
        },
        (asked, _) => (asked, "it was asked for".to_owned()),
    };
    Choice { source, reason }
}

/// Whether the SDK is wanted from the start. It is otherwise left alone: merely starting it has its hazards.
pub fn needs_sdk(settings: &Settings, lookup: impl Fn(&str) -> Option<OsString>) -> bool {
    let is_source = choose(settings.source, lookup, || Ok(())).source == Source::Sdk;
    !settings.disabled && (is_source || settings.wants_counters())
}

/// Another profiler that the environment sets up, and that needs HIP's one slot.
fn competing_profiler(lookup: impl Fn(&str) -> Option<OsString>) -> Option<String> {
    let has = |name: &str, part: &str| {
        lookup(name).is_some_and(|value| !value.is_empty() && value.to_string_lossy().contains(part))
    };
    let profilers = [
        ("LD_PRELOAD", "libroctracer", "roctracer"),
        ("HSA_TOOLS_LIB", "libroctracer", "roctracer"),
        ("GPU_CLR_PROFILE_OUTPUT", "", "HIP's own profiler"),
    ];
    let (variable, _, profiler) = profilers.into_iter().find(|(variable, part, _)| has(variable, part))?;
    Some(format!("{profiler}, which {variable} asks for, needs HIP's one tracer slot"))
}

#[cfg(test)]
mod tests {
    use super::*;

    const ROCTRACER: (&str, &str) = ("LD_PRELOAD", "/a.so:/opt/libroctracer_tool.so");

    fn choice(asked: Source, variable: (&str, &str), sdk: Result<(), String>) -> Choice {
        choose(asked, |name| (name == variable.0).then(|| variable.1.into()), || sdk)
    }

    #[test]
    fn auto_does_not_look_for_the_sdk_where_hips_callback_will_do() {
        assert_eq!(choose(Source::Auto, |_| None, || unreachable!()).source, Source::Hip);
    }

    #[test]
    fn auto_takes_the_sdk_beside_another_profiler_and_names_it() {
        let chosen = choice(Source::Auto, ROCTRACER, Ok(()));
        assert!(chosen.source == Source::Sdk && chosen.reason.contains("LD_PRELOAD"), "{chosen:?}");
        assert_eq!(choice(Source::Auto, ("GPU_CLR_PROFILE_OUTPUT", ""), Ok(())).source, Source::Hip);
    }

    #[test]
    fn auto_says_why_it_can_not_have_the_sdk() {
        let choice = choice(Source::Auto, ROCTRACER, Err("there is none".into()));
        assert!(choice.source == Source::Hip && choice.reason.starts_with("there is none, although"));
    }

    #[test]
    fn a_source_that_is_asked_for_stands() {
        assert_eq!(choice(Source::Hip, ROCTRACER, Ok(())).source, Source::Hip);
    }
}
