//! Loads rocprofiler-sdk into a process that needs it, and registers the bridge as one of its tools.
//!
//! If an environment variable starts the SDK, it does so as the first GPU library loads. That shuts out every tool
//! that is loaded later, such as PyTorch's profiler. So the bridge starts it at the last moment: when HIP or ROCr
//! registers its table of functions, in the program's first call.

use std::env;
use std::ffi::{OsStr, OsString, c_void};
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;

use hip_sys::Runtime;
use rocm_otel_compat::{FORCE_LOAD, INSTALLED_SDK, REGISTER_LIBRARY, needs_sdk};
use rocm_otel_config::Settings;
use rocprofiler_sys::{Configure, FILE_NAMES, LoadError, Register, Sdk};

use super::tool;
use crate::os;
use crate::os::environ;
use crate::os::fork::is_forked;
use crate::os::guard::lock;

pub const NO_REGISTER: &str =
    "this ROCm is built without rocprofiler-register, and hides its calls from the SDK";
pub const USE_SOURCE_SDK: &str = "`--source sdk` brings it in from the start";

/// The SDK that the bridge has started, until rocprofiler-register has found it, which it does only once.
static STARTED: Mutex<Option<PathBuf>> = Mutex::new(None);
static HAS_TRIED: AtomicBool = AtomicBool::new(false);

/// Call it before `runtime` gives its table to `register`, and drop the result afterwards.
pub fn before_registration(
    register: &Register,
    runtime: &[u8],
    configure: Configure,
) -> Option<impl Drop + use<>> {
    // The compiler's table is registered as libraries load, which is too early. Other tables need no SDK yet
    // either, if rocprofiler-register keeps them for later.
    if matches!(runtime, b"hip" | b"hsa") || (runtime != b"hip_compiler" && !register.keeps_tables()) {
        os::uncancellable(|| join_if_needed(register, configure));
    }
    (!is_forked()).then(Variables::for_started_sdk)?
}

fn join_if_needed(register: &Register, configure: Configure) {
    let (settings, _) = Settings::read(|name| env::var_os(name));
    let is_needed = needs_sdk(&settings, |name| env::var_os(name)) && !is_forked();
    if is_needed
        && !tool::is_configured()
        && !rocm_otel_preload::is_second_copy()
        && !HAS_TRIED.swap(true, SeqCst)
    {
        let _ = find(register).and_then(|sdk| join(register, &sdk, configure)).map_err(tool::decline);
    }
}

/// Joins the SDK after a ROCr has started without being interposed, as under `RTLD_DEEPBIND`.
pub fn join_late(configure: Configure) {
    if let Some(register) = Register::of(std::ptr::null()).filter(|register| register.has_table(c"hsa")) {
        join_if_needed(&register, configure);
    }
}

/// The SDK that can still be given the table of a HIP which has just started.
pub fn find_for_running(hip: &Runtime) -> Result<(Register, Sdk), String> {
    let register = Register::of(hip.api_name as *const c_void).ok_or(NO_REGISTER)?;
    let sdk = find(&register)?;
    match register.keeps_tables() {
        true if register.has_table(c"hip") => Ok((register, sdk)),
        true => Err(NO_REGISTER.to_owned()),
        false => Err(format!("this ROCm can't start rocprofiler-sdk once HIP has started; {USE_SOURCE_SDK}")),
    }
}

/// Finds the SDK that belongs to the process's ROCm. A second copy, even a link to the same file, can abort the
/// process.
fn find(register: &Register) -> Result<Sdk, String> {
    let variable = |name| env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from);
    if variable("ROCPROFILER_REGISTER_ENABLED").is_some_and(|value| value == Path::new("0")) {
        return Err("ROCPROFILER_REGISTER_ENABLED=0 keeps ROCm from starting rocprofiler-sdk".to_owned());
    }
    // SAFETY: the SDK is made to be loaded into a running program.
    let load = |path: PathBuf| unsafe { Sdk::load(&path) };
    let beside = || {
        let neighbours = Runtime::paths().into_iter().chain([register.path().to_owned()]);
        neighbours
            .flat_map(|path| FILE_NAMES.map(|name| path.with_file_name(name)))
            .find(|path| path.is_file())
    };
    let is_there = |found: &Result<Sdk, LoadError>| !matches!(found, Err(LoadError::Loader(_)));
    let found = Sdk::loaded()
        .or_else(|| variable(REGISTER_LIBRARY).or_else(beside).or_else(|| variable(INSTALLED_SDK)).map(load))
        .or_else(|| FILE_NAMES.into_iter().map(|name| load(name.into())).find(is_there));
    let absent = "there is no rocprofiler-sdk in the process, beside its HIP or on the loader's path";
    found.ok_or(absent)?.map_err(|why| why.to_string())
}

/// Has `sdk` configure the bridge, and gives it the tables that were registered before.
pub fn join(register: &Register, sdk: &Sdk, configure: Configure) -> Result<(), String> {
    let variables = Variables::save();
    if let Err(why) = sdk.force_configure(configure) {
        return Err(format!(
            "rocprofiler-sdk {} has started and takes no more tools ({}); `rocm-otel run --source sdk` makes \
             rocm-otel one from the start",
            sdk.version(),
            why.name
        ));
    }
    variables.name(sdk.path());
    *lock(&STARTED) = Some(sdk.path().to_owned());
    // SAFETY: the variables name an SDK that is loaded.
    unsafe { register.propagate() };
    Ok(())
}

/// The two variables that make rocprofiler-register start the SDK, which the SDK also sets by itself. They are
/// put back when this is dropped, or a child process would start the SDK too early.
struct Variables([Option<OsString>; 2]);

impl Variables {
    const NAMES: [&str; 2] = [FORCE_LOAD, REGISTER_LIBRARY];

    fn save() -> Self {
        Self(Self::NAMES.map(env::var_os))
    }

    fn for_started_sdk() -> Option<Self> {
        let sdk = lock(&STARTED).take()?;
        let variables = Self::save();
        variables.name(&sdk);
        Some(variables)
    }

    fn name(&self, sdk: &Path) {
        Self::set([Some("1".as_ref()), Some(sdk.as_os_str())]);
    }

    fn set([force_load, library]: [Option<&OsStr>; 2]) {
        environ::set(&[(FORCE_LOAD, force_load), (REGISTER_LIBRARY, library)]);
    }
}

impl Drop for Variables {
    fn drop(&mut self) {
        Self::set(self.0.each_ref().map(Option::as_deref));
    }
}
