//! A folder that is laid out as `/opt/rocm` is, which is where frameworks look for ROCm's parts.

use std::env;
use std::ffi::OsString;
use std::fs::{self, Permissions};
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};
use std::process::Command;

use rocm_otel_harness::{Run, Runtime, available};
use rocm_otel_runtimes::{Framework, tool, workspace};
use tempfile::TempDir;

pub struct Installation {
    runtime: Runtime,
    folder: TempDir,
}

impl Installation {
    /// Has links to the HIP and the compiler library of `runtime`.
    pub fn of(runtime: &Runtime) -> Self {
        let installation = Self { runtime: runtime.clone(), folder: TempDir::new().unwrap() };
        fs::create_dir(installation.path("lib")).unwrap();
        installation.link("amdhip64", "libamdhip64.so");
        installation.link("amd_comgr", "libamd_comgr.so");
        installation
    }

    pub fn root(&self) -> &Path {
        self.folder.path()
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.root().join(name)
    }

    /// Gives one of the runtime's libraries another name.
    pub fn link(&self, library: &str, name: &str) {
        let file = self.runtime.library(library).unwrap_or_else(|| panic!("the runtime has no lib{library}"));
        symlink(file, self.path("lib").join(name)).unwrap();
    }

    /// Builds the library `name` from a source in `tests/programs/frameworks`.
    pub fn add_stand_in(&self, name: &str, arguments: &[&str]) {
        let mut cc = Command::new("cc");
        cc.current_dir(programs()).args(["-shared", "-fPIC", "-Wall", "-Werror"]).args(arguments);
        tool::capture(cc.arg(format!("-Wl,-soname,{name}")).arg("-o").arg(self.path("lib").join(name)))
            .unwrap();
    }

    /// Adds Debian's headers, and a stand-in for `hipcc`, which can't start on the machine's glibc. It only lists
    /// their folders, as `hipcc -E -v` does. Returns a `PATH` that has it.
    pub fn add_hipcc(&self) -> OsString {
        let usr = self.runtime.root.join("usr");
        symlink(usr.join("include"), self.path("include")).unwrap();
        fs::create_dir(self.path("bin")).unwrap();
        let script = format!(
            r#"#!/bin/sh
exec >&2
usr='{}'
echo '#include <...> search starts here:'
printf ' %s\n' "$usr"/lib/llvm-*/lib/clang/[0-9][0-9]/include/cuda_wrappers "$usr"/include/c++/* \
  "$usr"/include/x86_64-linux-gnu/c++/* "$usr"/lib/llvm-*/lib/clang/[0-9][0-9]/include \
  "$usr"/include/x86_64-linux-gnu "$usr"/include
echo 'End of search list.'
"#,
            usr.display()
        );
        fs::write(self.path("bin/hipcc"), script).unwrap();
        fs::set_permissions(self.path("bin/hipcc"), Permissions::from_mode(0o755)).unwrap();
        let inherited = env::var_os("PATH").unwrap_or_default();
        env::join_paths([self.path("bin")].into_iter().chain(env::split_paths(&inherited))).unwrap()
    }

    /// A run of a script in `tests/programs/frameworks`, or `None` if the test is skipped for want of `framework`.
    pub fn script(&self, framework: Framework, name: &str) -> Option<Run> {
        let python = available(framework.provide())?;
        let run = Run::command_line(self.runtime.command_line(&python, &[self.path("lib")]));
        Some(
            run.arg(programs().join(name))
                .env("PYTHONPYCACHEPREFIX", workspace::target_dir().join("pycache")),
        )
    }
}

fn programs() -> PathBuf {
    workspace::root().join("tests/programs/frameworks")
}
