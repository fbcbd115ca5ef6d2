//! rocprofiler-register, to which each runtime gives its table of functions, and which passes them to the SDK.

use std::ffi::{CStr, c_char, c_int, c_void};
use std::path::{Path, PathBuf};

use rocm_otel_preload::{Object, real_definition};

const REGISTER_TABLE: &CStr = c"rocprofiler_register_library_api_table";

/// `ROCP_REG_SUCCESS`: the SDK has the table.
pub const TABLE_TAKEN: c_int = 0;
/// `ROCP_REG_NO_TOOLS`.
pub const NO_TOOLS: c_int = 1;

/// `rocprofiler_register_library_api_table`.
pub type RegisterTable = unsafe extern "C-unwind" fn(
    name: *const c_char,
    import: *const c_void,
    version: u32,
    tables: *mut *mut c_void,
    count: u64,
    id: *mut c_void,
) -> c_int;

/// The start of `rocprofiler_register_registration_info_t`.
#[repr(C)]
struct Registration {
    size: usize,
    name: *const c_char,
}

type Visit = unsafe extern "C" fn(&Registration, *mut c_void) -> c_int;

/// A loaded copy, pinned for the life of the process.
pub struct Register {
    path: PathBuf,
    /// What the runtimes call.
    pub register_table: RegisterTable,
    visit_tables: Option<unsafe extern "C" fn(Visit, *mut c_void) -> c_int>,
    propagate: Option<unsafe extern "C" fn() -> c_int>,
}

impl Register {
    /// The copy that the code at `caller` would be bound to without this library.
    pub fn of(caller: *const c_void) -> Option<Self> {
        let register_table = real_definition(REGISTER_TABLE, caller, REGISTER_TABLE)?;
        let object = Object::containing(register_table)?;
        let library = object.pin()?;
        let [visit_tables, propagate] = [
            c"rocprofiler_register_iterate_registration_info",
            c"rocprofiler_register_invoke_nonpropagated_registrations",
        ]
        .map(|name| library.definition(name).unwrap_or_default());
        // SAFETY: those are the functions' types, and null is `None`.
        #[allow(clippy::missing_transmute_annotations)]
        Some(unsafe {
            Self {
                path: object.path().to_owned(),
                register_table: std::mem::transmute(register_table),
                visit_tables: std::mem::transmute(visit_tables),
                propagate: std::mem::transmute(propagate),
            }
        })
    }

    /// The path that it was loaded by.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Whether it keeps the tables for an SDK that starts later, which older releases do not.
    pub fn keeps_tables(&self) -> bool {
        self.visit_tables.is_some() && self.propagate.is_some()
    }

    /// Whether it has kept the table of a runtime such as `hip`.
    pub fn has_table(&self, runtime: &CStr) -> bool {
        unsafe extern "C" fn visit(table: &Registration, search: *mut c_void) -> c_int {
            // SAFETY: it is what `has_table` has passed, and the name is a C string.
            unsafe {
                let (runtime, found) = &mut *search.cast::<(&CStr, bool)>();
                *found |= CStr::from_ptr(table.name) == *runtime;
            }
            0
        }

        let mut search = (runtime, false);
        // SAFETY: `visit` takes the search for the type that it has, and only during this call.
        self.visit_tables.map(|visit_tables| unsafe { visit_tables(visit, (&raw mut search).cast()) });
        search.1
    }

    /// Gives the SDK the tables that it has not had yet.
    ///
    /// # Safety
    /// An SDK must be loaded where the library will look for it, or it aborts the process.
    pub unsafe fn propagate(&self) {
        // SAFETY: the caller's promise.
        self.propagate.map(|propagate| unsafe { propagate() });
    }
}
