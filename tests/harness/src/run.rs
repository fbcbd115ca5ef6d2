//! Describes a run of a program: on the virtual GPU, in a clean environment and a folder of its own.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::path::PathBuf;
use std::process::Command;
use std::time::Duration;
use std::{env, fs};

use rocm_otel_runtimes::workspace;

use crate::process::Folder;
use crate::{Finished, Receiver, Running, Transport, artifacts};

#[derive(Clone, Debug, PartialEq)]
enum Tracing {
    None,
    Preloaded,
    Launcher(Vec<OsString>),
}

/// A builder for a run of a program. By default it is untraced and has one virtual GPU.
///
/// A traced run that names no endpoint or folder writes to a folder of its own, which [`Finished::telemetry`]
/// reads. So no test sends to OTLP's default port.
#[derive(Clone, Debug)]
#[must_use]
pub struct Run {
    command_line: Vec<OsString>,
    variables: BTreeMap<OsString, OsString>,
    preloads: Vec<OsString>,
    current_dir: Option<PathBuf>,
    tracing: Tracing,
    virtual_gpu: bool,
    own_output: bool,
    timeout: Duration,
}

impl Run {
    /// A run of any program.
    pub fn new(program: impl AsRef<OsStr>) -> Self {
        Self::command_line([program])
    }

