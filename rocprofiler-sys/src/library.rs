//! One copy of the SDK, and its entry points. A process may hold two, each with contexts of its own.

use std::ffi::{CStr, c_char, c_int, c_void};
use std::fmt;
use std::path::{Path, PathBuf};

use libloading::os::unix::{Library, RTLD_GLOBAL, RTLD_LAZY};
use rocm_otel_preload::{Object, Open};

use crate::layout::{CounterInfo, string};
use crate::{Generation, Tool, Version};

const GET_VERSION: &CStr = c"rocprofiler_get_version";
const SET_TABLE: &CStr = c"rocprofiler_set_api_table";
const FORCE_CONFIGURE: &CStr = c"rocprofiler_force_configure";

/// What the SDK's file may be called. A wheel has it only by its soname.
pub const FILE_NAMES: [&str; 3] =
    ["librocprofiler-sdk.so", "librocprofiler-sdk.so.1", "librocprofiler-sdk.so.0"];

/// A tool's `rocprofiler_configure`.
pub type Configure = unsafe extern "C" fn(u32, *const c_char, u32, *mut c_void) -> Option<&'static Tool>;

pub(crate) type Status = u32;
/// A callback whose type depends on the generation.
pub(crate) type Any = *const ();

/// Why there is no [`Sdk`].
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum LoadError {
    /// The loader's error message.
    Loader(String),
    /// The library lacks this function.
    Missing(PathBuf, &'static CStr),
    /// Its layouts are not known.
    UnknownVersion(PathBuf, Version),
}

impl fmt::Display for LoadError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Loader(why) => write!(f, "rocprofiler-sdk can't be loaded: {why}"),
            Self::Missing(path, symbol) => write!(f, "{path:?} is not rocprofiler-sdk: it lacks {symbol:?}"),
            Self::UnknownVersion(path, version) => write!(
                f,
                "{path:?} is rocprofiler-sdk {version}, and this version of rocm-otel knows only 0.4 to 0.6 and 1.x"
            ),
        }
    }
}

impl std::error::Error for LoadError {}

/// A failure that the SDK reported. Its numbers differ between generations, so it goes by name.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Error {
    /// Such as `CONFIGURATION_LOCKED`.
    pub name: String,
    /// The SDK's explanation.
    pub text: String,
}

impl Error {
    /// For a kind or an operation that the SDK does not know by that name.
    pub fn lacks(name: &str) -> Self {
        Self { name: name.to_owned(), text: "this SDK lacks a service".to_owned() }
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} ({})", self.text, self.name)
    }
}

impl std::error::Error for Error {}

/// Each row is a field, its parameters, and the names that it has had, newest first.
macro_rules! functions {
    ($($field:ident($($parameter:ty),*) -> $result:ty = $($name:literal)|+;)*) => {
        pub(crate) struct Functions { $(pub $field: unsafe extern "C" fn($($parameter),*) -> $result,)* }

        impl Functions {
            fn of(library: &Open) -> Result<Self, &'static CStr> {
                Ok(Self { $($field: {
                    let names @ [newest, ..] = [$($name),+];
                    let address = names.iter().find_map(|name| library.definition(name)).ok_or(newest)?;
                    // SAFETY: that is the function's type in every generation.
                    unsafe {
                        std::mem::transmute::<*mut c_void, unsafe extern "C" fn($($parameter),*) -> $result>(address)
                    }
                },)* })
            }
        }
    };
}

