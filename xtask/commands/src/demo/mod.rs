//! `cargo xtask demo`: traces the `inference` example on whatever this machine has, and prints the report, which ends by
//! explaining the slow step.

pub mod jaeger;

use std::env;
use std::fs::{self, OpenOptions};
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, bail};
use rocm_otel_runtimes::workspace::{self, Binaries};
use rocm_otel_runtimes::{Release, Runtime, tool};

pub fn run() -> Result<()> {
    let hip = find_hip()?;
    let rocm_otel = Binaries::Product.build()?.join("rocm-otel");
    let inference = Binaries::Examples.build()?.join("inference");
    let folder = fresh_folder()?;
    let output = folder.join("telemetry");

    let mut traced = Command::new(&rocm_otel);
    // The run is short enough for the timeline to have every step.
    traced.args(["run", "--detail", "all", "--output"]).arg(&output);
    traced.arg("--").args(hip.command_line(&inference, &[]));
    // The executable, which would name the service, may be the runtime's loader.
    traced.env("OTEL_SERVICE_NAME", "inference");
    choose_gpus(&mut traced, &hip, &folder)?;
    tool::run(&mut traced)?;
    println!();
    tool::run(Command::new(&rocm_otel).arg("report").arg(&output))
}

/// Gives a command virtual GPUs unless there is a real one, and says what it runs on.
fn choose_gpus(traced: &mut Command, hip: &Runtime, folder: &Path) -> Result<()> {
    let gpu = match real_gpu() {
        Ok(()) => "this machine's own".to_owned(),
        Err(reason) => {
            use_virtual_gpu(traced, folder)?;
            format!("two virtual ones, since {reason}; they time kernels by grid size and compute nothing")
        }
    };
    println!("\nGPUs: {gpu}\nHIP:  {}\n", hip.description);
    Ok(())
}

fn find_hip() -> Result<Runtime> {
    if let Some(installed) = Runtime::installed() {
        return Ok(installed);
    }
    let mut reasons = String::new();
    for release in Release::ALL {
        match release.provide() {
            Ok(runtime) => return Ok(runtime),
            Err(error) => reasons += &format!("\n  {error:#}"),
        }
    }
    bail!(
        "the demo needs HIP. Install ROCm (set ROCM_PATH unless it is in /opt/rocm), or mend one of these:{reasons}"
    )
}

/// Succeeds if this user can use an AMD GPU, and otherwise says why not.
fn real_gpu() -> Result<()> {
    match OpenOptions::new().read(true).write(true).open("/dev/kfd") {
        Ok(_) => {}
        Err(error) if error.kind() == ErrorKind::NotFound => bail!("this machine has no AMD GPU"),
        Err(error) => bail!("/dev/kfd can't be opened ({error})"),
    }
    // The driver also lists CPUs, which have no SIMD units.
    let nodes = fs::read_dir("/sys/class/kfd/kfd/topology/nodes").into_iter().flatten().flatten();
    let mut properties = nodes.filter_map(|node| fs::read_to_string(node.path().join("properties")).ok());
    let is_gpu =
        |text: &String| text.lines().filter_map(|line| line.strip_prefix("simd_count ")).any(|n| n != "0");
    properties.find(is_gpu).map(drop).context("the amdgpu driver lists no GPU")
}

fn use_virtual_gpu(command: &mut Command, folder: &Path) -> Result<()> {
    let mut preloads = Binaries::VirtualGpu.build()?.join("libvirtual_gpu.so").into_os_string();
    if let Some(own) = env::var_os("LD_PRELOAD") {
        preloads.push(":");
        preloads.push(own);
    }
    command.env("LD_PRELOAD", preloads).env("VGPU_STATE_DIR", folder.join("virtual-gpu"));
    command.envs([("VGPU_GPUS", "2"), ("VGPU_KERNEL_NS", "8000"), ("VGPU_ITEM_PS", "3000")]);
    Ok(())
}

/// An earlier run's files would be summed into the report.
fn fresh_folder() -> Result<PathBuf> {
    let folder = workspace::target_dir().join("demo");
    match fs::remove_dir_all(&folder) {
        Err(error) if error.kind() != ErrorKind::NotFound => Err(error),
        _ => fs::create_dir_all(&folder),
    }
    .with_context(|| format!("can't make {} afresh", folder.display()))?;
    Ok(folder)
}
