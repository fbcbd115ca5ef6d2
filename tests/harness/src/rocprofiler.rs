//! rocprofiler-sdk as a test sees it: a stand-in for each generation of its ABI, or a real one that
//! `ROCM_OTEL_TEST_SDK` names.

use std::collections::BTreeSet;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::OnceLock;
use std::{env, fs};

use rocm_otel_runtimes::{Release, available, tool, workspace};

use crate::hip::{make_once, programs, read};
use crate::{Hip, Run};

/// Real libraries, with colons between them. Each takes the place of its generation's stand-in.
const REAL_VARIABLE: &str = "ROCM_OTEL_TEST_SDK";

/// An SDK, and a real HIP for it to trace.
#[derive(Debug)]
pub struct Sdk<'a> {
    /// HIP 7.2 for SDK 1.x, and HIP 6.3 for the others.
    pub hip: &'a Hip,
    /// How its version begins: `0.4`, `0.5`, `0.6` or `1`.
    pub generation: &'static str,
    /// Its file.
    pub library: PathBuf,
    /// Whether it is AMD's.
    pub is_real: bool,
}

impl Sdk<'_> {
    /// Runs `body` on a generation, with the real SDK if there is one.
    pub fn test(generation: &'static str, body: impl FnOnce(&Sdk)) {
        match real().iter().find(|(version, _)| version.starts_with(&format!("{generation}."))) {
            Some((_, library)) => Hip::test(release(generation), |hip| {
                body(&Sdk { hip, generation, library: library.clone(), is_real: true })
            }),
            None => Self::test_stand_in(generation, body),
        }
    }

    /// Runs `body` on a generation's stand-in, for behaviour that a real SDK can't be made to show.
    pub fn test_stand_in(generation: &'static str, body: impl FnOnce(&Sdk)) {
        if available(tool::require("c++", "g++").map_err(|error| format!("{error:#}"))).is_some() {
            let library = stand_in(generation);
            Hip::test(release(generation), |hip| body(&Sdk { hip, generation, library, is_real: false }));
        }
    }

    /// Makes this SDK available to a run, as if ROCm had it, and registers the runtimes' tables with it on
    /// request.
    pub fn install(&self, run: Run) -> Run {
        run.preload(register(self.generation)).env("LD_LIBRARY_PATH", self.library.parent().unwrap())
    }

    /// The same, under `rocm-otel run FLAGS`.
    pub fn launch(&self, run: Run, flags: &[&str]) -> Run {
        self.install(run).launched(flags).env("ROCM_OTEL_EXIT_TIMEOUT", "60s")
    }
}

fn release(generation: &str) -> Release {
    if generation == "1" { Release::Experimental } else { Release::Conda }
}

/// The real libraries, with their versions as the command finds them.
fn real() -> &'static [(String, PathBuf)] {
    static REAL: OnceLock<Vec<(String, PathBuf)>> = OnceLock::new();
    let with_version = |library: PathBuf| {
        let answer = Run::rocm_otel().arg("probe-sdk").arg(&library).succeed().stdout;
        let numbers =
            answer.rsplit_once(r#"{"Ok":[["#).unwrap_or_else(|| panic!("{REAL_VARIABLE}: {answer}")).1;
        (numbers.replace(',', "."), library)
    };
    REAL.get_or_init(|| {
        env::var_os(REAL_VARIABLE).iter().flat_map(env::split_paths).map(with_version).collect()
    })
}

/// The stand-in's library for a generation.
pub fn stand_in(generation: &str) -> PathBuf {
    build_for(generation, "stand_in.cpp", "librocprofiler-sdk.so")
}

/// The stand-in for PyTorch's profiler, which uses the SDK that `KINETO_SDK` names.
pub fn kineto() -> PathBuf {
    build_for("1", "kineto.cpp", "libkineto.so")
}

