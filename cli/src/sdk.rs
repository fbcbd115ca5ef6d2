//! Finds the machine's rocprofiler-sdk, and says which source a process would get.

use std::env;
use std::ffi::c_int;
use std::path::{Path, PathBuf};
use std::process::Command;

use rocm_otel_settings::Source;
use rocm_otel_source::{Choice, choose, hip_version};
use sdk_sys::{Sdk, Version};

use crate::child;

/// The hidden subcommand that tries a library.
pub const PROBE: &str = "probe-sdk";
/// ROCm's own variable for the SDK's file.
pub const LIBRARY_VARIABLE: &str = "ROCPROFILER_REGISTER_LIBRARY";
const NAMES: [&str; 3] = ["librocprofiler-sdk.so", "librocprofiler-sdk.so.1", "librocprofiler-sdk.so.0"];

/// The library's version, and where the loader found it.
type Answer = ([u32; 3], PathBuf);

/// An SDK that loads, and whose version is known.
#[derive(Clone, Debug)]
pub struct Installed {
    pub path: PathBuf,
    pub version: Version,
}

/// Where ROCm may be: the installation that the user names, the loader's path, and the usual place.
pub fn folders() -> Vec<PathBuf> {
    let named =
        env::var_os("ROCM_PATH").filter(|path| !path.is_empty()).map(|path| Path::new(&path).join("lib"));
    let searched = env::var_os("LD_LIBRARY_PATH").unwrap_or_default();
    let searched = env::split_paths(&searched).filter(|folder| !folder.as_os_str().is_empty());
    let usual = ["/opt/rocm/lib", "/usr/lib64", "/usr/lib/x86_64-linux-gnu", "/usr/lib"].map(PathBuf::from);
    named.into_iter().chain(searched).chain(usual).collect()
}

fn first_file(names: &[&str]) -> Option<PathBuf> {
    folders().iter().flat_map(|folder| names.iter().map(|name| folder.join(name))).find(|path| path.is_file())
}

/// The SDK's file, whether or not it will do.
pub fn file() -> Result<PathBuf, String> {
    let named = env::var_os(LIBRARY_VARIABLE).filter(|path| !path.is_empty()).map(PathBuf::from);
    named.or_else(|| first_file(&NAMES)).ok_or_else(|| {
        format!("there is no {} in $ROCM_PATH/lib, $LD_LIBRARY_PATH, /opt/rocm/lib or /usr, and {LIBRARY_VARIABLE} names none", NAMES[0])
    })
}

/// Loads the SDK in a child, as ROCm would in the program: that aborts the program if it fails.
pub fn find() -> Result<Installed, String> {
    let file = file()?;
    let output = env::current_exe()
        .map_err(|why| why.to_string())
        .and_then(|this| child::run(Command::new(this).args([PROBE, "--"]).arg(&file)))
        .map_err(|why| format!("can't try {}: {why}", file.display()))?;
    match output.answer::<Answer>() {
        Some(Err(why)) => Err(why),
        Some(Ok(([major, minor, patch], path))) if output.status.success() => {
            let path = std::path::absolute(&path).unwrap_or(path);
            Ok(Installed { path, version: Version { major, minor, patch } })
        }
        _ => Err(format!("{} crashes as it is loaded ({})", file.display(), output.status)),
    }
}

/// The child's side of [`find`].
pub fn answer_probe(library: &Path) -> anyhow::Result<c_int> {
    // SAFETY: this process is there to run the library's constructors, and to crash if they do.
    let answer: Result<Answer, _> =
        unsafe { Sdk::load(library) }.map_err(|why| why.to_string()).and_then(|sdk| {
            let Version { major, minor, patch } = sdk.version();
            let path = sdk.path().to_str().ok_or("its path is not UTF-8")?;
            Ok(([major, minor, patch], path.into()))
        });
    child::answer(answer)
}

/// The source that a program on the machine's own HIP gets. A process with another HIP decides anew, if it
/// has been given the SDK. `sdk` is [`find`], or its answer.
pub fn choice(asked: Source, sdk: impl FnOnce() -> Result<Installed, String>) -> Choice {
    let hip = first_file(&["libamdhip64.so", "libamdhip64.so.8", "libamdhip64.so.7", "libamdhip64.so.6"]);
    choose(asked, hip.as_deref().and_then(hip_version), |name| env::var_os(name), || sdk().map(drop))
}
