//! The HIP runtimes that can be had, and how a program is linked against one or started on it.

use std::env;
use std::ffi::OsString;
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};

use crate::debian::Selection;
use crate::{conda, debian, fat_binary};

const DEBIAN_LIBRARIES: &str = "usr/lib/x86_64-linux-gnu";

/// A release of HIP that the tests run on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Release {
    /// 6.3.3, from conda-forge.
    Hip6_3,
    /// 7.2.4, from Debian experimental.
    Hip7_2,
}

impl Release {
    /// Every release, oldest first.
    pub const ALL: [Self; 2] = [Self::Hip6_3, Self::Hip7_2];

    /// The version in full.
    pub const fn version(self) -> &'static str {
        match self {
            Self::Hip6_3 => "6.3.3",
            Self::Hip7_2 => "7.2.4",
        }
    }

    /// Returns this release with its hipRTC, downloading it unless it is in the cache.
    pub fn provide(self) -> Result<Runtime> {
        let version = self.version();
        let name = format!("hip-{version}");
        match self {
            Self::Hip6_3 => {
                let packages = [&format!("hip-runtime-amd={version}"), "rocm-device-libs"];
                let prefix = conda::install(&name, &packages, |prefix| {
                    ensure!(prefix.join("lib/libamdhip64.so.6").exists(), "conda installed no HIP 6");
                    Ok(())
                })?;
                let description = format!("HIP {version} from conda-forge");
                Ok(Runtime { description, libraries: prefix.join("lib"), root: prefix, loader: None })
            }
            Self::Hip7_2 => {
                let selection = Selection {
                    suite: "experimental",
                    packages: &["libamdhip64-7", "libhiprtc7", "libhiprtc-builtins7", "libroctx64-4"],
                    bare_packages: &["libamdhip64-dev", "libhsa-runtime-dev"],
                    required_version: Some(("libamdhip64-7", version)),
                };
                Runtime::from_debian(&name, format!("HIP {version} from Debian experimental"), &selection)
            }
        }
    }
}

/// A HIP runtime on this machine.
#[derive(Clone, Debug)]
pub struct Runtime {
    /// What it is and where it came from, for people.
    pub description: String,
    /// The folder that it was installed or unpacked into.
    pub root: PathBuf,
    /// The folder of its shared libraries.
    pub libraries: PathBuf,
    /// The dynamic loader of its own glibc, if it can't run on the machine's.
    pub loader: Option<PathBuf>,
}

impl Runtime {
    /// The machine's own ROCm, if it has both HIP and hipRTC.
    pub fn installed() -> Option<Self> {
        let roots = env::var_os("ROCM_PATH").map(PathBuf::from).into_iter();
        roots.chain(["/opt/rocm", "/usr"].map(PathBuf::from)).find_map(|root| {
            ["lib", "lib64", "lib/x86_64-linux-gnu"].into_iter().find_map(|folder| {
                let libraries = root.join(folder);
                let description = format!("the HIP installed in {}", libraries.display());
                let runtime = Self { description, root: root.clone(), libraries, loader: None };
                runtime.library("amdhip64").and(runtime.library("hiprtc")).map(|_| runtime)
            })
        })
    }

    /// RCCL 2.27.7 and its header, with a HIP 7.2.4 of its own, from Debian experimental.
    pub fn rccl() -> Result<Self> {
        let selection = Selection {
            suite: "experimental",
            packages: &["librccl1", "libamdhip64-7", "libhiprtc7", "libhiprtc-builtins7"],
            bare_packages: &["librccl-dev", "libamdhip64-dev"],
            required_version: Some(("librccl1", Release::Hip7_2.version())),
        };
        let root = debian::unpack_and("rccl-2.27.7-gfx90a", &selection, |root| {
            fat_binary::keep_only_gfx90a(&root.join(DEBIAN_LIBRARIES).join("librccl.so.1"))
        })?;
        Ok(Self::unpacked_in(root, "RCCL 2.27.7 from Debian experimental".into()))
    }

    /// llama.cpp with the HIP that it was built for, from Debian sid. It unpacks to 6 GB.
    pub fn llama_cpp() -> Result<Self> {
        let selection = Selection {
            suite: "sid",
            packages: &["llama.cpp-tools", "libggml0-backend-hip"],
            bare_packages: &[],
            required_version: None,
        };
        Self::from_debian("llama.cpp", "llama.cpp and HIP from Debian sid".into(), &selection)
    }

    fn from_debian(name: &str, description: String, selection: &Selection) -> Result<Self> {
        Ok(Self::unpacked_in(debian::unpack(name, selection)?, description))
    }

    fn unpacked_in(root: PathBuf, description: String) -> Self {
        let libraries = root.join(DEBIAN_LIBRARIES);
        Self { description, loader: Some(libraries.join("ld-linux-x86-64.so.2")), root, libraries }
    }

    /// The file of one of ROCm's libraries, such as `amdhip64` or `hiprtc`.
    pub fn library(&self, name: &str) -> Option<PathBuf> {
        let files = [".7", ".6", ".1", ""].map(|major| self.libraries.join(format!("lib{name}.so{major}")));
        files.into_iter().find(|file| file.exists())
    }

    /// Arguments for `cc` that make an executable run on this runtime with no wrapper and no variable, so
    /// that `/proc/self/exe` is the program and its children may be the machine's own programs.
    pub fn link_arguments(&self) -> Vec<String> {
        // Unlike RUNPATH, RPATH also serves the needs of other libraries, preloaded or opened later.
        let mut arguments = vec![
            format!("-Wl,--disable-new-dtags,-rpath,{}", self.libraries.display()),
            "-Wl,--allow-shlib-undefined".into(),
        ];
        arguments
            .extend(self.loader.iter().map(|loader| format!("-Wl,--dynamic-linker,{}", loader.display())));
        arguments
    }

    /// The command line that starts an already linked `program` on this runtime, with `more_libraries`
    /// searched too. Where the runtime has its own loader, `/proc/self/exe` is that loader.
    pub fn command_line(&self, program: &Path, more_libraries: &[PathBuf]) -> Vec<OsString> {
        let mut search_path = self.libraries.clone().into_os_string();
        let inherited =
            env::var_os("LD_LIBRARY_PATH").filter(|path| self.loader.is_none() && !path.is_empty());
        for folder in more_libraries.iter().map(OsString::from).chain(inherited) {
            search_path.push(":");
            search_path.push(folder);
        }
        match &self.loader {
            // LD_LIBRARY_PATH would hand this glibc to children that start on the machine's loader.
            Some(loader) => vec![loader.into(), "--library-path".into(), search_path, program.into()],
            None => {
                let mut assignment = OsString::from("LD_LIBRARY_PATH=");
                assignment.push(search_path);
                vec!["env".into(), assignment, program.into()]
            }
        }
    }
}
