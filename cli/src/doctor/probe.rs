//! Queries a library in a child process, since loading it can crash. This has the parent's and the child's code.

use std::ffi::{CStr, c_char, c_int, c_void};
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::Context;
use hip_sys::Runtime;
use libloading::Library;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::{Libraries, workload};
use crate::child;

/// The hidden subcommand.
pub const PROBE: &str = "probe-library";

#[derive(clap::Args)]
pub struct Probe {
    #[arg(value_parser = ["hip", "rccl", "workload"])]
    question: String,
    library: PathBuf,
}

#[derive(Serialize, Deserialize)]
pub struct HipAnswer {
    /// As `hipRuntimeGetVersion` gives it, or 0.
    pub version: c_int,
    pub gpus: c_int,
    /// Why there are no GPUs.
    pub error: Option<String>,
    /// The result of measuring the layout of its tracer callback, if it has a GPU.
    pub layout: Option<Result<LayoutAnswer, String>>,
}

#[derive(Serialize, Deserialize)]
pub struct LayoutAnswer {
    /// A clause that can follow "the layout".
    pub description: String,
    /// Whether it is measured, and all arguments can be read.
    pub is_complete: bool,
}

/// The command that starts the child for a `question`.
pub fn command(libraries: &Libraries, question: &str, library: &Path) -> Result<Command, String> {
    let mut command = libraries.child_for(library)?;
    command.args([PROBE, question, "--"]).arg(library);
    Ok(command)
}

/// Runs the child with tracing off, even in a shell that has evaluated `rocm-otel env`.
pub fn ask<T: DeserializeOwned>(libraries: &Libraries, question: &str, library: &Path) -> Result<T, String> {
    read(&child::run(command(libraries, question, library)?.env("ROCM_OTEL_SDK_DISABLED", "true"))?)
}

/// The child's answer, or why there is none.
pub fn read<T: DeserializeOwned>(output: &child::Output) -> Result<T, String> {
    output.answer().ok_or_else(|| format!("the process that loaded it ended with {}", output.failure()))?
}

impl Probe {
    /// Runs in the child.
    pub fn answer(&self) -> anyhow::Result<c_int> {
        child::answer(self.find_answer().map_err(|why| format!("{why:#}")))
    }

    fn find_answer(&self) -> anyhow::Result<serde_json::Value> {
        let library = open(&self.library)?;
        // SAFETY: each function is given the type that its library declares, and valid pointers.
        unsafe {
            let number = |name: &str| -> anyhow::Result<(c_int, c_int)> {
                let (ask, mut number) =
                    (library.get::<unsafe extern "C" fn(*mut c_int) -> c_int>(name.as_bytes())?, 0);
                Ok((ask(&mut number), number))
            };
            Ok(match &*self.question {
                "rccl" => number("ncclGetVersion")?.1.into(),
                "hip" => {
                    let ((_, version), (status, gpus)) =
                        (number("hipRuntimeGetVersion")?, number("hipGetDeviceCount")?);
                    let error = (status != 0).then(|| error_name(library, status));
                    let layout = (status == 0).then(|| measure(library, version));
                    let gpus = if status == 0 { gpus } else { 0 };
                    serde_json::to_value(HipAnswer { version, gpus, error, layout })?
                }
                _ => workload::run(library, &self.library)?.into(),
            })
        }
    }
}

/// Measures a HIP that has started on this thread, as the library will.
fn measure(hip: &Library, version: c_int) -> Result<LayoutAnswer, String> {
    // SAFETY: the symbol is taken only as an address.
    let address = unsafe { hip.get::<*const c_void>(b"hipGetDeviceCount") }.map_err(|why| why.to_string())?;
    let runtime = Runtime::containing(*address).map_err(|why| why.to_string())?;
    // SAFETY: this thread has made a whole call.
    let measured = unsafe {
        hip_sys::Probe::new(&runtime).measure(&runtime, rocm_otel_compat::layout_from_headers(version.into()))
    };
    let measured = measured.map_err(|why| why.to_string())?;
    let is_complete = measured.unmeasured.is_none() && measured.unread.is_empty();
    Ok(LayoutAnswer { description: measured.to_string(), is_complete })
}

/// Opens a library and never closes it, since ROCm's libraries do not survive that.
pub fn open(path: &Path) -> anyhow::Result<&'static Library> {
    // SAFETY: this process is there to run the library's constructors, and to crash if they do.
    Ok(Box::leak(Box::new(unsafe { Library::new(path) }.context("it can't be loaded")?)))
}

/// HIP's name for a status.
pub fn error_name(hip: &Library, status: c_int) -> String {
    // SAFETY: that is the function's type, and it gives a literal for any number.
    unsafe {
        match hip.get::<unsafe extern "C" fn(c_int) -> *const c_char>(b"hipGetErrorName") {
            Ok(name) => CStr::from_ptr(name(status)).to_string_lossy().into_owned(),
            Err(_) => format!("status {status}"),
        }
    }
}
