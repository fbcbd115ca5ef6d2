//! Finds the profiler plugin that RCCL would load if this library did not replace it.

use std::ffi::{CString, OsStr, OsString, c_void};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use libloading::os::unix::{Library, RTLD_LOCAL, RTLD_NOW, Symbol};
use rocm_otel_compat::RcclQuirks;
use rocm_otel_preload::Object;

use super::plugin_variable::{STATIC_PLUGIN, users_choice};

/// Far beyond the newest interface, which is 8.
const HIGHEST_VERSION: u8 = 32;

pub struct UsersPlugin {
    pub name: OsString,
    /// It is never closed. There is none for a plugin in the global scope.
    library: Option<Library>,
}

impl UsersPlugin {
    /// Loads the plugin, so call this only at the point where RCCL would load it.
    pub fn get() -> Option<&'static Self> {
        static PLUGIN: OnceLock<Option<UsersPlugin>> = OnceLock::new();
        let find = || {
            let name = users_choice().unwrap_or_default();
            let library = if name.eq_ignore_ascii_case(STATIC_PLUGIN) { None } else { Some(open(&name)?) };
            Some(Self { name, library })
        };
        PLUGIN.get_or_init(find).as_ref()
    }

    /// Its `ncclProfiler_vN`.
    pub fn interface(&self, version: u8) -> Option<*mut c_void> {
        let symbol = CString::new(format!("ncclProfiler_v{version}")).ok()?;
        let found = match &self.library {
            // SAFETY: the symbol is taken only as an address.
            Some(library) => Vec::from_iter(
                unsafe { library.get(symbol.to_bytes()) }.ok().map(Symbol::<*mut c_void>::into_raw),
            ),
            None => {
                let objects = Object::defining(&symbol);
                objects.iter().filter_map(|object| object.pin()?.definition(&symbol)).collect()
            }
        };
        let own = Object::containing(open as *const c_void)?;
        found.into_iter().find(|address| !address.is_null() && !own.holds(*address))
    }

    /// The version that the RCCL of this `release` would take, which is the newest that both have.
    pub fn version_for(&self, release: u32) -> Option<u8> {
        let newest = if RcclQuirks::of(release).takes_later_plugins { HIGHEST_VERSION } else { 4 };
        (1..=newest).rev().find(|version| self.interface(*version).is_some())
    }
}

/// Opens the library that RCCL would open for `name`. RCCL's run path has its own folder, so that is searched too.
fn open(name: &OsStr) -> Option<Library> {
    let names = match name.as_bytes() {
        [] => vec![b"librccl-profiler.so".to_vec()],
        name => vec![name.to_vec(), [b"librccl-profiler-", name, b".so"].concat()],
    };
    let copies = Object::perhaps_defining(c"ncclCommCount");
    let folders = [Path::new("")].into_iter().chain(copies.iter().filter_map(|rccl| rccl.path().parent()));
    let paths = names.iter().flat_map(|name| folders.clone().map(|it| it.join(OsStr::from_bytes(name))));
    // SAFETY: it is the plugin that the user has asked RCCL to load.
    { paths }.find_map(|path: PathBuf| unsafe { Library::open(Some(path), RTLD_NOW | RTLD_LOCAL) }.ok())
}
