//! A release of HIP as a test sees it, and the C programs of `tests/programs` built for it.

use std::collections::BTreeMap;
use std::fs;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::{Arc, Mutex, OnceLock};

use rocm_otel_runtimes::{HipVersion, Release, Runtime, available, tool, workspace};

use crate::Run;

/// A real HIP runtime.
#[derive(Debug)]
pub struct Hip {
    /// Which release it is.
    pub version: HipVersion,
    /// Where its files are.
    pub runtime: Runtime,
}

impl Hip {
    /// The HIP in `runtime`.
    pub fn new(runtime: Runtime) -> Self {
        Self { version: runtime.hip_version().expect("the name of HIP's file has no version"), runtime }
    }

    /// Whether it is older than a release.
    pub fn is_before(&self, major: u32, minor: u32) -> bool {
        (self.version.major, self.version.minor) < (major, minor)
    }

    /// Runs `body` on `release`, or skips the test if that release is unavailable.
    pub fn test(release: Release, body: impl FnOnce(&Hip)) {
        static PROVIDED: [OnceLock<Result<Hip, String>>; Release::ALL.len()] =
            [const { OnceLock::new() }; Release::ALL.len()];
        let provided = PROVIDED[release as usize].get_or_init(|| {
            let runtime = tool::require("cc", "gcc").and_then(|_| release.provide());
            runtime.map(Hip::new).map_err(|error| format!("{error:#}"))
        });
        if let Some(hip) = available(provided.as_ref()) {
            body(hip);
        }
    }

    /// The file of `libamdhip64`.
    pub fn library(&self) -> PathBuf {
        self.runtime.library("amdhip64").expect("the runtime has no libamdhip64")
    }

    /// Builds `tests/programs/NAME.c`, linked to HIP.
    pub fn program(&self, name: &str) -> Program {
        Program { path: self.build(name, "linked", &[self.library().display().to_string()]) }
    }

    /// As [`Self::program`], with more arguments for the compiler. A `name` that ends in `.cpp` is C++, and
    /// may lead out of the folder.
    pub fn program_with(&self, name: &str, arguments: &[String]) -> Program {
        Program {
            path: self.build(name, "linked", &[&[self.library().display().to_string()], arguments].concat()),
        }
    }

    /// Builds `tests/programs/NAME.c` without HIP, for a program that opens `HIP_LIBRARY` or never uses it.
    pub fn unlinked_program(&self, name: &str) -> Program {
        Program { path: self.build(name, "unlinked", &[]) }
    }

    /// Builds a program as [`Self::program_with`] does, linked to ROCr and not to HIP.
    pub fn hsa_program(&self, name: &str) -> Program {
        let rocr = self.runtime.library("hsa-runtime64").expect("the runtime has no ROCr");
        Program { path: self.build(name, "hsa", &[rocr.display().to_string()]) }
    }

    /// Builds `tests/programs/NAME.c` as a shared library that is linked to HIP, for a program to open.
    pub fn plugin(&self, name: &str) -> PathBuf {
        self.build(name, "plugin", &["-shared".into(), "-fPIC".into(), self.library().display().to_string()])
    }

    /// The code object of `tests/programs/kernels.hip`, compiled by this release's hipRTC.
    pub fn kernels(&self) -> PathBuf {
        self.kernels_of("kernels")
    }

    /// The same for `tests/programs/NAME.hip`.
    pub fn kernels_of(&self, name: &str) -> PathBuf {
        let source = programs().join(format!("{name}.hip"));
        let hiprtc = self.runtime.library("hiprtc").expect("the runtime has no libhiprtc");
        let compiler = self.compile("compile_kernels", "tool", &[hiprtc.display().to_string()]);
        let path = self.folder("kernels", (read(&source), &compiler)).join("kernels.hsaco");
        make_once(path, |output| {
            let mut command = Command::new(&compiler);
            command.arg(&source).arg(output).env_clear().env("AMD_COMGR_CACHE", "0");
            command
        })
    }

    fn build(&self, name: &str, kind: &str, arguments: &[String]) -> PathBuf {
        let defines = [
            format!("-DKERNELS_FILE={:?}", self.kernels()),
            format!("-DHIP_LIBRARY={:?}", self.library()),
            format!("-DHIP_MAJOR={}", self.version.major),
            format!("-DHIP_MINOR={}", self.version.minor),
        ];
        self.compile(name, kind, &[&defines, arguments].concat())
    }

    fn compile(&self, name: &str, kind: &str, arguments: &[String]) -> PathBuf {
        let (compiler, source) = match name.ends_with(".cpp") {
            true => ("c++", programs().join(name)),
            false => ("cc", programs().join(format!("{name}.c"))),
        };
        let api = workspace::root().join("api/c");
        let flags = ["-O1", "-g", "-Wall", "-Werror", "-D_GNU_SOURCE", "-pthread", "-Wl,--no-as-needed"];
        let arguments = [&flags.map(String::from)[..], &self.runtime.link_arguments(), arguments].concat();
        let mut headers: Vec<_> = [&programs(), &api]
            .iter()
            .flat_map(|folder| fs::read_dir(folder).unwrap())
            .map(|file| file.unwrap().path())
            .collect();
        headers
            .retain(|path| kind != "tool" && path.extension().is_some_and(|end| end == "h" || end == "hpp"));
        headers.sort();
        let inputs: Vec<_> = headers.iter().chain([&source]).map(|path| read(path)).collect();
        make_once(self.folder(kind, (inputs, &arguments)).join(source.file_stem().unwrap()), |output| {
            let mut command = Command::new(compiler);
            command.arg(&source).arg("-I").arg(&api).args(&arguments).args(["-ldl", "-o"]).arg(output);
            command
        })
    }

    /// A folder that is named by a hash of its file's inputs, so that the file is never stale.
    fn folder(&self, kind: &str, inputs: impl Hash) -> PathBuf {
        let mut hasher = DefaultHasher::new();
        inputs.hash(&mut hasher);
        let name = format!("{}-{kind}-{:016x}", self.version, hasher.finish());
        workspace::target_dir().join("test-programs").join(name)
    }
}

/// An executable that runs on its release of HIP by itself, with no wrapper or variable.
#[derive(Clone, Debug)]
pub struct Program {
    /// Its file, which has the name of its source.
    pub path: PathBuf,
}

impl Program {
    /// Begins to describe a run of it.
    pub fn run(&self) -> Run {
        Run::new(&self.path)
    }
}

pub(crate) fn programs() -> PathBuf {
    workspace::root().join("tests/programs")
}

pub(crate) fn read(path: &Path) -> Vec<u8> {
    fs::read(path).unwrap_or_else(|error| panic!("{}: {error}", path.display()))
}

/// Has a command write `path` unless it exists. Threads wait for each other; processes may both make it,
/// and a rename keeps that harmless.
pub(crate) fn make_once(path: PathBuf, command: impl FnOnce(&Path) -> Command) -> PathBuf {
    static MADE: Mutex<BTreeMap<PathBuf, Arc<OnceLock<()>>>> = Mutex::new(BTreeMap::new());
    let made = Arc::clone(MADE.lock().unwrap().entry(path.clone()).or_default());
    made.get_or_init(|| {
        if !path.exists() {
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            let partial = path.with_extension(std::process::id().to_string());
            tool::capture(&mut command(&partial)).unwrap_or_else(|error| panic!("{error:#}"));
            fs::rename(partial, &path).unwrap();
        }
    });
    path
}
