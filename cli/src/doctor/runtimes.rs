//! The releases of HIP, RCCL and rocprofiler-sdk, their known faults, and the source that follows from them.

use std::env;
use std::ffi::c_int;
use std::path::PathBuf;

use hip_sys::{Layout, Version};
use rocm_otel_settings::{Settings, Source};

use super::libraries::Library;
use super::probe::{self, HipAnswer};
use super::{Finding, Libraries};
use crate::sdk;

/// As `ncclGetVersion` numbers it: the first RCCL with a profiler plugin.
const RCCL_WITH_PLUGIN: c_int = 22_600;

/// `None` if there is no HIP to ask.
pub fn ask_hip(libraries: &Libraries) -> Option<Result<HipAnswer, String>> {
    Some(probe::ask(libraries, "hip", &libraries.find("amdhip64")?.path))
}

pub fn check(
    libraries: &Libraries,
    hip: Option<&Result<HipAnswer, String>>,
    settings: &Settings,
) -> Vec<Finding> {
    let missing = |name| {
        Finding::problem(
            format!("The command needs {name}, which is not found"),
            "Add its folder to LD_LIBRARY_PATH.",
        )
    };
    let mut found: Vec<_> = libraries.missing.iter().map(missing).collect();
    let version = match libraries.find("amdhip64").zip(hip) {
        Some((library, answer)) => check_hip(&library, answer, &mut found),
        None => {
            let advice = "Name ROCm's folder in ROCM_PATH, or give the command that brings its own: `rocm-otel doctor -- python`.";
            found.push(Finding::problem("No HIP was found", advice));
            None
        }
    };
    found.extend(check_rccl(libraries, version));
    found.extend(check_source(version, settings));
    found
}

fn check_hip(
    library: &Library,
    answer: &Result<HipAnswer, String>,
    found: &mut Vec<Finding>,
) -> Option<Version> {
    let place = format!("{}, {}", library.path.display(), library.origin);
    let told =
        answer.as_ref().ok().filter(|answer| answer.version > 0).map(|answer| Version::from(answer.version));
    let version = told.or_else(|| rocm_otel_source::hip_version(&library.path));
    let name = version.map_or("HIP".to_owned(), |version| format!("HIP {version}"));
    found.push(match answer {
        Ok(HipAnswer { gpus: 1, .. }) => Finding::fine(format!("{name} sees 1 GPU ({place})")),
        Ok(HipAnswer { gpus: gpus @ 2.., .. }) => Finding::fine(format!("{name} sees {gpus} GPUs ({place})")),
        Ok(HipAnswer { error, .. }) => Finding::problem(
            format!("{name} sees no GPU: {} ({place})", error.as_deref().unwrap_or("no error")),
            "See to the driver's findings above, and check that this release of ROCm supports the GPU.",
        ),
        Err(why) => Finding::problem(
            format!("{name} does not start: {why} ({place})"),
            "This is without tracing. Repair that installation, or name another in ROCM_PATH or LD_LIBRARY_PATH.",
        ),
    });
    let stored_packets = env::var("DEBUG_CLR_GRAPH_PACKET_CAPTURE").map_or(true, |value| value != "0");
    found.extend(version.and_then(|version| known_fault(version, stored_packets)));
    version
}

/// `docs/rocm-releases.md` has the evidence.
fn known_fault(version: Version, stored_packets: bool) -> Option<Finding> {
    let advice = "If the program replays graphs, set DEBUG_CLR_GRAPH_PACKET_CAPTURE=0.";
    Some(match (version.major, version.minor) {
        (6, 0..=3) if stored_packets => Finding::warning(
            "Under any tracer, this HIP can crash when graph replays are queued ahead",
            advice,
        ),
        (6, 4) if stored_packets => {
            Finding::warning("This HIP has to time every replay of a graph, whatever is sampled", advice)
        }
        (7, 0) => Finding::note("HIP 7.0 is supported on indirect evidence, which --self-test can confirm"),
        _ => return None,
    })
}