functions! {
    status_name(Status) -> *const c_char = c"rocprofiler_get_status_name";
    status_string(Status) -> *const c_char = c"rocprofiler_get_status_string";
    at_table(Any, c_int, *const c_void) -> Status = c"rocprofiler_at_intercept_table_registration";
    agents(u32, Any, usize, *mut c_void) -> Status = c"rocprofiler_query_available_agents";

    create_context(&mut u64) -> Status = c"rocprofiler_create_context";
    start_context(u64) -> Status = c"rocprofiler_start_context";
    stop_context(u64) -> Status = c"rocprofiler_stop_context";
    is_active(u64, &mut c_int) -> Status = c"rocprofiler_context_is_active";
    is_valid(u64, &mut c_int) -> Status = c"rocprofiler_context_is_valid";

    callback_kind(u32, &mut *const c_char, &mut u64) -> Status = c"rocprofiler_query_callback_tracing_kind_name";
    operation(u32, u32, &mut *const c_char, &mut u64) -> Status =
        c"rocprofiler_query_callback_tracing_kind_operation_name";
    operations(u32, Any, *mut c_void) -> Status = c"rocprofiler_iterate_callback_tracing_kind_operations";
    trace_callbacks(u64, u32, *const u32, usize, Any, usize) -> Status =
        c"rocprofiler_configure_callback_tracing_service";
    request_ids(u64, *const u32, usize, Any, usize) -> Status =
        c"rocprofiler_configure_external_correlation_id_request_service";

    buffer_kind(u32, &mut *const c_char, &mut u64) -> Status = c"rocprofiler_query_buffer_tracing_kind_name";
    create_buffer(u64, usize, usize, u32, Any, *const c_void, &mut u64) -> Status = c"rocprofiler_create_buffer";
    create_thread(&mut u64) -> Status = c"rocprofiler_create_callback_thread";
    assign_thread(u64, u64) -> Status = c"rocprofiler_assign_callback_thread";
    flush(u64) -> Status = c"rocprofiler_flush_buffer";
    trace_into(u64, u32, *const u32, usize, u64) -> Status = c"rocprofiler_configure_buffer_tracing_service";

    counters(u64, Any, *mut c_void) -> Status = c"rocprofiler_iterate_agent_supported_counters";
    counter_info(u64, u32, &mut CounterInfo) -> Status = c"rocprofiler_query_counter_info";
    counter_of(u64, &mut u64) -> Status = c"rocprofiler_query_record_counter_id";
    create_set(u64, *const u64, usize, &mut u64) -> Status =
        c"rocprofiler_create_counter_config" | c"rocprofiler_create_profile_config";
    count_dispatches(u64, Any, usize, Any, *const c_void) -> Status =
        c"rocprofiler_configure_callback_dispatch_counting_service"
        | c"rocprofiler_configure_callback_dispatch_profile_counting_service";
    count_device(u64, u64, u64, Any, *const c_void) -> Status =
        c"rocprofiler_configure_device_counting_service" | c"rocprofiler_configure_agent_profile_counting_service";
    // The last two parameters came during 0.5. They travel in registers, where an older SDK ignores them.
    sample(u64, u64, u32, *mut c_void, *mut usize) -> Status =
        c"rocprofiler_sample_device_counting_service" | c"rocprofiler_sample_agent_profile_counting_service";
}

/// A loaded SDK, pinned for the life of the process.
///
/// The SDK destroys its own state as the process exits, so nothing here may be called once a tool's
/// `finalize` has returned.
pub struct Sdk {
    path: PathBuf,
    version: Version,
    generation: Generation,
    force_configure: Option<unsafe extern "C" fn(Configure) -> Status>,
    pub(crate) call: Functions,
}

impl Sdk {
    /// The copy that `address` lies in. The version's text that `rocprofiler_configure` is given will do.
    pub fn containing(address: *const c_void) -> Result<Self, LoadError> {
        let gone = || LoadError::Loader("no loaded library holds its address".to_owned());
        let object = Object::containing(address).ok_or_else(gone)?;
        let (library, path) = (object.pin().ok_or_else(gone)?, object.path().to_owned());
        let get_version =
            library.definition(GET_VERSION).ok_or_else(|| LoadError::Missing(path.clone(), GET_VERSION))?;
        let mut version = Version { major: 0, minor: 0, patch: 0 };
        // SAFETY: that is the function's type in every version.
        unsafe {
            type GetVersion = unsafe extern "C" fn(&mut u32, &mut u32, &mut u32) -> Status;
            let Version { major, minor, patch } = &mut version;
            std::mem::transmute::<*mut c_void, GetVersion>(get_version)(major, minor, patch);
        }
        let Some(generation) = Generation::of(version) else {
            return Err(LoadError::UnknownVersion(path, version));
        };
        let call = Functions::of(&library).map_err(|symbol| LoadError::Missing(path.clone(), symbol))?;
        // SAFETY: that is the function's type in every version.
        let force_configure = library.definition(FORCE_CONFIGURE).map(|address| unsafe {
            std::mem::transmute::<*mut c_void, unsafe extern "C" fn(Configure) -> Status>(address)
        });
        Ok(Self { path, version, generation, force_configure, call })
    }

