//! rocprofiler-sdk as a test sees it: a stand-in for each generation of its ABI, or a real one that
//! `ROCM_OTEL_TEST_SDK` names.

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

    /// Runs `body` on a generation's stand-in, for what only that can be made to do.
    pub fn test_stand_in(generation: &'static str, body: impl FnOnce(&Sdk)) {
        if available(tool::require("c++", "g++").map_err(|error| format!("{error:#}"))).is_some() {
            let library = stand_in(generation);
            Hip::test(release(generation), |hip| body(&Sdk { hip, generation, library, is_real: false }));
        }
    }

    /// Puts a run on a machine whose ROCm has this SDK, and hands it its tables when asked to.
    pub fn install(&self, run: Run) -> Run {
        run.preload(register()).env("ROCPROFILER_REGISTER_LIBRARY", &self.library)
    }

    /// The same, under `rocm-otel run FLAGS`.
    pub fn launch(&self, run: Run, flags: &[&str]) -> Run {
        self.install(run).launched(flags).env("ROCM_OTEL_EXIT_TIMEOUT", "60s")
    }
}

fn release(generation: &str) -> Release {
    if generation == "1" { Release::Hip7_2 } else { Release::Hip6_3 }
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
    let minor = generation.strip_prefix("0.").map_or("100", |minor| minor);
    let flags = ["-std=c++17", "-fvisibility=hidden", "-fno-exceptions", &format!("-DSDK_VERSION={minor}00")];
    build("c++", "stand_in.cpp", &flags, "librocprofiler-sdk.so")
}

/// The stand-in for rocprofiler-register.
pub fn register() -> PathBuf {
    build("cc", "register.c", &["-D_GNU_SOURCE"], "libregister.so")
}

/// These are built for the machine's own C library, since the command loads them too.
fn build(compiler: &str, source: &str, flags: &[&str], name: &str) -> PathBuf {
    let folder = programs().join("sdk");
    let mut files: Vec<_> = fs::read_dir(&folder).unwrap().map(|file| file.unwrap().path()).collect();
    files.push(programs().join("hip_api.h"));
    files.sort();
    let mut hasher = DefaultHasher::new();
    (flags, files.iter().map(|file| read(file)).collect::<Vec<_>>()).hash(&mut hasher);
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