fn check_rccl(libraries: &Libraries, hip: Option<Version>) -> Vec<Finding> {
    let named = env::var_os("VLLM_NCCL_SO_PATH").filter(|path| !path.is_empty());
    let named =
        named.map(|path| Library { path: PathBuf::from(path), origin: "which VLLM_NCCL_SO_PATH names" });
    let Some(library) = named.or_else(|| libraries.find("rccl")) else {
        return vec![Finding::note("No RCCL was found, which only programs with collectives need")];
    };
    let place = format!("{}, {}", library.path.display(), library.origin);
    match probe::ask::<c_int>(libraries, "rccl", &library.path) {
        Ok(number) => {
            let name = format!("RCCL {}.{}.{} ({place})", number / 10_000, number / 100 % 100, number % 100);
            [Finding::fine(name)].into_iter().chain(known_rccl_fault(number, hip)).collect()
        }
        Err(why) => vec![Finding::warning(
            format!("RCCL does not start: {why} ({place})"),
            "If the program uses collectives, install the RCCL that belongs to its HIP.",
        )],
    }
}

fn known_rccl_fault(number: c_int, hip: Option<Version>) -> Option<Finding> {
    if number < RCCL_WITH_PLUGIN {
        return Some(Finding::warning(
            "This RCCL has no profiler plugin, so calls through dlsym or ctypes, such as vLLM's, are not seen as collectives",
            "For those, use ROCm 7.0 or later.",
        ));
    }
    hip.filter(|hip| !rocm_otel_source::takes_rccl_plugin(*hip)).map(|_| {
        Finding::warning(
            "The RCCL of ROCm 7.1.0 can crash under any profiler plugin, so calls through dlsym or ctypes are not seen as collectives",
            "Use ROCm 7.1.1 or later.",
        )
    })
}

fn check_source(hip: Option<Version>, settings: &Settings) -> Vec<Finding> {
    let installed = sdk::find();
    let mut found = vec![match (&installed, sdk::file()) {
        (Ok(sdk), _) => Finding::fine(format!("rocprofiler-sdk {} ({})", sdk.version, sdk.path.display())),
        (Err(why), Ok(_)) => Finding::warning(
            format!("rocprofiler-sdk can't be used: {why}"),
            format!("For counters or --source sdk, name another in {}.", sdk::LIBRARY_VARIABLE),
        ),
        (Err(_), Err(_)) => {
            Finding::note("No rocprofiler-sdk was found, which only counters and --source sdk need")
        }
    }];
    let choice = rocm_otel_source::choose(
        settings.source,
        hip,
        |name| env::var_os(name),
        || installed.clone().map(drop),
    );
    // `run` goes by the machine's HIP when it decides whether to give a program the SDK.
    let is_given =
        sdk::choice(settings.source, || installed.clone()).source == Source::Sdk || settings.wants_counters();
    let said = format!("The source is {}, because {}", choice.source, choice.reason);
    found.push(match choice.source {
        Source::Sdk if !is_given => Finding::problem(
            format!(
                "This command needs the source sdk, because {}, and `run` can't tell that beforehand",
                choice.reason
            ),
            "Give --source sdk.",
        ),
        Source::Hip if hip.is_some_and(|hip| Layout::of(hip).is_none()) => Finding::problem(
            format!("{said}, and it will trace nothing on this HIP"),
            "Use rocprofiler-sdk with --source sdk, a newer rocm-otel, or ROCm 6.0 to 7.2.",
        ),
        _ => Finding::fine(said),
    });
    found
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_faulty_releases_are_warned_of() {
        let warned = |finding: Option<Finding>| finding.is_some_and(|finding| finding.advice.is_some());
        let graphs = [
            (60_342_134, true),
            (60_342_134, false),
            (60_443_484, true),
            (70_051_831, true),
            (70_253_211, true),
        ];
        assert_eq!(
            graphs.map(|(hip, stored)| warned(known_fault(hip.into(), stored))),
            [true, false, true, false, false]
        );
        let rccl = [
            (22_203, 60_443_484),
            (22_606, 70_051_831),
            (22_707, 70_125_424),
            (22_707, 70_125_425),
            (22_707, 70_152_802),
        ];
        assert_eq!(
            rccl.map(|(rccl, hip)| warned(known_rccl_fault(rccl, Some(hip.into())))),
            [true, false, true, false, false]
        );
    }
}