    /// The copy that the process has loaded, whatever its scope, which this leaves as it is. Of several, it is
    /// the one that rocprofiler-register would take.
    pub fn loaded() -> Option<Result<Self, LoadError>> {
        let any = || Object::defining(SET_TABLE).first()?.open()?.definition(SET_TABLE);
        rocm_otel_preload::next_definition(SET_TABLE).or_else(any).map(|address| Self::containing(address))
    }

    /// Starts it with one more tool. It refuses once it has started, except from 1.3.2. From 1.3 it also fetches
    /// the tables of the runtimes that have started.
    pub fn force_configure(&self, configure: Configure) -> Result<(), Error> {
        let force = self.force_configure.ok_or_else(|| Error::lacks("rocprofiler_force_configure"))?;
        // SAFETY: the function has the type that the SDK calls it by.
        self.check(unsafe { force(configure) })
    }

    /// Loads a copy as ROCm would, without starting it.
    ///
    /// # Safety
    /// The library's constructors run.
    pub unsafe fn load(path: &Path) -> Result<Self, LoadError> {
        // SAFETY: the caller's promise, and the symbol is taken only as an address.
        unsafe {
            let library = Library::open(Some(path), RTLD_LAZY | RTLD_GLOBAL)
                .map_err(|why| LoadError::Loader(why.to_string()))?;
            let address = library.get::<*mut c_void>(GET_VERSION.to_bytes_with_nul());
            Self::containing(address.map_err(|_| LoadError::Missing(path.into(), GET_VERSION))?.into_raw())
        }
    }

    /// The path that it was loaded by.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Its version.
    pub fn version(&self) -> Version {
        self.version
    }

    /// Its ABI.
    #[inline]
    pub fn generation(&self) -> Generation {
        self.generation
    }

    /// Names the tool in the SDK's log.
    ///
    /// # Safety
    /// `client` must be what this copy passed to a `rocprofiler_configure` that is still running.
    pub unsafe fn introduce(&self, client: *mut c_void, name: &'static CStr) {
        // From 1.0 a size comes first.
        let index = usize::from(self.generation == Generation::V1);
        // SAFETY: the caller's promise.
        unsafe { client.cast::<*const c_char>().add(index).write(name.as_ptr()) }
    }

    #[inline]
    pub(crate) fn check(&self, status: Status) -> Result<(), Error> {
        if status == 0 { Ok(()) } else { Err(self.describe(status)) }
    }

    #[cold]
    fn describe(&self, status: Status) -> Error {
        // SAFETY: both take any number, and give null or a literal.
        let [name, text] =
            [self.call.status_name, self.call.status_string].map(|ask| unsafe { string(ask(status)) });
        let name = name.trim_start_matches("ROCPROFILER_STATUS_").trim_start_matches("ERROR_");
        Error { name: if name.is_empty() { format!("status {status}") } else { name.to_owned() }, text }
    }

    /// The number of the kind that `query` calls `name`.
    pub(crate) fn kind_named(
        query: unsafe extern "C" fn(u32, &mut *const c_char, &mut u64) -> Status,
        name: &str,
    ) -> Option<u32> {
        const MAX_KINDS: u32 = 128;
        (1..MAX_KINDS).find(|kind| {
            let mut text = std::ptr::null();
            // SAFETY: it takes any number, and gives a literal for one that it knows.
            unsafe { query(*kind, &mut text, &mut 0) == 0 && crate::layout::bytes(text) == name.as_bytes() }
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_search_for_a_kind_ends_even_if_every_number_has_a_name() {
        extern "C" fn query(kind: u32, name: &mut *const c_char, _: &mut u64) -> Status {
            *name = match kind {
                127 => c"LAST".as_ptr(),
                1_280 => c"BEYOND".as_ptr(),
                _ => c"OTHER".as_ptr(),
            };
            0
        }
        assert_eq!(["LAST", "BEYOND"].map(|name| Sdk::kind_named(query, name)), [Some(127), None]);
    }
}
