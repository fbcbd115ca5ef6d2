//! The real RCCL as a test sees it, and the programs of `tests/programs` that use it.

use std::path::PathBuf;
use std::sync::OnceLock;

use rocm_otel_runtimes::{Python, Runtime, available, tool, workspace};

use crate::{Hip, Run};

/// HIP copies RCCL's 120 MB of code a dozen times as it loads it. With these, the copies reuse their pages,
/// where faulting in new ones would take most of a run's time.
const KEEP_FREED_MEMORY: &str = "glibc.malloc.hugetlb=1:glibc.malloc.arena_max=1:glibc.malloc.mmap_max=0:\
    glibc.malloc.trim_threshold=0x100000000";

/// Debian experimental's RCCL, on its own HIP.
///
/// Its runs have two GPUs, on which a collective's kernels wait for each other. `rccl.h` gives a program
/// ranks in processes of their own or in one.
#[derive(Debug)]
pub struct Rccl {
    /// The HIP that it runs on.
    pub hip: Hip,
}

impl Rccl {
    /// Runs `body`, or skips the test if RCCL is unavailable.
    pub fn test(body: impl FnOnce(&Rccl)) {
        static PROVIDED: OnceLock<Result<Rccl, String>> = OnceLock::new();
        let provided = PROVIDED.get_or_init(|| {
            let runtime = tool::require("cc", "gcc").and_then(|_| Runtime::rccl());
            runtime.map(|runtime| Rccl { hip: Hip::new(runtime) }).map_err(|error| format!("RCCL: {error:#}"))
        });
        if let Some(rccl) = available(provided.as_ref()) {
            body(rccl);
        }
    }

    /// The file of `librccl`, which a run finds in `RCCL_LIBRARY`.
    pub fn library(&self) -> PathBuf {
        self.hip.runtime.library("rccl").expect("the runtime has no librccl")
    }

    /// A run of `tests/programs/NAME.c`, linked to RCCL.
    pub fn linked(&self, name: &str) -> Run {
        self.prepare(self.hip.program_with(name, &[self.library().display().to_string()]).run())
    }

    /// A run of `tests/programs/NAME.c`, in which `NCCL(function)` opens RCCL and looks the function up.
    pub fn opened(&self, name: &str) -> Run {
        self.prepare(self.hip.program_with(name, &["-DOPEN_RCCL".into()]).run())
    }

    /// A run of `tests/programs/NAME.py`, or `None` if the test is skipped because Python is unavailable.
    pub fn script(&self, name: &str) -> Option<Run> {
        let python = available(Python::provide())?;
        let run = Run::command_line(self.hip.runtime.command_line(&python.tool("python"), &[]))
            .arg(workspace::root().join(format!("tests/programs/{name}.py")))
            .env("PYTHONPATH", &python.path)
            .env("PYTHONDONTWRITEBYTECODE", "1");
        Some(self.prepare(run))
    }

    /// Gives any run what RCCL needs on the virtual GPU.
    pub fn prepare(&self, run: Run) -> Run {
        run.gpus(2)
            .env("RCCL_LIBRARY", self.library())
            // In the run's working directory, so that it is new.
            .env("VGPU_PEERS", "vgpu-peers")
            .env("NCCL_P2P_DISABLE", "1")
            .env("NCCL_IB_DISABLE", "1")
            .env("NCCL_RAS_ENABLE", "0")
            .env("GLIBC_TUNABLES", KEEP_FREED_MEMORY)
    }
}

/// `rccl_stand_in.c`, which behaves as the source of RCCL after ROCm 7.2 does, with `direct_collectives.c` on it.
#[derive(Debug)]
pub struct RcclStandIn<'a> {
    hip: &'a Hip,
    /// Its file.
    pub library: PathBuf,
}

impl<'a> RcclStandIn<'a> {
    /// As AMD builds it.
    pub fn with_register(hip: &'a Hip) -> Self {
        Self::build(hip, &["-DREGISTER".into(), hip.plugin("rccl_register").display().to_string()])
    }

    /// As distributions build it.
    pub fn without_register(hip: &'a Hip) -> Self {
        Self::build(hip, &[])
    }

    fn build(hip: &'a Hip, more: &[String]) -> Self {
        let kernels = format!("-DRCCL_KERNELS={:?}", hip.kernels_of("rccl_kernels"));
        let flags = ["-shared", "-fPIC", "-Wl,-rpath,$ORIGIN", &kernels].map(String::from);
        Self { hip, library: hip.program_with("rccl_stand_in", &[&flags, more].concat()).path }
    }

    /// A run that is linked to it.
    pub fn linked(&self) -> Run {
        self.run(self.library.display().to_string())
    }

    /// A run that opens it, and looks its functions up.
    pub fn opened(&self) -> Run {
        self.run("-DOPEN_RCCL".into())
    }

    fn run(&self, argument: String) -> Run {
        self.hip
            .program_with("direct_collectives", &[argument])
            .run()
            .gpus(2)
            .env("RCCL_LIBRARY", &self.library)
    }
}