    /// A run of a program with its first arguments, as `Runtime::command_line` gives them.
    pub fn command_line(words: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Self {
        let run = Self {
            command_line: Vec::new(),
            variables: BTreeMap::new(),
            preloads: Vec::new(),
            current_dir: None,
            tracing: Tracing::None,
            virtual_gpu: true,
            own_output: true,
            timeout: Duration::from_secs(120),
        };
        run.args(words)
    }

    /// A run of the `rocm-otel` command with arguments of the test's choice.
    pub fn rocm_otel() -> Self {
        Self::new(artifacts::command())
    }

    /// Adds an argument.
    pub fn arg(self, argument: impl AsRef<OsStr>) -> Self {
        self.args([argument])
    }

    /// Adds arguments.
    pub fn args(mut self, arguments: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Self {
        self.command_line.extend(arguments.into_iter().map(|argument| argument.as_ref().to_owned()));
        self
    }

    /// Sets a variable, over the harness's own. Only `PATH` is inherited.
    pub fn env(mut self, name: &str, value: impl AsRef<OsStr>) -> Self {
        self.variables.insert(name.into(), value.as_ref().to_owned());
        self
    }

    /// Sets a variable, unless [`Run::env`] has already set it.
    pub fn env_or_keep(mut self, name: &str, value: &str) -> Self {
        self.variables.entry(name.into()).or_insert_with(|| value.into());
        self
    }

    /// Starts it in this folder, and not in an empty one.
    pub fn current_dir(self, folder: impl Into<PathBuf>) -> Self {
        Self { current_dir: Some(folder.into()), ..self }
    }

    /// Sets the number of virtual GPUs.
    pub fn gpus(self, count: u32) -> Self {
        self.env("VGPU_GPUS", count.to_string())
    }

    /// Makes each kernel take `base_ns`, and `item_ps` picoseconds more for each work-item along x.
    pub fn kernel_time(self, base_ns: u64, item_ps: u64) -> Self {
        self.env("VGPU_KERNEL_NS", base_ns.to_string()).env("VGPU_ITEM_PS", item_ps.to_string())
    }

    /// Makes kernels of this many blocks, as `hip_kernels.h` launches them, run until [`Running::release`] or
    /// the program's `release_stall()`.
    pub fn stall(self, blocks: u32) -> Self {
        self.env("VGPU_STALL_GRID", (blocks * 64).to_string())
    }

    /// Leaves the virtual GPU out.
    pub fn without_gpu(self) -> Self {
        Self { virtual_gpu: false, ..self }
    }

    /// Adds a library to `LD_PRELOAD`.
    pub fn preload(mut self, library: impl AsRef<OsStr>) -> Self {
        self.preloads.push(library.as_ref().to_owned());
        self
    }

    /// Traces it with `LD_PRELOAD=librocm_otel.so`.
    pub fn traced(self) -> Self {
        Self { tracing: Tracing::Preloaded, ..self }
    }

    /// Traces it with `rocm-otel run FLAGS -- PROGRAM`.
    pub fn launched(self, flags: &[&str]) -> Self {
        Self { tracing: Tracing::Launcher(flags.iter().map(OsString::from).collect()), ..self }
    }

    /// Sets `ROCM_OTEL_DETAIL`.
    pub fn detail(self, detail: &str) -> Self {
        self.env("ROCM_OTEL_DETAIL", detail)
    }

    /// Points the standard `OTEL_EXPORTER_OTLP_*` variables at a receiver.
    pub fn export_to(self, receiver: &Receiver, transport: Transport) -> Self {
        self.env("OTEL_EXPORTER_OTLP_ENDPOINT", receiver.endpoint())
            .env("OTEL_EXPORTER_OTLP_PROTOCOL", transport.protocol())
    }

    /// Names no destination, to see the launcher choose `./rocm-otel-out`.
    pub fn without_destination(self) -> Self {
        Self { own_output: false, ..self }
    }

    /// Sets how long it may take in all, before it is killed and the test fails. The default is two minutes.
    pub fn timeout(self, timeout: Duration) -> Self {
        Self { timeout, ..self }
    }

    /// Runs it to its end, which must be a success.
    #[track_caller]
    pub fn succeed(self) -> Finished {
        self.spawn().succeed()
    }

    /// Runs it to its end, whatever its status.
    #[track_caller]
    pub fn finish(self) -> Finished {
        self.spawn().finish()
    }

    /// Starts it, so that the test can interact with it.
    pub fn spawn(self) -> Running {
        let folder = Folder::new();
        let mut words = self.command_line.clone();
        let mut preloads = self.preloads.clone();
        match &self.tracing {
            Tracing::None => {}
            Tracing::Preloaded => {
                assert!(
                    self.own_output,
                    "only the launcher has a default destination that is the test's own"
                );
                preloads.push(artifacts::bridge().into());
            }
            Tracing::Launcher(flags) => {
                let launcher = [artifacts::command().into(), "run".into()];
                words = [&launcher[..], flags, &["--".into()], &words].concat();
            }
        }

        let mut command = Command::new(&words[0]);
        command
            .args(&words[1..])
            .current_dir(self.current_dir.clone().unwrap_or_else(|| folder.work()))
            .env_clear();
        command.env("PATH", env::var_os("PATH").unwrap_or_default());
        for (variable, name) in [("HOME", "home"), ("TMPDIR", "tmp")] {
            fs::create_dir(folder.join(name)).unwrap();
            command.env(variable, folder.join(name));
        }
        command.env("NCCL_SOCKET_IFNAME", "lo");
        // HIP 7.2 otherwise compiles its own kernels in each run, which is most of a short one.
        command.env("AMD_COMGR_CACHE_DIR", workspace::target_dir().join("comgr-cache"));
        if self.virtual_gpu {
            preloads.push(artifacts::virtual_gpu().into());
            fs::create_dir(folder.join("device")).unwrap();
            command.env("VGPU_LEDGER", folder.ledger()).env("VGPU_STATE_DIR", folder.join("device"));
        }
        if !preloads.is_empty() {
            command.env("LD_PRELOAD", preloads.join(OsStr::new(":")));
        }
        if self.tracing != Tracing::None && self.own_output && !self.names_a_destination() {
            command.env("ROCM_OTEL_OUTPUT", folder.output());
        }
        command.envs(&self.variables);
        Running::start(command, folder, self.timeout)
    }

    fn names_a_destination(&self) -> bool {
        let by_flag = |flag: &OsString| {
            ["--endpoint", "--output"].iter().any(|name| flag.to_string_lossy().starts_with(name))
        };
        let by_variable =
            |name: &OsString| name == "ROCM_OTEL_OUTPUT" || name.to_string_lossy().ends_with("_ENDPOINT");
        matches!(&self.tracing, Tracing::Launcher(flags) if flags.iter().any(by_flag))
            || self.variables.keys().any(by_variable)
    }
}
