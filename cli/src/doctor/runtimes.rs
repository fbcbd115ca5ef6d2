//! The releases of HIP, RCCL and rocprofiler-sdk, their known faults, and the source that follows from them.

use std::env;
use std::ffi::c_int;
use std::path::PathBuf;

use hip_sys::Version;
use rocm_otel_compat::{HipQuirks, RcclQuirks};
use rocm_otel_config::{Settings, Source};

use super::libraries::Library;
use super::probe::{HipAnswer, LayoutAnswer};
use super::{Finding, Libraries, probe};
use crate::rocprofiler;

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
    let refusal = hip.and_then(|hip| hip.as_ref().ok()?.layout.as_ref()?.as_ref().err());
    found.extend(check_source(libraries, refusal.map(String::as_str), settings));
    found
}

fn check_hip(
    library: &Library,
    answer: &Result<HipAnswer, String>,
    found: &mut Vec<Finding>,
) -> Option<Version> {
    let place = format!("{}, {}", library.path.display(), library.origin);
    let version =
        answer.as_ref().ok().filter(|answer| answer.version > 0).map(|answer| Version::from(answer.version));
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
            "This is without tracing. Repair or reinstall the ROCm or the Python package that holds it.",
        ),
    });
    if let Ok(HipAnswer { layout: Some(Ok(LayoutAnswer { description, is_complete })), .. }) = answer {
        let said = format!("The layout of its tracer callback {description}");
        found.push(if *is_complete { Finding::fine(said) } else { Finding::note(said) });
    }
    if version.is_some_and(|version| HipQuirks::of(version).is_untested) {
        found.push(Finding::note(
            "This release is newer than any that rocm-otel has been run on; --self-test tries it",
        ));
    }
    version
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
    if !RcclQuirks::of(number.unsigned_abs()).takes_plugin {
        return Some(Finding::warning(
            "This RCCL has no profiler plugin, so unless it is AMD's build of ROCm 6.3 or later, calls through dlsym or ctypes, such as vLLM's, are not seen as collectives",
            "For those, use ROCm 7.0 or later.",
        ));
    }
    hip.filter(|hip| HipQuirks::of(*hip).rccl_crashes_with_plugin).map(|_| {
        Finding::warning(
            "The RCCL of ROCm 7.1.0 can crash under any profiler plugin, so it gets none, and less is known of its collectives",
            "Use ROCm 7.1.1 or later.",
        )
    })
}

/// The SDK that the process would take: that of its own ROCm, or else the machine's.
fn find_sdk(libraries: &Libraries) -> Option<Result<rocprofiler::Installed, String>> {
    let beside_hip = libraries.find("amdhip64").and_then(|hip| Some(hip.path.parent()?.to_owned()));
    rocprofiler::file(beside_hip.into_iter().chain(rocprofiler::folders()))
        .map(|file| rocprofiler::try_out(&file))
}

/// `refusal` says why HIP's tracer callback can't be used, if it can't.
fn check_source(libraries: &Libraries, refusal: Option<&str>, settings: &Settings) -> Vec<Finding> {
    const GET_SDK: &str = "Install the rocprofiler-sdk that belongs to this HIP.";
    let installed = find_sdk(libraries);
    let of_sdk = match &installed {
        Some(Ok(sdk)) => Finding::fine(format!("rocprofiler-sdk {} ({})", sdk.version, sdk.path.display())),
        Some(Err(why)) => Finding::warning(
            format!("rocprofiler-sdk can't be used: {why}"),
            "For counters or --source sdk, install the one that belongs to this HIP.",
        ),
        None => Finding::note("No rocprofiler-sdk was found, which only counters and --source sdk need"),
    };
    let sdk = installed.unwrap_or_else(|| Err("there is no rocprofiler-sdk".to_owned())).map(drop);
    let choice = rocm_otel_compat::choose(settings.source, |name| env::var_os(name), || sdk.clone());
    let said = format!("The source is {}, because {}", choice.source, choice.reason);
    let unusable = |why| format!("HIP's tracer callback can't be used: {why}");
    let of_source = match (choice.source, refusal, sdk) {
        (Source::Sdk, _, Err(why)) => Finding::problem(format!("{said}, but {why}"), GET_SDK),
        (Source::Hip, Some(why), Ok(())) if settings.source == Source::Auto => Finding::warning(
            format!("The source is sdk, because {}", unusable(why)),
            "Give --source sdk, which also works where the SDK can't join a HIP that has started.",
        ),
        (Source::Hip, Some(why), sdk) => Finding::problem(
            format!("Nothing will be traced, because {}", unusable(why)),
            if sdk.is_ok() { "Give --source sdk." } else { GET_SDK },
        ),
        (_, _, Err(why)) if settings.wants_counters() => {
            Finding::problem(format!("{said}, and there will be no counters, since {why}"), GET_SDK)
        }
        _ => Finding::fine(said),
    };
    vec![of_sdk, of_source]
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_faulty_releases_are_warned_of() {
        let warned = |finding: Option<Finding>| finding.is_some_and(|finding| finding.advice.is_some());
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