fn build_for(generation: &str, source: &str, name: &str) -> PathBuf {
    let minor = generation.strip_prefix("0.").map_or("100", |minor| minor);
    let flags = ["-std=c++17", "-fvisibility=hidden", "-fno-exceptions", &format!("-DSDK_VERSION={minor}00")];
    build("c++", source, &flags, name)
}

/// A library to preload, which gives the runtimes' tables to a stand-in for the rocprofiler-register of a
/// generation. As in ROCm, that is only a dependency, so the bridge comes before it.
pub fn register(generation: &str) -> PathBuf {
    let kind = if generation == "1" { "-DKEEPS_TABLES" } else { "-UKEEPS_TABLES" };
    let register = build("cc", "register.c", &["-D_GNU_SOURCE", kind], "librocprofiler-register.so.0");
    build(
        "cc",
        "runtimes.c",
        &["-D_GNU_SOURCE", "-Wl,--no-as-needed", register.to_str().unwrap()],
        "libruntimes.so",
    )
}

/// A stand-in for HIP, from `tests/programs/layout/` with these `flags`. `compiler` is for C.
pub fn hip_stand_in(compiler: &str, flags: &[String]) -> PathBuf {
    let sources = ["hip-sys/src", "bridge/src/domains/hip"].map(|folder| workspace::root().join(folder));
    let sources = sources.iter().flat_map(|folder| fs::read_dir(folder).unwrap());
    let texts: Vec<_> = sources.filter_map(|file| fs::read_to_string(file.unwrap().path()).ok()).collect();
    let literals = texts.iter().flat_map(|text| text.split("(c\"hip").skip(1));
    let names: BTreeSet<_> =
        literals.filter_map(|rest| Some(format!("X(hip{})", rest.split_once('"')?.0))).collect();
    let names = format!("-DNAMES={}", String::from_iter(names));
    let unsupported = programs().join("layout/unsupported.c");
    let flags =
        flags.iter().map(String::as_str).chain(["-D_GNU_SOURCE", &names, unsupported.to_str().unwrap()]);
    build(compiler, "../layout/hip.c", &Vec::from_iter(flags), "libamdhip64.so.7")
}

/// These are built for the machine's own C library, since the command loads them too.
fn build(compiler: &str, source: &str, flags: &[&str], name: &str) -> PathBuf {
    let folder = programs().join("rocprofiler");
    let mut files: Vec<_> = fs::read_dir(&folder).unwrap().map(|file| file.unwrap().path()).collect();
    files.extend([programs().join("hip_api.h"), folder.join(source)]);
    files.sort();
    let mut hasher = DefaultHasher::new();
    (compiler, source, flags, files.iter().map(|file| read(file)).collect::<Vec<_>>()).hash(&mut hasher);
    let path = workspace::target_dir().join(format!("test-programs/sdk-{:016x}/{name}", hasher.finish()));
    make_once(path, |output: &Path| {
        let mut command = Command::new(compiler);
        command.args(["-O1", "-Wall", "-Werror", "-shared", "-fPIC", "-pthread"]).args(flags);
        command.arg(folder.join(source)).args(["-ldl", "-o"]).arg(output);
        command
    })
}

/// Makes tests such as `NAME::sdk_0_4` from each `fn NAME(sdk: &Sdk)`: for all generations, or for the oldest
/// and the newest.
#[macro_export]
macro_rules! on_each_sdk {
    (@ $name:ident $($test:ident $generation:literal)+) => {
        mod $name {$(
            #[test]
            fn $test() {
                $crate::Sdk::test($generation, super::$name);
            }
        )+}
    };
    (oldest and newest: $($name:ident),+ $(,)?) => {$(
        $crate::on_each_sdk!(@ $name sdk_0_4 "0.4" sdk_1 "1");
    )+};
    ($($name:ident),+ $(,)?) => {$(
        $crate::on_each_sdk!(@ $name sdk_0_4 "0.4" sdk_0_5 "0.5" sdk_0_6 "0.6" sdk_1 "1");
    )+};
}
