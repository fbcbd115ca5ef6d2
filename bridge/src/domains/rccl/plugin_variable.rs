//! Makes RCCL load this library as its profiler plugin, which only an environment variable can do. The variable is
//! set when HIP starts: that is before RCCL reads it, and does not affect processes that use no GPU.

use std::env;
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use rccl_sys::Route;
use rocm_otel_compat::RcclQuirks;
use rocm_otel_preload::{Object, read_file};

use super::users_plugin::UsersPlugin;
use crate::os::environ;
use crate::state::Bridge;

const PLUGIN: &str = "NCCL_PROFILER_PLUGIN";
/// Saves the user's value of that variable, for this process and for those that inherit its environment.
const SAVED_PLUGIN: &str = "_ROCM_OTEL_NCCL_PROFILER_PLUGIN";
/// The name by which RCCL looks for the plugin in the process's global scope.
pub const STATIC_PLUGIN: &str = "STATIC_PLUGIN";
/// RCCL cuts a longer name short.
const MAX_NAME_LEN: usize = 254;
const MAX_FILE_SIZE: u64 = 1 << 20;

static WITHDRAWN: AtomicBool = AtomicBool::new(false);

fn own_name() -> Option<OsString> {
    let path = std::path::absolute(Object::containing(own_name as *const _)?.path()).ok()?.into_os_string();
    Some(if path.len() > MAX_NAME_LEN { STATIC_PLUGIN.into() } else { path })
}

/// Whether this library has set the variable, in this process or in an ancestor.
pub fn is_offered() -> bool {
    let is_own = |name: OsString| {
        name == STATIC_PLUGIN
            || Some(&name) == own_name().as_ref()
            || Path::new(&name).ends_with("librocm_otel.so")
    };
    env::var_os(SAVED_PLUGIN).is_some() && env::var_os(PLUGIN).is_some_and(is_own)
}

pub fn offer() -> Option<()> {
    Bridge::running()
        .filter(|bridge| bridge.settings.rccl_plugin && !WITHDRAWN.load(Relaxed) && !is_offered())?;
    // Leave `none` and lists alone. An RCCL that takes a list stores its plugins' contexts at addresses that don't
    // identify the communicator.
    let is_final = |name: OsString| name.eq_ignore_ascii_case("none") || name.as_bytes().contains(&b',');
    let users_value =
        Some(env::var_os(PLUGIN).unwrap_or_default()).filter(|_| !users_choice().is_some_and(is_final))?;
    environ::set(&[(SAVED_PLUGIN, Some(&users_value)), (PLUGIN, Some(&own_name()?))]);
    Some(())
}

/// The RCCL of this `route` is about to create a communicator and load a plugin for it. If that would be a plugin
/// which this library can't chain to, it is left in place. HIP may not have started yet.
pub fn before_loading(route: &Route) {
    let is_wanted = Bridge::running().is_none_or(|bridge| bridge.settings.rccl_plugin);
    if is_wanted && !WITHDRAWN.load(Relaxed) && route.version().is_some_and(needs_plugin_slot) {
        withdraw();
    }
    offer();
}

fn needs_plugin_slot(release: u32) -> bool {
    match UsersPlugin::get().and_then(|plugin| plugin.version_for(release)) {
        Some(version) => !(3..=4).contains(&version),
        // With this variable and no other plugin, RCCL loads a built-in one.
        None => {
            let is_on = env::var_os("RCCL_ENABLE_PROXY_TRACE").is_some_and(|it| it != "0" && !it.is_empty());
            is_on && RcclQuirks::of(release).has_own_plugin
        }
    }
}

/// Restores the user's value permanently.
pub fn withdraw() {
    if !WITHDRAWN.swap(true, Relaxed) && is_offered() {
        let users_value = env::var_os(SAVED_PLUGIN).filter(|name| !name.is_empty());
        environ::set(&[(SAVED_PLUGIN, None), (PLUGIN, users_value.as_deref())]);
    }
}

/// The plugin that the user has named, in the variable or in one of RCCL's configuration files.
pub fn users_choice() -> Option<OsString> {
    let named = |file: PathBuf| {
        let text = crate::os::uncancellable(|| read_file(file, MAX_FILE_SIZE)).ok()?;
        let value = text
            .split(|byte| *byte == b'\n')
            .find_map(|line| line.strip_prefix(PLUGIN.as_bytes())?.strip_prefix(b"="))?;
        Some(OsStr::from_bytes(value).to_owned())
    };
    let given = |name: &str| env::var_os(name).filter(|value| !value.is_empty());
    let own_file =
        given("NCCL_CONF_FILE").map(PathBuf::from).or_else(|| Some(env::home_dir()?.join(".rccl.conf")));
    let variable = if is_offered() { SAVED_PLUGIN } else { PLUGIN };
    given(variable).or_else(|| own_file.into_iter().chain(["/etc/rccl.conf".into()]).find_map(named))
}
